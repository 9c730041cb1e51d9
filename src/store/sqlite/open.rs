//! Owning a data directory, and opening the database in it without harming one that is not ours.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
};

use rusqlite::{Connection, OpenFlags};

use super::store_error;
use crate::protocol::{Error, Result, StoreError};

const FORMAT: i64 = 1;
/// "Strg".
const APPLICATION_ID: i64 = 0x5374_7267;

/// The lock that makes a runtime the only owner of its data directory. It dies with the process.
pub(super) struct Ownership(File);

impl Ownership {
    pub(super) fn take(data_dir: &Path) -> Result<Self> {
        let lock = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(data_dir)
            .and_then(|()| open_private(&data_dir.join("steerage.lock")))
            .map_err(|error| unusable(data_dir, &error))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self(lock)),
            Err(TryLockError::WouldBlock) => Err(Error::DataDirInUse(data_dir.to_owned())),
            Err(TryLockError::Error(error)) => Err(unusable(data_dir, &error)),
        }
    }

    /// Closing the file would not do: a process that is being spawned may share it for a moment.
    pub(super) fn release(&self) {
        let _ = self.0.unlock();
    }
}

impl Drop for Ownership {
    fn drop(&mut self) {
        self.release();
    }
}

pub(super) fn for_writing(path: &Path) -> Result<Connection> {
    // SQLite would make the file readable by all. Its other files take this one's mode.
    open_private(path).map_err(|error| unusable(path.parent().unwrap_or(path), &error))?;
    let failed = |error| store_error(path, &error);
    let db = Connection::open_with_flags(
        path,
        OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )
    .map_err(failed)?;
    let number = |sql| db.query_row(sql, [], |row| row.get::<_, i64>(0)).map_err(failed);
    let is_new = number("SELECT count(*) FROM sqlite_schema")? == 0;
    let place = path.display().to_string();
    match (number("PRAGMA application_id")?, number("PRAGMA user_version")?) {
        (0, 0) if is_new => {}
        (APPLICATION_ID, FORMAT) => {}
        (APPLICATION_ID, found) if found > FORMAT => {
            return Err(StoreError::NewerFormat { place, found }.into());
        }
        _ => return Err(StoreError::Damaged { place, cause: "it is not a Steerage store".into() }.into()),
    }
    // `fullfsync` is what reaches the disk on macOS; other systems ignore it.
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
         PRAGMA journal_size_limit = 16777216;",
    )
    .map_err(failed)?;
    if is_new {
        let schema = include_str!("schema.sql");
        db.execute_batch(&format!(
            "BEGIN; {schema} PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT}; COMMIT;"
        ))
        .map_err(failed)?;
    }
    Ok(db)
}

pub(super) fn for_reading(path: &Path) -> Result<Connection, StoreError> {
    Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX)
        .map_err(|error| store_error(path, &error))
}

fn open_private(path: &Path) -> io::Result<File> {
    fs::OpenOptions::new().create(true).append(true).mode(0o600).open(path)
}

fn unusable(data_dir: &Path, error: &io::Error) -> Error {
    Error::DataDir { path: data_dir.to_owned(), cause: error.to_string() }
}
