//! One session's files, as another session gets at them. All of it blocks.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::symlink,
    path::PathBuf,
};

use rustix::fs::{Mode, OFlags};

use super::Workspace;

impl Workspace {
    /// Fills a new workspace with another's files. A link is copied as a link, and what is no file is left out.
    pub(crate) fn copy_from(&self, other: &Self) -> io::Result<()> {
        self.create()?;
        let mut left = vec![PathBuf::new()];
        while let Some(dir) = left.pop() {
            for entry in fs::read_dir(other.root().join(&dir))? {
                let (kind, name) =
                    entry.and_then(|entry| Ok((entry.file_type()?, dir.join(entry.file_name()))))?;
                let (from, to) = (other.root().join(&name), self.root().join(&name));
                if kind.is_dir() {
                    fs::create_dir(to)?;
                    left.push(name);
                } else if kind.is_symlink() {
                    symlink(fs::read_link(from)?, to)?;
                } else if kind.is_file() {
                    fs::copy(from, to)?;
                }
            }
        }
        Ok(())
    }

    /// At most `limit` bytes from `offset`, and the size of the file. What is outside the workspace looks missing.
    pub(crate) fn read_file(&self, path: &str, offset: u64, limit: u64) -> io::Result<(Vec<u8>, u64)> {
        let real = self
            .root()
            .join(path)
            .canonicalize()
            .ok()
            .filter(|real| real.starts_with(self.root()) && real.is_file());
        // In case it has become a link or a FIFO since.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let mut file =
            File::from(rustix::fs::open(real.ok_or(io::ErrorKind::NotFound)?, flags, Mode::empty())?);
        let (size, mut bytes) = (file.metadata()?.len(), Vec::new());
        file.seek(SeekFrom::Start(offset.min(size)))?;
        file.take(limit).read_to_end(&mut bytes)?;
        Ok((bytes, size))
    }
}
