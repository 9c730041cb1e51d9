//! Finding and replacing one path in a stored tree. No link is followed.

use std::ffi::OsString;

use super::{
    tree::{Node, encode_dir},
    vault::{Synced, Vault},
};
use crate::protocol::{Error, FileKind, Result, content::Root};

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

    /// The tree with `node` at that path, which [`Self::find`] has accepted, or with nothing there.
    pub(crate) fn replace(&mut self, root: Root, names: &[OsString], node: Option<Node>) -> Synced<Root> {
        Ok(self.replace_below(root, names, node)?.and_then(Node::as_root))
    }

    fn replace_below(&mut self, dir: Root, names: &[OsString], node: Option<Node>) -> Synced<Option<Node>> {
        let Some((name, rest)) = names.split_first() else { return Ok(node) };
        let mut listing = self.list(dir)?;
        let below = self.replace_below(listing.remove(name).and_then(Node::as_root), rest, node)?;
        listing.extend(below.map(|node| (name.clone(), node)));
        self.put_dir(&listing).map(Some)
    }
}
