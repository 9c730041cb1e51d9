//! A change to a stored file.

use std::{
    fmt,
    io::{self, Read, Seek},
    path::{Path, PathBuf},
    pin::Pin,
    sync::Arc,
};

use futures::{FutureExt, future::BoxFuture};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{
    Files,
    files::{STEP_BYTES, managed, name_of},
};
use crate::{
    machine::sync::Node,
    protocol::{
        Amendment, Error, FileInfo, FileKind, Result,
        files::{FilePath, MAX_DEPTH, SCRATCH, shown},
    },
};

const MAX_LINK_BYTES: u64 = 4_095;

pub(super) enum Source {
    Bytes(Vec<u8>),
    Reader(Pin<Box<dyn AsyncRead + Send>>),
    Removal,
}

type Condition = Arc<dyn Fn(Option<&FileInfo>) -> bool + Send + Sync>;

/// A change to a stored file. Awaiting it makes the change, and returns once that is synced to disk.
///
/// It fails with [`Error::FileChanged`] if its condition does not hold, and with [`Error::FileTooLarge`] or [`Error::WorkspaceFull`].
#[must_use = "nothing changes until it is awaited"]
pub struct FileEdit {
    files: Files,
    path: PathBuf,
    source: Source,
    kind: FileKind,
    condition: Condition,
}

impl FileEdit {
    pub(super) fn new(files: Files, path: PathBuf, source: Source) -> Self {
        Self { files, path, source, kind: FileKind::File, condition: Arc::new(|_| true) }
    }

    /// Writes it as an executable, as a link to the bytes, or as a directory, in which case the bytes do not count.
    pub fn kind(self, kind: FileKind) -> Self {
        Self { kind, ..self }
    }

    /// Only if what is there has this ETag.
    pub fn if_match(self, etag: impl Into<String>) -> Self {
        let etag = etag.into();
        self.only_if(move |found| found.is_some_and(|found| found.etag == etag))
    }

    /// Only if this holds of what is there, if anything is. No other edit can come between the two.
    pub fn only_if(self, condition: impl Fn(Option<&FileInfo>) -> bool + Send + Sync + 'static) -> Self {
        Self { condition: Arc::new(condition), ..self }
    }

    async fn make(self) -> Result<FileInfo> {
        let Self { files, path, source, kind, condition } = self;
        let (session, parsed, is_removal) =
            (&files.session, FilePath::parse(&path)?, matches!(source, Source::Removal));
        match &parsed.names[..] {
            [] => return Err(Error::InvalidPath("is a mount, which is always there")),
            [first, ..] if first == SCRATCH && !parsed.is_host => {
                return Err(Error::InvalidPath("is in `scratch`, which is never stored"));
            }
            names if names.len() == MAX_DEPTH && kind == FileKind::Directory => {
                return Err(Error::InvalidPath("is over 64 levels deep"));
            }
            _ => {}
        }
        let (hub, is_new) = (&session.runtime.hub, !is_removal && session.info().await?.is_none());
        let limits = if is_new {
            managed(&hub.agent(session.agent.as_deref())?.settings.files)?
        } else {
            files.owner().await?.1
        };
        let max_size = if kind == FileKind::Link { MAX_LINK_BYTES } else { limits.max_file_size };
        let content = match source.into_reader(&hub.settings.data_dir, kind, max_size).await? {
            Some((_, size)) if size > max_size => return Err(Error::FileTooLarge(max_size)),
            content => content.map(|(reader, size)| (kind, reader, size)),
        };
        if is_new && !condition(None) {
            return Err(Error::FileChanged);
        } else if is_new || session.agent.is_some() {
            session.amend(Amendment::default()).await?;
        }
        let (name, missing) = (name_of(&path), Error::UnknownFile(shown(&path)));
        let precondition = move |found: Option<Node>| match found.map(|node| node.info(name.clone())) {
            found if !condition(found.as_ref()) => Err(Error::FileChanged),
            None if is_removal => Err(missing.clone()),
            Some(found) if !is_removal && found.kind == FileKind::Directory && kind != found.kind => {
                Err(Error::InvalidPath("is a directory"))
            }
            _ => Ok(()),
        };
        let node = hub.edit_file(&session.seat, parsed, content, (Box::new(precondition), limits)).await?;
        Ok(node.ok_or_else(|| Error::UnknownFile(shown(&path)))?.info(name_of(&path)))
    }
}

impl Source {
    /// With its size. What comes slowly waits in a file, so that it holds up no thread.
    async fn into_reader(
        self,
        spool_dir: &Path,
        kind: FileKind,
        max_size: u64,
    ) -> Result<Option<(Box<dyn Read + Send>, u64)>> {
        let unread = |error: io::Error| Error::Machine(format!("the file could not be received: {error}"));
        let bytes = match self {
            Self::Removal => return Ok(None),
            Self::Bytes(bytes) => bytes,
            Self::Reader(reader) => {
                let (mut reader, mut start) = (reader.take(max_size.saturating_add(1)), Vec::new());
                if ((&mut reader).take(STEP_BYTES).read_to_end(&mut start).await.map_err(unread)? as u64)
                    == STEP_BYTES
                {
                    let mut spool =
                        tokio::fs::File::from_std(tempfile::tempfile_in(spool_dir).map_err(unread)?);
                    let size = tokio::io::copy(&mut AsyncReadExt::chain(&start[..], reader), &mut spool)
                        .await
                        .map_err(unread)?;
                    let mut spool = spool.into_std().await;
                    return spool.rewind().map(|()| Some((Box::new(spool) as _, size))).map_err(unread);
                }
                start
            }
        };
        if kind == FileKind::Link && (bytes.is_empty() || bytes.contains(&0)) {
            return Err(Error::InvalidPath("of the link's target is empty or holds a NUL"));
        }
        let size = bytes.len() as u64;
        Ok(Some((Box::new(io::Cursor::new(bytes)), size)))
    }
}

impl IntoFuture for FileEdit {
    type Output = Result<FileInfo>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.make().boxed()
    }
}

impl fmt::Debug for FileEdit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileEdit").field("path", &self.path).field("kind", &self.kind).finish_non_exhaustive()
    }
}
