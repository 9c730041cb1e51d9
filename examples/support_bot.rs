//! A support bot with a Rust tool that needs approval.
//!
//! `cargo run --example support_bot` plays it with a scripted fake, and needs no key.
//! `cargo run --example support_bot -- --claude` uses Claude Code.

use serde::Deserialize;
use serde_json::json;
use steerage::{
    Agent, EventKind, Runtime, Tool, ToolCall,
    schemars::JsonSchema,
    testing::{Script, Step},
};

#[derive(Deserialize, JsonSchema)]
struct Refund {
    /// The order's number.
    order: u32,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let refund = Tool::new("refund", "Refunds an order", async |input: Refund, call: ToolCall| {
        Ok(format!("Refunded order {} to customer {}.", input.order, call.metadata["customer"]))
    });
    let mut agent = Agent::claude()
        .instructions("You are the support bot of a shop. Be brief.")
        .builtin_tools(false)
        .tool(refund)
        .require_approval(["refund"]);
    if !std::env::args().any(|arg| arg == "--claude") {
        let steps = [Step::call("refund", json!({"order": 7})), Step::say("Your refund is on its way.")];
        agent = agent.played_by(Script::new().on("refund", steps));
    }

    let data_dir = tempfile::tempdir()?;
    let runtime = Runtime::builder(data_dir.path()).agent("support", agent).start().await?;
    let session = runtime.session("chat:ada")?;
    let message = session.send("Please refund order 7.").metadata(json!({"customer": 42})).await?;

    let mut events = session.events(message.sequence());
    while let Some(event) = events.next().await {
        match event?.kind {
            EventKind::ApprovalRequested { approvals, .. } => {
                for approval in approvals {
                    println!("approving {} {}", approval.name, approval.input);
                    runtime.approve(&approval.id).await?;
                }
            }
            EventKind::ToolCallFinished { content, .. } => println!("tool: {content}"),
            kind if kind.settles().contains(message.id()) => break,
            _ => {}
        }
    }
    println!("bot: {}", message.reply().await?.output);
    Ok(runtime.shutdown().await?)
}
