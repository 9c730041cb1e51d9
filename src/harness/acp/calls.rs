//! An ACP agent's tool calls, which come as patches, under their neutral names.

use std::{
    mem,
    path::{Path, PathBuf},
};

use serde_json::{Map, Value, json};

use super::known::Known;
use crate::{
    harness::{
        Output,
        rpc::{items, text},
    },
    protocol::{
        CallId, Failure, FailureCode,
        frame::{Call, CallResult, Frame, Permission},
        policy::{BUILTIN_TOOLS, EDIT, Policy, READ, SHELL, WEB},
        settings::{HOST_SERVER, Settings},
        storable,
    },
};

const MAX_OPEN_CALLS: usize = 1_024;
const DIRECTORY_MEMBERS: [&str; 2] = ["cwd", "workdir"];
const MAX_PATHS: usize = 1_024;
/// The server that a tool is said to belong to if it is neither built in here nor a known server's.
const OWN_TOOLS: &str = "agent";

pub(super) struct Calls {
    workspace: PathBuf,
    host_tools: Vec<String>,
    servers: Vec<String>,
    policy: Policy,
    builtin_tools: bool,
    asks_early: bool,
    open: Vec<Open>,
}

#[derive(Default)]
struct Open {
    id: String,
    /// `None` for a host tool, whose calls the bridge reports and rules on.
    name: Option<String>,
    kind: String,
    title: Value,
    input: Map<String, Value>,
    paths: Vec<PathBuf>,
    content: String,
    is_announced: bool,
    is_described: bool,
    is_reported: bool,
    /// Its input, and how many paths it had, when it was last asked about.
    asked: (Map<String, Value>, usize),
    is_allowed: bool,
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
    pub(super) fn new(settings: &Settings, workspace: &Path) -> Self {
        Self {
            workspace: workspace.into(),
            host_tools: settings.host_tools.clone(),
            servers: settings.mcp_servers.keys().cloned().collect(),
            policy: settings.policy.clone(),
            builtin_tools: settings.builtin_tools,
            asks_early: Known::of(settings).is_some_and(|known| known.asks_early),
            open: Vec::new(),
        }
    }

    pub(super) fn update(&mut self, patch: &Value, out: &mut Output) {
        out.progress();
        let (status, is_first) = (text(&patch["status"]), patch["sessionUpdate"] == "tool_call");
        let has_ended = matches!(status, "completed" | "failed");
        if has_ended && !is_first && self.open.iter().all(|open| patch["toolCallId"] != open.id) {
            return;
        }
        let open = self.merge(patch);
        open.is_announced |= is_first;
        open.is_described |= status == "in_progress";
        let Some(call) = open.call().filter(|_| has_ended || open.is_described) else { return };
        if !mem::replace(&mut open.is_reported, true) {
            out.frames.push(Frame::CallStarted(call.clone()));
        }
        // An agent may report a call of a tool that it lacks as completed, with the error in place of the input.
        let has_run = status == "completed" && !open.input.contains_key("error");
        if has_ended {
            let content =
                patch["rawOutput"].as_str().map_or_else(|| mem::take(&mut open.content), Into::into);
            self.open.retain(|open| open.id != call.id.as_str());
            let result = CallResult { is_error: status == "failed", ..CallResult::success(content) };
            out.frames.push(Frame::CallFinished { call_id: call.id, result });
        }
        if has_run && (self.policy.denies(&call.name) || self.is_turned_off(&call.name)) {
            let error = format!(
                "the agent ran {} without asking, though it is denied; check its `command` and `env`",
                call.name
            );
            out.frames.push(Frame::Fatal(Failure::permanent(FailureCode::AgentExited, error)));
        }
    }

    pub(super) fn rule(&mut self, patch: &Value) -> Ruling {
        let (asks_early, workspace) = (self.asks_early, self.workspace.clone());
        let open = self.merge(patch);
        // An agent may ask more than once about one call.
        let Some(call) = open.call().filter(|_| !open.is_allowed || open.has_changed()) else {
            return Ruling::Allow;
        };
        if asks_early && !open.is_described && (open.is_announced || open.input.is_empty()) {
            return Ruling::Later;
        }
        (open.is_reported, open.is_allowed, open.asked) =
            (true, false, (open.input.clone(), open.paths.len()));
        let permission = open.permission(call, &workspace);
        if self.is_turned_off(&permission.call.name) { Ruling::Refuse } else { Ruling::Ask(permission) }
    }

    fn is_turned_off(&self, name: &str) -> bool {
        !self.builtin_tools && (!name.starts_with("mcp__") || is_unnamed(name))
    }

    pub(super) fn allow(&mut self, id: &CallId) {
        self.open.iter_mut().filter(|open| open.id == id.as_str()).for_each(|open| open.is_allowed = true);
    }

    pub(super) fn end_run(&mut self) {
        self.open.clear();
    }

    fn merge(&mut self, patch: &Value) -> &mut Open {
        let (id, name) = (text(&patch["toolCallId"]), self.name_of(patch));
        let at = self.open.iter().position(|open| open.id == id).unwrap_or_else(|| {
            self.open.drain(..(self.open.len() + 1).saturating_sub(MAX_OPEN_CALLS));
            // Its first words name it. A later title may be the model's own text.
            self.open.push(Open { id: id.into(), name: name.clone(), ..Open::default() });
            self.open.len() - 1
        });
        let open = &mut self.open[at];
        if let Some(kind) = patch["kind"].as_str().filter(|_| open.kind.is_empty()) {
            open.kind = kind.into();
            if open.name.as_deref().is_some_and(is_unnamed)
                && name.as_deref().is_some_and(|it| BUILTIN_TOOLS.contains(&it))
            {
                open.name = name;
            }
        }
        if let Some(title) = patch.get("title") {
            open.title = title.clone();
        }
        if patch["content"].is_array() {
            open.content =
                Vec::from_iter(items(&patch["content"]).filter_map(|it| it["content"]["text"].as_str()))
                    .join("\n");
        }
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

fn is_unnamed(name: &str) -> bool {
    name.starts_with(&format!("mcp__{OWN_TOOLS}__"))
}

impl Open {
    fn call(&self) -> Option<Call> {
        let name = self.name.clone()?;
        // The input is optional, and a person must still see what they approve.
        let is_bare = self.input.is_empty() && (!name.starts_with("mcp__") || is_unnamed(&name));
        let input = if is_bare {
            json!({"title": self.title, "locations": self.paths, "content": self.content})
        } else {
            self.input.clone().into()
        };
        Some(Call { id: CallId::unchecked(&*self.id), name, input: storable(input) })
    }

    /// Whether it would now do something other than what was asked about.
    fn has_changed(&self) -> bool {
        let (input, paths) = &self.asked;
        let mut names = input.keys().map(String::as_str).chain(["command"]).chain(DIRECTORY_MEMBERS);
        *paths != self.paths.len() || names.any(|name| input.get(name) != self.input.get(name))
    }

    fn permission(&self, call: Call, workspace: &Path) -> Permission {
        let is_inside = |path: &Path| {
            !path.iter().any(|part| part == ".." || part == "~")
                && workspace.join(path).starts_with(workspace)
        };
        let mut dirs = DIRECTORY_MEMBERS.iter().filter_map(|name| call.input[name].as_str()).map(Path::new);
        // A pattern allows a command only in the workspace. Its location is where it runs.
        let runs_inside = dirs.all(is_inside) && self.paths.iter().all(|path| is_inside(path));
        let command =
            call.input["command"].as_str().filter(|_| call.name == SHELL && runs_inside).map(str::to_owned);
        let names_no_place = || {
            !self.input.is_empty()
                && self.input.values().all(|it| {
                    it.as_str().map_or(!it.is_array() && !it.is_object(), |it| {
                        !it.contains(['{', '~']) && !it.contains("..") && !it.starts_with('/')
                    })
                })
        };
        let paths = match &*call.name {
            READ if self.paths.is_empty() && self.kind == "search" && names_no_place() => {
                vec![call.input["path"].as_str().unwrap_or(".").into()]
            }
            READ | EDIT => self.paths.clone(),
            _ => Vec::new(),
        };
        Permission::new(call, command, paths)
    }
}
