//! What an adapter tells a wrapper.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Number, Value};

/// One line on a wrapper's stdin.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum WrapperCommand {
    /// Starts the agent. A wrapper takes one.
    Run(Box<RunCommand>),
    /// Answers a [`ToolCallRequest`](super::WrapperEvent::ToolCallRequest).
    ToolCallResponse {
        /// That of the request.
        request_id: String,
        /// What the model is given.
        results: ToolResults,
    },
    /// Stops the agent and the wrapper.
    Shutdown,
    /// One of a type that this release does not know.
    #[serde(other)]
    Unknown,
}

impl WrapperCommand {
    /// Compact JSON and a line feed.
    pub fn encode(&self) -> String {
        super::encode(self)
    }
}

/// One step of the model, with the adapter's tools and no others.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunCommand {
    /// The whole history, as text.
    pub prompt: String,
    /// The program: a path, or a name on the `PATH`.
    pub claude_bin: String,
    /// Those of `bridged_tools` that may be called, with no `mcp__` prefix.
    pub allowed_tools: Vec<String>,
    /// The adapter's tools.
    pub bridged_tools: Vec<BridgedTool>,
    /// What the adapter does with media that a result cannot carry. It changes nothing here.
    pub unsupported_result_media_policy: String,
    /// Added to the system prompt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub append_system_prompt: Option<String>,
    /// By the CLI's name for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The agent's working directory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    /// For `--add-dir`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub add_dir: Option<Vec<String>>,
    /// What the run may spend.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_budget_usd: Option<f64>,
    /// The models to try if that one is not available.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback_model: Option<Vec<String>>,
    /// With none, the agent uses an existing login.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub auth: Option<Auth>,
    /// Sets `DISABLE_TELEMETRY`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disable_telemetry: Option<bool>,
    /// Sets `DISABLE_ERROR_REPORTING`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disable_error_reporting: Option<bool>,
    /// Sets `CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disable_nonessential_traffic: Option<bool>,
    /// Whether the text of subagents is sent too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forward_subagent_text: Option<bool>,
    /// Sets `CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mcp_tool_idle_timeout_ms: Option<Number>,
    /// Appended to the command line, in order.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extra_args: Option<Vec<ExtraArg>>,
}

/// A tool, as the model is told of it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BridgedTool {
    /// With no `mcp__` prefix.
    pub name: String,
    /// What it does.
    pub description: String,
    /// A JSON Schema of an object. It need not state that type.
    pub input_schema: Map<String, Value>,
}

impl BridgedTool {
    /// A schema that is no object stands for an empty one.
    pub fn new(
        name: impl Into<String>,
        description: impl Into<String>,
        input_schema: impl Into<Value>,
    ) -> Self {
        let input_schema =
            if let Value::Object(members) = input_schema.into() { members } else { Map::new() };
        Self { name: name.into(), description: description.into(), input_schema }
    }
}

/// How the agent reaches its model. It has a key or a token, and not both.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Auth {
    /// For `ANTHROPIC_API_KEY`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_key: Option<String>,
    /// For `ANTHROPIC_AUTH_TOKEN`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub auth_token: Option<String>,
    /// For `ANTHROPIC_BASE_URL`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base_url: Option<String>,
}

impl fmt::Debug for Auth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Auth").finish_non_exhaustive()
    }
}

/// The result of a call, as MCP has it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolResults {
    /// In order.
    pub content: Vec<ContentBlock>,
    /// Whether the tool failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub is_error: Option<bool>,
}

/// A part of a tool's result.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum ContentBlock {
    /// Text.
    Text {
        /// All of it.
        text: String,
    },
    /// An image.
    Image {
        /// Its bytes, in Base64.
        data: String,
        /// Such as `image/png`.
        mime_type: String,
    },
}

/// One of the six flags that an adapter may add, with a value that suits it and cannot pass for another flag.
///
/// ```
/// use steerage::wire::ExtraArg;
///
/// assert!(ExtraArg::new("--effort", Some("high".into())).is_ok());
/// assert!(ExtraArg::new("--effort", Some("--verbose".into())).is_err());
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "UncheckedArg")]
pub struct ExtraArg {
    flag: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<ExtraValue>,
}

#[derive(Deserialize)]
struct UncheckedArg {
    flag: String,
    value: Option<ExtraValue>,
}

/// What follows a flag.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "an extra argument's value is a string, or an array of them")]
pub enum ExtraValue {
    /// For any flag but `--betas`.
    One(String),
    /// For `--betas`.
    Many(Vec<String>),
}

/// Why an [`ExtraArg`] cannot be made.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the extra argument {flag:.80?} {problem}")]
pub struct InvalidExtraArg {
    flag: String,
    problem: &'static str,
}

impl ExtraArg {
    /// `--effort`, `--agent`, `--json-schema` and `--name` need one string, and `--betas` at least one in a list.
    /// `--prompt-suggestions` takes one or none. No string may be empty or start with `-`.
    pub fn new(flag: impl Into<String>, value: Option<ExtraValue>) -> Result<Self, InvalidExtraArg> {
        let arg = Self { flag: flag.into(), value };
        let problem = match (arg.flag.as_str(), &arg.value) {
            _ if !arg.values().iter().all(|value| is_plain_value(value)) => {
                "has a value that is empty or starts with `-`"
            }
            (
                "--effort" | "--agent" | "--json-schema" | "--name" | "--prompt-suggestions",
                Some(ExtraValue::One(_)),
            )
            | ("--prompt-suggestions", None) => return Ok(arg),
            ("--betas", Some(ExtraValue::Many(values))) if !values.is_empty() => return Ok(arg),
            ("--betas", _) => "needs an array that is not empty",
            ("--effort" | "--agent" | "--json-schema" | "--name" | "--prompt-suggestions", _) => {
                "needs one string"
            }
            _ => "is not one of --effort, --agent, --json-schema, --name, --betas and --prompt-suggestions",
        };
        Err(InvalidExtraArg { flag: arg.flag, problem })
    }

    /// Such as `--effort`.
    pub fn flag(&self) -> &str {
        &self.flag
    }

    /// The words that follow the flag.
    pub fn values(&self) -> &[String] {
        match &self.value {
            Some(ExtraValue::One(value)) => std::slice::from_ref(value),
            Some(ExtraValue::Many(values)) => values,
            None => &[],
        }
    }
}

pub(crate) fn is_plain_value(value: &str) -> bool {
    !value.is_empty() && !value.starts_with('-')
}

impl TryFrom<UncheckedArg> for ExtraArg {
    type Error = InvalidExtraArg;

    fn try_from(UncheckedArg { flag, value }: UncheckedArg) -> Result<Self, InvalidExtraArg> {
        Self::new(flag, value)
    }
}

impl From<&str> for ExtraValue {
    fn from(value: &str) -> Self {
        Self::One(value.into())
    }
}
