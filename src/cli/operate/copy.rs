//! `steerage cp`: files to and from a session's store. Links are copied as links, and never followed.

use std::{
    ffi::OsString,
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::{
        ffi::OsStringExt,
        fs::{PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
};

use futures::{StreamExt, TryStreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use percent_encoding::percent_decode_str;
use reqwest::{Body, Method, Response};
use serde::Deserialize;
use serde_json::json;
use steerage::FileKind;
use tokio_util::io::ReaderStream;

use super::Desk;
use crate::{
    error::CliError,
    terminal::{NOTICE, note},
};

const AT_ONCE: usize = 8;
const CHUNK_BYTES: usize = 256 << 10;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Local paths, or ones such as SESSION:user/notes.md. `DIR/.` is what is in DIR
    #[arg(required = true)]
    from: Vec<OsString>,
    /// The other kind, or `-` for stdout. Into a directory that exists, each is copied under its own name
    to: OsString,
    /// Changes nothing: directories are always copied
    #[arg(short, long, hide = true)]
    recursive: bool,
    /// The agent of a new session
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
}

/// One thing to copy. Directories come before what is in them.
struct Item {
    local: PathBuf,
    stored: PathBuf,
    kind: FileKind,
    size: u64,
}

#[derive(Deserialize)]
struct Listing {
    entries: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    encoded_name: String,
    kind: FileKind,
    size: u64,
}

struct Copier<'a> {
    desk: &'a Desk,
    session: String,
    agent: Option<String>,
    bar: ProgressBar,
}

pub(super) async fn copy(desk: &Desk, Args { from, mut to, agent, .. }: Args) -> Result<(), CliError> {
    let (mut files, mut bytes, is_stdout) = (0, 0, to == "-" || to == "/dev/stdout");
    if is_stdout {
        to = "-".into();
    } else if from.len() > 1 {
        to.push("/");
    }
    for from in from {
        let copied = copy_one(desk, from, &to, agent.clone()).await?;
        (files, bytes) = (files + copied.0, bytes + copied.1);
    }
    if is_stdout {
        return Ok(());
    }
    desk.confirm(&json!({"files": files, "bytes": bytes}), &format!("copied {files} files, {bytes} bytes"))
}

/// Gives how many files and bytes that was.
async fn copy_one(
    desk: &Desk,
    from: OsString,
    to: &OsString,
    agent: Option<String>,
) -> Result<(usize, u64), CliError> {
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    let copier = |session| Copier { desk, session, agent, bar: ProgressBar::new(0).with_style(style) };
    let name = Path::new(&from)
        .file_name()
        .filter(|_| !from.as_encoded_bytes().ends_with(b"/."))
        .map(OsString::from);
    match (in_session(&from), in_session(to)) {
        (None, Some((session, stored))) => copier(session).upload(from.into(), stored, name).await,
        (Some((session, stored)), None) => {
            let name = name
                .and(stored.file_name())
                .filter(|_| Path::new(&to).is_dir() || to.as_encoded_bytes().ends_with(b"/"));
            copier(session).download(PathBuf::from_iter([&**to].into_iter().chain(name)), stored).await
        }
        _ => {
            let problem = "give one local path, and one like SESSION:user/notes.md or SESSION:host".into();
            Err(CliError::Config { place: "cp".into(), problem })
        }
    }
}

/// An id may hold colons itself, so it ends at the first that a mount follows. After `./` it is a local path.
fn in_session(argument: &OsString) -> Option<(String, PathBuf)> {
    let bytes = Some(argument.as_encoded_bytes()).filter(|it| !it.starts_with(b"./"))?;
    let mut paths = (1..bytes.len()).filter(|at| bytes[*at] == b':').map(|at| {
        (
            at,
            PathBuf::from(OsString::from_vec(
                bytes[at + 1..].strip_prefix(b"/").unwrap_or(&bytes[at + 1..]).into(),
            )),
        )
    });
    let (at, path) = paths.find(|(_, path)| path.starts_with("user") || path.starts_with("host"))?;
    Some((String::from_utf8(bytes[..at].into()).ok()?, path))
}

impl Copier<'_> {
    async fn get(&self, stored: &Path) -> Result<(FileKind, Response), CliError> {
        let response =
            self.desk.client.send(self.desk.client.file(Method::GET, &self.session, stored)?).await?;
        let kind = response.headers().get("steerage-file-kind").and_then(|kind| kind.to_str().ok());
        Ok((super::typed(json!(kind))?, response))
    }

    async fn upload(
        &self,
        local: PathBuf,
        mut stored: PathBuf,
        name: Option<OsString>,
    ) -> Result<(usize, u64), CliError> {
        let is_dir = stored.iter().count() == 1 || stored.as_os_str().as_encoded_bytes().ends_with(b"/");
        let found = self.get(&stored).await;
        if found.as_ref().is_err_and(|error| error.code() == Some("unknown_session")) {
            note(NOTICE, &format!("{:?} is a new session\n", self.session));
        }
        if is_dir || matches!(found, Ok((FileKind::Directory, _))) {
            stored.extend(name);
        }
        let (mut items, mut left) = (Vec::new(), vec![(local, stored)]);
        while let Some((local, stored)) = left.pop() {
            if stored == Path::new("user/scratch") {
                note(NOTICE, &format!("skipped {local:?}, since user/scratch is never stored\n"));
                continue;
            }
            let metadata = local.symlink_metadata().map_err(at(&local))?;
            let kind = match metadata.file_type() {
                it if it.is_dir() => FileKind::Directory,
                it if it.is_symlink() => FileKind::Link,
                it if !it.is_file() => {
                    note(
                        NOTICE,
                        &format!("skipped {local:?}, which is neither a file, a link nor a directory\n"),
                    );
                    continue;
                }
                _ if metadata.permissions().mode() & 0o100 != 0 => FileKind::Executable,
                _ => FileKind::File,
            };
            let before = left.len();
            for entry in metadata
                .is_dir()
                .then(|| fs::read_dir(&local))
                .transpose()
                .map_err(at(&local))?
                .into_iter()
                .flatten()
            {
                let name = entry.map_err(at(&local))?.file_name();
                left.push((local.join(&name), stored.join(name)));
            }
            // A file brings its directories with it, and a mount is always there.
            if left.len() == before && (stored.iter().count() > 1 || !metadata.is_dir()) {
                items.push(Item {
                    local,
                    stored,
                    kind,
                    size: if metadata.is_dir() { 0 } else { metadata.len() },
                });
            }
        }
        self.transfer(&items, async |item| self.put(item).await).await
    }

    async fn put(&self, Item { local, stored, kind, .. }: &Item) -> Result<(), CliError> {
        let body = match kind {
            FileKind::Directory => Body::default(),
            FileKind::Link => local.read_link().map_err(at(local))?.into_os_string().into_vec().into(),
            _ => {
                let (file, bar) = (tokio::fs::File::open(local).await.map_err(at(local))?, self.bar.clone());
                Body::wrap_stream(
                    ReaderStream::with_capacity(file, CHUNK_BYTES)
                        .inspect_ok(move |chunk| bar.inc(chunk.len() as u64)),
                )
            }
        };
        let request = self
            .desk
            .client
            .file(Method::PUT, &self.session, stored)?
            .query(&[("kind", kind)])
            .query(&[("agent", &self.agent)]);
        self.desk
            .client
            .send(request.body(body))
            .await
            .map(drop)
            .map_err(|error| at(local)(io::Error::other(error.to_string())))
    }

    async fn download(&self, local: PathBuf, stored: PathBuf) -> Result<(usize, u64), CliError> {
        let (kind, response) = self.get(&stored).await?;
        // What the user has named is written through, as `cp` does.
        if kind != FileKind::Directory
            && (local == Path::new("-") || local.symlink_metadata().is_ok_and(|it| !it.is_file()))
        {
            let mut file: Box<dyn Write> = if local == Path::new("-") {
                Box::new(io::stdout())
            } else {
                Box::new(fs::File::create(&local).map_err(at(&local))?)
            };
            return Ok((1, self.pour(response, &mut file).await.map_err(at(&local))?));
        }
        let (mut items, mut left) =
            (Vec::new(), vec![Item { local, stored, kind, size: response.content_length().unwrap_or(0) }]);
        let mut is_top = true;
        while let Some(item) = left.pop() {
            let is_top = std::mem::take(&mut is_top);
            if item.kind != FileKind::Directory {
                items.push(item);
                continue;
            }
            // A link that an earlier copy left must not lead this one elsewhere.
            if !(item.local.is_dir() && (is_top || !item.local.is_symlink())) {
                fs::create_dir(&item.local).map_err(at(&item.local))?;
            }
            let listing: Listing = self
                .get(&item.stored)
                .await?
                .1
                .json()
                .await
                .map_err(|error| at(&item.stored)(io::Error::other(error)))?;
            for Entry { encoded_name, kind, size } in listing.entries {
                let name = PathBuf::from(OsString::from_vec(percent_decode_str(&encoded_name).collect()));
                let name = name
                    .file_name()
                    .ok_or_else(|| at(&item.stored)(io::ErrorKind::InvalidFilename.into()))?;
                left.push(Item { local: item.local.join(name), stored: item.stored.join(name), kind, size });
            }
        }
        self.transfer(&items, async |item| {
            let (kind, response) = self.get(&item.stored).await?;
            self.save(&item.local, kind, response).await.map_err(at(&item.local))
        })
        .await
    }

    /// Under another name first, so that the file is whole or as it was.
    async fn save(&self, local: &Path, kind: FileKind, response: Response) -> io::Result<()> {
        let (mut drafts, dir) = (tempfile::Builder::new(), local.parent().unwrap_or(local));
        if kind == FileKind::Link {
            let target = OsString::from_vec(response.bytes().await.map_err(io::Error::other)?.into());
            return Ok(drafts.make_in(dir, |draft| symlink(&target, draft))?.persist(local)?);
        }
        let mut draft = drafts
            .permissions(Permissions::from_mode(if kind == FileKind::Executable { 0o777 } else { 0o666 }))
            .tempfile_in(dir)?;
        self.pour(response, &mut draft).await?;
        Ok(draft.persist(local).map(drop)?)
    }

    async fn pour(&self, mut response: Response, file: &mut impl Write) -> io::Result<u64> {
        let mut bytes = 0;
        while let Some(chunk) = response.chunk().await.map_err(io::Error::other)? {
            file.write_all(&chunk)?;
            self.bar.inc(chunk.len() as u64);
            bytes += chunk.len() as u64;
        }
        file.flush().map(|()| bytes)
    }

    async fn transfer(
        &self,
        items: &[Item],
        one: impl AsyncFn(&Item) -> Result<(), CliError>,
    ) -> Result<(usize, u64), CliError> {
        let bytes = items.iter().map(|item| item.size).sum();
        self.bar.set_length(bytes);
        let copied = stream::iter(items).map(Ok).try_for_each_concurrent(AT_ONCE, |item| one(item)).await;
        self.bar.finish_and_clear();
        copied.map(|()| (items.iter().filter(|item| item.kind != FileKind::Directory).count(), bytes))
    }
}

fn at(path: &Path) -> impl Fn(io::Error) -> CliError {
    move |error| CliError::Io("copy", io::Error::other(format!("{}: {error}", path.display())))
}
