//! Refuses, at start, every setting that would do nothing or do harm.

use std::{
    path::{self, Path},
    sync::Arc,
    time::Duration,
};

use super::{Agent, environment};
use crate::{
    actors::{HubSettings, Profile},
    machine::WorkspaceKind,
    protocol::{
        Error, Result,
        launch::Variables,
        policy::{BUILTIN_TOOLS, Policy, Rule, SHELL},
        settings::{HOST_SERVER, Limits, McpTransport, Settings, is_plain_name},
    },
    tools::{Toolbox, compile_schema},
};

/// A setting's key, and what is wrong with it.
type Checked<T = ()> = Result<T, (&'static str, String)>;

const PLAIN_NAME: &str = "use ASCII letters, digits, `_` and `-`";

pub(super) fn runtime(settings: &HubSettings, agents: &[(String, Agent)]) -> Result<()> {
    let check = || {
        require(settings.max_active > 0, "max_active", "must be at least 1")?;
        positive("handler_timeout", settings.handler_timeout)?;
        for (nth, (name, _)) in agents.iter().enumerate() {
            require(is_plain_name(name), "agents", format!("{name:?} is no agent name; {PLAIN_NAME}"))?;
            let is_first = agents[..nth].iter().all(|(earlier, _)| earlier != name);
            require(is_first, "agents", format!("two agents are called {name:?}; rename one"))?;
        }
        Ok(())
    };
    check().map_err(|(key, problem)| Error::Config { agent: None, key, problem })
}

pub(super) fn agent(name: String, agent: Agent, data_dir: &Path, host: &Variables) -> Result<Profile> {
    profile(name.clone(), agent, data_dir, host).map_err(|(key, problem)| Error::Config {
        agent: Some(name),
        key,
        problem,
    })
}

fn profile(name: String, agent: Agent, data_dir: &Path, host: &Variables) -> Checked<Profile> {
    let policy = Policy {
        deny: rules("deny", &agent.deny, &agent)?,
        ask: rules("ask", &agent.ask, &agent)?,
        allow: rules("allow", &agent.allow, &agent)?,
    };
    let Agent { harness, spawner, mut settings, tools, pass_env, workspace, protected, .. } = agent;
    values(&settings)?;
    limits(&settings.limits)?;
    harness.check(&settings)?;

    // The agent starts in its workspace, where a relative path would mean something else.
    if let Some(program) =
        settings.command.first_mut().filter(|program| program.as_encoded_bytes().contains(&b'/'))
    {
        *program = path::absolute(&*program).map_err(|error| ("command", error.to_string()))?.into();
    }
    settings.env = environment::of_agent(settings.env, &pass_env, &*harness, host);
    settings.has_host_tools = !tools.is_empty();
    let toolbox =
        Toolbox::new(tools, &policy, settings.limits.tool_timeout).map_err(|problem| ("tools", problem))?;
    settings.policy = policy;
    let protected = protected.iter().map(path::absolute).collect::<Result<_, _>>();
    Ok(Profile {
        name,
        settings,
        harness,
        spawner,
        toolbox: Arc::new(toolbox),
        workspace: place(workspace, data_dir)?,
        protected: protected.map_err(|error| ("protect", error.to_string()))?,
    })
}

fn values(settings: &Settings) -> Checked {
    let has_program = settings.command.first().is_some_and(|program| !program.is_empty());
    require(has_program, "command", "must name a program")?;
    require(settings.max_turns != Some(0), "max_turns", "must be at least 1")?;
    require(settings.model.as_deref() != Some(""), "model", "is empty; name a model or leave it out")?;
    if let Some(schema) = &settings.output_schema {
        compile_schema(schema).map_err(|problem| ("output_schema", problem))?;
    }
    for (name, value) in &settings.env {
        let is_valid =
            !name.is_empty() && !name.contains(['=', '\0']) && !value.as_encoded_bytes().contains(&0);
        require(is_valid, "env", format!("{name:?} cannot be set; a name holds no `=`, and no part a NUL"))?;
    }
    for (name, server) in &settings.mcp_servers {
        let problem = match &server.transport {
            _ if !is_plain_name(name) || name.contains("__") => {
                format!("is no server name; {PLAIN_NAME}, but not `__`")
            }
            _ if name == HOST_SERVER => "is the name of the host's own server; choose another".into(),
            McpTransport::Stdio(command) if command.is_empty() => "has an empty command".into(),
            McpTransport::Http(url) if !url.starts_with("http://") && !url.starts_with("https://") => {
                "needs a url that starts with http:// or https://".into()
            }
            _ => continue,
        };
        return Err(("mcp_servers", format!("{name:?} {problem}")));
    }
    Ok(())
}

fn limits(limits: &Limits) -> Checked {
    positive("start_timeout", limits.start_timeout)?;
    positive("stall_timeout", limits.stall_timeout)?;
    positive("turn_timeout", limits.turn_timeout)?;
    positive("kill_grace", limits.kill_grace)?;
    positive("tool_timeout", limits.tool_timeout)?;
    positive("approval_timeout", limits.approval_timeout)
}

fn rules(key: &'static str, texts: &[String], agent: &Agent) -> Checked<Vec<Rule>> {
    let builtin = BUILTIN_TOOLS.iter().filter(|_| agent.settings.builtin_tools).map(|name| name.to_string());
    let servers = Vec::from_iter(agent.settings.mcp_servers.keys().map(|name| format!("mcp__{name}")));
    let known = Vec::from_iter(
        builtin.chain(agent.tools.iter().map(|tool| tool.name().into())).chain(servers.clone()),
    );
    let check = |text: &String| {
        let rule: Rule = text.parse()?;
        let tool = match &rule {
            Rule::Tool(name) => name.as_str(),
            Rule::Command(_) if key == "allow" => SHELL,
            // The same program can be run in too many ways for a pattern to stop it.
            Rule::Command(_) => return Err(format!("{text:?} has a pattern, which only `allow` takes")),
        };
        let is_servers = |server| {
            tool.strip_prefix(server).and_then(|it| it.strip_prefix("__")).is_some_and(is_plain_name)
        };
        if known.iter().any(|name| name == tool) || servers.iter().any(is_servers) {
            return Ok(rule);
        }
        Err(format!("{text:?} matches no tool of this agent, which has: {}", known.join(", ")))
    };
    texts.iter().map(check).collect::<Result<_, _>>().map_err(|problem| (key, problem))
}

fn place(workspace: WorkspaceKind, data_dir: &Path) -> Checked<WorkspaceKind> {
    let WorkspaceKind::Dir(dir) = workspace else { return Ok(workspace) };
    let found = dir.join(".").canonicalize();
    let dir = found
        .map_err(|error| ("workspace", format!("cannot use the directory {}: {error}", dir.display())))?;
    let problem = format!(
        "{} holds data_dir ({}), so the agent could read every session; move data_dir out of it",
        dir.display(),
        data_dir.display()
    );
    require(!data_dir.starts_with(&dir), "workspace", problem)?;
    Ok(WorkspaceKind::Dir(dir))
}

fn positive(key: &'static str, span: Duration) -> Checked {
    require(span >= Duration::from_millis(1), key, "must be at least 1ms")
}

fn require(holds: bool, key: &'static str, problem: impl Into<String>) -> Checked {
    if holds { Ok(()) } else { Err((key, problem.into())) }
}
