use serde_json::json;
use steerage::{Agent, FailureCode};

use crate::{
    Rig,
    common::{process::run, *},
};

#[tokio::test]
async fn a_second_run_remembers_the_first() {
    let rig = Rig::new().await;
    let first = run(&mut rig.steerage(&["run", "--session", "s", "my name is Ada"])).await;
    assert_eq!((first.code, first.stdout.as_str()), (Some(0), "echo: my name is Ada\n"), "{first:?}");
    let second = run(&mut rig.steerage(&["run", "--session", "s", "[[recall]]"])).await;
    assert_eq!(second.stdout, "[\"my name is Ada\",\"[[recall]]\"]\n", "{second:?}");
    assert_eq!(rig.place.processes(), []);
}

#[tokio::test]
async fn one_process_serves_many_turns_and_each_has_its_own_cost() {
    let rig = Rig::new().await;
    let (_runtime, session) = rig.start(Agent::claude()).await;
    let mut events = session.events(0);
    let message = send(&session, "[[think hm]][[type 20 one two three]]").await;
    assert_eq!(payload(&next_of(&mut events, "agent.thought.completed").await)["text"], "hm");
    assert_eq!(payload(&next_of(&mut events, "agent.message.delta").await)["offset"], 0);
    let first = soon(message.reply()).await.unwrap();
    let agents =
        || Vec::from_iter(rig.place.processes().into_iter().filter(|it| it.command.contains("--print")));
    let before = agents();
    let second = soon(send(&session, "again").await.reply()).await.unwrap();
    assert_eq!(
        (first.output.as_str(), first.usage.input_tokens, first.usage.output_tokens),
        ("one two three", 100, 10)
    );
    assert!(
        first.cost_usd.unwrap() > 0.0 && (first.cost_usd.unwrap() - second.cost_usd.unwrap()).abs() < 1e-9
    );
    assert_eq!((before.len(), agents()), (1, before));
    assert_eq!(payloads(&session, "agent.message.completed").await.len(), 2);
}

#[tokio::test]
async fn a_model_that_hangs_stalls_its_turn_and_the_queue_moves_on() {
    let rig = Rig::new().await;
    let (_runtime, session) = rig.start(Agent::claude().stall_timeout(millis(3_000))).await;
    ask(&session, "before").await;
    let (wedged, behind) = (send(&session, "[[say half]][[hang]]").await, send(&session, "[[recall]]").await);
    assert_eq!(failure(&wedged).await.code, FailureCode::Stalled);
    assert_eq!(output(&behind).await, json!(["before", "[[say half]][[hang]]", "[[recall]]"]).to_string());
    checked_log(&session).await;
}

#[tokio::test]
async fn a_sleeping_session_resumes_its_transcript() {
    let rig = Rig::new().await;
    let (runtime, session) = rig.start(Agent::claude().idle_timeout(millis(1))).await;
    let first = soon(send(&session, "before").await.reply()).await.unwrap();
    eventually(|| runtime.tree().supervisor("s").is_none()).await;
    assert_eq!(rig.place.processes(), []);
    let second = soon(send(&session, "[[recall]]").await.reply()).await.unwrap();
    assert_eq!(second.output, r#"["before","[[recall]]"]"#);
    assert!((first.cost_usd.unwrap() - second.cost_usd.unwrap()).abs() < 1e-9, "{first:?} {second:?}");
}

#[tokio::test]
async fn a_lost_transcript_comes_back_from_the_store_and_a_discarded_one_is_retold() {
    let rig = Rig::new().await;
    let (runtime, session) = rig.start(Agent::claude()).await;
    ask(&session, "my name is Ada").await;
    runtime.shutdown().await.unwrap();
    for transcript in rig.place.find(|path| path.extension().is_some_and(|it| it == "jsonl")) {
        std::fs::remove_file(transcript).unwrap();
    }
    let (_runtime, session) = rig.start(Agent::claude()).await;
    assert_eq!(ask(&session, "who am I?").await, "echo: who am I?");
    assert!(rig.last_request()["messages"].to_string().contains("echo: my name is Ada"));
    assert!(payloads(&session, "session.reseeded").await.is_empty());

    session.reseed().await.unwrap();
    ask(&session, "and now?").await;
    assert!(rig.last_request()["messages"].to_string().contains(r#"{\"user\":\"my name is Ada\"}"#));
    assert_eq!(payloads(&session, "session.reseeded").await.len(), 1);
}

#[tokio::test]
async fn a_refused_key_fails_as_auth_after_one_retry() {
    let rig = Rig::new().await;
    let (_runtime, session) = rig.start(Agent::claude()).await;
    let failure = failure(&send(&session, "[[status 401]]").await).await;
    assert_eq!((failure.code, failure.retryable), (FailureCode::Auth, false));
    assert!(failure.error.contains("ANTHROPIC_API_KEY"), "{failure}");
    assert!(rig.model.requests().len() <= 3);
    assert_eq!(ask(&session, "[[say fine]]").await, "fine");
}

#[tokio::test]
async fn no_credential_fails_as_auth_and_an_existing_login_works() {
    let rig = Rig::new().await;
    let without_key = || {
        let mut command = rig.steerage(&["run", "hi"]);
        command.env_remove("ANTHROPIC_API_KEY");
        command
    };
    let refused = run(&mut without_key()).await;
    assert!(refused.code == Some(1) && refused.stderr.contains("auth: Not logged in"), "{refused:?}");

    let login = json!({"accessToken": "a-dummy-login", "refreshToken": "none", "expiresAt": 4e12, "scopes": ["user:inference"]});
    rig.place.write("home/.claude/.credentials.json", json!({"claudeAiOauth": login}).to_string());
    assert_eq!(run(&mut without_key()).await.stdout, "echo: hi\n");
    assert_eq!(rig.model.requests().pop().unwrap().credential.unwrap(), "Bearer a-dummy-login");

    std::fs::remove_file(rig.place.path("home/.claude/.credentials.json")).unwrap();
    rig.place.write("home/.claude.json", json!({"primaryApiKey": "a-dummy-console-key"}).to_string());
    assert_eq!(run(&mut without_key()).await.stdout, "echo: hi\n");
    assert_eq!(rig.model.requests().pop().unwrap().credential.unwrap(), "a-dummy-console-key");
}

#[tokio::test]
async fn provider_errors_are_typed_and_retries_are_logged() {
    let rig = Rig::new().await;
    let (_runtime, session) = rig.start(Agent::claude()).await;
    assert_eq!(ask(&session, "[[once status 529]][[say through]]").await, "through");
    assert_eq!(payloads(&session, "agent.retry").await, [json!({"attempt": 1, "error": "overloaded (529)"})]);
    let failure = failure(&send(&session, "[[status 400]]").await).await;
    assert_eq!((failure.code, failure.retryable), (FailureCode::Provider, false));
    assert!(failure.error.contains("told to answer 400"), "{failure}");
    assert_eq!(payloads(&session, "agent.message.completed").await.len(), 1);
}
