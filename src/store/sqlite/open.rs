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
const PAGE_BYTES: u64 = 4096;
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
    let unusable = |error| unusable(path.parent().unwrap_or(path), &error);
    if !path.try_exists().map_err(unusable)? {
        create(path).map_err(unusable)?;
    }
    // SQLite would open a file that it cannot write, and fail only at the first commit.
    open_private(path).map_err(unusable)?;
    let db = vetted(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    // `fullfsync` is what reaches the disk on macOS; other systems ignore it.
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
         PRAGMA journal_size_limit = 16777216; PRAGMA secure_delete = ON;",
    )
    .map_err(|error| store_error(path, &error))?;
    Ok(db)
}

pub(super) fn for_inspecting(path: &Path) -> Result<Option<Connection>> {
    let exists = path.try_exists().map_err(|error| unusable(path.parent().unwrap_or(path), &error))?;
    exists.then(|| vetted(path, OpenFlags::SQLITE_OPEN_READ_ONLY)).transpose()
}

/// Connects, if the file is a whole store in this release's format.
fn vetted(path: &Path, access: OpenFlags) -> Result<Connection> {
    let unusable = |error| unusable(path.parent().unwrap_or(path), &error);
    let damaged =
        |cause: &str| StoreError::Damaged { place: path.display().to_string(), cause: cause.into() };
    // SQLite would take a file that is cut short for a new one, or pad its last page.
    let length = fs::metadata(path).map_err(unusable)?.len();
    // A checkpoint that was cut off leaves part of a page too, but then the write-ahead log has the rest.
    let has_log = fs::metadata(path.with_extension("db-wal")).is_ok_and(|log| log.len() > 0);
    if length == 0 || length % PAGE_BYTES != 0 && !has_log {
        return Err(damaged("it has been cut short").into());
    }
    let failed = |error| store_error(path, &error);
    let db = connect(path, access).map_err(failed)?;
    let number = |sql| db.query_row(sql, [], |row| row.get::<_, i64>(0)).map_err(failed);
    match (number("PRAGMA application_id")?, number("PRAGMA user_version")?) {
        (APPLICATION_ID, FORMAT) => {}
        (APPLICATION_ID, found) if found > FORMAT => {
            return Err(StoreError::NewerFormat { place: path.display().to_string(), found }.into());
        }
        _ => return Err(damaged("it is not a Steerage store").into()),
    }
    Ok(db)
}

pub(super) fn for_reading(path: &Path) -> Result<Connection, StoreError> {
    connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY).map_err(|error| store_error(path, &error))
}

/// Builds the store under another name, so that a file with this one is always whole.
fn create(path: &Path) -> io::Result<()> {
    let draft = path.with_extension("new");
    // SQLite would make the file readable by all. Its other files take this one's mode.
    let file = open_private(&draft)?;
    file.set_len(0)?;
    let schema = format!(
        "PRAGMA page_size = {PAGE_BYTES}; PRAGMA journal_mode = OFF; BEGIN; {}
         PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT}; COMMIT;",
        include_str!("schema.sql")
    );
    connect(&draft, OpenFlags::SQLITE_OPEN_READ_WRITE)
        .and_then(|db| db.execute_batch(&schema))
        .map_err(io::Error::other)?;
    file.sync_all()?;
    fs::rename(&draft, path)?;
    path.parent().map_or(Ok(()), |dir| File::open(dir)?.sync_all())
}

fn connect(path: &Path, access: OpenFlags) -> rusqlite::Result<Connection> {
    let db = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    // In KiB. The operating system caches the file too, so more would mostly add to resident memory.
    db.pragma_update(None, "cache_size", -512)?;
    db.set_prepared_statement_cache_capacity(64);
    Ok(db)
}

fn open_private(path: &Path) -> io::Result<File> {
    fs::OpenOptions::new().create(true).append(true).mode(0o600).open(path)
}

fn unusable(data_dir: &Path, error: &io::Error) -> Error {
    Error::DataDir { path: data_dir.to_owned(), cause: error.to_string() }
}
