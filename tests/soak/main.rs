//! Kills a host under load, again and again, with SIGKILL at random moments.
//!
//! `SOAK_KILLS` says how often, `SOAK_AGENT=claude` uses the real CLI, and `SEED` varies the moments.

#[path = "../common/mod.rs"]
mod common;
mod host;

use std::{
    collections::{HashMap, HashSet},
    env, fs,
    process::Stdio,
};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use steerage::{
    EventKind, FailureCode, Outcome,
    testing::{MockModel, Script},
};
use tokio::io::{AsyncBufReadExt, BufReader};

use self::common::*;

fn number(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    if let Ok(life) = env::var("SOAK_LIFE") {
        return host::serve(&life, env::var("SOAK_MODEL").ok().as_deref()).await;
    }
    let (place, kills, mut rng) =
        (Place::new(), number("SOAK_KILLS", 12), StdRng::seed_from_u64(number("SEED", 1)));
    let model = MockModel::start(Script::new()).await.unwrap();
    let url = env::var("SOAK_AGENT").is_ok_and(|agent| agent == "claude").then(|| model.url());

    let mut acknowledged = Vec::new();
    for life in 0..kills {
        let mut command = tokio::process::Command::new(env::current_exe().unwrap());
        command
            .env_clear()
            .envs(place.environment())
            .env("SOAK_LIFE", life.to_string())
            .envs(url.map(|url| ("SOAK_MODEL", url)));
        let mut host =
            command.current_dir(place.path("")).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let mut lines = BufReader::new(host.stdout.take().unwrap()).lines();
        // Some lives end during start-up; the others once work has begun.
        if rng.random_ratio(9, 10) {
            acknowledged.push(soon(lines.next_line()).await.unwrap().expect("the host did not start"));
            tokio::time::sleep(millis(rng.random_range(0..if url.is_some() { 2_500 } else { 400 }))).await;
        } else {
            tokio::time::sleep(millis(rng.random_range(0..30))).await;
        }
        assert!(host.try_wait().unwrap().is_none(), "the host ended by itself");
        host.kill().await.unwrap();
        while let Some(line) = soon(lines.next_line()).await.unwrap() {
            acknowledged.push(line);
        }
        // Every other host starts while the last one's agents may still be dying.
        if life % 2 == 0 {
            eventually(|| place.processes().is_empty()).await;
        }
    }
    verify(&place, url, &acknowledged).await;
    println!("soak: 1 passed, 0 failed");
}

async fn verify(place: &Place, model_url: Option<&str>, acknowledged: &[String]) {
    let runtime = host::builder(&place.path(""), model_url)
        .host_environment(place.environment())
        .start()
        .await
        .unwrap();
    let approver = tokio::spawn(host::approve_all(runtime.clone()));
    let (mut outcomes, mut generations, mut logged_calls) = (HashMap::new(), 0, HashSet::new());
    for name in host::SESSIONS {
        let session = runtime.session(name).unwrap();
        // Behind all that was stored, acknowledged or not.
        let last = send(&session, "[[say last]]").await;
        let mut last_sequence = 0;
        for id in acknowledged.iter().filter(|id| id.starts_with(name)) {
            let message = session.message(id).await.unwrap().unwrap_or_else(|| panic!("{id} is lost"));
            assert!(
                std::mem::replace(&mut last_sequence, message.sequence()) < last_sequence,
                "{id} is out of order"
            );
            let outcome = match soon(message.outcome()).await.unwrap() {
                // A turn that parked is told only what became of its call.
                Outcome::Completed(reply) if reply.output.ends_with(id) || reply.output.contains(NOTE) => {
                    "completed"
                }
                Outcome::Failed { failure, .. } if failure.code == FailureCode::AgentExited => {
                    "lost four times"
                }
                other => panic!("{id}: {other:?}"),
            };
            *outcomes.entry(outcome).or_insert(0) += 1;
        }
        assert_eq!(output(&last).await, "last");
        let log = checked_log(&session).await;
        assert_eq!(log[0].sequence, Some(1));
        for event in log {
            generations += usize::from(matches!(event.kind, EventKind::TurnContinued { .. }));
            if let EventKind::ToolCallStarted { call_id, .. } = event.kind {
                logged_calls.insert(call_id.to_string());
            }
        }
    }
    approver.abort();
    runtime.shutdown().await.unwrap();
    eventually(|| place.processes().is_empty()).await;

    let runs = fs::read_to_string(place.path(host::TOOL_RUNS)).unwrap();
    assert!(runs.lines().all(|id| logged_calls.remove(id)), "a call ran twice, or was never logged");
    assert!(generations > 0 && outcomes.contains_key("completed"));
    println!(
        "{} messages acknowledged: {outcomes:?}; {generations} later generations; {} tool runs",
        acknowledged.len(),
        runs.lines().count()
    );
}
