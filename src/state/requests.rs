//! Approvals and questions. They outlive the process that raised them.
//!
//! At first the agent's call waits for the answer. Once the call is *held*, the agent has been told that it
//! did not run, but in the log it is still open. The answer is then news, which the turn goes on to hear.

use std::mem;

use serde::{Deserialize, Serialize};

use super::{Conversation, deferral::UNDER_WAY, waiting::WAITING};
use crate::protocol::{
    Approval, CallId, Decision, EventKind, Question, RequestId, RequestOutcome, Timestamp,
    frame::{Call, CallResult, Grant, Verdict},
};

/// The most that one turn may have pending. A further call that needs one is refused.
pub(super) const MAX_REQUESTS: usize = 64;
const HELD: &str = "This call is held until a person answers, and has not run. Do not repeat it or work \
                    around it: you will be told the outcome.";
const GRANTED: &str = "This call was approved, but has not run. Make it again, with exactly the same input.";
const GIVEN_UP: &str = "The call was not run: it was given up while it waited for a person.";

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Request {
    pub need: Need,
    /// With its exact input.
    pub call: Call,
    pub expires_at: Timestamp,
    /// The agent's call that waits for the answer, and since when: this one, or an identical one.
    #[serde(skip)]
    pub waiter: Option<(CallId, Timestamp)>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Need {
    /// An approval or an answer, under this id.
    Person(RequestId),
    /// The result of a call that is deferred.
    Result,
    /// Whatever ends a `wait_for_input`.
    Input,
}

impl Conversation {
    /// Finds leave for a call: a grant that was given before, a request that is pending, or a new one.
    pub(super) fn ask_about(&mut self, call: Call) {
        // A request belongs to the turn in flight, so one that the agent slipped in ahead of it can have none.
        if self.saved.aside.is_some()
            || self.saved.turn.as_ref().is_some_and(|it| it.requests.len() >= MAX_REQUESTS)
        {
            return self
                .answer_call(call.id, Err("The call was not run: no person can be asked just now.".into()));
        }
        let id = RequestId::unchecked(self.new_id("request"));
        let Some(turn) = &mut self.saved.turn else { return };
        let (stamp, waiter) = (turn.stamp(), Some((call.id.clone(), self.now)));
        let is_same = |other: &Call| other.is_like(&call);

        if let Some(at) = turn.grants.iter().position(is_same) {
            let granted = turn.grants.remove(at);
            self.dirty = true;
            if granted.is_for_host() {
                self.log_call_end(stamp, granted.id, repeated_as(&call.id));
            }
            return self.answer_call(call.id, Ok(Grant::default()));
        }
        if let Some(held) = turn.requests.iter_mut().find(|it| it.waiter.is_none() && is_same(&it.call)) {
            held.waiter = waiter;
            return;
        }

        let expires_at = self.now + self.limits.approval_timeout;
        turn.requests.push(Request {
            need: Need::Person(id.clone()),
            call: call.clone(),
            expires_at,
            waiter,
        });
        if self.is_goal_rewrite(&call) {
            let rationale = call.input["rationale"].as_str().unwrap_or_default().into();
            self.emit(
                Some(stamp.clone()),
                EventKind::GoalRewriteProposed { proposal_id: id.clone(), rationale },
            );
        }
        let Call { id: call_id, name, mut input } = call;
        self.redactor.json(&mut input);
        let approval = Approval { id, session_id: self.id.clone(), call_id, name, input, expires_at };
        self.facts.requests_opened.push(approval.clone());
        let event = match Question::of(&approval) {
            Some(request) => EventKind::QuestionAsked { request },
            None => EventKind::ApprovalRequested { approvals: vec![approval] },
        };
        self.emit(Some(stamp), event);
    }

    /// Tells every call that waits that it is held. Nothing is withdrawn.
    pub(super) fn hold_requests(&mut self) {
        let Some(turn) = &mut self.saved.turn else { return };
        let word = |need: &Need| match need {
            Need::Person(_) => CallResult::error(HELD),
            Need::Result => CallResult::success(UNDER_WAY.into()),
            Need::Input => CallResult::success(WAITING.into()),
        };
        let waiters = turn.requests.iter_mut().filter_map(|it| Some((it.waiter.take()?.0, word(&it.need))));
        let waiters = Vec::from_iter(waiters);
        // Out of the open calls, so that the agent's report of the refusal does not end them.
        turn.calls.retain(|open| turn.requests.iter().all(|request| request.call.id != open.id));
        for (call_id, word) in waiters {
            self.deliver(call_id, word);
        }
    }

    pub(super) fn decide(&mut self, id: &RequestId, decision: Decision) -> bool {
        let (outcome, verdict) = match &decision {
            Decision { allow: true, answers, .. } => {
                let outcome =
                    if answers.is_none() { RequestOutcome::Allowed } else { RequestOutcome::Answered };
                (outcome, Ok(Grant { answers: answers.clone().unwrap_or_default(), output: None }))
            }
            Decision { reason: Some(reason), .. } => {
                (RequestOutcome::Denied, Err(format!("The call was denied: {reason}")))
            }
            _ => (RequestOutcome::Denied, Err("The call was denied.".into())),
        };
        self.settle_requests(|request| request.need == Need::Person(id.clone()), outcome, &decision, &verdict)
    }

    pub(super) fn expire_requests(&mut self) {
        let now = self.now;
        let is_due = |request: &Request| request.expires_at <= now && request.need != Need::Input;
        if self.saved.turn.as_ref().is_some_and(|turn| turn.requests.iter().any(is_due)) {
            let verdict = Err("The call was denied, because nobody answered in time.".into());
            self.settle_requests(is_due, RequestOutcome::Expired, &Decision::deny(), &verdict);
        }
    }

    /// The call has ended, so an answer could no longer reach it.
    pub(super) fn withdraw_request_of(&mut self, call_id: &CallId) {
        self.withdraw_requests(|request| {
            request.waiter.as_ref().is_some_and(|(waiter, _)| waiter == call_id)
        });
    }

    /// Ends all that the turn in flight waits for or has been granted.
    pub(super) fn withdraw_all_requests(&mut self) {
        self.withdraw_requests(|_| true);
        let Some(turn) = &mut self.saved.turn else { return };
        let stamp = turn.stamp();
        let unrun = mem::take(&mut turn.grants).into_iter().filter(Call::is_for_host);
        let unrun =
            unrun.map(|call| (call, CallResult::error("The call was approved, but its turn ended first.")));
        for (call, result) in
            unrun.chain(mem::take(&mut turn.reruns).into_iter().map(|call| (call, CallResult::cut_off())))
        {
            self.log_call_end(stamp.clone(), call.id, result);
        }
    }

    fn withdraw_requests(&mut self, is_meant: impl Fn(&Request) -> bool) {
        if self.saved.turn.as_ref().is_some_and(|turn| !turn.requests.is_empty()) {
            self.settle_requests(
                is_meant,
                RequestOutcome::Withdrawn,
                &Decision::deny(),
                &Err(GIVEN_UP.into()),
            );
        }
    }

    fn settle_requests(
        &mut self,
        is_meant: impl Fn(&Request) -> bool,
        outcome: RequestOutcome,
        Decision { by, reason, answers, .. }: &Decision,
        verdict: &Verdict,
    ) -> bool {
        let Some(turn) = &mut self.saved.turn else { return false };
        let (stamp, settled) =
            (turn.stamp(), Vec::from_iter(turn.requests.extract_if(.., |it| is_meant(it))));
        let is_any = !settled.is_empty();
        for Request { need, call, waiter, .. } in settled {
            if need == Need::Input {
                self.log_wait_end("cancelled");
            }
            let Need::Person(id) = need else {
                let result = match outcome {
                    RequestOutcome::Expired => {
                        CallResult::unknown("No result came in time. The call's outcome is unknown.")
                    }
                    _ => CallResult::cut_off(),
                };
                self.end_deferred(call.id, waiter.map(|(waiter, _)| waiter), result);
                continue;
            };
            self.facts.requests_settled.push((id.clone(), outcome));
            if let Err(rationale) = verdict.clone()
                && outcome != RequestOutcome::Withdrawn
                && self.is_goal_rewrite(&call)
            {
                self.emit(
                    Some(stamp.clone()),
                    EventKind::GoalRewriteRejected { proposal_id: id.clone(), rationale },
                );
            }
            let (by, reason, answers) = (by.clone(), reason.clone(), answers.clone().unwrap_or_default());
            self.emit(
                Some(stamp.clone()),
                EventKind::RequestSettled { request_id: id, outcome, by, reason, answers },
            );
            match waiter {
                Some((waiter, _)) => {
                    if waiter != call.id {
                        self.log_call_end(stamp.clone(), call.id, repeated_as(&waiter));
                    }
                    self.answer_call(waiter, verdict.clone());
                }
                None => self.answer_held_call(call, verdict),
            }
        }
        is_any
    }

    fn answer_held_call(&mut self, call: Call, verdict: &Verdict) {
        let result = match verdict {
            Err(refusal) => Some(CallResult::error(refusal)),
            Ok(grant) if let Some(answers) = grant.worded_answers() => Some(CallResult::success(answers)),
            // The host can run its own tool. Only the agent can run one of the agent's.
            Ok(_) => (!call.is_for_host()).then(|| CallResult::error(GRANTED)),
        };
        if let Some(result) = result {
            self.log_news(call.id.clone(), result);
        }
        if let Some(turn) = &mut self.saved.turn {
            turn.grants.extend((*verdict == Ok(Grant::default())).then_some(call));
        }
    }
}

fn repeated_as(repeat: &CallId) -> CallResult {
    CallResult::error(format!("The call was not run, but was repeated as {repeat}."))
}
