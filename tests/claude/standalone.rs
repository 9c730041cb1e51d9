//! The bridge and the wrapper, with no runtime.

use serde_json::{Value, json};
use steerage::{ToolBridge, ToolUse, wire::BridgedTool};

use crate::{
    Rig,
    common::{wrapper::*, *},
};

/// One pixel.
const PNG: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

fn run(rig: &Rig, prompt: &str) -> Value {
    json!({"prompt": prompt, "auth": {"apiKey": "a-dummy-key", "baseUrl": rig.model.url()}, "disableNonessentialTraffic": true})
}

fn types(events: &[Value]) -> String {
    let mut types = Vec::from_iter(events.iter().map(|event| event["type"].as_str().unwrap()));
    types.dedup();
    types.join(" ")
}

#[tokio::test]
async fn a_plain_claude_calls_a_closure_through_the_bridge() {
    let (rig, tool) = (Rig::new().await, BridgedTool::new("double", "Doubles", json!({"type": "object"})));
    let bridge = ToolBridge::create([tool]).await.unwrap();
    let record = bridge.arm(async |call: ToolUse| Ok(json!(call.input["n"].as_u64().unwrap_or(0) * 2)), 10);
    let mut claude = tokio::process::Command::new("claude");
    claude
        .args(["-p", &call("double", json!({"n": 21})), "--mcp-config"])
        .arg(bridge.mcp_config_path())
        .args(["--allowedTools", "mcp__host"]);
    claude
        .env_clear()
        .envs(rig.place.environment())
        .current_dir(rig.place.path("project"))
        .kill_on_drop(true);
    claude.envs([("ANTHROPIC_BASE_URL", rig.model.url()), ("ANTHROPIC_API_KEY", "a-dummy-key")]);
    let printed =
        String::from_utf8(soon(claude.stdin(std::process::Stdio::null()).output()).await.unwrap().stdout)
            .unwrap();
    assert!(printed.starts_with("tool result: 42"), "{printed}");
    let (uses, results) = (json!(record.tool_uses()), json!(record.tool_results()));
    assert_eq!(uses, json!([{"id": uses[0]["id"], "name": "double", "input": {"n": 21}}]));
    assert_eq!(results, json!([{"toolUseId": uses[0]["id"], "content": "42", "isError": false}]));
}

#[tokio::test]
async fn the_wrapper_gives_every_event_in_order_also_for_a_prompt_of_a_megabyte() {
    for padding in [0, 1 << 20] {
        let rig = Rig::new().await;
        let prompt = format!(
            r#"/clear {} [[once status 529]][[think hm]][[type 1 a b c]][[tool look {{"at": 1}}]]"#,
            "x".repeat(padding)
        );
        let mut adapter = Adapter::run(&rig.place, run(&rig, &prompt)).await;
        let mut events = adapter.until("tool_call_request").await;
        assert_eq!(
            events.last().unwrap(),
            &json!({"type": "tool_call_request", "requestId": "0", "tool": "look", "args": {"at": 1}})
        );
        assert!(
            rig.place.processes().iter().all(|process| !process.command.contains("think hm")
                && !process.environment.contains("a-dummy-key"))
        );
        let content = json!([{"type": "text", "text": "seen"}, {"type": "image", "data": PNG, "mimeType": "image/png"}]);
        adapter
            .send(json!({"type": "tool_call_response", "requestId": "0", "results": {"content": content}}))
            .await;
        events.extend(adapter.finish(&rig.place).await);

        assert_eq!(
            types(&events),
            "init retry thought_delta message_delta tool_call_request result shutdown_complete"
        );
        let text = |id: &str| {
            String::from_iter(
                events.iter().filter(|event| event["id"] == id).map(|event| event["delta"].as_str().unwrap()),
            )
        };
        assert_eq!([text("thought-0"), text("message-0")], ["hm", "a b c"]);
        assert_eq!(events.iter().filter(|event| event["isComplete"] == true).count(), 2);
        assert_eq!(
            (&events[0]["tools"], &events[0]["mcpServerErrors"], &events[1]["errorStatus"]),
            (&json!(["mcp__host__look"]), &Value::Null, &json!(529))
        );
        assert_eq!(events[events.len() - 2]["subtype"], "error_max_turns");
        assert!(rig.last_request().to_string().contains(&json!(prompt).to_string()));
    }
}

#[tokio::test]
async fn the_cli_takes_every_option_of_a_run() {
    let rig = Rig::new().await;
    let mut run = run(&rig, "hi");
    let more = json!({
        "allowedTools": [], "appendSystemPrompt": "ADDED", "model": "opus", "fallbackModel": ["sonnet", "haiku"], "addDir": [rig.place.path("home")],
        "maxBudgetUsd": 9, "forwardSubagentText": true, "mcpToolIdleTimeoutMs": 9_000,
        "extraArgs": [{"flag": "--effort", "value": "low"}, {"flag": "--name", "value": "n"}, {"flag": "--betas", "value": ["a"]}, {"flag": "--prompt-suggestions"}],
    });
    run.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let events = Adapter::run(&rig.place, run).await.finish(&rig.place).await;
    assert_eq!(types(&events), "init message_delta result shutdown_complete", "{events:?}");
    assert_eq!(
        (&events[0]["tools"], &events[events.len() - 2]["resultText"]),
        (&json!([]), &json!("echo: hi"))
    );
    assert!(
        rig.model.requests()[0].body["system"].to_string().contains("ADDED")
            && events[0]["model"].to_string().contains("opus")
    );
}

#[tokio::test]
async fn the_wrapper_leaves_no_process_however_it_is_stopped() {
    let rig = Rig::new().await;
    leaves_nothing_however_it_is_stopped(&rig.place, run(&rig, "[[say hm]][[hang]]")).await;
}
