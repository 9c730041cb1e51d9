//! Storage by content, and what a session holds of it. The JSON here is part of the store's format.

use std::{fmt, path::PathBuf, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::SyncReport;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Hash(pub [u8; 32]);

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&blake3::Hash::from(self.0).to_hex())
    }
}

impl fmt::Debug for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:.8}")
    }
}

impl Serialize for Hash {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Hash {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        blake3::Hash::from_hex(String::deserialize(deserializer)?)
            .map(|hash| Self(hash.into()))
            .map_err(de::Error::custom)
    }
}

/// Bytes, and the objects that they need. The store keeps it for as long as a session holds it or one that links to it.
#[derive(Debug, PartialEq)]
pub(crate) struct Object {
    pub hash: Hash,
    pub links: Vec<Hash>,
    pub body: Vec<u8>,
}

impl Object {
    pub(crate) fn new(links: Vec<Hash>, body: Vec<u8>) -> Self {
        let mut hasher = blake3::Hasher::new();
        links.iter().for_each(|link| _ = hasher.update(&link.0));
        // Last, so that the body begins where the hash function is fastest.
        hasher.update(&body).update(&(links.len() as u64).to_le_bytes());
        Self { hash: Hash(hasher.finalize().into()), links, body }
    }
}

/// Each follows those among them that it links to.
pub(crate) type Objects = Vec<Arc<Object>>;

/// A directory at the top of a mount. `None` if it is empty.
pub(crate) type Root = Option<Hash>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Holdings {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Root,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Root,
    /// The agent's `host_dir`, as it was last read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Root,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transcript: Option<Transcript>,
    pub disk: Disk,
}

impl Holdings {
    pub(crate) fn roots(&self) -> impl Iterator<Item = Hash> + use<> {
        [self.user, self.host, self.seed, self.transcript.as_ref().map(|it| it.last_piece)]
            .into_iter()
            .flatten()
    }

    pub(crate) fn mount(&self, is_host: bool) -> Root {
        if is_host { self.host } else { self.user }
    }
}

/// What a machine's disk is known to hold.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Disk {
    pub exists: bool,
    /// Of `/user`, and of the machine's boot. On a disk that has others now, nothing is proven.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<(String, String)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Root,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Root,
    /// `/user` is to be cleared of what the turns that were rewound left.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_rewound: bool,
    /// The agent's home is to be emptied, and given the stored transcript.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_wrong_home: bool,
}

/// The file in which a CLI keeps a conversation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Transcript {
    /// The id under which it is resumed.
    pub native: String,
    /// Within the agent's home.
    pub path: PathBuf,
    pub size: u64,
    /// Each piece links to the one before.
    pub last_piece: Hash,
    /// A digest of its last bytes, which shows whether the file has only grown since.
    pub tail: u32,
}

/// Where a harness's transcript is, within the agent's home.
#[derive(Debug, Clone)]
pub(crate) struct Whereabouts {
    /// It is at the top, or at most this deep within this directory.
    pub within: (&'static str, usize),
    pub name_ends: String,
}

/// All that a rewind goes back to. It is stored beside an event.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Root,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transcript: Option<Transcript>,
    /// An earlier turn had reached the agent.
    pub has_history: bool,
}

/// The larger covers the smaller.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Extent {
    HotPaths,
    Whole,
}

/// One piece of work on a machine's disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Task {
    /// From the disk to the store. It writes nothing to the workspace.
    Collect(Extent),
    /// From the store to the disk.
    Materialize {
        only_host: bool,
    },
    Destroy,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Job {
    pub number: u64,
    pub task: Task,
    pub holdings: Holdings,
    pub native: Option<String>,
    /// The session's `erased_through`.
    pub era: u64,
    /// No process is meant to be on the machine.
    pub is_alone: bool,
    /// One is about to start.
    pub precedes_start: bool,
}

/// What a [`Job`] came to. None of it counts until it is committed.
#[derive(Debug, Clone, Default)]
pub(crate) struct Done {
    pub holdings: Holdings,
    pub objects: Objects,
    pub report: SyncReport,
    /// What stays only on the disk by design.
    pub ignored: Vec<String>,
    /// The workspace had vanished, or been replaced.
    pub was_reset: bool,
}
