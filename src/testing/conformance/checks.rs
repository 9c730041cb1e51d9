//! The checks. Each panics if the agent fails it.

use std::{env, path::Path, process::Stdio, time::Duration};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use super::rig::{self, GATE, Rig, eventually, output, soon};
use crate::{Agent, Error, EventKind, FailureCode, Message, Mode, Steer};

const TOUCH: &str = r#"[[tool shell {"command": "touch made"}]]"#;
/// Tells a test that it is the host to be killed: its directory, and the model's URL.
const DOOMED: &str = "STEERAGE_DOOMED_HOST";
const AT_THE_GATE: &str = "the doomed host is at the gate";

pub async fn a_reply_streams_and_completes(agent: Agent) {
    let rig = Rig::start(agent).await;
    let (mut events, mut streamed) = (rig.session.events(0), String::new());
    let message = rig.send("[[think Hm.]][[type 5 One é two 🙂 three.]]").await;
    loop {
        match soon(events.next()).await.unwrap().unwrap().kind {
            EventKind::AgentMessageDelta { delta, .. } => streamed += &delta,
            kind if !kind.settles().is_empty() => break,
            _ => {}
        }
    }
    let reply = message.reply().await.unwrap();
    assert_eq!([&streamed, &reply.output], ["One é two 🙂 three."; 2]);
    assert!(reply.usage.output_tokens > 0);
    assert_eq!(rig.payloads("agent.thought.completed").await[0]["text"], "Hm.");
}

pub async fn it_remembers_across_turns_and_restarts(agent: Agent) {
    let mut rig = Rig::start(agent).await;
    rig.ask("The word is quince.").await;
    rig.assert_remembers("quince").await;
    rig.runtime.shutdown().await.unwrap();
    rig.restart().await;
    rig.assert_remembers("quince").await;
}

pub async fn queued_messages_run_in_order(agent: Agent) {
    let (rig, mut messages) = (Rig::start(agent).await, Vec::new());
    for nth in 0..4 {
        messages.push(rig.send(&format!("[[say {nth}]]")).await);
    }
    for (nth, message) in messages.iter().enumerate() {
        assert_eq!(output(message).await, nth.to_string());
    }
    let ended = rig.payloads("turn.completed").await.into_iter().map(|mut it| it["messageIds"].take());
    assert!(ended.eq(messages.iter().map(|message| json!([message.id()]))));
}

async fn assert_one_turn(rig: &Rig, opener: &Message, steer: &Message) {
    assert_eq!([output(opener).await, output(steer).await], ["steered"; 2]);
    assert_eq!(
        (rig.payloads("turn.completed").await.len(), rig.payloads("turn.steered").await.len()),
        (1, 1)
    );
}

pub async fn a_steer_during_a_call_joins_the_turn(agent: Agent) {
    let mut rig = Rig::start(agent).await;
    let opener = rig.send(GATE).await;
    let call = rig.reach_gate().await;
    let steer = rig.steer("[[say steered]]").await;
    call.send(()).unwrap();
    assert_one_turn(&rig, &opener, &steer).await;
}

pub async fn a_steer_during_the_final_text_joins_the_turn(agent: Agent) {
    let rig = Rig::start(agent).await;
    let opener = rig.send("[[type 400 a b c d e f]]").await;
    rig.after(&opener, "agent.message.delta").await;
    let steer = rig.steer("[[say steered]]").await;
    assert_one_turn(&rig, &opener, &steer).await;
}

pub async fn a_steer_that_races_the_end_gets_its_own_answer_or_misses(agent: Agent) {
    let rig = Rig::start(agent).await;
    for nth in 0..12 {
        let opener = rig.send("[[say first]]").await;
        rig.after(&opener, "agent.message.delta").await;
        tokio::time::sleep(Duration::from_millis(nth * nth / 2)).await;
        let expected = match rig.session.steer(format!("[[say {nth}]]")).await.unwrap() {
            Steer::Landed(steer) => {
                assert_eq!(output(&steer).await, nth.to_string());
                nth.to_string()
            }
            Steer::Missed => "first".into(),
        };
        assert_eq!(output(&opener).await, expected);
    }
}

async fn assert_interrupted(message: &Message) {
    assert_eq!(soon(message.reply()).await, Err(Error::Cancelled("interrupted".into())));
}

pub async fn an_interrupt_keeps_the_text_and_the_conversation(agent: Agent) {
    let rig = Rig::start(agent).await;
    rig.ask("The word is quince.").await;
    let message = rig.send("[[type 60000 So far]]").await;
    rig.after(&message, "agent.message.delta").await;
    assert!(rig.session.interrupt().await.unwrap());
    assert_interrupted(&message).await;
    assert_eq!(rig.payloads("agent.message.completed").await[1]["text"].as_str().map(str::trim), Some("So"));
    rig.assert_remembers("quince").await;
}

pub async fn an_interrupt_during_start_up_costs_the_next_message_nothing(agent: Agent) {
    let rig = Rig::start(agent).await;
    // First before the process is ready, and then right behind the prompt.
    for _ in 0..3 {
        let message = rig.send("[[hang]]").await;
        rig.after(&message, "turn.started").await;
        rig.session.interrupt().await.unwrap();
        assert_interrupted(&message).await;
        assert_eq!(rig.ask("[[say next]]").await, "next");
    }
}

pub async fn a_steer_that_an_interrupt_overtakes_runs_next(agent: Agent) {
    let mut rig = Rig::start(agent).await;
    let opener = rig.send(GATE).await;
    let _call = rig.reach_gate().await;
    let steer = rig.session.send("[[say not lost]]").mode(Mode::Steer).await.unwrap();
    rig.session.interrupt().await.unwrap();
    assert_interrupted(&opener).await;
    assert_eq!(output(&steer).await, "not lost");
}

pub async fn a_host_tool_is_called_once_and_logged_once(agent: Agent) {
    let mut rig = Rig::start(agent).await;
    let message = rig.send(r#"[[tool gate {"n": 1}]]"#).await;
    rig.reach_gate().await.send(()).unwrap();
    assert!(output(&message).await.contains("opened") && rig.calls.is_empty());
    let [started, finished] =
        [rig.payloads("tool.call.started").await, rig.payloads("tool.call.finished").await];
    let id = &started[0]["callId"];
    assert_eq!(started, [json!({"callId": id, "name": "gate", "input": {"n": 1}})]);
    assert_eq!(finished, [json!({"callId": id, "isError": false, "content": "opened"})]);
}

pub async fn a_shell_command_asks_by_default(agent: Agent) {
    let rig = Rig::start(agent).await;
    let message = rig.send(TOUCH).await;
    let approval = rig.approval(&message).await;
    assert_eq!((&*approval.name, &approval.input["command"]), ("shell", &json!("touch made")));
    rig.runtime.approve(approval.id).await.unwrap();
    output(&message).await;
    assert!(rig.payloads("tool.call.finished").await.iter().map(|it| &it["isError"]).eq([false].iter()));
}

pub async fn a_denied_call_does_not_run_and_the_turn_goes_on(agent: Agent) {
    let rig = Rig::start(agent.require_approval(["gate"])).await;
    for call in [TOUCH, GATE] {
        let message = rig.send(&format!("{call}[[say went on]]")).await;
        rig.runtime.deny(rig.approval(&message).await.id, "not now").await.unwrap();
        assert_eq!(output(&message).await, "went on");
    }
    assert!(rig.payloads("tool.call.finished").await.iter().map(|it| &it["isError"]).eq([true; 2].iter()));
    let made = |pid: &i32| Path::new(&format!("/proc/{pid}/cwd/made")).exists();
    assert!(rig.calls.is_empty() && !rig.processes().iter().any(made));
}

pub async fn a_turn_parks_for_approval_and_goes_on(agent: Agent) {
    let mut rig = Rig::start(agent.require_approval(["gate"]).approval_hold(Duration::from_millis(1))).await;
    for call in [GATE, TOUCH] {
        let message = rig.send(call).await;
        let approval = rig.approval(&message).await;
        eventually(|| rig.runtime.tree().supervisor("s").is_none() && rig.processes().is_empty()).await;
        rig.runtime.approve(approval.id).await.unwrap();
        if call == GATE {
            rig.reach_gate().await.send(()).unwrap();
        }
        let told = output(&message).await;
        assert!(told.contains(if call == GATE { "opened" } else { "Make it again" }), "{told}");
    }
    assert!(rig.calls.is_empty() && rig.payloads("session.reseeded").await.is_empty());
}

pub async fn a_stalled_turn_fails_and_the_queue_moves_on(agent: Agent) {
    let rig = Rig::start(agent.stall_timeout(Duration::from_secs(8))).await;
    rig.ask("The word is quince.").await;
    let (stuck, next) = (rig.send("[[hang]]").await, rig.send("[[recall]]").await);
    assert!(
        matches!(soon(stuck.reply()).await, Err(Error::Failed(failure)) if failure.code == FailureCode::Stalled)
    );
    assert!(output(&next).await.contains("quince"));
}

/// The call was cut off, so the agent is given the message again, and makes another.
async fn assert_goes_on(rig: &mut Rig, message: &Message) {
    rig.reach_gate().await.send(()).unwrap();
    assert_eq!(output(message).await, "done");
    assert_eq!(rig.payloads("tool.call.finished").await[0]["outcomeUnknown"], true);
    assert_eq!(rig.payloads("turn.continued").await.len(), 1);
    rig.assert_remembers("quince").await;
}

pub async fn a_turn_outlives_its_agent(agent: Agent) {
    let mut rig = Rig::start(agent).await;
    rig.ask("The word is quince.").await;
    let message = rig.send(&format!("{GATE}[[say done]]")).await;
    let _call = rig.reach_gate().await;
    rig.processes().into_iter().filter_map(Pid::from_raw).for_each(|pid| _ = kill_process(pid, Signal::KILL));
    assert_goes_on(&mut rig, &message).await;
}

/// The host that is killed is this very test, run again.
pub async fn a_turn_outlives_a_killed_host(agent: Agent) {
    if let Some((dir, url)) = env::var(DOOMED).ok().as_ref().and_then(|value| value.rsplit_once(' ')) {
        let (builder, mut calls) = rig::builder(agent, Path::new(dir), url);
        let session = builder.start().await.unwrap().session("s").unwrap();
        session.send("The word is quince.").await.unwrap();
        session.send(format!("{GATE}[[say done]]")).id("m").await.unwrap();
        let _call = soon(calls.recv()).await;
        println!("{AT_THE_GATE}");
        return soon(std::future::pending()).await;
    }
    let mut rig = Rig::start(agent).await;
    rig.runtime.shutdown().await.unwrap();
    let mut host = Command::new(env::current_exe().unwrap());
    host.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]).env_clear();
    host.env("PATH", env::var_os("PATH").unwrap_or_default())
        .env(DOOMED, format!("{} {}", rig.dir().display(), rig.model.url()));
    let mut host = host.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(host.stdout.take().unwrap()).lines();
    while !soon(lines.next_line()).await.unwrap().expect("the host ended").contains(AT_THE_GATE) {}
    host.kill().await.unwrap();
    eventually(|| rig.processes().is_empty()).await;

    rig.restart().await;
    let message = rig.session.message("m").await.unwrap().unwrap();
    assert_goes_on(&mut rig, &message).await;
}

pub async fn no_process_is_left(agent: Agent) {
    let rig = Rig::start(agent.allow(["shell"])).await;
    rig.ask(r#"[[tool shell {"command": "setsid sleep 600 >/dev/null 2>&1 &"}]]"#).await;
    assert!(!rig.processes().is_empty());
    rig.runtime.shutdown().await.unwrap();
    assert_eq!(rig.processes(), [0; 0]);
}
