//! Turns that wait with no process: for a person, for a rate limit, or for a pause to end.

mod common;

use serde_json::{Value, json};
use steerage::{
    Agent, Builder, Error, RequestOutcome, Status, Tool, ToolCall,
    testing::{Script, Step},
};
use tokio::sync::mpsc;

use self::common::*;

/// A tool, `pay`, that reports each of its runs.
fn pay() -> (mpsc::Receiver<(String, Value)>, Tool) {
    let (runs, seen) = mpsc::channel(8);
    let run = move |input: Value, call: ToolCall| {
        runs.try_send((call.id.to_string(), input)).unwrap();
        async { Ok("receipt 9") }
    };
    (seen, Tool::with_schema("pay", "Pays", json!({"type": "object"}), run))
}

fn with(place: &Place, agent: Agent) -> Builder {
    place.builder().agent("a", agent)
}

const PAY: &str = r#"[[tool pay {"cents": 500}]]"#;

#[tokio::test]
async fn an_approval_outlives_the_process_and_the_host_and_its_call_runs_once() {
    // Parked in good order, parked by a shutdown, and lost with the host.
    for (hold, is_orderly) in [(0, true), (60_000, true), (60_000, false)] {
        let (place, (mut runs, tool)) = (Place::new(), pay());
        let builder = with(&place, fake().tool(tool).require_approval(["pay"]).approval_hold(millis(hold)));
        let (runtime, session) = start(builder.clone()).await;
        let message = session.send(PAY).id("first").await.unwrap();
        session.send("[[say behind]]").id("second").await.unwrap();
        let approval = approval(&session, &message).await;
        if is_orderly {
            soon(runtime.shutdown()).await.unwrap();
        }
        drop((runtime, session, message));

        let (runtime, session) = start(builder).await;
        assert_eq!(runtime.approvals().await.unwrap(), std::slice::from_ref(&approval));
        assert!(runs.is_empty());
        runtime.approve(&approval.id).await.unwrap();
        let reply = output(&session.message("first").await.unwrap().unwrap()).await;
        assert!(reply.contains(NOTE) && reply.contains(r#""outcome":{"result":"receipt 9"}"#), "{reply}");
        assert_eq!(output(&session.message("second").await.unwrap().unwrap()).await, "behind");
        assert_eq!(
            (runs.try_recv().unwrap(), runs.is_empty()),
            ((approval.call_id.to_string(), json!({"cents": 500})), true)
        );
        let recalled = ask(&session, "[[recall]]").await;
        assert_eq!(recalled.matches("[[tool pay").count(), if is_orderly { 1 } else { 2 }, "{recalled}");
        checked_log(&session).await;
    }
}

#[tokio::test]
async fn a_turn_that_waits_for_a_person_gives_its_slot_to_another() {
    let place = Place::new();
    let (runtime, waiting) = start(with(&place, fake()).max_active(1)).await;
    let message = send(&waiting, &shell("deploy")).await;
    let approval = approval(&waiting, &message).await;
    assert_eq!(ask(&runtime.session("other").unwrap(), "hi").await, "echo: hi");
    asleep(&runtime, &waiting).await;
    assert_eq!(waiting.info().await.unwrap().unwrap().status, Status::RequiresAction);
    runtime.deny(approval.id, "not on a Friday").await.unwrap();
    assert!(output(&message).await.contains("denied: not on a Friday"));
}

#[tokio::test]
async fn an_approved_built_in_call_is_a_grant_for_that_input_and_only_once() {
    let place = Place::new();
    let again = Step::call("shell", json!({"command": "deploy"}));
    let script = Script::new().on("Make it again", [again.clone(), again]);
    let (runtime, session) = place.start(Agent::fake(script).approval_hold(millis(0))).await;
    let mut events = session.events(0);
    send(&session, &shell("deploy")).await;
    next_of(&mut events, "session.requiresAction").await;
    asleep(&runtime, &session).await;
    runtime.approve(&runtime.approvals().await.unwrap()[0].id).await.unwrap();
    next_of(&mut events, "session.requiresAction").await;
    let results = Vec::from_iter(
        payloads(&session, "tool.call.finished").await.iter().map(|call| call["isError"].clone()),
    );
    assert_eq!(results, [true, false]);
}

#[tokio::test]
async fn a_steer_wakes_a_parked_turn_and_a_repeated_call_joins_its_request() {
    let (place, (mut runs, tool)) = (Place::new(), pay());
    let (runtime, session) =
        place.start(fake().tool(tool).require_approval(["pay"]).approval_hold(millis(0))).await;
    let message = send(&session, PAY).await;
    let approval = approval(&session, &message).await;
    for text in ["[[say still waiting]]", PAY] {
        asleep(&runtime, &session).await;
        after(&session, &steer(&session, text).await, "turn.steered").await;
    }
    asleep(&runtime, &session).await;
    assert_eq!(payloads(&session, "agent.message.completed").await[0]["text"], "still waiting");
    assert_eq!(runtime.approvals().await.unwrap(), std::slice::from_ref(&approval));
    runtime.approve(&approval.id).await.unwrap();
    assert!(output(&message).await.contains("receipt 9"));
    assert_eq!((runs.try_recv().unwrap().0, runs.is_empty()), (approval.call_id.to_string(), true));
    assert_eq!(checked_log(&session).await.iter().filter_map(|event| event.turn_generation).max(), Some(4));
}

#[tokio::test]
async fn a_parked_request_expires_by_itself_and_an_interrupt_withdraws_one() {
    let place = Place::new();
    let agent = || fake().approval_hold(millis(0));
    let (runtime, session) =
        start(with(&place, agent().approval_timeout(millis(500))).agent("patient", agent())).await;
    let session = session.agent("a");
    assert!(ask(&session, &shell("deploy")).await.contains("nobody answered in time"));

    let session = runtime.session("other").unwrap().agent("patient");
    let message = send(&session, &shell("deploy")).await;
    let id = approval(&session, &message).await.id;
    asleep(&runtime, &session).await;
    assert!(session.interrupt().await.unwrap());
    assert_eq!(cancellation(&message).await, "interrupted");
    assert_eq!(runtime.approve(&id).await, Err(Error::RequestSettled(id, RequestOutcome::Withdrawn)));
    checked_log(&session).await;
}

#[tokio::test]
async fn a_parked_call_whose_tool_is_gone_or_now_denied_gets_an_error() {
    let (runs, tool) = pay();
    for (redeployed, expected) in
        [(fake(), "no tool named"), (fake().tool(tool.clone()).deny(["pay"]), "denied by policy")]
    {
        let place = Place::new();
        let (runtime, session) =
            start(with(&place, fake().tool(tool.clone()).require_approval(["pay"]))).await;
        let approval = approval(&session, &session.send(PAY).id("m").await.unwrap()).await;
        runtime.shutdown().await.unwrap();
        let (runtime, session) = start(with(&place, redeployed)).await;
        runtime.approve(approval.id).await.unwrap();
        assert!(output(&session.message("m").await.unwrap().unwrap()).await.contains(expected));
    }
    assert!(runs.is_empty());
}

#[tokio::test]
async fn a_question_is_answered_live_or_after_parking() {
    let parts =
        json!({"questions": [{"question": "Which?", "options": [{"label": "A"}]}, {"question": "When?"}]});
    for (hold, expected) in [(60_000, r#"{"When?":"now","Which?":"A"}"#), (0, r#"[\"A\",\"now\"]"#)] {
        let place = Place::new();
        let (runtime, session) = place.start(fake().approval_hold(millis(hold))).await;
        let message = send(&session, &call("question", parts.clone())).await;
        after(&session, &message, "session.humanInput.requested").await;
        let question = runtime.questions().await.unwrap().remove(0);
        assert_eq!(
            (question.questions[0].options[0].label.as_str(), runtime.approvals().await.unwrap()),
            ("A", vec![])
        );
        assert_eq!(runtime.approve(&question.id).await.unwrap_err().code(), "invalid_answer");
        assert_eq!(runtime.answer(&question.id, ["A"]).await.unwrap_err().code(), "invalid_answer");
        runtime.answer(&question.id, ["A", "now"]).await.unwrap();
        assert!(output(&message).await.contains(expected));
        assert_eq!(runtime.answer(&question.id, ["B", "then"]).await.unwrap_err().code(), "request_settled");
        checked_log(&session).await;
    }
}

#[tokio::test]
async fn a_rate_limit_parks_the_turn_until_its_reset_even_over_a_restart() {
    let place = Place::new();
    let (runtime, session) = start(with(&place, fake())).await;
    let message = session.send("[[limited 2]]").id("m").await.unwrap();
    let waiting = payload(&after(&session, &message, "turn.capacity_waiting").await);
    status_becomes(&session, Status::Waiting).await;
    runtime.shutdown().await.unwrap();

    let (_runtime, session) = start(with(&place, fake())).await;
    let continued = next_of(&mut session.events(0), "turn.continued").await;
    assert!(continued.occurred_at >= serde_json::from_value(waiting["earliestResetAt"].clone()).unwrap());
    assert!(output(&session.message("m").await.unwrap().unwrap()).await.contains("Carry on"));
}

#[tokio::test]
async fn a_pause_parks_the_turn_and_stores_what_comes_until_the_resume() {
    let (place, (mut gate, tool)) = (Place::new(), Gate::new());
    let (runtime, session) = start(with(&place, fake().tool(tool.clone()))).await;
    session.send(format!("{GATE}[[say half]][[hang]]")).id("first").await.unwrap();
    let call = gate.reached().await;
    assert!(session.pause().await.unwrap() && !session.pause().await.unwrap());
    call.send(()).expect("a pause cancels no call");
    asleep(&runtime, &session).await;
    session.send("[[say two]]").id("second").await.unwrap();
    runtime.shutdown().await.unwrap();

    let (runtime, session) = start(with(&place, fake().tool(tool))).await;
    let first = session.message("first").await.unwrap().unwrap();
    asleep(&runtime, &session).await;
    assert_eq!(session.info().await.unwrap().unwrap().status, Status::Paused);
    assert!(payloads(&session, "turn.continued").await.is_empty());
    assert!(session.resume().await.unwrap());
    assert!(output(&first).await.contains(r#"{"result":"opened"}"#));
    assert_eq!(output(&session.message("second").await.unwrap().unwrap()).await, "two");
    assert_eq!(payloads(&session, "tool.call.finished").await[0]["content"], "opened");
    checked_log(&session).await;
}
