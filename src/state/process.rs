//! The agent's process: when it starts and stops, what it is given, and what its loss means.

use std::{mem, time::Duration};

use super::{
    AgentOp, Conversation, Demand, Effect, Recovery, Start,
    calls::OpenCall,
    ending::Outcome,
    filing::Launch,
    turn::{Delivery, Phase, Turn},
};
use crate::protocol::{
    EventKind, Failure, FailureCode, Overrides, Timestamp,
    content::{Extent, Holdings},
    frame::{Exit, WireId},
    text,
};

/// The loss that fails a turn.
const MAX_LOSSES: u32 = 4;
/// How long a session with more work keeps a slot that another wants. It repays the cost of a start.
const SLOT_QUANTUM: Duration = Duration::from_secs(1);
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
const MAX_STDERR_BYTES: usize = 2_000;

pub(super) enum Process {
    Absent,
    /// It needs a slot.
    Awaited,
    Starting {
        since: Timestamp,
    },
    Ready(Live),
    /// Its input is closed.
    Closing {
        since: Timestamp,
    },
    Killed {
        since: Timestamp,
    },
}

pub(super) struct Live {
    pub since: Timestamp,
    pub last_progress: Timestamp,
    /// Prompts that are neither answered nor dropped.
    pub outstanding: Vec<WireId>,
    pub in_unprompted_run: bool,
    /// Prompts that it has taken, with no sign yet that the model has them.
    pub unheard: Vec<WireId>,
    /// The prompt that carries a recap, and the sequence that the recap reaches.
    pub recap: Option<(WireId, u64)>,
    /// The prompt that carries notes, and how many.
    pub notes: Option<(WireId, usize)>,
    pub interrupted_at: Option<Timestamp>,
    pub is_yielding: bool,
    /// It is to yield once no host call runs.
    pub must_yield: bool,
    /// A background task has ended, and until this time the agent may yet start a turn about it.
    pub expects_turn_until: Timestamp,
    /// It has taken a prompt, and with it any recap that it needed.
    pub is_briefed: bool,
    /// A new transcript is worth resuming only once a run has put the recap in it.
    pub unconfirmed_native: Option<String>,
    pub drops: u32,
}

impl Process {
    pub(super) fn is_usable(&self) -> bool {
        matches!(self, Self::Starting { .. } | Self::Ready(_))
    }

    pub(super) fn is_interrupted(&self) -> bool {
        matches!(self, Self::Ready(Live { interrupted_at: Some(_), .. }))
    }

    /// Whether the agent may be at work.
    pub(super) fn is_busy(&self) -> bool {
        match self {
            Self::Ready(live) => live.in_unprompted_run || !live.outstanding.is_empty(),
            Self::Killed { .. } => true,
            _ => false,
        }
    }
}

impl Conversation {
    pub(crate) fn demand(&self) -> Demand {
        match self.process {
            Process::Absent => Demand::Nothing,
            Process::Awaited => Demand::Waiting,
            Process::Ready(_)
                if self.saved.turns().next().is_none()
                    && !self.outcome_awaits_sync()
                    && self.saved.tasks.is_empty() =>
            {
                Demand::Idle
            }
            Process::Starting { .. } | Process::Ready(_) => Demand::Busy,
            Process::Closing { .. } | Process::Killed { .. } => Demand::Leaving,
        }
    }

    /// Whether the agent is blocked in `session_wait`, and so needs no slot.
    pub(crate) fn lends_slot(&self) -> bool {
        matches!(self.process, Process::Ready(_))
            && self.saved.turn.iter().flat_map(|turn| &turn.calls).any(OpenCall::is_waiting)
    }

    /// Whether a process that was started for no session in particular would do.
    pub(crate) fn can_use_spare(&self) -> bool {
        self.place.is_none()
            && self.holdings == Holdings::default()
            && self.saved.budget_usd.is_none()
            && *self.overrides == Overrides::default()
            && self.goal.is_none()
    }

    pub(super) fn drive_process(&mut self) {
        let may_start = || {
            self.can_go_on()
                && !self.outcome_awaits_sync()
                && !self.awaits_leave()
                && !self.draining
                && self.now >= self.saved.not_before
        };
        match self.process {
            Process::Absent | Process::Awaited => {
                self.process = if may_start() { Process::Awaited } else { Process::Absent };
            }
            Process::Starting { .. } if may_start() => self.start_generation(),
            Process::Ready(_) if self.outcome_awaits_sync() => {}
            Process::Ready(_) if self.saved.ending.is_empty() && self.process.is_busy() => {
                self.drive_busy_agent()
            }
            Process::Ready(_) if self.saved.ending.is_empty() && self.files_are_at_rest() => {
                self.drive_quiet_agent()
            }
            _ => {}
        }
    }

    fn drive_busy_agent(&mut self) {
        self.begin_parking();
        // Only a quiet agent is given a recap, and a steer must not get ahead of one.
        let is_briefed =
            matches!(&self.process, Process::Ready(live) if live.is_briefed || !live.outstanding.is_empty());
        if is_briefed && !self.process.is_interrupted() && self.pause().is_none() {
            self.prompt();
        }
    }

    fn drive_quiet_agent(&mut self) {
        let (can_go_on, is_paused, awaits_leave) =
            (self.can_go_on(), self.pause().is_some(), self.awaits_leave());
        let Process::Ready(live) = &mut self.process else { return };
        (live.interrupted_at, live.is_yielding, live.must_yield) = (None, false, false);
        // Giving way ends background tasks, so a session that has some keeps its slot for longer.
        let share = if self.saved.tasks.is_empty() { SLOT_QUANTUM } else { self.limits.idle_timeout };
        let must_give_way = self.slot_is_wanted && self.now.since(live.since) >= share;
        let is_done_with = self.draining || self.process_is_stale || is_paused;
        match &self.saved.turn {
            None if is_done_with || self.idle_limit() <= Some(self.now) => self.close_process(),
            None => {}
            Some(turn) if turn.runs_host_call() => {}
            Some(turn) if !can_go_on || self.process_is_stale && turn.is_prompted() => self.park(),
            Some(_) if self.process_is_stale => self.close_process(),
            Some(turn) if !turn.is_active() && (is_done_with || must_give_way) => self.close_process(),
            Some(turn) if awaits_leave && !turn.is_active() && self.idle_limit() <= Some(self.now) => {
                self.close_process()
            }
            Some(turn) if awaits_leave && !turn.is_active() => {}
            Some(_) => self.prompt(),
        }
    }

    pub(super) fn start_process(&mut self, spare: Option<String>) {
        if !matches!(self.process, Process::Awaited) {
            return;
        }
        self.epoch += 1;
        self.process = Process::Starting { since: self.now };
        self.last_noise.clear();
        (self.slot_is_wanted, self.process_is_stale, self.dirty) = (false, false, true);
        if mem::take(&mut self.saved.wants_reseed) {
            self.discard_transcript("a new transcript was asked for".into());
        }
        let is_new =
            self.place.is_none() && self.holdings == Holdings::default() && !self.limits.files.has_host_dir;
        self.filing.launch = Some(if spare.is_some() { Launch::Spare } else { Launch::New });
        if self.place.is_none() {
            self.place = Some(spare.unwrap_or_else(|| self.new_uuid().simple().to_string()));
            self.note_holdings();
        }
        if !is_new {
            self.owe(Extent::Whole);
        }
    }

    /// Starts the process that has waited for its disk.
    pub(super) fn launch(&mut self) {
        let Some(place) = self.filing.launch.take().and_then(|_| self.place.clone()) else { return };
        self.process = Process::Starting { since: self.now };
        let (resume, budget_usd) = (self.saved.native.clone(), self.budget_left());
        self.tell_agent(AgentOp::Start(Start { place, resume, budget_usd }));
    }

    pub(super) fn discard_transcript(&mut self, reason: String) {
        (self.saved.native, self.holdings.transcript, self.dirty) = (None, None, true);
        if let Some(turn) = &mut self.saved.turn {
            turn.was_lost = true;
        }
        if self.saved.has_history {
            self.emit(None, EventKind::SessionReseeded { reason });
        }
    }

    /// The machine times `setup`, and the agent's `start_timeout` begins after it.
    pub(super) fn note_setup(&mut self, is_done: bool) {
        if let Process::Starting { since } = &mut self.process {
            *since = self.now + if is_done { Duration::ZERO } else { self.limits.setup_timeout };
        }
        if is_done {
            self.owe(Extent::Whole);
        }
    }

    pub(super) fn process_ready(&mut self) {
        if matches!(self.process, Process::Starting { .. }) {
            self.dirty |= mem::take(&mut self.saved.failed_starts) > 0;
            if self.syncs_files() && !mem::replace(&mut self.holdings.disk.exists, true) {
                self.dirty = true;
            }
            self.process = Process::Ready(Live {
                since: self.now,
                last_progress: self.now,
                outstanding: Vec::new(),
                in_unprompted_run: false,
                unheard: Vec::new(),
                recap: None,
                notes: None,
                interrupted_at: None,
                is_yielding: false,
                must_yield: false,
                expects_turn_until: Timestamp::default(),
                is_briefed: false,
                unconfirmed_native: None,
                drops: 0,
            });
        }
    }

    pub(super) fn note_native(&mut self, id: String) {
        match &mut self.process {
            _ if self.saved.native.as_ref() == Some(&id) => {}
            Process::Ready(live) if self.saved.has_history => live.unconfirmed_native = Some(id),
            _ => (self.saved.native, self.dirty) = (Some(id), true),
        }
    }

    /// Starts again with a new transcript, at no cost to the turn.
    pub(super) fn resume_failed(&mut self, reason: String) {
        if self.saved.native.is_none() {
            return self.give_up_on_process(Failure::permanent(FailureCode::StartFailed, reason));
        }
        self.discard_transcript(reason);
        self.cut_off_work();
        if let Some(turn) = self.saved.turn.as_mut().filter(|turn| turn.is_prompted()) {
            turn.phase = Phase::Started;
            turn.forget_writes();
        }
        self.kill_process();
    }

    /// Fails the turn and ends the process, so that the next turn gets a new one.
    pub(super) fn give_up_on_process(&mut self, failure: Failure) {
        if matches!(self.process, Process::Starting { .. }) {
            self.back_off();
        }
        self.kill_process();
        self.fail_active_turn(failure);
    }

    pub(super) fn interrupt_agent(&mut self) {
        let is_busy = self.process.is_busy();
        if let Process::Ready(live) = &mut self.process
            && is_busy
        {
            live.interrupted_at.get_or_insert(self.now);
            self.tell_agent(AgentOp::Interrupt);
        }
    }

    /// Has the agent stop. An interrupt would also drop its prompts, and may tell the model that it was refused.
    pub(super) fn ask_agent_to_yield(&mut self) {
        let is_busy = self.process.is_busy();
        if let Process::Ready(live) = &mut self.process
            && is_busy
            && !mem::replace(&mut live.is_yielding, true)
        {
            self.tell_agent(AgentOp::Yield);
        }
    }

    pub(super) fn close_process(&mut self) {
        self.process = Process::Closing { since: self.now };
        self.tell_agent(AgentOp::Close);
    }

    pub(super) fn kill_process(&mut self) {
        if self.filing.launch.take().is_some() {
            (self.process, self.epoch) = (Process::Absent, self.epoch + 1);
        } else if self.process.is_usable() || matches!(self.process, Process::Closing { .. }) {
            self.process = Process::Killed { since: self.now };
            self.tell_agent(AgentOp::Kill);
        }
    }

    pub(super) fn tell_agent(&mut self, op: AgentOp) {
        self.effects.push(Effect::Agent { epoch: self.epoch, op });
    }

    pub(super) fn process_exited(&mut self, exit: Exit) {
        let process = self.forget_process();
        let (status, mut stderr) = match exit {
            Exit::NotStarted(failure) => {
                self.back_off();
                return self.fail_active_turn(failure);
            }
            Exit::SetupFailed(error) => {
                self.back_off();
                self.emit(
                    self.saved.turn.as_ref().map(Turn::stamp),
                    EventKind::SetupFailed { error: error.clone() },
                );
                return self.fail_active_turn(Failure::transient(FailureCode::Workspace, error));
            }
            Exit::Ended { status, stderr_tail } => (status, stderr_tail),
        };
        self.redactor.text(&mut stderr);
        let stderr = text::tail(stderr.trim(), MAX_STDERR_BYTES);
        match process {
            Process::Starting { .. } => {
                self.back_off();
                let error =
                    format!("the agent ended before it was ready ({status}); try its `command` by hand");
                self.fail_active_turn(Failure::transient(FailureCode::StartFailed, error));
            }
            Process::Ready(_) => self.suspend_turn(format!("the agent ended ({status})"), 1, &stderr),
            Process::Killed { .. } if self.saved.ending.is_empty() => {
                self.suspend_turn("the agent was killed, as it did not stop".into(), 0, "")
            }
            _ => {}
        }
        for ending in &mut self.saved.ending {
            if let Outcome::Failed(failure) = &mut ending.outcome {
                if failure.code == FailureCode::StartFailed {
                    failure.attach("stdout", &self.last_noise);
                }
                failure.attach("stderr", &stderr);
            }
        }
    }

    pub(super) fn process_lost(&mut self, reason: String) {
        self.filing.held.clear();
        self.forget_process();
        self.suspend_turn(reason, 1, "");
    }

    pub(super) fn halt(&mut self) {
        self.draining = true;
        self.kill_process();
        self.suspend_turn("the host was shut down".into(), 0, "");
    }

    pub(super) fn recover(&mut self, recovery: Recovery) {
        if self.outcome_awaits_sync() || self.saved.speaker().is_some() || !self.saved.tasks.is_empty() {
            self.owe(Extent::Whole);
        }
        self.note_tasks(Vec::new(), true);
        match recovery {
            Recovery::Wake => self.suspend_turn("the host stopped".into(), 1, ""),
            Recovery::Crash(reason) => self.suspend_turn(reason, 1, ""),
            Recovery::Overdue(kind) => match self.failure_at(kind) {
                Some(failure) => self.fail_active_turn(failure),
                None => self.suspend_turn(format!("the session missed its {kind} deadline"), 1, ""),
            },
            Recovery::GiveUp(reason) => {
                let error = format!("the session's actors failed five times in a minute; last, {reason}");
                if self.saved.turn.is_some() {
                    self.back_off();
                    self.end_turn(Outcome::Failed(Failure::transient(FailureCode::Internal, error)));
                }
            }
        }
    }

    /// Ends a generation whose process is gone. The turn goes on in another, unless it is lost too often.
    fn suspend_turn(&mut self, reason: String, losses: u32, stderr: &str) {
        self.settle_endings();
        let exited = |error: String| Outcome::Failed(Failure::transient(FailureCode::AgentExited, error));
        self.end_aside(exited(reason.clone()));
        self.hold_requests();
        self.keep_idempotent_calls();
        self.cut_off_work();
        let Some(turn) = self.saved.turn.as_mut().filter(|turn| turn.is_prompted()) else { return };
        (turn.losses, turn.was_lost) = (turn.losses + losses, true);
        // A turn that waits parks as it is. Any other starts over from its messages.
        let is_waiting = !turn.requests.is_empty() || turn.has_news() || self.now < turn.limited_until;
        for member in turn.members.iter_mut().filter(|member| member.delivery != Delivery::Answered) {
            member.delivery = if is_waiting && member.taken { Delivery::Held } else { Delivery::Due };
        }
        self.dirty = true;
        if turn.members.is_empty() {
            self.end_turn(exited(reason));
        } else if turn.losses >= MAX_LOSSES {
            self.end_turn(exited(format!("the turn lost its process {MAX_LOSSES} times; last, {reason}")));
        } else {
            turn.phase =
                Phase::Suspended(if stderr.is_empty() { reason } else { format!("{reason}: {stderr}") });
            turn.forget_writes();
        }
    }

    pub(super) fn fail_active_turn(&mut self, failure: Failure) {
        if self.saved.turn.as_ref().is_some_and(Turn::is_active) {
            self.end_turn(Outcome::Failed(failure));
        }
    }

    fn forget_process(&mut self) -> Process {
        self.epoch += 1;
        self.note_tasks(Vec::new(), true);
        if self.filing.launch.take().is_none() && !matches!(self.process, Process::Absent | Process::Awaited)
        {
            self.owe(Extent::Whole);
        }
        mem::replace(&mut self.process, Process::Absent)
    }

    /// A runtime that started after the failure may well have the fix.
    pub(crate) fn forget_failures_before(&mut self, time: Timestamp) {
        if self.saved.failed_at < time {
            (self.saved.failed_starts, self.saved.not_before) = Default::default();
        }
    }

    fn back_off(&mut self) {
        let wait = FIRST_BACKOFF.saturating_mul(2_u32.saturating_pow(self.saved.failed_starts));
        (self.saved.failed_at, self.saved.not_before) = (self.now, self.now + wait.min(MAX_BACKOFF));
        self.saved.failed_starts = self.saved.failed_starts.saturating_add(1);
        self.dirty = true;
    }
}
