//! Parking: a turn that must wait gives up its process, and goes on later as its next generation.
//!
//! It waits for a person, for a result, for the provider's rate limit to pass, or for a pause to end. A parked turn is a
//! suspended one that has nothing to go on with yet, so whether it is parked is never stored, only derived.

use std::time::Duration;

use super::{
    Conversation,
    control::Pause,
    process::Process,
    turn::{Phase, Turn},
};
use crate::protocol::{EventKind, Failure, FailureCode, Timestamp, frame::Reset, policy::is_host_tool_name};

/// How long a call waits for a person while another session wants the slot.
const CONTENDED_HOLD: Duration = Duration::from_secs(1);
/// How often one turn may wait out a rate limit.
const MAX_RATE_LIMITS: u32 = 20;
/// The longest limit that a provider has is a week. Past it, the turn tries again.
const MAX_RATE_LIMIT_WAIT: Duration = Duration::from_hours(8 * 24);

impl Conversation {
    /// Whether the turn in flight has something to do, as opposed to something to wait for.
    pub(super) fn can_go_on(&self) -> bool {
        let can_go_on = |turn: &Turn| {
            turn.has_unsent() || turn.has_news() || turn.requests.is_empty() && self.now >= turn.limited_until
        };
        self.pause().is_none() && self.saved.turn.as_ref().is_some_and(can_go_on)
    }

    /// When the calls that wait for a person are to be held. It is never while another call runs.
    pub(super) fn hold_time(&self) -> Option<Timestamp> {
        let Process::Ready(live) = &self.process else { return None };
        let turn = self.saved.turn.as_ref()?;
        let since = turn.requests.iter().filter_map(|request| Some(request.waiter.as_ref()?.1)).min()?;
        let hold = match self.limits.approval_hold {
            _ if turn.long_wait().is_some()
                || live.is_yielding
                || self.draining
                || self.pause().is_some() =>
            {
                Duration::ZERO
            }
            hold if self.slot_is_wanted => hold.min(CONTENDED_HOLD),
            hold => hold,
        };
        turn.calls.iter().all(|call| !call.is_admitted).then(|| since + hold)
    }

    /// Asks an agent that is at work to stop, if its turn must wait.
    pub(super) fn begin_parking(&mut self) {
        let is_time_to_hold = self.hold_time().is_some_and(|time| time <= self.now);
        let is_paused = self.pause().is_some();
        let (Some(turn), Process::Ready(live)) = (&self.saved.turn, &self.process) else { return };
        // A wait has no effect to finish.
        let only_waits = turn
            .calls
            .iter()
            .all(|call| !call.is_admitted || !is_host_tool_name(&call.name) || call.is_waiting());
        if is_time_to_hold || live.must_yield && !turn.runs_host_call() {
            self.ask_agent_to_yield();
            self.hold_requests();
        } else if is_paused && !live.is_yielding && live.interrupted_at.is_none() && only_waits {
            self.hold_requests();
            self.interrupt_agent();
        }
    }

    pub(super) fn rate_limited(&mut self, reset: Reset) {
        let Some(turn) = self.saved.turn.as_mut().filter(|turn| turn.is_prompted()) else { return };
        turn.rate_limits += 1;
        if turn.rate_limits > MAX_RATE_LIMITS {
            let error = format!("the turn waited out the provider's rate limit {MAX_RATE_LIMITS} times");
            return self.fail_active_turn(Failure::transient(FailureCode::Provider, error));
        }
        let wait = match reset {
            Reset::At(time) => time.since(self.now),
            Reset::In(span) => span,
        };
        turn.limited_until = self.now + wait.clamp(Duration::from_secs(1), MAX_RATE_LIMIT_WAIT);
        let (stamp, event) = (turn.stamp(), EventKind::capacity_waiting(turn.limited_until));
        self.emit(Some(stamp), event);
        self.interrupt_agent();
    }

    /// Ends the generation of a turn whose agent is quiet.
    pub(super) fn park(&mut self) {
        let pause = self.pause();
        self.end_aside(super::ending::Outcome::Interrupted);
        self.hold_requests();
        self.cut_off_work();
        if let Some(turn) = self.saved.turn.as_mut().filter(|turn| turn.is_active()) {
            let reason = match pause {
                Some(_) => "a pause",
                None if turn.needs_person() => "a person's answer",
                None if turn.long_wait().is_some() => "input",
                None if !turn.requests.is_empty() => "a tool's result",
                None if self.now < turn.limited_until => "the provider's rate limit",
                None => "a new process",
            };
            turn.phase = Phase::Suspended(format!("it was parked, waiting for {reason}"));
            self.dirty = true;
        }
        self.close_process();
    }

    /// When a session that is asleep has something to do.
    pub(crate) fn wake_at(&self) -> Option<Timestamp> {
        let is_unfinished =
            self.saved.is_erasing || !self.saved.ending.is_empty() || self.outcome_awaits_sync();
        let Some(turn) = self.saved.turn.as_ref().filter(|turn| !is_unfinished && !turn.is_prompted()) else {
            // Another configuration may give its children the budget to go on.
            let holds_children = self.has_unfinished_children() && self.pause() == Some(Pause::BudgetSpent);
            return (is_unfinished || self.saved.turn.is_some())
                .then_some(self.saved.not_before)
                .or(holds_children.then_some(Timestamp::AT_NEXT_START));
        };
        let expiry = turn.requests.iter().map(|request| request.expires_at).min();
        match self.pause() {
            Some(Pause::Asked | Pause::AskedByAgent | Pause::Inherited) => expiry,
            // Only another configuration can end these.
            Some(_) => Some(Timestamp::AT_NEXT_START),
            None if self.awaits_leave() => expiry,
            None if self.can_go_on() => Some(self.saved.not_before),
            None => expiry.or(Some(turn.limited_until)),
        }
    }
}
