//! How a turn ends. Every outcome passes through here, which is why each message gets exactly one.
//!
//! A turn's outcome is decided first, and logged once the agent has stopped working on it. In between,
//! the next turn is already in flight, so commands act as if the first had ended at once. If the agent has files, the
//! outcome also waits for their sync.

use serde::{Deserialize, Serialize};

use super::{
    Conversation,
    turn::{Role, Turn},
};
use crate::protocol::{
    Actor, EventKind, Failure, FailureCode, MessageState, content::Extent, record::MessageRecord,
};

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Ending {
    pub turn: Turn,
    pub outcome: Outcome,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Outcome {
    Completed,
    /// It reached `max_turns`, and the goal carries the work on.
    Segment,
    Failed(Failure),
    Interrupted,
    Cancelled,
    Superseded,
}

impl Conversation {
    /// Decides the outcome of the turn in flight, and tells the agent to stop if it is still at work.
    pub(super) fn end_turn(&mut self, outcome: Outcome) {
        if self.saved.turn.is_none() {
            return;
        }
        let outcome = match outcome {
            Outcome::Failed(failure) if failure.code == FailureCode::MaxTurns && self.has_active_goal() => {
                Outcome::Segment
            }
            other => other,
        };
        let ends_goal = match &outcome {
            Outcome::Failed(failure) if failure.code == FailureCode::BudgetExhausted => Some("budget"),
            Outcome::Failed(_) => Some("turn_failed"),
            Outcome::Interrupted | Outcome::Cancelled => Some("cancelled"),
            _ => None,
        };
        if let Some(reason) = ends_goal {
            self.pause_goal(Actor::Runtime, reason, None);
        }
        self.withdraw_all_requests();
        self.saved
            .ending
            .extend(self.saved.aside.take().map(|turn| Ending { turn, outcome: outcome.clone() }));
        let Some(mut turn) = self.saved.turn.take() else { return };
        self.release_inputs(&mut turn, &outcome);
        let untaken = turn.members.extract_if(.., |member| member.role == Role::Steer && !member.taken);
        for steer in Vec::from_iter(untaken).into_iter().rev() {
            self.facts.put_message(self.queue.push_front(steer.message));
        }
        self.saved.ending.push(Ending { turn, outcome });
        self.dirty = true;
        self.interrupt_agent();
    }

    /// Logs the outcome of the turn that the agent started ahead of the one in flight.
    pub(super) fn end_aside(&mut self, outcome: Outcome) {
        if let Some(turn) = self.saved.aside.take() {
            self.saved.ending.push(Ending { turn, outcome });
            self.settle_endings();
        }
    }

    pub(super) fn settle_endings(&mut self) {
        while !self.saved.ending.is_empty() {
            self.cut_off_work();
            let ending = self.saved.ending.remove(0);
            if self.syncs_files() && (ending.turn.has_reached_agent() || self.outcome_awaits_sync()) {
                self.saved.unsynced.push(ending);
                self.dirty = true;
                self.owe(Extent::Whole);
            } else {
                self.settle(ending);
            }
        }
    }

    /// Logs the end of the text and the calls that the agent has left open.
    pub(super) fn cut_off_work(&mut self) {
        self.close_draft();
        self.abandon_calls();
    }

    pub(super) fn settle(&mut self, Ending { turn, outcome }: Ending) {
        let (stamp, message_ids, cost_usd) = (turn.stamp(), turn.message_ids(), turn.cost_usd);
        let cancelled = |message_ids, reason: &str| {
            (
                MessageState::Cancelled,
                EventKind::TurnCancelled { message_ids, reason: reason.into(), cost_usd },
            )
        };
        if let Outcome::Failed(Failure { code: FailureCode::Auth, error, .. }) = &outcome {
            self.emit(Some(stamp.clone()), EventKind::CredentialAuthNeeded { error: error.clone() });
        }
        let (state, event) = match outcome {
            Outcome::Completed | Outcome::Segment => (
                MessageState::Completed,
                EventKind::TurnCompleted {
                    maintenance: message_ids.is_empty()
                        && turn.answer.output.trim().is_empty()
                        && turn.answer.result.is_none(),
                    segment_limit: matches!(outcome, Outcome::Segment).then(|| "max_turns".into()),
                    message_ids,
                    output: turn.answer.output,
                    result: turn.answer.result,
                    usage: turn.usage,
                    cost_usd,
                },
            ),
            Outcome::Failed(failure) => {
                (MessageState::Failed, EventKind::TurnFailed { message_ids, failure, cost_usd })
            }
            Outcome::Interrupted => cancelled(message_ids, "interrupted"),
            Outcome::Cancelled => cancelled(message_ids, "cancelled"),
            Outcome::Superseded => (
                MessageState::Cancelled,
                EventKind::TurnSuperseded { message_ids, reason: "superseded".into(), cost_usd },
            ),
        };
        self.facts.turn_times.push(turn.worked);
        let settled = Some(self.emit(Some(stamp), event));
        self.saved.has_history |= turn.members.iter().any(|member| member.taken);
        self.keep_snapshot(self.sequence);
        for member in turn.members {
            self.facts.put_message(&MessageRecord { state, settled, ..member.message });
        }
    }
}
