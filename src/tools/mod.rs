//! Host tools: what they are, the rules of a call, and the one MCP handler that serves them.

mod armed;
mod door;
mod mcp;
mod outside;
mod tool;
mod toolbox;

pub use self::tool::{AuthNeeded, OutcomeUnknown, Tool, ToolCall, ToolError, ToolOutput};
pub(crate) use self::{
    armed::{ArmedTurn, Barrier, CallLog},
    door::Door,
    mcp::McpSession,
    outside::answer_outsider,
    toolbox::Toolbox,
};
