//! Tool calls.
//!
//! The agent and the bridge may both report a call. Whichever is first logs its start, and its end.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Conversation, Effect,
    process::Process,
    turn::{Stamp, Turn},
};
use crate::protocol::{
    CallId, EventKind, TurnId,
    content::Extent,
    family::SESSION_WAIT,
    frame::{Call, CallResult, Grant, Verdict},
    settings::ToolTraits,
};

/// The most calls that are tracked at once. The oldest is then given up.
const MAX_OPEN_CALLS: usize = 1_024;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct OpenCall {
    pub id: CallId,
    pub name: String,
    /// The host has let it run. Of the others it is not known whether they run or wait their turn.
    pub is_admitted: bool,
    /// No agent waits for it, so its end is news.
    pub is_unattended: bool,
    /// Kept only if the call may be run again.
    pub input: Option<Value>,
}

impl OpenCall {
    pub(super) fn is_waiting(&self) -> bool {
        self.is_admitted && self.name == SESSION_WAIT
    }

    pub(super) fn new(call: &Call, tools: &ToolTraits) -> Self {
        let input = tools.idempotent.contains(&call.name).then(|| call.input.clone());
        Self { id: call.id.clone(), name: call.name.clone(), is_admitted: false, is_unattended: false, input }
    }
}

impl Conversation {
    /// Keeps the bridge armed for the turn in flight while the agent works on it. A turn that the agent slips in
    /// ahead shares that, since arming anew would cancel the calls that are running.
    pub(super) fn arm_bridge(&mut self) {
        let is_at_work = matches!(self.process, Process::Ready(_)) && self.saved.ending.is_empty();
        let turn = self.saved.turn.as_ref().filter(|turn| is_at_work && turn.is_prompted());
        if self.armed.as_ref() == turn.map(|turn| &turn.id) {
            return;
        }
        self.armed = turn.map(|turn| turn.id.clone());
        self.effects.push(turn.map_or(Effect::Disarm, |turn| Effect::Arm {
            turn_id: turn.id.clone(),
            opener: turn.cause(),
            calls_left: self.limits.max_tool_calls.saturating_sub(turn.host_calls),
        }));
    }

    pub(super) fn start_call(&mut self, call: &Call) {
        let Some(turn) = self.saved.speaker_mut().filter(|turn| !turn.knows_call(&call.id)) else { return };
        turn.calls.push(OpenCall::new(call, &self.tools));
        let evicted = (turn.calls.len() > MAX_OPEN_CALLS).then(|| turn.calls[0].id.clone());
        let Call { id: call_id, name, input } = call.clone();
        self.emit_for_speaker(EventKind::ToolCallStarted { call_id, name, input });
        if let Some(oldest) = evicted {
            self.finish_call(&oldest, CallResult::cut_off());
        }
    }

    /// Lets a call run once its start is stored, or asks for approval first.
    pub(super) fn admit(&mut self, turn_id: &TurnId, call: Call, needs_approval: bool) {
        if self.armed.as_ref() != Some(turn_id) {
            return self.tell_bridge(call.id, Err("The call was not run, because its turn is over.".into()));
        }
        self.start_call(&call);
        if let Some(turn) = self.saved.speaker_mut() {
            turn.host_calls = turn.host_calls.saturating_add(call.is_for_host().into());
        }
        if self.pause().is_some() {
            return self
                .answer_call(call.id, Err("The call was not run, because the session is paused.".into()));
        }
        if self.tools.deferrable.contains(&call.name) {
            if self.join_deferred(&call) {
                return;
            }
            self.facts.deferrable_calls.push(call.id.clone());
            self.dirty = true;
        }
        if needs_approval || self.is_goal_rewrite(&call) {
            self.ask_about(call);
        } else {
            self.answer_call(call.id, Ok(Grant::default()));
        }
    }

    /// Lets an open call run, or ends it with the refusal.
    pub(super) fn answer_call(&mut self, call_id: CallId, verdict: Verdict) {
        if let Err(refusal) = &verdict {
            self.finish_call(&call_id, CallResult::error(refusal));
        }
        let calls = self.saved.speaker_mut().into_iter().flat_map(|turn| &mut turn.calls);
        for call in calls.filter(|call| call.id == call_id) {
            call.is_admitted = true;
            // After a crash, this is what says that it may be run again.
            self.dirty |= call.input.is_some();
        }
        self.tell_bridge(call_id, verdict);
    }

    pub(super) fn tell_bridge(&mut self, call_id: CallId, verdict: Verdict) {
        self.effects.push(Effect::Admit { call_id, verdict });
    }

    /// The agent calls whatever it was doing an error when it is stopped, even if the work was done.
    pub(super) fn finish_reported_call(&mut self, call_id: &CallId, mut result: CallResult) {
        result.outcome_unknown |= result.is_error && self.process.is_interrupted();
        self.owe(Extent::HotPaths);
        self.finish_call(call_id, result);
    }

    pub(super) fn finish_call(&mut self, call_id: &CallId, result: CallResult) {
        self.withdraw_request_of(call_id);
        let owner = self.saved.turns_mut().find(|turn| turn.calls.iter().any(|call| call.id == *call_id));
        if let Some(turn) = owner {
            let ended = turn.calls.extract_if(.., |call| call.id == *call_id).next();
            if ended.is_some_and(|call| call.is_unattended) {
                turn.add_news(self.sequence + 1);
            }
            let stamp = turn.stamp();
            self.log_call_end(stamp, call_id.clone(), result);
        }
        if let Process::Ready(live) = &mut self.process {
            live.last_progress = self.now;
        }
    }

    pub(super) fn log_call_end(&mut self, turn: Stamp, call_id: CallId, result: CallResult) {
        let CallResult { content, is_error, outcome_unknown } = result;
        self.emit(Some(turn), EventKind::ToolCallFinished { call_id, is_error, content, outcome_unknown });
    }

    /// Logs the end of a call that no agent waits for. The turn in flight goes on to hear of it.
    pub(super) fn log_news(&mut self, call_id: CallId, result: CallResult) {
        let Some(turn) = &mut self.saved.turn else { return };
        turn.add_news(self.sequence + 1);
        let stamp = turn.stamp();
        self.log_call_end(stamp, call_id, result);
    }

    /// Sets aside the running calls of idempotent tools, to be run again in the next generation.
    pub(super) fn keep_idempotent_calls(&mut self) {
        let Some(turn) = &mut self.saved.turn else { return };
        let kept = turn.calls.extract_if(.., |call| call.is_admitted && call.input.is_some());
        turn.reruns.extend(
            kept.filter_map(|OpenCall { id, name, input, .. }| Some(Call { id, name, input: input? })),
        );
    }

    pub(super) fn abandon_calls(&mut self) {
        let calls = self.saved.speaker().into_iter().flat_map(|turn| &turn.calls);
        for call_id in Vec::from_iter(calls.map(|call| call.id.clone())) {
            self.finish_call(&call_id, CallResult::cut_off());
        }
    }
}

impl Turn {
    fn knows_call(&self, id: &CallId) -> bool {
        let held = self.requests.iter().map(|request| &request.call).chain(&self.grants).chain(&self.reruns);
        self.calls.iter().map(|call| &call.id).chain(held.map(|call| &call.id)).any(|known| known == id)
    }
}
