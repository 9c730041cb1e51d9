//! `session_wait` and `wait_for_input`.

use futures::FutureExt;
use serde_json::{Value, json};
use steerage::{Status, Wait, WaitFor};

use crate::{
    child,
    common::{family::*, *},
    first, input_kinds, json_of, lead, nth,
};

fn long_wait(seconds: u32) -> String {
    "[[say I will wait.]]".to_owned()
        + &call("wait_for_input", json!({"reason": "news", "timeoutSeconds": seconds}))
}

#[tokio::test]
async fn a_wait_that_is_dropped_misses_nothing() {
    let (place, (mut gate, tool)) = (Place::new(), Gate::new());
    let (runtime, session) = place.start(fake().tool(tool)).await;
    let wait = Wait::new().target("s", send(&session, GATE).await.sequence()).wait_for(WaitFor::Completion);
    let open = gate.reached().await;
    assert!(runtime.wait(&wait).now_or_never().is_none());
    assert!(runtime.wait(&wait.clone().max_wait_seconds(1)).await.unwrap().timed_out);
    let result =
        soon(async { tokio::join!(runtime.wait(&wait), async { open.send(()).unwrap() }).0 }).await.unwrap();
    assert_eq!(result.changed[0].events[0].text.as_deref(), Some("tool result: opened"));
}

#[tokio::test]
async fn two_sessions_that_wait_on_each_other_with_one_slot_both_return_at_their_deadlines() {
    let place = Place::new();
    let (runtime, session) = start(place.builder().max_active(1).agent("default", lead())).await;
    let wait = |on: &str, seconds| {
        let targets = json!([{"sessionId": on, "afterSequence": 1_000}]);
        call(
            "session_wait",
            json!({"targets": targets, "maxWaitSeconds": seconds, "includeOwnPendingUpdates": false}),
        )
    };
    assert!(
        ask(&session, &(create("a", &wait("s", 2)) + &wait(&child_id("s", "a"), 1)))
            .await
            .contains(r#""timedOut": true"#)
    );
    assert!(
        first(&child(&runtime, "a"), "turn.completed").await["output"]
            .as_str()
            .unwrap()
            .contains(r#""timedOut": true"#)
    );
    assert_eq!(ask(&runtime.session("next").unwrap(), "hi").await, "echo: hi");
}

#[tokio::test]
async fn an_input_ends_one_wait_and_not_the_next() {
    let place = Place::new();
    let (_runtime, session) = place.start(lead()).await;
    let wait = |seconds| {
        call(
            "session_wait",
            json!({"targets": [{"sessionId": "s", "afterSequence": 1_000}], "maxWaitSeconds": seconds}),
        )
    };
    ask(&session, &(create("a", "hi") + &wait(50) + &wait(1) + "[[say ok]]")).await;
    let results = payloads(&session, "tool.call.finished").await;
    let [ended, next] =
        [1, 2].map(|nth| serde_json::from_str::<Value>(results[nth]["content"].as_str().unwrap()).unwrap());
    assert_eq!([&ended["timedOut"], &next["timedOut"]], [false, true]);
    assert_eq!([&ended["ownPendingImmediateUpdates"], &next["ownPendingImmediateUpdates"]], [1, 1]);
}

#[tokio::test]
async fn a_long_wait_parks_through_a_restart_and_an_input_joins_it() {
    let place = Place::new();
    let (runtime, session) = place.start(lead()).await;
    let message =
        send(&session, &(create("a", "[[think at work]][[once hang]][[say found]]") + &long_wait(3_600)))
            .await;
    status_becomes(&session, Status::Waiting).await;
    asleep(&runtime, &session).await;
    first(&child(&runtime, "a"), "agent.thought.completed").await;
    let id = message.id().clone();
    drop((runtime, session, message));

    let (_runtime, session) = place.start(lead()).await;
    assert!(output(&session.message(id).await.unwrap().unwrap()).await.contains("child_terminal_result"));
    assert_eq!(first(&session, "session.wait.finished").await["outcome"], "input");
    assert_eq!(payloads(&session, "turn.started").await.len(), 1);
    checked_log(&session).await;
}

#[tokio::test]
async fn a_long_wait_ends_at_its_deadline_a_steer_a_message_or_an_interrupt() {
    let place = Place::new();
    let (_runtime, session) = place.start(lead()).await;
    assert!(ask(&session, &long_wait(1)).await.contains("session_wait_timeout"));
    let waiting = async || {
        let message = send(&session, &long_wait(3_600)).await;
        status_becomes(&session, Status::Waiting).await;
        message
    };
    let message = waiting().await;
    steer(&session, "go on").await;
    assert_eq!(output(&message).await, "echo: go on");
    let message = waiting().await;
    assert_eq!((&*ask(&session, "next").await, &*output(&message).await), ("echo: next", "I will wait."));
    let message = waiting().await;
    session.interrupt().await.unwrap();
    cancellation(&message).await;
    let outcomes = Vec::from_iter(
        payloads(&session, "session.wait.finished").await.into_iter().map(|mut it| it["outcome"].take()),
    );
    assert_eq!(outcomes, ["timeout", "steer", "message", "cancelled"]);
    checked_log(&session).await;
}

#[tokio::test]
async fn a_childs_question_wakes_its_parent_and_its_answer_does_not() {
    let place = Place::new();
    let (runtime, session) = place.start(lead()).await;
    let question = call("request_human_input", json!({"questions": [{"question": "Which?"}]}));
    ask(&session, &create("a", &question)).await;
    nth(&session, 2, "turn.completed").await;
    runtime.answer(runtime.questions().await.unwrap().remove(0).id, ["Blue"]).await.unwrap();
    assert_eq!(nth(&session, 3, "turn.completed").await["messageIds"].as_array().unwrap().len(), 2);
    assert_eq!(
        input_kinds(&session).await,
        ["child_requires_action", "child_requires_action_resolved", "child_terminal_result"]
    );
    assert!(
        first(&child(&runtime, "a"), "turn.completed").await["output"].as_str().unwrap().contains("Blue")
    );
}

#[tokio::test]
async fn a_message_is_sent_once_for_its_key_and_a_steer_joins_the_childs_turn() {
    let (place, (mut gate, tool)) = (Place::new(), Gate::new());
    let (runtime, session) = place.start(lead().tool(tool)).await;
    ask(&session, &create("a", GATE)).await;
    let (open, child) = (gate.reached().await, child(&runtime, "a"));
    let words = |text| json!({"sessionId": child.id(), "text": text, "idempotencyKey": text});
    let sent = json_of(&session, "session_send_message", words("later")).await;
    assert_eq!(json_of(&session, "session_send_message", words("later")).await, sent);
    json_of(&session, "session_steer", words("now")).await;
    open.send(()).unwrap();
    assert_eq!(first(&child, "turn.completed").await["output"], "echo: now");
    let answer = output(&child.message(sent["messageId"].as_str().unwrap()).await.unwrap().unwrap()).await;
    assert!(answer.contains(r#""fromSessionId":"s""#) && answer.contains("later"), "{answer}");
}
