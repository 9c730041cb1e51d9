//! What a wrapper tells its adapter.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// One line on a wrapper's stdout.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum WrapperEvent {
    /// The wrapper can take a run. It is the first.
    Ready,
    /// The agent has started.
    Init {
        /// The model that it uses.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        model: Option<String>,
        /// Its tools, by its own names for them.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        tools: Option<Vec<String>>,
        /// Names the server of the adapter's tools, if that did not connect.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        mcp_server_errors: Option<Vec<String>>,
        /// The agent's own line.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        raw: Option<Value>,
    },
    /// More of a message.
    MessageDelta(Delta),
    /// More of the model's reasoning.
    ThoughtDelta(Delta),
    /// The model calls one of the adapter's tools, and waits for the response.
    ToolCallRequest {
        /// `"0"`, `"1"` and so on.
        request_id: String,
        /// Its name, with no prefix.
        tool: String,
        /// Its input, as the agent gave it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        args: Option<Value>,
    },
    /// The agent tries a request to the model again.
    Retry {
        /// Which retry this is.
        attempt: u64,
        /// How many there may be.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        max_retries: Option<u64>,
        /// How long it waits first.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        retry_delay_ms: Option<serde_json::Number>,
        /// The HTTP status that the last request got.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error_status: Option<u64>,
        /// What went wrong.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<String>,
    },
    /// The run has ended. The wrapper now shuts down.
    Result {
        /// True also for `error_max_turns`, which is how a run that called tools ends.
        is_error: bool,
        /// The final text.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        result_text: Option<String>,
        /// The agent's id for the run.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        session_id: Option<String>,
        /// What it cost.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        total_cost_usd: Option<f64>,
        /// Its tokens, as the agent counts them.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        usage: Option<Map<String, Value>>,
        /// Such as `success`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        subtype: Option<String>,
        /// The model's, such as `end_turn`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        stop_reason: Option<String>,
        /// The agent's own line.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        raw: Option<Value>,
    },
    /// The run is invalid, or its agent did not start or ended with no result. The wrapper waits to be stopped.
    Error {
        /// What happened.
        message: String,
        /// Such as the end of the agent's stderr.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        detail: Option<String>,
    },
    /// A diagnostic, which ends nothing.
    Log {
        /// How much it matters.
        level: LogLevel,
        /// Such as `malformed-command`.
        kind: String,
        /// For a person.
        message: String,
        /// Such as `linePreview`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        payload: Option<Value>,
    },
    /// The agent and all that it started are gone. It is the last.
    ShutdownComplete,
    /// One of a type that this release does not know.
    #[serde(other)]
    Unknown,
}

impl WrapperEvent {
    /// Compact JSON and a line feed.
    pub fn encode(&self) -> String {
        super::encode(self)
    }
}

/// A piece of text. Those of one id add up to all of it, once.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Delta {
    /// Such as `message-0` or `thought-0`.
    pub id: String,
    /// The new text, which may be empty.
    pub delta: String,
    /// True for the last of its id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub is_complete: Option<bool>,
}

/// How much a [`Log`](WrapperEvent::Log) matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the names say it")]
pub enum LogLevel {
    Trace,
    Debug,
    Info,
    Warn,
    Error,
}
