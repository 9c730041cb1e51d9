//! Writes a stored tree to a disk. It replaces or removes only what it has just seen to be a stored version.

use std::{
    collections::{BTreeSet, HashMap},
    ffi::{OsStr, OsString},
    io,
    path::Path,
};

use super::{
    collect::read_file,
    merge::name_beside,
    tree::Node,
    vault::{Synced, Vault},
};
use crate::{
    machine::{Dir, Entry},
    protocol::{FileKind, SyncReport, content::Root},
};

pub(super) struct Materializer<'a> {
    pub vault: &'a mut Vault,
    pub report: &'a mut SyncReport,
    /// The mount is never collected, so nothing on it is worth keeping.
    pub is_read_only: bool,
}

impl Materializer<'_> {
    /// Makes a directory that held `from` hold `to`. It can be run again from wherever it was stopped.
    pub(super) fn materialize(&mut self, dir: &dyn Dir, path: &Path, from: Root, to: Root) -> Synced<()> {
        if from == to {
            return Ok(());
        }
        let (old, new) = (self.vault.list(from)?, self.vault.list(to)?);
        let present = HashMap::<OsString, Entry>::from_iter(
            dir.list().map_err(at(path))?.into_iter().map(|it| (it.name.clone(), it)),
        );
        for name in BTreeSet::from_iter(old.keys().chain(new.keys())) {
            let (from, to, path) = (old.get(name).copied(), new.get(name).copied(), path.join(name));
            if from == to {
                continue;
            }
            let room = match present.get(name) {
                Some(entry) => self.make_room(dir, entry, &path, from, to)?,
                None => Room::Free,
            };
            let Some(to) = to.filter(|_| room != Room::Filled) else { continue };
            if room == Room::Taken {
                let beside = name_beside(name, |name| !present.contains_key(name) && !new.contains_key(name));
                dir.rename(name.as_ref(), beside.as_ref()).map_err(at(&path))?;
                self.report.conflict(&path, Some(&beside));
            }
            self.write(dir, name, &path, to)?;
        }
        Ok(())
    }

    /// Under a name that is free, or that a file has which may go.
    pub(super) fn write(&mut self, dir: &dyn Dir, name: &OsStr, path: &Path, node: Node) -> Synced<()> {
        if node.kind != FileKind::Directory {
            return Ok(dir.write(name, node.kind, &mut self.vault.content(node, 0)?).map_err(at(path))?);
        }
        let made =
            dir.write(name, node.kind, &mut io::empty()).and_then(|()| dir.open(name)).map_err(at(path))?;
        self.materialize(&*made, path, None, node.as_root())
    }

    fn make_room(
        &mut self,
        dir: &dyn Dir,
        entry: &Entry,
        path: &Path,
        from: Option<Node>,
        to: Option<Node>,
    ) -> Synced<Room> {
        let (name, to_dir) = (&entry.name, to.and_then(Node::as_dir));
        if entry.kind == Some(FileKind::Directory) {
            let from_dir = from.and_then(Node::as_dir);
            self.materialize(&*dir.open(name).map_err(at(path))?, path, from_dir, to_dir)?;
            // What was never stored keeps its directory.
            return Ok(if to_dir.is_some() {
                Room::Filled
            } else if from_dir.is_some() && dir.remove(name).is_ok() {
                Room::Free
            } else {
                Room::Taken
            });
        }
        let may_be_known =
            [from, to].iter().flatten().any(|node| node.size == entry.size) && !self.is_read_only;
        let found = match entry.kind.filter(|_| may_be_known) {
            Some(kind) => read_file(dir, kind, entry, entry.size, |object| Ok(object.hash))?.ok(),
            None => None,
        };
        if found.is_some() && found == to {
            return Ok(Room::Filled);
        } else if !self.is_read_only && (found.is_none() || found != from) {
            return Ok(Room::Taken);
        } else if to.is_none() || to_dir.is_some() {
            dir.remove(name).map_err(at(path))?;
        }
        Ok(Room::Free)
    }
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::other(format!("{}: {error}", path.display()))
}

#[derive(PartialEq)]
enum Room {
    /// The name may be written.
    Free,
    /// It has what it is to have.
    Filled,
    /// It has something that the store does not.
    Taken,
}
