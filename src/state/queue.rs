//! The messages that wait, in order.

use std::collections::VecDeque;

use crate::protocol::{MessageId, MessageState, record::MessageRecord};

/// Each message has a rank, so that one row changes when it joins or leaves at either end.
#[derive(Default)]
pub(super) struct Queue(VecDeque<MessageRecord>);

impl From<Vec<MessageRecord>> for Queue {
    fn from(ranked: Vec<MessageRecord>) -> Self {
        Self(ranked.into())
    }
}

impl Queue {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn push_back(&mut self, message: MessageRecord) -> &MessageRecord {
        let rank = self.0.back().and_then(|last| last.rank).map_or(0, |last| last + 1);
        self.0.push_back_mut(queued(message, rank))
    }

    pub(super) fn push_front(&mut self, message: MessageRecord) -> &MessageRecord {
        let rank = self.0.front().and_then(|first| first.rank).map_or(0, |first| first - 1);
        self.0.push_front_mut(queued(message, rank))
    }

    pub(super) fn pop_front(&mut self) -> Option<MessageRecord> {
        self.0.pop_front()
    }

    pub(super) fn remove(&mut self, id: &MessageId) -> Option<MessageRecord> {
        self.0.remove(self.0.iter().position(|message| message.id == *id)?)
    }
}

fn queued(message: MessageRecord, rank: i64) -> MessageRecord {
    MessageRecord { state: MessageState::Queued, rank: Some(rank), turn_id: None, ..message }
}
