//! Tool calls, and the approvals that they wait for.
//!
//! The agent and the bridge may both report a call. Whichever is first logs its start, and its end.

use serde::{Deserialize, Serialize};

use super::{Conversation, Effect, process::Process};
use crate::protocol::{
    Approval, ApprovalId, ApprovalOutcome, CallId, Decision, EventKind, Timestamp, TurnId,
    frame::{Call, CallResult, Verdict},
};

/// The most calls that are tracked at once. The oldest is then given up.
const MAX_OPEN_CALLS: usize = 1_024;
const TURN_IS_OVER: &str = "The call was not run, because its turn is over.";

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct OpenCall {
    pub id: CallId,
    pub name: String,
    /// The approval that it waits for.
    pub approval: Option<Pending>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Pending {
    pub id: ApprovalId,
    pub expires_at: Timestamp,
}

impl Conversation {
    /// Keeps the bridge armed for the turn that the agent is working on, and for no other.
    pub(super) fn arm_bridge(&mut self) {
        let is_at_work = matches!(self.process, Process::Ready(_)) && self.saved.ending.is_empty();
        let turn = self.saved.speaker().filter(|_| is_at_work);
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
        let Some(turn) = self.saved.speaker_mut() else { return };
        if turn.calls.iter().any(|open| open.id == call.id) {
            return;
        }
        turn.calls.push(OpenCall { id: call.id.clone(), name: call.name.clone(), approval: None });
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
            return self.answer_call(call.id, Err(TURN_IS_OVER.into()));
        }
        self.start_call(&call);
        if let Some(turn) = self.saved.speaker_mut() {
            turn.host_calls = turn.host_calls.saturating_add(call.is_for_host().into());
        }
        if needs_approval { self.request_approval(call) } else { self.answer_call(call.id, Ok(())) }
    }

    /// The agent calls whatever it was doing an error when it is stopped, even if the work was done.
    pub(super) fn finish_reported_call(&mut self, call_id: &CallId, mut result: CallResult) {
        result.outcome_unknown |= result.is_error && !self.saved.ending.is_empty();
        self.finish_call(call_id, result);
    }

    pub(super) fn finish_call(&mut self, call_id: &CallId, result: CallResult) {
        self.withdraw_approval(call_id);
        let Some(turn) = self.saved.speaker_mut() else { return };
        if turn.calls.extract_if(.., |call| call.id == *call_id).count() > 0 {
            let CallResult { content, is_error, outcome_unknown } = result;
            let call_id = call_id.clone();
            self.emit_for_speaker(EventKind::ToolCallFinished {
                call_id,
                is_error,
                content,
                outcome_unknown,
            });
        }
        if let Process::Ready(live) = &mut self.process {
            live.last_progress = self.now;
        }
    }

    pub(super) fn abandon_calls(&mut self) {
        for call_id in self.open_calls(|_| true) {
            self.finish_call(&call_id, CallResult::cut_off());
        }
    }

    fn request_approval(&mut self, call: Call) {
        let id = ApprovalId::unchecked(self.new_id("approval"));
        let expires_at = self.now + self.limits.approval_timeout;
        let Some(open) = self.open_call(&call.id).filter(|open| open.approval.is_none()) else { return };
        open.approval = Some(Pending { id: id.clone(), expires_at });
        let Call { id: call_id, name, mut input } = call;
        self.redactor.json(&mut input);
        let approval = Approval { id, session_id: self.id.clone(), call_id, name, input, expires_at };
        self.facts.approvals_opened.push(approval.clone());
        self.emit_for_speaker(EventKind::ApprovalRequested { approvals: vec![approval] });
    }

    pub(super) fn decide(&mut self, id: &ApprovalId, Decision { allow, by, reason }: Decision) -> bool {
        let waiting = self.open_calls(|call| call.approval.as_ref().is_some_and(|pending| pending.id == *id));
        let Some(call_id) = waiting.into_iter().next() else { return false };
        let (outcome, verdict) = match &reason {
            _ if allow => (ApprovalOutcome::Allowed, Ok(())),
            Some(reason) => (ApprovalOutcome::Denied, Err(format!("The call was denied: {reason}"))),
            None => (ApprovalOutcome::Denied, Err("The call was denied.".into())),
        };
        self.settle_approval(&call_id, outcome, by, reason, verdict);
        true
    }

    pub(super) fn expire_approvals(&mut self) {
        let now = self.now;
        for call_id in self.open_calls(|call| call.approval.as_ref().is_some_and(|it| it.expires_at <= now)) {
            let verdict = Err("The call was denied, because nobody approved it in time.".into());
            self.settle_approval(&call_id, ApprovalOutcome::Expired, None, None, verdict);
        }
    }

    pub(super) fn withdraw_approvals(&mut self) {
        for call_id in self.open_calls(|call| call.approval.is_some()) {
            self.withdraw_approval(&call_id);
        }
    }

    pub(super) fn withdraw_approval(&mut self, call_id: &CallId) {
        let verdict = Err("The call was not run: it was given up while it waited for approval.".into());
        self.settle_approval(call_id, ApprovalOutcome::Withdrawn, None, None, verdict);
    }

    fn settle_approval(
        &mut self,
        call_id: &CallId,
        outcome: ApprovalOutcome,
        by: Option<String>,
        reason: Option<String>,
        verdict: Verdict,
    ) {
        let Some(pending) = self.open_call(call_id).and_then(|call| call.approval.take()) else { return };
        self.facts.approvals_settled.push((pending.id.clone(), outcome));
        self.emit_for_speaker(EventKind::ApprovalSettled { approval_id: pending.id, outcome, by, reason });
        if let Err(refusal) = &verdict {
            self.finish_call(call_id, CallResult::error(refusal));
        }
        self.answer_call(call_id.clone(), verdict);
    }

    fn answer_call(&mut self, call_id: CallId, verdict: Verdict) {
        self.effects.push(Effect::Admit { call_id, verdict });
    }

    fn open_call(&mut self, id: &CallId) -> Option<&mut OpenCall> {
        self.saved.speaker_mut()?.calls.iter_mut().find(|call| call.id == *id)
    }

    fn open_calls(&self, is_wanted: impl Fn(&OpenCall) -> bool) -> Vec<CallId> {
        let calls = self.saved.speaker().into_iter().flat_map(|turn| &turn.calls);
        calls.filter(|call| is_wanted(call)).map(|call| call.id.clone()).collect()
    }
}
