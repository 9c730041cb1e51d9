//! `wait_for_input`, the long wait. Its call is a request that is held at once, so the turn parks.

use std::time::Duration;

use serde_json::json;

use super::{
    Conversation,
    ending::Outcome,
    inputs::Origin,
    requests::{Need, Request},
    turn::{Role, Turn},
};
use crate::protocol::{
    Actor, EventKind, InputKind, Timestamp,
    family::WAIT_FOR_INPUT,
    frame::{Call, CallResult},
};

pub(super) const WAITING: &str = "You are now waiting. Do nothing more: you will be woken.";

impl Turn {
    pub(super) fn long_wait(&self) -> Option<&Request> {
        self.requests.iter().find(|request| request.need == Need::Input)
    }
}

impl Conversation {
    /// Logs the start of a wait, and returns its deadline. The input has been checked against the tool's schema.
    pub(super) fn begin_wait(&mut self, call: &Call) -> Timestamp {
        self.end_wait("cancelled");
        if let Some(turn) = &mut self.saved.turn {
            turn.last_text = std::mem::take(&mut self.last_text);
            let (stamp, reason) = (turn.stamp(), call.input["reason"].as_str().unwrap_or_default().into());
            self.emit(
                Some(stamp.clone()),
                EventKind::WaitStarted { actor: Actor::Agent, reason, wait_turn_id: stamp.0 },
            );
        }
        self.now + Duration::from_secs(call.input["timeoutSeconds"].as_u64().unwrap_or(0))
    }

    /// Keeps what would be the turn's output if a queued message ended its wait.
    pub(super) fn note_last_text(&mut self, text: &str) {
        match &mut self.saved.turn {
            Some(turn) if turn.long_wait().is_some() => text.clone_into(&mut turn.last_text),
            _ if self.tools.deferrable.iter().any(|name| name == WAIT_FOR_INPUT) => {
                text.clone_into(&mut self.last_text)
            }
            _ => {}
        }
    }

    pub(super) fn drive_wait(&mut self) {
        let Some((turn, wait)) = self.saved.turn.as_ref().and_then(|turn| Some((turn, turn.long_wait()?)))
        else {
            return;
        };
        if turn.members.iter().any(|member| member.is_steer() && !member.taken) {
            self.end_wait("steer");
        } else if self.has_unread_waking_input() {
            self.end_wait("input");
        } else if wait.expires_at <= self.now {
            let details = json!({"reason": wait.call.input["reason"]});
            self.add_input(None, Origin::new(InputKind::SessionWaitTimeout, None), &details);
            self.end_wait("timeout");
        } else if self.queue.len() > 0
            && turn.requests.len() == 1
            && !turn.has_news()
            && !self.process.is_busy()
        {
            self.end_wait("message");
            self.saved
                .turn
                .iter_mut()
                .for_each(|turn| turn.answer.output = std::mem::take(&mut turn.last_text));
            return self.end_turn(Outcome::Completed);
        } else {
            return;
        }
        self.take_inputs(Role::Steer);
    }

    fn end_wait(&mut self, outcome: &str) {
        let ended = self
            .saved
            .turn
            .as_mut()
            .and_then(|turn| turn.requests.extract_if(.., |it| it.need == Need::Input).next());
        if let Some(Request { call, waiter, .. }) = ended {
            self.log_wait_end(outcome);
            let result = CallResult::success(format!("The wait is over: {outcome}."));
            self.end_deferred(call.id, waiter.map(|(waiter, _)| waiter), result);
        }
    }

    pub(super) fn log_wait_end(&mut self, outcome: &str) {
        self.emit(
            self.saved.turn.as_ref().map(Turn::stamp),
            EventKind::WaitFinished { outcome: outcome.into() },
        );
    }
}
