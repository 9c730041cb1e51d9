//! Host tools, policy and approvals through the library, on the in-process fake.

mod common;

use serde::Deserialize;
use serde_json::{Value, json};
use steerage::{Agent, Decision, Error, RequestOutcome, Status, Tool, ToolCall, schemars::JsonSchema};

use self::common::*;

#[derive(Deserialize, JsonSchema)]
struct Division {
    by: u32,
}

fn divide() -> Tool {
    Tool::new("divide", "Divides 12", async |input: Division, _| match input.by {
        7 => Err("7 is unlucky".into()),
        by => Ok(json!(12 / by)),
    })
}

#[tokio::test]
async fn every_way_a_call_can_fail_is_a_result_and_the_turn_goes_on() {
    let (place, (mut gate, slow)) = (Place::new(), Gate::new());
    let (_runtime, session) = place.start(fake().tool(divide()).tool(slow.timeout(millis(20)))).await;
    let cases = [
        (call("divide", json!({"by": 4})), "tool result: 3"),
        (call("divide", json!({"by": 7})), "7 is unlucky"),
        (call("divide", json!({"by": 0})), "The tool panicked: attempt to divide by zero"),
        (call("divide", json!({"by": "two"})), r#"breaks the schema at "/by""#),
        (call("divide", json!({})), r#""by" is a required property"#),
        (call("multiply", json!({})), r#"no tool named "multiply""#),
        (GATE.into(), "did not finish within 20ms. Its outcome is unknown"),
    ];
    for (text, expected) in &cases {
        let reply = ask(&session, text).await;
        assert!(reply.contains(expected), "{reply}");
    }
    assert!(gate.reached().await.is_closed());
    let errors = Vec::from_iter(
        payloads(&session, "tool.call.finished").await.iter().map(|call| call["isError"] == true),
    );
    assert_eq!(errors, [false, true, true, true, true, true, true]);
    checked_log(&session).await;
}

#[tokio::test]
async fn a_tool_knows_its_caller_and_runs_only_once_its_call_is_stored() {
    let (place, (calls, mut called)) = (Place::new(), tokio::sync::mpsc::channel(1));
    let report =
        Tool::with_schema("report", "Reports", json!({"type": "object"}), move |_: Value, call: ToolCall| {
            calls.try_send(call).unwrap();
            std::future::pending::<Result<String, _>>()
        });
    let (_runtime, session) = place.start(fake().tool(report)).await;
    session.send("[[tool report {}]]").metadata(json!({"tenant": 9})).await.unwrap();
    let call = soon(called.recv()).await.unwrap();
    let started = log(&session).await.pop().unwrap();
    assert_eq!(payload(&started), json!({"callId": call.id, "name": "report", "input": {}}));
    assert_eq!(
        (&call.session_id, Some(call.turn_id), &*call.metadata),
        (session.id(), started.turn_id, &json!({"tenant": 9}))
    );
}

#[tokio::test]
async fn the_budget_counts_failed_calls_and_is_new_each_turn() {
    let place = Place::new();
    let (_runtime, session) = place.start(fake().tool(divide()).max_tool_calls(2)).await;
    let (good, bad) = (call("divide", json!({"by": 1})), call("divide", json!({})));
    assert!(ask(&session, &format!("{bad}{good}{good}")).await.contains("budget exhausted"));
    assert_eq!(ask(&session, &good.repeat(2)).await, "tool result: 12");
    assert_eq!(payloads(&session, "tool.call.finished").await.len(), 5);
}

#[tokio::test]
async fn the_end_of_a_turn_cancels_its_calls() {
    let (place, (mut gate, tool)) = (Place::new(), Gate::new());
    let (_runtime, session) = place.start(fake().tool(tool)).await;
    let message = send(&session, GATE).await;
    let mut call = gate.reached().await;
    session.interrupt().await.unwrap();
    soon(call.closed()).await;
    cancellation(&message).await;
    assert_eq!(payloads(&session, "tool.call.finished").await[0]["outcomeUnknown"], true);
}

#[tokio::test]
async fn the_first_answer_to_an_approval_wins() {
    let (place, (mut gate, tool)) = (Place::new(), Gate::new());
    let (runtime, session) = place.start(fake().tool(tool).require_approval(["gate"])).await;
    let message = send(&session, &call("gate", json!({"exact": [1]}))).await;
    let approval = approval(&session, &message).await;
    assert_eq!((approval.name.as_str(), &approval.input), ("gate", &json!({"exact": [1]})));
    assert_eq!(runtime.approvals().await.unwrap(), std::slice::from_ref(&approval));
    assert_eq!(session.info().await.unwrap().unwrap().status, Status::RequiresAction);
    assert!(!gate.was_called());

    assert_eq!(runtime.answer(&approval.id, [""; 0]).await.unwrap_err().code(), "invalid_answer");
    runtime.decide(&approval.id, Decision::allow().by("ada")).await.unwrap();
    let late = runtime.deny(&approval.id, "no").await.unwrap_err();
    assert_eq!(late, Error::RequestSettled(approval.id.clone(), RequestOutcome::Allowed));
    assert_eq!(runtime.approve("other").await.unwrap_err().code(), "unknown_request");
    gate.pass().await;
    assert_eq!(output(&message).await, "tool result: opened");
    assert_eq!(runtime.approvals().await.unwrap(), []);
    let settled = json!({"requestId": approval.id, "outcome": "allowed", "by": "ada", "reason": null});
    assert_eq!(payloads(&session, "request.settled").await, [settled]);
}

#[tokio::test]
async fn waiting_for_approval_is_no_stall_and_no_work_but_has_its_own_limit() {
    let place = Place::new();
    let agent = fake().stall_timeout(millis(700)).turn_timeout(millis(700)).approval_timeout(millis(1_400));
    let (_runtime, session) = place.start(agent).await;
    assert!(ask(&session, &shell("rm -r /")).await.contains("nobody answered in time"));
    assert_eq!(payloads(&session, "request.settled").await[0]["outcome"], "expired");
}

#[tokio::test]
async fn a_secret_is_masked_in_deltas_events_and_approvals() {
    let place = Place::new();
    let leak = steerage::testing::Script::new().on(
        "leak",
        [
            steerage::testing::Step::Type(millis(1), "it is open sesame now".into()),
            steerage::testing::Step::call("shell", json!({"command": "echo open sesame"})),
        ],
    );
    let (runtime, session) = place.start(Agent::fake(leak).env("DOOR_PASSWORD", "open sesame")).await;
    let (mut events, mut seen, mut streamed) = (session.events(0), String::new(), String::new());
    send(&session, "leak").await;
    while !seen.contains("session.requiresAction") {
        let event = soon(events.next()).await.unwrap().unwrap();
        seen += &json!(event).to_string();
        streamed += payload(&event)["delta"].as_str().unwrap_or_default();
    }
    assert!(!seen.contains("sesame") && !streamed.contains("open"), "{seen}");
    assert_eq!(runtime.approvals().await.unwrap()[0].input["command"], "echo [redacted]");
}

#[tokio::test]
async fn a_setting_that_would_do_nothing_is_refused_at_start() {
    let untyped = |name: &str, schema| Tool::with_schema(name, "", schema, async |_: Value, _| Ok(""));
    let cases = [
        (
            fake().allow(["Bash"]),
            r#"allow: "Bash" matches no tool of this agent, which has: shell, read, edit, web"#,
        ),
        (fake().builtin_tools(false).deny(["shell"]), "deny: \"shell\" matches no tool"),
        (fake().deny(["shell(rm *)"]), "only `allow` takes"),
        (fake().require_approval(["mcp__absent__tool"]), "ask: "),
        (fake().tool(divide()).tool(divide()), "is taken"),
        (fake().tool(untyped("shell", json!({"type": "object"}))), "is reserved"),
        (fake().tool(untyped("a b", json!({"type": "object"}))), "no tool name"),
        (fake().tool(untyped("a", json!({"type": "string"}))), "must have the type"),
        (
            fake().tool(untyped("a", json!({"type": "object", "$ref": "file:///etc/passwd"}))),
            "schema is invalid",
        ),
        (fake().effort("huge"), "effort: "),
        (fake().stall_timeout(millis(0)), "stall_timeout: "),
        (fake().workspace("/no/such/directory"), "workspace: cannot use"),
    ];
    for (agent, expected) in cases {
        let error = Place::new().builder().agent("a", agent).start().await.unwrap_err().to_string();
        assert!(error.starts_with("agents.a.") && error.contains(expected), "{error}");
    }
}
