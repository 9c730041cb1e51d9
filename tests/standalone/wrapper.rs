//! `steerage wrapper` around agents that misbehave.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::common::{wrapper::*, *};

fn agent(place: &Place, script: &str) -> Value {
    let path = place.write("agent", format!("#!/bin/sh\n{script}"));
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
    json!({"claudeBin": path, "prompt": "hi", "auth": {"apiKey": "sk-canary-1234"}})
}

#[tokio::test]
async fn an_agent_that_ignores_everything_is_gone_however_the_wrapper_is_stopped() {
    let (place, delta) = (
        Place::new(),
        json!({"type": "stream_event", "event": {"delta": {"type": "text_delta", "text": "a"}}}),
    );
    let run =
        agent(&place, &format!("trap '' TERM INT HUP PIPE; setsid sleep 600 & echo '{delta}'; sleep 600"));
    leaves_nothing_however_it_is_stopped(&place, run).await;
}

#[tokio::test]
async fn after_an_error_it_waits_to_be_stopped() {
    let place = Place::new();
    for (script, more, expected) in [
        (
            "echo oops sk-canary-1234 >&2; exit 3",
            json!({}),
            r#"oops [redacted]","message":"claude ended with no result (exit status: 3)"#,
        ),
        ("kill -9 $$", json!({}), "SIGKILL"),
        ("", json!({"claudeBin": "/no/such"}), "cannot start"),
        ("", json!({"cwd": "/no/such"}), "cannot use cwd"),
        ("touch ran", json!({"extraArgs": [{"flag": "--resume"}]}), "--resume"),
    ] {
        let mut run = agent(&place, script);
        run.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let mut adapter = Adapter::run(&place, run).await;
        let error = adapter.next().await.unwrap();
        assert!(error["type"] == "error" && error.to_string().contains(expected), "{error}");
        adapter.send(json!({"type": "run"})).await;
        assert_eq!(adapter.next().await.unwrap()["kind"], "duplicate-run-command");
        adapter.send(json!({"type": "shutdown"})).await;
        assert_eq!(adapter.finish(&place).await.len(), 1);
    }
    assert!(!place.path("project/ran").exists());
}

#[tokio::test]
async fn all_output_is_read_before_an_exit_counts() {
    let (place, said) =
        (Place::new(), json!({"type": "assistant", "message": {"content": [{"type": "text", "text": "a"}]}}));
    let mut run = agent(
        &place,
        &format!(r#"yes '{said}' | head -n 20000; echo "{{\"type\": \"result\", \"result\": \"$PWD\"}}""#),
    );
    (run["cwd"], run["prompt"]) = (json!(place.path("home")), "x".repeat(1 << 20).into());
    let events = Adapter::run(&place, run).await.finish(&place).await;
    assert_eq!(
        (events.len(), &events[19_999]["id"], &events[20_000]["resultText"]),
        (20_002, &json!("message-19999"), &json!(place.path("home")))
    );
}
