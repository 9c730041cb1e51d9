use serde_json::json;
use steerage::{
    Agent, FailureCode, Overrides, Status,
    testing::{MockModel, Script, Step},
};

use crate::{Rig, common::*};

async fn playing(script: Script) -> Rig {
    Rig { place: Place::new(), model: MockModel::start(script).await.unwrap() }
}

#[tokio::test]
async fn a_deferred_call_parks_its_turn_and_the_model_is_told_the_result_after_a_restart() {
    let (rig, schema) = (Rig::new().await, json!({"type": "object"}));
    let tool = steerage::Tool::with_schema("build", "Builds", schema, async |_: serde_json::Value, _| {
        Ok(steerage::ToolOutput::deferred())
    });
    let agent = Agent::claude().tool(tool.deferrable()).approval_hold(millis(1));
    let (runtime, session) = rig.start(agent.clone()).await;
    let message = send(&session, &call("build", json!({}))).await;
    let deferred = payload(&after(&session, &message, "tool.call.deferred").await);
    asleep(&runtime, &session).await;
    runtime.shutdown().await.unwrap();
    assert_eq!(rig.model.requests().len(), 1);

    let (runtime, session) = rig.start(agent).await;
    runtime
        .complete_call(deferred["callId"].as_str().unwrap(), Ok("build 41 is green".into()))
        .await
        .unwrap();
    assert!(
        output(&session.message(message.id()).await.unwrap().unwrap()).await.contains("build 41 is green")
    );
    checked_log(&session).await;
}

#[tokio::test]
async fn an_approved_shell_call_is_made_again_and_runs_unasked() {
    let input = json!({"command": "echo ran >> runs"});
    let rig =
        playing(Script::new().on("Make it again", [Step::call("shell", input.clone()), Step::say("done")]))
            .await;
    let (runtime, session) = rig.start(Agent::claude().approval_hold(millis(0))).await;
    let message = send(&session, &call("shell", input)).await;
    let approval = approval(&session, &message).await;
    asleep(&runtime, &session).await;
    assert_eq!((rig.place.processes(), rig.model.requests().len()), (vec![], 1));
    runtime.approve(approval.id).await.unwrap();
    assert_eq!(output(&message).await, "done");
    assert_eq!(std::fs::read_to_string(&rig.place.find(|path| path.ends_with("runs"))[0]).unwrap(), "ran\n");
    let told = rig.last_request()["messages"].to_string();
    assert!(
        told.contains("held until a person answers")
            && !told.contains("rejected")
            && told.matches("[[tool").count() == 1,
        "{told}"
    );
    checked_log(&session).await;
}

#[tokio::test]
async fn a_question_is_answered_live_or_after_parking() {
    let options = ["A", "B"].map(|label| json!({"label": label, "description": "an option"}));
    let input = json!({"questions": [{"question": "Which?", "header": "Pick", "multiSelect": false, "options": options}]});
    for hold in [60_000, 0] {
        let rig = Rig::new().await;
        let (runtime, session) = rig.start(Agent::claude().approval_hold(millis(hold))).await;
        let message = send(&session, &call("question", input.clone())).await;
        let question =
            payload(&after(&session, &message, "session.humanInput.requested").await)["request"].take();
        assert_eq!(question["questions"][0]["options"][1]["label"], "B");
        if hold == 0 {
            asleep(&runtime, &session).await;
        }
        runtime.answer(question["id"].as_str().unwrap(), ["the blue one"]).await.unwrap();
        assert!(output(&message).await.contains("the blue one"));
        checked_log(&session).await;
    }
}

#[tokio::test]
async fn a_429_that_names_a_wait_parks_the_turn() {
    let rig = playing(Script::new().on(NOTE, [Step::Recall])).await;
    let (runtime, session) = rig.start(Agent::claude()).await;
    let message = send(&session, "[[limited 4]]").await;
    after(&session, &message, "turn.capacity_waiting").await;
    asleep(&runtime, &session).await;
    assert_eq!(
        (session.info().await.unwrap().unwrap().status, rig.place.processes()),
        (Status::Waiting, vec![])
    );
    assert_eq!(output(&message).await.matches("[[limited 4]]").count(), 1);
}

#[tokio::test]
async fn a_pause_stops_the_agent_and_a_resume_goes_on_with_the_conversation() {
    let rig = playing(Script::new().on(NOTE, [Step::Recall])).await;
    let (runtime, session) = rig.start(Agent::claude()).await;
    let message = send(&session, "[[type 60000 so far]]").await;
    after(&session, &message, "agent.message.delta").await;
    session.pause().await.unwrap();
    asleep(&runtime, &session).await;
    assert_eq!(rig.place.processes(), []);
    session.resume().await.unwrap();
    assert_eq!(output(&message).await.matches("so far").count(), 1);
}

#[tokio::test]
async fn a_budget_lets_a_finished_answer_complete_and_fails_a_cut_one() {
    let rig = Rig::new().await;
    let (_runtime, session) = rig.start(Agent::claude()).await;
    let request_usd = soon(send(&session, "hi").await.reply()).await.unwrap().cost_usd.unwrap();
    session.set_budget_usd(1.5 * request_usd).await.unwrap();
    let whole = soon(send(&session, "[[say whole]]").await.reply()).await.unwrap();
    assert_eq!((whole.output.as_str(), whole.usage.output_tokens), ("whole", 10));
    let cut = send(&session, &shell("pwd").repeat(9)).await;
    assert_eq!(session.info().await.unwrap().unwrap().status, Status::Paused);
    session.set_budget_usd(4.5 * request_usd).await.unwrap();
    assert_eq!(failure(&cut).await.code, FailureCode::BudgetExhausted);
    assert!((session.info().await.unwrap().unwrap().cost_usd.unwrap() / request_usd - 5.0).abs() < 1e-6);
    assert_eq!(rig.model.requests().len(), 5);
}

#[tokio::test]
async fn a_conversation_that_outgrows_the_window_goes_on_and_resumes_after_its_compaction() {
    let rig =
        playing(Script::new().on("TEXT ONLY", [Step::say("<summary>The user is called Ada.</summary>")]))
            .await;
    let (runtime, session) = rig.start(Agent::claude()).await;
    ask(&session, "the oldest words").await;
    ask(&session, "[[tokens 990000]][[say the window is full]]").await;
    assert_eq!(ask(&session, "[[say compacted]]").await, "compacted");
    runtime.shutdown().await.unwrap();

    let (_runtime, session) = rig.start(Agent::claude()).await;
    let recalled = ask(&session, "[[recall]]").await;
    assert!(
        recalled.contains("called Ada")
            && recalled.contains("[[say compacted]]")
            && !recalled.contains("oldest words"),
        "{recalled}"
    );
    assert!(payloads(&session, "session.reseeded").await.is_empty());
    assert_eq!(payloads(&session, "turn.started").await.len(), 4);
}

#[tokio::test]
async fn overrides_hold_from_the_next_turn_and_tools_change_in_the_same_process() {
    let (rig, (mut gate, tool)) = (Rig::new().await, Gate::new());
    let (_runtime, session) =
        rig.start(Agent::claude().builtin_tools(false).instructions("Be terse.").tool(tool)).await;
    ask(&session, "before").await;
    let wordy = || Overrides::new().instructions("Be wordy.").model("claude-sonnet-4-6");
    session.configure(wordy()).await.unwrap();
    assert_eq!(ask(&session, "[[recall]]").await, r#"["before","[[recall]]"]"#);
    assert!(
        rig.last_request()["system"].to_string().contains("Be wordy.")
            && rig.last_request()["model"] == "claude-sonnet-4-6"
    );
    assert_eq!(rig.offered_tools(), ["mcp__host__gate"]);

    let agents =
        || Vec::from_iter(rig.place.processes().into_iter().filter(|it| it.command.contains("--print")));
    let before = agents();
    for _ in 0..10 {
        session.configure(wordy().tools([""; 0])).await.unwrap();
        let refusal = ask(&session, GATE).await;
        assert!(refusal.contains("No such tool") && !gate.was_called(), "{refusal}");
        session.configure(wordy()).await.unwrap();
        let message = send(&session, GATE).await;
        gate.pass().await;
        assert!(output(&message).await.starts_with("tool result: opened"));
    }
    assert_eq!(agents(), before);
}

#[tokio::test]
async fn a_spare_serves_a_new_session_with_its_tools() {
    let (rig, (mut gate, tool)) = (Rig::new().await, Gate::new());
    let (_runtime, session) = rig.start(Agent::claude().tool(tool).spares(1)).await;
    let agents =
        || Vec::from_iter(rig.place.processes().into_iter().filter(|it| it.command.contains("--print")));
    eventually(|| !rig.place.find(|path| path.ends_with(".claude.json")).is_empty()).await;
    let spare = agents().remove(0);
    let message = send(&session, GATE).await;
    gate.pass().await;
    assert_eq!(output(&message).await, "tool result: opened");
    let cwd = std::fs::read_link(format!("/proc/{}/cwd", spare.pid)).unwrap();
    assert_eq!(ask(&session, &shell("pwd")).await, format!("tool result: {}", cwd.display()));
}

#[tokio::test]
async fn a_background_task_outlives_its_turn_and_starts_one_of_its_own() {
    let rig = Rig::new().await;
    let (_runtime, session) =
        rig.start(Agent::claude().background_tasks(true).allow(["shell"]).idle_timeout(millis(1))).await;
    let message = send(
        &session,
        &(call("shell", json!({"command": "sleep 1", "run_in_background": true})) + "[[say started]]"),
    )
    .await;
    assert_eq!(output(&message).await, "started");
    let ended = after(&session, &message, "session.command.finished").await;
    assert_eq!(payload(&ended).get("lost"), None);
    let own = next_of(&mut session.events(ended.sequence.unwrap()), "turn.completed").await;
    assert_eq!(payload(&own)["messageIds"], json!([]));
}

#[tokio::test]
async fn a_lost_background_task_costs_the_next_message_nothing_and_its_output_is_erased() {
    let (rig, (mut gate, tool)) = (Rig::new().await, Gate::new());
    let (runtime, session) =
        rig.start(Agent::claude().background_tasks(true).allow(["shell"]).tool(tool)).await;
    let task = call("shell", json!({"command": "echo task-output; sleep 300", "run_in_background": true}));
    for _ in 0..5 {
        ask(&session, &format!("{task}[[say started]]")).await;
        session.pause().await.unwrap();
        asleep(&runtime, &session).await;
        session.resume().await.unwrap();
        let message = send(&session, &format!("{GATE}[[say with its tools]]")).await;
        gate.pass().await;
        assert_eq!(output(&message).await, "with its tools");
    }
    assert!(!rig.place.find(|path| path.extension().is_some_and(|it| it == "output")).is_empty());
    session.erase().await.unwrap();
    assert!(rig.place.find(|path| path.starts_with(rig.place.path("data/sessions"))).is_empty());
}

#[tokio::test]
async fn a_cap_that_is_set_in_mid_turn_holds_from_the_next_request() {
    let (rig, (mut gate, tool)) = (Rig::new().await, Gate::new());
    let (_runtime, session) = rig.start(Agent::claude().tool(tool)).await;
    send(&session, &(GATE.to_owned() + &shell("pwd").repeat(9))).await;
    let call = gate.reached().await;
    session.set_budget_usd(1e-6).await.unwrap();
    call.send(()).unwrap();
    status_becomes(&session, Status::Paused).await;
    assert_eq!(rig.model.requests().len(), 1);
}
