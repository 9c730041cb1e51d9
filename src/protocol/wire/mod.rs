//! The protocol between an *adapter* and a *wrapper* such as `steerage wrapper`: one line of JSON for each command and event.
//!
//! It is that of the `claude_code_cli` battery of `@nhtio/adk`. Unknown members are ignored, and an unknown `type` reads as `Unknown`.
//!
//! ```
//! use steerage::wire::{LineReader, WrapperCommand, WrapperEvent};
//!
//! assert_eq!(WrapperCommand::Shutdown.encode(), "{\"type\":\"shutdown\"}\n");
//! let mut events = Vec::new();
//! let mut reader = LineReader::new(|line| events.extend(serde_json::from_str::<WrapperEvent>(line)));
//! reader.push(b"{\"type\":\"rea");
//! reader.push(b"dy\"}\n");
//! assert_eq!(events, [WrapperEvent::Ready]);
//! ```

mod command;
mod event;
mod lines;

#[cfg(test)]
mod tests;

pub(crate) use self::{command::is_plain_value, lines::split};
pub use self::{
    command::{
        Auth, BridgedTool, ContentBlock, ExtraArg, ExtraValue, InvalidExtraArg, RunCommand, ToolResults,
        WrapperCommand,
    },
    event::{Delta, LogLevel, WrapperEvent},
    lines::{DEFAULT_MAX_LINE_BYTES, LineCapOutOfRange, LineReader},
};

fn encode(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("the wire's types have only string keys") + "\n"
}
