//! Where facts are kept, and how readers learn of them.

mod feed;
mod reader;
mod sqlite;

#[cfg(test)]
mod conformance;

use std::sync::Arc;

use futures::future::BoxFuture;

pub(crate) use self::{
    feed::Feed,
    reader::{Log, Reader},
    sqlite::Sqlite,
};
use crate::protocol::{
    Approval, Event, MessageId, RequestId, SessionId, SessionInfo, StoreError, Timestamp,
    record::{Commit, MessageRecord, RequestRecord, StoredSession},
};

pub(crate) type Stored<T> = BoxFuture<'static, Result<T, StoreError>>;

/// A page of events ends at the first event that takes it past this size.
const MAX_PAGE_BYTES: usize = 1 << 20;

/// Durable storage. A call takes effect, and its place in line, even if its future is dropped.
pub(crate) trait Store: Send + Sync {
    /// Stores the commits with one sync. Each must be its session's next revision, or gets a conflict.
    /// Repeating a session's last commit is harmless.
    fn commit(&self, commits: Vec<Arc<Commit>>) -> Stored<Vec<Result<(), StoreError>>>;

    /// Sees every commit made before it, even one that has not been answered.
    fn load(&self, session: &SessionId) -> Stored<Option<StoredSession>>;

    /// At most `limit` events, and at least one if there is any.
    fn events(&self, session: &SessionId, from: Cursor, limit: usize) -> Stored<Page>;

    /// `None` also for a session that has been erased.
    fn info(&self, session: &SessionId) -> Stored<Option<SessionInfo>>;

    fn message(&self, session: &SessionId, id: &MessageId) -> Stored<Option<MessageRecord>>;

    fn request(&self, id: &RequestId) -> Stored<Option<RequestRecord>>;

    /// Of all sessions, oldest first.
    fn pending_requests(&self) -> Stored<Vec<Approval>>;

    /// Sessions whose `wake_at` has come; `at_start`, also those that wait for a start.
    fn due(&self, now: Timestamp, at_start: bool) -> Stored<Due>;

    /// Idle or paused sessions that wait for no time and have not changed since `time`, in order of id.
    fn idle_since(&self, time: Timestamp, after: Option<SessionId>, limit: usize) -> Stored<Vec<SessionId>>;

    /// Finishes what is under way and gives up ownership. Later calls fail.
    fn close(&self);
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Cursor {
    /// Oldest first, from the event after this sequence.
    After(u64),
    /// Newest first, from the event before this sequence.
    Before(u64),
}

#[derive(Debug, Default)]
pub(crate) struct Page {
    pub events: Vec<Event>,
    /// The events up to this sequence have been erased.
    pub erased_through: u64,
    pub last_sequence: u64,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Due {
    pub sessions: Vec<SessionId>,
    /// The earliest `wake_at` that is still to come.
    pub next: Option<Timestamp>,
}
