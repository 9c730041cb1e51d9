//! Messages, turns and events through the library, on the in-process fake.

mod common;

use futures::future::try_join_all;
use serde_json::json;
use steerage::{
    Error, EventKind, FailureCode, MAX_MESSAGE_BYTES, MAX_QUEUED_MESSAGES, MessageState, Mode, Outcome,
    Status, Steer,
};

use self::common::*;

#[tokio::test]
async fn a_turn_is_logged_in_the_documented_form() {
    let place = Place::new();
    let (_runtime, session) = place.start(fake()).await;
    let message = session.send("[[think hm]][[say hi]]").id("m1").metadata(json!({"user": 7})).await.unwrap();
    let reply = soon(message.reply()).await.unwrap();
    assert_eq!(
        (reply.output.as_str(), reply.metadata, reply.cost_usd),
        ("hi", json!({"user": 7}), Some(0.001))
    );

    let log = checked_log(&session).await;
    let types = [
        "message.accepted",
        "session.status.changed",
        "turn.started",
        "session.status.changed",
        "agent.thought.completed",
        "agent.message.completed",
        "turn.completed",
        "session.status.changed",
    ];
    assert_eq!(Vec::from_iter(log.iter().map(type_of)), types);
    let completed = json!(log[6]);
    let usage = json!({"inputTokens": 100, "cachedInputTokens": 0, "outputTokens": 10});
    let expected = json!({
        "id": log[6].id, "sessionId": "s", "sequence": 7, "type": "turn.completed",
        "occurredAt": log[6].occurred_at, "turnId": reply.turn_id, "turnGeneration": 1,
        "payload": {"messageIds": ["m1"], "output": "hi", "usage": usage, "costUsd": 0.001},
    });
    assert_eq!(completed, expected);
    assert_eq!(serde_json::from_value::<steerage::Event>(completed).unwrap(), log[6]);
}

#[tokio::test(flavor = "multi_thread")]
async fn sends_made_at_once_run_in_order_up_to_the_limit() {
    let (place, (mut gate, tool)) = (Place::new(), Gate::new());
    let (_runtime, session) = place.start(fake().tool(tool)).await;
    send(&session, GATE).await;
    let call = gate.reached().await;
    let sends = (0..MAX_QUEUED_MESSAGES).map(|nth| session.send(format!("[[say {nth}]]")).into_future());
    let messages = soon(try_join_all(sends)).await.unwrap();
    assert!(messages.is_sorted_by_key(steerage::Message::sequence));
    assert_eq!(session.send("one more").await.unwrap_err(), Error::QueueFull);
    assert_eq!(session.steer("one more").await.unwrap_err(), Error::QueueFull);
    call.send(()).unwrap();
    for (nth, message) in messages.iter().enumerate() {
        assert_eq!(output(message).await, nth.to_string());
    }
    checked_log(&session).await;
}

#[tokio::test]
async fn the_same_id_gets_the_same_receipt_even_after_a_restart() {
    let place = Place::new();
    let (runtime, session) = place.start(fake()).await;
    let (first, twin) = tokio::try_join!(session.send("hi").id("a"), session.send("hi").id("a")).unwrap();
    assert_eq!((first.is_repeat(), twin.is_repeat(), twin.sequence()), (false, true, first.sequence()));
    assert_eq!(output(&twin).await, "echo: hi");
    runtime.shutdown().await.unwrap();
    assert_eq!(session.send("late").await.unwrap_err(), Error::ShutDown);

    let (_runtime, session) = place.start(fake()).await;
    let again = session.send("hi").id("a").await.unwrap();
    assert_eq!((again.is_repeat(), again.sequence(), output(&again).await.as_str()), (true, 1, "echo: hi"));
    assert_eq!(session.send("other").id("a").await.unwrap_err().code(), "message_conflict");
    assert_eq!(session.send("hi").id("a").metadata(1).await.unwrap_err().code(), "message_conflict");
    assert_eq!(session.message("a").await.unwrap().unwrap().state().await.unwrap(), MessageState::Completed);
    assert!(session.message("b").await.unwrap().is_none());
    assert_eq!(payloads(&session, "message.accepted").await.len(), 1);
}

#[tokio::test]
async fn a_strict_steer_with_no_turn_stores_nothing() {
    let place = Place::new();
    let (_runtime, session) = place.start(fake()).await;
    assert!(matches!(session.steer("hello?").await.unwrap(), Steer::Missed));
    assert!(!session.interrupt().await.unwrap() && !session.cancel().await.unwrap());
    assert_eq!(session.info().await.unwrap(), None);
    for mode in [Mode::Steer, Mode::Interrupt] {
        assert_eq!(output(&session.send("hi").mode(mode).await.unwrap()).await, "echo: hi");
    }
}

#[tokio::test]
async fn an_interrupting_message_runs_next_and_untaken_steers_follow_it() {
    let place = Place::new();
    let (_runtime, session) = place.start(fake()).await;
    let first = send(&session, "[[say half]][[hang]]").await;
    after(&session, &first, "agent.message.completed").await;
    let queued = send(&session, "queued").await;
    let (soft, strict) =
        (session.send("soft").mode(Mode::Steer).await.unwrap(), steer(&session, "strict").await);
    let urgent = session.send("urgent").mode(Mode::Interrupt).await.unwrap();
    assert_eq!([cancellation(&first).await, cancellation(&strict).await], ["superseded"; 2]);
    assert_eq!(output(&queued).await, "echo: queued");
    let completed = payloads(&session, "turn.completed").await;
    let order = Vec::from_iter(completed.iter().map(|turn| turn["messageIds"].clone()));
    assert_eq!(order, [&urgent, &soft, &queued].map(|message| json!([message.id()])));
    checked_log(&session).await;
}

#[tokio::test]
async fn an_interrupt_keeps_the_text_and_the_queue_and_may_name_its_turn() {
    let place = Place::new();
    let (_runtime, session) = place.start(fake()).await;
    let (first, second) = (send(&session, "[[type 60000 so far]]").await, send(&session, "[[recall]]").await);
    let turn = after(&session, &first, "agent.message.delta").await.turn_id.unwrap();
    assert!(!session.interrupt_turn("another").await.unwrap());
    assert!(session.interrupt_turn(&turn).await.unwrap());
    assert!(!session.interrupt_turn(&turn).await.unwrap());
    assert_eq!(cancellation(&first).await, "interrupted");
    assert_eq!(output(&second).await, r#"["[[type 60000 so far]]","[[recall]]"]"#);
    let said = &payloads(&session, "agent.message.completed").await[0];
    assert_eq!((&said["text"], &said["partial"]), (&json!("so "), &json!(true)));
}

#[tokio::test]
async fn withdraw_takes_one_message_and_cancel_takes_all() {
    let place = Place::new();
    let (_runtime, session) = place.start(fake()).await;
    let running = send(&session, "[[hang]]").await;
    let (withdrawn, queued) = (session.send("a").metadata("mine").await.unwrap(), send(&session, "b").await);
    after(&session, &running, "turn.started").await;
    assert!(withdrawn.withdraw().await.unwrap());
    assert!(!withdrawn.withdraw().await.unwrap() && !running.withdraw().await.unwrap());
    assert!(
        matches!(withdrawn.outcome().await.unwrap(), Outcome::Cancelled { reason, metadata, .. } if reason == "withdrawn" && metadata == "mine")
    );
    assert_eq!(
        [running.state().await.unwrap(), queued.state().await.unwrap()],
        [MessageState::Running, MessageState::Queued]
    );
    assert!(session.cancel().await.unwrap());
    assert_eq!([cancellation(&running).await, cancellation(&queued).await], ["cancelled"; 2]);
    assert_eq!(ask(&session, "later").await, "echo: later");
    checked_log(&session).await;
}

#[tokio::test]
async fn a_turn_that_the_agent_starts_never_answers_a_message() {
    let place = Place::new();
    let (_runtime, session) = place.start(fake()).await;
    let (first, second) =
        (send(&session, "[[say one]][[unprompted mine]]").await, send(&session, "[[say two]]").await);
    assert_eq!([output(&first).await, output(&second).await], ["one", "two"]);
    let completed = payloads(&session, "turn.completed").await;
    assert_eq!((&completed[1]["messageIds"], &completed[1]["output"]), (&json!([]), &json!("mine")));
    checked_log(&session).await;
}

#[tokio::test]
async fn noise_and_unknown_frames_never_end_a_turn() {
    let place = Place::new();
    let (_runtime, session) = place.start(fake()).await;
    let noise = "[[stdout Warning!]][[stdout {]]".repeat(20)
        + r#"[[stdout {"type":"novel"}]][[stderr oh]][[say fine]]"#;
    assert_eq!(ask(&session, &noise).await, "fine");
    assert_eq!(payloads(&session, "agent.diagnostic").await.len(), 10);
}

#[tokio::test]
async fn each_deadline_fails_its_turn_and_the_queue_moves_on() {
    let (place, (mut gate, tool)) = (Place::new(), Gate::new());
    let agent =
        fake().tool(tool).stall_timeout(millis(500)).turn_timeout(millis(1_500)).kill_grace(millis(300));
    let (_runtime, session) = place.start(agent).await;
    let (frozen, in_tool, last) =
        (send(&session, "[[freeze]]").await, send(&session, GATE).await, send(&session, "[[recall]]").await);
    assert_eq!(failure(&frozen).await.code, FailureCode::Stalled);
    let mut call = gate.reached().await;
    let timeout = failure(&in_tool).await;
    assert!(timeout.code == FailureCode::Timeout && timeout.error.contains("still open: gate"), "{timeout}");
    soon(call.closed()).await;
    assert_eq!(output(&last).await, json!(["[[freeze]]", GATE, "[[recall]]"]).to_string());
    checked_log(&session).await;
}

#[tokio::test]
async fn a_turn_outlives_three_losses_of_its_process_and_not_four() {
    let place = Place::new();
    let (_runtime, session) = place.start(fake()).await;
    assert_eq!(ask(&session, "[[once exit 1]][[say survived]]").await, "survived");
    let failure = failure(&send(&session, "[[stderr out of memory]][[exit 137]]").await).await;
    assert_eq!(failure.code, FailureCode::AgentExited);
    assert!(failure.error.contains("137") && failure.error.ends_with("stderr: out of memory"), "{failure}");
    assert_eq!(payloads(&session, "turn.continued").await.len(), 1 + 3);
    assert_eq!(ask(&session, "next").await, "echo: next");
    checked_log(&session).await;
}

#[tokio::test]
async fn a_reader_gets_every_byte_as_deltas_however_slow_it_is() {
    let place = Place::new();
    let (_runtime, session) = place.start(fake()).await;
    ask(&session, "history").await;
    let (keeping_up, stalled) = (session.events(0), session.events(0));
    let read = async |mut events: steerage::Events| {
        let (mut streamed, mut completed, mut turns) = (String::new(), Vec::new(), 0);
        while turns < 2 {
            match events.next().await.unwrap().unwrap().kind {
                EventKind::AgentMessageDelta { offset, delta, .. } => {
                    assert_eq!((offset, turns), (streamed.len(), 1));
                    streamed += &delta;
                }
                EventKind::AgentMessageCompleted { text, .. } => {
                    completed.push(text == std::mem::take(&mut streamed))
                }
                EventKind::TurnCompleted { .. } => turns += 1,
                _ => {}
            }
        }
        completed
    };
    let prompt = "[[flood 5000]][[type 1 é ü 🙂]]".repeat(20);
    let (live, _) = tokio::join!(soon(read(keeping_up)), ask(&session, &prompt));
    let expected = Vec::from_iter([false].into_iter().chain([true; 40]));
    assert_eq!((live, soon(read(stalled)).await), (expected.clone(), expected));
}

#[tokio::test]
async fn a_late_reader_gets_the_text_so_far_and_any_cursor_replays() {
    let place = Place::new();
    let (runtime, session) = start(place.builder().drain_timeout(millis(0)).agent("a", fake())).await;
    let message = send(&session, "[[type 60000 so far]]").await;
    after(&session, &message, "agent.message.delta").await;
    assert_eq!(payload(&after(&session, &message, "agent.message.delta").await)["delta"], "so ");
    let log = log(&session).await;
    for (cursor, expected) in (0..).zip(&log) {
        assert_eq!(&session.events(cursor).next().await.unwrap().unwrap(), expected);
    }
    let mut beyond = session.events(u64::MAX);
    runtime.shutdown().await.unwrap();
    assert!(soon(beyond.next()).await.is_none());
    assert_eq!(soon(message.reply()).await.unwrap_err(), Error::ShutDown);
}

#[tokio::test]
async fn sessions_wait_in_order_for_a_slot_and_can_be_steered_meanwhile() {
    let (place, (mut gate, tool)) = (Place::new(), Gate::new());
    let (runtime, holder) = start(place.builder().max_active(1).agent("a", fake().tool(tool))).await;
    send(&holder, GATE).await;
    let call = gate.reached().await;
    let [second, third] = ["second", "third"].map(|id| runtime.session(id).unwrap());
    let (waiting, last) = (send(&second, "[[say unsteered]]").await, send(&third, GATE).await);
    steer(&second, "[[say steered]]").await;
    assert_eq!(second.info().await.unwrap().unwrap().status, Status::Queued);
    call.send(()).unwrap();
    let call = gate.reached().await;
    assert_eq!(waiting.state().await.unwrap(), MessageState::Completed);
    call.send(()).unwrap();
    assert_eq!([output(&waiting).await, output(&last).await], ["steered", "tool result: opened"]);
}

#[tokio::test]
async fn work_that_a_shutdown_stops_goes_on_at_the_next_start_by_itself() {
    let (place, (mut gate, tool)) = (Place::new(), Gate::new());
    let builder = place.builder().drain_timeout(millis(1)).agent("a", fake().tool(tool));
    let (mut runtime, session) = start(builder.clone()).await;
    for (id, text) in [("first", GATE), ("second", "[[say two]]")] {
        session.send(text).id(id).await.unwrap();
    }
    // More often than a turn may lose its process.
    for _ in 0..5 {
        let _call = gate.reached().await;
        runtime.shutdown().await.unwrap();
        runtime = builder.clone().start().await.unwrap();
    }
    gate.pass().await;
    let session = runtime.session("s").unwrap();
    assert_eq!(output(&session.message("second").await.unwrap().unwrap()).await, "two");
    assert_eq!(output(&session.message("first").await.unwrap().unwrap()).await, "tool result: opened");
    checked_log(&session).await;
}

#[tokio::test]
async fn a_session_keeps_its_agent_and_waits_for_one_that_is_gone() {
    let place = Place::new();
    let both = place.builder().agent("a", fake()).agent("b", fake());
    let (runtime, session) = start(both.clone()).await;
    assert_eq!(session.send("hi").await.unwrap_err().code(), "agent_required");
    assert_eq!(session.clone().agent("c").send("hi").await.unwrap_err().code(), "unknown_agent");
    ask(&session.clone().agent("b"), "hi").await;
    assert_eq!(session.clone().agent("a").send("hi").await.unwrap_err().code(), "agent_mismatch");
    runtime.shutdown().await.unwrap();

    let (runtime, session) = start(place.builder().agent("a", fake())).await;
    session.send("kept").id("kept").await.unwrap();
    assert_eq!(session.info().await.unwrap().unwrap().status, Status::Paused);
    runtime.shutdown().await.unwrap();
    let (_runtime, session) = start(both).await;
    assert_eq!(output(&session.message("kept").await.unwrap().unwrap()).await, "echo: kept");
}

#[tokio::test]
async fn a_message_at_the_limit_runs_and_bad_ones_are_refused() {
    let place = Place::new();
    let (runtime, session) = place.start(fake()).await;
    let largest = "[[say big]]".to_owned() + &"x".repeat(MAX_MESSAGE_BYTES - 11);
    assert_eq!(session.send(largest.clone() + "x").await.unwrap_err(), Error::MessageTooLarge);
    assert_eq!(session.send("\n").await.unwrap_err(), Error::EmptyMessage);
    assert_eq!(session.send("hi").id("").await.unwrap_err().code(), "invalid_id");
    assert_eq!(runtime.session("..").unwrap_err().code(), "invalid_id");
    assert_eq!(log(&session).await, []);
    assert_eq!(ask(&session, &largest).await, "big");
    assert_eq!(ask(&runtime.session("../../a/\u{202e}🙂").unwrap(), "hi").await, "echo: hi");
}

#[tokio::test]
async fn a_data_dir_has_one_owner_and_must_be_writable() {
    let place = Place::new();
    let (runtime, session) = place.start(fake()).await;
    assert_eq!(place.builder().start().await.unwrap_err(), Error::DataDirInUse(place.path("data")));
    drop((runtime, session));
    place.start(fake()).await;
    let blocked = place.write("file", "").join("data");
    assert_eq!(place.builder().data_dir(blocked).start().await.unwrap_err().code(), "data_dir_unusable");
}
