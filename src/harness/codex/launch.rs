//! The command and the settings that start Codex with nothing of the user's or the workspace's.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use crate::harness::rpc::items;
use crate::protocol::{
    launch::{Launch, Opening},
    policy::{QUESTION, Reach, Ruling, SHELL, WEB},
    settings::{HOST_SERVER, McpTransport, Settings},
};

pub(super) const API_KEY: &str = "OPENAI_API_KEY";
pub(super) const BASE_URL: &str = "OPENAI_BASE_URL";
pub(super) const HOME: &str = "CODEX_HOME";
pub(super) const DEFAULT_BASE_URL: &str = "https://api.openai.com/v1";
const PROVIDER: &str = "steerage";
/// The bridge times calls, and a call may wait long for approval first.
const HOST_TOOL_SECONDS: u32 = 30 * 86_400;

pub(super) fn command_line(settings: &Settings, home: &Path, args: &[&str]) -> Launch {
    let mut launch = Launch::of(settings, args);
    let (own, user) =
        (launch.env.insert(HOME.into(), home.into()), launch.env.insert("HOME".into(), home.into()));
    let login_dir = own.map(PathBuf::from).or(user.map(|user| Path::new(&user).join(".codex")));
    // The key goes on stdin, where neither the shell nor another process can read it.
    if launch.env.remove(API_KEY).is_none() {
        launch.links.extend(login_dir.map(|dir| (home.join("auth.json"), dir.join("auth.json"))));
    }
    launch.env.remove(BASE_URL);
    launch.files.push((home.join("config.toml"), include_str!("config.toml").into()));
    launch
}

/// Where the model is, and what stands in for a login.
pub(super) struct Provider {
    key: Option<String>,
    base_url: Option<String>,
}

impl Provider {
    pub(super) fn of(settings: &Settings) -> Self {
        let value = |name| {
            settings.env.get(name).map(|it| it.to_string_lossy().into_owned()).filter(|it| !it.is_empty())
        };
        Self { key: value(API_KEY), base_url: value(BASE_URL) }
    }

    /// Adds itself to a thread's settings, and says whether there is any way to the model.
    pub(super) fn configure(&self, config: &mut Value, has_login: bool) -> bool {
        if self.key.is_none() && self.base_url.is_none() {
            return has_login;
        }
        let name = if self.base_url.is_none() { "OpenAI" } else { PROVIDER };
        let mut provider =
            json!({"name": name, "base_url": self.base_url.as_deref().unwrap_or(DEFAULT_BASE_URL)});
        match &self.key {
            Some(key) => provider["experimental_bearer_token"] = key.as_str().into(),
            None => provider["requires_openai_auth"] = has_login.into(),
        }
        config["model_provider"] = PROVIDER.into();
        config["model_providers"] = json!({PROVIDER: provider});
        true
    }
}

/// What both `thread/start` and `thread/resume` take. Codex forgets `config` between processes.
pub(super) fn thread_params(settings: &Settings, opening: Opening<'_>) -> Value {
    let (cwd, policy) = (opening.workspace.to_string_lossy(), &settings.policy);
    let is_offered = |tool| settings.builtin_tools && !policy.denies(tool);
    // The search runs at the provider, which cannot ask first.
    let may_search = settings.builtin_tools && policy.rule(WEB, None, Reach::Unknown) == Ruling::Allow;
    let user_home = settings.env.get("HOME").map(|home| ("HOME".into(), home.to_string_lossy().into()));
    let config = json!({
        "features.shell_tool": is_offered(SHELL),
        "features.default_mode_request_user_input": is_offered(QUESTION),
        "tools.experimental_request_user_input.enabled": is_offered(QUESTION),
        "web_search": if may_search { "live" } else { "disabled" },
        // Or it would load the workspace's `.codex/config.toml`, and start the commands there.
        "projects": {cwd.clone(): {"trust_level": "untrusted"}},
        "shell_environment_policy": {"set": Map::from_iter(user_home)},
        "mcp_servers": mcp_servers(settings, opening),
    });
    json!({
        "cwd": cwd,
        "model": settings.model,
        "developerInstructions": opening.instructions(settings),
        // Every command and every patch asks, and what is allowed then runs as on the other harnesses.
        "approvalPolicy": "untrusted",
        "approvalsReviewer": "user",
        "sandbox": "danger-full-access",
        "config": config,
    })
}

/// No one setting keeps a `$name` in a message from loading the workspace's skill, so each is turned off.
pub(super) fn without_skills(found: &Value) -> Value {
    let skills = items(&found["data"]).flat_map(|dir| items(&dir["skills"]));
    skills.map(|skill| json!({"path": skill["path"], "enabled": false})).collect()
}

fn mcp_servers(settings: &Settings, opening: Opening<'_>) -> Map<String, Value> {
    let others = settings.mcp_servers.iter().map(|(name, server)| {
        let way = match &server.transport {
            McpTransport::Http(url) => json!({"url": url, "http_headers": server.values}),
            McpTransport::Stdio(words) => {
                let (command, args) = server.in_own_dir(words);
                json!({"command": command, "args": args, "env": server.values})
            }
        };
        (name.as_str(), way, "prompt")
    });
    let host = opening.door.map(|door| {
        let headers = json!({"Authorization": format!("Bearer {}", door.token)});
        let way = json!({"url": door.url, "http_headers": headers, "required": true, "tool_timeout_sec": HOST_TOOL_SECONDS});
        // The bridge applies the policy to host tools itself.
        (HOST_SERVER, way, "approve")
    });
    let complete = |(name, mut server, approval): (&str, Value, &str)| {
        server["default_tools_approval_mode"] = approval.into();
        // Or some models would have to search for the tools first.
        server["omit_tools_from"] = json!(["deferred", "code_mode"]);
        (name.to_owned(), server)
    };
    others.chain(host).map(complete).collect()
}
