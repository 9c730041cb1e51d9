//! What a disk held when it was last read, so that unchanged files need not be read again.
//!
//! It is only a cache: a directory of it counts only if it has the hash that the session has stored.

use std::{ffi::OsString, mem};

use serde::{Deserialize, Serialize};

use super::{
    tree::Node,
    vault::{Synced, Vault},
};
use crate::{
    machine::{Machine, Mount},
    protocol::{
        FileKind,
        content::{Hash, Root},
    },
};

const FILE: &str = "memo";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Memo {
    /// `None` while it is being changed.
    pub hash: Option<Hash>,
    /// In order of name.
    pub items: Vec<Item>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Item {
    pub name: OsString,
    pub node: Node,
    pub stamp: Option<u64>,
    pub below: Memo,
}

impl Memo {
    pub(super) fn find(&mut self, name: &OsString) -> Option<&mut Item> {
        let at = self.items.binary_search_by(|item| item.name.cmp(name)).ok()?;
        self.items.get_mut(at)
    }

    /// Makes it list that directory, and keeps what it knows of the entries that are the same.
    pub(super) fn align(&mut self, dir: Root, vault: &mut Vault) -> Synced<()> {
        if dir.is_some() && self.hash == dir {
            return Ok(());
        }
        let mut old = mem::take(self);
        for (name, node) in vault.list(dir)? {
            let known =
                old.find(&name).map(|it| (it.stamp.filter(|_| it.node == node), mem::take(&mut it.below)));
            let (stamp, below) = known.unwrap_or_default();
            self.items.push(Item { name, node, stamp, below });
        }
        self.hash = dir;
        Ok(())
    }
}

/// A session's memos. They are in memory while it has a process, and otherwise on its machine.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Memos {
    pub(super) user: Memo,
    pub(super) seed: Memo,
    /// A file has been read since they were loaded.
    #[serde(skip)]
    pub(super) is_changed: bool,
}

impl Memos {
    pub(super) fn load(machine: &dyn Machine) -> Option<Self> {
        let mut bytes = Vec::new();
        machine.open(Mount::State).ok()?.read(FILE.as_ref(), 0).ok()?.read_to_end(&mut bytes).ok()?;
        let (checksum, encoded) = bytes.split_first_chunk()?;
        postcard::from_bytes(encoded).ok().filter(|_| blake3::hash(encoded) == *checksum)
    }

    /// If this fails, the files are read again.
    pub(super) fn save(&self, machine: &dyn Machine) {
        if let (true, Ok(dir)) = (self.is_changed, machine.open(Mount::State))
            && let Ok(encoded) = postcard::to_stdvec(self)
        {
            let bytes = [blake3::hash(&encoded).as_bytes(), &encoded[..]].concat();
            let _ = dir.write(FILE.as_ref(), FileKind::File, &mut &bytes[..]);
        }
    }
}
