//! The host that is killed. It prints each message's id once its send has returned.

use std::{fs::File, io::Write, path::Path};

use serde_json::{Value, json};
use steerage::{Agent, Builder, Runtime, Session, Tool, ToolCall};

use crate::common::{millis, process::BINARY};

pub(crate) const SESSIONS: [&str; 4] = ["a", "b", "c", "d"];
pub(crate) const TOOL_RUNS: &str = "tool-runs";
/// It bounds a host that nobody kills.
const MAX_MESSAGES: usize = 200;

pub(crate) fn builder(dir: &Path, model_url: Option<&str>) -> Builder {
    let tool = |name| {
        let runs = dir.join(TOOL_RUNS);
        Tool::with_schema(
            name,
            "Has a side effect",
            json!({"type": "object"}),
            move |_: Value, call: ToolCall| {
                let noted = File::options()
                    .create(true)
                    .append(true)
                    .open(&runs)
                    .and_then(|mut file| file.write_all(format!("{}\n", call.id).as_bytes()));
                async {
                    tokio::time::sleep(millis(10)).await;
                    Ok(noted.map(|()| "done")?)
                }
            },
        )
    };
    let agent = match model_url {
        Some(url) => Agent::claude().env("ANTHROPIC_BASE_URL", url).env("ANTHROPIC_API_KEY", "a-dummy-key"),
        None => Agent::fake_command([BINARY, "fake"]),
    };
    let agent = agent
        .tool(tool("free"))
        .tool(tool("guarded"))
        .require_approval(["guarded"])
        .approval_hold(millis(15));
    Runtime::builder(dir.join("data")).max_active(3).agent("default", agent)
}

pub(crate) async fn serve(life: &str, model_url: Option<&str>) {
    let runtime = builder(&std::env::current_dir().unwrap(), model_url).start().await.unwrap();
    let load = SESSIONS.map(|name| converse(runtime.session(name).unwrap(), life));
    let work = futures::future::join(futures::future::join_all(load), approve_all(runtime));
    let _ = tokio::time::timeout(millis(60_000), work).await;
}

/// Keeps one message queued behind the one that runs.
async fn converse(session: Session, life: &str) {
    let mut before = None;
    for nth in 0..MAX_MESSAGES {
        let id = format!("{}-{life}-{nth}", session.id());
        let work =
            ["", "[[type 2 a b c]]", "[[tool free {}]]", "[[tool guarded {}]]"][rand::random_range(0..4)];
        let message = session.send(format!("{work}[[say {id}]]")).id(&id).await.unwrap();
        println!("{id}");
        if let Some(before) = before.replace(message) {
            before.outcome().await.unwrap();
        }
    }
}

/// Some approvals come before their turn parks, and some after.
pub(crate) async fn approve_all(runtime: Runtime) {
    while let Ok(pending) = runtime.approvals().await {
        for approval in pending {
            let _ = runtime.approve(approval.id).await;
        }
        tokio::time::sleep(millis(rand::random_range(1..40))).await;
    }
}
