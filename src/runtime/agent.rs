//! An agent's configuration.

use std::{ffi::OsString, fmt, path::PathBuf, sync::Arc, time::Duration};

use serde_json::{Map, Value};

use crate::{
    harness::{Acp, Claude, Codex, Harness},
    machine::{Driver, Local},
    protocol::{Children, McpServer, ModelApi, Prices, settings::Settings},
    tools::Tool,
};

/// A harness with its model, instructions, tools, policy and limits. It is checked when the runtime starts.
///
/// # Policy
/// Rules name tools: a host tool, `mcp__SERVER`, `mcp__SERVER__TOOL`, or one of the built-in `shell`,
/// `read`, `edit` and `web`; `deny` also takes `question`. [`deny`](Self::deny) beats [`require_approval`](Self::require_approval), which
/// beats [`allow`](Self::allow). With no rule, host tools, file access inside the workspace and shell
/// commands that the CLI rates read-only run, and all else asks.
///
/// ```
/// use std::time::Duration;
///
/// let reviewer = steerage::Agent::claude()
///     .instructions("Review the change. Do not fix it.")
///     .workspace("checkout")
///     .deny(["edit", "web"])
///     .allow(["shell(cargo test *)"])
///     .turn_timeout(Duration::from_mins(20));
/// ```
#[derive(Clone)]
#[must_use]
pub struct Agent {
    pub(crate) harness: Arc<dyn Harness>,
    pub(crate) driver: Arc<dyn Driver>,
    pub(crate) settings: Settings,
    pub(super) tools: Vec<Tool>,
    pub(super) deny: Vec<String>,
    pub(super) ask: Vec<String>,
    pub(super) allow: Vec<String>,
    pub(super) pass_env: Vec<String>,
    pub(super) protected: Vec<PathBuf>,
    pub(super) base_dir: PathBuf,
    pub(super) spares: usize,
}

impl Agent {
    /// Claude Code, found as `claude` on the `PATH`. It uses `ANTHROPIC_API_KEY` or an existing login.
    pub fn claude() -> Self {
        Self::new(Claude, "claude")
    }

    /// Codex, found as `codex` on the `PATH`. It uses `OPENAI_API_KEY` and `OPENAI_BASE_URL`, or an existing login.
    pub fn codex() -> Self {
        Self::new(Codex, "codex")
    }

    /// An agent that speaks version 1 of the Agent Client Protocol on its stdio, such as `["opencode", "acp"]`.
    ///
    /// The policy holds for its own tools only where it asks. `opencode` and `claude-agent-acp` are made to.
    pub fn acp(command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self::new(Acp, "").command(command)
    }

    fn new(harness: impl Harness + 'static, program: &str) -> Self {
        Self {
            harness: Arc::new(harness),
            driver: Arc::new(Local),
            settings: Settings::new(program),
            tools: Vec::new(),
            deny: Vec::new(),
            ask: Vec::new(),
            allow: Vec::new(),
            pass_env: Vec::new(),
            protected: Vec::new(),
            base_dir: ".".into(),
            spares: 0,
        }
    }

    /// The program to run, and any arguments to put before the harness's own.
    pub fn command(mut self, words: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.settings.command = words.into_iter().map(Into::into).collect();
        self
    }

    /// The model, by the CLI's name for it.
    pub fn model(mut self, model: impl Into<String>) -> Self {
        self.settings.model = Some(model.into());
        self
    }

    /// How hard the model thinks. Claude Code and Codex take `low`, `medium`, `high`, `xhigh` and `max`.
    pub fn effort(mut self, effort: impl Into<String>) -> Self {
        self.settings.effort = Some(effort.into());
        self
    }

    /// How many requests to the model one message may take.
    pub fn max_turns(mut self, turns: u32) -> Self {
        self.settings.max_turns = Some(turns);
        self
    }

    /// Text to add to the CLI's system prompt.
    pub fn instructions(mut self, text: impl Into<String>) -> Self {
        self.settings.instructions = Some(text.into());
        self
    }

    /// Whether the workspace's `CLAUDE.md`, or else its `AGENTS.md`, is added too, as it is by default.
    pub fn project_instructions(mut self, is_added: bool) -> Self {
        self.settings.project_instructions = is_added;
        self
    }

    /// A JSON Schema for an object that each turn must end with. It becomes [`Reply::result`](crate::Reply).
    pub fn output_schema(mut self, schema: impl Into<Value>) -> Self {
        self.settings.output_schema = Some(schema.into());
        self
    }

    /// Adds a host tool.
    pub fn tool(mut self, tool: Tool) -> Self {
        self.tools.push(tool);
        self
    }

    /// Whether the agent has `shell`, `read`, `edit`, `web` and `question`, as it does by default.
    pub fn builtin_tools(mut self, are_offered: bool) -> Self {
        self.settings.builtin_tools = are_offered;
        self
    }

    /// Hands an MCP server to the CLI.
    pub fn mcp_server(mut self, name: impl Into<String>, server: McpServer) -> Self {
        self.settings.mcp_servers.insert(name.into(), server);
        self
    }

    /// Tools that never run.
    pub fn deny(mut self, tools: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.deny.extend(tools.into_iter().map(Into::into));
        self
    }

    /// Tools whose every call waits for approval. In `steerage.toml` this is `ask`.
    pub fn require_approval(mut self, tools: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.ask.extend(tools.into_iter().map(Into::into));
        self
    }

    /// Tools that run unasked. A rule such as `shell(cargo test *)` allows one simple command, and never a
    /// list, pipe, redirection or substitution.
    pub fn allow(mut self, rules: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.allow.extend(rules.into_iter().map(Into::into));
        self
    }

    /// Makes every write to this file ask, whatever is allowed, as a write to a `steerage.toml` does.
    pub fn protect(mut self, file: impl Into<PathBuf>) -> Self {
        self.protected.push(file.into());
        self
    }

    /// Sets a variable. Of the host's own, the agent gets only `PATH`, `HOME`, those for locale, proxies
    /// and certificates, and its harness's credential and base URL.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<OsString>) -> Self {
        self.settings.env.insert(name.into(), value.into());
        self
    }

    /// Passes on these variables of the host too, where they are set.
    pub fn pass_env(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.pass_env.extend(names.into_iter().map(Into::into));
        self
    }

    /// Works in this directory, in place. By default each session has a managed one, whose files the store keeps.
    pub fn workspace(mut self, dir: impl Into<PathBuf>) -> Self {
        self.settings.files.dir = Some(dir.into());
        self
    }

    /// Where its files and its process live. The default is [`Local`].
    pub fn machine(mut self, driver: impl Driver) -> Self {
        self.driver = Arc::new(driver);
        self
    }

    /// A directory whose files every session gets in `/host`, read-only. It is read whenever a process starts.
    pub fn host_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.settings.files.host_dir = Some(dir.into());
        self
    }

    /// The skills that it has, each from `/host/skills/NAME/SKILL.md`.
    pub fn skills(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.settings.files.skills.extend(names.into_iter().map(Into::into));
        self
    }

    /// Paths such as `user/apps/*/app.tsx`, which are stored after each of its own tools and before each host tool runs.
    /// A `*` stands for any one name.
    pub fn hot_paths(mut self, paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.settings.files.hot_paths.extend(paths.into_iter().map(Into::into));
        self
    }

    /// The largest file that is stored, in bytes. The default is 64 MiB.
    pub fn max_file_size(mut self, bytes: u64) -> Self {
        self.settings.files.limits.max_file_size = bytes;
        self
    }

    /// How many files and directories a workspace may have and still be stored. The default is 200,000.
    pub fn max_files(mut self, files: usize) -> Self {
        self.settings.files.limits.max_files = files;
        self
    }

    /// How many bytes a workspace may have and still be stored. The default is 8 GiB.
    pub fn max_workspace_size(mut self, bytes: u64) -> Self {
        self.settings.files.limits.max_bytes = bytes;
        self
    }

    /// How long a session may be unused before its disk is removed, after a good sync. The default is 24 hours.
    pub fn disk_ttl(mut self, span: Duration) -> Self {
        self.settings.files.limits.disk_ttl = span;
        self
    }

    /// How long a sync may take before its turn fails as `workspace`. The default is 10 minutes.
    pub fn sync_timeout(mut self, timeout: Duration) -> Self {
        self.settings.limits.sync_timeout = timeout;
        self
    }

    /// Where relative paths start, in the workspace, in protected files and in the commands of the agent and
    /// its MCP servers. By default it is the current directory.
    pub fn relative_to(mut self, dir: impl Into<PathBuf>) -> Self {
        self.base_dir = dir.into();
        self
    }

    /// Whether the agent may leave commands running, and start a turn by itself when one ends. By default not.
    pub fn background_tasks(mut self, are_allowed: bool) -> Self {
        self.settings.background_tasks = are_allowed;
        self
    }

    /// Lets it start sessions of its own, and gives it `session_create`, `session_wait` and the other session tools.
    pub fn children(mut self, children: Children) -> Self {
        self.settings.children = Some(children);
        self
    }

    /// How many automatic turns a goal may cause before it pauses. The default is 20.
    pub fn max_continuations(mut self, turns: u32) -> Self {
        self.settings.limits.max_continuations = turns;
        self
    }

    /// A program and its arguments, to run on each new disk, which may have stored files already. It gets the agent's
    /// variables, but not the model's credential. If it fails so does the turn, and the next tries it again.
    pub fn setup(mut self, words: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.settings.setup = words.into_iter().map(Into::into).collect();
        self
    }

    /// How long [`setup`](Self::setup) may run. The default is 10 minutes.
    pub fn setup_timeout(mut self, timeout: Duration) -> Self {
        self.settings.limits.setup_timeout = timeout;
        self
    }

    /// How many processes to keep ready for new sessions, beyond `max_active`. The default is none.
    pub fn spares(mut self, processes: usize) -> Self {
        self.spares = processes;
        self
    }

    /// Caps what each session may cost, descendants included. At the cap it pauses, with its queue kept.
    /// It is checked between requests to the model, so the cost can pass the cap.
    pub fn budget_usd(mut self, dollars: f64) -> Self {
        self.settings.limits.budget_usd = Some(dollars);
        self
    }

    /// What tokens cost. Codex reports no cost, so without this its cost is unknown and it can have no budget.
    pub fn prices(mut self, prices: Prices) -> Self {
        self.settings.prices = Some(prices);
        self
    }

    /// The id of the mode that an ACP agent is put in, such as one in which it asks before it acts.
    pub fn acp_mode(mut self, mode: impl Into<String>) -> Self {
        self.settings.acp_mode = Some(mode.into());
        self
    }

    /// Adds to the `_meta` that an ACP agent's session is opened with.
    pub fn acp_meta(mut self, meta: Map<String, Value>) -> Self {
        self.settings.acp_meta = Some(meta.into());
        self
    }

    /// Says how an ACP agent reaches its model.
    pub fn model_api(mut self, api: ModelApi) -> Self {
        self.settings.model_api = Some(api);
        self
    }

    /// How long the CLI may take to be ready before the turn fails as `start_failed`. The default is 45 s.
    pub fn start_timeout(mut self, timeout: Duration) -> Self {
        self.settings.limits.start_timeout = timeout;
        self
    }

    /// How long a turn may make no progress before it fails as `stalled`. Retries are not progress, and an
    /// open tool call suspends it. The default is 10 minutes.
    pub fn stall_timeout(mut self, timeout: Duration) -> Self {
        self.settings.limits.stall_timeout = timeout;
        self
    }

    /// How long a turn may work before it fails as `timeout`. Waiting for a slot or for approval does not
    /// count. The default is 1 hour.
    pub fn turn_timeout(mut self, timeout: Duration) -> Self {
        self.settings.limits.turn_timeout = timeout;
        self
    }

    /// How long an agent that is told to stop may take before it is killed. The default is 2 seconds.
    pub fn kill_grace(mut self, grace: Duration) -> Self {
        self.settings.limits.kill_grace = grace;
        self
    }

    /// How long an idle session keeps its process, if no other needs the slot. The default is 5 minutes.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.settings.limits.idle_timeout = timeout;
        self
    }

    /// How long a host tool may run before the model is told its outcome is unknown. The default is 5 minutes.
    pub fn tool_timeout(mut self, timeout: Duration) -> Self {
        self.settings.limits.tool_timeout = timeout;
        self
    }

    /// How long a turn that waits for a person or a result keeps its process before it parks. The default is 90 seconds,
    /// or one while another session needs the slot.
    pub fn approval_hold(mut self, hold: Duration) -> Self {
        self.settings.limits.approval_hold = hold;
        self
    }

    /// How long a call waits for a person before it is denied. The default is 24 hours.
    pub fn approval_timeout(mut self, timeout: Duration) -> Self {
        self.settings.limits.approval_timeout = timeout;
        self
    }

    /// How long a deferred call waits for its result before its outcome is unknown. The default is 24 hours.
    pub fn result_timeout(mut self, timeout: Duration) -> Self {
        self.settings.limits.result_timeout = timeout;
        self
    }

    /// How many host-tool calls a turn may make before the model is told to answer. The default is 256.
    pub fn max_tool_calls(mut self, calls: u32) -> Self {
        self.settings.limits.max_tool_calls = calls;
        self
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agent")
            .field("program", &self.settings.command.first())
            .field("model", &self.settings.model)
            .field("tools", &self.tools)
            .field("workspace", &self.settings.files.dir)
            .finish_non_exhaustive()
    }
}
