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
        ("touch ran", json!({"model": 5}), "model: invalid type"),
        (
            "touch ran",
            json!({"bridgedTools": [{"name": "look", "description": "", "inputSchema": {"type": "array"}}]}),
            "must have the type",
        ),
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

#[tokio::test]
async fn a_result_waits_for_an_adapter_that_is_slow_to_read() {
    let place = Place::new();
    let result =
        place.write("result", format!("{}\n", json!({"type": "result", "result": "a".repeat(400_000)})));
    let adapter = Adapter::run(&place, agent(&place, &format!("cat {result:?}"))).await;
    // Longer than a shutdown may take.
    tokio::time::sleep(std::time::Duration::from_secs(6)).await;
    assert_eq!(adapter.finish(&place).await[0]["resultText"].as_str().unwrap().len(), 400_000);
}

#[tokio::test]
async fn a_request_too_deep_to_read_is_refused() {
    let (place, deep) = (Place::new(), "[".repeat(200) + &"]".repeat(200));
    let script = format!(
        r#"echo '{{"type": "control_request", "request_id": "r", "request": {deep}}}'
        grep -q "cannot be read" && echo '{{"type": "result", "result": "refused"}}'"#
    );
    let events = Adapter::run(&place, agent(&place, &script)).await.finish(&place).await;
    assert_eq!(events[1]["resultText"], "refused");
}

#[tokio::test]
async fn streams_that_do_not_block_are_not_taken_for_closed_ones() {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

    let (place, (ours, theirs)) = (Place::new(), tokio::net::UnixStream::pair().unwrap());
    let theirs = std::os::fd::OwnedFd::from(theirs.into_std().unwrap());
    let _wrapper =
        place.steerage(&["wrapper"]).stdin(theirs.try_clone().unwrap()).stdout(theirs).spawn().unwrap();
    let mut events = BufReader::new(ours).lines();
    assert!(soon(events.next_line()).await.unwrap().unwrap().contains("ready"));
    events.get_mut().write_all(b"junk\n").await.unwrap();
    assert!(soon(events.next_line()).await.unwrap().unwrap().contains("malformed-command"));
}
