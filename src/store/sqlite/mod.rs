//! The embedded store: one SQLite file in WAL mode, with a thread that writes and two that read.

mod list;
mod objects;
mod open;
mod read;
mod rows;
mod worker;
mod write;

#[cfg(test)]
mod tests;

use std::{ops::Bound, path::Path, sync::Arc};

use rusqlite::Connection;

use self::{open::Ownership, worker::Worker};
use super::{
    Backlog, Due, FileOwner, Moment, Page, RequestQuery, Seek, Selection, SessionQuery, Store, Stored,
};
use crate::protocol::{
    Approval, CallId, Cursor, Day, GroupBy, History, MessageId, MessageState, RequestId, Result, SessionId,
    SessionInfo, SpendReport, Status, StoreError, Timestamp,
    content::{Hash, Object, Objects, Snapshot},
    family::Dispatch,
    record::{Commit, MessageRecord, RequestRecord, StoredSession},
};

const FILE: &str = "steerage.db";

pub(crate) struct Sqlite {
    reader: Worker,
    /// For reads whose cost grows with the store, so that no turn waits behind one.
    scanner: Worker,
    writer: Worker,
    /// Last, so that it is given up after the connections have closed.
    ownership: Option<Ownership>,
}

impl Sqlite {
    /// Takes ownership of `data_dir`, and opens or creates the store in it. This blocks.
    pub(crate) fn open(data_dir: &Path) -> Result<Self> {
        let ownership = Ownership::take(data_dir)?;
        let path = data_dir.join(FILE);
        Self::start(open::for_writing(&path)?, &path, Some(ownership))
    }

    /// Opens the store only to read, also while it has an owner. `None` if there is none yet. This blocks.
    pub(crate) fn inspect(data_dir: &Path) -> Result<Option<Self>> {
        let path = data_dir.join(FILE);
        open::for_inspecting(&path)?.map(|db| Self::start(db, &path, None)).transpose()
    }

    fn start(first: Connection, path: &Path, ownership: Option<Ownership>) -> Result<Self> {
        let writer = Worker::spawn("steerage-write", first, path)?;
        let reader = Worker::spawn("steerage-read", open::for_reading(path)?, path)?;
        let scanner = Worker::spawn("steerage-scan", open::for_reading(path)?, path)?;
        Ok(Self { reader, scanner, writer, ownership })
    }
}

impl Store for Sqlite {
    fn commit(&self, commits: Vec<Arc<Commit>>) -> Stored<Vec<Result<(), StoreError>>> {
        self.writer.run(move |db| write::commit(db, &commits))
    }

    fn load(&self, session: &SessionId) -> Stored<Option<StoredSession>> {
        let session = session.clone();
        self.writer.run(move |db| read::session(db, &session))
    }

    fn events(&self, session: &SessionId, from: Seek, limit: usize) -> Stored<Page> {
        let session = session.clone();
        self.reader.run(move |db| read::events(db, &session, from, limit))
    }

    fn select(
        &self,
        session: &SessionId,
        after: u64,
        types: &'static [&'static str],
        limit: usize,
    ) -> Stored<Selection> {
        let session = session.clone();
        self.reader.run(move |db| read::select(db, &session, after, types, limit))
    }

    fn inbox(&self, session: &SessionId, after: u64, limit: usize) -> Stored<Vec<(u64, Dispatch)>> {
        let session = session.clone();
        self.reader.run(move |db| read::inbox(db, &session, after, limit))
    }

    fn info(&self, session: &SessionId) -> Stored<Option<SessionInfo>> {
        let session = session.clone();
        self.reader.run(move |db| read::info(db, &session))
    }

    fn message(&self, session: &SessionId, id: &MessageId) -> Stored<Option<MessageRecord>> {
        let (session, id) = (session.clone(), id.clone());
        self.reader.run(move |db| read::message(db, &session, &id))
    }

    fn request(&self, id: &RequestId) -> Stored<Option<RequestRecord>> {
        let id = id.clone();
        self.reader.run(move |db| read::request(db, &id))
    }

    fn pending_requests(&self, query: RequestQuery) -> Stored<Vec<Approval>> {
        self.reader.run(move |db| list::pending_requests(db, &query))
    }

    fn sessions(&self, query: SessionQuery) -> Stored<Vec<SessionInfo>> {
        self.reader.run(move |db| list::sessions(db, &query))
    }

    fn session_ids(&self, after: Option<SessionId>, limit: usize) -> Stored<Vec<SessionId>> {
        self.scanner.run(move |db| list::session_ids(db, after.as_ref(), limit))
    }

    fn messages(
        &self,
        session: &SessionId,
        state: Option<MessageState>,
        after: u64,
        limit: usize,
    ) -> Stored<Vec<MessageRecord>> {
        let session = session.clone();
        self.reader.run(move |db| list::messages(db, &session, state, after, limit))
    }

    fn history(&self, after: Cursor, types: Arc<[String]>, limit: usize) -> Stored<History> {
        self.reader.run(move |db| list::history(db, after, &types, limit))
    }

    fn callers(&self, call: &CallId) -> Stored<Vec<(SessionId, Status)>> {
        let call = call.clone();
        self.reader.run(move |db| read::callers(db, &call))
    }

    fn spend(&self, days: (Bound<Day>, Bound<Day>), by: GroupBy) -> Stored<SpendReport> {
        self.scanner.run(move |db| list::spend(db, days, &by))
    }

    fn backlog(&self) -> Stored<Backlog> {
        self.scanner.run(|db| list::backlog(db))
    }

    fn faults(&self) -> Stored<Vec<String>> {
        self.scanner.run(|db| read::faults(db))
    }

    fn due(&self, now: Timestamp, at_start: bool) -> Stored<Due> {
        self.reader.run(move |db| read::due(db, now, at_start))
    }

    fn idle_since(&self, time: Timestamp, after: Option<SessionId>, limit: usize) -> Stored<Vec<SessionId>> {
        self.scanner.run(move |db| read::idle_since(db, time, after.as_ref(), limit))
    }

    fn stage(&self, session: &SessionId, era: u64, objects: Objects) -> Stored<bool> {
        let session = session.clone();
        self.writer.run(move |db| objects::stage(db, &session, era, &objects))
    }

    fn object(&self, hash: Hash) -> Stored<Option<Object>> {
        self.reader.run(move |db| objects::get(db, hash))
    }

    fn sweep(&self) -> Stored<bool> {
        self.writer.run(objects::sweep)
    }

    fn file_owner(&self, session: &SessionId) -> Stored<Option<FileOwner>> {
        let session = session.clone();
        self.reader.run(move |db| objects::owner(db, &session))
    }

    fn snapshots(&self, session: &SessionId, moment: Moment) -> Stored<Vec<(u64, Snapshot)>> {
        let session = session.clone();
        self.scanner.run(move |db| objects::snapshots(db, &session, &moment))
    }

    fn unused_disks(
        &self,
        agent: &str,
        time: Timestamp,
        after: Option<SessionId>,
        limit: usize,
    ) -> Stored<Vec<SessionId>> {
        let agent = agent.to_owned();
        self.scanner.run(move |db| objects::unused_disks(db, &agent, time, after.as_ref(), limit))
    }

    fn close(&self) {
        self.reader.stop();
        self.scanner.stop();
        self.writer.stop();
        self.ownership.iter().for_each(Ownership::release);
    }
}

fn store_error(path: &Path, error: &rusqlite::Error) -> StoreError {
    use rusqlite::{Error, ErrorCode};
    let (place, cause) = (path.display().to_string(), error.to_string());
    let is_damage =
        matches!(
            error,
            Error::FromSqlConversionFailure(..)
                | Error::InvalidColumnType(..)
                | Error::IntegralValueOutOfRange(..)
                | Error::Utf8Error(..)
        ) || matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase));
    if is_damage { StoreError::Damaged { place, cause } } else { StoreError::Unavailable { place, cause } }
}
