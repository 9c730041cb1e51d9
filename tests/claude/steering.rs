use std::collections::HashMap;

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};
use steerage::{Agent, EventKind, Mode, Steer, Tool};

use crate::{Rig, common::*};

#[tokio::test]
async fn a_steer_during_a_tool_call_is_absorbed() {
    let (rig, (mut gate, tool)) = (Rig::new().await, Gate::new());
    let (_runtime, session) = rig.start(Agent::claude().tool(tool)).await;
    let first = send(&session, &format!("{GATE}[[say first]]")).await;
    let call = gate.reached().await;
    let (second, behind) = (steer(&session, "[[say steered]]").await, send(&session, "[[say behind]]").await);
    call.send(()).unwrap();
    assert_eq!(
        [output(&first).await, output(&second).await, output(&behind).await],
        ["steered", "steered", "behind"]
    );
    assert_eq!(payloads(&session, "turn.steered").await, [json!({"messageId": second.id()})]);
    checked_log(&session).await;
}

#[tokio::test]
async fn a_steer_during_the_final_text_keeps_the_turn_open() {
    let rig = Rig::new().await;
    let (_runtime, session) = rig.start(Agent::claude()).await;
    let first = send(&session, &format!("[[type 100 {}]]", "word ".repeat(20))).await;
    after(&session, &first, "agent.message.delta").await;
    let second = steer(&session, "[[say steered]]").await;
    assert_eq!([output(&first).await, output(&second).await], ["steered", "steered"]);
    let completed = payloads(&session, "turn.completed").await;
    assert_eq!((completed.len(), &completed[0]["usage"]["outputTokens"]), (1, &json!(20)));
}

#[tokio::test]
async fn a_steer_that_races_the_end_either_lands_or_misses() {
    let rig = Rig::new().await;
    let (_runtime, session) = rig.start(Agent::claude()).await;
    let (mut landed, mut missed) = (0, 0);
    // The delay homes in on the end of the turn: longer after a landing, shorter after a miss.
    let mut delay = 1.0;
    for round in 0..60 {
        let first = send(&session, &format!("[[say first {round}]]")).await;
        tokio::time::sleep(std::time::Duration::from_secs_f64(delay / 1e3)).await;
        match session.steer(format!("[[say steer {round}]]")).await.unwrap() {
            Steer::Landed(second) => {
                assert_eq!(
                    [output(&first).await, output(&second).await],
                    [(); 2].map(|()| format!("steer {round}"))
                );
                (landed, delay) = (landed + 1, delay * 1.3);
            }
            Steer::Missed => {
                assert_eq!(output(&first).await, format!("first {round}"));
                (missed, delay) = (missed + 1, delay / 1.3);
            }
        }
    }
    assert!(landed > 0 && missed > 0, "{landed} landed and {missed} missed");
    checked_log(&session).await;
}

#[tokio::test]
async fn an_interrupt_keeps_the_partial_text_and_the_process() {
    let rig = Rig::new().await;
    let (_runtime, session) = rig.start(Agent::claude().kill_grace(millis(30_000))).await;
    let first = send(&session, "[[type 60000 so far and no more]]").await;
    after(&session, &first, "agent.message.delta").await;
    let agents =
        || Vec::from_iter(rig.place.processes().into_iter().filter(|it| it.command.contains("--print")));
    let before = agents();
    assert!(session.interrupt().await.unwrap());
    assert_eq!(cancellation(&first).await, "interrupted");
    assert_eq!(ask(&session, "[[say next]]").await, "next");
    let said = payloads(&session, "agent.message.completed").await;
    assert_eq!((said.len(), &said[0]["text"], &said[0]["partial"]), (2, &json!("so "), &json!(true)));
    assert_eq!(agents(), before);
}

#[tokio::test]
async fn a_cancelled_steer_does_not_take_over_the_next_turn() {
    let (rig, (mut gate, tool)) = (Rig::new().await, Gate::new());
    let (_runtime, session) = rig.start(Agent::claude().tool(tool)).await;
    let first = send(&session, GATE).await;
    let call = gate.reached().await;
    steer(&session, "[[once hang]][[say the steer]]").await;
    call.send(()).unwrap();
    after(&session, &first, "turn.steered").await;
    eventually(|| rig.model.requests().len() == 2).await;
    session.interrupt().await.unwrap();
    assert_eq!(ask(&session, "[[say its own]]").await, "its own");
}

#[tokio::test]
async fn five_hundred_commands_at_random_moments_each_get_their_own_outcome() {
    let rig = Rig::new().await;
    let pause = Tool::with_schema("pause", "Pauses", json!({"type": "object"}), async |_: Value, _| {
        tokio::time::sleep(millis(15)).await;
        Ok("done")
    });
    let (_runtime, session) = rig.start(Agent::claude().tool(pause)).await;
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut rng, mut sent) = (StdRng::seed_from_u64(seed), Vec::new());
    for number in 0..500 {
        let work = ["", "[[tool pause {}]]", "[[type 5 a b c d]][[tool pause {}]]", "[[sleep 20]]"]
            [rng.random_range(0..4)];
        let text = format!("{work}[[type 3 answer to {number}]]");
        let message = match rng.random_range(0..10) {
            0..3 => Some(session.send(text).await.unwrap()),
            3..5 => Some(session.send(text).mode(Mode::Steer).await.unwrap()),
            5..8 => match session.steer(text).await.unwrap() {
                Steer::Landed(message) => Some(message),
                Steer::Missed => None,
            },
            8 => Some(session.send(text).mode(Mode::Interrupt).await.unwrap()),
            _ => session.interrupt().await.map(|_| None).unwrap(),
        };
        sent.extend(message.map(|message| (message, number)));
        tokio::time::sleep(millis(rng.random_range(0..120))).await;
    }
    for (message, _) in &sent {
        soon(message.outcome()).await.unwrap();
    }

    let numbers: HashMap<_, _> = sent.iter().map(|(message, number)| (message.id(), number)).collect();
    let (mut completed, mut steered, mut stopped) = (0, 0, 0);
    for event in checked_log(&session).await {
        match event.kind {
            EventKind::TurnCompleted { message_ids, output, .. } => {
                assert_eq!(
                    output,
                    format!("answer to {}", numbers[message_ids.last().unwrap()]),
                    "{message_ids:?}"
                );
                completed += 1;
            }
            EventKind::TurnSteered { .. } => steered += 1,
            EventKind::TurnCancelled { .. } | EventKind::TurnSuperseded { .. } => stopped += 1,
            EventKind::TurnFailed { .. } | EventKind::TurnContinued { .. } => panic!("{event:?}"),
            _ => {}
        }
    }
    println!("{completed} turns completed, {stopped} stopped, {steered} steers taken");
    assert!(completed > 0 && steered > 0 && stopped > 0);
}
