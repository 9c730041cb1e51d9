//! Turns steps into a streamed reply of the Messages API.

use std::convert::Infallible;

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response, Sse, sse},
};
use futures::{FutureExt, StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::testing::{Step, script::native_tool_name};

pub(super) fn respond(steps: Vec<Step>, given: Vec<String>, request: &Value) -> Response {
    for step in &steps {
        match step {
            Step::Status(code) => return refuse(*code, &format!("the mock model was told to answer {code}")),
            Step::Limited(seconds) => {
                return ([("retry-after", seconds.to_string())], refuse(429, "the mock model is limited"))
                    .into_response();
            }
            Step::Call(..) | Step::Sleep(_) | Step::Hang | Step::Tokens(_) => {}
            _ if step.deltas(&[]).is_some() => {}
            _ => return refuse(400, &format!("only the fake agent can play {step:?}")),
        }
    }
    if request["stream"] != true {
        return refuse(400, "the mock model only streams");
    }
    // The writer is polled as part of the body, so it ends when the client goes.
    let (events, mut written) = mpsc::channel(16);
    let writer = Writer { events, blocks: 0 }.write(steps, given, request["model"].clone());
    let body = stream::select(
        writer.into_stream().map(|()| None),
        stream::poll_fn(move |cx| written.poll_recv(cx)).map(Some),
    );
    Sse::new(body.filter_map(async |event| event.map(Ok::<_, Infallible>))).into_response()
}

fn refuse(code: u16, message: &str) -> Response {
    let kind = match code {
        400 => "invalid_request_error",
        401 => "authentication_error",
        403 => "permission_error",
        429 => "rate_limit_error",
        529 => "overloaded_error",
        _ => "api_error",
    };
    let status = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    (status, Json(json!({"type": "error", "error": {"type": kind, "message": message}}))).into_response()
}

struct Writer {
    events: mpsc::Sender<sse::Event>,
    blocks: usize,
}

impl Writer {
    async fn write(mut self, mut steps: Vec<Step>, given: Vec<String>, model: Value) {
        let tokens = steps.extract_if(.., |step| matches!(step, Step::Tokens(_))).last();
        let tokens = if let Some(Step::Tokens(count)) = tokens { count } else { 100 };
        let usage = json!({"input_tokens": tokens, "output_tokens": 10});
        let id = format!("msg_{:016x}", rand::random::<u64>());
        let message = json!({"id": id, "type": "message", "role": "assistant", "model": model, "content": [], "usage": usage});
        self.send("message_start", json!({"message": message})).await;
        // The CLI asks again if a reply has neither a message nor a call.
        if steps.iter().all(|step| matches!(step, Step::Think(_) | Step::Sleep(_) | Step::Hang)) {
            steps.push(Step::say("ok"));
        }
        for step in &steps {
            self.play(step, &given).await;
        }
        let reason = if matches!(steps.last(), Some(Step::Call(..))) { "tool_use" } else { "end_turn" };
        self.send("message_delta", json!({"delta": {"stop_reason": reason}, "usage": usage})).await;
        self.send("message_stop", json!({})).await;
    }

    async fn play(&mut self, step: &Step, given: &[String]) {
        let kind = if matches!(step, Step::Think(_)) { "thinking" } else { "text" };
        match (step, step.deltas(given)) {
            (Step::Sleep(pause), _) => return tokio::time::sleep(*pause).await,
            (Step::Call(name, input), _) => {
                let id = format!("toolu_{:016x}", rand::random::<u64>());
                self.open(json!({"type": "tool_use", "id": id, "name": native_tool_name(name), "input": {}}))
                    .await;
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
        self.send("content_block_stop", json!({"index": self.blocks})).await;
        self.blocks += 1;
    }

    async fn open(&self, block: Value) {
        self.send("content_block_start", json!({"index": self.blocks, "content_block": block})).await;
    }

    async fn delta(&self, delta: Value) {
        self.send("content_block_delta", json!({"index": self.blocks, "delta": delta})).await;
    }

    async fn send(&self, kind: &str, mut event: Value) {
        event["type"] = kind.into();
        let _ = self.events.send(sse::Event::default().event(kind).data(event.to_string())).await;
    }
}
