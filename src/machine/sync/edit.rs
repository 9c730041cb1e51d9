//! Finding and replacing one path in a stored tree. No link is followed.

use std::ffi::OsString;

use super::{
    tree::{Node, encode_dir},
    vault::{Synced, Vault},
};
use crate::protocol::{
    Error, FileKind, Result,
    content::{Objects, Root},
    settings::FileLimits,
};

/// Is given what is at the path now, and refuses the edit or lets it go on.
pub(crate) type Precondition = Box<dyn Fn(Option<Node>) -> Result<()> + Send + Sync>;

pub(crate) struct Change {
    pub names: Vec<OsString>,
    /// With none, it is a removal.
    pub node: Option<Node>,
    pub precondition: Precondition,
    pub limits: FileLimits,
}

pub(crate) struct Changed {
    pub before: Option<Node>,
    pub after: Option<Node>,
    pub root: Root,
    pub objects: Objects,
}

impl Vault {
    /// The inner error is the path's.
    pub(crate) fn find(&mut self, root: Root, names: &[OsString]) -> Synced<Result<Option<Node>>> {
        let mut listing = self.list(root)?;
        let Some((last, dirs)) = names.split_last() else { return Ok(Ok(Some(encode_dir(&listing).1))) };
        for name in dirs {
            listing = match listing.get(name) {
                Some(node) if node.kind == FileKind::Link => {
                    return Ok(Err(Error::InvalidPath("leads through a link")));
                }
                Some(node) if node.kind != FileKind::Directory => {
                    return Ok(Err(Error::InvalidPath("leads through a file")));
                }
                node => self.list(node.and_then(|node| node.as_root()))?,
            };
        }
        Ok(Ok(listing.get(last).copied()))
    }

    /// The tree with `node` at that path, or with nothing there, whatever was in the way.
    #[cfg(test)]
    pub(super) fn replace(&mut self, root: Root, names: &[OsString], node: Option<Node>) -> Synced<Root> {
        Ok(self.replace_below(root, names, node)?.and_then(Node::as_root))
    }

    /// Does a caller's edit, unless it is refused.
    pub(crate) fn edit(&mut self, root: Root, edit: &Change) -> Synced<Result<Changed>> {
        let before = match self
            .find(root, &edit.names)?
            .and_then(|found| (edit.precondition)(found).map(|()| found))
        {
            Ok(found) => found,
            Err(refusal) => return Ok(Err(refusal)),
        };
        // A directory that is there already keeps what is in it.
        let after = edit
            .node
            .map(|node| before.filter(|it| it.as_dir().and(node.as_dir()).is_some()).unwrap_or(node));
        let top = if after == before { None } else { self.replace_below(root, &edit.names, after)? };
        let FileLimits { max_files, max_bytes, .. } = edit.limits;
        let grows = after.map(|it| it.size) > before.map(|it| it.size);
        if grows
            && top
                .is_some_and(|top| top.size > max_bytes || before.is_none() && top.count as usize > max_files)
        {
            return Ok(Err(Error::WorkspaceFull));
        }
        Ok(Ok(Changed { before, after, root: top.map_or(root, Node::as_root), objects: self.finish()? }))
    }

    fn replace_below(&mut self, dir: Root, names: &[OsString], node: Option<Node>) -> Synced<Option<Node>> {
        let Some((name, rest)) = names.split_first() else { return Ok(node) };
        let mut listing = self.list(dir)?;
        let below = self.replace_below(listing.remove(name).and_then(Node::as_root), rest, node)?;
        listing.extend(below.map(|node| (name.clone(), node)));
        self.put_dir(&listing).map(Some)
    }
}
