//! Nothing gets in unasked, and no process outlives its owner.

use rustix::process::Signal;
use serde_json::json;
use steerage::Agent;

use crate::{
    Rig,
    common::{
        process::{finish, run, signal},
        *,
    },
};

#[tokio::test]
async fn commands_and_mentions_reach_the_model_as_text() {
    let rig = Rig::new().await;
    let (_runtime, session) = rig.start(Agent::claude()).await;
    for text in ["before", "/clear", "@/etc/passwd", "!ls"] {
        assert_eq!(ask(&session, text).await, format!("echo: {text}"));
    }
    assert_eq!(
        ask(&session, "[[recall]]").await,
        json!(["before", "/clear", "@/etc/passwd", "!ls", "[[recall]]"]).to_string()
    );
    assert!(!rig.last_request().to_string().contains("root:x:0"));
}

#[tokio::test]
async fn a_canary_key_is_in_no_shell_argv_event_or_trace() {
    const CANARY: &str = "canary-7f3a9c51e2";
    for variable in ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"] {
        let rig = Rig::new().await;
        rig.place.write(
            "project/steerage.toml",
            "data_dir = '../data'\n[agents.a]\nallow = ['shell']\nworkspace = { dir = '.' }",
        );
        rig.place.write("project/leak.txt", CANARY);
        let probe = "env > env.txt; p=$$; while [ $p -gt 1 ]; do cat /proc/$p/cmdline; p=$(sed 's/.*) . //; s/ .*//' /proc/$p/stat); done > argv.txt";
        let prompt = shell(probe) + &shell("cat leak.txt");
        let mut command = rig.steerage(&["run", "--json", &prompt]);
        command
            .env_remove("ANTHROPIC_API_KEY")
            .env(variable, CANARY)
            .env("STEERAGE_LOG", "trace")
            .env("HOST_ONLY", "1");
        let ran = run(&mut command).await;

        assert!(rig.model.requests().pop().unwrap().credential.unwrap().contains(CANARY), "{variable}");
        let read = |name| std::fs::read_to_string(rig.place.path("project").join(name)).unwrap();
        let (env, argv) = (read("env.txt"), read("argv.txt"));
        assert!(
            env.contains("HOME=") && !env.contains("HOST_ONLY") && !env.contains(CANARY),
            "{variable}: {env}"
        );
        assert!(argv.contains("steerage-keeper") && !argv.contains(CANARY), "{variable}");
        assert!(ran.stdout.contains("tool result: [redacted]") && !ran.stdout.contains(CANARY), "{ran:?}");
        assert!(!ran.stderr.contains(CANARY), "{}", ran.stderr);
        // `bodies` has the CLI's own transcript, as the CLI wrote it.
        let db = rusqlite::Connection::open(rig.place.path("data/steerage.db")).unwrap();
        db.execute_batch("DELETE FROM bodies; VACUUM").unwrap();
        drop(db);
        for file in rig.place.find(|path| path.to_string_lossy().contains("steerage.db")) {
            assert!(!String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains(CANARY));
        }
    }
}

#[tokio::test]
async fn only_the_listed_tools_are_offered_and_no_settings_are_inherited() {
    let rig = Rig::new().await;
    let hook = json!([{"hooks": [{"type": "command", "command": format!("touch {}", rig.place.path("hooked").display())}]}]);
    let settings = json!({"hooks": {"SessionStart": hook, "UserPromptSubmit": hook}}).to_string();
    rig.place.write("home/.claude/settings.json", &settings);
    rig.place.write("project/.claude/settings.json", &settings);
    rig.place.write("home/.claude/CLAUDE.md", "the host's own notes");
    assert_eq!(run(&mut rig.steerage(&["run", "hi"])).await.stdout, "echo: hi\n");
    let tools = rig.offered_tools();
    assert_eq!(
        tools,
        [
            "AskUserQuestion",
            "Bash",
            "Edit",
            "Glob",
            "Grep",
            "NotebookEdit",
            "Read",
            "WebFetch",
            "WebSearch",
            "Write"
        ]
    );
    assert!(!rig.place.path("hooked").exists() && !rig.last_request().to_string().contains("own notes"));
}

#[tokio::test]
async fn a_write_to_the_config_asks_whatever_is_allowed() {
    let rig = Rig::new().await;
    let config = "[agents.a]\nallow = ['edit', 'shell']\nworkspace = { dir = '.' }";
    let path = rig.place.write("project/steerage.toml", config);
    let write = |path| call("edit", json!({"file_path": path, "content": "changed"}));
    let prompt = call("read", json!({"file_path": path}))
        + &write("steerage.toml")
        + &shell("echo > steerage.toml")
        + &write("other.txt");
    let ran = run(&mut rig.steerage(&["run", &prompt])).await;
    assert!(
        ran.stderr.contains("denied edit: there is no terminal") && ran.stderr.contains("denied shell"),
        "{ran:?}"
    );
    assert_eq!(std::fs::read_to_string(path).unwrap(), config);
    assert!(rig.place.path("project/other.txt").exists());
}

#[tokio::test]
async fn a_data_dir_inside_the_workspace_is_refused() {
    let rig = Rig::new().await;
    rig.place.write("project/steerage.toml", "data_dir = 'state'\n[agents.a]\nworkspace = { dir = '.' }");
    let ran = run(&mut rig.steerage(&["run", "hi"])).await;
    assert!(ran.code == Some(2) && ran.stderr.contains("steerage.toml:3: agents.a.workspace:"), "{ran:?}");
    assert!(rig.model.requests().is_empty() && !rig.place.path("project/state").exists());
}

#[tokio::test]
async fn a_managed_workspace_is_no_part_of_a_repository_around_it() {
    let rig = Rig::new().await;
    rig.place.write(".git/HEAD", "ref: refs/heads/the-hosts-branch\n");
    for dir in [".git/objects", ".git/refs"] {
        std::fs::create_dir(rig.place.path(dir)).unwrap();
    }
    let (_runtime, session) = rig.start(Agent::claude().allow(["shell"])).await;
    assert!(ask(&session, &shell("git branch --show-current")).await.contains("not a git repository"));
    assert!(!rig.last_request().to_string().contains("the-hosts-branch"));
}

#[tokio::test]
async fn a_killed_host_leaves_no_process_and_its_turn_goes_on() {
    let rig = Rig::new().await;
    rig.place.write("project/steerage.toml", "[agents.a]\nallow = ['shell']");
    let command =
        "test -e ran && exit; touch ran; (trap '' TERM; setsid sleep 301 &) >/dev/null 2>&1; sleep 302";
    let host = rig.steerage(&["run", "--session", "s", &(shell(command) + "[[say done]]")]).spawn().unwrap();
    let is_running =
        |wanted: &str| rig.place.processes().iter().any(|process| process.command.starts_with(wanted));
    eventually(|| is_running("sleep 301") && is_running("sleep 302")).await;
    signal(&host, Signal::KILL);
    finish(host).await;
    eventually(|| rig.place.processes().is_empty()).await;

    let next = run(&mut rig.steerage(&["run", "--json", "--session", "s", "[[say next]]"])).await;
    let outputs = Vec::from_iter(next.stdout.lines().filter(|line| line.contains("turn.completed")));
    assert!(outputs.len() == 2 && outputs[0].contains(r#""output":"done""#), "{next:?}");
    assert!(rig.last_request()["messages"].to_string().contains(r#"\"outcome\":\"unknown\""#));
}
