//! Each of the 28 types, caused by real behaviour, wakes a waiter that was there before it.

use std::time::Duration;

use serde_json::{Value, json};
use steerage::{
    AuthNeeded, Mode, Runtime, SESSION_WAIT_COMPLETION_EVENT_TYPES, SESSION_WAIT_EVENT_TYPES, Session, Tool,
    Wait, WaitFor,
};

use crate::{common::*, first, lead};

async fn cause(wanted: &str, runtime: &Runtime, session: &Session) {
    let goal = |tool, input| call("goal_set", json!({"text": "Mine"})) + &call(tool, input);
    let text = match wanted {
        "turn.started"
        | "turn.completed"
        | "agent.message.completed"
        | "session.status.changed"
        | "rig.setup.failed" => "hi".into(),
        "turn.failed" => "[[status 400]]".into(),
        "credential.auth_needed" => "[[status 401]]".into(),
        "turn.capacity_waiting" => "[[limited 3600]]".into(),
        "turn.cancelled" | "turn.superseded" | "session.control.paused" | "session.control.resumed" => {
            "[[hang]]".into()
        }
        "session.requiresAction" => shell("true"),
        "session.humanInput.requested" => {
            call("request_human_input", json!({"questions": [{"question": "Which?"}]}))
        }
        "session.wait.started" | "session.wait.finished" => {
            call("wait_for_input", json!({"reason": "x", "timeoutSeconds": 1}))
        }
        "tool.auth_needed" => call("locked", json!({})),
        "session.command.finished" => "[[background 1]]".into(),
        "goal.updated" => goal("goal_update", json!({"text": "Other"})),
        "goal.progress" => goal("goal_progress", json!({"progressNote": "Half"})),
        "goal.completed" => goal("goal_complete", json!({"evidence": "Done"})),
        "goal.paused" => goal("goal_pause", json!({"rationale": "Stuck"})),
        _ => {
            session.set_goal("Yours").await.unwrap();
            call("goal_update", json!({"text": "Other", "rationale": "Easier"}))
        }
    };
    send(session, &text).await;
    match wanted {
        "turn.cancelled" => assert!(session.interrupt().await.unwrap()),
        "turn.superseded" => drop(session.send("hi").mode(Mode::Interrupt).await.unwrap()),
        "session.control.paused" | "session.control.resumed" => {
            assert!(session.pause().await.unwrap() && session.resume().await.unwrap())
        }
        "goal.rewrite.rejected" => runtime
            .deny(first(session, "goal.rewrite.proposed").await["proposalId"].as_str().unwrap(), "No")
            .await
            .unwrap(),
        "goal.resumed" => {
            assert!(session.pause_goal().await.unwrap() && session.resume_goal().await.unwrap())
        }
        "goal.cleared" => assert!(session.clear_goal().await.unwrap()),
        _ => {}
    }
}

async fn wakes_a_waiter(wanted: &str) {
    let locked = Tool::with_schema("locked", "", json!({"type": "object"}), async |_: Value, _| {
        Err::<String, _>(AuthNeeded("no".into()).into())
    });
    let (place, agent) = (Place::new(), lead().tool(locked).background_tasks(true));
    let (runtime, session) =
        place.start(if wanted == "rig.setup.failed" { agent.setup(["false"]) } else { agent }).await;
    session.set_labels([("it", "exists")]).await.unwrap();
    let follow = async |wait_for| {
        let mut cursor = 0;
        loop {
            let changes = runtime
                .wait(&Wait::new().target("s", cursor).wait_for(wait_for))
                .await
                .unwrap()
                .changed
                .remove(0);
            cursor = changes.latest_sequence;
            if changes.events.iter().any(|event| event.r#type == wanted) {
                return;
            }
        }
    };
    let completion = async {
        if SESSION_WAIT_COMPLETION_EVENT_TYPES.contains(&wanted) {
            follow(WaitFor::Completion).await;
        }
    };
    soon(async { tokio::join!(follow(WaitFor::Change), completion, cause(wanted, &runtime, &session)) })
        .await;
}

macro_rules! each_type {
    ($($name:ident: $type:literal,)+) => {
        $(
            #[tokio::test]
            async fn $name() {
                wakes_a_waiter($type).await;
            }
        )+

        #[test]
        fn these_are_all() {
            assert_eq!([$($type),+], SESSION_WAIT_EVENT_TYPES);
        }
    };
}

each_type! {
    turn_started: "turn.started",
    turn_completed: "turn.completed",
    turn_failed: "turn.failed",
    turn_cancelled: "turn.cancelled",
    turn_superseded: "turn.superseded",
    turn_capacity_waiting: "turn.capacity_waiting",
    agent_message_completed: "agent.message.completed",
    session_status_changed: "session.status.changed",
    session_requires_action: "session.requiresAction",
    session_human_input_requested: "session.humanInput.requested",
    session_control_paused: "session.control.paused",
    session_control_resumed: "session.control.resumed",
    session_wait_started: "session.wait.started",
    session_wait_finished: "session.wait.finished",
    tool_auth_needed: "tool.auth_needed",
    session_command_finished: "session.command.finished",
    credential_auth_needed: "credential.auth_needed",
    rig_setup_failed: "rig.setup.failed",
    goal_set: "goal.set",
    goal_updated: "goal.updated",
    goal_progress: "goal.progress",
    goal_rewrite_proposed: "goal.rewrite.proposed",
    goal_rewrite_rejected: "goal.rewrite.rejected",
    goal_completed: "goal.completed",
    goal_paused: "goal.paused",
    goal_resumed: "goal.resumed",
    goal_cleared: "goal.cleared",
    goal_continuation: "goal.continuation",
}

#[tokio::test]
async fn setup_runs_once_without_the_key_and_has_a_timeout_of_its_own() {
    let place = Place::new();
    let script = "echo run >> runs; echo \"key: $ANTHROPIC_API_KEY.\" >&2; case $(wc -l < runs) in 1) exit 3;; 2) sleep 600;; esac";
    let agent = steerage::Agent::claude()
        .command([process::BINARY, "fake"])
        .env("ANTHROPIC_API_KEY", "a-dummy-key")
        .setup(["sh", "-c", script])
        .setup_timeout(Duration::from_secs(2));
    let (runtime, session) =
        place.start(agent.start_timeout(Duration::from_secs(1)).idle_timeout(millis(1))).await;
    let failed = failure(&send(&session, "hi").await).await.to_string();
    assert!(
        failed.starts_with("workspace") && failed.contains("exit status: 3") && failed.contains("key: ."),
        "{failed}"
    );
    assert!(failure(&send(&session, "hi").await).await.error.contains("setup_timeout"));
    for _ in 0..2 {
        assert_eq!(ask(&session, "hi").await, "echo: hi");
        asleep(&runtime, &session).await;
    }
    assert_eq!(
        std::fs::read_to_string(&place.find(|path| path.ends_with("runs"))[0]).unwrap().lines().count(),
        3
    );
    assert!(place.processes().is_empty());
}
