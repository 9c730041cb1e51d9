//! `steerage serve` and the commands that are its clients.

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Child,
};

use crate::common::{
    http::*,
    process::{finish, run, signal},
    *,
};

const CONFIG: &str =
    "data_dir = \"../data\"\nlisten = \"127.0.0.1:0\"\n[agents.default]\nharness = \"fake\"\n";

pub(crate) fn project(more: &str) -> Place {
    let place = Place::new();
    place.write("project/steerage.toml", CONFIG.to_owned() + more);
    place
}

pub(crate) async fn serve(place: &Place, flags: &[&str]) -> (Child, Api) {
    let (child, api) = launch(place.steerage(&["serve"]).args(flags)).await;
    (child, api.with_token(Some(std::fs::read_to_string(place.path("data/token")).unwrap().trim())))
}

pub(crate) async fn says(place: &Place, args: &[&str]) -> String {
    let ran = place.run(args).await;
    assert_eq!(ran.code, Some(0), "{args:?}: {ran:?}");
    ran.stdout
}

pub(crate) async fn refuses(place: &Place, args: &[&str], expected: &str) {
    let ran = place.run(args).await;
    assert!(ran.code == Some(2) && ran.stderr.contains(expected), "{args:?}: {ran:?}");
}

#[tokio::test]
async fn an_operator_finds_out_why_a_session_is_stuck_and_frees_it() {
    let (place, id) = (project(""), "slack/C1 é");
    let (_server, api) = serve(&place, &[]).await;
    assert_eq!(says(&place, &["send", id, "--id", "m", &shell("make\u{1b}[2J")]).await, "m\n");
    api.first("slack%2FC1%20é", "session.requiresAction").await;
    let listed: Value = serde_json::from_str(&says(&place, &["approve", "--json"]).await).unwrap();
    let request = listed["approvals"][0]["id"].as_str().unwrap();
    let shown = says(&place, &["show", id]).await;
    assert!(
        shown.starts_with(&format!("{id} is requires_action: it waits for approval of shell as {request}")),
        "{shown}"
    );
    assert!(shown.contains("make") && !shown.contains('\u{1b}'));
    assert!(
        says(&place, &["ls", "--status", "requires_action"]).await.lines().nth(1).unwrap().starts_with(id)
    );
    assert!(says(&place, &["tree"]).await.contains("supervisor"));
    assert_eq!(says(&place, &["approve", request]).await, "approved\n");
    refuses(&place, &["deny", request], "no longer pending").await;
    assert_eq!(says(&place, &["send", id, "hi", "--wait"]).await, "echo: hi\n");
    assert_eq!(place.run(&["send", id, "[[status 500]]", "--wait"]).await.code, Some(1));
    assert!(says(&place, &["tail", id, "--no-follow"]).await.contains("> hi\necho: hi\n"));
    assert_eq!(says(&place, &["tail", "--no-follow", "--types", "turn.failed"]).await.lines().count(), 1);
    assert!(says(&place, &["usage"]).await.lines().nth(1).unwrap().starts_with("default"));

    for (command, expected) in
        [("interrupt", "no turn is in flight\n"), ("pause", "paused\n"), ("resume", "resumed\n")]
    {
        assert_eq!(says(&place, &[command, id]).await, expected);
    }
    assert_eq!(says(&place, &["cancel", id, "--json"]).await, "{\"changed\":false}\n");
    assert_eq!(says(&place, &["rm", id]).await, "erased\n");
    refuses(&place, &["show", id], "there is no session").await;
    refuses(&place, &["rm", ".."], "is `.` or `..`").await;

    let asked = api.send("q", &call("question", json!({"questions": [{"question": "Which?"}]}))).await;
    let question = api.first("q", "session.humanInput.requested").await["request"]["id"].take();
    assert!(says(&place, &["answer"]).await.contains("Which?"));
    says(&place, &["answer", question.as_str().unwrap(), "This one"]).await;
    assert!(api.outcome(&asked).await["output"].as_str().unwrap().contains("This one"));
}

#[tokio::test]
async fn run_and_chat_go_through_the_server_and_deny_only_what_their_own_turn_asks() {
    let place = project("");
    let (_server, api) = serve(&place, &[]).await;
    api.send("s", &shell("theirs")).await;
    let theirs = api.first("s", "session.requiresAction").await["approvals"][0]["id"].take();
    let mut child =
        place.steerage(&["run", "--session", "s", &(shell("ours") + "[[say done]]")]).spawn().unwrap();
    let mut notes = BufReader::new(child.stderr.as_mut().unwrap()).lines();
    assert!(soon(notes.next_line()).await.unwrap().unwrap().contains("an earlier turn waits"));
    api.ok(&format!("POST /v1/approvals/{}", theirs.as_str().unwrap()), json!({"allow": true})).await;
    let ran = finish(child).await;
    assert!(ran.stdout == "done\n" && ran.stderr.contains("denied shell"), "{ran:?}");

    let lines = std::fs::File::open(place.write("lines", "one\n\ntwo\n")).unwrap();
    assert_eq!(
        run(place.steerage(&["chat", "--session", "c"]).stdin(lines)).await.stdout,
        "echo: one\necho: two\n"
    );
    assert_eq!(api.get("/v1/sessions/c/messages").await["messages"][1]["output"], "echo: two");
}

#[tokio::test]
async fn a_killed_server_loses_nothing_and_its_clients_carry_on() {
    let place = project("");
    let (mut server, api) = serve(&place, &[]).await;
    let mut tail = place.steerage(&["tail", "s", "--json"]).spawn().unwrap();
    let mut lines = BufReader::new(tail.stdout.take().unwrap()).lines();
    let waiting = place.steerage(&["send", "s", "[[once hang]][[say at last]]", "--wait"]).spawn().unwrap();
    api.first("s", "turn.started").await;
    let queued = api.send("s", "[[say second]]").await;
    let mut seen = vec![soon(lines.next_line()).await.unwrap().unwrap()];
    server.kill().await.unwrap();
    refuses(&place, &["ls"], "no server owns").await;

    let (_server, api) = serve(&place, &[]).await;
    api.ok("POST /v1/sessions/s/interrupt", json!({})).await;
    assert_ne!(finish(waiting).await.code, Some(2));
    api.outcome(&queued).await;
    let last = api.get("/v1/sessions/s").await["lastSequence"].as_u64().unwrap();
    let sequence = |line: &String| serde_json::from_str::<Value>(line).unwrap()["sequence"].as_u64();
    while seen.last().and_then(sequence) != Some(last) {
        seen.push(soon(lines.next_line()).await.unwrap().unwrap());
    }
    assert!(seen.iter().filter_map(sequence).eq(1..=last));
}

#[tokio::test]
async fn serve_keeps_its_token_private_logs_json_and_stops_on_sigterm() {
    use std::os::unix::fs::PermissionsExt;

    let place = project("");
    let (server, api) = serve(&place, &["--log-format", "json"]).await;
    assert_eq!(std::fs::metadata(place.path("data/token")).unwrap().permissions().mode() & 0o777, 0o600);
    refuses(&place, &["serve"], "is in use by the server at").await;
    refuses(&place, &["ls", "--url", &api.url], "set STEERAGE_TOKEN").await;
    let token = api.token.as_deref().unwrap();
    assert_eq!(
        run(place.steerage(&["ls", "--url", &api.url]).env("STEERAGE_TOKEN", token)).await.code,
        Some(0)
    );
    assert_eq!(
        api.ask("s", &format!("{}[[say {token}]]", call("read", json!({"file_path": "x"})))).await,
        "[redacted]"
    );
    signal(&server, Signal::TERM);
    let ran = finish(server).await;
    let lines = Vec::from_iter(ran.stderr.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let span =
        |name| lines.iter().find(|line| line["span"]["name"] == name).unwrap_or_else(|| panic!("{ran:?}"));
    assert_eq!([&span("turn")["span"]["outcome"], &span("tool_call")["span"]["session"]], ["completed", "s"]);
    assert!(ran.code == Some(0) && !ran.stderr.contains(token));
}

#[tokio::test]
async fn a_bad_tool_or_address_in_the_config_is_refused_at_its_line() {
    for (more, expected) in [
        ("tools = [\"x\"]\n", "steerage.toml:5: agents.default.tools: there is no table [tools.x]"),
        ("[tools.x]\nurl = \"localhost:9\"\n", "steerage.toml:6: tools.x.url: it is no URL"),
        (
            "[tools.x]\nurl = \"http://localhost/\"\nsecret_env = \"S\"\n",
            "steerage.toml:7: tools.x.secret_env: the variable S is not set",
        ),
        ("[tools.x]\nurl = \"http://localhost/\"\nsecret_env = \"HOME\"\n", "is not Base64"),
        ("[tools.x]\nurl = \"http://localhost/\"\nschema_file = \"none\"\n", "cannot read none"),
    ] {
        refuses(&project(more), &["serve"], expected).await;
    }
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    refuses(
        &project(""),
        &["serve", "--listen", &taken.local_addr().unwrap().to_string()],
        "cannot listen on",
    )
    .await;
}

#[tokio::test]
async fn init_writes_a_config_that_doctor_reads_and_never_overwrites_one() {
    let place = Place::new();
    says(&place, &["init"]).await;
    refuses(&place, &["init"], "exists already").await;
    let ran = run(place.steerage(&["doctor", "--json"]).env("PATH", "")).await;
    let findings = serde_json::from_str::<Value>(&ran.stdout).unwrap()["findings"].take();
    assert_eq!(
        (ran.code, &findings[0]["health"], &findings[1]["health"]),
        (Some(1), &json!("ok"), &json!("broken"))
    );
    assert!(
        findings[1]["text"].as_str().unwrap().contains("install it") && !place.path("project/state").exists()
    );
    assert!(says(&place, &["completions", "bash"]).await.contains("approve"));
}

#[tokio::test]
async fn doctor_reads_the_whole_store_even_under_a_server_and_names_what_is_damaged() {
    let place = project("");
    let (mut server, api) = serve(&place, &[]).await;
    for session in ["gap", "state", "whole"] {
        api.ask(session, "hi").await;
    }
    let report = says(&place, &["doctor"]).await;
    assert!(report.contains("3 sessions") && report.contains("takes the token"), "{report}");
    server.kill().await.unwrap();
    let damage = "DELETE FROM events WHERE session = 1 AND sequence = 3; UPDATE sessions SET state = '{' WHERE id = 'state'";
    rusqlite::Connection::open(place.path("data/steerage.db")).unwrap().execute_batch(damage).unwrap();
    let ran = place.run(&["doctor"]).await;
    let broken = Vec::from_iter(ran.stdout.lines().filter(|line| line.starts_with("broken")));
    assert!(ran.code == Some(1) && broken.len() == 2, "{ran:?}");
    assert!(
        broken[0].contains("\"gap\" is damaged: event 3") && broken[1].contains("\"state\" is damaged"),
        "{ran:?}"
    );
}

#[cfg(feature = "otlp")]
#[tokio::test]
async fn spans_go_to_an_otlp_collector_without_any_text() {
    let (place, listener) = (project(""), tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (endpoint, (sender, mut batches)) =
        (format!("http://{}", listener.local_addr().unwrap()), tokio::sync::mpsc::channel(8));
    let collect =
        axum::routing::post(async move |batch: axum::body::Bytes| sender.send(batch).await.unwrap());
    let collecting = axum::serve(listener, axum::Router::new().route("/v1/traces", collect)).into_future();
    let _collector = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(collecting));
    let variables = [("OTEL_EXPORTER_OTLP_ENDPOINT", &*endpoint), ("STEERAGE_TOKEN", TOKEN)];
    let (server, api) = launch(place.steerage(&["serve"]).envs(variables)).await;
    api.ask("traced", &call("read", json!({"file_path": "private"}))).await;
    signal(&server, Signal::TERM);
    assert_eq!(finish(server).await.code, Some(0));
    let spans = String::from_iter(std::iter::from_fn(|| {
        Some(String::from_utf8_lossy(&batches.try_recv().ok()?).into_owned())
    }));
    assert!(
        ["tool_call", "traced", "completed"].iter().all(|word| spans.contains(word))
            && !spans.contains("private")
    );
}

#[tokio::test]
async fn through_a_server_ctrl_c_cancels_only_its_own_message_and_no_wait_outlasts_a_pause() {
    let place = project("");
    let (_server, api) = serve(&place, &[]).await;
    let theirs = [api.send("s", "[[hang]]").await, api.send("s", "queued").await];
    api.first("s", "turn.started").await;
    for session in ["s", "own"] {
        let mut child = place.steerage(&["run", "--json", "--session", session, "[[hang]]"]).spawn().unwrap();
        soon(BufReader::new(child.stdout.as_mut().unwrap()).lines().next_line()).await.unwrap();
        api.first(session, "turn.started").await;
        signal(&child, Signal::INT);
        assert_eq!(finish(child).await.code, Some(130));
    }
    assert_eq!(api.first("own", "turn.cancelled").await["reason"], "interrupted");
    assert_eq!(
        [&api.get(&theirs[0]).await["state"], &api.get(&theirs[1]).await["state"]],
        ["running", "queued"]
    );
    says(&place, &["pause", "own"]).await;
    refuses(&place, &["send", "own", "hi", "--wait"], "is paused").await;
}
