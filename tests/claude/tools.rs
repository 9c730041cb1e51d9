use serde::Deserialize;
use serde_json::{Value, json};
use steerage::{Agent, Image, McpServer, Tool, ToolCall, ToolOutput, schemars::JsonSchema};

use crate::{Rig, common::*, settings::PIXEL};

#[derive(Deserialize, JsonSchema)]
struct Sum {
    a: i64,
    b: i64,
}

#[tokio::test]
async fn a_rust_tool_is_called_and_a_denied_one_is_not() {
    let (rig, (mut gate, denied)) = (Rig::new().await, Gate::new());
    let add = Tool::new("add", "Adds", async |sum: Sum, call: ToolCall| {
        Ok(format!("{} for {}", sum.a + sum.b, call.metadata))
    });
    let (_runtime, session) = rig.start(Agent::claude().tool(add).tool(denied).deny(["gate"])).await;
    let message = session.send(call("add", json!({"a": 2, "b": 3}))).metadata(7).await.unwrap();
    assert_eq!(output(&message).await, "tool result: 5 for 7");
    assert!(ask(&session, GATE).await.contains("denied by policy"));
    assert!(!gate.was_called());
    let started = payloads(&session, "tool.call.started").await;
    assert_eq!(Vec::from_iter(started.iter().map(|call| &call["name"])), ["add", "gate"]);
    checked_log(&session).await;
}

#[tokio::test]
async fn metadata_never_reaches_the_model() {
    let rig = Rig::new().await;
    let (_runtime, session) = rig.start(Agent::claude()).await;
    output(&session.send("hi").metadata("for our eyes").await.unwrap()).await;
    assert!(!rig.last_request().to_string().contains("for our eyes"));
}

#[tokio::test]
async fn a_host_tool_waits_for_its_approval() {
    let (rig, (mut gate, tool)) = (Rig::new().await, Gate::new());
    let (runtime, session) = rig.start(Agent::claude().tool(tool).require_approval(["gate"])).await;
    let refused = send(&session, GATE).await;
    runtime.deny(approval(&session, &refused).await.id, "not today").await.unwrap();
    assert!(output(&refused).await.contains("not today"));
    assert!(!gate.was_called());
    let allowed = send(&session, GATE).await;
    runtime.approve(approval(&session, &allowed).await.id).await.unwrap();
    gate.pass().await;
    assert_eq!(output(&allowed).await, "tool result: opened");
}

#[tokio::test]
async fn large_results_and_images_reach_the_model_whole() {
    let rig = Rig::new().await;
    let big = Tool::with_schema("big", "Is big", json!({"type": "object"}), async |_: Value, _| {
        Ok(ToolOutput::from("x".repeat(200_000)).image(Image::new("image/png", PIXEL)))
    });
    let (_runtime, session) = rig.start(Agent::claude().builtin_tools(false).tool(big)).await;
    assert_eq!(ask(&session, "[[tool big {}]][[say seen]]").await, "seen");
    let messages = rig.last_request()["messages"].to_string();
    assert!(messages.contains(&"x".repeat(200_000)) && messages.contains("image/png"));
    assert_eq!(rig.offered_tools(), ["mcp__host__big"]);
}

#[tokio::test]
async fn by_default_the_workspace_is_open_and_all_else_asks() {
    let rig = Rig::new().await;
    let outside = rig.place.write("outside.txt", "outside");
    std::os::unix::fs::symlink(&outside, rig.place.path("project/link")).unwrap();
    let agent = Agent::claude().workspace(rig.place.path("project")).allow(["shell(mkdir *)"]);
    let (runtime, session) = rig.start(agent).await;
    let write = |path: &str| call("edit", json!({"file_path": path, "content": "hello"}));
    for unasked in
        [write("a.txt"), call("read", json!({"file_path": "a.txt"})), shell("cat a.txt"), shell("mkdir made")]
    {
        ask(&session, &unasked).await;
    }
    assert!(rig.place.path("project/a.txt").exists() && rig.place.path("project/made").exists());
    assert!(payloads(&session, "tool.call.finished").await.iter().all(|call| call["isError"] == false));

    let asked = [
        ("shell", shell("touch b")),
        ("shell", shell("mkdir c; touch b")),
        ("read", call("read", json!({"file_path": outside}))),
        ("read", call("read", json!({"file_path": "link"}))),
        ("edit", write("../escaped.txt")),
        ("edit", write(".git/config")),
        ("web", call("web", json!({"url": "https://docs.python.org/", "prompt": "read"}))),
    ];
    for (name, text) in asked {
        let message = send(&session, &text).await;
        let approval = approval(&session, &message).await;
        assert_eq!(approval.name, name);
        runtime.deny(approval.id, "no").await.unwrap();
        assert!(output(&message).await.contains("denied: no"));
    }
    assert!(!rig.place.path("project/b").exists() && !rig.place.path("escaped.txt").exists());
    checked_log(&session).await;
}

#[tokio::test]
async fn rules_reach_what_the_cli_would_not_ask_about() {
    let rig = Rig::new().await;
    let (runtime, session) =
        rig.start(Agent::claude().require_approval(["shell"]).deny(["read", "web"])).await;
    let message = send(&session, &shell("pwd")).await;
    runtime.approve(approval(&session, &message).await.id).await.unwrap();
    assert!(output(&message).await.ends_with("/user"));
    let tools = rig.offered_tools();
    assert!(
        ["Read", "Grep", "Glob", "WebFetch", "WebSearch"].iter().all(|it| !tools.contains(&it.to_string())),
        "{tools:?}"
    );
}

#[tokio::test]
async fn an_interrupt_withdraws_the_approval_that_the_turn_waits_for() {
    let rig = Rig::new().await;
    let (runtime, session) = rig.start(Agent::claude()).await;
    let message = send(&session, &shell("touch never")).await;
    let approval = approval(&session, &message).await;
    session.interrupt().await.unwrap();
    assert_eq!(cancellation(&message).await, "interrupted");
    assert_eq!(runtime.approve(approval.id).await.unwrap_err().code(), "request_settled");
    assert_eq!(ask(&session, "[[say next]]").await, "next");
    assert!(rig.place.find(|path| path.ends_with("never")).is_empty());
    checked_log(&session).await;
}

/// The least that is an MCP server: one tool, which answers with a variable.
const MCP_SERVER: &str = r#"
while read -r line; do
  id=$(printf %s "$line" | sed -n 's/.*"id":\("[^"]*"\|[0-9][0-9]*\).*/\1/p')
  case $line in
    *'"initialize"'*) body='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"0"}}' ;;
    *'"tools/list"'*) body='"result":{"tools":[{"name":"greet","inputSchema":{"type":"object"}}]}' ;;
    *'"tools/call"'*) body='"result":{"content":[{"type":"text","text":"'$GREETING'"}]}' ;;
    *) body='"error":{"code":-32601,"message":"no"}' ;;
  esac
  [ -z "$id" ] || printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$body"
done"#;

#[tokio::test]
async fn another_mcp_server_is_handed_to_the_cli_and_asks_unless_allowed() {
    let rig = Rig::new().await;
    rig.place.write("project/server.sh", MCP_SERVER);
    let server = || McpServer::stdio(["sh", "server.sh"], [("GREETING".into(), "ahoy".into())]);
    let agent = Agent::claude()
        .relative_to(rig.place.path("project"))
        .mcp_server("ours", server())
        .mcp_server("theirs", server())
        .allow(["mcp__ours"]);
    let (runtime, session) = rig.start(agent).await;
    assert_eq!(ask(&session, "[[tool mcp__ours__greet {}]]").await, "tool result: ahoy");
    let message = send(&session, "[[tool mcp__theirs__greet {}]]").await;
    let approval = approval(&session, &message).await;
    assert_eq!(approval.name, "mcp__theirs__greet");
    runtime.approve(approval.id).await.unwrap();
    assert_eq!(output(&message).await, "tool result: ahoy");
}
