//! Files and directories as objects. The encodings here are part of the store's format.
//!
//! A file is one object, or one that links to its chunks. A directory links to its entries in order of name, and its
//! body has for each a kind, a size and a name that ends in NUL.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::vault::{Synced, Vault, damaged};
use crate::protocol::{
    FileInfo, FileKind,
    content::{Hash, Object, Root},
};

pub(super) const CHUNK_BYTES: u64 = 256 << 10;
const KINDS: [FileKind; 4] = [FileKind::File, FileKind::Executable, FileKind::Link, FileKind::Directory];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Node {
    pub kind: FileKind,
    pub size: u64,
    pub hash: Hash,
}

pub(crate) type Listing = BTreeMap<OsString, Node>;

impl Node {
    pub(crate) fn as_dir(self) -> Root {
        (self.kind == FileKind::Directory).then_some(self.hash)
    }

    /// An empty mount has no object.
    pub(crate) fn as_root(self) -> Root {
        self.as_dir().filter(|hash| *hash != Object::new(Vec::new(), Vec::new()).hash)
    }

    pub(crate) fn info(self, name: OsString) -> FileInfo {
        FileInfo {
            name,
            kind: self.kind,
            size: self.size,
            etag: format!("{:.32}{}", self.hash, self.kind as u8),
        }
    }
}

pub(super) fn encode_dir<'a>(entries: impl IntoIterator<Item = (&'a OsString, &'a Node)>) -> (Object, Node) {
    let (mut links, mut body, mut size) = (Vec::new(), Vec::new(), 0_u64);
    for (name, node) in entries {
        links.push(node.hash);
        body.extend(
            [node.kind as u8].iter().chain(&node.size.to_le_bytes()).chain(name.as_bytes()).chain(&[0]),
        );
        size = size.saturating_add(node.size);
    }
    let object = Object::new(links, body);
    let node = Node { kind: FileKind::Directory, size, hash: object.hash };
    (object, node)
}

fn decode_dir(object: &Object) -> Option<Listing> {
    let mut rest = &object.body[..];
    let entry = |hash: &Hash| {
        let ([kind, size @ ..], after) = rest.split_first_chunk::<9>()?;
        let (name, after) = after.split_at(memchr::memchr(0, after)?);
        rest = &after[1..];
        let node =
            Node { kind: *KINDS.get(usize::from(*kind))?, size: u64::from_le_bytes(*size), hash: *hash };
        Some((OsStr::from_bytes(name).to_owned(), node))
    };
    object.links.iter().map(entry).collect()
}

/// Reads a file of about `size` bytes, and hands over each of its objects. The inner error is the file's.
pub(super) fn encode_file(
    kind: FileKind,
    (mut content, size): (impl Read, u64),
    max_size: u64,
    mut keep: impl FnMut(Object) -> Synced<Hash>,
) -> Synced<io::Result<Node>> {
    let (mut chunks, mut read) = (Vec::new(), 0);
    loop {
        let mut chunk = Vec::with_capacity(size.saturating_sub(read).min(CHUNK_BYTES) as usize + 1);
        if let Err(error) = content.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk) {
            return Ok(Err(error));
        }
        let is_last = (chunk.len() as u64) < CHUNK_BYTES;
        read += chunk.len() as u64;
        if read > max_size {
            return Ok(Err(too_large(max_size)));
        } else if !chunk.is_empty() || chunks.is_empty() {
            chunks.push(keep(Object::new(Vec::new(), chunk))?);
        }
        if is_last {
            let hash = if let [only] = chunks[..] { only } else { keep(Object::new(chunks, Vec::new()))? };
            return Ok(Ok(Node { kind, size: read, hash }));
        }
    }
}

pub(super) fn too_large(max_size: u64) -> io::Error {
    io::Error::new(io::ErrorKind::FileTooLarge, format!("it is over {max_size} bytes (max_file_size)"))
}

impl Vault {
    pub(crate) fn list(&mut self, dir: Root) -> Synced<Listing> {
        let Some(hash) = dir else { return Ok(Listing::new()) };
        Ok(decode_dir(&*self.get(hash)?).ok_or_else(|| damaged(hash))?)
    }

    pub(crate) fn put_dir(&mut self, listing: &Listing) -> Synced<Node> {
        let (object, node) = encode_dir(listing);
        self.put(object).map(|_| node)
    }

    pub(crate) fn put_file(&mut self, kind: FileKind, content: impl Read, size: u64) -> Synced<Node> {
        Ok(encode_file(kind, (content, size), u64::MAX, |object| self.put(object))??)
    }

    /// A file's bytes from `offset`, read as they are needed.
    pub(super) fn content(&mut self, file: Node, offset: u64) -> Synced<Pieces<'_>> {
        let chunks =
            if file.size > CHUNK_BYTES { self.get(file.hash)?.links.clone() } else { vec![file.hash] };
        let skipped = usize::try_from(offset / CHUNK_BYTES).unwrap_or(usize::MAX);
        Ok(Pieces {
            at: (offset % CHUNK_BYTES) as usize,
            ..self.pieces(chunks.into_iter().skip(skipped).collect())
        })
    }

    pub(crate) fn read(&mut self, file: Node, offset: u64, limit: u64) -> Synced<Vec<u8>> {
        let mut bytes = Vec::with_capacity(file.size.saturating_sub(offset).min(limit) as usize);
        self.content(file, offset)?.take(limit).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub(super) fn pieces(&mut self, hashes: Vec<Hash>) -> Pieces<'_> {
        Pieces { vault: self, left: hashes.into_iter(), current: None, at: 0 }
    }
}

/// The bodies of some objects, one after another.
pub(crate) struct Pieces<'a> {
    vault: &'a mut Vault,
    left: std::vec::IntoIter<Hash>,
    current: Option<Arc<Object>>,
    at: usize,
}

impl Read for Pieces<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Some(object) = &self.current {
                if let Some(mut rest @ [_, ..]) = object.body.get(self.at..) {
                    return rest.read(buffer).inspect(|count| self.at += count);
                }
                (self.current, self.at) = (None, 0);
            }
            let Some(hash) = self.left.next() else { return Ok(0) };
            self.current = Some(self.vault.get(hash).map_err(io::Error::other)?);
        }
    }
}
