//! Kills, panics and wedges each actor, idle and in mid-turn, with the fake executable under a real keeper.

mod common;

use serde_json::json;
use steerage::{
    Agent, FailureCode, Role, Runtime, Session,
    testing::{Fault, inject},
};

use self::common::{process::BINARY, *};

struct Scene {
    place: Place,
    runtime: Runtime,
    victim: Session,
    gate: Gate,
}

impl Scene {
    async fn new(handler_timeout: std::time::Duration, adjust: impl FnOnce(Agent) -> Agent) -> Self {
        let (place, (gate, tool)) = (Place::new(), Gate::new());
        let agent = adjust(Agent::fake_command([BINARY, "fake"]).tool(tool));
        let (runtime, victim) =
            start(place.builder().handler_timeout(handler_timeout).agent("a", agent)).await;
        ask(&victim, "before").await;
        Self { place, runtime, victim, gate }
    }

    fn restarts(&self, role: Role) -> Option<u32> {
        let tree = self.runtime.tree();
        let node = match role {
            Role::Runtime => &tree,
            Role::Journal | Role::Pool => tree.child(role)?,
            Role::Supervisor => tree.supervisor("s")?,
            _ => tree.supervisor("s")?.child(role)?,
        };
        Some(node.restarts)
    }

    fn break_actor(&self, role: Role, fault: Fault) {
        assert!(inject(&self.runtime, role, Some(&self.victim), fault), "there is no {role}");
    }
}

async fn survives(role: Role, fault: Fault, in_mid_turn: bool) {
    let mut scene =
        Scene::new(millis(if fault == Fault::Wedge { 1_500 } else { 30_000 }), |agent| agent).await;
    let (victim, bystander) = (scene.victim.clone(), scene.runtime.session("bystander").unwrap());
    let others = send(&bystander, &format!("[[once tool gate {{}}]]{}", "[[say undisturbed]]")).await;
    let others_call = scene.gate.reached().await;

    let mut sent = Vec::new();
    let mut call = None;
    if in_mid_turn {
        sent.push(send(&victim, "[[once tool gate {}]][[say 0]]").await);
        call = Some(scene.gate.reached().await);
        sent.push(send(&victim, "[[say 1]]").await);
    }
    scene.break_actor(role, fault);
    // These go in together, while the actor is dead or stuck.
    let texts = (sent.len()..5).map(|nth| victim.send(format!("[[say {nth}]]")).into_future());
    let (later, ()) = tokio::join!(soon(futures::future::try_join_all(texts)), async {
        // A call that outlived the actor may end only now, or the turn could beat the fault.
        if in_mid_turn || role <= Role::Pool {
            eventually(|| scene.restarts(role) > Some(0)).await;
        }
        call.into_iter().chain([others_call]).for_each(|call| _ = call.send(()));
    });
    sent.extend(later.unwrap());

    for (nth, message) in sent.iter().enumerate() {
        assert_eq!(output(message).await, nth.to_string());
    }
    assert!(ask(&victim, "[[recall]]").await.starts_with(r#"["before","#));
    checked_log(&victim).await;
    let loses_process = in_mid_turn && !matches!(role, Role::Journal | Role::Pool);
    if in_mid_turn || role <= Role::Pool && role != Role::Runtime {
        assert_eq!(payloads(&victim, "turn.continued").await.len(), usize::from(loses_process));
    }

    assert_eq!(output(&others).await, "undisturbed");
    checked_log(&bystander).await;
    // Only the root's death reaches other sessions.
    assert_eq!(payloads(&bystander, "turn.continued").await.len(), usize::from(role == Role::Runtime));
    scene.runtime.shutdown().await.unwrap();
    eventually(|| scene.place.processes().is_empty()).await;
}

macro_rules! each_fault {
    ($($module:ident: $role:ident),*) => {$(
        mod $module {
            use super::*;

            each_fault!(@test $role, killed_when_idle, Kill, false);
            each_fault!(@test $role, killed_in_mid_turn, Kill, true);
            each_fault!(@test $role, panics_when_idle, Panic, false);
            each_fault!(@test $role, panics_in_mid_turn, Panic, true);
            each_fault!(@test $role, wedged_when_idle, Wedge, false);
            each_fault!(@test $role, wedged_in_mid_turn, Wedge, true);
        }
    )*};
    (@test $role:ident, $name:ident, $fault:ident, $in_mid_turn:literal) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $name() {
            survives(Role::$role, Fault::$fault, $in_mid_turn).await;
        }
    };
}

each_fault!(runtime: Runtime, journal: Journal, pool: Pool, supervisor: Supervisor, session: Session, bridge: Bridge, machine: Machine);

#[tokio::test]
async fn a_deadline_ends_the_turn_even_if_the_actor_that_should_act_is_stuck() {
    for role in [Role::Session, Role::Machine] {
        let quick = |agent: Agent| agent.stall_timeout(millis(1_000)).kill_grace(millis(200));
        let scene = Scene::new(millis(600_000), quick).await;
        let (wedged, behind) =
            (send(&scene.victim, "[[say hm]][[hang]]").await, send(&scene.victim, "[[recall]]").await);
        after(&scene.victim, &wedged, "agent.message.completed").await;
        scene.break_actor(role, Fault::Wedge);
        assert_eq!(failure(&wedged).await.code, FailureCode::Stalled, "{role}");
        assert_eq!(output(&behind).await, json!(["before", "[[say hm]][[hang]]", "[[recall]]"]).to_string());
        assert_eq!(scene.restarts(Role::Session), Some(1));
        checked_log(&scene.victim).await;
    }
}

#[tokio::test]
async fn children_restart_rest_for_one() {
    let mut scene = Scene::new(millis(30_000), |agent| agent).await;
    send(&scene.victim, GATE).await;
    let mut _call = scene.gate.reached().await;
    for (role, expected) in
        [(Role::Machine, [0, 0, 1]), (Role::Bridge, [0, 1, 2]), (Role::Session, [1, 2, 3])]
    {
        scene.break_actor(role, Fault::Kill);
        _call = scene.gate.reached().await;
        assert_eq!(
            [Role::Session, Role::Bridge, Role::Machine].map(|role| scene.restarts(role).unwrap()),
            expected
        );
    }
}

#[tokio::test]
async fn five_failures_in_a_minute_fail_the_turn_and_the_session_sleeps() {
    // An agent that is never ready, so that the turn has no process to lose.
    let place = Place::new();
    let (runtime, session) = place.start(Agent::fake_command(["sh", "-c", "sleep 60"])).await;
    let message = send(&session, "hi").await;
    for kills in 0..5 {
        eventually(|| {
            let tree = runtime.tree();
            tree.supervisor("s").and_then(|it| it.child(Role::Machine)).is_some_and(|it| it.restarts == kills)
        })
        .await;
        assert!(inject(&runtime, Role::Machine, Some(&session), Fault::Kill));
    }
    assert_eq!(failure(&message).await.code, FailureCode::Internal);
    eventually(|| runtime.tree().supervisor("s").is_none() && place.processes().is_empty()).await;
    checked_log(&session).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn commands_keep_their_order_and_their_answers_while_the_journal_and_the_session_die() {
    let place = Place::new();
    let (runtime, session) = place.start(fake()).await;
    for role in [Role::Journal, Role::Session, Role::Journal, Role::Supervisor, Role::Runtime] {
        let sends = (0..100).map(|nth| session.send(format!("[[say {nth}]]")).into_future());
        let mut events = session.events(log(&session).await.len() as u64);
        let (sent, ()) = tokio::join!(soon(futures::future::try_join_all(sends)), async {
            next_of(&mut events, "message.accepted").await;
            assert!(inject(&runtime, role, Some(&session), Fault::Kill));
        });
        for (nth, message) in sent.unwrap().iter().enumerate() {
            assert_eq!(output(message).await, nth.to_string());
        }
    }
    checked_log(&session).await;
    assert_eq!(payloads(&session, "message.accepted").await.len(), 500);
}
