//! A turn, and how it comes to be in flight.

use std::{mem, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    Conversation,
    calls::OpenCall,
    inputs::Origin,
    requests::{Need, Request},
};
use crate::protocol::{
    EventKind, MessageId, MessageState, SessionId, Timestamp, TurnId, Usage,
    frame::{Answer, Call, WireId},
    policy::is_host_tool_name,
    record::MessageRecord,
};

/// A turn's id and generation, as events carry them.
pub(super) type Stamp = (TurnId, u32);

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Turn {
    pub id: TurnId,
    pub generation: u32,
    pub phase: Phase,
    /// The sequence of its `turn.started`, or 0.
    pub started: u64,
    /// The opener, then its steers. Empty if the agent started the turn by itself.
    pub members: Vec<Member>,
    pub calls: Vec<OpenCall>,
    pub host_calls: u32,
    pub requests: Vec<Request>,
    /// Calls that were approved while they were held. Each may run once.
    pub grants: Vec<Call>,
    /// Calls of idempotent tools that were cut off, and run again.
    pub reruns: Vec<Call>,
    /// The sequences at which calls ended that no agent waited for, and the one up to which the agent knows the log.
    pub news: Vec<u64>,
    pub heard_until: u64,
    /// A process was lost since the agent last heard from the host, so its transcript may lack anything.
    pub was_lost: bool,
    /// The provider's rate limit, and how often the turn has met one.
    pub limited_until: Timestamp,
    pub rate_limits: u32,
    /// How often the turn has lost its process.
    pub losses: u32,
    /// The latest answer, while a steer is still to be answered.
    pub answer: Answer,
    pub usage: Usage,
    pub cost_usd: Option<f64>,
    /// Counts against `turn_timeout`.
    pub worked: Duration,
    /// The outcomes in other sessions' logs that `session_wait` has given it whole.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub read: Vec<(SessionId, u64)>,
    /// What the agent said last, while it waits for input.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub last_text: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Phase {
    /// It has not had a slot yet.
    Waiting,
    /// This generation has a slot, but the agent has been told nothing.
    Started,
    Prompted,
    /// A generation ended for this reason, and the next waits: for a slot, or parked.
    Suspended(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Member {
    pub message: MessageRecord,
    pub role: Role,
    /// If no person typed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    /// Some generation of the agent has taken it.
    pub taken: bool,
    pub delivery: Delivery,
    /// Its write to the current process.
    #[serde(skip)]
    pub wire: Option<WireId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Role {
    Opener,
    /// An input that was pending when the turn started.
    Companion,
    /// Goes back to the queue if the turn ends before the agent takes it.
    Steer,
    /// Shares the turn's outcome, whatever that is.
    StrictSteer,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Delivery {
    /// The agent must be given it, or has been and must answer.
    Due,
    /// The agent was working on it when the turn parked, and need not be given it again.
    Held,
    Answered,
}

impl Member {
    pub(super) fn is_steer(&self) -> bool {
        matches!(self.role, Role::Steer | Role::StrictSteer)
    }
}

impl Turn {
    fn new(id: TurnId, phase: Phase) -> Self {
        Self {
            id,
            generation: 1,
            phase,
            started: 0,
            members: Vec::new(),
            calls: Vec::new(),
            host_calls: 0,
            requests: Vec::new(),
            grants: Vec::new(),
            reruns: Vec::new(),
            news: Vec::new(),
            heard_until: 0,
            was_lost: false,
            limited_until: Timestamp::default(),
            rate_limits: 0,
            losses: 0,
            answer: Answer::default(),
            usage: Usage::default(),
            cost_usd: None,
            worked: Duration::ZERO,
            read: Vec::new(),
            last_text: String::new(),
        }
    }

    pub(super) fn stamp(&self) -> Stamp {
        (self.id.clone(), self.generation)
    }

    /// The sequence of the message on whose behalf it runs.
    pub(super) fn cause(&self) -> Option<u64> {
        let opener = self.members.first()?;
        opener.origin.as_ref().map_or(Some(opener.message.accepted), |origin| origin.cause)
    }

    pub(super) fn is_prompted(&self) -> bool {
        self.phase == Phase::Prompted
    }

    pub(super) fn has_reached_agent(&self) -> bool {
        self.generation > 1 || matches!(self.phase, Phase::Prompted | Phase::Suspended(_))
    }

    /// One that parked was synced then.
    pub(super) fn may_have_unsynced_edits(&self) -> bool {
        self.is_prompted() || self.was_lost && self.has_reached_agent()
    }

    /// Whether a generation is under way.
    pub(super) fn is_active(&self) -> bool {
        matches!(self.phase, Phase::Started | Phase::Prompted)
    }

    pub(super) fn has_news(&self) -> bool {
        self.news.last() > Some(&self.heard_until) || self.has_calls_to_run()
    }

    pub(super) fn add_news(&mut self, sequence: u64) {
        self.news.retain(|earlier| *earlier > self.heard_until);
        self.news.push(sequence);
    }

    /// Whether there are calls that the host runs by itself before the agent hears more.
    pub(super) fn has_calls_to_run(&self) -> bool {
        !self.reruns.is_empty() || self.grants.iter().any(Call::is_for_host)
    }

    pub(super) fn needs_person(&self) -> bool {
        self.requests.iter().any(|request| matches!(request.need, Need::Person(_)))
    }

    /// Whether the agent is blocked on a person, or on a deferred call.
    pub(super) fn is_blocked(&self) -> bool {
        self.requests.iter().any(|request| request.waiter.is_some())
    }

    pub(super) fn runs_host_call(&self) -> bool {
        self.calls.iter().any(|call| call.is_admitted && is_host_tool_name(&call.name))
    }

    /// Whether an answer from the agent would be the end of it.
    pub(super) fn is_answered(&self) -> bool {
        self.members.iter().all(|member| member.delivery != Delivery::Due)
            && self.requests.is_empty()
            && !self.has_news()
    }

    pub(super) fn message_ids(&self) -> Vec<MessageId> {
        self.members.iter().map(|member| member.message.id.clone()).collect()
    }

    /// Whether there is a member that the current process has yet to be given.
    pub(super) fn has_unsent(&self) -> bool {
        self.members.iter().any(|member| member.delivery == Delivery::Due && member.wire.is_none())
    }

    pub(super) fn written_as(&mut self, wire: WireId) -> impl Iterator<Item = &mut Member> {
        self.members.iter_mut().filter(move |member| member.wire == Some(wire))
    }

    pub(super) fn forget_writes(&mut self) {
        self.members.iter_mut().for_each(|member| member.wire = None);
    }
}

impl Conversation {
    pub(super) fn open_turn(&mut self, message: MessageRecord, origin: Option<Origin>) {
        self.last_text.clear();
        self.saved.turn = Some(Turn::new(TurnId::unchecked(self.new_id("turn")), Phase::Waiting));
        self.join_turn(message, Role::Opener, origin);
    }

    pub(super) fn join_turn(&mut self, message: MessageRecord, role: Role, origin: Option<Origin>) {
        let Some(turn) = &mut self.saved.turn else { return };
        let state = if turn.phase == Phase::Waiting { MessageState::Queued } else { MessageState::Running };
        let message = MessageRecord { state, rank: None, turn_id: Some(turn.id.clone()), ..message };
        self.facts.put_message(&message);
        turn.members.push(Member {
            message,
            role,
            origin,
            taken: false,
            delivery: Delivery::Due,
            wire: None,
        });
    }

    /// Logs that the turn in flight has a slot, for its first generation or its next.
    pub(super) fn start_generation(&mut self) {
        if self.saved.turn.as_ref().is_some_and(|turn| turn.phase == Phase::Waiting) {
            self.take_inputs(Role::Companion);
        }
        let Some(turn) = self.saved.turn.as_mut().filter(|turn| !turn.is_active()) else { return };
        let event = if let Phase::Suspended(reason) = mem::replace(&mut turn.phase, Phase::Started) {
            turn.generation += 1;
            EventKind::TurnContinued { reason }
        } else {
            for member in &mut turn.members {
                member.message.state = MessageState::Running;
                self.facts.put_message(&member.message);
            }
            turn.started = self.sequence + 1;
            let starters = turn.members.iter().filter(|member| !member.is_steer());
            EventKind::TurnStarted { message_ids: starters.map(|member| member.message.id.clone()).collect() }
        };
        let (stamp, started) = (turn.stamp(), turn.started);
        if self.emit(Some(stamp), event) == started {
            self.keep_snapshot(started);
        }
    }

    /// Logs a turn that the agent started by itself.
    pub(super) fn open_unprompted_turn(&mut self) {
        let mut turn = Turn::new(TurnId::unchecked(self.new_id("turn")), Phase::Prompted);
        turn.started = self.emit(Some(turn.stamp()), EventKind::TurnStarted { message_ids: Vec::new() });
        self.keep_snapshot(turn.started);
        let place = if self.saved.turn.is_some() { &mut self.saved.aside } else { &mut self.saved.turn };
        *place = Some(turn);
    }
}
