//! Refuses, at start, every setting that would do nothing or do harm.

use std::{
    ffi::OsStr,
    path::{self, Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use super::{Agent, check_files, environment};
use crate::{
    actors::{HubSettings, Profile},
    orchestration::{Link, agent_tools},
    protocol::{
        Children, Error, Result,
        family::RESERVED_TOOLS,
        launch::Variables,
        policy::{BUILTIN_TOOLS, Policy, QUESTION, Rule, SHELL},
        schema::compile_schema,
        settings::{
            Checked, FileTraits, HOST_SERVER, Limits, McpTransport, Settings, check_budget, is_plain_name,
        },
    },
    tools::Toolbox,
};

const MAX_SPARES: usize = 256;
const MAX_CHILDREN: usize = 1_000;
const MAX_DEPTH: usize = 16;
const PLAIN_NAME: &str = "use ASCII letters, digits, `_` and `-`";

pub(super) fn runtime(settings: &HubSettings, agents: &[(String, Agent)]) -> Result<()> {
    let check = || {
        require(settings.max_active > 0, "max_active", "must be at least 1")?;
        settings.retention.map_or(Ok(()), |span| {
            require(span >= Duration::from_secs(1), "retention", "must be at least 1s")
        })?;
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

pub(super) fn agent(
    name: String,
    agent: Agent,
    data_dir: &Path,
    host: &Variables,
    link: &Link,
) -> Result<Profile> {
    profile(name.clone(), agent, data_dir, host, link).map_err(|(key, problem)| Error::Config {
        agent: Some(name),
        key,
        problem,
    })
}

/// Checks the agents that each agent's children may have.
pub(super) fn families(agents: &[Profile]) -> Result<()> {
    for parent in agents {
        for name in parent.settings.children.iter().flat_map(|children| &children.agents) {
            let problem =
                match (agents.iter().find(|agent| agent.name == *name), parent.settings.limits.budget_usd) {
                    (None, _) => format!("there is no agent {name:?}; add it, or mend the name"),
                    (Some(child), Some(cap)) if let Err((_, why)) = child.check_budget(cap) => {
                        format!("budget_usd covers children, but cannot hold for {name:?}: {why}")
                    }
                    _ => continue,
                };
            return Err(Error::Config { agent: Some(parent.name.clone()), key: "children", problem });
        }
    }
    Ok(())
}

fn profile(
    name: String,
    mut agent: Agent,
    data_dir: &Path,
    host: &Variables,
    link: &Link,
) -> Checked<Profile> {
    if let Some(tool) = agent.tools.iter().find(|tool| RESERVED_TOOLS.contains(&tool.name())) {
        return Err(("tools", format!("the name {:?} is reserved; choose another", tool.name())));
    }
    if agent.settings.children.is_some() {
        agent.tools.extend(agent_tools(link));
    }
    let policy = Policy {
        deny: rules("deny", &agent.deny, &agent)?,
        ask: rules("ask", &agent.ask, &agent)?,
        allow: rules("allow", &agent.allow, &agent)?,
    };
    let Agent { harness, driver, mut settings, tools, pass_env, protected, base_dir, spares, .. } = agent;
    values(&settings)?;
    limits(&settings.limits)?;
    settings.policy = policy;
    harness.check(&settings)?;
    require(spares <= MAX_SPARES, "spares", format!("may be at most {MAX_SPARES}"))?;

    let base_dir = path::absolute(base_dir).map_err(|error| ("relative_to", error.to_string()))?;
    check_files::files(&mut settings.files, &base_dir, data_dir)?;
    require(
        spares == 0 || settings.files.skills.is_empty(),
        "spares",
        "start before a session's files are there, so they cannot have `skills`",
    )?;
    settings.limits.files = FileTraits {
        are_synced: settings.files.is_managed() || harness.transcript("").is_some(),
        has_host_dir: settings.files.host_dir.is_some(),
        has_hot_paths: !settings.files.hot_paths.is_empty(),
    };
    let has_unrelayed_key = harness.model_url(&settings).is_none() && !harness.is_scripted();
    require(
        !driver.is_confined() || !has_unrelayed_key,
        "model_api",
        "needs `url_env` and `key_env`, so that the sandbox's relay can add the key",
    )?;
    let programs = anchor_commands(&mut settings, &base_dir);
    // The agent could otherwise rewrite, unasked, what is run at its next start.
    let is_in_reach = |file: &PathBuf| settings.files.dir.as_ref().is_some_and(|dir| file.starts_with(dir));
    let programs = programs.iter().filter_map(|file| file.canonicalize().ok()).filter(is_in_reach);
    let protected = protected.iter().map(|file| base_dir.join(file)).chain(programs).collect();

    settings.env = environment::of_agent(&settings, &pass_env, &*harness, host);
    settings.host_tools = tools.iter().map(|tool| tool.name().into()).collect();
    let toolbox = Toolbox::new(tools, &settings.policy, settings.limits.tool_timeout)
        .map_err(|problem| ("tools", problem))?;
    let (toolbox, redactor) = (Arc::new(toolbox), Arc::default());
    Ok(Profile {
        name,
        settings,
        harness,
        driver,
        toolbox,
        protected,
        spares,
        redactor,
        link: link.clone(),
        goal_tools: Arc::default(),
    })
}

/// Makes commands mean the same in the workspace as in `base_dir`, and returns the files that they name.
fn anchor_commands(settings: &mut Settings, base_dir: &Path) -> Vec<PathBuf> {
    let file = |word: &OsStr| {
        let may_be_path = word.as_encoded_bytes().iter().any(|byte| b"/.".contains(byte));
        Some(base_dir.join(word)).filter(|path| may_be_path && path.is_file())
    };
    let mut files = Vec::new();
    for (nth, word) in
        settings.command.iter_mut().enumerate().chain(settings.setup.iter_mut().enumerate().take(1))
    {
        // A program with no slash is looked for on the PATH.
        let path = if nth == 0 {
            word.as_encoded_bytes().contains(&b'/').then(|| base_dir.join(&word))
        } else {
            file(word)
        };
        if let Some(path) = path {
            *word = path.clone().into();
            files.push(path);
        }
    }
    for server in settings.mcp_servers.values_mut() {
        server.dir = base_dir.to_string_lossy().into();
        if let McpTransport::Stdio(words) = &server.transport {
            files.extend(words.iter().filter_map(|word| file(word.as_ref())));
        }
    }
    files
}

fn values(settings: &Settings) -> Checked {
    let has_program = settings.command.first().is_some_and(|program| !program.is_empty());
    require(has_program, "command", "must name a program")?;
    require(settings.max_turns != Some(0), "max_turns", "must be at least 1")?;
    let has_room =
        |it: &Children| (1..=MAX_CHILDREN).contains(&it.max) && (1..=MAX_DEPTH).contains(&it.depth);
    let rule =
        format!("max must be 1 to {MAX_CHILDREN}, and depth 1 to {MAX_DEPTH}; for no children, leave it out");
    require(settings.children.as_ref().is_none_or(has_room), "children", rule)?;
    require(
        settings.setup.first().is_none_or(|program| !program.is_empty()),
        "setup",
        "must name a program",
    )?;
    settings.check()?;
    let prices = settings.prices.iter().flat_map(|it| [it.input, it.cached_input, it.output]);
    require(
        { prices }.all(|price| (0.0..=1e9).contains(&price)),
        "prices",
        "must be dollars, and not negative",
    )?;
    if let Some(schema) = &settings.output_schema {
        compile_schema(schema).map_err(|problem| ("output_schema", problem))?;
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
    check_budget(limits.budget_usd)?;
    positive("start_timeout", limits.start_timeout)?;
    positive("stall_timeout", limits.stall_timeout)?;
    positive("turn_timeout", limits.turn_timeout)?;
    positive("kill_grace", limits.kill_grace)?;
    positive("tool_timeout", limits.tool_timeout)?;
    positive("setup_timeout", limits.setup_timeout)?;
    positive("sync_timeout", limits.sync_timeout)?;
    positive("result_timeout", limits.result_timeout)?;
    positive("approval_timeout", limits.approval_timeout)
}

fn rules(key: &'static str, texts: &[String], agent: &Agent) -> Checked<Vec<Rule>> {
    let builtin = BUILTIN_TOOLS
        .iter()
        .filter(|name| agent.settings.builtin_tools && (key == "deny" || **name != QUESTION))
        .map(|name| name.to_string());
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

fn positive(key: &'static str, span: Duration) -> Checked {
    require(span >= Duration::from_millis(1), key, "must be at least 1ms")
}

pub(super) fn require(holds: bool, key: &'static str, problem: impl Into<String>) -> Checked {
    if holds { Ok(()) } else { Err((key, problem.into())) }
}
