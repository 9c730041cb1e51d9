//! The flags, environment and first request that start Claude Code with nothing of the host's.

use serde_json::{Map, Value, json};

use super::tools;
use crate::protocol::{
    McpServer,
    launch::{Launch, Opening, Variables},
    policy::WEB,
    settings::{HOST_SERVER, McpTransport, Settings},
};

pub(super) const API_KEY: &str = "ANTHROPIC_API_KEY";
pub(super) const AUTH_TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";
pub(super) const OAUTH_TOKEN: &str = "CLAUDE_CODE_OAUTH_TOKEN";
pub(super) const CONFIG_DIR: &str = "CLAUDE_CONFIG_DIR";

const FLAGS: [&str; 14] = [
    "--print",
    "--input-format=stream-json",
    "--output-format=stream-json",
    "--verbose",
    "--include-partial-messages",
    // No hooks, skills or MCP servers from the user's or the workspace's settings.
    "--setting-sources",
    "",
    "--strict-mcp-config",
    // Instructions and MCP servers come on stdin, where no other process can read it.
    "--await-initialize",
    "--permission-mode=manual",
    "--permission-prompt-tool=stdio",
    // The bridge applies the policy to host tools itself.
    "--allowedTools=mcp__host",
    // Or a resumed session would keep its old instructions.
    "--system-prompt-snapshot",
    "off",
];

const SWITCHES: [&str; 4] = [
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY",
    "CLAUDE_CODE_DISABLE_CRON",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS",
];

/// Credentials that the CLI can read from a descriptor, which keeps them from its shell.
const PIPED: [(&str, &str); 2] = [
    (API_KEY, "CLAUDE_CODE_API_KEY_FILE_DESCRIPTOR"),
    (OAUTH_TOKEN, "CLAUDE_CODE_OAUTH_TOKEN_FILE_DESCRIPTOR"),
];

pub(super) fn command_line(settings: &Settings, opening: Opening<'_>) -> Launch {
    let Launch { program, mut args, mut env, links, .. } = Launch::of(settings, FLAGS);
    // An explicit list also leaves out the tools that message other Claude processes.
    let mut offered = tools::native_names(|tool| settings.builtin_tools && !settings.policy.denies(tool));
    if !settings.files.skills.is_empty() {
        offered.push("Skill");
        args.extend([
            "--allowedTools=Skill".into(),
            format!("--plugin-dir={}", opening.host.display()).into(),
        ]);
    }
    args.extend(["--tools".into(), offered.join(",").into()]);
    // Joined by `=`, so that no value can pass for a flag.
    let options = [
        ("model", settings.model.clone()),
        ("effort", settings.effort.clone()),
        ("max-turns", settings.max_turns.map(|turns| turns.to_string())),
        ("max-budget-usd", opening.budget_usd.map(|dollars| dollars.to_string())),
        ("resume", opening.resume.map(str::to_owned)),
    ];
    args.extend(options.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?).into())));

    // The CLI reads the workspace unasked, and fetches from some hosts unasked.
    let always_ask = tools::native_names(|tool| tool == WEB || settings.policy.asks_about(tool));
    let cli_settings = json!({
        "crossSessionInbound": "refuse",
        "cleanupPeriodDays": 36_500,
        "permissions": {"ask": always_ask},
        // Or it would show the model the branch and log of a repository around the data directory.
        "includeGitInstructions": !opening.is_managed,
    });
    args.push(format!("--settings={cli_settings}").into());

    // Or a tool's result would be cut at 25,000 tokens if it has an image.
    env.entry("MAX_MCP_OUTPUT_TOKENS".into()).or_insert_with(|| "125000".into());
    env.extend(SWITCHES.map(|name| (name.to_owned(), "1".into())));
    if !settings.background_tasks {
        env.insert("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS".into(), "1".into());
    }
    // The output of commands is kept there, and must go when the session is erased.
    env.insert("CLAUDE_CODE_TMPDIR".into(), opening.home.into());
    // Transcripts stay with the session, while the login stays where the user made it. Empty is the default.
    let login_dir = env.insert(CONFIG_DIR.into(), opening.home.into()).unwrap_or_default();
    env.insert("CLAUDE_SECURESTORAGE_CONFIG_DIR".into(), login_dir);
    let piped = Variables::from_iter(
        PIPED.iter().filter_map(|(name, fd)| Some((fd.to_string(), env.remove(*name)?))),
    );

    let mut files = Vec::new();
    if env.contains_key(AUTH_TOKEN) {
        // This one can only come in the environment. The shell reads the file before each command.
        let path = opening.home.join("shell-env.sh");
        env.insert("CLAUDE_ENV_FILE".into(), path.clone().into());
        files.push((path, format!("unset {AUTH_TOKEN}\n")));
    }
    Launch { program, args, env, piped, files, links, hazards: &[] }
}

pub(super) fn initialize_request(settings: &Settings, opening: Opening<'_>) -> Value {
    // The hook is where a run can be ended with its calls answered and nothing held against the user.
    let mut request =
        json!({"subtype": "initialize", "hooks": {"PostToolBatch": [{"hookCallbackIds": ["batch"]}]}});
    if let Some(instructions) = opening.instructions(settings) {
        request["appendSystemPrompt"] = instructions.into();
    }
    if !settings.files.skills.is_empty() {
        // A plugin with no manifest has the name of its directory.
        let plugin = opening.host.file_name().unwrap_or_default().display();
        request["skills"] = settings.files.skills.iter().map(|name| format!("{plugin}:{name}")).collect();
    }
    if let Some(schema) = &settings.output_schema {
        request["jsonSchema"] = schema.clone();
    }
    if settings.has_host_tools() {
        request["sdkMcpServers"] = json!([HOST_SERVER]);
        // The bridge times calls, and a call may wait long for approval first.
        request["sdkMcpServerConfigs"] = json!({HOST_SERVER: {"timeout": i32::MAX}});
    }
    if !settings.mcp_servers.is_empty() {
        let servers = settings.mcp_servers.iter().map(|(name, server)| (name.clone(), mcp_server(server)));
        request["mcpServers"] = Map::from_iter(servers).into();
    }
    request
}

fn mcp_server(server: &McpServer) -> Value {
    match &server.transport {
        McpTransport::Http(url) => json!({"type": "http", "url": url, "headers": server.values}),
        McpTransport::Stdio(words) => {
            let (command, args) = server.in_own_dir(words);
            json!({"type": "stdio", "command": command, "args": args, "env": server.values})
        }
    }
}
