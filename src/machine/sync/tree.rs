//! Files and directories as objects. The encodings here are part of the store's format.
//!
//! A file is one object, or one that links to its chunks. A directory links to its entries in order of name, and its
//! body has for each a kind, a size, a count and a name that ends in NUL. A large one has no body, and links to pages of that
//! form. Names decide where a page ends, so a change of one entry makes one new page.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    io::{self, Read},
    mem,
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
/// About how many entries a page has.
const PAGE_ENTRIES: u8 = 64;
const KINDS: [FileKind; 4] = [FileKind::File, FileKind::Executable, FileKind::Link, FileKind::Directory];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Node {
    pub kind: FileKind,
    pub size: u64,
    /// How many files and directories are below it.
    pub count: u32,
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

/// Its pages, if it has any, and then itself.
pub(super) fn encode_dir<'a>(
    entries: impl IntoIterator<Item = (&'a OsString, &'a Node), IntoIter: ExactSizeIterator>,
) -> (Vec<Object>, Node) {
    let entries = entries.into_iter();
    let is_paged = entries.len() > 2 * usize::from(PAGE_ENTRIES);
    let (mut objects, mut links, mut body, mut size, mut count) =
        (Vec::new(), Vec::new(), Vec::new(), 0_u64, 0_u32);
    for (name, node) in entries {
        links.push(node.hash);
        body.extend(
            [
                &[node.kind as u8],
                &node.size.to_le_bytes()[..],
                &node.count.to_le_bytes(),
                name.as_bytes(),
                &[0],
            ]
            .into_iter()
            .flatten(),
        );
        (size, count) = (size.saturating_add(node.size), count.saturating_add(node.count).saturating_add(1));
        if is_paged && blake3::hash(name.as_bytes()).as_bytes()[0].is_multiple_of(PAGE_ENTRIES) {
            objects.push(Object::new(mem::take(&mut links), mem::take(&mut body)));
        }
    }
    if objects.is_empty() || !links.is_empty() {
        objects.push(Object::new(links, body));
    }
    if objects.len() > 1 {
        objects.push(Object::new(objects.iter().map(|page| page.hash).collect(), Vec::new()));
    }
    let node = Node { kind: FileKind::Directory, size, count, hash: objects[objects.len() - 1].hash };
    (objects, node)
}

fn decode_page(object: &Object) -> Option<Listing> {
    let mut rest = &object.body[..];
    let entry = |hash: &Hash| {
        let ([kind, size @ ..], after) = rest.split_first_chunk::<9>()?;
        let (count, after) = after.split_first_chunk()?;
        let (name, after) = after.split_at(memchr::memchr(0, after)?);
        rest = &after[1..];
        let node = Node {
            kind: *KINDS.get(usize::from(*kind))?,
            size: u64::from_le_bytes(*size),
            count: u32::from_le_bytes(*count),
            hash: *hash,
        };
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
            return Ok(Ok(Node { kind, size: read, count: 0, hash }));
        }
    }
}

pub(super) fn too_large(max_size: u64) -> io::Error {
    io::Error::new(io::ErrorKind::FileTooLarge, format!("it is over {max_size} bytes (max_file_size)"))
}

impl Vault {
    pub(crate) fn list(&mut self, dir: Root) -> Synced<Listing> {
        let Some(hash) = dir else { return Ok(Listing::new()) };
        let (object, mut listing) = (self.get(hash)?, Listing::new());
        if !object.body.is_empty() {
            return Ok(decode_page(&object).ok_or_else(|| damaged(hash))?);
        }
        for page in &object.links {
            listing.extend(decode_page(&*self.get(*page)?).ok_or_else(|| damaged(*page))?);
        }
        Ok(listing)
    }

    pub(crate) fn put_dir(&mut self, listing: &Listing) -> Synced<Node> {
        let (objects, node) = encode_dir(listing);
        objects.into_iter().try_for_each(|object| self.put(object).map(drop)).map(|()| node)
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
