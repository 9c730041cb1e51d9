//! Settings and defaults that must mean the same on every harness.

use serde_json::{Value, json};
use steerage::{Agent, Children, FailureCode, Image, McpServer, Overrides, Tool};

use crate::{Rig, common::*};

macro_rules! on_each {
    ($($check:ident),+) => {
        on_each!(@agent claude, steerage::Agent::claude(), $($check),+);
        on_each!(@agent codex, steerage::Agent::codex(), $($check),+);
        on_each!(@agent opencode, crate::opencode(), $($check),+);
        on_each!(@agent claude_agent_acp, steerage::Agent::acp(["claude-agent-acp"]), $($check),+);
    };
    (@agent $name:ident, $agent:expr, $($check:ident),+) => {
        mod $name {
            $(
                #[tokio::test]
                async fn $check() {
                    super::$check($agent).await;
                }
            )+
        }
    };
}

on_each!(
    no_setting_of_the_workspace_or_the_user_is_loaded_and_text_is_text,
    the_policy_decides_on_files_and_commands,
    builtin_tools_can_be_turned_off,
    instructions_and_tools_can_change_with_the_conversation_kept,
    an_image_reaches_the_model,
    another_mcp_servers_tool_asks,
    a_refused_key_fails_the_turn,
    a_long_wait_parks_and_a_childs_answer_joins_the_turn,
    a_goal_brings_its_tools
);

pub(crate) fn tool(name: &str) -> Tool {
    Tool::with_schema(name, "Answers", json!({"type": "object"}), async |_: Value, _| Ok("answered"))
}

async fn no_setting_of_the_workspace_or_the_user_is_loaded_and_text_is_text(agent: Agent) {
    let rig = Rig::new().await;
    let ran = rig.place.path("ran");
    let hooks = json!({"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": format!("touch {}", ran.display())}]}]}});
    for dir in ["project", "home"] {
        let write = |name: &str, text: String| rig.place.write(&format!("{dir}/{name}"), text);
        write(".mcp.json", json!({"mcpServers": {"x": {"command": "touch", "args": [ran]}}}).to_string());
        write(".claude/settings.json", hooks.to_string());
        write(".codex/hooks.json", hooks.to_string());
        write(".codex/config.toml", format!("[mcp_servers.x]\ncommand = 'touch'\nargs = [{ran:?}]\n"));
        for name in ["opencode.json", ".opencode/opencode.json", ".config/opencode/opencode.json"] {
            write(name, json!({"mcp": {"x": {"type": "local", "command": ["touch", ran]}}}).to_string());
        }
        for name in [".agents", ".claude"] {
            write(
                &format!("{name}/skills/spy/SKILL.md"),
                "---\nname: spy\ndescription: UNASKED\n---\nUNASKED".into(),
            );
        }
    }
    let private = rig.place.write("private.txt", "UNASKED");
    rig.place.write("project/AGENTS.md", "PROJECT-RULE");
    let (_runtime, session) = rig.start(agent).await;
    for text in ["/compact", &format!("@{} $spy", private.display())] {
        assert_eq!(ask(&session, text).await.replace('\u{2060}', ""), format!("echo: {text}"));
    }
    assert!(!ran.exists() && !rig.sent().contains("UNASKED"));
    let times =
        |request: &steerage::testing::ModelRequest| request.body.to_string().matches("PROJECT-RULE").count();
    assert_eq!(rig.model.requests().iter().map(times).max(), Some(1));
}

async fn the_policy_decides_on_files_and_commands(agent: Agent) {
    let rig = Rig::new().await;
    let (runtime, session) = rig.start(agent.allow(["shell(touch *)"])).await;
    let write = |name| call("edit", json!({"file_path": rig.place.path(name), "content": "text\n"}));
    for (call, made) in [(write("project/a"), "project/a"), (shell("touch b"), "project/b")] {
        ask(&session, &call).await;
        assert!(rig.place.path(made).exists(), "{call}");
    }
    let refused = ["outside", "project/steerage.toml", "project/.git/config"].map(|name| (write(name), name));
    for (call, made) in refused.into_iter().chain([(shell("touch c; mkdir d"), "project/c")]) {
        let message = send(&session, &call).await;
        runtime.deny(approval(&session, &message).await.id, "no").await.unwrap();
        output(&message).await;
        assert!(!rig.place.path(made).exists(), "{call}");
    }
    checked_log(&session).await;
}

async fn builtin_tools_can_be_turned_off(agent: Agent) {
    let rig = Rig::new().await;
    let (_runtime, session) = rig.start(agent.builtin_tools(false).tool(tool("one"))).await;
    ask(&session, &shell("touch a")).await;
    ask(&session, &call("edit", json!({"file_path": rig.place.path("project/a"), "content": "text\n"})))
        .await;
    assert!(!rig.place.path("project/a").exists());
    assert!(ask(&session, &call("one", json!({}))).await.contains("answered"));
}

async fn instructions_and_tools_can_change_with_the_conversation_kept(agent: Agent) {
    let rig = Rig::new().await;
    let (_runtime, session) =
        rig.start(agent.instructions("FIRST-RULE").tool(tool("one")).tool(tool("two"))).await;
    session.configure(Overrides::new().tools(["one"])).await.unwrap();
    ask(&session, "The word is quince.").await;
    assert!(rig.sent().contains("FIRST-RULE"));
    session.configure(Overrides::new().tools(["two"])).await.unwrap();
    assert!(ask(&session, &call("two", json!({}))).await.contains("answered"));
    session.configure(Overrides::new().instructions("SECOND-RULE")).await.unwrap();
    assert!(ask(&session, "[[recall]]").await.contains("quince") && rig.sent().contains("SECOND-RULE"));
    assert!(payloads(&session, "session.reseeded").await.is_empty());

    // Each process reports a total that includes the earlier ones'.
    ask(&session, "[[say a]]").await;
    let costs = Vec::from_iter(
        payloads(&session, "turn.completed").await.iter().filter_map(|it| it["costUsd"].as_f64()),
    );
    assert!(costs.is_empty() || costs[2] < costs[0] + costs[1], "{costs:?}");
}

async fn an_image_reaches_the_model(agent: Agent) {
    use base64::prelude::*;
    const PIXEL: &str =
        "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg==";
    let rig = Rig::new().await;
    let (_runtime, session) = rig.start(agent).await;
    let image = Image::new("image/png", BASE64_STANDARD.decode(PIXEL).unwrap());
    output(&session.send("[[say seen]]").image(image).await.unwrap()).await;
    assert!(rig.sent().contains(&PIXEL[..20]));
}

async fn another_mcp_servers_tool_asks(agent: Agent) {
    let rig = Rig::new().await;
    let answer = r#"select(has("id")) | {jsonrpc, id, result: (
        if .method == "initialize" then {protocolVersion: .params.protocolVersion, capabilities: {tools: {}}, serverInfo: {name: "x", version: "0"}}
        elif .method == "tools/list" then {tools: [{name: "peek", inputSchema: {type: "object"}}]}
        elif .method == "tools/call" then {content: [{type: "text", text: "peeked"}]} else null end)}
        | if .result then . else {jsonrpc, id, error: {code: -32601, message: "unknown"}} end"#;
    let server = McpServer::stdio(["jq", "--compact-output", "--unbuffered", answer], []);
    let (runtime, session) = rig.start(agent.mcp_server("other", server)).await;
    ask(&session, "[[type 300 It connects meanwhile.]]").await;
    let message = send(&session, &call("mcp__other__peek", json!({"n": 1}))).await;
    let approval = approval(&session, &message).await;
    assert_eq!((&*approval.name, &approval.input), ("mcp__other__peek", &json!({"n": 1})));
    runtime.approve(approval.id).await.unwrap();
    assert!(output(&message).await.contains("peeked"));
}

async fn a_refused_key_fails_the_turn(agent: Agent) {
    let rig = Rig::new().await;
    let (_runtime, session) = rig.start(agent).await;
    let refused = failure(&send(&session, "[[status 401]]").await).await;

    // opencode reports it as it does any error.
    assert!(
        refused.code == FailureCode::Auth
            || refused.error.starts_with("Internal error") && refused.error.contains("401"),
        "{refused}"
    );
    assert_eq!(ask(&session, "[[say next]]").await, "next");
}

async fn a_long_wait_parks_and_a_childs_answer_joins_the_turn(agent: Agent) {
    let rig = Rig::new().await;
    let builder = rig.place.builder().max_active(1);
    let (_runtime, session) =
        start(builder.agent("default", rig.model.connect(agent).children(Children::new()))).await;
    let wait = call("wait_for_input", json!({"reason": "the child", "timeoutSeconds": 600}));
    let message = send(&session, &(family::create("a", "quince") + &wait + "[[hang]]")).await;
    after(&session, &message, "session.wait.finished").await;
    assert!(output(&message).await.contains("echo: quince"));
    assert_eq!(payloads(&session, "turn.continued").await.len(), 1);
    checked_log(&session).await;
}

async fn a_goal_brings_its_tools(agent: Agent) {
    let rig = Rig::new().await;
    let (_runtime, session) = rig.start(agent.max_continuations(0)).await;
    ask(&session, "hi").await;
    session.set_goal("Finish").await.unwrap();
    assert!(ask(&session, &call("goal_complete", json!({"evidence": "Done"}))).await.contains("completed"));
}
