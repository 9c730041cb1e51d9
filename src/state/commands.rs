//! What callers ask of a session.

use std::sync::Arc;

use super::{
    Command, Conversation, Receipt,
    ending::Outcome,
    turn::{Phase, Role},
};
use crate::protocol::{
    Actor, Content, Error, EventKind, MAX_QUEUED_MESSAGES, MessageId, MessageState, Mode, Result, Timestamp,
    TurnId, record::MessageRecord,
};

impl Conversation {
    /// Decides a command. For a send, `earlier` is the row that already has its id, if there is one.
    pub(crate) fn command(
        &mut self,
        command: Command,
        earlier: Option<&MessageRecord>,
        now: Timestamp,
    ) -> Result<Receipt> {
        self.pass_time(now);
        // An answer that comes after the limit is late, even if no timer has said so yet.
        self.expire_requests();
        let acted = |acted| if acted { Receipt::Done } else { Receipt::Missed };
        let receipt = match (command, earlier.filter(|message| message.accepted > self.erased_through)) {
            (_, Some(earlier)) => Receipt::Repeated(earlier.accepted),
            (Command::Send { strict: true, .. }, _) if self.saved.turn.is_none() => Receipt::Missed,
            (Command::Send { id, content, mode, strict }, _) => {
                let sequence = self.accept(id, Arc::unwrap_or_clone(content), mode, strict)?;
                self.note_person();
                Receipt::Accepted(sequence)
            }
            (Command::Interrupt { only }, _) => acted(self.interrupt(only.as_ref())),
            (Command::Cancel, _) => acted(self.cancel(Actor::Host)),
            (Command::Withdraw(id), _) => acted(self.withdraw(&id)),
            (Command::Decide(id, decision), _) => acted(self.decide(&id, decision)),
            (Command::SetPaused(is_paused), _) => acted(self.agent().is_some() && self.set_paused(is_paused)),
            (Command::Complete(id, result), _) => acted(self.complete_call(id, result)),
            (Command::Amend(amendment), _) => acted(self.amend(amendment)),
            (Command::Configure(overrides), _) => acted(self.configure(overrides)),
            (Command::Found(birth), _) => acted(self.be_born(*birth)),
            (Command::Fork(fork), _) => acted(self.be_forked(*fork)),
            (Command::Files(command), _) => self.file_command(command)?,
            (Command::Reseed, _) => acted(self.reseed()),
            (Command::Goal(change, actor), _) => acted(self.change_goal(change, actor)?),
            (Command::Kin(_), _) if self.agent().is_none() => {
                return Err(Error::UnknownSession(self.id.clone()));
            }
            (Command::Kin(command), _) => self.kin_command(command)?,
            (Command::Erase { if_idle_since }, _) => acted(self.erase(if_idle_since)),
        };
        self.advance();
        Ok(receipt)
    }

    pub(super) fn accept(
        &mut self,
        id: MessageId,
        content: Content,
        mode: Mode,
        strict: bool,
    ) -> Result<u64> {
        let steers = self.saved.turn.as_ref().map_or(0, |turn| turn.members.len().saturating_sub(1));
        // An interrupting message takes the place of another, so there is always room for it.
        if mode != Mode::Interrupt && self.queue.len() + steers >= MAX_QUEUED_MESSAGES {
            return Err(Error::QueueFull);
        }
        let message = self.log_message(id, content, mode, strict);
        let accepted = message.accepted;
        match mode {
            _ if self.saved.turn.is_none() => self.open_turn(message, None),
            Mode::Queue => self.facts.put_message(self.queue.push_back(message)),
            Mode::Steer => {
                self.join_turn(message, if strict { Role::StrictSteer } else { Role::Steer }, None)
            }
            Mode::Interrupt => {
                self.end_turn(Outcome::Superseded);
                self.open_turn(message, None);
            }
        }
        Ok(accepted)
    }

    pub(super) fn log_message(
        &mut self,
        id: MessageId,
        content: Content,
        mode: Mode,
        strict: bool,
    ) -> MessageRecord {
        let accepted =
            self.emit(None, EventKind::MessageAccepted { message_id: id.clone(), mode, strict, content });
        MessageRecord { id, accepted, state: MessageState::Queued, rank: None, turn_id: None, settled: None }
    }

    fn interrupt(&mut self, only: Option<&TurnId>) -> bool {
        let is_named = self.saved.turn.as_ref().is_some_and(|turn| only.is_none_or(|id| *id == turn.id));
        if is_named {
            self.end_turn(Outcome::Interrupted);
        }
        is_named
    }

    pub(super) fn cancel(&mut self, actor: Actor) -> bool {
        let had_work = self.saved.turn.is_some()
            || !self.saved.inputs.is_empty()
            || self.has_unfinished_children()
            || self.has_active_goal()
            || !self.saved.tasks.is_empty();
        self.end_turn(Outcome::Cancelled);
        // Background tasks end only with their process.
        self.process_is_stale |= !self.saved.tasks.is_empty();
        while let Some(message) = self.queue.pop_front() {
            self.cancel_message(message, "cancelled");
        }
        self.cancel_inputs(|_| true, "cancelled");
        self.cancel_children();
        self.pause_goal(Actor::Runtime, "cancelled", None);
        if had_work {
            self.emit(
                None,
                EventKind::Paused { actor, reason: "its work was cancelled".into(), terminal: true },
            );
        }
        had_work
    }

    fn withdraw(&mut self, id: &MessageId) -> bool {
        let input = self.saved.inputs.extract_if(.., |input| input.message.id == *id).next();
        let message = input
            .map(|input| input.message)
            .or_else(|| self.queue.remove(id))
            .or_else(|| self.leave_waiting_turn(id));
        message.map(|message| self.cancel_message(message, "withdrawn")).is_some()
    }

    /// A turn that has no slot yet is unknown to the log, so its messages may still leave it.
    pub(super) fn leave_waiting_turn(&mut self, id: &MessageId) -> Option<MessageRecord> {
        let turn = self.saved.turn.as_mut().filter(|turn| turn.phase == Phase::Waiting)?;
        let member = turn.members.remove(turn.members.iter().position(|member| member.message.id == *id)?);
        match turn.members.first_mut() {
            Some(first) => first.role = Role::Opener,
            None => self.saved.turn = None,
        }
        Some(member.message)
    }

    pub(super) fn cancel_message(&mut self, message: MessageRecord, reason: &str) {
        let event = EventKind::MessageCancelled { message_id: message.id.clone(), reason: reason.into() };
        let settled = Some(self.emit(None, event));
        let state = MessageState::Cancelled;
        self.facts.put_message(&MessageRecord { state, rank: None, turn_id: None, settled, ..message });
    }
}
