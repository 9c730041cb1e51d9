//! `steerage.toml`, and the defaults that stand in for it.

mod file;
mod source;
mod tools;

use std::{
    collections::BTreeMap,
    env, fs, io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::{self, Path, PathBuf},
    time::Duration,
};

use steerage::{Agent, Builder, Error, Runtime, server::Token};

pub(crate) use self::tools::token_from_env;
use self::{
    file::{AgentTable, File, Harness, Machine, Workspace},
    source::Source,
};
use crate::error::CliError;

const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7433);
pub(crate) const DEFAULT_FILE: &str = "steerage.toml";
const DEFAULT_AGENT: &str = "default";

pub(crate) struct Config {
    file: File,
    source: Source,
    /// The file's directory, or else the current one. Relative paths start here.
    project: PathBuf,
}

impl Config {
    pub(crate) fn load(named: Option<&Path>) -> Result<Self, CliError> {
        let path = named.unwrap_or(Path::new(DEFAULT_FILE));
        let absolute = path::absolute(path).map_err(CliError::io("find the current directory"))?;
        let (text, exists) = match fs::read_to_string(path) {
            Ok(text) => (text, true),
            Err(error) if error.kind() == io::ErrorKind::NotFound && named.is_none() => {
                (String::new(), false)
            }
            Err(error) => {
                return Err(CliError::Config {
                    place: path.display().to_string(),
                    problem: error.to_string(),
                });
            }
        };
        let source = Source { path: path.to_owned(), text, exists };
        let mut file: File = source.parse()?;
        let project = absolute
            .parent()
            .unwrap_or(&absolute)
            .canonicalize()
            .map_err(CliError::io("find the project"))?;
        if file.agents.is_empty() {
            let workspace = (!exists).then(|| Workspace::Dir(project.clone()));
            file.agents.insert(DEFAULT_AGENT.into(), AgentTable { workspace, ..AgentTable::default() });
        }
        Ok(Self { file, source, project })
    }

    pub(crate) fn data_dir(&self) -> Result<PathBuf, CliError> {
        match &self.file.data_dir {
            Some(dir) if dir.as_os_str().is_empty() => {
                Err(self.source.error(&["data_dir"], "is empty; name a directory or leave it out"))
            }
            Some(dir) => Ok(self.path(dir)),
            None => self.default_data_dir(),
        }
    }

    pub(crate) fn listen(&self) -> SocketAddr {
        self.file.listen.map_or(DEFAULT_LISTEN, |listen| listen.0)
    }

    pub(crate) fn client_timeout(&self) -> Option<Duration> {
        self.file.client_timeout.map(Into::into)
    }

    pub(crate) fn origin(&self) -> String {
        let path = self.source.path.display();
        if self.source.exists {
            format!("{path} is valid")
        } else {
            format!("there is no {path}, so the defaults hold")
        }
    }

    /// With no token, the usual one is used if a tool needs it.
    pub(crate) fn builder(&self, token: Option<&Token>) -> Result<Builder, CliError> {
        let file = &self.file;
        let mut builder = Runtime::builder(self.data_dir()?)
            .set(file.max_active, Builder::max_active)
            .set(file.drain_timeout.map(Into::into), Builder::drain_timeout)
            .set(file.retention.map(Into::into), Builder::retention)
            .set(file.handler_timeout.map(Into::into), Builder::handler_timeout);
        let token = match token {
            None if !file.tools.is_empty() => Some(self.token()?),
            token => token.cloned(),
        };
        let mut tools = BTreeMap::new();
        if let Some(token) = token {
            builder = builder.secret(token.expose());
            for (name, table) in &file.tools {
                let (tool, secret) = self.tool(name, table, &token)?;
                builder = builder.set(secret, Builder::secret);
                tools.insert(name, (tool, table.schema_file.as_ref().map(|path| self.path(path))));
            }
        }
        for (name, table) in &file.agents {
            let with_tool = |agent: Agent, name| match tools.get(name) {
                Some((tool, schema_file)) => {
                    Ok(agent.tool(tool.clone()).set(schema_file.clone(), Agent::protect))
                }
                None => {
                    Err(("tools", format!("there is no table [tools.{name}]; add one, or mend the name")))
                }
            };
            let agent = self
                .agent(table.clone())
                .and_then(|agent| table.tools.iter().try_fold(agent, with_tool))
                .map_err(|(key, problem)| self.source.error(&["agents", name, key], &problem))?;
            builder = builder.agent(name, agent);
        }
        Ok(builder)
    }

    /// Points an error that the library found in a setting at its line.
    pub(crate) fn explain(&self, error: Error) -> CliError {
        match error {
            Error::Config { key: "workspace", problem, .. } if !self.source.exists => CliError::Config {
                place: "the current directory is the workspace".into(),
                problem: format!("{problem}: work in a project's directory, or set XDG_STATE_HOME"),
            },
            Error::Config { agent: Some(agent), key, problem } => {
                self.source.error(&["agents", &agent, key], &problem)
            }
            Error::Config { agent: None, key, problem } => self.source.error(&[key], &problem),
            other => other.into(),
        }
    }

    fn agent(&self, table: AgentTable) -> Result<Agent, (&'static str, String)> {
        let agent = match table.harness.unwrap_or_default() {
            Harness::Claude => Agent::claude(),
            Harness::Codex => Agent::codex(),
            // It has no default command, and is refused without one.
            Harness::Acp => Agent::acp([""; 0]),
            Harness::Fake => Agent::fake_command([
                env::current_exe().map_err(|error| ("harness", error.to_string()))?,
                "fake".into(),
            ]),
        };
        let agent = match table.machine {
            #[cfg(target_os = "linux")]
            Some(Machine::Sandbox) => {
                let readable = table.readable.iter().map(|path| self.path(path));
                agent.machine(steerage::machine::Sandbox::new().egress(table.egress).readable(readable))
            }
            #[cfg(not(target_os = "linux"))]
            Some(Machine::Sandbox) => return Err(("machine", "the sandbox needs Linux".into())),
            _ if table.egress.is_empty() && table.readable.is_empty() => agent,
            _ => {
                let key = if table.egress.is_empty() { "readable" } else { "egress" };
                return Err((
                    key,
                    r#"holds only in a sandbox; set machine = "sandbox", or leave it out"#.into(),
                ));
            }
        };
        let instructions_file = table.instructions_file.map(|path| self.path(&path));
        let instructions = match (table.instructions, &instructions_file) {
            (Some(_), Some(_)) => {
                return Err(("instructions_file", "give this or `instructions`, not both".into()));
            }
            (_, Some(path)) => Some(fs::read_to_string(path).map_err(|error| {
                ("instructions_file", format!("cannot read {}: {error}", path.display()))
            })?),
            (text, None) => text,
        };
        let expand = |word: PathBuf| if word.starts_with("~") { self.path(&word) } else { word };
        let command = table.command.map(|words| words.into_iter().map(expand));
        let dir = table.workspace.and_then(Workspace::dir).map(|dir| self.path(&dir));
        let agent = table.env.into_iter().fold(agent, |agent, (name, value)| agent.env(name, value));
        let agent =
            table.mcp_servers.into_iter().fold(agent, |agent, (name, server)| agent.mcp_server(name, server));
        Ok(agent
            .relative_to(&self.project)
            .protect(self.source.path.file_name().unwrap_or_default())
            .set(instructions_file, Agent::protect)
            .set(instructions, Agent::instructions)
            .set(command, Agent::command)
            .set(dir, Agent::workspace)
            .set(table.host_dir.map(|dir| self.path(&dir)), Agent::host_dir)
            .skills(table.skills)
            .hot_paths(table.hot_paths)
            .set(table.max_file_size.map(|size| size.0), Agent::max_file_size)
            .set(table.max_files, Agent::max_files)
            .set(table.max_workspace_size.map(|size| size.0), Agent::max_workspace_size)
            .set(table.disk_ttl.map(Into::into), Agent::disk_ttl)
            .set(table.sync_timeout.map(Into::into), Agent::sync_timeout)
            .set(table.model, Agent::model)
            .set(table.effort, Agent::effort)
            .set(table.max_turns, Agent::max_turns)
            .set(table.project_instructions, Agent::project_instructions)
            .set(table.output_schema, Agent::output_schema)
            .set(table.builtin_tools, Agent::builtin_tools)
            .set(table.background_tasks, Agent::background_tasks)
            .set(table.prices, Agent::prices)
            .set(table.acp_mode, Agent::acp_mode)
            .set(table.acp_meta, Agent::acp_meta)
            .set(table.model_api, Agent::model_api)
            .set(table.children, Agent::children)
            .set(table.max_continuations, Agent::max_continuations)
            .set(table.setup.map(file::Setup::words), Agent::setup)
            .set(table.setup_timeout.map(Into::into), Agent::setup_timeout)
            .set(table.spares, Agent::spares)
            .set(table.budget_usd, Agent::budget_usd)
            .set(table.approval_hold.map(Into::into), Agent::approval_hold)
            .deny(table.deny)
            .require_approval(table.ask)
            .allow(table.allow)
            .pass_env(table.pass_env)
            .set(table.start_timeout.map(Into::into), Agent::start_timeout)
            .set(table.stall_timeout.map(Into::into), Agent::stall_timeout)
            .set(table.turn_timeout.map(Into::into), Agent::turn_timeout)
            .set(table.kill_grace.map(Into::into), Agent::kill_grace)
            .set(table.idle_timeout.map(Into::into), Agent::idle_timeout)
            .set(table.tool_timeout.map(Into::into), Agent::tool_timeout)
            .set(table.approval_timeout.map(Into::into), Agent::approval_timeout)
            .set(table.result_timeout.map(Into::into), Agent::result_timeout)
            .set(table.max_tool_calls, Agent::max_tool_calls))
    }

    fn path(&self, path: &Path) -> PathBuf {
        match (path.strip_prefix("~"), env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.project.join(path),
        }
    }

    /// One for each project, and outside it, since the project may be the workspace.
    fn default_data_dir(&self) -> Result<PathBuf, CliError> {
        let state = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
        let state = state.or_else(|| Some(env::home_dir()?.join(".local/state")));
        let state = state.ok_or_else(|| {
            self.source.error(&["data_dir"], "has no default without HOME; set one of them")
        })?;
        let name = self.project.file_name().unwrap_or_default().to_string_lossy();
        let hash = blake3::hash(self.project.as_os_str().as_encoded_bytes()).to_hex();
        Ok(state.join("steerage").join(format!("{name:.40}-{}", &hash[..12])))
    }
}

/// Calls a builder's method if the file gives a value, so that defaults stand only in the library.
trait Set: Sized {
    fn set<T>(self, value: Option<T>, method: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => method(self, value),
            None => self,
        }
    }
}

impl Set for Agent {}
impl Set for Builder {}
