//! The store's objects, as one piece of blocking work reads and adds to them.

use std::{
    collections::{HashMap, HashSet},
    io, mem,
    sync::Arc,
};

use futures::executor::block_on;
use tokio_util::sync::CancellationToken;

use crate::{
    protocol::{
        SessionId, StoreError,
        content::{Hash, Object, Objects},
    },
    store::{Store, Stored},
};

/// More than this goes to the store ahead of the commit, so that memory does not grow with the files.
const BATCH_BYTES: usize = 4 << 20;
/// About what an object costs besides its body.
const OBJECT_BYTES: usize = 256;

#[derive(Debug, thiserror::Error)]
pub(crate) enum SyncError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Disk(#[from] io::Error),
    /// Nobody waits for it any more, or its session has been erased.
    #[error("the sync was stopped")]
    Stopped,
}

pub(crate) type Synced<T> = Result<T, SyncError>;

pub(crate) struct Vault {
    store: Arc<dyn Store>,
    session: SessionId,
    era: u64,
    stop: CancellationToken,
    pending: Objects,
    index: HashMap<Hash, usize>,
    /// Those with links that it has read, and so need not store again.
    known: HashSet<Hash>,
    bytes: usize,
    /// The last batch is written while the next is read.
    staging: Option<Stored<bool>>,
}

impl Vault {
    pub(crate) fn new(store: Arc<dyn Store>, session: SessionId, era: u64, stop: CancellationToken) -> Self {
        Self {
            store,
            session,
            era,
            stop,
            pending: Vec::new(),
            index: HashMap::new(),
            known: HashSet::new(),
            bytes: 0,
            staging: None,
        }
    }

    pub(super) fn go_on(&self) -> Synced<()> {
        if self.stop.is_cancelled() { Err(SyncError::Stopped) } else { Ok(()) }
    }

    pub(super) fn put(&mut self, object: Object) -> Synced<Hash> {
        self.go_on()?;
        let hash = object.hash;
        if !self.index.contains_key(&hash) && !self.known.contains(&hash) {
            self.bytes += object.body.len() + OBJECT_BYTES;
            self.index.insert(hash, self.pending.len());
            self.pending.push(object.into());
        }
        if self.bytes >= BATCH_BYTES {
            self.settle()?;
            (self.bytes, self.index) = Default::default();
            self.staging = Some(self.store.stage(&self.session, self.era, mem::take(&mut self.pending)));
        }
        Ok(hash)
    }

    pub(super) fn get(&mut self, hash: Hash) -> Synced<Arc<Object>> {
        self.go_on()?;
        if let Some(at) = self.index.get(&hash) {
            return Ok(self.pending[*at].clone());
        }
        self.settle()?;
        let object = block_on(self.store.object(hash))?.filter(|object| object.hash == hash);
        let object = object.ok_or_else(|| damaged(hash))?;
        self.known.extend((!object.links.is_empty()).then_some(hash));
        Ok(object.into())
    }

    /// What the store does not have yet, for the commit that makes use of it.
    pub(crate) fn finish(&mut self) -> Synced<Objects> {
        self.settle()?;
        (self.bytes, self.index) = Default::default();
        Ok(mem::take(&mut self.pending))
    }

    fn settle(&mut self) -> Synced<()> {
        match self.staging.take().map(block_on).transpose()? {
            Some(false) => Err(SyncError::Stopped),
            _ => Ok(()),
        }
    }
}

pub(crate) fn damaged(hash: Hash) -> StoreError {
    StoreError::Damaged {
        place: format!("the stored content {hash}"),
        cause: "it is missing or has changed".into(),
    }
}
