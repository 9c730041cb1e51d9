//! What a path leads to. All of it blocks.

use std::{
    ffi::OsString,
    fs, io,
    path::{Component, Path, PathBuf},
};

use super::{Dir, Entry};
use crate::protocol::FileKind;

/// Bounds the steps in resolving a path, and so ends a loop of links.
const MAX_STEPS: u32 = 256;
const MAX_OPEN_DIRS: usize = 32;

/// Where a write to a path of this host's would land, even if its last parts, or the target of its link, do not exist.
pub(crate) fn resolve(path: &Path) -> Option<PathBuf> {
    resolve_within(path, MAX_STEPS)
}

fn resolve_within(path: &Path, steps: u32) -> Option<PathBuf> {
    let steps = steps.checked_sub(1)?;
    match (path.canonicalize(), fs::read_link(path)) {
        (Ok(real), _) => Some(real),
        (_, Ok(target)) => resolve_within(&path.parent()?.join(target), steps),
        _ => Some(resolve_within(path.parent()?, steps)?.join(path.file_name()?)),
    }
}

/// The directory that holds what a relative path leads to, and its name there. A link counts only if it stays below `top`.
pub(super) fn locate(top: Box<dyn Dir>, path: &Path) -> io::Result<(Box<dyn Dir>, OsString)> {
    let (mut dirs, mut left) = (vec![top], path.to_owned());
    for _ in 0..MAX_STEPS {
        let mut parts = left.components();
        let (first, rest) = (parts.next(), parts.as_path());
        let Some(dir) = dirs.pop() else { break };
        left = match first {
            Some(Component::ParentDir) => rest.into(),
            Some(Component::CurDir) => {
                dirs.push(dir);
                rest.into()
            }
            Some(Component::Normal(name)) => match dir.read_link(name) {
                Ok(target) => {
                    dirs.push(dir);
                    Path::new(&target).join(rest)
                }
                Err(_) if rest.as_os_str().is_empty() => return Ok((dir, name.into())),
                Err(_) => {
                    let below = dir.open(name)?;
                    dirs.extend([dir, below]);
                    rest.into()
                }
            },
            _ => break,
        };
    }
    Err(io::ErrorKind::NotFound.into())
}

/// A regular file below `top` from `offset`, and its size. Anything else looks missing.
pub(crate) fn open_file(
    top: Box<dyn Dir>,
    path: &Path,
    offset: u64,
) -> io::Result<(Box<dyn io::Read + Send>, u64)> {
    let (dir, name) = locate(top, path)?;
    let is_it =
        |it: &Entry| it.name == name && matches!(it.kind, Some(FileKind::File | FileKind::Executable));
    let size = dir.list()?.into_iter().find(is_it).ok_or(io::ErrorKind::NotFound)?.size;
    Ok((dir.read(&name, offset)?, size))
}

/// Writes below `top`, and makes the directories on the way.
pub(super) fn write_below(
    top: Box<dyn Dir>,
    path: &Path,
    kind: FileKind,
    content: &mut dyn io::Read,
) -> io::Result<()> {
    let below = make_dirs(&*top, path.parent().unwrap_or(path))?;
    below.unwrap_or(top).write(path.file_name().unwrap_or_default(), kind, content)
}

/// Opens each directory of a relative path, and first makes it if it is missing. Gives the last.
pub(super) fn make_dirs(top: &dyn Dir, path: &Path) -> io::Result<Option<Box<dyn Dir>>> {
    path.iter().try_fold(None, |last: Option<Box<dyn Dir>>, name| {
        let dir = last.as_deref().unwrap_or(top);
        dir.open(name)
            .or_else(|_| dir.write(name, FileKind::Directory, &mut io::empty()).and_then(|()| dir.open(name)))
            .map(Some)
    })
}

/// Removes all that is in a directory. What is deep is first moved to the top, so that no tree is too deep for the stack.
pub(super) fn empty(top: &dyn Dir) -> io::Result<()> {
    while empty_near(top, top, "".as_ref())? {}
    Ok(())
}

/// Says whether it has moved anything to the top.
fn empty_near(top: &dyn Dir, dir: &dyn Dir, path: &Path) -> io::Result<bool> {
    let mut has_moved = false;
    for Entry { name, kind, .. } in dir.list()? {
        if kind == Some(FileKind::Directory) && path.iter().count() == MAX_OPEN_DIRS {
            top.rename(&path.join(name), format!("{:032x}", rand::random::<u128>()).as_ref())?;
            has_moved = true;
            continue;
        } else if kind == Some(FileKind::Directory) {
            has_moved |= empty_near(top, &*dir.open(&name)?, &path.join(&name))?;
        }
        unless_missing(dir.remove(&name))?;
    }
    Ok(has_moved)
}

pub(super) fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
