//! Host tools: what they are, the rules of a call, and the one MCP handler that serves them.

mod armed;
mod door;
mod mcp;
mod outside;
mod standalone;
mod tool;
mod toolbox;

pub(crate) use self::{
    armed::{ArmedTurn, Barrier, CallLog},
    door::Door,
    mcp::McpSession,
    outside::answer_outsider,
    toolbox::Toolbox,
};
pub use self::{
    standalone::{BridgeError, CallRecord, ToolBridge, ToolResult, ToolUse},
    tool::{AuthNeeded, OutcomeUnknown, Tool, ToolCall, ToolError, ToolOutput},
};
