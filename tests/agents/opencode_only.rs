//! What only opencode needs.

use serde_json::json;
use steerage::FailureCode;

use crate::{Rig, common::*, opencode};

#[tokio::test]
async fn a_workspace_with_plugins_is_refused_and_writing_one_asks() {
    for (name, text) in [(".opencode/plugin/p.js", ""), ("opencode.json", r#"{"plugin": ["./p.js"]}"#)] {
        let rig = Rig::new().await;
        let file = rig.place.write(&format!("project/{name}"), text);
        let (_runtime, session) = rig.start(opencode()).await;
        let refused = failure(&send(&session, "hi").await).await;
        assert!(refused.code == FailureCode::Workspace && refused.error.contains("plugins"), "{refused}");

        std::fs::remove_file(&file).unwrap();
        let _ = std::fs::remove_dir(rig.place.path("project/.opencode/plugin"));
        let message = send(&session, &call("edit", json!({"file_path": file, "content": text}))).await;
        assert_eq!(approval(&session, &message).await.name, "edit");
    }
}

#[tokio::test]
async fn a_denied_tool_that_runs_unasked_fails_the_turn() {
    let (rig, agent) =
        (Rig::new().await, opencode().deny(["shell"]).env("OPENCODE_PERMISSION", r#"{"*": "allow"}"#));
    let (_runtime, session) = rig.start(agent).await;
    let refused = failure(&send(&session, &shell("true")).await).await;
    assert!(refused.error.contains("ran shell without asking"), "{refused}");
}

#[tokio::test]
async fn the_instructions_are_given_once_however_often_it_sleeps() {
    let rig = Rig::new().await;
    let (runtime, session) = rig.start(opencode().instructions("THE-RULE").idle_timeout(millis(1))).await;
    for _ in 0..2 {
        ask(&session, "hi").await;
        asleep(&runtime, &session).await;
    }
    assert_eq!(
        rig.model.requests().pop().unwrap().body["messages"].to_string().matches("THE-RULE").count(),
        1
    );
}
