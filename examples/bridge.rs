//! A `claude` that this program starts itself calls a Rust closure, with no runtime.
//!
//! It needs `claude` on the PATH. With `--mock` that talks to a scripted model, and needs no key.

use serde_json::json;
use steerage::{
    ToolBridge, ToolUse,
    testing::{MockModel, Script, Step},
    wire::BridgedTool,
};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let schema =
        json!({"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]});
    let bridge = ToolBridge::create([BridgedTool::new("lookup", "Finds an order", schema)]).await?;
    let record =
        bridge.arm(async |call: ToolUse| Ok(format!("Order {} has shipped.", call.input["order"])), 10);

    let mut claude = tokio::process::Command::new("claude");
    claude.args([
        "-p",
        "Where is order 7?",
        "--tools",
        "",
        "--allowedTools",
        "mcp__host",
        "--strict-mcp-config",
    ]);
    claude.arg("--mcp-config").arg(bridge.mcp_config_path()).stdin(std::process::Stdio::null());
    let model =
        MockModel::start(Script::new().on("order 7", [Step::call("lookup", json!({"order": 7}))])).await?;
    if std::env::args().any(|arg| arg == "--mock") {
        claude.envs([("ANTHROPIC_BASE_URL", model.url()), ("ANTHROPIC_API_KEY", "a-dummy-key")]);
    }
    let status = claude.status().await?;
    bridge.close().await;

    println!("{:#}", json!({"uses": record.tool_uses(), "results": record.tool_results()}));
    if status.success() { Ok(()) } else { Err(format!("claude failed: {status}").into()) }
}
