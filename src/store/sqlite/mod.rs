//! The embedded store: one SQLite file in WAL mode, with a thread that writes and a thread that reads.

mod open;
mod read;
mod worker;
mod write;

#[cfg(test)]
mod tests;

use std::{path::Path, sync::Arc};

use self::{open::Ownership, worker::Worker};
use super::{Cursor, Due, Page, Store, Stored};
use crate::protocol::{
    Approval, MessageId, RequestId, Result, SessionId, SessionInfo, StoreError, Timestamp,
    record::{Commit, MessageRecord, RequestRecord, StoredSession},
};

pub(crate) struct Sqlite {
    reader: Worker,
    writer: Worker,
    /// Last, so that it is given up after the connections have closed.
    ownership: Ownership,
}

impl Sqlite {
    /// Takes ownership of `data_dir`, and opens or creates the store in it. This blocks.
    pub(crate) fn open(data_dir: &Path) -> Result<Self> {
        let ownership = Ownership::take(data_dir)?;
        let path = data_dir.join("steerage.db");
        let writer = Worker::spawn("steerage-write", open::for_writing(&path)?, &path)?;
        let reader = Worker::spawn("steerage-read", open::for_reading(&path)?, &path)?;
        Ok(Self { reader, writer, ownership })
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

    fn events(&self, session: &SessionId, from: Cursor, limit: usize) -> Stored<Page> {
        let session = session.clone();
        self.reader.run(move |db| read::events(db, &session, from, limit))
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

    fn pending_requests(&self) -> Stored<Vec<Approval>> {
        self.reader.run(|db| read::pending_requests(db))
    }

    fn due(&self, now: Timestamp, at_start: bool) -> Stored<Due> {
        self.reader.run(move |db| read::due(db, now, at_start))
    }

    fn idle_since(&self, time: Timestamp, after: Option<SessionId>, limit: usize) -> Stored<Vec<SessionId>> {
        self.reader.run(move |db| read::idle_since(db, time, after.as_ref(), limit))
    }

    fn close(&self) {
        self.reader.stop();
        self.writer.stop();
        self.ownership.release();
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
