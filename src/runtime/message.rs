//! The handle of an accepted message.

use serde_json::Value;

use super::Session;
use crate::{
    protocol::{
        Error, Event, EventKind, MessageId, MessageInfo, MessageState, Outcome, Reply, Result,
        record::MessageRecord,
    },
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
        self.session.outcome_in(&event, self.metadata.clone())
    }

    /// Where it stands now.
    pub async fn state(&self) -> Result<MessageState> {
        Ok(self.record().await?.state)
    }

    /// Where it stands now, with its text and, if it has one, its outcome.
    pub async fn info(&self) -> Result<MessageInfo> {
        self.session.clone().describe(self.record().await?).await
    }

    /// Cancels it if it is still queued, and says whether it was.
    pub async fn withdraw(&self) -> Result<bool> {
        self.session.act(Command::Withdraw(self.id.clone())).await
    }

    async fn record(&self) -> Result<MessageRecord> {
        let Session { runtime, .. } = &self.session;
        let record = runtime.read(runtime.hub.store.message(self.session.id(), &self.id).await)?;
        record.filter(|record| record.accepted == self.sequence).ok_or(Error::Erased)
    }
}

impl Session {
    pub(super) async fn describe(self, record: MessageRecord) -> Result<MessageInfo> {
        let MessageRecord { id, accepted, state, turn_id, settled, .. } = record;
        let event =
            async |sequence| self.runtime.read(self.log().event(sequence).await)?.ok_or(Error::Erased);
        let first = event(accepted).await?;
        let content = first.kind.content().ok_or_else(|| self.log().damage_at(accepted))?;
        let mut info = MessageInfo {
            id,
            sequence: accepted,
            text: content.text.clone(),
            metadata: content.metadata.clone(),
            state,
            turn_id,
            output: None,
            result: None,
            usage: None,
            cost_usd: None,
            failure: None,
            reason: None,
        };
        let Some(settled) = settled else { return Ok(info) };
        let last = event(settled).await?;
        info.cost_usd = last.kind.turn_ending().and_then(|(_, cost_usd)| cost_usd);
        match self.outcome_in(&last, Value::Null)? {
            Outcome::Completed(Reply { output, result, usage, .. }) => {
                (info.output, info.result, info.usage) = (Some(output), result, Some(usage));
            }
            Outcome::Failed { failure, .. } => info.failure = Some(failure),
            Outcome::Cancelled { reason, .. } => info.reason = Some(reason),
        }
        Ok(info)
    }

    fn outcome_in(&self, event: &Event, metadata: Value) -> Result<Outcome> {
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
            _ => return Err(self.log().damage_at(event.sequence.unwrap_or(0)).into()),
        })
    }
}
