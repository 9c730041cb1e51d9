//! The keys of `steerage.toml`. All are optional, and an unknown one is an error.

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf, time::Duration};

use serde::{Deserialize, Deserializer, de};
use serde_json::{Map, Value};
use steerage::{Children, McpServer, ModelApi, Prices};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    pub data_dir: Option<PathBuf>,
    pub listen: Option<Listen>,
    pub client_timeout: Option<Span>,
    pub max_active: Option<usize>,
    pub drain_timeout: Option<Span>,
    pub retention: Option<Span>,
    pub handler_timeout: Option<Span>,
    #[serde(default)]
    pub agents: BTreeMap<String, AgentTable>,
    #[serde(default)]
    pub tools: BTreeMap<String, ToolTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as [tools.open_pr]")]
pub(super) struct ToolTable {
    pub url: String,
    #[serde(default)]
    pub description: String,
    pub schema: Option<Map<String, Value>>,
    pub schema_file: Option<PathBuf>,
    pub secret_env: Option<String>,
    #[serde(default)]
    pub idempotent: bool,
    pub timeout: Option<Span>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Listen(pub SocketAddr);

impl TryFrom<Value> for Listen {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let address = value.as_str().and_then(|text| text.replace("localhost:", "127.0.0.1:").parse().ok());
        address.map(Self).ok_or(r#"write an IP address and a port, such as "127.0.0.1:7433""#)
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table such as [agents.default]")]
pub(super) struct AgentTable {
    pub harness: Option<Harness>,
    pub command: Option<Vec<PathBuf>>,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub max_turns: Option<u32>,
    pub instructions: Option<String>,
    pub instructions_file: Option<PathBuf>,
    pub project_instructions: Option<bool>,
    pub output_schema: Option<Map<String, Value>>,
    pub background_tasks: Option<bool>,
    pub prices: Option<Prices>,
    pub acp_mode: Option<String>,
    pub acp_meta: Option<Map<String, Value>>,
    pub model_api: Option<ModelApi>,
    pub children: Option<Children>,
    pub max_continuations: Option<u32>,
    pub setup: Option<Setup>,
    pub setup_timeout: Option<Span>,
    pub spares: Option<usize>,
    pub budget_usd: Option<f64>,
    pub env: BTreeMap<String, String>,
    pub pass_env: Vec<String>,
    pub builtin_tools: Option<bool>,
    pub tools: Vec<String>,
    pub mcp_servers: BTreeMap<String, McpServer>,
    pub allow: Vec<String>,
    pub ask: Vec<String>,
    pub deny: Vec<String>,
    pub machine: Option<Machine>,
    pub egress: Vec<String>,
    pub readable: Vec<PathBuf>,
    pub host_dir: Option<PathBuf>,
    pub skills: Vec<String>,
    pub hot_paths: Vec<PathBuf>,
    pub max_file_size: Option<Size>,
    pub max_files: Option<usize>,
    pub max_workspace_size: Option<Size>,
    pub disk_ttl: Option<Span>,
    pub sync_timeout: Option<Span>,
    pub workspace: Option<Workspace>,
    pub start_timeout: Option<Span>,
    pub stall_timeout: Option<Span>,
    pub turn_timeout: Option<Span>,
    pub kill_grace: Option<Span>,
    pub idle_timeout: Option<Span>,
    pub tool_timeout: Option<Span>,
    pub approval_hold: Option<Span>,
    pub approval_timeout: Option<Span>,
    pub result_timeout: Option<Span>,
    pub max_tool_calls: Option<u32>,
}

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = r#"write a shell command such as "npm ci", or a list such as ["npm", "ci"]"#)]
pub(super) enum Setup {
    Shell(String),
    Words(Vec<String>),
}

impl Setup {
    pub(super) fn words(self) -> Vec<String> {
        match self {
            Self::Shell(script) => vec!["/bin/sh".into(), "-ec".into(), script],
            Self::Words(words) => words,
        }
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Harness {
    #[default]
    Claude,
    Codex,
    Acp,
    Fake,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Machine {
    Local,
    Sandbox,
}

/// A number of bytes, such as `"64MiB"`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Size(pub u64);

impl TryFrom<Value> for Size {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let bytes = value.as_u64().or_else(|| Some(value.as_str()?.parse::<bytesize::ByteSize>().ok()?.0));
        bytes.map(Self).ok_or(r#"write a number of bytes, or a size such as "64MiB""#)
    }
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "Value")]
pub(super) enum Workspace {
    Managed,
    Dir(PathBuf),
}

impl Workspace {
    pub(super) fn dir(self) -> Option<PathBuf> {
        if let Self::Dir(dir) = self { Some(dir) } else { None }
    }
}

impl TryFrom<Value> for Workspace {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value.as_object().filter(|table| table.len() == 1).and_then(|table| table.get("dir")?.as_str())
        {
            Some(dir) => Ok(Self::Dir(dir.into())),
            None if value == "managed" => Ok(Self::Managed),
            None => Err(r#"write "managed", or { dir = "path" }"#),
        }
    }
}

/// A length of time, such as `"90s"` or `"1h30m"`.
#[derive(Clone, Copy)]
pub(super) struct Span(Duration);

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        span.0
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        match value.as_str() {
            // The parser takes a lone `M` for months, which nobody means by "5M".
            Some(text) if let Ok(span) = humantime::parse_duration(&text.to_lowercase()) => Ok(Self(span)),
            _ => Err(de::Error::custom(format!(
                r#"{value} is no duration; write one with a unit, such as "90s" or "1h30m""#
            ))),
        }
    }
}
