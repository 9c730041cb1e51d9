//! When a session must next act, and what it does then.

use std::time::Duration;

use humantime::format_duration;

use super::{Conversation, process::Process};
use crate::protocol::{Deadline, DeadlineKind, Failure, FailureCode, Timestamp, settings::Limits};

/// On top of `kill_grace`, for a keeper to empty its tree on a loaded machine.
const REAPING_TIME: Duration = Duration::from_secs(1);

impl Conversation {
    pub(crate) fn deadline(&self) -> Option<Deadline> {
        let sync = self.sync_deadline().map(|at| Deadline { at, kind: DeadlineKind::Sync });
        let own = self.process_deadline().filter(|_| sync.is_none() || !self.only_syncs());
        own.into_iter().chain(sync).min_by_key(|deadline| deadline.at)
    }

    fn process_deadline(&self) -> Option<Deadline> {
        let limits = &self.limits;
        let due = |at, kind| Some(Deadline { at, kind });
        let live = match &self.process {
            Process::Absent | Process::Awaited => return None,
            Process::Starting { since } => return due(*since + limits.start_timeout, DeadlineKind::Start),
            Process::Closing { since } => return due(*since + limits.kill_grace, DeadlineKind::Stop),
            Process::Killed { since } => {
                return due(*since + limits.kill_grace + REAPING_TIME, DeadlineKind::Kill);
            }
            Process::Ready(live) => live,
        };
        if let Some(since) = live.interrupted_at {
            return due(since + limits.kill_grace, DeadlineKind::Stop);
        }
        let (Some(turn), Some(speaker)) = (&self.saved.turn, self.saved.speaker()) else {
            return due(self.idle_limit()?, DeadlineKind::Idle);
        };
        let expiry = turn.requests.iter().map(|request| request.expires_at).min();
        let time_left = limits.turn_timeout.saturating_sub(turn.worked);
        [
            due(live.last_progress + limits.stall_timeout, DeadlineKind::Stall)
                .filter(|_| speaker.calls.is_empty()),
            due(self.now + time_left, DeadlineKind::Turn).filter(|_| self.is_working()),
            self.hold_time().and_then(|at| due(at, DeadlineKind::Hold)),
            expiry.and_then(|at| due(at, DeadlineKind::Answer)),
        ]
        .into_iter()
        .flatten()
        .min_by_key(|deadline| deadline.at)
    }

    /// When a process that has no turn is closed. That ends its background tasks, so they put it off.
    pub(super) fn idle_limit(&self) -> Option<Timestamp> {
        let Process::Ready(live) = &self.process else { return None };
        let Limits { idle_timeout, turn_timeout, .. } = self.limits;
        let limit = match (self.saved.tasks.is_empty(), self.slot_is_wanted) {
            (true, true) => Duration::ZERO,
            (false, false) => idle_timeout.max(turn_timeout),
            _ => idle_timeout,
        };
        Some(live.expects_turn_until.max(live.last_progress + limit))
    }

    /// Charges the time since the last input to the turn, if it was at work.
    pub(super) fn pass_time(&mut self, now: Timestamp) {
        let is_working = self.is_working();
        if let Some(turn) = self.saved.turn.as_mut().filter(|_| is_working) {
            turn.worked += now.since(self.now);
        }
        self.now = now;
    }

    pub(super) fn meet_deadline(&mut self) {
        let Some(Deadline { kind, .. }) = self.deadline().filter(|deadline| deadline.at <= self.now) else {
            return;
        };
        match (kind, self.failure_at(kind)) {
            (DeadlineKind::Start, Some(failure)) => self.give_up_on_process(failure),
            (_, Some(failure)) => self.fail_active_turn(failure),
            (DeadlineKind::Sync, _) => self.sync_timed_out(),
            (DeadlineKind::Stop, _) => self.kill_process(),
            // Every input sees to holds, expiries and sleep. At `Kill` the machine is not answering: the deadline
            // stays due, so the supervisor restarts it.
            _ => {}
        }
    }

    /// How the turn fails at a deadline of this kind, if it does.
    pub(super) fn failure_at(&self, kind: DeadlineKind) -> Option<Failure> {
        let limits = &self.limits;
        let (code, error) = match kind {
            DeadlineKind::Start => (
                FailureCode::StartFailed,
                format!(
                    "the agent was not ready within {} (start_timeout); try its `command` by hand",
                    format_duration(limits.start_timeout)
                ),
            ),
            DeadlineKind::Stall => (
                FailureCode::Stalled,
                format!(
                    "the agent made no progress for {} (stall_timeout)",
                    format_duration(limits.stall_timeout)
                ),
            ),
            DeadlineKind::Turn => {
                let calls = self.saved.speaker().into_iter().flat_map(|turn| &turn.calls);
                let open =
                    Vec::from_iter(calls.map(|call| format!("{} ({})", call.name, call.id))).join(", ");
                let still_open = if open.is_empty() { open } else { format!("; still open: {open}") };
                let limit = format_duration(limits.turn_timeout);
                (FailureCode::Timeout, format!("the turn ran for {limit} (turn_timeout){still_open}"))
            }
            _ => return None,
        };
        Some(Failure::transient(code, error))
    }

    /// Waiting for a slot or for a person is not working time.
    fn is_working(&self) -> bool {
        self.process.is_usable()
            && self.filing.launch.is_none()
            && self.saved.turn.as_ref().is_some_and(|turn| turn.is_active() && !turn.is_blocked())
    }
}
