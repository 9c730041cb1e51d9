//! Where facts are kept, and how readers learn of them.

mod feed;
mod reader;
mod sqlite;

#[cfg(test)]
pub(crate) mod conformance;

use std::{ops::Bound, sync::Arc};

use futures::future::BoxFuture;

pub(crate) use self::{
    feed::Feed,
    reader::{Log, Reader},
    sqlite::Sqlite,
};
use crate::protocol::{
    Approval, CallId, Cursor, Day, Event, GroupBy, History, Labels, MessageId, MessageState, RequestId,
    SessionId, SessionInfo, SpendReport, Status, StoreError, Timestamp, TurnId,
    content::{Hash, Holdings, Object, Objects, Snapshot},
    family::Dispatch,
    record::{Commit, MessageRecord, RequestRecord, StoredSession},
};

pub(crate) type Stored<T> = BoxFuture<'static, Result<T, StoreError>>;

/// A page of events ends at the first event that takes it past this size.
const MAX_PAGE_BYTES: usize = 1 << 20;
/// How many events one read may pass over, so that a rare type does not hold up other readers.
const MAX_SCANNED_EVENTS: usize = 10_000;
const MAX_SPEND_GROUPS: usize = 1_000;

/// Durable storage. A call takes effect, and its place in line, even if its future is dropped.
pub(crate) trait Store: Send + Sync {
    /// Stores the commits with one sync. Each must be its session's next revision, or gets a conflict.
    /// Repeating a session's last commit is harmless.
    fn commit(&self, commits: Vec<Arc<Commit>>) -> Stored<Vec<Result<(), StoreError>>>;

    /// Sees every commit made before it, even one that has not been answered.
    fn load(&self, session: &SessionId) -> Stored<Option<StoredSession>>;

    /// At most `limit` events, and at least one if there is any.
    fn events(&self, session: &SessionId, from: Seek, limit: usize) -> Stored<Page>;

    /// At most `limit` events of these types, oldest first. It looks at a bounded number.
    fn select(
        &self,
        session: &SessionId,
        after: u64,
        types: &'static [&'static str],
        limit: usize,
    ) -> Stored<Selection>;

    /// What others have told the session and it has yet to take, in the order of their commits, with positions.
    fn inbox(&self, session: &SessionId, after: u64, limit: usize) -> Stored<Vec<(u64, Dispatch)>>;

    /// `None` also for a session that has been erased.
    fn info(&self, session: &SessionId) -> Stored<Option<SessionInfo>>;

    fn message(&self, session: &SessionId, id: &MessageId) -> Stored<Option<MessageRecord>>;

    fn request(&self, id: &RequestId) -> Stored<Option<RequestRecord>>;

    /// Oldest first.
    fn pending_requests(&self, query: RequestQuery) -> Stored<Vec<Approval>>;

    /// In order of id.
    fn sessions(&self, query: SessionQuery) -> Stored<Vec<SessionInfo>>;

    /// In order, those too whose rows are damaged.
    fn session_ids(&self, after: Option<SessionId>, limit: usize) -> Stored<Vec<SessionId>>;

    /// In the order in which they were accepted, from the one after that sequence.
    fn messages(
        &self,
        session: &SessionId,
        state: Option<MessageState>,
        after: u64,
        limit: usize,
    ) -> Stored<Vec<MessageRecord>>;

    /// The events of all sessions in the order of their commits, of these types or with none of all. It looks
    /// at a bounded number. If `after` is past the end, the cursor that it gives is the end.
    fn history(&self, after: Cursor, types: Arc<[String]>, limit: usize) -> Stored<History>;

    /// The sessions that have had a deferrable call with this id.
    fn callers(&self, call: &CallId) -> Stored<Vec<(SessionId, Status)>>;

    fn spend(&self, days: (Bound<Day>, Bound<Day>), by: GroupBy) -> Stored<SpendReport>;

    fn backlog(&self) -> Stored<Backlog>;

    /// What the database's own check of its files finds wrong.
    fn faults(&self) -> Stored<Vec<String>>;

    /// Sessions whose `wake_at` has come; `at_start`, also those that wait for a start.
    fn due(&self, now: Timestamp, at_start: bool) -> Stored<Due>;

    /// Idle or paused sessions with no parent, that wait for no time and have not changed since `time`, in order of id.
    fn idle_since(&self, time: Timestamp, after: Option<SessionId>, limit: usize) -> Stored<Vec<SessionId>>;

    /// Has the session hold objects ahead of the commit that uses them. False if it does not exist in that era.
    fn stage(&self, session: &SessionId, era: u64, objects: Objects) -> Stored<bool>;

    /// With the hash that it really has.
    fn object(&self, hash: Hash) -> Stored<Option<Object>>;

    /// Frees some of the objects that only erased sessions held, and says whether there were any.
    fn sweep(&self) -> Stored<bool>;

    fn file_owner(&self, session: &SessionId) -> Stored<Option<FileOwner>>;

    /// At most the first two, with the sequences of their events.
    fn snapshots(&self, session: &SessionId, moment: Moment) -> Stored<Vec<(u64, Snapshot)>>;

    /// That agent's sessions that have a disk and have not changed since `time`, in order of id.
    fn unused_disks(
        &self,
        agent: &str,
        time: Timestamp,
        after: Option<SessionId>,
        limit: usize,
    ) -> Stored<Vec<SessionId>>;

    /// Finishes what is under way and gives up ownership. Later calls fail.
    fn close(&self);
}

/// A session, as work on its files needs it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct FileOwner {
    pub agent: String,
    pub place: Option<String>,
    /// Its `erased_through`.
    pub era: u64,
    pub holdings: Holdings,
}

#[derive(Debug, Clone)]
pub(crate) enum Moment {
    Turn(TurnId),
    Event(u64),
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Seek {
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

#[derive(Debug)]
pub(crate) struct Selection {
    pub events: Vec<Arc<Event>>,
    /// No event of the wanted types up to this sequence is left out.
    pub through: u64,
    /// There may be more after that.
    pub has_more: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Due {
    pub sessions: Vec<SessionId>,
    /// Those whose inbox is not empty.
    pub addressed: Vec<SessionId>,
    /// The earliest `wake_at` that is still to come.
    pub next: Option<Timestamp>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct SessionQuery {
    pub status: Option<Status>,
    /// A session must have them all.
    pub labels: Labels,
    /// Only its children.
    pub parent: Option<String>,
    /// Only its descendants. It counts only with no `parent`.
    pub root: Option<String>,
    pub prefix: String,
    pub after: String,
    pub limit: usize,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct RequestQuery {
    /// Else approvals.
    pub wants_questions: bool,
    pub session: Option<String>,
    /// The id of a request, pending or not. One that is unknown means the start.
    pub after: Option<String>,
    pub limit: usize,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Backlog {
    /// How many messages have yet to start, and when the oldest was accepted.
    pub queued: u64,
    pub oldest: Option<Timestamp>,
    /// How many sessions have each status but `idle`.
    pub sessions: Vec<(Status, i64)>,
}
