//! What a driver implements. Syncing, snapshots and recovery are written once, above this.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fmt,
    io::{self, Read},
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, ready},
};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::protocol::FileKind;

/// Makes machines.
pub trait Driver: Send + Sync + 'static {
    /// Whether its processes can reach nothing of the host. If so the shell is allowed, and a relay keeps the key out.
    fn is_confined(&self) -> bool;

    /// Says why no machine can be made, with the remedy. A runtime does not start on an error. `site` is a scratch one,
    /// and `env` the agent's.
    fn check(&self, _site: Site, _env: BTreeMap<String, OsString>) -> BoxFuture<'_, Result<(), String>> {
        ready(Ok(())).boxed()
    }

    /// A handle to the machine of that site, whether or not it has a disk yet. It is called often, and does no I/O.
    fn machine(&self, site: Site) -> Arc<dyn Machine>;
}

/// Names one session's machine, across restarts too.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Site {
    /// Random, and safe as the name of a file or a container.
    pub name: String,
    /// The runtime's data directory, which a confined machine must not see.
    pub data_dir: PathBuf,
    /// A directory of the host's to use in place as [`Mount::User`]. `None` for a managed workspace.
    pub workspace: Option<PathBuf>,
    /// Files of the host's that configure agents. A confined machine must not be able to write them.
    pub protected: Arc<[PathBuf]>,
}

/// A directory tree on a machine's disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mount {
    /// The working directory.
    User,
    /// The host's files, which processes are not to write.
    Host,
    /// The agent's settings and transcript.
    Home,
    /// The runtime's own notes, which no process needs to see.
    State,
}

/// A disk, and one live process tree. The methods that return no future may block, but for [`path`](Self::path).
pub trait Machine: Send + Sync {
    /// Where its processes find a mount.
    fn path(&self, mount: Mount) -> PathBuf;

    /// Makes each mount that is missing, empty.
    fn create(&self) -> io::Result<()>;

    /// The top of a mount, or [`NotFound`](io::ErrorKind::NotFound) if it is missing.
    fn open(&self, mount: Mount) -> io::Result<Box<dyn Dir>>;

    /// Changes whenever the disk may have lost writes that it had taken, as at a power cut.
    fn boot(&self) -> String;

    /// Where a write to a path that the agent names would land. With `None`, an agent that is not confined must ask.
    fn resolve(&self, _path: &Path) -> Option<PathBuf> {
        None
    }

    /// Starts a process in [`Mount::User`], once no earlier one is left.
    fn spawn(&self, command: Command) -> BoxFuture<'_, io::Result<Process>>;

    /// A URL at which a browser reaches that port of the live process.
    fn url(&self, port: u16) -> BoxFuture<'_, io::Result<String>>;

    /// Waits, within a bound, until no process is left, also none of an earlier host's. The disk stays.
    fn release(&self) -> io::Result<()>;

    /// Releases it, and removes its disk if it has one. A directory that is used in place stays.
    fn destroy(&self) -> io::Result<()>;
}

/// A directory. Each name is one component, and no method follows a link, even one that has just appeared. All may block.
pub trait Dir: Send + Sync {
    /// Tells it from any directory that is made later in its place.
    fn identity(&self) -> io::Result<String>;

    /// All its entries in any order, or else an error: what is left out counts as deleted.
    fn list(&self) -> io::Result<Vec<Entry>>;

    /// A directory in it.
    fn open(&self, name: &OsStr) -> io::Result<Box<dyn Dir>>;

    /// A regular file's bytes from `offset`. It fails at once for anything else.
    fn read(&self, name: &OsStr, offset: u64) -> io::Result<Box<dyn Read + Send>>;

    /// A link's target.
    fn read_link(&self, name: &OsStr) -> io::Result<OsString>;

    /// Makes a directory; or makes a file or link, whole or not at all, in place of any other file or link.
    fn write(&self, name: &OsStr, kind: FileKind, content: &mut dyn Read) -> io::Result<()>;

    /// Moves what is at one relative path below it to another, which is free.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Removes a file, a link or an empty directory.
    fn remove(&self, name: &OsStr) -> io::Result<()>;
}

/// One name in a [`Dir`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// Any bytes but `/` and NUL.
    pub name: OsString,
    /// `None` for what cannot be stored, such as a FIFO.
    pub kind: Option<FileKind>,
    /// The bytes of a file, or of a link's target.
    pub size: u64,
    /// A value that any later write is sure to change, so that the file need not be read again. `None` if there is no
    /// such value yet, as for a file that was written within the current tick of the clock.
    pub stamp: Option<u64>,
}

/// A process to start.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Command {
    /// A path, or a name to look for on the `PATH` of `env`.
    pub program: OsString,
    /// Its arguments.
    pub args: Vec<OsString>,
    /// The whole environment: nothing is inherited.
    pub env: BTreeMap<String, OsString>,
    /// Each value goes down a pipe of its own, and its variable holds the descriptor's number.
    pub piped: BTreeMap<String, OsString>,
    /// Addresses on the host's loopback that it must reach as they are: the door and the relay.
    pub services: Vec<SocketAddr>,
    /// The longest that it may take to be gone.
    pub kill_grace: Duration,
}

/// A running process, and all that it starts.
pub struct Process {
    /// Dropping it closes the process's input.
    pub stdin: Box<dyn AsyncWrite + Send + Unpin>,
    /// Its output.
    pub stdout: Box<dyn AsyncRead + Send + Unpin>,
    /// Its errors.
    pub stderr: Box<dyn AsyncRead + Send + Unpin>,
    /// Dropping it kills them all, and so must the death of the host.
    pub lifeline: Box<dyn Send>,
    /// Completes once all are gone: with how it ended, such as `exit status: 0`, or with why it never ran.
    pub exit: BoxFuture<'static, Result<String, String>>,
}

// These hold credentials, or nothing that prints.
impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Command").field("program", &self.program).finish_non_exhaustive()
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Process").finish_non_exhaustive()
    }
}
