//! Claude's tools under their neutral names.

use serde_json::Value;

use crate::protocol::{
    CallId,
    frame::{Call, Permission},
    policy::{EDIT, QUESTION, READ, SHELL, WEB, is_host_tool_name},
    storable,
};

/// The built-in tools that are offered: Claude's name, ours, and the member of the input that is a path.
const BUILTINS: [(&str, &str, Option<&str>); 10] = [
    ("Bash", SHELL, None),
    ("Read", READ, Some("file_path")),
    ("Glob", READ, Some("path")),
    ("Grep", READ, Some("path")),
    ("Edit", EDIT, Some("file_path")),
    ("Write", EDIT, Some("file_path")),
    ("NotebookEdit", EDIT, Some("notebook_path")),
    ("WebFetch", WEB, None),
    ("WebSearch", WEB, None),
    ("AskUserQuestion", QUESTION, None),
];

/// The tool through which the model hands in its structured answer. It is no call to anyone else.
pub(super) const STRUCTURED_OUTPUT: &str = "StructuredOutput";

pub(super) fn native_names(is_wanted: impl Fn(&str) -> bool) -> Vec<&'static str> {
    BUILTINS.iter().filter(|(_, neutral, _)| is_wanted(neutral)).map(|(native, ..)| *native).collect()
}

pub(super) fn call(id: &str, native_name: &str, input: Value) -> Call {
    let builtin = BUILTINS.iter().find(|(native, ..)| *native == native_name).map(|(_, neutral, _)| *neutral);
    let host = native_name.strip_prefix("mcp__host__").filter(|name| is_host_tool_name(name));
    let name = builtin.or(host).unwrap_or(native_name).to_owned();
    Call { id: CallId::unchecked(id), name, input: storable(input) }
}

pub(super) fn permission(id: &str, native_name: &str, input: Value, flagged: bool) -> Permission {
    let text = |member| input.get(member).and_then(Value::as_str);
    let path_member =
        BUILTINS.iter().find(|(native, ..)| *native == native_name).and_then(|(.., path)| *path);
    Permission {
        command: text("command").filter(|_| native_name == "Bash").map(str::to_owned),
        paths: path_member.and_then(text).map(Into::into).into_iter().collect(),
        flagged,
        call: call(id, native_name, input),
    }
}

/// The CLI takes the answers inside the question's own input, each under the text of its part.
pub(super) fn with_answers(mut input: Value, answers: Vec<String>) -> Value {
    let parts = input["questions"].as_array().into_iter().flatten();
    let answers =
        Value::from_iter(parts.map(|part| part["question"].as_str().unwrap_or_default()).zip(answers));
    if let Some(members) = input.as_object_mut() {
        members.insert("answers".into(), answers);
    }
    input
}
