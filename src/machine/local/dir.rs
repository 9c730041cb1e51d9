//! A directory by its descriptor, so that no link which is swapped into its path can lead anywhere.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Read, Seek, SeekFrom},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::{
            ffi::{OsStrExt, OsStringExt},
            fs::MetadataExt,
        },
    },
    path::Path,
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

pub(in crate::machine) struct LocalDir {
    file: File,
    access: Access,
}

/// One that is written has a place on the same file system, where a file is until it is whole.
#[derive(Clone)]
pub(in crate::machine) enum Access {
    Read,
    Write(Arc<Path>),
    WriteReadOnlyFiles(Arc<Path>),
}

impl Access {
    /// An agent may take away its own rights to a directory. Modes are not stored, so they are given back.
    fn insist<T>(
        &self,
        attempt: impl Fn() -> rustix::io::Result<T>,
        mend: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<T> {
        match attempt() {
            Err(Errno::ACCESS) if !matches!(self, Self::Read) && mend().is_ok() => Ok(attempt()?),
            done => Ok(done?),
        }
    }

    fn open(&self, parent: BorrowedFd<'_>, path: &OsStr) -> io::Result<LocalDir> {
        let open = || fs::openat(parent, path, OFlags::RDONLY | OFlags::DIRECTORY | NO_LINK, Mode::empty());
        Ok(LocalDir { file: self.insist(open, || open_up(parent, path))?.into(), access: self.clone() })
    }
}

#[cfg(target_os = "linux")]
fn open_up(parent: BorrowedFd<'_>, name: &OsStr) -> io::Result<()> {
    use std::os::fd::AsRawFd;

    // A `chmod` by name would follow a link.
    let dir = fs::openat(parent, name, OFlags::PATH | OFlags::DIRECTORY | NO_LINK, Mode::empty())?;
    Ok(fs::chmod(format!("/proc/self/fd/{}", dir.as_raw_fd()), Mode::RWXU)?)
}

#[cfg(not(target_os = "linux"))]
fn open_up(parent: BorrowedFd<'_>, name: &OsStr) -> io::Result<()> {
    Ok(fs::chmodat(parent, name, Mode::RWXU, AtFlags::SYMLINK_NOFOLLOW)?)
}

impl LocalDir {
    pub(in crate::machine) fn at(path: &Path, access: Access) -> io::Result<Box<dyn Dir>> {
        Ok(Box::new(access.open(CWD, path.as_os_str())?))
    }

    fn open_up(&self) -> io::Result<()> {
        Ok(fs::fchmod(&self.file, Mode::RWXU)?)
    }

    fn insist<T>(&self, attempt: impl Fn() -> rustix::io::Result<T>) -> io::Result<T> {
        self.access.insist(attempt, || self.open_up())
    }

    fn below(&self, name: &OsStr) -> io::Result<Self> {
        match self.access.open(self.file.as_fd(), one(name)?) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                self.insist(|| fs::statat(&self.file, name, AtFlags::SYMLINK_NOFOLLOW))?;
                self.access.open(self.file.as_fd(), name)
            }
            opened => opened,
        }
    }

    /// The directory that holds a relative path, and the name in it.
    fn holder<'p>(&self, path: &'p Path) -> io::Result<(Self, &'p OsStr)> {
        let top = Self { file: self.file.try_clone()?, access: self.access.clone() };
        let dir = path.parent().into_iter().flatten().try_fold(top, |dir, name| dir.below(name))?;
        Ok((dir, path.file_name().ok_or(io::ErrorKind::InvalidFilename)?))
    }

    fn draft(&self, path: &Path, kind: FileKind, content: &mut dyn Read) -> io::Result<()> {
        if kind == FileKind::Link {
            let mut target = Vec::new();
            content.read_to_end(&mut target)?;
            return Ok(fs::symlink(target, path)?);
        }
        let mode = if kind == FileKind::Executable { 0o755 } else { 0o644 }
            & if matches!(self.access, Access::WriteReadOnlyFiles(_)) { 0o555 } else { 0o777 };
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
        for entry in self.insist(|| fs::Dir::read_from(&self.file))? {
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
        Ok(Box::new(self.below(name)?))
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
        let (name, Access::Write(drafts) | Access::WriteReadOnlyFiles(drafts)) = (one(name)?, &self.access)
        else {
            return Err(io::ErrorKind::ReadOnlyFilesystem.into());
        };
        if kind == FileKind::Directory {
            return self.insist(|| fs::mkdirat(&self.file, name, Mode::from_raw_mode(0o755)));
        }
        let draft = drafts.join(format!("draft-{:016x}", rand::random::<u64>()));
        self.draft(&draft, kind, content)
            .and_then(|()| self.insist(|| fs::renameat(CWD, &draft, &self.file, name)))
            .inspect_err(|_| _ = fs::unlink(&draft))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let ((old, from), (new, to)) = (self.holder(from)?, self.holder(to)?);
        // A directory that moves is written too.
        let mend = || old.open_up().and(new.open_up()).map(|()| _ = open_up(old.file.as_fd(), from));
        self.access.insist(|| fs::renameat(&old.file, from, &new.file, to), mend)
    }

    fn remove(&self, name: &OsStr) -> io::Result<()> {
        let name = one(name)?;
        let is_dir =
            FileType::from_raw_mode(fs::statat(&self.file, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode)
                .is_dir();
        self.insist(|| {
            fs::unlinkat(&self.file, name, if is_dir { AtFlags::REMOVEDIR } else { AtFlags::empty() })
        })
    }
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

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

    use super::*;
    use crate::machine::paths::{empty, make_dirs};

    #[test]
    fn no_mode_and_no_depth_keeps_a_tree_from_being_read_and_removed() {
        // Root would be refused nothing. This holds for the test's own thread.
        let mut own = capabilities(None).unwrap();
        own.effective = CapabilitySet::empty();
        set_capabilities(None, own).unwrap();
        for mode in [0o000, 0o100, 0o500, 0o644] {
            let place = tempfile::tempdir().unwrap();
            let (root, access) = (place.path().join("top"), Access::Write(place.path().into()));
            std::fs::create_dir(&root).unwrap();
            let open = || LocalDir::at(&root, access.clone()).unwrap();
            make_dirs(&*open(), "d/".repeat(5_000).as_ref()).unwrap();
            let lock = || {
                (0..40).rev().for_each(|depth| {
                    _ = std::fs::set_permissions(
                        root.join("d/".repeat(depth)),
                        PermissionsExt::from_mode(mode),
                    )
                })
            };
            lock();
            let below = open().open("d".as_ref()).unwrap();
            assert_eq!(below.list().unwrap().len(), 1);
            below.write("file".as_ref(), FileKind::File, &mut io::empty()).unwrap();
            lock();
            empty(&*open()).unwrap();
            assert_eq!(open().list().unwrap(), []);
        }
    }
}
