//! A directory by its descriptor, so that no link which is swapped into its path can lead anywhere.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Read, Seek, SeekFrom},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{
            ffi::{OsStrExt, OsStringExt},
            fs::MetadataExt,
        },
    },
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use rustix::{
    fs::{self, AtFlags, CWD, FileType, Mode, OFlags, Stat},
    io::Errno,
};

use crate::{
    machine::{Dir, Entry},
    protocol::FileKind,
};

const NO_LINK: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK);
/// Longer than a tick of the clock that times files: one that shows fractions of a second, and one that does not.
const FINE_TICK: Duration = Duration::from_millis(25);
const COARSE_TICK: Duration = Duration::from_millis(2_025);

pub(super) struct LocalDir {
    file: File,
    /// Where a file is until it is whole, on the same file system.
    drafts: Arc<PathBuf>,
    is_read_only: bool,
}

impl LocalDir {
    pub(super) fn at(path: &Path, drafts: PathBuf, is_read_only: bool) -> io::Result<Box<dyn Dir>> {
        Ok(Box::new(Self {
            file: open_dir(CWD, path.as_os_str())?.into(),
            drafts: drafts.into(),
            is_read_only,
        }))
    }

    /// Some tools leave directories read-only.
    fn change(&self, change: impl Fn() -> rustix::io::Result<()>) -> io::Result<()> {
        Ok(match change() {
            Err(Errno::ACCESS) => fs::fchmod(&self.file, Mode::from_raw_mode(0o755)).and_then(|()| change()),
            changed => changed,
        }?)
    }

    fn draft(&self, path: &Path, kind: FileKind, content: &mut dyn Read) -> io::Result<()> {
        if kind == FileKind::Link {
            let mut target = Vec::new();
            content.read_to_end(&mut target)?;
            return Ok(fs::symlink(target, path)?);
        }
        let mode = if kind == FileKind::Executable { 0o755 } else { 0o644 }
            & if self.is_read_only { 0o555 } else { 0o777 };
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | NO_LINK;
        io::copy(content, &mut File::from(fs::open(path, flags, Mode::from_raw_mode(mode))?)).map(drop)
    }
}

impl Dir for LocalDir {
    fn identity(&self) -> io::Result<String> {
        let metadata = self.file.metadata()?;
        // A number is used again at once, so the time of birth counts too.
        let birth = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Ok(format!("{:x}-{:x}", metadata.ino(), birth.unwrap_or_default().as_nanos()))
    }

    fn list(&self) -> io::Result<Vec<Entry>> {
        let (now, mut entries) =
            (SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default(), Vec::new());
        for entry in fs::Dir::read_from(&self.file)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name == "." || name == ".." {
                continue;
            } else if entry.file_type() == FileType::Directory {
                entries.push(Entry {
                    name: name.into(),
                    kind: Some(FileKind::Directory),
                    size: 0,
                    stamp: None,
                });
                continue;
            }
            match fs::statat(&self.file, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW) {
                Ok(stat) => entries.push(describe(name, &stat, now)),
                Err(Errno::NOENT) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(entries)
    }

    fn open(&self, name: &OsStr) -> io::Result<Box<dyn Dir>> {
        let (file, drafts) = (open_dir(&self.file, one(name)?)?.into(), self.drafts.clone());
        Ok(Box::new(Self { file, drafts, ..*self }))
    }

    fn read(&self, name: &OsStr, offset: u64) -> io::Result<Box<dyn Read + Send>> {
        let mut file =
            File::from(fs::openat(&self.file, one(name)?, OFlags::RDONLY | NO_LINK, Mode::empty())?);
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is no regular file"));
        } else if offset > 0 {
            file.seek(SeekFrom::Start(offset.min(metadata.len())))?;
        }
        Ok(Box::new(file))
    }

    fn read_link(&self, name: &OsStr) -> io::Result<OsString> {
        Ok(OsString::from_vec(fs::readlinkat(&self.file, one(name)?, [])?.into_bytes()))
    }

    fn write(&self, name: &OsStr, kind: FileKind, content: &mut dyn Read) -> io::Result<()> {
        let name = one(name)?;
        if kind == FileKind::Directory {
            return self.change(|| fs::mkdirat(&self.file, name, Mode::from_raw_mode(0o755)));
        }
        let draft = self.drafts.join(format!("draft-{:016x}", rand::random::<u64>()));
        self.draft(&draft, kind, content)
            .and_then(|()| self.change(|| fs::renameat(CWD, &draft, &self.file, name)))
            .inspect_err(|_| _ = fs::unlink(&draft))
    }

    fn rename(&self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        let (from, to) = (one(from)?, one(to)?);
        self.change(|| fs::renameat(&self.file, from, &self.file, to))
    }

    fn remove(&self, name: &OsStr) -> io::Result<()> {
        let name = one(name)?;
        let is_dir =
            FileType::from_raw_mode(fs::statat(&self.file, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode)
                .is_dir();
        self.change(|| {
            fs::unlinkat(&self.file, name, if is_dir { AtFlags::REMOVEDIR } else { AtFlags::empty() })
        })
    }
}

fn open_dir(parent: impl AsFd, path: &OsStr) -> rustix::io::Result<OwnedFd> {
    fs::openat(parent, path, OFlags::RDONLY | OFlags::DIRECTORY | NO_LINK, Mode::empty())
}

fn one(name: &OsStr) -> io::Result<&OsStr> {
    let is_one = name != ".." && !name.as_bytes().contains(&b'/');
    is_one.then_some(name).ok_or_else(|| io::ErrorKind::InvalidFilename.into())
}

fn describe(name: &OsStr, stat: &Stat, now: Duration) -> Entry {
    let kind = match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile if stat.st_mode & 0o100 != 0 => Some(FileKind::Executable),
        FileType::RegularFile => Some(FileKind::File),
        FileType::Symlink => Some(FileKind::Link),
        FileType::Directory => Some(FileKind::Directory),
        _ => None,
    };
    // No program can set this time, unlike that of modification.
    let changed =
        Duration::new(stat.st_ctime.try_into().unwrap_or(0), stat.st_ctime_nsec.try_into().unwrap_or(0));
    let is_settled =
        now.saturating_sub(changed) > if changed.subsec_nanos() == 0 { COARSE_TICK } else { FINE_TICK };
    let stamp =
        is_settled.then(|| digest((stat.st_ino, stat.st_size, changed, stat.st_mtime, stat.st_mtime_nsec)));
    Entry { name: name.into(), kind, size: stat.st_size.try_into().unwrap_or(0), stamp }
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
