//! A host that is really killed while a turn waits for approval. This test's own executable is that host.

use std::{fs, path::Path, process::Stdio};

use serde_json::{Value, json};
use steerage::{Agent, Builder, Runtime, Tool, ToolCall};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{Rig, common::*};

const NAME: &str = "restart::an_approval_survives_a_killed_host_while_the_one_slot_serves_another_session";
/// Set in the host that is to be killed.
const MODEL_URL: &str = "DOOMED_HOST_MODEL_URL";

fn builder(dir: &Path, model_url: &str) -> Builder {
    let runs = dir.join("runs");
    let pay =
        Tool::with_schema("pay", "Pays", json!({"type": "object"}), move |input: Value, call: ToolCall| {
            let noted = fs::write(
                &runs,
                fs::read_to_string(&runs).unwrap_or_default() + &format!("{} {input}\n", call.id),
            );
            async { Ok(noted.map(|()| "receipt 9")?) }
        });
    let agent = Agent::claude().env("ANTHROPIC_BASE_URL", model_url).env("ANTHROPIC_API_KEY", "a-dummy-key");
    Runtime::builder(dir.join("data"))
        .max_active(1)
        .agent("default", agent.tool(pay).require_approval(["pay"]))
}

async fn be_doomed_host(model_url: &str) {
    let (runtime, session) = start(builder(&std::env::current_dir().unwrap(), model_url)).await;
    approval(&session, &session.send(call("pay", json!({"cents": 500, "to": "Ada"}))).id("m").await.unwrap())
        .await;
    println!("\n{}", ask(&runtime.session("other").unwrap(), "[[say another session was served]]").await);
    soon(std::future::pending::<()>()).await;
}

#[tokio::test]
async fn an_approval_survives_a_killed_host_while_the_one_slot_serves_another_session() {
    if let Ok(url) = std::env::var(MODEL_URL) {
        be_doomed_host(&url).await;
    }
    let Rig { place, model } = Rig::new().await;
    let mut command = tokio::process::Command::new(std::env::current_exe().unwrap());
    command
        .args([NAME, "--exact", "--nocapture"])
        .env_clear()
        .envs(place.environment())
        .env(MODEL_URL, model.url());
    let mut host =
        command.current_dir(place.path("")).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(host.stdout.take().unwrap()).lines();
    while soon(lines.next_line()).await.unwrap().unwrap() != "another session was served" {}
    host.kill().await.unwrap();
    eventually(|| place.processes().is_empty()).await;

    let (runtime, session) =
        start(builder(&place.path(""), model.url()).host_environment(place.environment())).await;
    let approval = runtime.approvals().await.unwrap().remove(0);
    assert!(!place.path("runs").exists());
    runtime.approve(&approval.id).await.unwrap();
    assert!(output(&session.message("m").await.unwrap().unwrap()).await.contains("receipt 9"));
    assert_eq!(
        fs::read_to_string(place.path("runs")).unwrap(),
        format!("{} {{\"cents\":500,\"to\":\"Ada\"}}\n", approval.call_id)
    );
    checked_log(&session).await;
}
