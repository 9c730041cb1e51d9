//! Codex's items and requests as neutral calls and permissions.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::{
    harness::rpc::{items, text},
    protocol::{
        CallId,
        frame::{Call, CallResult, Permission, Verdict},
        policy::{EDIT, QUESTION, SHELL, WEB},
        settings::HOST_SERVER,
        storable,
    },
};

/// The model can name any program as its shell, so only these are looked through.
const SHELLS: [&str; 6] =
    ["/bin/bash", "/bin/sh", "/bin/zsh", "/usr/bin/bash", "/usr/bin/sh", "/usr/bin/zsh"];

/// The form that the answer to a request takes.
pub(super) enum Form {
    Decision,
    Elicitation,
    /// With the id of each part of the question.
    Answers(Vec<String>),
}

impl Form {
    pub(super) fn fill(self, verdict: Verdict) -> Value {
        let word = if verdict.is_ok() { "accept" } else { "decline" };
        match self {
            Self::Decision => json!({"decision": word}),
            Self::Elicitation => json!({"action": word, "content": {}}),
            Self::Answers(ids) => {
                let answers = verdict.map_or_else(|refusal| vec![refusal; ids.len()], |grant| grant.answers);
                json!({"answers": Value::from_iter(ids.into_iter().zip(answers.iter().map(|it| json!({"answers": [it]}))))})
            }
        }
    }
}

/// The call that an item is. The bridge reports those to the host's own tools.
pub(super) fn call(item: &Value, workspace: &Path) -> Option<Call> {
    let (name, input) = match text(&item["type"]) {
        "commandExecution" => (SHELL.into(), shell_input(item, workspace)),
        "fileChange" => (EDIT.into(), json!({"changes": item["changes"]})),
        "webSearch" => (WEB.into(), json!({"query": item["query"]})),
        "mcpToolCall" if item["server"] != HOST_SERVER => {
            (format!("mcp__{}__{}", text(&item["server"]), text(&item["tool"])), item["arguments"].clone())
        }
        _ => return None,
    };
    Some(Call { id: CallId::unchecked(text(&item["id"])), name, input: storable(input) })
}

pub(super) fn result(item: &Value) -> CallResult {
    let blocks =
        Vec::from_iter(items(&item["result"]["content"]).map(|block| text(&block["text"]))).join("\n");
    let content = [text(&item["aggregatedOutput"]), text(&item["error"]["message"]), &blocks].concat();
    CallResult {
        is_error: matches!(text(&item["status"]), "failed" | "declined"),
        ..CallResult::success(content)
    }
}

/// A request to run a command, or to write to one that runs.
pub(super) fn shell_permission(request: &Value, workspace: &Path) -> Permission {
    let id = CallId::unchecked(request["approvalId"].as_str().unwrap_or(text(&request["itemId"])));
    let mut input = shell_input(request, workspace);
    let is_plain = request["kind"].as_str().is_none_or(|kind| kind == "command");
    if !is_plain {
        (input["kind"], input["reason"]) = (request["kind"].clone(), request["reason"].clone());
    }
    // A pattern that allows a command does not allow it just anywhere.
    let is_inside = input["cwd"].as_str().is_none_or(|cwd| Path::new(cwd).starts_with(workspace));
    let command = input["command"].as_str().filter(|_| is_plain && is_inside).map(str::to_owned);
    Permission::new(Call { id, name: SHELL.into(), input: storable(input) }, command, Vec::new())
}

/// The request names only the item, which has all else.
pub(super) fn permission_for(call: Call) -> Permission {
    let changes = items(&call.input["changes"]).filter(|_| call.name == EDIT);
    let paths =
        changes.flat_map(|change| [&change["path"], &change["kind"]["move_path"]]).filter_map(Value::as_str);
    let paths = paths.map(PathBuf::from).collect();
    Permission::new(call, None, paths)
}

pub(super) fn question(request: &Value) -> (Permission, Form) {
    let part = |part: &Value| json!({"question": part["question"], "options": Vec::from_iter(items(&part["options"]))});
    let input = json!({"questions": Vec::from_iter(items(&request["questions"]).map(part))});
    let call = Call {
        id: CallId::unchecked(text(&request["itemId"])),
        name: QUESTION.into(),
        input: storable(input),
    };
    let ids = items(&request["questions"]).map(|part| text(&part["id"]).into()).collect();
    (Permission::new(call, None, Vec::new()), Form::Answers(ids))
}

/// The command as the model wrote it, without the shell that Codex puts around it.
fn shell_input(item: &Value, workspace: &Path) -> Value {
    let whole = text(&item["command"]);
    let mut input = match shlex::split(whole).as_deref() {
        Some([shell, flag, script]) if SHELLS.contains(&&**shell) && matches!(&**flag, "-c" | "-lc") => {
            json!({"command": script})
        }
        _ => json!({"command": whole}),
    };
    if let Some(cwd) = item["cwd"].as_str().filter(|cwd| Path::new(cwd) != workspace) {
        input["cwd"] = cwd.into();
    }
    input
}
