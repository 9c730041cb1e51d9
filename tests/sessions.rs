//! A session as a whole: its budget, its settings, its share of the pool, and its end.

mod common;

use serde_json::json;
use steerage::{Agent, Error, FailureCode, Overrides, Status};

use self::common::{process::BINARY, *};

/// The fake costs this much for each request to its model.
const REQUEST_USD: f64 = 0.001;

#[tokio::test]
async fn a_spent_budget_pauses_the_session_and_raising_it_resumes_the_queue() {
    let place = Place::new();
    let (_runtime, session) = place.start(fake().allow(["shell"]).budget_usd(2.5 * REQUEST_USD)).await;
    ask(&session, "one request").await;
    let (cut, kept) = (send(&session, &shell("x").repeat(9)).await, send(&session, "[[say kept]]").await);
    assert_eq!(failure(&cut).await.code, FailureCode::BudgetExhausted);
    let info = session.info().await.unwrap().unwrap();
    assert!(info.status == Status::Paused && info.status_reason.unwrap().contains("budget_usd"));
    assert!((info.cost_usd.unwrap() - 3.0 * REQUEST_USD).abs() < 1e-9);
    assert!(!session.resume().await.unwrap());

    session.set_budget_usd(3.5 * REQUEST_USD).await.unwrap();
    assert_eq!(output(&kept).await, "kept");
    assert_eq!(session.info().await.unwrap().unwrap().status, Status::Paused);
    assert_eq!(session.set_budget_usd(f64::NAN).await.unwrap_err().code(), "invalid_config");
    checked_log(&session).await;
}

#[tokio::test]
async fn the_ledger_only_rises_across_processes_and_a_larger_budget_in_the_config_resumes() {
    let place = Place::new();
    let (runtime, session) = place.start(fake().budget_usd(3.0 * REQUEST_USD)).await;
    for text in ["a", "b", "[[once exit 1]][[say c]]"] {
        ask(&session, text).await;
    }
    session.send("[[say d]]").id("d").await.unwrap();
    runtime.shutdown().await.unwrap();
    let (_runtime, session) = place.start(fake().budget_usd(1.0)).await;
    next_of(&mut session.events(0), "session.control.resumed").await;
    output(&session.message("d").await.unwrap().unwrap()).await;
    assert!((session.info().await.unwrap().unwrap().cost_usd.unwrap() - 4.0 * REQUEST_USD).abs() < 1e-9);
}

#[tokio::test]
async fn overrides_reopen_the_process_unless_only_tools_change_and_are_never_shown() {
    let (place, (mut gate, tool)) = (Place::new(), Gate::new());
    let command =
        format!("echo \"$API_TOKEN\" >> starts; echo \"noise $API_TOKEN\"; exec '{BINARY}' fake \"$@\"");
    let (_runtime, session) = place.start(Agent::fake_command(["sh", "-c", &command, "sh"]).tool(tool)).await;
    ask(&session, "before").await;
    let secret = || Overrides::new().env("API_TOKEN", "s3cret-value");
    session.configure(secret()).await.unwrap();
    assert_eq!(ask(&session, "[[recall]]").await, r#"["before","[[recall]]"]"#);
    session.configure(secret().tools([""; 0])).await.unwrap();
    assert!(ask(&session, GATE).await.contains("no tool named") && !gate.was_called());

    assert_eq!(
        std::fs::read_to_string(&place.find(|path| path.ends_with("starts"))[0]).unwrap(),
        "\ns3cret-value\n"
    );
    assert_eq!(
        payloads(&session, "session.configured").await,
        [json!({"changed": ["env"]}), json!({"changed": ["tools"]})]
    );
    assert!(!json!(log(&session).await).to_string().contains("s3cret"));
    for bad in
        [Overrides::new().tools(["absent"]), Overrides::new().effort("huge"), Overrides::new().env("A=B", "")]
    {
        assert_eq!(session.configure(bad).await.unwrap_err().code(), "invalid_config");
    }
}

#[tokio::test]
async fn a_secret_in_a_message_reaches_the_model_but_no_reader_and_metadata_is_untouched() {
    let place = Place::new();
    let script =
        steerage::testing::Script::new().on("s3cret-value", [steerage::testing::Step::say("got it whole")]);
    let agent = Agent::fake(script).env("API_TOKEN", "s3cret-value");
    let (runtime, session) = place.start(agent.clone()).await;
    session.pause().await.unwrap();
    session.send("use s3cret-value").id("m").metadata("s3cret-value").await.unwrap();
    runtime.shutdown().await.unwrap();

    let (_runtime, session) = place.start(agent).await;
    session.resume().await.unwrap();
    let message = session.send("use s3cret-value").id("m").metadata("s3cret-value").await.unwrap();
    let reply = soon(message.reply()).await.unwrap();
    assert_eq!((reply.output.as_str(), reply.metadata), ("got it whole", json!("s3cret-value")));
    assert_eq!(payloads(&session, "message.accepted").await[0]["text"], "use [redacted]");
}

#[tokio::test]
async fn labels_are_kept_and_bounded() {
    let place = Place::new();
    let (_runtime, session) = place.start(fake()).await;
    session.set_labels([("tenant", "acme")]).await.unwrap();
    assert_eq!(
        session.set_labels((0..33).map(|nth| (nth.to_string(), ""))).await.unwrap_err().code(),
        "invalid_config"
    );
    assert_eq!(json!(session.info().await.unwrap().unwrap().labels), json!({"tenant": "acme"}));
}

#[tokio::test]
async fn a_reseed_starts_a_new_transcript_from_the_log_and_says_what_was_stopped() {
    let place = Place::new();
    let (_runtime, session) = place.start(fake()).await;
    ask(&session, "my name is Ada").await;
    let stopped = send(&session, "[[say dropping the table]][[hang]]").await;
    after(&session, &stopped, "agent.message.completed").await;
    session.interrupt().await.unwrap();
    assert!(session.reseed().await.unwrap());
    let given: Vec<String> = serde_json::from_str(&ask(&session, "[[recall]]").await).unwrap();
    assert!(
        given.len() == 2
            && given[0].contains(r#"{"user":"my name is Ada"}"#)
            && given[0].contains("stopped the work"),
        "{given:?}"
    );
    assert_eq!(payloads(&session, "session.reseeded").await.len(), 1);
}

#[tokio::test]
async fn erasing_ends_the_work_and_leaves_nothing_but_the_sequence() {
    let place = Place::new();
    let (runtime, session) = place.start(Agent::fake_command([BINARY, "fake"])).await;
    let mut old_reader = session.events(0);
    ask(&runtime.session("other").unwrap(), "untouched").await;
    let done = session.send("private-matter").id("m").await.unwrap();
    output(&done).await;
    let running = send(&session, &shell("private-matter")).await;
    let last = after(&session, &running, "session.requiresAction").await.sequence;

    // The send is behind the erasure in the mailbox, and so belongs to the new session.
    let ((), again) =
        tokio::try_join!(session.erase(), session.send("[[recall]]").id("m").into_future()).unwrap();
    assert!(!again.is_repeat() && Some(again.sequence()) > last);
    assert_eq!(output(&again).await, r#"["[[recall]]"]"#);
    assert_eq!(
        (soon(done.reply()).await.unwrap_err(), runtime.approvals().await.unwrap()),
        (Error::Erased, vec![])
    );
    assert_eq!(soon(old_reader.next()).await.unwrap().unwrap().sequence, Some(again.sequence()));
    checked_log(&session).await;

    session.erase().await.unwrap();
    assert_eq!((session.info().await.unwrap(), log(&session).await), (None, vec![]));
    runtime.shutdown().await.unwrap();
    let holding =
        |text| place.find(|path| String::from_utf8_lossy(&std::fs::read(path).unwrap()).contains(text)).len();
    assert_eq!((holding("private-matter"), holding("untouched")), (0, 2));
}

#[tokio::test]
async fn retention_erases_idle_sessions_and_never_one_with_work() {
    let place = Place::new();
    let (runtime, idle) = start(
        place
            .builder()
            .retention(millis(1_000))
            .agent("a", fake().idle_timeout(millis(0)).budget_usd(REQUEST_USD)),
    )
    .await;
    let paused = runtime.session("paused").unwrap();
    paused.pause().await.unwrap();
    send(&paused, "kept").await;
    ask(&idle, "hi").await;
    soon(async {
        while idle.info().await.unwrap().is_some() {
            tokio::time::sleep(millis(20)).await;
        }
    })
    .await;
    assert_eq!(payloads(&paused, "message.accepted").await.len(), 1);
    assert!(place.find(|path| path.starts_with(place.path("data/sessions"))).is_empty());
}

#[tokio::test]
async fn a_session_with_endless_work_does_not_starve_another() {
    let place = Place::new();
    let (runtime, busy) = start(place.builder().max_active(1).agent("a", fake())).await;
    let backlog =
        futures::future::try_join_all((0..900).map(|_| busy.send("[[sleep 50]][[say x]]").into_future()))
            .await
            .unwrap();
    assert_eq!(ask(&runtime.session("other").unwrap(), "hi").await, "echo: hi");
    assert_eq!(backlog[899].state().await.unwrap(), steerage::MessageState::Queued);
}

#[tokio::test]
async fn a_new_session_takes_over_a_spare_and_keeps_its_directory() {
    let (place, (mut gate, tool)) = (Place::new(), Gate::new());
    let command = format!("echo $$ >> pids; exec '{BINARY}' fake \"$@\"");
    let agent = Agent::fake_command(["sh", "-c", &command, "sh"]).tool(tool);
    let (runtime, session) = place.start(agent.clone().spares(1)).await;
    let starts = || {
        Vec::from_iter(
            place
                .find(|path| path.ends_with("pids"))
                .iter()
                .map(|it| std::fs::read_to_string(it).unwrap().lines().count()),
        )
    };
    eventually(|| starts() == [1]).await;
    let message = send(&session, GATE).await;
    gate.pass().await;
    output(&message).await;
    // The session's, and the spare that replaces it.
    eventually(|| starts() == [1, 1]).await;
    runtime.shutdown().await.unwrap();
    assert_eq!(place.processes(), []);

    let (_runtime, session) = place.start(agent).await;
    assert_eq!(ask(&session, "[[recall]]").await, json!([GATE, "[[recall]]"]).to_string());
    assert_eq!(starts(), [2]);
}

#[tokio::test]
async fn a_spare_that_died_is_passed_over() {
    let place = Place::new();
    let command = format!("[ -e first ] || {{ touch first; exit 1; }}; exec '{BINARY}' fake \"$@\"");
    let (runtime, session) = place.start(Agent::fake_command(["sh", "-c", &command, "sh"]).spares(1)).await;
    let keepers =
        || std::fs::File::open(&place.find(|path| path.ends_with("lock"))[0]).unwrap().try_lock().is_err();
    eventually(|| !place.find(|path| path.ends_with("first")).is_empty() && !keepers()).await;
    assert_eq!(ask(&session, "hi").await, "echo: hi");
    runtime.shutdown().await.unwrap();
}

#[tokio::test]
async fn sleep_waits_for_background_tasks_but_not_for_ever() {
    let place = Place::new();
    let agent = fake().background_tasks(true).idle_timeout(millis(10)).turn_timeout(millis(1_500));
    let (runtime, session) = place.start(agent).await;
    for task in ["[[background 200]]", "[[background 600000]]"] {
        ask(&session, task).await;
        asleep(&runtime, &session).await;
    }
    let ended = [json!({"commandId": "task"}), json!({"commandId": "task", "lost": true})];
    assert_eq!(payloads(&session, "session.command.finished").await, ended);
    assert_eq!(payloads(&session, "turn.completed").await[1]["messageIds"], json!([]));
}

#[tokio::test]
async fn damage_to_one_session_is_a_typed_error_for_that_one_alone() {
    let place = Place::new();
    let (runtime, _) = place.start(fake()).await;
    for id in ["state", "log", "whole"] {
        ask(&runtime.session(id).unwrap(), "hi").await;
    }
    runtime.shutdown().await.unwrap();
    let damage = "UPDATE sessions SET state = 'nonsense', wake_at = 0 WHERE id = 'state';
                  DELETE FROM events WHERE sequence = 3 AND session = (SELECT key FROM sessions WHERE id = 'log');
                  INSERT INTO requests VALUES (NULL, 'r', 0, 0, NULL, 'nonsense');";
    rusqlite::Connection::open(place.path("data/steerage.db")).unwrap().execute_batch(damage).unwrap();

    let (runtime, _) = place.start(fake()).await;
    let [state, log, whole] = ["state", "log", "whole"].map(|id| runtime.session(id).unwrap());
    assert!(
        state.send("hi").await.unwrap_err().to_string().contains(r#"state of session "state" is damaged"#)
    );
    assert!(log.history(0, 99).await.unwrap_err().to_string().contains("event 3 is missing"));
    assert_eq!((ask(&whole, "hi").await.as_str(), state.history(0, 1).await.unwrap().len()), ("echo: hi", 1));
    assert_eq!(runtime.approvals().await, Ok(vec![]));
    state.erase().await.unwrap();
    assert_eq!(ask(&state, "[[recall]]").await, r#"["[[recall]]"]"#);
}
