//! The members of Claude Code's frames that are read or written. All others are ignored.

use std::{borrow::Cow, collections::BTreeMap};

use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::Value;

use crate::protocol::frame::WireId;

pub(super) use serde_json::from_slice as parse;

#[derive(Deserialize)]
pub(super) struct Envelope<'a> {
    #[serde(rename = "type")]
    pub kind: Kind,
    pub subtype: Option<Subtype>,
    #[serde(borrow)]
    pub event: Option<StreamEvent<'a>>,
    /// Set on the frames of a subagent.
    pub parent_tool_use_id: Option<IgnoredAny>,
}

#[derive(Deserialize, PartialEq, Eq)]
#[serde(field_identifier, rename_all = "snake_case")]
pub(super) enum Kind {
    StreamEvent,
    System,
    CommandLifecycle,
    Assistant,
    User,
    Result,
    RateLimitEvent,
    ControlRequest,
    ControlResponse,
    ControlCancelRequest,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "snake_case")]
pub(super) enum Subtype {
    Init,
    ApiRetry,
    SessionStateChanged,
    BackgroundTasksChanged,
    CompactBoundary,
    ThinkingTokens,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub(super) struct StreamEvent<'a> {
    #[serde(rename = "type")]
    pub kind: StreamKind,
    pub message: Option<MessageStart>,
    #[serde(borrow)]
    pub delta: Option<Delta<'a>>,
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "snake_case")]
pub(super) enum StreamKind {
    ContentBlockDelta,
    ContentBlockStart,
    MessageStart,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub(super) struct MessageStart {
    pub id: String,
}

#[derive(Deserialize)]
pub(super) struct Delta<'a> {
    #[serde(borrow)]
    pub text: Option<Text<'a>>,
    #[serde(borrow)]
    pub thinking: Option<Text<'a>>,
}

/// Serde borrows a `Cow` only as a direct field, not inside an `Option`.
#[derive(Deserialize)]
pub(super) struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

#[derive(Deserialize)]
pub(super) struct Init<'a> {
    pub session_id: String,
    #[serde(default, borrow)]
    pub capabilities: Vec<Text<'a>>,
    #[serde(default)]
    pub mcp_servers: Vec<ServerStatus>,
}

#[derive(Deserialize)]
pub(super) struct ServerStatus {
    pub name: String,
    pub status: String,
}

#[derive(Deserialize)]
pub(super) struct ApiRetry {
    pub attempt: u32,
    #[serde(default)]
    pub retry_delay_ms: f64,
    pub error_status: Option<u16>,
    pub error: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct RateLimitEvent {
    pub rate_limit_info: RateLimit,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct RateLimit {
    pub status: String,
    /// In Unix seconds.
    pub resets_at: Option<f64>,
}

#[derive(Deserialize)]
pub(super) struct Tasks {
    pub tasks: Vec<Task>,
}

#[derive(Deserialize)]
pub(super) struct Task {
    pub task_id: String,
}

#[derive(Deserialize)]
pub(super) struct StateChanged<'a> {
    #[serde(borrow)]
    pub state: Cow<'a, str>,
}

#[derive(Deserialize)]
pub(super) struct Lifecycle<'a> {
    #[serde(borrow)]
    pub command_uuid: Cow<'a, str>,
    #[serde(borrow)]
    pub state: Cow<'a, str>,
}

#[derive(Deserialize)]
pub(super) struct Assistant {
    pub message: AssistantMessage,
    #[serde(default)]
    pub aborted: bool,
    /// The CLI's own account of a failed request, dressed as an answer.
    #[serde(default)]
    pub is_api_error_message: bool,
    pub error: Option<Value>,
}

#[derive(Deserialize)]
pub(super) struct AssistantMessage {
    #[serde(default)]
    pub id: String,
    pub content: Vec<AssistantBlock>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum AssistantBlock {
    Text {
        text: String,
    },
    Thinking {
        thinking: String,
    },
    ToolUse {
        id: String,
        name: String,
        input: Value,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub(super) struct User {
    pub message: UserMessage,
}

#[derive(Deserialize)]
pub(super) struct UserMessage {
    /// Text, or a list of blocks.
    pub content: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct RunResult {
    pub is_error: bool,
    pub subtype: String,
    pub terminal_reason: Option<String>,
    pub stop_reason: Option<String>,
    pub startup_failure_reason: Option<String>,
    pub api_error_status: Option<u16>,
    pub result: Option<String>,
    pub errors: Vec<String>,
    pub structured_output: Option<Value>,
    pub usage: Spending,
    pub total_cost_usd: Option<f64>,
    pub model_usage_since_last_result: Option<BTreeMap<String, Spending>>,
    pub user_message_uuids: Vec<String>,
}

/// The CLI spells these both ways.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Spending {
    #[serde(alias = "inputTokens")]
    pub input_tokens: u64,
    #[serde(alias = "cacheCreationInputTokens")]
    pub cache_creation_input_tokens: u64,
    #[serde(alias = "cacheReadInputTokens")]
    pub cache_read_input_tokens: u64,
    #[serde(alias = "outputTokens")]
    pub output_tokens: u64,
    #[serde(rename = "costUSD")]
    pub cost_usd: Option<f64>,
}

#[derive(Deserialize)]
pub(super) struct ControlRequest {
    pub request_id: Value,
    #[serde(default)]
    pub request: Value,
}

/// All that can be read of a request that nests too deeply.
#[derive(Deserialize)]
pub(super) struct RequestId {
    pub request_id: Value,
}

#[derive(Deserialize)]
pub(super) struct ControlResponse {
    pub response: ControlAnswer,
}

#[derive(Deserialize)]
pub(super) struct ControlAnswer {
    pub request_id: Value,
    pub error: Option<String>,
    pub response: Option<McpStatus>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct McpStatus {
    pub mcp_servers: Option<Vec<ServerStatus>>,
}

#[derive(Serialize)]
pub(super) struct Prompt {
    r#type: &'static str,
    uuid: WireId,
    /// Turns off slash commands and `@path` expansion, so that text is only text.
    client_composed: bool,
    message: PromptMessage,
}

#[derive(Serialize)]
struct PromptMessage {
    role: &'static str,
    content: Vec<UserBlock>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum UserBlock {
    Text { text: String },
    Image { source: Value },
}

impl Prompt {
    pub(super) fn new(uuid: WireId, content: Vec<UserBlock>) -> Self {
        Self { r#type: "user", uuid, client_composed: true, message: PromptMessage { role: "user", content } }
    }
}
