//! A session as a child: what it is told from above, and what it owes its parent.

use std::mem;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Conversation,
    control::{Pause, ROUNDING_USD},
};
use crate::protocol::{
    Actor, Content, EventKind, InputKind, MessageId, Mode,
    family::{Birth, Dispatch, INITIAL_MESSAGE, Leave, Notice, Recipient, Report},
    text::{head, head_within_json},
};

/// Leaves room, within 8 KiB, for the rest of a notice.
const MAX_ANSWER_JSON_BYTES: usize = 7_500;
const MAX_DETAIL_BYTES: usize = 1_000;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Duty {
    era: u64,
    pub max_depth: Option<usize>,
    /// How many of its parent's cancels it has taken.
    cancels: u32,
    pub is_unmetered: bool,
    /// Its parent has been told that it has work.
    is_busy: bool,
    /// What it was last allowed, and whether that was for the work that it has now.
    leave: Leave,
    has_leave: bool,
    /// Its work was cancelled from above, so its parent wants no notice.
    pub is_silent: bool,
    /// How its latest turn ended, and at which sequence.
    result: Option<(Value, Option<u64>)>,
}

impl Conversation {
    pub(super) fn take_dispatch(&mut self, position: u64, dispatch: Dispatch) {
        (self.facts.inbox_read, self.dirty) = (Some(position), true);
        match dispatch {
            Dispatch::Create(birth) => {
                // If it has been created before, its parent now takes it for unfinished.
                if !self.be_born(*birth) && !self.saved.duty.is_busy {
                    self.report(Report::Finished(None));
                }
            }
            _ if self.agent().is_none() => {}
            Dispatch::Leave(leave) => {
                let (before, duty) = (self.saved.duty.leave.budget_left, &mut self.saved.duty);
                let dollars = |left: Option<f64>| left.unwrap_or(f64::MAX);
                self.process_is_stale |= (dollars(before) - dollars(leave.budget_left)).abs() > ROUNDING_USD;
                (duty.leave, duty.has_leave) = (leave, duty.is_busy);
            }
            Dispatch::Cancel(nth) if nth <= self.saved.duty.cancels => {}
            Dispatch::Cancel(nth) => {
                self.cancel(Actor::Runtime);
                (self.saved.duty.cancels, self.saved.duty.is_silent) = (nth, self.saved.duty.is_busy);
            }
            Dispatch::Erase => _ = self.erase(None),
            Dispatch::Report { from, era, report } if era == self.erased_through => {
                self.hear_child(from, report)
            }
            Dispatch::Report { .. } => {}
        }
    }

    /// Says whether the session was new.
    pub(super) fn be_born(&mut self, mut birth: Birth) -> bool {
        if !self.take_birth(&mut birth) {
            return false;
        }
        let Birth { mut text, metadata, goal, era, max_depth, hops, cancels, is_unmetered, .. } = birth;
        let is_child = !self.ancestors.is_empty();
        if is_child {
            self.saved.duty = Duty {
                era,
                max_depth: Some(max_depth),
                cancels,
                is_unmetered,
                is_busy: true,
                ..Duty::default()
            };
        }
        if let Some(mut goal) = goal {
            text += &format!("\n\nYour goal, for which you call goal_complete once it is met: {goal}");
            self.redactor.text(&mut goal);
            self.begin_goal(goal, if is_child { Actor::Agent } else { Actor::Host });
        }
        let content = Content { text, metadata, ..Content::default() };
        let message = self.log_message(MessageId::unchecked(INITIAL_MESSAGE), content, Mode::Queue, false);
        self.open_turn(message, None);
        self.saved.hops = hops;
        true
    }

    /// What holds for the work that it has now.
    pub(super) fn leave(&self) -> Option<Leave> {
        self.saved.duty.has_leave.then_some(self.saved.duty.leave)
    }

    pub(super) fn awaits_leave(&self) -> bool {
        !self.ancestors.is_empty() && !self.saved.duty.has_leave
    }

    /// Whether a turn is in flight, or will be with no goal's doing.
    pub(super) fn has_turns_to_come(&self) -> bool {
        self.saved.turns().next().is_some()
            || self.outcome_awaits_sync()
            || self.queue.len() > 0
            || self.has_waking_input()
            || self.has_unfinished_children()
    }

    /// Tells the parent when work begins or ends, in the commit that shows it.
    pub(super) fn report_work(&mut self) {
        if self.ancestors.is_empty() {
            return;
        }
        let is_busy = self.has_turns_to_come() || self.has_active_goal();
        let duty = &mut self.saved.duty;
        let report = match (mem::replace(&mut duty.is_busy, is_busy), is_busy) {
            (false, true) => Report::Busy,
            (true, false) => {
                duty.has_leave = false;
                let (mut details, mut outcome) =
                    duty.result.take().unwrap_or((json!({"status": "cancelled"}), None));
                if !self.saved.tasks.is_empty() {
                    (details["backgroundTasksStillRunning"], outcome) = (self.saved.tasks.len().into(), None);
                }
                let notice = Notice {
                    kind: InputKind::ChildTerminalResult,
                    details,
                    outcome,
                    hops: self.saved.hops,
                    cancels: duty.cancels,
                };
                Report::Finished((!mem::take(&mut duty.is_silent)).then_some(notice))
            }
            _ => return,
        };
        self.report(report);
    }

    pub(super) fn report_spend(&mut self, dollars: f64) {
        self.saved.duty.leave.budget_left.iter_mut().for_each(|left| *left -= dollars);
        self.report(Report::Spent(dollars));
    }

    /// Passes on what the parent should know of an event that has just been given this session's last sequence.
    pub(super) fn report_event(&mut self, event: &EventKind) {
        let brief = |text| head(text, MAX_DETAIL_BYTES);
        let (kind, details) = match event {
            EventKind::ApprovalRequested { approvals } => {
                let tools = Vec::from_iter(approvals.iter().map(|approval| &approval.name));
                (InputKind::ChildRequiresAction, json!({"awaits": "a person's approval", "tools": tools}))
            }
            EventKind::QuestionAsked { .. } => {
                (InputKind::ChildRequiresAction, json!({"awaits": "a person's answer"}))
            }
            EventKind::RequestSettled { outcome, .. } => {
                (InputKind::ChildRequiresActionResolved, json!({"outcome": outcome}))
            }
            EventKind::Paused { reason, terminal: false, .. } if self.pause() != Some(Pause::Inherited) => {
                (InputKind::ChildPaused, json!({"reason": reason}))
            }
            EventKind::CapacityWaiting { earliest_reset_at, .. } => {
                (InputKind::ChildWaitingCapacity, json!({"earliestResetAt": earliest_reset_at}))
            }
            EventKind::GoalProgress { progress_note, .. } => {
                (InputKind::ChildProgress, json!({"progressNote": brief(progress_note)}))
            }
            other => return self.note_result(other),
        };
        if !self.saved.duty.is_silent {
            let (hops, cancels) = (self.saved.hops, self.saved.duty.cancels);
            self.report(Report::Notice(Notice { kind, details, outcome: None, hops, cancels }));
        }
    }

    fn note_result(&mut self, event: &EventKind) {
        let mut details = match event {
            EventKind::TurnCompleted { maintenance: true, .. } if self.saved.duty.result.is_some() => return,
            EventKind::TurnCompleted { output, result, .. } => {
                let answer =
                    result.as_ref().map_or_else(|| fitted(output), |result| fitted(&result.to_string()));
                json!({"status": "completed", "finalAnswer": answer})
            }
            EventKind::TurnFailed { failure, .. } => {
                json!({"status": "failed", "code": failure.code, "error": fitted(&failure.error)})
            }
            EventKind::TurnCancelled { .. } | EventKind::Paused { terminal: true, .. } => {
                json!({"status": "cancelled"})
            }
            _ => return,
        };
        details["sequence"] = self.sequence.into();
        if let Some(goal) = &self.goal {
            details["goalStatus"] = json!(goal.status);
        }
        self.saved.duty.result = Some((details, Some(self.sequence)));
    }

    fn report(&mut self, report: Report) {
        if let Some(parent) = self.ancestors.last().cloned() {
            let (from, era) = (self.id.clone(), self.saved.duty.era);
            self.dispatch(Recipient::One(parent), Dispatch::Report { from, era, report });
        }
    }
}

fn fitted(text: &str) -> String {
    match head_within_json(text, MAX_ANSWER_JSON_BYTES) {
        start if start.len() < text.len() => format!("{start}… [cut short; session_events has all of it]"),
        whole => whole.into(),
    }
}
