//! Tool calls.
//!
//! The agent and the bridge may both report a call. Whichever is first logs its start, and its end.

use serde::{Deserialize, Serialize};

use super::{
    Conversation, Effect,
    process::Process,
    turn::{Stamp, Turn},
};
use crate::protocol::{
    CallId, EventKind, TurnId,
    frame::{Call, CallResult, Grant, Verdict},
};

/// The most calls that are tracked at once. The oldest is then given up.
const MAX_OPEN_CALLS: usize = 1_024;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct OpenCall {
    pub id: CallId,
    pub name: String,
    /// The host has let it run. Of the others it is not known whether they run or wait their turn.
    pub is_admitted: bool,
}

impl OpenCall {
    pub(super) fn new(call: &Call, is_admitted: bool) -> Self {
        Self { id: call.id.clone(), name: call.name.clone(), is_admitted }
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
            opener: turn.members.first().map(|opener| opener.message.accepted),
            calls_left: self.limits.max_tool_calls.saturating_sub(turn.host_calls),
        }));
    }

    pub(super) fn start_call(&mut self, call: &Call) {
        let Some(turn) = self.saved.speaker_mut().filter(|turn| !turn.knows_call(&call.id)) else { return };
        turn.calls.push(OpenCall::new(call, false));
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
            self.answer_call(call.id, Err("The call was not run, because the session is paused.".into()));
        } else if needs_approval {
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
        calls.filter(|call| call.id == call_id).for_each(|call| call.is_admitted = true);
        self.tell_bridge(call_id, verdict);
    }

    pub(super) fn tell_bridge(&mut self, call_id: CallId, verdict: Verdict) {
        self.effects.push(Effect::Admit { call_id, verdict });
    }

    /// The agent calls whatever it was doing an error when it is stopped, even if the work was done.
    pub(super) fn finish_reported_call(&mut self, call_id: &CallId, mut result: CallResult) {
        result.outcome_unknown |= result.is_error && self.process.is_interrupted();
        self.finish_call(call_id, result);
    }

    pub(super) fn finish_call(&mut self, call_id: &CallId, result: CallResult) {
        self.withdraw_request_of(call_id);
        let owner = self.saved.turns_mut().find(|turn| turn.calls.iter().any(|call| call.id == *call_id));
        if let Some(turn) = owner {
            turn.calls.retain(|call| call.id != *call_id);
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

    pub(super) fn abandon_calls(&mut self) {
        let calls = self.saved.speaker().into_iter().flat_map(|turn| &turn.calls);
        for call_id in Vec::from_iter(calls.map(|call| call.id.clone())) {
            self.finish_call(&call_id, CallResult::cut_off());
        }
    }
}

impl Turn {
    fn knows_call(&self, id: &CallId) -> bool {
        let held = self.requests.iter().map(|request| &request.call).chain(&self.grants);
        self.calls.iter().map(|call| &call.id).chain(held.map(|call| &call.id)).any(|known| known == id)
    }
}
