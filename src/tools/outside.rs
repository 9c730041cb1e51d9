//! A way into the MCP handler for a client that is no session's agent. Nothing of its calls is logged.

use std::{
    future::{pending, ready},
    sync::Arc,
};

use futures::{FutureExt, future::BoxFuture};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{ArmedTurn, CallLog, McpSession, Toolbox};
use crate::{
    harness::McpDialect,
    protocol::{
        CallId, SessionId, TurnId,
        frame::{Call, CallResult, Grant, Verdict},
    },
    state::Input,
};

/// Answers one JSON-RPC request. Dropping the future cancels its call.
pub(crate) async fn answer_outsider(toolbox: Arc<Toolbox>, request: &Value) -> Option<Value> {
    let ((reply, mut answers), ended) = (mpsc::channel(1), CancellationToken::new());
    let server = McpSession::start(toolbox, McpDialect::DOOR, move |answer| _ = reply.try_send(answer));
    let _cancels = ended.clone().drop_guard();
    let turn = ArmedTurn {
        barrier: None,
        session_id: SessionId::unchecked(""),
        turn_id: TurnId::unchecked(""),
        metadata: Arc::default(),
        labels: Arc::default(),
        span: tracing::Span::current(),
        calls_left: 1.into(),
        ended,
        log: Arc::new(Unlogged),
    };
    server.receive(request, Some(&Arc::new(turn)));
    answers.recv().await
}

struct Unlogged;

impl CallLog for Unlogged {
    fn begin(&self, _: &TurnId, _: Call, _: bool) -> BoxFuture<'static, Verdict> {
        ready(Ok(Grant::default())).boxed()
    }

    fn result_of(&self, _: CallId) -> BoxFuture<'static, Verdict> {
        pending().boxed()
    }

    fn note(&self, _: Input) {}

    fn end(&self, _: CallId, _: CallResult) -> BoxFuture<'static, ()> {
        ready(()).boxed()
    }
}
