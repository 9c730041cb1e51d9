//! The handle of an accepted message.

use serde_json::Value;

use super::Session;
use crate::{
    protocol::{Error, EventKind, MessageId, MessageState, Outcome, Reply, Result},
    state::Command,
};

/// A message that is stored, and will get exactly one outcome. Dropping this does not affect it.
#[derive(Debug, Clone)]
pub struct Message {
    pub(super) session: Session,
    pub(super) id: MessageId,
    pub(super) sequence: u64,
    pub(super) is_repeat: bool,
    pub(super) metadata: Value,
}

impl Message {
    /// The id that it was sent with, or the one that it was given.
    pub fn id(&self) -> &MessageId {
        &self.id
    }

    /// The sequence of its `message.accepted` event. All that follows from it comes after.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// Whether the send that gave this found the message already stored.
    pub fn is_repeat(&self) -> bool {
        self.is_repeat
    }

    /// The metadata that it was sent with, or null.
    pub fn metadata(&self) -> &Value {
        &self.metadata
    }

    /// Waits for the agent's answer.
    ///
    /// # Errors
    /// [`Error::Failed`] or [`Error::Cancelled`] for those outcomes; otherwise as for [`outcome`](Self::outcome).
    pub async fn reply(&self) -> Result<Reply> {
        match self.outcome().await? {
            Outcome::Completed(reply) => Ok(reply),
            Outcome::Failed { failure, .. } => Err(Error::Failed(failure)),
            Outcome::Cancelled { reason, .. } => Err(Error::Cancelled(reason)),
        }
    }

    /// Waits for the outcome, whatever it is.
    ///
    /// # Errors
    /// [`Error::ShutDown`] if the runtime stops first. [`Session::message`] finds the message again.
    /// [`Error::Erased`] once its session has been erased.
    pub async fn outcome(&self) -> Result<Outcome> {
        let found = self.session.log().outcome(&self.id, self.sequence).await;
        let runtime = &self.session.runtime;
        let event = runtime
            .read(found)?
            .ok_or_else(|| if runtime.hub.is_closed() { Error::ShutDown } else { Error::Erased })?;
        let metadata = self.metadata.clone();
        Ok(match event.kind.clone() {
            EventKind::TurnCompleted { output, result, usage, cost_usd, .. } => Outcome::Completed(Reply {
                turn_id: event.turn_id.clone(),
                output,
                result,
                usage,
                cost_usd,
                metadata,
            }),
            EventKind::TurnFailed { failure, .. } => Outcome::Failed { failure, metadata },
            EventKind::TurnCancelled { reason, .. }
            | EventKind::TurnSuperseded { reason, .. }
            | EventKind::MessageCancelled { reason, .. } => Outcome::Cancelled { reason, metadata },
            _ => return Err(self.session.log().damage_at(event.sequence.unwrap_or(0)).into()),
        })
    }

    /// Where it stands now.
    pub async fn state(&self) -> Result<MessageState> {
        let Session { runtime, .. } = &self.session;
        let record = runtime.read(runtime.hub.store.message(self.session.id(), &self.id).await)?;
        Ok(record.filter(|record| record.accepted == self.sequence).ok_or(Error::Erased)?.state)
    }

    /// Cancels it if it is still queued, and says whether it was.
    pub async fn withdraw(&self) -> Result<bool> {
        self.session.act(Command::Withdraw(self.id.clone())).await
    }
}
