//! An ACP agent's tool calls, which come as patches, under their neutral names.

use std::path::PathBuf;

use serde_json::{Map, Value};

use super::known::Known;
use crate::{
    harness::{
        Output,
        rpc::{items, text},
    },
    protocol::{
        CallId,
        frame::{Call, CallResult, Frame, Permission},
        policy::{EDIT, READ, SHELL, WEB},
        settings::{HOST_SERVER, Settings},
        storable,
    },
};

const MAX_OPEN_CALLS: usize = 1_024;
const MAX_PATHS: usize = 1_024;
/// The server that a tool is said to belong to if it is neither built in here nor a known server's.
const OWN_TOOLS: &str = "agent";

pub(super) struct Calls {
    host_tools: Vec<String>,
    servers: Vec<String>,
    builtin_tools: bool,
    asks_early: bool,
    open: Vec<Open>,
}

struct Open {
    id: CallId,
    /// `None` for a host tool, whose calls the bridge reports and rules on.
    name: Option<String>,
    input: Map<String, Value>,
    paths: Vec<PathBuf>,
    is_described: bool,
    is_reported: bool,
    /// How many of its paths it had when it was allowed.
    allowed_with: Option<usize>,
}

/// What to do with a request for permission.
pub(super) enum Ruling {
    Allow,
    Refuse,
    /// Rule again after the next patch, since nobody can judge a call without its input.
    Later,
    Ask(Permission),
}

impl Calls {
    pub(super) fn new(settings: &Settings) -> Self {
        let servers = settings.mcp_servers.keys().cloned().collect();
        Self {
            host_tools: settings.host_tools.clone(),
            servers,
            builtin_tools: settings.builtin_tools,
            asks_early: Known::of(settings).is_some_and(|known| known.asks_early),
            open: Vec::new(),
        }
    }

    pub(super) fn update(&mut self, patch: &Value, out: &mut Output) {
        out.progress();
        let (open, status) = (self.merge(patch), text(&patch["status"]));
        open.is_described |= status == "in_progress";
        let Some(call) = open.call().filter(|_| matches!(status, "in_progress" | "completed" | "failed"))
        else {
            return;
        };
        let call_id = call.id.clone();
        if !std::mem::replace(&mut open.is_reported, true) {
            out.frames.push(Frame::CallStarted(call));
        }
        if status != "in_progress" {
            let blocks = Vec::from_iter(
                items(&patch["content"]).filter_map(|block| block["content"]["text"].as_str()),
            );
            let content = patch["rawOutput"].as_str().map_or_else(|| blocks.join("\n"), Into::into);
            self.open.retain(|open| open.id != call_id);
            out.frames.push(Frame::CallFinished {
                call_id,
                result: CallResult { is_error: status == "failed", ..CallResult::success(content) },
            });
        }
    }

    pub(super) fn rule(&mut self, patch: &Value) -> Ruling {
        let Self { builtin_tools, asks_early, .. } = *self;
        let open = self.merge(patch);
        // An agent may ask more than once about one call.
        let Some(call) = open.call().filter(|_| open.allowed_with != Some(open.paths.len())) else {
            return Ruling::Allow;
        };
        if !builtin_tools
            && (!call.name.starts_with("mcp__") || call.name.starts_with(&format!("mcp__{OWN_TOOLS}__")))
        {
            return Ruling::Refuse;
        }
        if asks_early && !open.is_described && open.input.is_empty() {
            return Ruling::Later;
        }
        open.is_reported = true;
        let command = call.input["command"].as_str().filter(|_| call.name == SHELL).map(str::to_owned);
        // A command's location is only where it runs.
        let paths = if matches!(&*call.name, READ | EDIT) { open.paths.clone() } else { Vec::new() };
        Ruling::Ask(Permission::new(call, command, paths))
    }

    pub(super) fn allow(&mut self, id: &CallId) {
        self.open
            .iter_mut()
            .filter(|open| open.id == *id)
            .for_each(|open| open.allowed_with = Some(open.paths.len()));
    }

    pub(super) fn end_run(&mut self) {
        self.open.clear();
    }

    fn merge(&mut self, patch: &Value) -> &mut Open {
        let id = CallId::unchecked(text(&patch["toolCallId"]));
        let at = self.open.iter().position(|open| open.id == id).unwrap_or_else(|| {
            self.open.drain(..(self.open.len() + 1).saturating_sub(MAX_OPEN_CALLS));
            // Its first words name it. A later title may be the model's own text.
            let name = self.name_of(patch);
            self.open.push(Open {
                id,
                name,
                input: Map::new(),
                paths: Vec::new(),
                is_described: false,
                is_reported: false,
                allowed_with: None,
            });
            self.open.len() - 1
        });
        let open = &mut self.open[at];
        open.input.extend(patch["rawInput"].as_object().cloned().unwrap_or_default());
        let places = items(&patch["locations"]).chain(items(&patch["content"]));
        for path in places.filter_map(|place| place["path"].as_str()).map(PathBuf::from) {
            if !open.paths.contains(&path) {
                // Past the limit, the root stands for the rest, and is in no workspace.
                open.paths.push(if open.paths.len() < MAX_PATHS { path } else { "/".into() });
                open.paths.dedup();
            }
        }
        open
    }

    fn name_of(&self, first: &Value) -> Option<String> {
        let label = first["name"].as_str().unwrap_or(text(&first["title"]));
        let tool_of = |server: &str| {
            let rest = label.strip_prefix("mcp__").unwrap_or(label).strip_prefix(server)?;
            ["__", "_", ": ", "/", "."].iter().find_map(|joint| rest.strip_prefix(joint))
        };
        Some(match text(&first["kind"]) {
            "execute" => SHELL.into(),
            "read" | "search" => READ.into(),
            "edit" | "delete" | "move" => EDIT.into(),
            "fetch" => WEB.into(),
            _ => match self
                .servers
                .iter()
                .filter_map(|server| Some((server, tool_of(server)?)))
                .max_by_key(|it| it.0.len())
            {
                Some((server, tool)) => format!("mcp__{server}__{tool}"),
                None if tool_of(HOST_SERVER)
                    .is_some_and(|tool| self.host_tools.iter().any(|it| it == tool)) =>
                {
                    return None;
                }
                None => format!("mcp__{OWN_TOOLS}__{label:.64}"),
            },
        })
    }
}

impl Open {
    fn call(&self) -> Option<Call> {
        Some(Call {
            id: self.id.clone(),
            name: self.name.clone()?,
            input: storable(self.input.clone().into()),
        })
    }
}
