//! No process outlives its owner, and one that will not start says why.

mod common;

use rustix::process::Signal;
use steerage::{
    Agent, FailureCode, Role,
    testing::{Fault, inject},
};

use self::common::{
    process::{BINARY, finish, signal},
    *,
};

/// Leaves a grandchild in a session of its own, deaf to SIGTERM and holding stdout, then becomes the fake.
fn littering_script() -> String {
    format!("(trap '' TERM; setsid sleep 300 &); exec '{BINARY}' fake \"$@\"")
}

fn script(text: &str) -> Agent {
    Agent::fake_command(["sh", "-c", text, "sh"])
}

fn has_litter(place: &Place) -> bool {
    place.processes().iter().any(|process| process.command.starts_with("sleep 300"))
}

async fn hanging_host(place: &Place) -> tokio::process::Child {
    let command = serde_json::json!(["sh", "-c", littering_script(), "sh"]);
    place.write("project/steerage.toml", format!("[agents.a]\nharness = 'fake'\ncommand = {command}"));
    let host = place.steerage(&["run", "[[hang]]"]).spawn().unwrap();
    eventually(|| has_litter(place)).await;
    host
}

#[tokio::test]
async fn sigkill_of_the_host_leaves_nothing() {
    let place = Place::new();
    let host = hanging_host(&place).await;
    signal(&host, Signal::KILL);
    finish(host).await;
    eventually(|| place.processes().is_empty()).await;
}

#[tokio::test]
async fn a_keeper_that_is_told_to_stop_takes_its_tree_along() {
    let place = Place::new();
    let host = hanging_host(&place).await;
    let before =
        Vec::from_iter(place.processes().into_iter().filter(|process| Some(process.pid) != host.id()));
    let keeper = before.iter().find(|process| Some(process.parent) == host.id()).unwrap();
    assert_eq!(
        (keeper.command.as_str(), keeper.environment.as_str()),
        ("steerage-keeper ", "STEERAGE_KEEPER=1\0")
    );
    rustix::process::kill_process(rustix::process::Pid::from_raw(keeper.pid as i32).unwrap(), Signal::TERM)
        .unwrap();
    eventually(|| place.processes().iter().all(|now| before.iter().all(|then| then.pid != now.pid))).await;
}

#[tokio::test]
async fn shutdown_returns_only_once_all_are_gone_and_a_drop_ends_them_too() {
    let place = Place::new();
    let (runtime, session) = place.start(script(&littering_script())).await;
    ask(&session, "hi").await;
    eventually(|| has_litter(&place)).await;
    runtime.shutdown().await.unwrap();
    assert_eq!(place.processes(), []);

    let (runtime, session) = place.start(script(&littering_script())).await;
    ask(&session, "hi").await;
    drop((runtime, session));
    eventually(|| place.processes().is_empty()).await;
}

#[tokio::test]
async fn an_exit_is_noticed_while_a_grandchild_holds_stdout() {
    let place = Place::new();
    let (_runtime, session) = place.start(script(&littering_script())).await;
    assert_eq!(failure(&send(&session, "[[exit 1]]").await).await.code, FailureCode::AgentExited);
    assert_eq!(place.processes(), []);
}

#[tokio::test]
async fn a_new_agent_starts_only_once_the_old_tree_is_gone() {
    let place = Place::new();
    let check =
        "[ -e pid ] && kill -0 $(cat pid) && touch overlap; (trap '' TERM; setsid sleep 300 & echo $! > pid)";
    let (runtime, session) = place.start(script(&format!("{check}; exec '{BINARY}' fake \"$@\""))).await;
    let message = send(&session, "[[say one]][[once hang]][[say two]]").await;
    after(&session, &message, "agent.message.completed").await;
    inject(&runtime, Role::Machine, Some(&session), Fault::Kill);
    assert_eq!(output(&message).await, "two");
    assert_eq!(
        (place.find(|path| path.ends_with("pid")).len(), place.find(|path| path.ends_with("overlap"))),
        (1, vec![])
    );
}

#[tokio::test]
async fn an_agent_that_cannot_start_fails_at_once_with_the_cause() {
    let cases = [
        (
            Agent::fake_command(["no-such-agent"]),
            r#""no-such-agent": No such file or directory (os error 2); install"#,
        ),
        (
            script("echo 'bad config' >&2; exit 127"),
            "(exit status: 127); try its `command` by hand\nstderr: bad config",
        ),
    ];
    for (agent, expected) in cases {
        let place = Place::new();
        let (_runtime, session) = place.start(agent).await;
        for message in [send(&session, "one").await, send(&session, "two").await] {
            let failure = failure(&message).await;
            assert!(
                failure.code == FailureCode::StartFailed && failure.error.contains(expected),
                "{failure}"
            );
        }
        checked_log(&session).await;
    }
}

#[tokio::test]
async fn an_agent_that_is_never_ready_is_killed_and_its_question_is_reported() {
    let place = Place::new();
    let agent = script("trap '' TERM; printf 'Choose a theme: '; sleep 300").start_timeout(millis(1_000));
    let (_runtime, session) = place.start(agent).await;
    let failure = failure(&send(&session, "hi").await).await;
    assert!(
        failure.code == FailureCode::StartFailed && failure.error.ends_with("stdout: Choose a theme:"),
        "{failure}"
    );
    assert_eq!(place.processes(), []);
}

#[tokio::test]
async fn floods_and_garbage_on_either_pipe_never_end_a_turn() {
    let place = Place::new();
    let garbage = r"head -c 5000000 /dev/zero >&2; printf '\377\376\n'; head -c 70000000 /dev/zero; echo";
    let (_runtime, session) = place.start(script(&format!("{garbage}; exec '{BINARY}' fake \"$@\""))).await;
    assert_eq!(ask(&session, "hi").await, "echo: hi");
    let noise =
        Vec::from_iter(payloads(&session, "agent.diagnostic").await.iter().map(|it| it["text"].clone()));
    assert_eq!(noise, ["\u{fffd}\u{fffd}", "a line over 64 MiB was skipped"]);
}

#[tokio::test]
async fn a_workspace_that_has_vanished_fails_the_turn() {
    let place = Place::new();
    let (_runtime, session) = place.start(fake().workspace(place.path("project"))).await;
    std::fs::remove_dir(place.path("project")).unwrap();
    assert_eq!(failure(&send(&session, "hi").await).await.code, FailureCode::Workspace);
}

#[tokio::test]
async fn a_keeper_whose_host_died_before_giving_orders_exits() {
    let (lifeline, _) = std::os::unix::net::UnixStream::pair().unwrap();
    let (_, unread) = std::io::pipe().unwrap();
    let place = Place::new();
    let mut keeper = place.steerage(&[]);
    keeper.env("STEERAGE_KEEPER", "1").stdin(std::os::fd::OwnedFd::from(lifeline)).stderr(unread);
    assert_eq!(soon(keeper.spawn().unwrap().wait()).await.unwrap().code(), Some(1));
}
