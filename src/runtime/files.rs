//! A session's stored files.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use futures::{Stream, TryStreamExt, stream};
use tokio::io::AsyncRead;

use super::{FileEdit, Session, file_edit::Source};
use crate::{
    machine::sync::{Node, Vault},
    protocol::{
        Error, FileInfo, Result,
        files::{FilePath, shown},
        settings::{FileLimits, FileSettings},
    },
    store::{FileOwner, Moment},
};

/// How much of a file is in memory at once.
pub(super) const STEP_BYTES: u64 = 1 << 20;

impl Session {
    /// The files of its managed workspace, as the store has them.
    pub fn files(&self) -> Files {
        Files { session: self.clone(), at: None }
    }
}

/// A session's stored files. A path is like `user/notes.md` or `host/skills/review/SKILL.md`.
///
/// The agent's edits show here when its turn ends, and at once for its `hot_paths`. It gets edits to `user` with its next
/// turn, and those to `host` at once. Each call may fail with [`Error::InvalidPath`], [`Error::UnknownFile`] or
/// [`Error::NotManaged`].
///
/// ```
/// # async fn tick(session: steerage::Session) -> steerage::Result<()> {
/// let files = session.files();
/// let first = files.write("user/todo.md", "- [ ] tests\n").await?;
/// files.write("user/todo.md", "- [x] tests\n").if_match(first.etag).await?;
/// assert_eq!(files.read("user/todo.md").await?, b"- [x] tests\n");
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Files {
    pub(super) session: Session,
    at: Option<u64>,
}

impl Files {
    /// Reads `user` as it was at the event with this sequence: the start or the end of a turn, or a rewind.
    #[must_use]
    pub fn at(self, sequence: u64) -> Self {
        Self { at: Some(sequence), ..self }
    }

    /// What is at that path.
    pub async fn info(&self, path: impl AsRef<Path>) -> Result<FileInfo> {
        Ok(self.find(path.as_ref()).await?.0.info(name_of(path.as_ref())))
    }

    /// What is in a directory, in order of name.
    pub async fn list(&self, path: impl AsRef<Path>) -> Result<Vec<FileInfo>> {
        let (node, era) = self.find(path.as_ref()).await?;
        node.as_dir().ok_or(Error::InvalidPath("is no directory"))?;
        let listing = self
            .session
            .runtime
            .hub
            .in_vault((self.session.id(), era), move |vault| vault.list(node.as_root()))
            .await?;
        Ok(listing.into_iter().map(|(name, node)| node.info(name)).collect())
    }

    /// A file's bytes, or a link's target.
    pub async fn read(&self, path: impl AsRef<Path>) -> Result<Vec<u8>> {
        self.open(path).await?.1.try_concat().await
    }

    /// Like [`read`](Self::read), but in pieces, all of the version that is given with them.
    pub async fn open<P: AsRef<Path>>(
        &self,
        path: P,
    ) -> Result<(FileInfo, impl Stream<Item = Result<Vec<u8>>> + Send + use<P>)> {
        let ((node, era), session) = (self.find(path.as_ref()).await?, self.session.clone());
        node.as_dir().map_or(Ok(()), |_| Err(Error::InvalidPath("is a directory")))?;
        let pieces = stream::try_unfold((session, 0), move |(session, offset)| async move {
            let read = move |vault: &mut Vault| vault.read(node, offset, STEP_BYTES);
            if offset >= node.size {
                return Ok(None);
            }
            let piece = session.runtime.hub.in_vault((session.id(), era), read).await?;
            Ok(Some((piece, (session, offset + STEP_BYTES))))
        });
        Ok((node.info(name_of(path.as_ref())), pieces))
    }

    /// Prepares to store a file, with the directories above it. Awaiting it does that, and makes the session if it is new.
    pub fn write(&self, path: impl Into<PathBuf>, bytes: impl Into<Vec<u8>>) -> FileEdit {
        self.edit(path.into(), Source::Bytes(bytes.into()))
    }

    /// Like [`write`](Self::write), without having all of it in memory. If `reader` fails, nothing changes.
    pub fn write_from(&self, path: impl Into<PathBuf>, reader: impl AsyncRead + Send + 'static) -> FileEdit {
        self.edit(path.into(), Source::Reader(Box::pin(reader)))
    }

    /// Prepares to remove a file, or a directory with all in it. Awaiting it gives what was there.
    pub fn remove(&self, path: impl Into<PathBuf>) -> FileEdit {
        self.edit(path.into(), Source::Removal)
    }

    fn edit(&self, path: PathBuf, source: Source) -> FileEdit {
        FileEdit::new(self.clone(), path, source)
    }

    pub(super) async fn owner(&self) -> Result<(FileOwner, FileLimits)> {
        let (owner, agent) = self.session.runtime.hub.file_owner(self.session.id()).await?;
        Ok((owner, agent.map(|agent| managed(&agent.settings.files)).transpose()?.unwrap_or_default()))
    }

    /// With the session's era.
    async fn find(&self, path: &Path) -> Result<(Node, u64)> {
        let (hub, FilePath { is_host, names }, (owner, _)) =
            (&self.session.runtime.hub, FilePath::parse(path)?, self.owner().await?);
        let root = match self.at.filter(|_| !is_host) {
            Some(sequence) => {
                hub.store
                    .snapshots(self.session.id(), Moment::Event(sequence))
                    .await?
                    .pop()
                    .ok_or(Error::InvalidCursor)?
                    .1
                    .user
            }
            None => owner.holdings.mount(is_host),
        };
        let node =
            hub.in_vault((self.session.id(), owner.era), move |vault| vault.find(root, &names)).await??;
        Ok((node.ok_or_else(|| Error::UnknownFile(shown(path)))?, owner.era))
    }
}

pub(super) fn name_of(path: &Path) -> OsString {
    path.file_name().unwrap_or_default().into()
}

pub(super) fn managed(files: &FileSettings) -> Result<FileLimits> {
    files.is_managed().then_some(files.limits).ok_or(Error::NotManaged)
}
