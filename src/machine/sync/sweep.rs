//! After a rewind, moves to `scratch` whatever the next sync would otherwise store of the turns that were undone.
//!
//! That is what a `.gitignore` of theirs hid, and what they left beyond a limit.

use std::{
    ffi::OsString,
    io,
    path::{Path, PathBuf},
};

use super::{
    collect::read_file,
    ignore::Rules,
    materialize::Materializer,
    merge::name_beside,
    tree::{Listing, Node},
    vault::{Synced, Vault},
};
use crate::{
    machine::{Dir, Entry, paths::make_dirs},
    protocol::{FileKind, SyncReport, content::Root, files::SCRATCH},
};

pub(super) struct Sweeper<'a> {
    pub vault: &'a mut Vault,
    pub top: &'a dyn Dir,
    pub max_file_size: u64,
    /// Below `scratch`, once something has been moved.
    pub bin: Option<PathBuf>,
}

impl Sweeper<'_> {
    /// Makes the disk hold that tree, and nothing more that could be stored.
    pub(super) fn sweep(&mut self, root: Root) -> Synced<()> {
        let entries = self.top.list()?;
        if entries.iter().any(|entry| entry.name == SCRATCH && entry.kind != Some(FileKind::Directory)) {
            let beside =
                name_beside(SCRATCH.as_ref(), |name| entries.iter().all(|entry| entry.name != *name));
            self.top.rename(SCRATCH.as_ref(), beside.as_ref())?;
        }
        self.sweep_dir(self.top, "".as_ref(), root, None)
    }

    fn sweep_dir(
        &mut self,
        dir: &dyn Dir,
        path: &Path,
        stored: Root,
        above: Option<&Rules<'_>>,
    ) -> Synced<()> {
        let stored = self.vault.list(stored)?;
        // First, since a `.gitignore` among them decides about the rest.
        self.restore(dir, path, &stored)?;
        let entries = sorted(dir)?;
        let rules = Rules::new(dir, path, &entries, above);
        for Entry { name, kind, size, .. } in &entries {
            let (path, is_dir) = (path.join(name), *kind == Some(FileKind::Directory));
            match stored.get(name) {
                Some(node) if is_dir => {
                    self.sweep_dir(&*dir.open(name)?, &path, node.as_dir(), Some(&rules))?
                }
                None if kind.is_some()
                    && *size <= self.max_file_size
                    && path != Path::new(SCRATCH)
                    && !rules.leave_out(&path, is_dir) =>
                {
                    self.move_away(&path)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn restore(&mut self, dir: &dyn Dir, path: &Path, stored: &Listing) -> Synced<()> {
        let entries = sorted(dir)?;
        for (name, node) in stored {
            let entry = entries.binary_search_by(|entry| entry.name.cmp(name)).map(|at| &entries[at]);
            match entry {
                Ok(entry) if holds(dir, entry, *node)? => continue,
                Ok(_) => self.move_away(&path.join(name))?,
                Err(_) => {}
            }
            Materializer { vault: self.vault, report: &mut SyncReport::default(), is_read_only: false }
                .write(dir, name, &path.join(name), *node)?;
        }
        Ok(())
    }

    fn move_away(&mut self, path: &Path) -> io::Result<()> {
        let bin = self
            .bin
            .get_or_insert_with(|| Path::new(SCRATCH).join(format!("rewound-{:08x}", rand::random::<u32>())));
        make_dirs(self.top, &bin.join(path.parent().unwrap_or(path)))?;
        self.top.rename(path, &bin.join(path))
    }
}

fn holds(dir: &dyn Dir, entry: &Entry, node: Node) -> Synced<bool> {
    if entry.kind != Some(node.kind) || node.kind == FileKind::Directory {
        return Ok(entry.kind == Some(node.kind));
    }
    Ok(entry.size == node.size
        && read_file(dir, node.kind, entry, node.size, |object| Ok(object.hash))?.ok() == Some(node))
}

fn sorted(dir: &dyn Dir) -> io::Result<Vec<Entry>> {
    let mut entries = dir.list()?;
    entries.sort_unstable_by(|a, b| OsString::cmp(&a.name, &b.name));
    Ok(entries)
}
