//! An agent's settings, as the layers below the builder read them.

use std::{collections::BTreeMap, ffi::OsString, fmt, path::PathBuf, time::Duration};

use serde::Deserialize;
use serde_json::Value;

use super::{Children, Usage, launch::Variables, policy::Policy};

/// The name under which agents know the host's own tool server.
pub(crate) const HOST_SERVER: &str = "host";

/// Linux refuses to start a program with a variable that is not much larger.
const MAX_VARIABLE_BYTES: usize = 100 << 10;

/// The error is a setting's key, and what is wrong with it.
pub(crate) type Checked<T = ()> = Result<T, (&'static str, String)>;

/// It has no `Debug`, because `env` holds credentials.
#[derive(Clone)]
pub(crate) struct Settings {
    /// The program and its first arguments.
    pub command: Vec<OsString>,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub max_turns: Option<u32>,
    pub instructions: Option<String>,
    pub project_instructions: bool,
    pub output_schema: Option<Value>,
    pub builtin_tools: bool,
    pub background_tasks: bool,
    /// All of the agent's, whichever of them a session offers.
    pub host_tools: Vec<String>,
    pub prices: Option<Prices>,
    pub acp_mode: Option<String>,
    pub acp_meta: Option<Value>,
    pub model_api: Option<ModelApi>,
    pub mcp_servers: BTreeMap<String, McpServer>,
    pub policy: Policy,
    pub env: Variables,
    pub limits: Limits,
    /// A command that is run once in each new workspace, if it is not empty.
    pub setup: Vec<OsString>,
    pub children: Option<Children>,
    pub files: FileSettings,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct FileSettings {
    /// A directory to use in place. With none, the workspace is managed.
    pub dir: Option<PathBuf>,
    pub host_dir: Option<PathBuf>,
    pub skills: Vec<String>,
    /// Below `/user`.
    pub hot_paths: Vec<PathBuf>,
    pub limits: FileLimits,
}

impl FileSettings {
    pub(crate) fn is_managed(&self) -> bool {
        self.dir.is_none()
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct FileLimits {
    pub max_file_size: u64,
    /// Directories count too.
    pub max_files: usize,
    pub max_bytes: u64,
    pub disk_ttl: Duration,
}

impl Default for FileLimits {
    fn default() -> Self {
        Self {
            max_file_size: 64 << 20,
            max_files: 200_000,
            max_bytes: 8 << 30,
            disk_ttl: Duration::from_hours(24),
        }
    }
}

/// What the state machine must know of an agent's files.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct FileTraits {
    /// There is a workspace or a transcript to store.
    pub are_synced: bool,
    pub has_host_dir: bool,
    pub has_hot_paths: bool,
}

impl Settings {
    pub(crate) fn new(program: &str) -> Self {
        Self {
            command: vec![program.into()],
            model: None,
            effort: None,
            max_turns: None,
            instructions: None,
            project_instructions: true,
            output_schema: None,
            builtin_tools: true,
            background_tasks: false,
            host_tools: Vec::new(),
            prices: None,
            acp_mode: None,
            acp_meta: None,
            model_api: None,
            mcp_servers: BTreeMap::new(),
            policy: Policy::default(),
            env: Variables::new(),
            limits: Limits::default(),
            setup: Vec::new(),
            children: None,
            files: FileSettings::default(),
        }
    }

    pub(crate) fn has_host_tools(&self) -> bool {
        !self.host_tools.is_empty()
    }

    /// Checks what a session can override too.
    pub(crate) fn check(&self) -> Checked {
        if self.model.as_ref().is_some_and(|model| model.is_empty() || model.contains('\0')) {
            return Err(("model", "is empty or holds a NUL; name a model or leave it out".into()));
        }
        let is_bad = |name: &str, value: &OsString| {
            name.is_empty()
                || name.len() + value.len() > MAX_VARIABLE_BYTES
                || name.contains(['=', '\0'])
                || value.as_encoded_bytes().contains(&0)
        };
        match self.env.iter().find(|(name, value)| is_bad(name, value)) {
            Some((name, _)) => Err((
                "env",
                format!(
                    "{name:?} cannot be set; a name holds no `=`, no part a NUL, and both at most 100 KiB"
                ),
            )),
            None => Ok(()),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    pub start_timeout: Duration,
    pub stall_timeout: Duration,
    pub turn_timeout: Duration,
    pub kill_grace: Duration,
    pub idle_timeout: Duration,
    pub tool_timeout: Duration,
    pub approval_hold: Duration,
    pub approval_timeout: Duration,
    pub result_timeout: Duration,
    pub budget_usd: Option<f64>,
    pub max_tool_calls: u32,
    pub setup_timeout: Duration,
    pub sync_timeout: Duration,
    pub files: FileTraits,
    pub max_continuations: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            start_timeout: Duration::from_secs(45),
            stall_timeout: Duration::from_mins(10),
            turn_timeout: Duration::from_hours(1),
            kill_grace: Duration::from_secs(2),
            idle_timeout: Duration::from_mins(5),
            tool_timeout: Duration::from_mins(5),
            approval_hold: Duration::from_secs(90),
            approval_timeout: Duration::from_hours(24),
            result_timeout: Duration::from_hours(24),
            budget_usd: None,
            max_tool_calls: 256,
            setup_timeout: Duration::from_mins(10),
            sync_timeout: Duration::from_mins(10),
            files: FileTraits::default(),
            max_continuations: 20,
        }
    }
}

/// What a million tokens cost, in dollars, for an agent whose CLI reports no cost.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    /// Of input that did not come from the provider's cache.
    pub input: f64,
    /// Of input that did.
    pub cached_input: f64,
    /// Of output.
    pub output: f64,
}

impl Prices {
    pub(crate) fn cost_usd(self, usage: Usage) -> f64 {
        let fresh = usage.input_tokens.saturating_sub(usage.cached_input_tokens);
        let parts = [
            (fresh, self.input),
            (usage.cached_input_tokens, self.cached_input),
            (usage.output_tokens, self.output),
        ];
        parts.iter().map(|(tokens, price)| *tokens as f64 * price).sum::<f64>() / 1e6
    }
}

/// How an ACP agent reaches its model, since the protocol does not say.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelApi {
    /// The API's base URL. Without it, the host's own value of `url_env` is passed on.
    pub url: Option<String>,
    /// The variable that the agent reads that from.
    pub url_env: Option<String>,
    /// The variable that the agent reads its key from. The host's value is passed on, and masked in events.
    pub key_env: Option<String>,
}

/// The names of the host tools whose calls are treated in a way of their own.
#[derive(Debug, Default)]
pub(crate) struct ToolTraits {
    pub deferrable: Vec<String>,
    pub idempotent: Vec<String>,
    /// The agent reads the list of tools only as it starts.
    pub are_listed_once: bool,
}

/// An MCP server that the agent starts or connects to by itself.
///
/// Its tools are named `mcp__SERVER__TOOL`, and ask for approval unless the policy allows them.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "McpServerTable")]
#[must_use]
pub struct McpServer {
    pub(crate) transport: McpTransport,
    /// Environment variables for a command; headers for a URL.
    pub(crate) values: BTreeMap<String, String>,
    /// Where a command starts. It is set when the runtime does.
    pub(crate) dir: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum McpTransport {
    Stdio(Vec<String>),
    Http(String),
}

impl McpServer {
    /// A server that speaks on the stdio of this program and its arguments. It starts in the host's
    /// directory, or that of [`Agent::relative_to`](crate::Agent::relative_to), and not in the workspace.
    pub fn stdio(
        command: impl IntoIterator<Item = impl Into<String>>,
        env: impl IntoIterator<Item = (String, String)>,
    ) -> Self {
        let transport = McpTransport::Stdio(command.into_iter().map(Into::into).collect());
        Self { transport, values: env.into_iter().collect(), dir: String::new() }
    }

    /// For a server on stdio, the program and arguments that start it in its own directory. An agent would start
    /// it in the workspace, where it could put code for the server to load.
    pub(crate) fn in_own_dir(&self, command: &[String]) -> (&'static str, Vec<String>) {
        ("/bin/sh", [&["-c", r#"cd "$0" && exec "$@""#, &self.dir].map(str::to_owned), command].concat())
    }

    /// A server that speaks streamable HTTP.
    pub fn http(url: impl Into<String>, headers: impl IntoIterator<Item = (String, String)>) -> Self {
        Self {
            transport: McpTransport::Http(url.into()),
            values: headers.into_iter().collect(),
            dir: String::new(),
        }
    }
}

impl fmt::Debug for McpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("McpServer").finish_non_exhaustive()
    }
}

/// A server as a config file gives it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct McpServerTable {
    command: Option<Vec<String>>,
    env: Option<BTreeMap<String, String>>,
    url: Option<String>,
    headers: Option<BTreeMap<String, String>>,
}

impl TryFrom<McpServerTable> for McpServer {
    type Error = &'static str;

    fn try_from(table: McpServerTable) -> Result<Self, Self::Error> {
        match table {
            McpServerTable { command: Some(command), env, url: None, headers: None } => {
                Ok(Self::stdio(command, env.unwrap_or_default()))
            }
            McpServerTable { url: Some(url), headers, command: None, env: None } => {
                Ok(Self::http(url, headers.unwrap_or_default()))
            }
            _ => Err("give a server either `command` and maybe `env`, or `url` and maybe `headers`"),
        }
    }
}

pub(crate) fn check_budget(budget_usd: Option<f64>) -> Checked {
    match budget_usd {
        Some(dollars) if !dollars.is_finite() || dollars < 0.0 => {
            Err(("budget_usd", format!("{dollars} is no amount of dollars; use 0 or more")))
        }
        _ => Ok(()),
    }
}

/// Whether `name` can be part of a tool's name in every model's API.
pub(crate) fn is_plain_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}
