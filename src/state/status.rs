//! What a session is doing, and what it waits for. Both are derived, so neither can be left behind.

use super::{
    Conversation,
    requests::Need,
    turn::{Phase, Turn},
};
use crate::protocol::{Status, is_question};

impl Conversation {
    pub(super) fn derive_status(&self) -> Status {
        match &self.saved.turn {
            _ if self.pause().is_some() => Status::Paused,
            Some(turn) if turn.needs_person() => Status::RequiresAction,
            _ if !self.saved.ending.is_empty() || self.outcome_awaits_sync() => Status::Running,
            None => Status::Idle,
            Some(_) if !self.can_go_on() => Status::Waiting,
            Some(_) if self.process.is_usable() => Status::Running,
            Some(_) => Status::Queued,
        }
    }

    pub(super) fn status_reason(&self) -> Option<String> {
        if let Some(pause) = self.pause() {
            return Some(self.explain(pause));
        }
        if self.outcome_awaits_sync() {
            return Some("its files are being stored".into());
        }
        let Some(turn) = &self.saved.turn else {
            return match (self.saved.children.len(), self.saved.inputs.len()) {
                (0, 0) => None,
                (0, inputs) => Some(format!(
                    "its inputs, {inputs} in all, come with the next turn; a message starts one"
                )),
                (count, _) => {
                    Some(format!("it will be woken by its children, of which {count} are unfinished"))
                }
            };
        };
        match self.status {
            Status::RequiresAction | Status::Waiting => Some(awaited(turn)),
            Status::Queued if self.now < self.saved.not_before => {
                Some(format!("its agent failed to start; the next try is at {}", self.saved.not_before))
            }
            Status::Queued if self.awaits_leave() => Some("it waits for its parent to let it run".into()),
            Status::Queued if self.draining => {
                Some("the runtime stopped; it goes on at the next start".into())
            }
            Status::Queued => Some("it waits for a slot; max_active sets how many there are".into()),
            _ => turn.calls.first().map(|call| format!("the call {} of {} is running", call.id, call.name)),
        }
    }

    /// How many messages are in the state `queued`.
    pub(super) fn unstarted(&self) -> usize {
        let waiting = self.saved.turn.as_ref().filter(|turn| turn.phase == Phase::Waiting);
        self.queue.len() + self.saved.inputs.len() + waiting.map_or(0, |turn| turn.members.len())
    }
}

fn awaited(turn: &Turn) -> String {
    let Some(request) = turn.requests.iter().min_by_key(|request| !matches!(request.need, Need::Person(_)))
    else {
        return format!("it waits out the provider's rate limit, until {}", turn.limited_until);
    };
    let (name, until) = (&request.call.name, request.expires_at);
    match &request.need {
        Need::Person(id) if is_question(name) => format!("it waits for the answer to {id}, until {until}"),
        Need::Person(id) => format!("it waits for approval of {name} as {id}, until {until}"),
        Need::Input => format!("it waits for input, until {until}"),
        Need::Result => {
            format!("it waits for {name} to give the result of {}, until {until}", request.call.id)
        }
    }
}
