//! A Claude lead with three children, one of them on Codex, on one slot, and with the host killed as they run.

use std::time::Duration;

use serde_json::{Value, json};
use steerage::testing::{MockModel, Script, Step};

use crate::common::{family::*, http::*, *};

const KEYS: [&str; 3] = ["a", "b", "c"];
const CONFIG: &str = "max_active = 1\n[agents.default]\nchildren = { agents = ['codex'] }\n[agents.codex]\nharness = 'codex'\n";

/// Returns the lead's events, once its model has been given all three answers and it is idle.
async fn lead(after_creating: &str) -> Vec<Value> {
    let work = |script: Script, key| {
        script.on(
            format!("task-{key}"),
            [Step::Sleep(Duration::from_secs(1)), Step::say(format!("answer-{key}"))],
        )
    };
    let (place, model) =
        (Place::new(), MockModel::start(KEYS.into_iter().fold(Script::new(), work)).await.unwrap());
    place.write("project/steerage.toml", CONFIG);
    let serve = async || {
        let mut command = place.steerage(&["serve", "--listen=127.0.0.1:0"]);
        for provider in ["ANTHROPIC", "OPENAI"] {
            command
                .env(format!("{provider}_BASE_URL"), model.url())
                .env(format!("{provider}_API_KEY"), "a-dummy-key");
        }
        launch(command.env("STEERAGE_TOKEN", TOKEN)).await
    };
    let (mut server, api) = serve().await;
    let creations = KEYS.map(|key| {
        create_with(
            key,
            &format!("task-{key}"),
            json!({"agent": if key == "b" { "codex" } else { "default" }}),
        )
    });
    let message = api.send("s", &(creations.concat() + after_creating)).await;
    let mut all = api.stream("/v1/events", None).await;
    soon(async { while all.next_of("turn.started").await["sessionId"] == "s" {} }).await;
    server.kill().await.unwrap();

    let (_server, api) = serve().await;
    assert_eq!(api.outcome(&message).await["output"], "over");
    let (mut stream, mut events) = (api.stream("/v1/sessions/s/events", None).await, Vec::new());
    let count =
        |events: &[Value], wanted: &str| events.iter().filter(|event| event["type"] == wanted).count();
    while count(&events, "system.update.pending") < 3 || events.last().unwrap()["payload"]["status"] != "idle"
    {
        events.push(soon(stream.next()).await.unwrap());
    }
    let sent = model.requests().into_iter().map(|request| request.body.to_string());
    assert!(sent.filter(|body| KEYS.iter().all(|key| body.contains(&format!("answer-{key}")))).count() > 0);
    assert_eq!(count(&events, "system.update.pending"), 3);
    assert_eq!(api.get("/v1/sessions?parent=s").await["sessions"].as_array().unwrap().len(), 3);
    events
}

#[tokio::test]
async fn a_lead_gets_three_answers_through_session_wait() {
    let events = lead(&(KEYS.map(|key| wait_for(&child_id("s", key))).concat() + "[[say over]]")).await;
    assert_eq!(events.iter().filter(|event| event["payload"]["reason"] == "read").count(), 3);
}

#[tokio::test]
async fn a_lead_that_ends_its_turn_is_woken_by_three_answers() {
    let events = lead("[[say over]]").await;
    assert!(
        events.iter().all(|event| event["type"] != "message.cancelled" && event["type"] != "turn.failed")
    );
}
