//! Giving a deferred call its result.

use serde_json::Value;

use super::{Runtime, Session};
use crate::{
    protocol::{CallId, Error, MAX_MESSAGE_BYTES, Result, SessionId, Status, frame::CallResult},
    state::Command,
    tools::ToolOutput,
};

impl Runtime {
    /// As [`Session::complete_call`], in whichever session has the call.
    ///
    /// # Errors
    /// Also [`Error::AmbiguousCall`], if several sessions that are at work have had a call with this id.
    pub async fn complete_call(&self, id: impl AsRef<str>, result: Result<Value, String>) -> Result<()> {
        let id: CallId = id.as_ref().parse()?;
        let mut callers = self.callers(&id).await?;
        if callers.is_empty() {
            return Err(Error::UnknownCall(id));
        }
        callers.retain(|(_, status)| *status != Status::Idle);
        match &callers[..] {
            [] => Err(Error::CallSettled(id)),
            [(session, _)] => self.session(session)?.deliver(id, result).await,
            _ => Err(Error::AmbiguousCall(id)),
        }
    }

    async fn callers(&self, id: &CallId) -> Result<Vec<(SessionId, Status)>> {
        self.read(self.hub.store.callers(id).await)
    }
}

impl Session {
    /// Gives a call of a [`deferrable`](crate::Tool::deferrable) tool its output, as text or JSON, or its error.
    /// It returns once that is stored, and a parked turn then goes on.
    ///
    /// # Errors
    /// [`Error::UnknownCall`], [`Error::CallSettled`] or [`Error::MessageTooLarge`].
    pub async fn complete_call(&self, id: impl AsRef<str>, result: Result<Value, String>) -> Result<()> {
        let id: CallId = id.as_ref().parse()?;
        if self.runtime.callers(&id).await?.iter().all(|(session, _)| session != self.id()) {
            return Err(Error::UnknownCall(id));
        }
        self.deliver(id, result).await
    }

    async fn deliver(&self, id: CallId, result: Result<Value, String>) -> Result<()> {
        let result = result.map_or_else(CallResult::error, |output| {
            CallResult::success(ToolOutput::from(output).into_text())
        });
        if result.content.len() > MAX_MESSAGE_BYTES {
            return Err(Error::MessageTooLarge);
        }
        self.act(Command::Complete(id.clone(), result)).await?.then_some(()).ok_or(Error::CallSettled(id))
    }
}
