//! What the two APIs share: refusing a request, and streaming an answer.

use std::convert::Infallible;

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response, Sse, sse},
};
use futures::{FutureExt, StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::testing::Step;

#[derive(Clone)]
pub(super) struct Events(mpsc::Sender<sse::Event>);

impl Events {
    pub(super) async fn send(&self, kind: &str, mut event: Value) {
        event["type"] = kind.into();
        let _ = self.0.send(sse::Event::default().event(kind).data(event.to_string())).await;
    }
}

pub(super) fn respond<F: Future<Output = ()> + Send + 'static>(
    steps: Vec<Step>,
    request: &Value,
    write: impl FnOnce(Events, Vec<Step>) -> F,
) -> Response {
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
    let writer = write(Events(events), steps);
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
