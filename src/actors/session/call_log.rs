//! The session as the place where the bridge records calls.

use std::future::pending;

use futures::{FutureExt, future::BoxFuture};
use tokio::sync::oneshot;

use super::Message;
use crate::{
    actors::node::Address,
    protocol::{
        CallId, TurnId,
        frame::{Call, CallResult, Verdict},
    },
    state::Input,
    tools::CallLog,
};

impl CallLog for Address<Message> {
    fn begin(&self, turn_id: &TurnId, call: Call, needs_approval: bool) -> BoxFuture<'static, Verdict> {
        let answer = ask(self, Input::CallBegun { turn_id: turn_id.clone(), call, needs_approval });
        answer.map(|verdict| verdict.unwrap_or_else(|_| Err("The call was not run.".into()))).boxed()
    }

    fn result_of(&self, call_id: CallId) -> BoxFuture<'static, Verdict> {
        let (reply, answer) = oneshot::channel();
        self.send(Message::AwaitResult(call_id, reply));
        // If the session is gone the turn is about to be disarmed, and its successor knows what became of the call.
        async { if let Ok(verdict) = answer.await { verdict } else { pending().await } }.boxed()
    }

    fn note(&self, step: Input) {
        self.send(Message::CallStep(Box::new(step)));
    }

    fn end(&self, call_id: CallId, result: CallResult) -> BoxFuture<'static, ()> {
        ask(self, Input::CallEnded { call_id, result }).map(drop).boxed()
    }
}

fn ask(session: &Address<Message>, input: Input) -> oneshot::Receiver<Verdict> {
    let (reply, answer) = oneshot::channel();
    session.send(Message::Call(Box::new(input), reply));
    answer
}
