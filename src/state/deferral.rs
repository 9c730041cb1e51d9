//! Calls whose tool gives the result later.
//!
//! Such a call is a request like an approval: the agent waits, is told in time that the call is held, and the
//! turn parks. But this call has run, so however it ends without a result, its outcome is unknown.

use super::{
    Conversation,
    requests::{MAX_REQUESTS, Need, Request},
    turn::Turn,
};
use crate::protocol::{
    CallId, EventKind,
    family::WAIT_FOR_INPUT,
    frame::{Call, CallResult, Grant},
};

pub(super) const UNDER_WAY: &str = "This call is under way, and has no result yet. Do not repeat it or work \
                                    around it: you will be told the result.";

impl Conversation {
    pub(super) fn defer(&mut self, call: Call) {
        let has_room = |turn: &&Turn| turn.requests.len() < MAX_REQUESTS;
        if !self
            .saved
            .turn
            .iter()
            .filter(has_room)
            .flat_map(|turn| &turn.calls)
            .any(|open| open.id == call.id)
        {
            let result =
                CallResult::unknown("The call's result cannot be waited for. Its outcome is unknown.");
            return self.deliver(call.id, result);
        }
        let is_wait = call.name == WAIT_FOR_INPUT;
        let (need, expires_at) = match is_wait {
            true => (Need::Input, self.begin_wait(&call)),
            false => (Need::Result, self.now + self.limits.result_timeout),
        };
        let (Some(turn), call_id) = (&mut self.saved.turn, call.id.clone()) else { return };
        let Some(at) = turn.calls.iter().position(|open| open.id == call_id) else { return };
        turn.calls[at].is_admitted = false;
        let waiter = (!turn.calls[at].is_unattended).then(|| (call.id.clone(), self.now));
        let (stamp, is_held) = (turn.stamp(), waiter.is_none());
        turn.requests.push(Request { need, call, expires_at, waiter });
        if is_held {
            turn.calls.remove(at);
            self.deliver(call_id.clone(), CallResult::success(UNDER_WAY.into()));
        }
        if !is_wait {
            self.emit(Some(stamp), EventKind::ToolCallDeferred { call_id, expires_at });
        }
    }

    /// Makes a call wait for an identical one that is held, if there is one.
    pub(super) fn join_deferred(&mut self, call: &Call) -> bool {
        let waiter = Some((call.id.clone(), self.now));
        let turn = self.saved.turn.as_mut().filter(|_| self.saved.aside.is_none());
        let mut requests = turn.into_iter().flat_map(|turn| &mut turn.requests);
        let held =
            requests.find(|it| it.need == Need::Result && it.waiter.is_none() && it.call.is_like(call));
        held.map(|request| request.waiter = waiter).is_some()
    }

    /// Takes a result. It may overtake the word that its call is deferred, or that word may have been lost.
    pub(super) fn complete_call(&mut self, id: CallId, result: CallResult) -> bool {
        let Some(turn) = &mut self.saved.turn else { return false };
        let is_meant = |request: &mut Request| request.need == Need::Result && request.call.id == id;
        let deferred = turn.requests.extract_if(.., is_meant).next();
        if let Some(request) = deferred {
            self.end_deferred(request.call.id, request.waiter.map(|(waiter, _)| waiter), result);
        } else if turn.reruns.extract_if(.., |call| call.id == id).count() > 0 {
            self.end_deferred(id, None, result);
        } else if turn.calls.iter().any(|call| call.id == id && call.is_admitted) {
            self.deliver(id, result);
        } else {
            return false;
        }
        true
    }

    pub(super) fn end_deferred(&mut self, id: CallId, waiter: Option<CallId>, result: CallResult) {
        match waiter {
            Some(waiter) => {
                if let Some(turn) = self.saved.turn.as_ref().filter(|_| waiter != id) {
                    self.log_call_end(turn.stamp(), id, result.clone());
                }
                self.deliver(waiter, result);
            }
            None => self.log_news(id, result),
        }
    }

    /// Ends a call here, and has the bridge give the agent this result.
    pub(super) fn deliver(&mut self, id: CallId, result: CallResult) {
        self.finish_call(&id, result.clone());
        let CallResult { content, is_error, .. } = result;
        self.tell_bridge(
            id,
            if is_error { Err(content) } else { Ok(Grant { output: Some(content), ..Grant::default() }) },
        );
    }
}
