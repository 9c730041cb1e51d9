//! Directives for the session tools.

use serde_json::{Value, json};

use super::call;

/// The id that a child gets, which a scripted agent cannot read from a result.
pub fn child_id(parent: &str, key: &str) -> String {
    let root = parent.split('~').next().unwrap();
    format!("{root}~{:.16}", blake3::hash(format!("{parent}\n{key}").as_bytes()).to_string())
}

pub fn create(key: &str, text: &str) -> String {
    create_with(key, text, json!({}))
}

pub fn create_with(key: &str, text: &str, mut more: Value) -> String {
    (more["idempotencyKey"], more["initialMessage"]) = (key.into(), text.into());
    call("session_create", more)
}

/// Waits for that session's first outcome, and for nothing else.
pub fn wait_for(session: &str) -> String {
    let targets = json!([{"sessionId": session, "afterSequence": 0}]);
    call(
        "session_wait",
        json!({"targets": targets, "waitFor": "completion", "includeOwnPendingUpdates": false}),
    )
}
