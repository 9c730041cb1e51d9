//! Every decision that a session makes, as a plain value.
//!
//! An input and the time go in; facts, effects and deltas come out. There is no I/O and no clock here,
//! and nothing is known of any one CLI.
//!
//! The caller feeds [`Conversation::command`] and [`Conversation::input`], shows
//! [`Conversation::take_deltas`] at once, stores the commit of [`Conversation::take_step`], and only then
//! carries out that step's effects and answers the commands behind it.

mod calls;
mod children;
mod commands;
mod control;
mod deadlines;
mod deferral;
mod duty;
mod ending;
mod files;
mod filing;
mod frames;
mod goal;
mod inputs;
mod io;
mod parking;
mod process;
mod prompting;
mod queue;
mod requests;
mod saved;
mod speech;
mod status;
mod turn;
mod waiting;

pub(crate) mod recap;
pub(crate) mod slots;

#[cfg(test)]
mod tests;

use std::{mem, sync::Arc};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use uuid::Uuid;

pub(crate) use self::io::{
    AgentOp, Command, Demand, Edit, Effect, FileCommand, Fork, Input, Kin, Receipt, Recovery, Rewind, Start,
    Step,
};
use self::{
    filing::Filing, frames::Throttle, process::Process, queue::Queue, saved::Saved, speech::Draft, turn::Turn,
};
use crate::protocol::{
    Event, EventKind, Goal, Labels, MessageId, Overrides, SessionId, SessionInfo, Status, StoreError,
    Timestamp, TurnId,
    content::Holdings,
    record::{Commit, Facts, LiveText, MessageRecord, Revision, SessionRecord, StoredSession},
    redact::Redactor,
    settings::{Limits, ToolTraits},
};

pub(crate) struct Conversation {
    id: SessionId,
    /// Empty until the first message binds the session.
    agent: String,
    /// False if the agent has left the configuration.
    is_bound: bool,
    limits: Limits,
    tools: Arc<ToolTraits>,
    redactor: Arc<Redactor>,
    rng: Xoshiro256PlusPlus,
    /// The time of the input being handled.
    now: Timestamp,

    revision: Revision,
    sequence: u64,
    erased_through: u64,
    status: Status,
    updated_at: Timestamp,
    /// The ledger. It only rises.
    cost_usd: Option<f64>,
    descendants_cost_usd: Option<f64>,
    labels: Labels,
    ancestors: Vec<SessionId>,
    goal: Option<Goal>,
    overrides: Arc<Overrides>,
    /// Names the session's directory, once it has one.
    place: Option<String>,
    holdings: Holdings,
    has_new_holdings: bool,
    filing: Filing,
    /// Something has brought it into being, and it has not been erased since.
    exists: bool,
    saved: Saved,
    /// The messages behind the turn in flight. Empty if there is no such turn.
    queue: Queue,

    process: Process,
    /// The process must be replaced before the next turn, as when its settings have changed.
    process_is_stale: bool,
    /// Rises whenever a process starts or ends, so that what concerns an earlier one can be told apart.
    epoch: u64,
    /// The turn for which the bridge takes calls.
    armed: Option<TurnId>,
    draft: Option<Draft>,
    /// The last thing that the agent printed outside its protocol. It often explains a failed start.
    last_noise: String,
    /// The latest message of the turn, if the agent may wait for input.
    last_text: String,
    retries: Throttle,
    diagnostics: Throttle,
    /// Another session waits for a slot.
    slot_is_wanted: bool,
    /// The runtime is shutting down, so no work begins.
    draining: bool,
    /// The files are being removed.
    is_removing: bool,

    facts: Facts,
    /// `saved` changed in a way that no fact shows.
    dirty: bool,
    effects: Vec<Effect>,
    deltas: Vec<LiveText>,
}

impl Conversation {
    pub(crate) fn new(id: SessionId, seed: [u8; 32]) -> Self {
        Self {
            id,
            agent: String::new(),
            is_bound: false,
            limits: Limits::default(),
            tools: Arc::default(),
            redactor: Arc::default(),
            rng: SeedableRng::from_seed(seed),
            now: Timestamp::default(),
            revision: 0,
            sequence: 0,
            erased_through: 0,
            status: Status::Idle,
            updated_at: Timestamp::default(),
            cost_usd: None,
            descendants_cost_usd: None,
            labels: Labels::new(),
            ancestors: Vec::new(),
            goal: None,
            overrides: Arc::default(),
            place: None,
            holdings: Holdings::default(),
            has_new_holdings: false,
            filing: Filing::default(),
            exists: false,
            saved: Saved::default(),
            queue: Queue::default(),
            process: Process::Absent,
            process_is_stale: false,
            epoch: 0,
            armed: None,
            draft: None,
            last_noise: String::new(),
            last_text: String::new(),
            retries: Throttle::default(),
            diagnostics: Throttle::default(),
            slot_is_wanted: false,
            draining: false,
            is_removing: false,
            facts: Facts::default(),
            dirty: false,
            effects: Vec::new(),
            deltas: Vec::new(),
        }
    }

    /// Takes up a stored session. The first input must then be [`Input::Woken`].
    pub(crate) fn restore(&mut self, stored: StoredSession, is_to_be_erased: bool) -> Result<(), StoreError> {
        self.saved = match Saved::read(&stored.record) {
            Err(_) if is_to_be_erased => Saved::default(),
            read => read?,
        };
        let SessionRecord { info, revision, erased_through, place, holdings, .. } = stored.record;
        (self.place, self.holdings, self.exists) = (place, holdings, !info.agent.is_empty());
        (self.revision, self.sequence, self.erased_through) = (revision, info.last_sequence, erased_through);
        (self.agent, self.status, self.updated_at) = (info.agent, info.status, info.updated_at);
        (self.cost_usd, self.labels, self.overrides) =
            (info.cost_usd, info.labels, Arc::new(stored.overrides));
        (self.ancestors, self.descendants_cost_usd, self.goal) =
            (info.ancestors, info.descendants_cost_usd, info.goal);
        self.queue = Queue::from(stored.queue);
        Ok(())
    }

    pub(crate) fn bind(
        &mut self,
        agent: &str,
        limits: Limits,
        tools: Arc<ToolTraits>,
        redactor: Arc<Redactor>,
    ) {
        agent.clone_into(&mut self.agent);
        (self.is_bound, self.limits, self.tools, self.redactor) = (true, limits, tools, redactor);
    }

    pub(crate) fn input(&mut self, input: Input, now: Timestamp) {
        self.pass_time(now);
        if matches!(input, Input::Frame(_) | Input::Exited(_)) && self.holds_output() {
            return self.filing.held.push_back(input);
        }
        self.apply(input);
        self.advance();
    }

    fn apply(&mut self, input: Input) {
        match input {
            Input::Woken(recovery) => self.recover(recovery),
            Input::SlotGranted(spare) => self.start_process(spare),
            Input::SlotWanted(wanted) => self.slot_is_wanted = wanted,
            Input::Frame(frame) => self.hear(frame),
            Input::Exited(exit) => self.process_exited(exit),
            Input::Lost(reason) => self.process_lost(reason),
            Input::CallBegun { turn_id, call, needs_approval } => self.admit(&turn_id, call, needs_approval),
            Input::CallDeferred(call) => self.defer(call),
            Input::AuthNeeded { call_id, name, error } => {
                self.emit_for_speaker(EventKind::ToolAuthNeeded { call_id, name, error });
            }
            Input::CallEnded { call_id, result } => self.finish_call(&call_id, result),
            Input::Dispatch(position, dispatch) => self.take_dispatch(position, dispatch),
            Input::FilesRemoved => self.files_removed(),
            Input::Tick => self.meet_deadline(),
            Input::Drain => self.draining = true,
            Input::Halt => self.halt(),
            Input::JobEnded(number, result) => self.job_ended(Some(number), *result),
        }
    }

    pub(crate) fn take_deltas(&mut self) -> std::vec::Drain<'_, LiveText> {
        self.deltas.drain(..)
    }

    /// All that was decided since the last step.
    pub(crate) fn take_step(&mut self) -> Step {
        let commit = self.has_changes().then(|| {
            if mem::take(&mut self.dirty) || !self.facts.events.is_empty() {
                self.updated_at = self.now;
            }
            self.has_new_holdings = false;
            self.revision += 1;
            let session = SessionRecord {
                info: SessionInfo {
                    id: self.id.clone(),
                    agent: self.agent.clone(),
                    status: self.status,
                    status_reason: self.status_reason(),
                    queued: self.unstarted(),
                    last_sequence: self.sequence,
                    updated_at: self.updated_at,
                    cost_usd: self.cost_usd,
                    budget_usd: self.budget_usd(),
                    labels: self.labels.clone(),
                    parent: self.ancestors.last().cloned(),
                    ancestors: self.ancestors.clone(),
                    unfinished_children: self.saved.children.len(),
                    descendants_cost_usd: self.descendants_cost_usd,
                    goal: self.goal.clone(),
                },
                revision: self.revision,
                erased_through: self.erased_through,
                place: self.place.clone(),
                holdings: self.holdings.clone(),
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

    /// Whether some of the agent's output waits for a sync.
    pub(crate) fn has_held_output(&self) -> bool {
        !self.filing.held.is_empty()
    }

    pub(crate) fn agent(&self) -> Option<&str> {
        Some(self.agent.as_str()).filter(|name| !name.is_empty())
    }

    pub(crate) fn labels(&self) -> &Labels {
        &self.labels
    }

    pub(crate) fn place(&self) -> Option<&str> {
        self.place.as_deref()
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
        matches!(self.process, Process::Absent)
            && !self.saved.is_erasing
            && self.files_are_at_rest()
            && !self.has_changes()
            && self.effects.is_empty()
    }

    fn has_changes(&self) -> bool {
        self.dirty || self.has_new_holdings || !self.facts.events.is_empty()
    }

    /// Does all that the last input has made possible.
    fn advance(&mut self) {
        self.exists |= self.has_changes() && !self.agent.is_empty();
        self.advance_once();
        while !self.holds_output()
            && let Some(input) = self.filing.held.pop_front()
        {
            self.apply(input);
            self.advance_once();
        }
    }

    fn advance_once(&mut self) {
        // What it waits for may not run before the next start.
        if self.draining && self.lends_slot() {
            self.halt();
        }
        self.drive_wait();
        if !self.process.is_busy() {
            self.settle_endings();
        }
        self.drive_files();
        self.continue_goal();
        if self.saved.turn.is_none() {
            match self.queue.pop_front() {
                Some(message) => self.open_turn(message, None),
                None => self.open_turn_for_input(),
            }
        }
        self.expire_requests();
        self.report_work();
        self.give_leave();
        self.announce_pause();
        self.drive_process();
        self.drive_erasure();
        self.arm_bridge();
        let status = self.derive_status();
        if mem::replace(&mut self.status, status) != status {
            self.emit(None, EventKind::StatusChanged { status });
        }
    }

    /// Appends an event to the log, and returns its sequence.
    fn emit(&mut self, turn: Option<turn::Stamp>, mut kind: EventKind) -> u64 {
        self.redactor.event(&mut kind);
        self.sequence += 1;
        if !self.ancestors.is_empty() {
            self.report_event(&kind);
        }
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
