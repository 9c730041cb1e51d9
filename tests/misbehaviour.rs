//! Agents that hang, chatter, flood, leave or break their protocol, and what each must come to.

mod common;

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};
use steerage::{
    Agent, FailureCode, RequestOutcome,
    testing::{Script, Step},
};

use self::common::{process::BINARY, *};

fn frame(frame: Value) -> Step {
    Step::Stdout(frame.to_string())
}

fn tool_use(id: &str) -> Step {
    frame(
        json!({"type": "assistant", "message": {"content": [{"type": "tool_use", "id": id, "name": "Bash", "input": {}}]}}),
    )
}

fn tool_result(id: &str, content: &str) -> Step {
    frame(
        json!({"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": id, "content": content}]}}),
    )
}

fn control_request(id: impl ToString, request: Value) -> Step {
    frame(json!({"type": "control_request", "request_id": id.to_string(), "request": request}))
}

fn mcp(id: impl ToString, message: Value) -> Step {
    control_request(id, json!({"subtype": "mcp_message", "server_name": "host", "message": message}))
}

/// A call that the fake does not wait for.
fn call_gate(id: usize) -> Step {
    mcp(id, json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": "gate"}}))
}

/// Plays the steps for the message `go`.
fn playing(steps: impl IntoIterator<Item = Step>) -> Agent {
    Agent::fake(Script::new().on("go", steps))
}

fn impatient(agent: Agent) -> Agent {
    agent.stall_timeout(millis(400)).kill_grace(millis(300))
}

#[tokio::test]
async fn silence_after_a_tool_result_stalls_and_the_next_turn_gets_a_resumed_process() {
    let place = Place::new();
    let (_runtime, session) =
        place.start(impatient(playing([tool_use("c"), tool_result("c", "ok"), Step::Freeze]))).await;
    let (first, second) = (send(&session, "go").await, send(&session, "[[recall]]").await);
    assert_eq!(failure(&first).await.code, FailureCode::Stalled);
    assert_eq!(output(&second).await, r#"["go","[[recall]]"]"#);
}

#[tokio::test]
async fn a_final_text_with_no_result_is_kept_and_its_turn_settles() {
    for silence in [Step::Hang, Step::Freeze] {
        let place = Place::new();
        let (_runtime, session) = place.start(impatient(playing([Step::say("all done"), silence]))).await;
        assert_eq!(failure(&send(&session, "go").await).await.code, FailureCode::Stalled);
        assert_eq!(payloads(&session, "agent.message.completed").await[0]["text"], "all done");
        assert_eq!(ask(&session, "next").await, "echo: next");
    }
}

#[tokio::test]
async fn status_chatter_is_no_progress() {
    let chatter = [frame(json!({"type": "system", "subtype": "status"})), Step::Sleep(millis(50))];
    let place = Place::new();
    let (_runtime, session) = place.start(impatient(playing(chatter.into_iter().cycle().take(2_000)))).await;
    assert_eq!(failure(&send(&session, "go").await).await.code, FailureCode::Stalled);
}

#[tokio::test]
async fn a_silent_tool_is_no_stall_and_an_idle_frame_is_no_result() {
    let idle = frame(json!({"type": "system", "subtype": "session_state_changed", "state": "idle"}));
    let steps = [tool_use("c"), idle, Step::Sleep(millis(1_200)), tool_result("c", "ok"), Step::say("done")];
    let place = Place::new();
    assert_eq!(ask(&place.start(impatient(playing(steps))).await.1, "go").await, "done");
}

#[tokio::test]
async fn a_tool_result_of_eight_mebibytes_is_logged_whole() {
    let (place, big) = (Place::new(), "x".repeat(8 << 20));
    let (_runtime, session) =
        place.start(playing([tool_use("c"), tool_result("c", &big), Step::say("done")])).await;
    assert_eq!(ask(&session, "go").await, "done");
    assert!(payloads(&session, "tool.call.finished").await[0]["content"] == big);
}

#[tokio::test]
async fn an_agent_that_never_exits_is_killed_when_it_is_done_with() {
    let place = Place::new();
    let command = format!("trap '' TERM; '{BINARY}' fake \"$@\"; sleep 300");
    let agent =
        Agent::fake_command(["sh", "-c", &command, "sh"]).idle_timeout(millis(0)).kill_grace(millis(200));
    let (runtime, session) = place.start(agent).await;
    assert_eq!(ask(&session, "hi").await, "echo: hi");
    asleep(&runtime, &session).await;
    assert_eq!(place.processes(), []);
}

#[tokio::test]
async fn an_exit_between_turns_costs_no_message() {
    let answer = frame(json!({"type": "result", "result": "bye"}));
    let place = Place::new();
    let (_runtime, session) = place.start(playing([answer, Step::Exit(143)])).await;
    let (first, second) = (send(&session, "go").await, send(&session, "[[say next]]").await);
    assert_eq!([output(&first).await, output(&second).await], ["bye", "next"]);
    checked_log(&session).await;
}

#[tokio::test]
async fn a_transcript_that_was_announced_but_never_written_costs_no_message() {
    let (place, agent) =
        (Place::new(), steerage::Agent::acp(["x"]).played_by(steerage::testing::Script::new()));
    let (runtime, session) = place.start(agent.idle_timeout(millis(0))).await;
    after(&session, &send(&session, "[[say hm]][[hang]]").await, "agent.message.delta").await;
    session.interrupt().await.unwrap();
    asleep(&runtime, &session).await;
    std::fs::remove_file(&place.find(|path| path.extension().is_some_and(|it| it == "jsonl"))[0]).unwrap();
    assert!(ask(&session, "[[recall]]").await.contains("[[say hm]]"));
    asleep(&runtime, &session).await;
    assert!(ask(&session, "[[recall]]").await.contains("[[say hm]]"));
    assert_eq!(payloads(&session, "session.reseeded").await.len(), 1);
}

#[tokio::test]
async fn ten_calls_at_once_in_a_turn_of_the_agents_own_are_all_answered_and_logged() {
    let (place, (mut gate, tool)) = (Place::new(), Gate::new());
    let script = Script::new().on("later", (0..10).map(call_gate).chain([Step::Hang]));
    let (_runtime, session) = place.start(Agent::fake(script).tool(tool)).await;
    let mut events = session.events(0);
    ask(&session, "[[say done]][[unprompted later]]").await;
    let mut calls = Vec::new();
    for _ in 0..10 {
        calls.push(gate.reached().await);
    }
    for call in calls.into_iter().rev() {
        call.send(()).unwrap();
        assert_eq!(payload(&next_of(&mut events, "tool.call.finished").await)["content"], "opened");
    }
}

#[tokio::test]
async fn a_call_that_the_agent_gives_up_is_cancelled() {
    let (place, (mut gate, tool)) = (Place::new(), Gate::new());
    let cancel = mcp(
        "cancel",
        json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}),
    );
    let steps = [call_gate(1), Step::call("shell", json!({})), cancel, Step::Hang];
    let (runtime, session) = place.start(playing(steps).tool(tool)).await;
    let approval = approval(&session, &send(&session, "go").await).await;
    let mut call = gate.reached().await;
    runtime.approve(approval.id).await.unwrap();
    soon(call.closed()).await;
}

#[tokio::test]
async fn a_request_that_the_agent_takes_back_is_withdrawn_and_refuses_a_late_answer() {
    let (place, (mut gate, tool)) = (Place::new(), Gate::new());
    let steps = [
        control_request(
            "r",
            json!({"subtype": "can_use_tool", "tool_name": "Bash", "tool_use_id": "c", "input": {}}),
        ),
        Step::call("gate", json!({})),
        frame(json!({"type": "control_cancel_request", "request_id": "r"})),
        Step::Hang,
    ];
    let (runtime, session) = place.start(playing(steps).tool(tool)).await;
    let message = send(&session, "go").await;
    let id = approval(&session, &message).await.id;
    gate.pass().await;
    after(&session, &message, "request.settled").await;
    assert_eq!(
        runtime.approve(&id).await,
        Err(steerage::Error::RequestSettled(id, RequestOutcome::Withdrawn))
    );
}

#[tokio::test]
async fn a_reader_that_reconnects_at_random_sees_50_000_events_once_and_in_order() {
    let place = Place::new();
    let (_runtime, session) = place.start(playing(vec![Step::say("x"); 50_000])).await;
    let _stalled = session.events(0);
    let message = send(&session, "go").await;
    let (mut cursor, mut rng) = (0, StdRng::seed_from_u64(1));
    while cursor < 50_000 {
        let mut events = session.events(cursor);
        for _ in 0..rng.random_range(1..2_000).min(50_000 - cursor) {
            let event = soon(events.next()).await.unwrap().unwrap();
            assert_eq!(event.id.is_some(), event.sequence.is_some());
            cursor += u64::from(event.sequence.is_some());
            assert!(event.sequence.is_none_or(|sequence| sequence == cursor));
        }
    }
    assert_eq!(output(&message).await, "x");
}

#[tokio::test]
async fn two_hundred_sessions_on_ten_slots_sleep_and_resume() {
    let (place, (mut gate, tool)) = (Place::new(), Gate::new());
    let (runtime, _) = start(place.builder().max_active(10).agent("a", fake().tool(tool))).await;
    let sessions = Vec::from_iter((0..200).map(|id| runtime.session(id.to_string()).unwrap()));
    let mut held = std::collections::VecDeque::new();
    for session in &sessions {
        send(session, GATE).await;
    }
    for _ in 0..200 {
        held.push_back(gate.reached().await);
        if held.len() == 10 {
            assert!(!gate.was_called());
            held.pop_front().unwrap().send(()).unwrap();
        }
    }
    drop(held);
    for session in &sessions {
        assert_eq!(ask(session, "[[recall]]").await, json!([GATE, "[[recall]]"]).to_string());
    }
}
