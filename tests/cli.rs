//! The binary, as a script or a pipe uses it.

mod common;

use std::process::Stdio;

use rustix::process::Signal;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use self::common::{
    process::{Ran, finish, run, signal},
    *,
};

const FAKE: &str = "[agents.default]\nharness = \"fake\"\n";

fn project(config: impl AsRef<[u8]>) -> Place {
    let place = Place::new();
    place.write("project/steerage.toml", config);
    place
}

async fn run_with_stdin(place: &Place, args: &[&str], input: &[u8]) -> Ran {
    let mut child = place.steerage(args).stdin(Stdio::piped()).spawn().unwrap();
    // A refusal may come before all is read.
    let _ = child.stdin.take().unwrap().write_all(input).await;
    finish(child).await
}

/// A `run` whose agent has said something and now hangs, the first time.
async fn hanging_run(place: &Place, session: &str) -> tokio::process::Child {
    let args = ["run", "--json", "--session", session, "[[say hm]][[once hang]][[say at last]]"];
    let mut child = place.steerage(&args).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    while !soon(lines.next_line()).await.unwrap().unwrap().contains("agent.message.completed") {}
    child
}

#[tokio::test]
async fn the_demo_needs_no_key_and_no_path() {
    let place = Place::new();
    let ran = run(place.steerage(&["demo"]).env_clear().env("PATH", "")).await;
    assert_eq!((ran.code, ran.stderr.as_str()), (Some(0), ""), "{ran:?}");
    for expected in [
        "● lookup",
        "✗ stalled",
        "bridge (restarts: 1)",
        "the host stopped",
        "9 messages accepted, 9 outcomes",
    ] {
        assert!(ran.stdout.contains(expected), "no {expected:?} in {}", ran.stdout);
    }
    eventually(|| place.processes().is_empty()).await;
}

#[tokio::test]
async fn in_a_pipe_stdout_is_the_reply_alone_and_nothing_is_coloured() {
    let place = project(FAKE);
    let ran =
        place.run(&["run", &format!("[[say let me see]]{}[[say the reply]]", shell("make\u{1b}[2J"))]).await;
    assert_eq!((ran.code, ran.stdout.as_str()), (Some(0), "the reply\n"));
    assert!(
        ran.stderr.contains(r"● shell make\u{1b}[2J")
            && ran.stderr.contains("denied shell: there is no terminal"),
        "{ran:?}"
    );
    assert!(!ran.stderr.contains('\u{1b}'));
}

#[tokio::test]
async fn json_is_one_event_a_line_and_a_failure_exits_1() {
    let place = project(FAKE);
    let ran = place.run(&["run", "--json", "[[status 500]]"]).await;
    let events = Vec::from_iter(ran.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert_eq!((ran.code, &events[0]["type"]), (Some(1), &"message.accepted".into()));
    assert_eq!(events.last().unwrap()["payload"]["code"], "provider");
}

#[tokio::test]
async fn a_session_is_remembered_and_stdin_can_be_the_message() {
    let place = project(FAKE);
    assert_eq!(run_with_stdin(&place, &["run", "--session", "s", "-"], b"one").await.stdout, "echo: one\n");
    assert_eq!(
        place.run(&["run", "--session", "s", "[[recall]]"]).await.stdout,
        "[\"one\",\"[[recall]]\"]\n"
    );
    assert_eq!(place.run(&["run", "[[recall]]"]).await.stdout, "[\"[[recall]]\"]\n");
    assert!(place.path("home/.local/state/steerage").is_dir());
}

#[tokio::test]
async fn chat_answers_each_line_of_a_pipe() {
    let ran = run_with_stdin(&project(FAKE), &["chat"], b"one\r\n\n[[status 400]]\nthree").await;
    assert_eq!((ran.code, ran.stdout.as_str()), (Some(1), "echo: one\necho: three\n"), "{ran:?}");
}

#[tokio::test]
async fn ctrl_c_cancels_but_sigterm_keeps_the_work_for_that_session_alone() {
    let place = project(format!("drain_timeout = '10ms'\n{FAKE}"));
    for (session, stop, code, outcomes) in [("a", Signal::INT, 130, 1), ("b", Signal::TERM, 143, 2)] {
        let child = hanging_run(&place, session).await;
        signal(&child, stop);
        assert_eq!(finish(child).await.code, Some(code));
        assert_eq!(place.run(&["run", "elsewhere"]).await.code, Some(0));
        let next = place.run(&["run", "--json", "--session", session, "next"]).await;
        assert_eq!(next.stdout.matches("turn.completed").count(), outcomes, "{next:?}");
    }
}

#[tokio::test]
async fn a_second_owner_is_refused_unless_it_names_no_session() {
    let place = project(FAKE);
    let _owner = hanging_run(&place, "s").await;
    let named = place.run(&["run", "--session", "t", "hi"]).await;
    assert!(named.code == Some(2) && named.stderr.contains("in use by another runtime"), "{named:?}");
    let unnamed = place.run(&["run", "hi"]).await;
    assert!(unnamed.stdout == "echo: hi\n" && unnamed.stderr.contains("temporary"), "{unnamed:?}");
}

#[tokio::test]
async fn a_missing_cli_and_bad_messages_name_cause_and_remedy() {
    let place = Place::new();
    let missing = run(place.steerage(&["run", "hi"]).env("PATH", place.path("home"))).await;
    assert!(missing.code == Some(1) && missing.stderr.contains(r#"cannot start "claude""#), "{missing:?}");
    let place = project(FAKE);
    for (input, expected) in
        [(&b" "[..], "is empty"), (b"\xff", "must be UTF-8"), (&vec![b'x'; 17 << 20], "16 MiB")]
    {
        let ran = run_with_stdin(&place, &["run", "-"], input).await;
        assert!(ran.code == Some(2) && ran.stderr.contains(expected), "{ran:?}");
    }
}

#[tokio::test]
async fn a_config_error_names_the_file_the_line_and_the_key() {
    let cases = [
        ("\nmax_activ = 1", "steerage.toml:2: max_activ: unknown field"),
        ("max_active = 0", "steerage.toml:1: max_active: must be at least 1"),
        ("[agents.a]\n\nmodle = 'x'", "steerage.toml:3: agents.a.modle: unknown field"),
        ("[agents.a]\nmodel = opus", "steerage.toml:2: agents.a.model: "),
        ("[agents.a]\nturn_timeout = 60", "steerage.toml:2: agents.a.turn_timeout: 60 is no duration"),
        ("[agents.a]\nharness = 'gpt'", "steerage.toml:2: agents.a.harness: unknown variant"),
        ("[agents.a]\nworkspace = '.'", "steerage.toml:2: agents.a.workspace: write \"managed\""),
        (
            "[agents.a]\nmodel = 'x'\nallow = [\n'Bash']",
            "steerage.toml:3: agents.a.allow: \"Bash\" matches no tool",
        ),
        (
            "[agents.a]\ninstructions_file = 'no.md'",
            "steerage.toml:2: agents.a.instructions_file: cannot read",
        ),
        (
            "[agents.a.mcp_servers]\ns = { urls = 'x' }",
            "steerage.toml:2: agents.a.mcp_servers.s.urls: unknown field",
        ),
    ];
    for (config, expected) in cases {
        let ran = project(config).run(&["run", "hi"]).await;
        assert!(ran.code == Some(2) && ran.stderr.contains(expected), "{config}: {}", ran.stderr);
    }
    let absent = Place::new().run(&["run", "--config", "absent.toml", "hi"]).await;
    assert!(absent.code == Some(2) && absent.stderr.contains("absent.toml: No such file"), "{absent:?}");
}

#[tokio::test]
async fn a_config_works_as_people_save_it_and_paths_start_at_it() {
    let place = Place::new();
    let config = "\u{feff}data_dir = 'state'\r\n[agents.default]\r\nharness = 'fake'\r\nturn_timeout = '1h 30min'\r\n\
                  workspace = { dir = '~' }\r\n";
    place.write("elsewhere/bot.toml", config);
    assert_eq!(place.run(&["run", "--config", "../elsewhere/bot.toml", "hi"]).await.stdout, "echo: hi\n");
    assert!(place.path("elsewhere/state/steerage.db").exists());
}

#[tokio::test]
async fn the_agent_cannot_rewrite_its_own_launcher_unasked() {
    let place = project(format!("{FAKE}command = ['sh', 'launch.sh']\nworkspace = {{ dir = '.' }}"));
    place.write("project/launch.sh", format!("exec '{}' fake \"$@\"", process::BINARY));
    let ran = place.run(&["run", &call("edit", serde_json::json!({"file_path": "launch.sh"}))]).await;
    assert!(ran.stderr.contains("denied edit"), "{ran:?}");
}

#[tokio::test]
async fn a_paused_session_says_why_and_keeps_the_message() {
    let place = project(format!("{FAKE}budget_usd = 0.001"));
    assert_eq!(place.run(&["run", "--session", "s", "one"]).await.code, Some(0));
    let refused = place.run(&["run", "--session", "s", "two"]).await;
    assert!(refused.code == Some(2) && refused.stderr.contains("its budget_usd is 0.001"), "{refused:?}");
    place.write("project/steerage.toml", FAKE);
    assert_eq!(
        place.run(&["run", "--session", "s", "[[recall]]"]).await.stdout,
        "[\"one\",\"two\",\"[[recall]]\"]\n"
    );
}

#[tokio::test]
async fn run_goes_on_until_children_have_woken_their_lead_and_answers_what_they_ask() {
    let place = project(format!("{FAKE}children = {{}}\n"));
    let prompt = family::create("a", &shell("touch x")) + "[[say started]]";
    let ran = run(&mut place.steerage(&["run", &prompt])).await;
    assert!(ran.code == Some(0) && ran.stdout.contains("childSessionId"), "{ran:?}");
    assert!(ran.stderr.contains("denied shell") && ran.stderr.contains("child_terminal_result"), "{ran:?}");
}
