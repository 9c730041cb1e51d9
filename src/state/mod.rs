//! Every decision that a session makes, as a plain value.
//!
//! An input and the time go in; facts, effects and deltas come out. There is no I/O and no clock here,
//! and nothing is known of any one CLI.
//!
//! The caller feeds [`Conversation::command`] and [`Conversation::input`], shows
//! [`Conversation::take_deltas`] at once, stores the commit of [`Conversation::take_step`], and only then
//! carries out that step's effects and answers the commands behind it.

mod calls;
mod commands;
mod deadlines;
mod ending;
mod frames;
mod io;
mod process;
mod queue;
mod saved;
mod speech;
mod turn;

pub(crate) mod recap;
pub(crate) mod slots;

#[cfg(test)]
mod tests;

use std::{mem, sync::Arc};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use uuid::Uuid;

pub(crate) use self::io::{AgentOp, Command, Demand, Effect, Input, Receipt, Recovery, Step};
use self::{frames::Throttle, process::Process, queue::Queue, saved::Saved, speech::Draft, turn::Turn};
use crate::protocol::{
    Event, EventKind, MessageId, SessionId, SessionInfo, Status, StoreError, Timestamp, TurnId,
    record::{Commit, Facts, LiveText, MessageRecord, Revision, SessionRecord, StoredSession},
    redact::Redactor,
    settings::Limits,
};

pub(crate) struct Conversation {
    id: SessionId,
    /// Empty until the first message binds the session.
    agent: String,
    /// False if the agent has left the configuration.
    is_bound: bool,
    limits: Limits,
    redactor: Arc<Redactor>,
    rng: Xoshiro256PlusPlus,
    /// The time of the input being handled.
    now: Timestamp,

    revision: Revision,
    sequence: u64,
    status: Status,
    saved: Saved,
    /// The messages behind the turn in flight. Empty if there is no such turn.
    queue: Queue,

    process: Process,
    /// Rises whenever a process starts or ends, so that what concerns an earlier one can be told apart.
    epoch: u64,
    /// The turn for which the bridge takes calls.
    armed: Option<TurnId>,
    draft: Option<Draft>,
    /// The last thing that the agent printed outside its protocol. It often explains a failed start.
    last_noise: String,
    retries: Throttle,
    diagnostics: Throttle,
    /// Another session waits for a slot.
    slot_is_wanted: bool,
    /// The runtime is shutting down, so no work begins.
    draining: bool,

    facts: Facts,
    /// `saved` changed in a way that no fact shows.
    dirty: bool,
    effects: Vec<Effect>,
    deltas: Vec<LiveText>,
}

impl Conversation {
    pub(crate) fn new(id: SessionId, redactor: Arc<Redactor>, seed: [u8; 32]) -> Self {
        Self {
            id,
            agent: String::new(),
            is_bound: false,
            limits: Limits::default(),
            redactor,
            rng: SeedableRng::from_seed(seed),
            now: Timestamp::default(),
            revision: 0,
            sequence: 0,
            status: Status::Idle,
            saved: Saved::default(),
            queue: Queue::default(),
            process: Process::Absent,
            epoch: 0,
            armed: None,
            draft: None,
            last_noise: String::new(),
            retries: Throttle::default(),
            diagnostics: Throttle::default(),
            slot_is_wanted: false,
            draining: false,
            facts: Facts::default(),
            dirty: false,
            effects: Vec::new(),
            deltas: Vec::new(),
        }
    }

    /// Takes up a stored session. The first input must then be [`Input::Woken`].
    pub(crate) fn restore(&mut self, stored: StoredSession) -> Result<(), StoreError> {
        self.saved = Saved::read(&stored.record)?;
        self.agent = stored.record.info.agent;
        self.status = stored.record.info.status;
        self.revision = stored.record.revision;
        self.sequence = stored.record.info.last_sequence;
        self.queue = Queue::from(stored.queue);
        Ok(())
    }

    pub(crate) fn bind(&mut self, agent: &str, limits: Limits) {
        agent.clone_into(&mut self.agent);
        (self.is_bound, self.limits) = (true, limits);
    }

    pub(crate) fn input(&mut self, input: Input, now: Timestamp) {
        self.pass_time(now);
        match input {
            Input::Woken(recovery) => self.recover(recovery),
            Input::SlotGranted => self.start_process(),
            Input::SlotWanted(wanted) => self.slot_is_wanted = wanted,
            Input::Frame(frame) => self.hear(frame),
            Input::Exited(exit) => self.process_exited(exit),
            Input::Lost(reason) => self.process_lost(reason),
            Input::CallBegun { turn_id, call, needs_approval } => self.admit(&turn_id, call, needs_approval),
            Input::CallEnded { call_id, result } => self.finish_call(&call_id, result),
            Input::Tick => self.meet_deadline(),
            Input::Drain => self.draining = true,
            Input::Halt => self.halt(),
        }
        self.advance();
    }

    pub(crate) fn take_deltas(&mut self) -> std::vec::Drain<'_, LiveText> {
        self.deltas.drain(..)
    }

    /// All that was decided since the last step.
    pub(crate) fn take_step(&mut self) -> Step {
        let commit = self.has_changes().then(|| {
            self.dirty = false;
            self.revision += 1;
            let session = SessionRecord {
                info: SessionInfo {
                    id: self.id.clone(),
                    agent: self.agent.clone(),
                    status: self.status,
                    last_sequence: self.sequence,
                },
                revision: self.revision,
                wake_at: self.wake_at(),
                state: self.saved.write(),
            };
            Commit { session, facts: mem::take(&mut self.facts) }
        });
        Step { commit, effects: mem::take(&mut self.effects) }
    }

    /// The revision that will hold all that has been decided.
    pub(crate) fn revision(&self) -> Revision {
        self.revision + u64::from(self.has_changes())
    }

    /// The newest version of a message's row, if the next step holds one.
    pub(crate) fn unstored_message(&self, id: &MessageId) -> Option<&MessageRecord> {
        self.facts.message(id)
    }

    /// How many events and effects wait for the next step.
    pub(crate) fn backlog(&self) -> usize {
        self.facts.events.len() + self.effects.len()
    }

    pub(crate) fn agent(&self) -> Option<&str> {
        Some(self.agent.as_str()).filter(|name| !name.is_empty())
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.epoch
    }

    pub(crate) fn status(&self) -> Status {
        self.status
    }

    pub(crate) fn queued(&self) -> usize {
        self.queue.len()
    }

    /// Whether there is nothing to do before [`Self::wake_at`] or the next command.
    pub(crate) fn may_sleep(&self) -> bool {
        matches!(self.process, Process::Absent) && !self.has_changes() && self.effects.is_empty()
    }

    pub(crate) fn wake_at(&self) -> Option<Timestamp> {
        self.saved.turns().next().map(|_| self.saved.not_before)
    }

    fn has_changes(&self) -> bool {
        self.dirty || !self.facts.events.is_empty()
    }

    /// Does all that the last input has made possible.
    fn advance(&mut self) {
        if !self.process.is_busy() {
            self.settle_endings();
        }
        if self.saved.turn.is_none()
            && let Some(message) = self.queue.pop_front()
        {
            self.open_turn(message);
        }
        self.drive_process();
        self.arm_bridge();
        let status = self.derive_status();
        if mem::replace(&mut self.status, status) != status {
            self.emit(None, EventKind::StatusChanged { status });
        }
    }

    fn derive_status(&self) -> Status {
        if self.saved.turns().next().is_none() {
            Status::Idle
        } else if !self.is_bound {
            Status::Paused
        } else if self.saved.turns().any(Turn::awaits_approval) {
            Status::RequiresAction
        } else if self.saved.ending.is_empty() && !self.process.is_usable() {
            Status::Queued
        } else {
            Status::Running
        }
    }

    /// Appends an event to the log, and returns its sequence.
    fn emit(&mut self, turn: Option<turn::Stamp>, mut kind: EventKind) -> u64 {
        self.redactor.event(&mut kind);
        self.sequence += 1;
        let (turn_id, turn_generation) = turn.unzip();
        let event = Event {
            id: Some(self.new_uuid()),
            session_id: self.id.clone(),
            sequence: Some(self.sequence),
            occurred_at: self.now,
            turn_id,
            turn_generation,
            kind,
        };
        self.facts.events.push(Arc::new(event));
        self.sequence
    }

    /// Appends an event to the turn that the agent is working on.
    fn emit_for_speaker(&mut self, kind: EventKind) {
        self.emit(self.saved.speaker().map(Turn::stamp), kind);
    }

    fn new_uuid(&mut self) -> Uuid {
        uuid::Builder::from_random_bytes(self.rng.random()).into_uuid()
    }

    fn new_id(&mut self, prefix: &str) -> String {
        format!("{prefix}_{}", self.new_uuid().simple())
    }
}
