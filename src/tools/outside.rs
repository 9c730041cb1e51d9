//! A way into the MCP handler for a client that is no session's agent. Nothing of its calls is logged.

use std::{future::ready, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{ArmedTurn, CallLog, McpSession, Toolbox};
use crate::{
    harness::McpDialect,
    protocol::{
        CallId, TurnId,
        frame::{Call, CallResult, Grant, Verdict},
    },
};

/// Answers one JSON-RPC request. Dropping the future cancels its call.
pub(crate) async fn answer_outsider(
    toolbox: Arc<Toolbox>,
    dialect: McpDialect,
    request: &Value,
) -> Option<Value> {
    let ((reply, mut answers), ended) = (mpsc::channel(1), CancellationToken::new());
    let server = McpSession::start(toolbox, dialect, move |answer| _ = reply.try_send(answer));
    let _cancels = ended.clone().drop_guard();
    server.receive(request, Some(&Arc::new(ArmedTurn::apart(Arc::new(Unlogged), 1, ended))));
    answers.recv().await
}

struct Unlogged;

impl CallLog for Unlogged {
    fn begin(&self, _: &TurnId, _: Call, _: bool) -> BoxFuture<'static, Verdict> {
        ready(Ok(Grant::default())).boxed()
    }

    fn end(&self, _: CallId, _: CallResult) -> BoxFuture<'static, ()> {
        ready(()).boxed()
    }
}
