//! What an agent may do to other sessions, and its limits.

use serde_json::json;
use steerage::{
    Agent, Children, Error, Status,
    testing::{Script, Step},
};

use crate::{
    child,
    common::{family::*, *},
    first, input_kinds, json_of, lead, result_of,
};

#[tokio::test]
async fn another_familys_session_looks_exactly_like_a_missing_one() {
    let place = Place::new();
    let (runtime, session) = place.start(lead()).await;
    ask(&runtime.session("other").unwrap(), "hi").await;
    let named = ["session_get", "session_events", "session_pause", "session_resume", "session_cancel"]
        .map(|tool| (tool, json!({"sessionId": "ID"})));
    let others = [
        ("session_wait", json!({"targets": [{"sessionId": "ID", "afterSequence": 0}]})),
        ("session_send_message", json!({"sessionId": "ID", "text": "hi"})),
        ("session_steer", json!({"sessionId": "ID", "text": "hi"})),
        ("session_read_file", json!({"sessionId": "ID", "path": "a"})),
        ("sessions_list", json!({"parent": "ID"})),
    ];
    for (tool, input) in named.into_iter().chain(others) {
        for id in ["other", "nobody"] {
            let refusal =
                result_of(&session, tool, input.to_string().replace("ID", id).parse().unwrap()).await;
            assert_eq!(refusal, Error::UnknownSession(id.parse().unwrap()).to_string(), "{tool}");
        }
    }
    ask(&session, &create("a", "[[hang]]")).await;
    let listed = json_of(&session, "sessions_list", json!({})).await;
    assert_eq!(
        Vec::from_iter(
            listed["sessions"].as_array().unwrap().iter().map(|it| it["sessionId"].as_str().unwrap())
        ),
        ["s", &child_id("s", "a")]
    );
}

#[tokio::test]
async fn an_agent_controls_only_its_descendants_and_cannot_undo_a_persons_pause() {
    let place = Place::new();
    let (runtime, session) = place.start(lead()).await;
    ask(&session, &create("a", &(call("session_cancel", json!({"sessionId": "s"})) + "[[hang]]"))).await;
    let (child, named) = (child(&runtime, "a"), json!({"sessionId": child_id("s", "a")}));
    assert!(
        first(&child, "tool.call.finished").await["content"]
            .as_str()
            .unwrap()
            .contains("only the sessions below")
    );
    assert_eq!(json_of(&session, "session_pause", named.clone()).await["status"], "paused");
    child.pause().await.unwrap();
    assert!(result_of(&session, "session_resume", named.clone()).await.contains("only a person"));
    json_of(&session, "session_cancel", named).await;
    first(&child, "turn.cancelled").await;
}

#[tokio::test]
async fn each_bad_input_says_what_to_do_instead() {
    let place = Place::new();
    let (runtime, session) = place.start(fake().children(Children::new().max(1).depth(1))).await;
    let target = |after: i32| json!({"sessionId": "s", "afterSequence": after});
    for input in [
        json!({"targets": []}),
        json!({"targets": vec![target(0); 17]}),
        json!({"targets": [target(0), target(1)]}),
        json!({"targets": [target(-1)]}),
        json!({"targets": [target(0)], "maxWaitSeconds": 51}),
    ] {
        assert!(result_of(&session, "session_wait", input).await.contains("give 1 to 16 different targets"));
    }
    let made = ask(&session, &create("a", &(create("deep", "hi") + "[[hang]]"))).await;
    assert_eq!(ask(&session, &create("a", "again")).await, made);
    assert!(ask(&session, &create("b", "hi")).await.contains("Wait for one"));
    assert!(
        ask(&session, &create_with("b", "hi", json!({"agent": "x"})))
            .await
            .contains("Choose one of: default")
    );
    assert!(
        first(&child(&runtime, "a"), "tool.call.finished").await["content"]
            .as_str()
            .unwrap()
            .contains("Do the work yourself")
    );
    assert_eq!(runtime.sessions().await.unwrap().len(), 2);
}

#[tokio::test]
async fn two_sessions_that_keep_messaging_each_other_are_stopped() {
    let (place, id) = (Place::new(), child_id("s", "a"));
    let to =
        |session: &str, text| Step::call("session_send_message", json!({"sessionId": session, "text": text}));
    let script = Script::new()
        .on("child_terminal", [to(&id, "ping"), Step::say("sent")])
        .on("ping", [to("s", "pong"), Step::say("sent")])
        .on("pong", [to(&id, "ping"), Step::say("sent")]);
    let (runtime, session) = place.start(Agent::fake(script).children(Children::new())).await;
    send(&session, &create("a", "ping")).await;
    let mut events = session.events(0);
    while !payload(&next_of(&mut events, "tool.call.finished").await)["content"]
        .as_str()
        .unwrap()
        .contains("which is the limit")
    {}
    status_becomes(&child(&runtime, "a"), Status::Idle).await;
    assert!(input_kinds(&session).await.contains(&json!("agent_message")));
}

#[tokio::test]
async fn a_family_that_cannot_work_is_refused_at_start() {
    let with = |children| fake().children(children).budget_usd(1.0);
    for agent in [
        with(Children::new().max(0)),
        with(Children::new().agents(["nobody"])),
        with(Children::new().agents(["codex"])),
    ] {
        let refusal = Place::new()
            .builder()
            .agent("default", agent)
            .agent("codex", Agent::codex())
            .start()
            .await
            .unwrap_err();
        assert!(matches!(refusal, Error::Config { key: "children", .. }), "{refusal}");
    }
}

#[tokio::test]
async fn the_session_tools_need_children_and_obey_the_policy() {
    let place = Place::new();
    let (runtime, session) = place.start(fake()).await;
    assert!(ask(&session, &create("a", "hi")).await.contains("no tool named"));
    runtime.shutdown().await.unwrap();
    let (_runtime, session) = place.start(lead().deny(["read", "session_create"])).await;
    assert!(ask(&session, &create("a", "hi")).await.contains("denied"));
    assert!(
        result_of(&session, "session_read_file", json!({"sessionId": "s", "path": "a"}))
            .await
            .contains("denied")
    );
}
