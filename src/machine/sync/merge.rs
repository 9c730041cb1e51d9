//! Joins what a disk holds with what the store has come to hold meanwhile. No version is dropped that either side made.

use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use super::{
    tree::Node,
    vault::{Synced, Vault},
};
use crate::protocol::{FileKind, SyncReport, content::Root};

/// Leaves room in a name for the mark of a conflict.
const MAX_STEM_BYTES: usize = 220;

pub(super) struct Merger<'a> {
    pub vault: &'a mut Vault,
    pub report: &'a mut SyncReport,
    /// The disk may have lost writes, so what it lacks is not deleted, and what differs replaces nothing.
    pub is_doubtful: bool,
}

/// What the disk held at the last sync, what the store holds, and what the disk holds now.
pub(super) type Sides = [Root; 3];

impl Merger<'_> {
    pub(super) fn merge(&mut self, mount: &Path, sides @ [base, stored, found]: Sides) -> Synced<Root> {
        match self.plain(base, stored, found) {
            Some(root) => Ok(root),
            None => Ok(self.merge_dirs(mount, sides)?.as_root()),
        }
    }

    /// The outcome, unless both sides have changed.
    fn plain<T: PartialEq>(&self, base: Option<T>, stored: Option<T>, found: Option<T>) -> Option<Option<T>> {
        if found == base || found == stored || self.is_doubtful && found.is_none() {
            Some(stored)
        } else {
            (stored == base && (!self.is_doubtful || stored.is_none())).then_some(found)
        }
    }

    fn merge_dirs(&mut self, dir: &Path, [base, stored, found]: Sides) -> Synced<Node> {
        let listings = [self.vault.list(base)?, self.vault.list(stored)?, self.vault.list(found)?];
        let (mut merged, mut displaced) = (super::tree::Listing::new(), Vec::new());
        for name in BTreeSet::from_iter(listings[1..].iter().flat_map(|listing| listing.keys())) {
            let nodes @ [base, stored, found] = listings.each_ref().map(|listing| listing.get(name).copied());
            let is_dir_or_gone =
                |node: Option<Node>| node.is_none_or(|node| node.kind == FileKind::Directory);
            let node = match self.plain(base, stored, found) {
                Some(node) => node,
                None if is_dir_or_gone(stored) && is_dir_or_gone(found) => {
                    let node = self.merge_dirs(&dir.join(name), nodes.map(|node| node?.as_dir()))?;
                    Some(node).filter(|node| node.as_root().is_some() || stored.and(found).is_some())
                }
                None => {
                    displaced.push((name, stored.and(found)));
                    stored.or(found)
                }
            };
            merged.extend(node.map(|node| (name.clone(), node)));
        }
        for (name, node) in displaced {
            let copy = node
                .map(|node| (name_beside(name, |name| merged.get(name).is_none_or(|it| *it == node)), node));
            self.report.conflict(&dir.join(name), copy.as_ref().map(|(name, _)| name));
            merged.extend(copy);
        }
        self.vault.put_dir(&merged)
    }
}

/// The first of `NAME.conflict-1`, `NAME.conflict-2` and so on that is free.
pub(super) fn name_beside(name: &OsStr, is_free: impl Fn(&OsString) -> bool) -> OsString {
    let end =
        name.to_str().map_or(name.len().min(MAX_STEM_BYTES), |name| name.floor_char_boundary(MAX_STEM_BYTES));
    let nth = |nth: u64| {
        OsString::from_iter([OsStr::from_bytes(&name.as_bytes()[..end]), format!(".conflict-{nth}").as_ref()])
    };
    (1..).map(nth).find(is_free).unwrap_or_default()
}
