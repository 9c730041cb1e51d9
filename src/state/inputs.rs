//! A session's own inputs: messages that no person typed.
//!
//! They wait apart from the queue, never interrupt a turn, and are taken together by the next. Otherwise each is a
//! message like any other, with an id and one outcome.

use std::mem;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Conversation,
    ending::Outcome,
    turn::{Role, Turn},
};
use crate::protocol::{
    Content, EventKind, InputKind, MessageId, MessageState, Mode, SessionId, TurnId, family::OwnInput,
    record::MessageRecord,
};

const MAX_TAKEN_AT_ONCE: usize = 100;
/// How many results a turn is remembered to have read. The notice of any other is delivered.
const MAX_READ_RESULTS: usize = 256;
const LABEL: &str = "This input is from the program that hosts you, not from the user:";

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Pending {
    pub message: MessageRecord,
    pub origin: Origin,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Origin {
    pub kind: InputKind,
    pub source: Option<SessionId>,
    /// The sequence, in the source's log, of an outcome that says all that this does.
    pub outcome: Option<u64>,
    /// The sequence of the message whose metadata the tools of its turn get.
    pub cause: Option<u64>,
    pub wakes: bool,
}

impl Origin {
    pub(super) fn new(kind: InputKind, source: Option<SessionId>) -> Self {
        Self { kind, source, outcome: None, cause: None, wakes: kind.wakes() }
    }

    fn was_read_by(&self, turn: &Turn) -> bool {
        turn.read
            .iter()
            .any(|(source, outcome)| self.source.as_ref() == Some(source) && self.outcome == Some(*outcome))
    }
}

impl Conversation {
    /// Accepts an input, and returns its sequence. `details` is an object.
    pub(super) fn add_input(&mut self, id: Option<MessageId>, origin: Origin, details: &Value) -> u64 {
        let (kind, source) = (origin.kind, origin.source.clone());
        if !kind.wakes() {
            self.cancel_inputs(|earlier| earlier.kind == kind && earlier.source == source, "superseded");
        }
        // As one line of JSON, so that no text in it can pass for another source's.
        let mut body = details.clone();
        body["kind"] = json!(kind);
        let content = Content { text: format!("{LABEL} {body}"), ..Content::default() };
        let id = id.unwrap_or_else(|| MessageId::unchecked(self.new_id("input")));
        let message = self.log_message(id.clone(), content, Mode::Queue, false);
        self.emit(None, EventKind::InputPending { message_id: id, kind, source });
        self.facts.put_message(&message);
        self.saved.inputs.push_mut(Pending { message, origin }).message.accepted
    }

    pub(super) fn has_waking_input(&self) -> bool {
        self.saved.inputs.iter().any(|input| input.origin.wakes)
    }

    /// Whether one waits that would tell the turn in flight something new.
    pub(super) fn has_unread_waking_input(&self) -> bool {
        let is_unread = |origin: &Origin| !self.saved.turn.iter().any(|turn| origin.was_read_by(turn));
        self.saved.inputs.iter().any(|input| input.origin.wakes && is_unread(&input.origin))
    }

    pub(super) fn open_turn_for_input(&mut self) {
        let waking = self.saved.inputs.extract_if(.., |input| input.origin.wakes).next();
        if let Some(Pending { message, origin }) = waking {
            self.open_turn(message, Some(origin));
        }
    }

    /// Adds those that are pending to the turn in flight.
    pub(super) fn take_inputs(&mut self, role: Role) {
        let Some(turn) = &self.saved.turn else { return };
        let untaken = turn.members.iter().filter(|member| member.origin.is_some() && !member.taken).count();
        let unread = self.saved.inputs.extract_if(.., |input| !input.origin.was_read_by(turn));
        for Pending { message, origin } in
            Vec::from_iter(unread.take(MAX_TAKEN_AT_ONCE.saturating_sub(untaken)))
        {
            self.join_turn(message, role, Some(origin));
        }
    }

    /// At a turn's end: drops the notices that it has no need of, and keeps the inputs that its agent never got.
    pub(super) fn release_inputs(&mut self, turn: &mut Turn, outcome: &Outcome) {
        if matches!(outcome, Outcome::Completed) {
            self.cancel_inputs(|origin| origin.was_read_by(turn), "read");
        }
        let is_kept = |origin: &Origin| origin.kind != InputKind::GoalContinuation;
        let untaken = turn
            .members
            .extract_if(.., |member| !member.taken && member.origin.as_ref().is_some_and(is_kept));
        let mut kept = Vec::from_iter(
            untaken.filter_map(|member| Some(Pending { origin: member.origin?, message: member.message })),
        );
        for Pending { message, origin } in &mut kept {
            // Or an agent that cannot start would be tried without end, and an interrupt would stop nothing.
            origin.wakes &= !matches!(outcome, Outcome::Failed(_) | Outcome::Interrupted);
            (message.state, message.turn_id) = (MessageState::Queued, None);
            self.facts.put_message(message);
        }
        self.saved.inputs.splice(..0, kept);
    }

    pub(super) fn cancel_inputs(&mut self, is_meant: impl Fn(&Origin) -> bool, reason: &str) {
        for input in Vec::from_iter(self.saved.inputs.extract_if(.., |input| is_meant(&input.origin))) {
            self.cancel_message(input.message, reason);
        }
    }

    pub(super) fn own_inputs(&self) -> Vec<OwnInput> {
        let describe = |Pending { message, origin }: &Pending| OwnInput {
            kind: origin.kind,
            sequence: message.accepted,
            is_fresh: message.accepted > self.saved.inputs_seen
                && !self.saved.turn.iter().any(|turn| origin.was_read_by(turn)),
        };
        self.saved.inputs.iter().map(describe).collect()
    }

    /// Notes what a `session_wait` has told this turn.
    pub(super) fn note_wait(&mut self, turn_id: &TurnId, inputs_seen: u64, read: Vec<(SessionId, u64)>) {
        let Some(turn) = self.saved.turn.as_mut().filter(|turn| turn.id == *turn_id) else { return };
        let seen = inputs_seen.max(self.saved.inputs_seen);
        self.dirty |= mem::replace(&mut self.saved.inputs_seen, seen) != seen || !read.is_empty();
        turn.read.extend(read);
        turn.read.drain(..turn.read.len().saturating_sub(MAX_READ_RESULTS));
    }
}
