//! The CLI's own transcript, stored as a chain of the pieces by which it has grown.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
};

use super::{
    tree::CHUNK_BYTES,
    vault::{Synced, Vault},
};
use crate::{
    machine::{
        Dir, Machine, Mount,
        paths::{locate, unless_missing, write_below},
    },
    protocol::{
        FileKind,
        content::{Object, Transcript, Whereabouts},
    },
};

const TAIL_BYTES: usize = 1_024;
const MAX_BYTES: u64 = 1 << 30;

pub(super) enum Found {
    Nothing,
    /// It is not what is stored, with more at the end.
    Other,
    Grown(Transcript),
}

impl Whereabouts {
    pub(super) fn fits(&self, path: &Path) -> bool {
        path.to_str().is_some_and(|path| path.ends_with(&self.name_ends))
    }

    pub(super) fn search(&self, dir: &dyn Dir, path: &Path) -> Option<PathBuf> {
        let (top, depth) = self.within;
        dir.list().ok()?.into_iter().find_map(|entry| {
            let path = path.join(&entry.name);
            match entry.kind? {
                FileKind::Directory if path.starts_with(top) && path.iter().count() <= depth + 1 => {
                    self.search(&*dir.open(&entry.name).ok()?, &path)
                }
                kind => (kind == FileKind::File && self.fits(&path)).then_some(path),
            }
        })
    }
}

/// Stores what the file at `path` has beyond `known`.
pub(super) fn collect(
    machine: &dyn Machine,
    vault: &mut Vault,
    native: &str,
    path: &Path,
    known: Option<&Transcript>,
) -> Synced<Found> {
    let (mut size, mut last_piece) = known.map_or((0, None), |known| (known.size, Some(known.last_piece)));
    let overlap = size.min(TAIL_BYTES as u64);
    let file = machine
        .open(Mount::Home)
        .and_then(|home| locate(home, path))
        .and_then(|(dir, name)| dir.read(&name, size - overlap));
    let Some(mut file) = unless_missing(file)? else { return Ok(Found::Nothing) };
    let mut tail = Vec::with_capacity(2 * TAIL_BYTES);
    file.by_ref().take(overlap).read_to_end(&mut tail)?;
    if known.is_some_and(|known| known.tail != digest(&tail)) {
        return Ok(Found::Other);
    }
    loop {
        let mut piece = Vec::with_capacity(8 << 10);
        let read = file.by_ref().take(CHUNK_BYTES).read_to_end(&mut piece)? as u64;
        // The rest of its last line is still being written.
        if read < CHUNK_BYTES {
            piece.truncate(memchr::memrchr(b'\n', &piece).map_or(0, |end| end + 1));
        }
        size += piece.len() as u64;
        if size > MAX_BYTES {
            return Err(io::Error::other("the agent's transcript is over 1 GiB; reseed the session").into());
        } else if !piece.is_empty() {
            tail.extend(&piece[piece.len().saturating_sub(TAIL_BYTES)..]);
            tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
            last_piece = Some(vault.put(Object::new(Vec::from_iter(last_piece), piece))?);
        }
        if read < CHUNK_BYTES {
            let grown = |last_piece| Transcript {
                native: native.into(),
                path: path.into(),
                size,
                last_piece,
                tail: digest(&tail),
            };
            return Ok(last_piece.map(grown).map_or(Found::Nothing, Found::Grown));
        }
    }
}

pub(super) fn restore(machine: &dyn Machine, vault: &mut Vault, transcript: &Transcript) -> Synced<()> {
    let (mut pieces, mut next) = (Vec::new(), Some(transcript.last_piece));
    while let Some(piece) = next {
        pieces.push(piece);
        next = vault.get(piece)?.links.first().copied();
    }
    pieces.reverse();
    Ok(write_below(machine.open(Mount::Home)?, &transcript.path, FileKind::File, &mut vault.pieces(pieces))?)
}

fn digest(bytes: &[u8]) -> u32 {
    u32::from_le_bytes(*blake3::hash(bytes).as_bytes().first_chunk().unwrap_or(&[0; 4]))
}
