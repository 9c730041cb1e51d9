//! Goals.

use serde_json::json;
use steerage::{
    Agent, Children, Error, GoalStatus,
    testing::{Script, Step},
};

use crate::{common::*, first, lead, nth, result_of};

#[tokio::test]
async fn a_goal_causes_turns_until_its_agent_completes_it_even_with_no_children_setting() {
    let (place, done) = (Place::new(), Step::call("goal_complete", json!({"evidence": "It passes."})));
    let (_runtime, session) = place.start(Agent::fake(Script::new().on("Second", [done]))).await;
    assert!(result_of(&session, "goal_set", json!({"text": "x"})).await.contains("no tool named"));
    assert_eq!(
        (session.set_goal(" ").await, session.pause_goal().await),
        (Err(Error::InvalidGoal), Err(Error::NoGoal))
    );
    session.set_goal("First").await.unwrap();
    nth(&session, 2, "goal.continuation").await;
    session.set_goal("Second").await.unwrap();
    assert_eq!(first(&session, "goal.completed").await["evidence"], "It passes.");
    status_becomes(&session, steerage::Status::Idle).await;
    assert_eq!(session.goal().await.unwrap().unwrap().status, GoalStatus::Completed);
    checked_log(&session).await;
}

#[tokio::test]
async fn an_agent_wins_no_more_turns_by_setting_new_goals() {
    let again = [
        Step::call("goal_complete", json!({"evidence": "x"})),
        Step::call("goal_set", json!({"text": "More"})),
    ];
    let (place, script) = (Place::new(), Script::new().on("goal_continuation", again));
    let (_runtime, session) =
        place.start(Agent::fake(script).children(Children::new()).max_continuations(3)).await;
    result_of(&session, "goal_set", json!({"text": "More"})).await;
    assert_eq!(first(&session, "goal.paused").await["reason"], "max_continuations");
    assert_eq!(payloads(&session, "goal.continuation").await.len(), 3);
}

#[tokio::test]
async fn a_failed_turn_an_interrupt_and_the_budget_each_pause_the_goal() {
    let place = Place::new();
    let (_runtime, session) = place.start(fake().max_continuations(1_000)).await;
    session.set_goal("[[status 400]]").await.unwrap();
    assert_eq!(first(&session, "goal.paused").await["reason"], "turn_failed");
    session.set_goal("[[hang]]").await.unwrap();
    session.interrupt().await.unwrap();
    assert_eq!(nth(&session, 2, "goal.paused").await["reason"], "cancelled");
    session.set_budget_usd(0.01).await.unwrap();
    session.set_goal("Endless").await.unwrap();
    assert_eq!(nth(&session, 3, "goal.paused").await["reason"], "budget");
}

#[tokio::test]
async fn a_change_to_a_persons_goal_needs_approval_and_one_to_the_agents_own_does_not() {
    let place = Place::new();
    let (runtime, session) = place.start(lead().max_continuations(0)).await;
    result_of(&session, "goal_set", json!({"text": "Mine"})).await;
    result_of(&session, "goal_update", json!({"text": "Still mine"})).await;
    session.set_goal("Yours").await.unwrap();
    let message = send(&session, &call("goal_set", json!({"text": "Easier", "rationale": "Hard"}))).await;
    let id = approval(&session, &message).await.id;
    assert_eq!(session.goal().await.unwrap().unwrap().text, "Yours");
    runtime.approve(id).await.unwrap();
    output(&message).await;
    assert_eq!(session.goal().await.unwrap().unwrap().text, "Easier");
}

#[tokio::test]
async fn a_goal_that_the_host_paused_runs_no_queued_turn_and_its_agent_cannot_get_around_it() {
    let place = Place::new();
    let (runtime, session) = start(place.builder().max_active(1).agent("default", lead())).await;
    let other = runtime.session("other").unwrap();
    send(&other, "[[hang]]").await;
    first(&other, "turn.started").await;
    session.set_goal("Mine").await.unwrap();
    session.pause_goal().await.unwrap();
    assert_eq!(first(&session, "message.cancelled").await["reason"], "withdrawn");
    other.cancel().await.unwrap();
    assert!(result_of(&session, "goal_complete", json!({"evidence": "x"})).await.contains("is paused"));
    assert_eq!(payloads(&session, "turn.started").await.len(), 1);
}
