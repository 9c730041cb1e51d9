//! Turns steps into a streamed reply of Anthropic's Messages API.

use axum::response::Response;
use serde_json::{Value, json};

use super::reply::{self, Events};
use crate::testing::{Step, script::native_tool_name};

pub(super) fn respond(steps: Vec<Step>, given: Vec<String>, request: &Value) -> Response {
    let (model, offered) = (request["model"].clone(), request["tools"].as_array().into_iter().flatten());
    let is_lowercase = { offered }
        .any(|tool| tool["name"].as_str().is_some_and(|it| it == "bash" || it.starts_with("host_")));
    reply::respond(steps, request, |events, steps| {
        Writer { events, blocks: 0, is_lowercase }.write(steps, given, model)
    })
}

/// A call as the agents make it whose tools have lowercase names, such as opencode.
fn lowercase_call(name: &str, input: &Value) -> (String, Value) {
    match name {
        "shell" => ("bash".into(), json!({"command": input["command"], "description": "As scripted"})),
        "read" => ("read".into(), json!({"filePath": input["file_path"]})),
        "edit" => ("write".into(), json!({"filePath": input["file_path"], "content": input["content"]})),
        _ => (native_tool_name(name).trim_start_matches("mcp__").replacen("__", "_", 1), input.clone()),
    }
}

struct Writer {
    events: Events,
    is_lowercase: bool,
    blocks: usize,
}

impl Writer {
    async fn write(mut self, mut steps: Vec<Step>, given: Vec<String>, model: Value) {
        let tokens = steps.extract_if(.., |step| matches!(step, Step::Tokens(_))).last();
        let tokens = if let Some(Step::Tokens(count)) = tokens { count } else { 100 };
        let usage = json!({"input_tokens": tokens, "output_tokens": 10});
        let id = format!("msg_{:016x}", rand::random::<u64>());
        let message = json!({"id": id, "type": "message", "role": "assistant", "model": model, "content": [], "usage": usage});
        self.events.send("message_start", json!({"message": message})).await;
        // The CLI asks again if a reply has neither a message nor a call.
        if steps.iter().all(|step| matches!(step, Step::Think(_) | Step::Sleep(_) | Step::Hang)) {
            steps.push(Step::say("ok"));
        }
        for step in &steps {
            self.play(step, &given).await;
        }
        let reason = if matches!(steps.last(), Some(Step::Call(..))) { "tool_use" } else { "end_turn" };
        self.events.send("message_delta", json!({"delta": {"stop_reason": reason}, "usage": usage})).await;
        self.events.send("message_stop", json!({})).await;
    }

    async fn play(&mut self, step: &Step, given: &[String]) {
        let kind = if matches!(step, Step::Think(_)) { "thinking" } else { "text" };
        match (step, step.deltas(given)) {
            (Step::Sleep(pause), _) => return tokio::time::sleep(*pause).await,
            (Step::Call(name, input), _) => {
                let id = format!("toolu_{:016x}", rand::random::<u64>());
                let (name, input) = if self.is_lowercase {
                    lowercase_call(name, input)
                } else {
                    (native_tool_name(name), input.clone())
                };
                self.open(json!({"type": "tool_use", "id": id, "name": name, "input": {}})).await;
                self.delta(json!({"type": "input_json_delta", "partial_json": input.to_string()})).await;
            }
            (_, Some((deltas, pause))) => {
                self.open(json!({"type": kind, kind: ""})).await;
                for text in deltas {
                    self.delta(json!({"type": format!("{kind}_delta"), kind: text})).await;
                    if !pause.is_zero() {
                        tokio::time::sleep(pause).await;
                    }
                }
                if kind == "thinking" {
                    self.delta(json!({"type": "signature_delta", "signature": "c2lnbmVk"})).await;
                }
            }
            _ => std::future::pending().await,
        }
        self.events.send("content_block_stop", json!({"index": self.blocks})).await;
        self.blocks += 1;
    }

    async fn open(&self, block: Value) {
        self.events.send("content_block_start", json!({"index": self.blocks, "content_block": block})).await;
    }

    async fn delta(&self, delta: Value) {
        self.events.send("content_block_delta", json!({"index": self.blocks, "delta": delta})).await;
    }
}
