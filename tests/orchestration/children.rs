//! Children: their notices, their files, and what covers a whole family.

use serde_json::{Value, json};
use steerage::{
    Agent, Children, Overrides, Status, Tool,
    testing::{Script, Step},
};

use crate::{
    child,
    common::{family::*, *},
    first, input_kinds, json_of, lead, nth,
};

#[tokio::test]
async fn a_child_that_finishes_after_its_parents_wait_and_turn_wakes_it_once() {
    let (place, (mut gate, tool)) = (Place::new(), Gate::new());
    let (runtime, session) = place.start(lead().tool(tool).idle_timeout(millis(1))).await;
    let targets = json!([{"sessionId": child_id("s", "a"), "afterSequence": 0}]);
    let wait =
        call("session_wait", json!({"targets": targets, "maxWaitSeconds": 1, "waitFor": "completion"}));
    assert!(ask(&session, &(create("a", GATE) + &wait)).await.contains(r#""timedOut": true"#));
    asleep(&runtime, &session).await;
    assert!(session.info().await.unwrap().unwrap().status_reason.unwrap().contains("children"));
    gate.pass().await;
    let woken = nth(&session, 2, "turn.completed").await;
    assert!(woken["output"].as_str().unwrap().contains(r#""finalAnswer":"tool result: opened""#), "{woken}");
    assert_eq!(input_kinds(&session).await, ["child_terminal_result"]);
    checked_log(&session).await;
}

#[tokio::test]
async fn notices_that_come_in_mid_turn_interrupt_nothing_and_share_the_next_turn() {
    let (place, (mut gate, tool)) = (Place::new(), Gate::new());
    let (_runtime, session) = place.start(lead().tool(tool)).await;
    let message = send(&session, &(["a", "b", "c"].map(|key| create(key, key)).concat() + GATE)).await;
    nth(&session, 3, "system.update.pending").await;
    gate.pass().await;
    assert_eq!(output(&message).await, "tool result: opened");
    assert_eq!(nth(&session, 2, "turn.completed").await["messageIds"].as_array().unwrap().len(), 3);
    session.reseed().await.unwrap();
    let given = ask(&session, "[[recall]]").await;
    assert!(["echo: a", "echo: b", "echo: c"].iter().all(|answer| given.contains(answer)), "{given}");
    checked_log(&session).await;
}

#[tokio::test]
async fn each_outcome_of_a_child_is_reported_and_background_work_is_told_of() {
    let place = Place::new();
    let (runtime, session) = place.start(lead().background_tasks(true)).await;
    ask(&session, &create("a", "[[status 400]]")).await;
    assert!(
        nth(&session, 2, "turn.completed").await["output"].as_str().unwrap().contains(r#""status":"failed""#)
    );
    send(&child(&runtime, "a"), "[[background 9999999]][[say fine]]").await;
    let told = nth(&session, 3, "turn.completed").await["output"].to_string();
    assert!(told.contains("fine") && told.contains("backgroundTasksStillRunning"), "{told}");
}

#[tokio::test]
async fn a_notice_is_dropped_only_if_a_turn_that_read_the_whole_result_completes() {
    for (answer, ending, notices) in [
        ("[[say short]]", "[[say ok]]", 0),
        ("[[flood 1000]]", "[[say ok]]", 1),
        ("[[say short]]", "[[status 400]]", 1),
    ] {
        let place = Place::new();
        let (_runtime, session) = start(place.builder().max_active(1).agent("default", lead())).await;
        soon(
            send(&session, &(create("a", answer) + &wait_for(&child_id("s", "a")) + ending)).await.outcome(),
        )
        .await
        .unwrap();
        status_becomes(&session, Status::Idle).await;
        checked_log(&session).await;
        assert_eq!(payloads(&session, "turn.started").await.len(), 1 + notices, "{answer} {ending}");
        assert!(payloads(&session, "message.accepted").await[1]["text"].as_str().unwrap().len() <= 8 << 10);
    }
}

#[tokio::test]
async fn a_notice_outlives_a_turn_that_could_not_start() {
    let (place, (mut gate, tool)) = (Place::new(), Gate::new());
    let dir = place.write("work/file", "").with_file_name("");
    let parent = fake().workspace(&dir).idle_timeout(millis(1)).children(Children::new().agents(["worker"]));
    let (runtime, session) =
        start(place.builder().agent("default", parent).agent("worker", fake().tool(tool))).await;
    ask(&session, &create_with("a", GATE, json!({"agent": "worker"}))).await;
    asleep(&runtime, &session).await;
    std::fs::remove_dir_all(&dir).unwrap();
    gate.pass().await;
    first(&session, "turn.failed").await;
    std::fs::create_dir(&dir).unwrap();
    assert!(ask(&session, "[[recall]]").await.contains("finalAnswer"));
    checked_log(&session).await;
}

#[tokio::test]
async fn a_child_starts_with_its_parents_files_labels_metadata_and_overrides() {
    let place = Place::new();
    let (runtime, session) =
        place.start(lead().setup(["sh", "-c", "echo $NAME >> log; ln -sf /etc/passwd link"])).await;
    session.configure(Overrides::new().env("NAME", "mine")).await.unwrap();
    session.set_labels([("team", "a")]).await.unwrap();
    let id = child_id("s", "a");
    output(&session.send(create("a", "hi") + &wait_for(&id)).metadata("private").await.unwrap()).await;
    let child = child(&runtime, "a");
    assert_eq!(first(&child, "message.accepted").await["metadata"], "private");
    let info = child.info().await.unwrap().unwrap();
    assert_eq!((info.parent.as_ref(), &*info.labels["team"]), (Some(session.id()), "a"));
    let read = |path| json!({"sessionId": id, "path": path});
    assert_eq!(json_of(&session, "session_read_file", read("log")).await["text"], "mine\nmine\n");
    for path in ["link", "../home", "/etc/passwd", "."] {
        assert!(
            crate::result_of(&session, "session_read_file", read(path)).await.contains("no such file"),
            "{path}"
        );
    }
    for tool in ["session_events", "session_get"] {
        let answer = json_of(&session, tool, json!({"sessionId": id})).await.to_string();
        assert!(!answer.contains("private") && !answer.contains("team"), "{answer}");
    }
}

#[tokio::test]
async fn large_events_and_files_come_whole_in_bounded_pieces() {
    let place = Place::new();
    let (_runtime, session) =
        place.start(lead().setup(["sh", "-c", "yes '\"é日' | head -n 20000 > big"])).await;
    let id = child_id("s", "a");
    ask(&session, &(create("a", "[[flood 5000]]") + &wait_for(&id))).await;
    let (mut text, mut offset) = (String::new(), json!(0));
    while !offset.is_null() {
        let mut answer =
            json_of(&session, "session_read_file", json!({"sessionId": id, "path": "big", "offset": offset}))
                .await;
        text += answer["text"].as_str().unwrap();
        offset = answer["nextOffset"].take();
    }
    assert!(text == "\"é日\n".repeat(20_000));

    let (mut pieces, mut input) = (String::new(), json!({"sessionId": id, "types": ["turn.completed"]}));
    loop {
        let mut answer = json_of(&session, "session_events", input.clone()).await;
        pieces += answer["piece"].as_str().unwrap_or_default();
        if answer["hasMore"] == false {
            break;
        }
        (input["afterSequence"], input["offset"]) =
            (answer["latestSequence"].take(), answer["nextOffset"].as_u64().unwrap_or(0).into());
    }
    assert_eq!(
        serde_json::from_str::<Value>(&pieces).unwrap()["payload"]["output"].as_str().unwrap().len(),
        100_000
    );
}

/// A session whose turn is over, with a child whose turn is over, with a child that hangs.
async fn three_levels(place: &Place) -> (steerage::Runtime, [steerage::Session; 3]) {
    let (runtime, session) = place.start(lead()).await;
    ask(&session, &create("a", &create("b", "[[think at work]][[once hang]][[say deep]]"))).await;
    let (middle, last) = (child(&runtime, "a"), runtime.session(child_id(&child_id("s", "a"), "b")).unwrap());
    first(&middle, "turn.completed").await;
    first(&last, "agent.thought.completed").await;
    (runtime, [session, middle, last])
}

#[tokio::test]
async fn a_cancel_covers_descendants_and_causes_no_notice() {
    let place = Place::new();
    let (_runtime, [session, middle, last]) = three_levels(&place).await;
    assert!(session.cancel().await.unwrap());
    first(&last, "turn.cancelled").await;
    send(&last, "again").await;
    assert!(nth(&session, 2, "turn.completed").await["output"].as_str().unwrap().contains("echo: again"));
    assert_eq!([input_kinds(&session).await.len(), input_kinds(&middle).await.len()], [1, 1]);
}

#[tokio::test]
async fn a_pause_covers_descendants_even_one_that_takes_up_work_later() {
    let place = Place::new();
    let (_runtime, [session, _, last]) = three_levels(&place).await;
    session.pause().await.unwrap();
    status_becomes(&last, Status::Paused).await;
    session.resume().await.unwrap();
    nth(&session, 2, "turn.completed").await;

    session.pause().await.unwrap();
    let message = send(&last, "later").await;
    status_becomes(&last, Status::Paused).await;
    assert_eq!(payloads(&last, "turn.started").await.len(), 1);
    session.resume().await.unwrap();
    assert_eq!(output(&message).await, "echo: later");
}

#[tokio::test]
async fn erasing_covers_descendants_and_an_erased_child_is_reported() {
    let place = Place::new();
    let (runtime, [session, middle, _]) = three_levels(&place).await;
    middle.erase().await.unwrap();
    assert!(nth(&session, 2, "turn.completed").await["output"].as_str().unwrap().contains("cancelled"));
    ask(&session, &create("c", "[[hang]]")).await;
    assert_eq!(runtime.sessions().parent("s").await.unwrap().len(), 1);
    session.erase().await.unwrap();
    assert!(runtime.sessions().await.unwrap().is_empty());
    assert_eq!(
        place.find(|path| path.starts_with(place.path("data/sessions"))),
        [""; 0].map(std::path::PathBuf::from)
    );
    assert_eq!(ask(&session, "hi").await, "echo: hi");
    assert!(input_kinds(&session).await.is_empty());
}

#[tokio::test]
async fn a_budget_covers_descendants() {
    let place = Place::new();
    let worker = Agent::fake(Script::new());
    let parent = fake().children(Children::new().agents(["worker", "acp"]));
    let acp = Agent::acp(["x"]).played_by(Script::new());
    let (runtime, session) =
        start(place.builder().agent("default", parent).agent("worker", worker).agent("acp", acp)).await;
    let each = send(&session, "hi").await.reply().await.unwrap().cost_usd.unwrap();
    session.set_budget_usd(each * 10.5).await.unwrap();
    assert!(
        ask(&session, &create_with("x", "hi", json!({"agent": "acp"}))).await.contains("cannot be capped")
    );
    ask(&session, &create_with("a", "hi", json!({"agent": "worker", "goal": "Never done"}))).await;
    let child = child(&runtime, "a");
    status_becomes(&session, Status::Paused).await;
    status_becomes(&child, Status::Paused).await;
    let info = session.info().await.unwrap().unwrap();
    assert!(info.cost_usd.unwrap() + info.descendants_cost_usd.unwrap() < each * 15.0, "{info:?}");
    session.set_budget_usd(None).await.unwrap();
    assert_eq!(first(&child, "goal.paused").await["reason"], "max_continuations");
}

#[tokio::test]
async fn a_cancel_ends_the_background_work_of_a_finished_child_and_mutes_nothing_later() {
    let place = Place::new();
    let (runtime, session) = place.start(lead().background_tasks(true)).await;
    ask(&session, &create("a", "[[background 9999999]][[say fine]]")).await;
    nth(&session, 2, "turn.completed").await;
    session.cancel().await.unwrap();
    first(&child(&runtime, "a"), "session.command.finished").await;
    child(&runtime, "a").erase().await.unwrap();
    ask(&session, &create("a", "anew")).await;
    assert!(nth(&session, 4, "turn.completed").await["output"].as_str().unwrap().contains("echo: anew"));
}

#[tokio::test]
async fn a_message_to_a_descendant_right_after_a_cancel_runs() {
    let place = Place::new();
    let (_runtime, [session, _, last]) = three_levels(&place).await;
    for _ in 0..10 {
        session.cancel().await.unwrap();
        assert_eq!(ask(&last, "again").await, "echo: again");
    }
}

#[tokio::test]
async fn a_result_that_the_turn_has_read_does_not_end_its_long_wait() {
    let place = Place::new();
    let (_runtime, session) = place.start(lead()).await;
    let long_wait = call("wait_for_input", json!({"reason": "more", "timeoutSeconds": 1}));
    ask(&session, &(create("a", "hi") + &wait_for(&child_id("s", "a")) + &long_wait)).await;
    assert_eq!(first(&session, "session.wait.finished").await["outcome"], "timeout");
}

#[tokio::test]
async fn the_turn_that_a_notice_starts_has_the_metadata_of_the_one_that_made_the_child() {
    let whose = Tool::with_schema("whose", "", json!({"type": "object"}), async |_: Value, call| {
        Ok(call.metadata.to_string())
    });
    let script = Script::new().on("child_terminal_result", [Step::call("whose", json!({}))]);
    let place = Place::new();
    let (_runtime, session) = place.start(Agent::fake(script).children(Children::new()).tool(whose)).await;
    session.send(create("a", "hi")).metadata("thread 7").await.unwrap();
    assert!(nth(&session, 2, "turn.completed").await["output"].as_str().unwrap().contains("thread 7"));
}

#[tokio::test]
async fn a_budget_that_is_set_later_pauses_a_child_that_cannot_enforce_it() {
    let (place, acp) = (Place::new(), Agent::acp(["x"]).played_by(Script::new()));
    let parent = fake().children(Children::new().agents(["acp"]));
    let (runtime, session) = start(place.builder().agent("default", parent).agent("acp", acp)).await;
    ask(&session, &create_with("a", "[[hang]]", json!({"agent": "acp"}))).await;
    session.set_budget_usd(100.0).await.unwrap();
    assert!(
        first(&child(&runtime, "a"), "session.control.paused").await["reason"]
            .to_string()
            .contains("cannot enforce")
    );
}

#[tokio::test]
async fn a_shutdown_does_not_wait_for_an_agent_that_waits() {
    let place = Place::new();
    let builder = place.builder().drain_timeout(millis(3_600_000)).agent("default", lead());
    let (runtime, session) = start(builder).await;
    let targets = json!([{"sessionId": "s", "afterSequence": 0}]);
    send(
        &session,
        &call("session_wait", json!({"targets": targets, "waitFor": "completion", "maxWaitSeconds": 50})),
    )
    .await;
    first(&session, "tool.call.started").await;
    soon(runtime.shutdown()).await.unwrap();
}
