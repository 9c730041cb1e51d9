//! What only Codex needs, or does in a way of its own.

use serde_json::json;
use steerage::{Agent, FailureCode, Prices, Status};

use crate::{Rig, common::*, everywhere::tool};

/// A reply of the mock costs $1.10 at these.
const PRICES: Prices = Prices { input: 10_000.0, cached_input: 0.0, output: 10_000.0 };

#[tokio::test]
async fn neither_the_key_nor_the_doors_token_reaches_the_shell_or_the_disk() {
    let rig = Rig::new().await;
    let (_runtime, session) = rig.start(Agent::codex().allow(["shell"]).tool(tool("one"))).await;
    let seen = ask(&session, &shell("env")).await;
    assert!(seen.contains(&format!("HOME={}\n", rig.place.path("home").display())), "{seen}");
    let key = rig.model.requests()[0].credential.clone().unwrap().replace("Bearer ", "");
    assert_eq!(key, "mock-model-dummy-key");
    let tells = |text: &str| text.contains(&key) || text.contains("Bearer ");
    assert!(
        !tells(&rig.sent())
            && rig.place.processes().iter().all(|it| !tells(&it.command) && !tells(&it.environment))
    );
    assert_eq!(
        rig.place
            .find(|path| String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).contains(&key)),
        [""; 0].map(std::path::PathBuf::from)
    );
}

#[tokio::test]
async fn an_existing_login_works_and_none_fails_at_once() {
    let rig = Rig::new().await;
    let (runtime, session) = rig.place.start(Agent::codex()).await;
    let refused = failure(&send(&session, "hi").await).await;
    assert!(refused.code == FailureCode::Auth && refused.error.contains("codex login"), "{refused}");
    runtime.shutdown().await.unwrap();
    rig.place.write("project/steerage.toml", "[agents.default]\nharness = 'codex'\n");
    assert!(rig.place.run(&["doctor"]).await.stdout.contains("it has no credential"));

    rig.place.write("home/.codex/auth.json", r#"{"auth_mode": "apikey", "OPENAI_API_KEY": "a-dummy-login"}"#);
    let ran = rig.place.run(&["doctor"]).await;
    assert!(ran.code == Some(0) && ran.stdout.contains("Codex 0."), "{ran:?}");
    let (_runtime, session) = rig.place.start(Agent::codex().env("OPENAI_BASE_URL", rig.model.url())).await;
    assert_eq!(ask(&session, "hi").await, "echo: hi");
    assert_eq!(rig.model.requests()[0].credential.as_deref(), Some("Bearer a-dummy-login"));
}

#[tokio::test]
async fn cost_is_null_without_prices_and_with_them_a_budget_holds() {
    let rig = Rig::new().await;
    let (runtime, session) = rig.start(Agent::codex()).await;
    let reply = send(&session, "hi").await.reply().await.unwrap();
    assert_eq!((reply.cost_usd, reply.usage.input_tokens), (None, 100));
    assert!(session.set_budget_usd(1.0).await.unwrap_err().to_string().contains("prices"));
    runtime.shutdown().await.unwrap();

    let (_runtime, session) =
        rig.start(Agent::codex().prices(PRICES).budget_usd(3.0).tool(tool("one"))).await;
    assert_eq!(send(&session, "hi").await.reply().await.unwrap().cost_usd, Some(1.1));
    let endless = (call("one", json!({})) + "[[sleep 300]]").repeat(20);
    assert_eq!(failure(&send(&session, &endless).await).await.code, FailureCode::BudgetExhausted);
    status_becomes(&session, Status::Paused).await;
    assert!(session.info().await.unwrap().unwrap().cost_usd < Some(5.6));
}

#[tokio::test]
async fn max_turns_and_output_schema_hold() {
    let (rig, schema) = (Rig::new().await, json!({"type": "object", "required": ["n"]}));
    let (_runtime, session) =
        rig.start(Agent::codex().max_turns(2).output_schema(schema).tool(tool("one"))).await;
    assert_eq!(
        send(&session, r#"[[say {"n": 1}]]"#).await.reply().await.unwrap().result,
        Some(json!({"n": 1}))
    );
    assert_eq!(rig.model.requests()[0].body["text"]["format"]["schema"]["required"], json!(["n"]));
    assert_eq!(failure(&send(&session, "[[say {}]]").await).await.code, FailureCode::InvalidOutput);
    let endless = (call("one", json!({})) + "[[sleep 300]]").repeat(20);
    assert_eq!(failure(&send(&session, &endless).await).await.code, FailureCode::MaxTurns);
}

#[tokio::test]
async fn a_question_is_answered() {
    let rig = Rig::new().await;
    let (runtime, session) = rig.start(Agent::codex()).await;
    let options = json!([{"label": "Red", "description": "Warm"}, {"label": "Blue", "description": "Cold"}]);
    let message =
        send(&session, &call("question", json!({"questions": [{"question": "Which?", "options": options}]})))
            .await;
    after(&session, &message, "session.humanInput.requested").await;
    let question = runtime.questions().await.unwrap().remove(0);
    assert_eq!(question.questions[0].options[1].label, "Blue");
    runtime.answer(question.id, ["Blue"]).await.unwrap();
    assert!(output(&message).await.contains("Blue"));
    assert_eq!(payloads(&session, "tool.call.finished").await[0]["content"], "Blue");
}

#[tokio::test]
async fn a_command_ends_with_its_turn_and_the_process_stays() {
    let rig = Rig::new().await;
    let (_runtime, session) = rig.start(Agent::codex().allow(["shell"])).await;
    let runs = |words| rig.place.processes().iter().any(|process| process.command.contains(words));
    let message = send(&session, &shell("sleep 601")).await;
    eventually(|| runs("sleep 601")).await;
    session.interrupt().await.unwrap();
    cancellation(&message).await;
    eventually(|| !runs("sleep 601")).await;
    assert!(runs("app-server"));
}

#[tokio::test]
async fn a_turn_at_max_turns_is_a_segment_while_a_goal_is_active() {
    let rig = Rig::new().await;
    let (_runtime, session) =
        rig.start(Agent::codex().max_turns(2).children(steerage::Children::new())).await;
    let endless = call("goal_set", json!({"text": "More"}))
        + &(call("sessions_list", json!({})) + "[[sleep 300]]").repeat(20);
    let message = send(&session, &endless).await;
    assert_eq!(payload(&after(&session, &message, "turn.completed").await)["segmentLimit"], "max_turns");
    after(&session, &message, "goal.continuation").await;
}
