//! A tracing span for each turn and each tool call, made from the events that are stored.
//!
//! They carry ids and outcomes, and never a text or an input. A turn that parks gets a span for each time awake.

use std::collections::HashMap;

use tracing::{Span, field::Empty, info_span};

use crate::protocol::{CallId, Event, EventKind, TurnId, record::Commit};

#[derive(Default)]
pub(super) struct Spans {
    /// Before the turns, so that they close first.
    calls: HashMap<CallId, Span>,
    turns: HashMap<TurnId, Span>,
}

impl Spans {
    pub(super) fn of_turn(&self, turn: &TurnId) -> Span {
        self.turns.get(turn).cloned().unwrap_or_else(Span::none)
    }

    pub(super) fn follow(&mut self, commit: &Commit) {
        for event in &commit.facts.events {
            if let Some(turn) = &event.turn_id {
                self.note(event, turn, &commit.session.info.agent);
            }
        }
    }

    fn note(&mut self, event: &Event, turn: &TurnId, agent: &str) {
        match &event.kind {
            EventKind::TurnStarted { .. } | EventKind::TurnContinued { .. } => {
                let span = self.turns.entry(turn.clone()).or_insert_with(|| {
                    info_span!(parent: None, "turn", session = %event.session_id, agent, %turn,
                        generation = Empty, outcome = Empty, cost_usd = Empty)
                });
                span.record("generation", event.turn_generation);
            }
            EventKind::ToolCallStarted { call_id, name, .. } => {
                let span = info_span!(parent: &self.of_turn(turn), "tool_call", session = %event.session_id,
                    tool = name, call = %call_id, is_error = Empty);
                self.calls.insert(call_id.clone(), span);
            }
            EventKind::ToolCallFinished { call_id, is_error, .. } => {
                self.calls.remove(call_id).inspect(|span| _ = span.record("is_error", is_error));
            }
            ending => {
                let Some((outcome, cost_usd)) = ending.turn_ending() else { return };
                let span = self.turns.remove(turn).unwrap_or_else(Span::none);
                span.record("outcome", outcome).record("cost_usd", cost_usd);
                if let EventKind::TurnFailed { failure, .. } = ending {
                    tracing::warn!(parent: &span, code = %failure.code, error = ?failure.error, "the turn failed");
                }
            }
        }
    }
}
