//! What a session hands to the store and its readers, and what it reads back.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    Approval, CallId, Event, MessageId, MessageState, Overrides, RequestId, RequestOutcome, SessionInfo,
    Spend, Timestamp, TurnId,
    content::{Hash, Holdings, Objects, Snapshot},
    family::{Dispatch, Recipient},
    frame::Voice,
};

/// Counts a session's commits, from 1.
pub(crate) type Revision = u64;

/// One step of one session. It is stored whole or not at all.
#[derive(Debug, Clone)]
pub(crate) struct Commit {
    pub session: SessionRecord,
    pub facts: Facts,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Facts {
    /// All that was stored of the session goes first.
    pub erases: bool,
    pub overrides: Option<Arc<Overrides>>,
    pub events: Vec<Arc<Event>>,
    /// New rows, or new versions of rows.
    pub messages: Vec<MessageRecord>,
    pub requests_opened: Vec<Approval>,
    pub requests_settled: Vec<(RequestId, RequestOutcome)>,
    /// Calls whose result may come from elsewhere, and must then find their session.
    pub deferrable_calls: Vec<CallId>,
    pub dispatches: Vec<(Recipient, Dispatch)>,
    /// The session's inbox has taken effect up to this position.
    pub inbox_read: Option<u64>,
    pub objects: Objects,
    /// Objects of another session's, which this one comes to hold too.
    pub shared: Vec<Hash>,
    /// By the sequence of the event that each belongs to, in this commit or an earlier one.
    pub snapshots: Vec<(u64, Snapshot)>,
    /// For the ledger.
    pub spend: Option<Spend>,
    /// The working time of each turn that ends here. It is counted, and not stored.
    pub turn_times: Vec<Duration>,
}

impl Facts {
    pub(crate) fn message(&self, id: &MessageId) -> Option<&MessageRecord> {
        self.messages.iter().rfind(|message| message.id == *id)
    }

    pub(crate) fn put_message(&mut self, message: &MessageRecord) {
        self.messages.pop_if(|last| last.id == message.id);
        self.messages.push(message.clone());
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct SessionRecord {
    pub info: SessionInfo,
    pub revision: Revision,
    /// The events up to this sequence have been erased. While nothing follows them, the agent is empty.
    pub erased_through: u64,
    /// Names its directory. It is apart from `state` so that a session whose state is damaged can be erased.
    pub place: Option<String>,
    pub holdings: Holdings,
    /// From when the session has something to do. This is how work survives a crash.
    pub wake_at: Option<Timestamp>,
    /// The state machine's own saved form, which the store does not read.
    pub state: String,
}

/// Where a message stands. Its body and its outcome are events, so each is stored once.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct MessageRecord {
    pub id: MessageId,
    /// The sequence of its `message.accepted`.
    pub accepted: u64,
    pub state: MessageState,
    /// Its place in the queue, lowest first, while it is there.
    pub rank: Option<i64>,
    pub turn_id: Option<TurnId>,
    /// The sequence of the event that is its outcome.
    pub settled: Option<u64>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct RequestRecord {
    pub approval: Approval,
    /// `None` while it is pending.
    pub outcome: Option<RequestOutcome>,
}

/// All that is needed to wake a session.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct StoredSession {
    pub record: SessionRecord,
    pub overrides: Overrides,
    /// In order of rank.
    pub queue: Vec<MessageRecord>,
}

/// A message or thought so far, or more of one. It is never stored.
#[derive(Debug)]
pub(crate) struct LiveText {
    pub voice: Voice,
    pub id: String,
    pub text: String,
    /// The sequence of the last event before it.
    pub after: u64,
    pub turn: (TurnId, u32),
    pub at: Timestamp,
}
