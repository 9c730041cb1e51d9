//! The directory that a session has in the data directory: making it, claiming it, removing it.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use super::{
    local::{Access, LocalDir},
    paths,
};

const SESSIONS: &str = "sessions";
/// Holds an empty file for each directory that a spare has and no session does.
const UNCLAIMED: &str = "unclaimed";
/// A keeper empties its tree in a fraction of this many tries.
const LOCK_TRIES: u32 = 1_000;
const LOCK_RETRY: Duration = Duration::from_millis(10);

/// All its methods but the paths block.
pub(crate) struct Place {
    dir: PathBuf,
    marker: PathBuf,
}

impl Place {
    pub(crate) fn new(data_dir: &Path, name: impl AsRef<Path>) -> Self {
        Self { dir: data_dir.join(SESSIONS).join(&name), marker: data_dir.join(UNCLAIMED).join(name) }
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    pub(crate) fn lock(&self) -> PathBuf {
        self.dir.join("lock")
    }

    pub(crate) fn mark_unclaimed(&self) -> io::Result<()> {
        self.marker.parent().map_or(Ok(()), create_private)?;
        File::create(&self.marker).map(drop)
    }

    /// It is synced, since a marker that came back after a power cut would cost a session its files.
    pub(crate) fn claim(&self) -> io::Result<()> {
        let removed = fs::remove_file(&self.marker);
        unless_missing(
            removed.and_then(|()| self.marker.parent().map_or(Ok(()), |dir| File::open(dir)?.sync_all())),
        )
    }

    /// Removes the directories of the spares of an earlier runtime.
    pub(crate) fn remove_unclaimed(data_dir: &Path) -> io::Result<()> {
        let remove = |marker: io::Result<fs::DirEntry>| Self::new(data_dir, marker?.file_name()).remove();
        unless_missing(
            fs::read_dir(data_dir.join(UNCLAIMED)).and_then(|mut markers| markers.try_for_each(remove)),
        )
    }

    pub(super) fn wait_for_keeper(&self) -> io::Result<()> {
        unless_missing(File::open(self.lock()).and_then(|lock| wait_for(&lock).and_then(|()| lock.unlock())))
    }

    /// Waits for the keeper, so that nothing writes here afterwards.
    pub(crate) fn remove(&self) -> io::Result<()> {
        self.wait_for_keeper()?;
        let dir = LocalDir::at(&self.dir, Access::Write(self.dir.clone().into()));
        unless_missing(dir.and_then(|dir| paths::empty(&*dir)).and_then(|()| fs::remove_dir(&self.dir)))?;
        self.claim()
    }
}

pub(super) fn create_private(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

fn wait_for(lock: &File) -> io::Result<()> {
    for _ in 0..LOCK_TRIES {
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => thread::sleep(LOCK_RETRY),
            locked => return Ok(locked?),
        }
    }
    Err(io::Error::new(io::ErrorKind::TimedOut, "an agent still runs in it"))
}

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    paths::unless_missing(result).map(drop)
}
