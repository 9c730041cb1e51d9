//! The requests that open a session, chosen by what the agent says that it can do.

use serde_json::{Value, json};

use super::known::{self, Known};
use crate::{
    harness::rpc::{items, split_native},
    protocol::{
        McpServer,
        launch::{Doorway, Opening},
        settings::{HOST_SERVER, McpTransport, Settings},
    },
};

pub(super) type Request = (&'static str, Value);

pub(super) struct Setup {
    params: Value,
    door: Option<Doorway>,
    servers: Vec<(String, McpServer)>,
    pub resume: Option<String>,
    /// Taken once the agent has been given them.
    pub instructions: Option<String>,
    /// The setting, the category of the agent's option for it, and its value.
    wishes: Vec<(&'static str, &'static str, String)>,
}

impl Setup {
    pub(super) fn new(settings: &Settings, opening: Opening<'_>) -> Self {
        let mode = settings.acp_mode.clone().or_else(|| Known::of(settings)?.mode.clone());
        let wishes = [
            ("acp_mode", "mode", mode),
            ("model", "model", settings.model.clone()),
            ("effort", "thought_level", settings.effort.clone()),
        ];
        Self {
            params: json!({"cwd": opening.workspace.to_string_lossy(), "_meta": known::meta(settings)}),
            door: opening.door.cloned(),
            servers: settings.mcp_servers.clone().into_iter().collect(),
            resume: opening.resume.map(|native| split_native(native).0.into()),
            instructions: opening.instructions(settings),
            wishes: wishes
                .into_iter()
                .filter_map(|(key, category, value)| Some((key, category, value?)))
                .collect(),
        }
    }

    /// Whether the agent lacks a way to reach one of the MCP servers.
    pub(super) fn lacks_http(&self, capabilities: &Value) -> bool {
        capabilities["mcpCapabilities"]["http"] != true
            && self.servers.iter().any(|(_, it)| matches!(it.transport, McpTransport::Http(_)))
    }

    /// `None` if the session is to be resumed, and the agent cannot do that.
    pub(super) fn session_request(&mut self, capabilities: &Value) -> Option<Request> {
        let mut params = self.params.take();
        let host = self.door.take().map(|door| match capabilities["mcpCapabilities"]["http"] == true {
            true => http(HOST_SERVER, &door.url, [("Authorization", format!("Bearer {}", door.token))]),
            false => stdio(HOST_SERVER, (&door.shim.0, Vec::new()), door.shim.1),
        });
        let others = self.servers.iter().map(|(name, server)| match &server.transport {
            McpTransport::Http(url) => http(name, url, &server.values),
            McpTransport::Stdio(words) => stdio(name, server.in_own_dir(words), &server.values),
        });
        params["mcpServers"] = host.into_iter().chain(others).collect();
        if let Some(text) =
            self.instructions.take_if(|_| capabilities["sessionCapabilities"]["systemPrompt"].is_object())
        {
            params["systemPrompt"] = json!({"mode": "append", "content": [{"type": "text", "text": text}]});
        }
        let Some(id) = &self.resume else { return Some(("session/new", params)) };
        params["sessionId"] = id.as_str().into();
        if capabilities["sessionCapabilities"]["resume"].is_object() {
            return Some(("session/resume", params));
        }
        (capabilities["loadSession"] == true).then_some(("session/load", params))
    }

    /// The requests that apply the agent's settings to a session, or the setting that it has no option for.
    pub(super) fn setting_requests(
        &self,
        id: &str,
        session: &Value,
    ) -> Result<Vec<(&'static str, Request)>, &'static str> {
        let request = |(key, category, value): &(&'static str, &str, String)| {
            let option = items(&session["configOptions"]).find(|option| option["category"] == *category);
            Ok((
                *key,
                match option {
                    _ if *category == "mode" && session["modes"].is_object() => {
                        ("session/set_mode", json!({"sessionId": id, "modeId": value}))
                    }
                    Some(option) => (
                        "session/set_config_option",
                        json!({"sessionId": id, "configId": option["id"], "value": value}),
                    ),
                    None => return Err(*key),
                },
            ))
        };
        self.wishes.iter().map(request).collect()
    }
}

fn http(
    name: &str,
    url: &str,
    headers: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
) -> Value {
    json!({"type": "http", "name": name, "url": url, "headers": pairs(headers)})
}

fn stdio(
    name: &str,
    (command, args): (&str, Vec<String>),
    env: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
) -> Value {
    json!({"name": name, "command": command, "args": args, "env": pairs(env)})
}

fn pairs(values: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Value {
    values.into_iter().map(|(name, value)| json!({"name": name.as_ref(), "value": value.as_ref()})).collect()
}
