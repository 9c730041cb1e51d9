//! A small adapter: it starts `steerage wrapper`, gives it one run, and answers its tool calls.
//!
//! It needs `steerage` and `claude` on the PATH. With `--mock` the model is a scripted one, and needs no key.

use std::process::Stdio;

use serde_json::json;
use steerage::{
    testing::{MockModel, Script, Step},
    wire::{Auth, BridgedTool, ContentBlock, RunCommand, ToolResults, WrapperCommand, WrapperEvent},
};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model =
        MockModel::start(Script::new().on("time", [Step::say("I will look."), Step::call("now", json!({}))]))
            .await?;
    let auth = match std::env::args().any(|arg| arg == "--mock") {
        true => Auth {
            api_key: Some("a-dummy-key".into()),
            base_url: Some(model.url().into()),
            ..Auth::default()
        },
        false => Auth { api_key: std::env::var("ANTHROPIC_API_KEY").ok(), ..Auth::default() },
    };
    let run = RunCommand {
        prompt: "What time is it?".into(),
        claude_bin: "claude".into(),
        bridged_tools: vec![BridgedTool::new("now", "Tells the time", json!({"type": "object"}))],
        allowed_tools: vec!["now".into()],
        auth: Some(auth),
        disable_nonessential_traffic: Some(true),
        ..RunCommand::default()
    };

    let mut wrapper = tokio::process::Command::new("steerage")
        .arg("wrapper")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let (mut stdin, stdout) =
        wrapper.stdin.take().zip(wrapper.stdout.take()).ok_or("the wrapper has no pipes")?;
    let mut lines = BufReader::new(stdout).lines();
    while let Some(line) = lines.next_line().await? {
        let command = match serde_json::from_str(&line)? {
            WrapperEvent::Ready => WrapperCommand::Run(run.clone().into()),
            WrapperEvent::ToolCallRequest { request_id, tool, .. } => {
                println!("\n[{tool}]");
                let content = vec![ContentBlock::Text { text: "It is noon.".into() }];
                WrapperCommand::ToolCallResponse {
                    request_id,
                    results: ToolResults { content, is_error: None },
                }
            }
            WrapperEvent::Error { message, .. } => return Err(message.into()),
            WrapperEvent::MessageDelta(piece) => {
                print!("{}", piece.delta);
                continue;
            }
            // After a call, a real adapter adds its result to the prompt, and starts the next wrapper.
            WrapperEvent::Result { subtype, .. } => {
                println!("[{}]", subtype.unwrap_or_default());
                continue;
            }
            _ => continue,
        };
        stdin.write_all(command.encode().as_bytes()).await?;
    }
    Ok(wrapper.wait().await.map(drop)?)
}
