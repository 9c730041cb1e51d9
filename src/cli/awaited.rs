//! When the work that a message causes is over. A lead may end its turn, and answer once its children wake it.

use std::collections::HashSet;

use steerage::{Event, EventKind, InputKind, MessageId};

use crate::{error::CliError, host::Host};

pub(crate) struct Awaited {
    /// The message, and the inputs from other sessions that have come since.
    unsettled: HashSet<MessageId>,
    outcome: Option<EventKind>,
    has_created: bool,
}

impl Awaited {
    pub(crate) fn new(message: &MessageId) -> Self {
        Self { unsettled: [message.clone()].into(), outcome: None, has_created: false }
    }

    pub(crate) fn has_outcome(&self) -> bool {
        self.outcome.is_some()
    }

    /// Gives the last outcome, once no other is to come.
    pub(crate) async fn observe(&mut self, event: Event, host: &Host) -> Result<Option<EventKind>, CliError> {
        let Some(sequence) = event.sequence else { return Ok(None) };
        let settled = event.kind.settles().iter().filter(|id| self.unsettled.remove(*id)).count();
        match event.kind {
            EventKind::ToolCallStarted { name, .. } => self.has_created |= name == "session_create",
            EventKind::InputPending { message_id, kind, .. } => {
                self.unsettled
                    .extend((kind.wakes() && kind != InputKind::GoalContinuation).then_some(message_id));
            }
            EventKind::MessageCancelled { reason, .. } if reason == "read" => {}
            EventKind::TurnCompleted { .. } if settled > 0 => self.outcome = Some(event.kind),
            EventKind::TurnFailed { .. }
            | EventKind::TurnCancelled { .. }
            | EventKind::Paused { terminal: true, .. }
                if self.has_outcome() =>
            {
                return Ok(Some(event.kind));
            }
            failed if settled > 0 => return Ok(Some(failed)),
            _ => {}
        }
        if !self.unsettled.is_empty() {
            return Ok(None);
        }
        let info = if self.has_created { host.info().await? } else { None };
        let goes_on = info.is_some_and(|info| info.unfinished_children > 0 || info.last_sequence > sequence);
        Ok(self.outcome.take_if(|_| !goes_on))
    }
}
