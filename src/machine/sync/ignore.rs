//! Which paths git would leave out: those that a `.gitignore` names, and that no index tracks.

use std::{cell::OnceCell, io::Read, os::unix::ffi::OsStrExt, path::Path};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::machine::{Dir, Entry};

pub(super) const GIT: &str = ".git";
const RULES: &str = ".gitignore";
const MAX_RULES_BYTES: u64 = 1 << 20;
const MAX_INDEX_BYTES: u64 = 64 << 20;

/// The rules of one directory and those above it. Nothing is read until a path is asked about.
pub(super) struct Rules<'a> {
    dir: &'a dyn Dir,
    path: &'a Path,
    /// `None` also at the top of a repository.
    above: Option<&'a Self>,
    is_in_git: bool,
    patterns: OnceCell<Gitignore>,
    tracked: OnceCell<Vec<Vec<u8>>>,
}

impl<'a> Rules<'a> {
    pub(super) fn new(dir: &'a dyn Dir, path: &'a Path, entries: &[Entry], above: Option<&'a Self>) -> Self {
        let has =
            |name: &str| entries.binary_search_by(|entry| entry.name.as_os_str().cmp(name.as_ref())).is_ok();
        Self {
            dir,
            path,
            is_in_git: path.ends_with(GIT) || above.is_some_and(|above| above.is_in_git),
            above: above.filter(|_| !has(GIT)),
            patterns: if has(RULES) { OnceCell::new() } else { Gitignore::empty().into() },
            tracked: OnceCell::new(),
        }
    }

    fn upwards(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |rules| rules.above)
    }

    /// Of an entry of the directory.
    pub(super) fn leave_out(&self, path: &Path, is_dir: bool) -> bool {
        self.name(path, is_dir) && !self.track(path)
    }

    /// Whether a pattern names this entry of the directory, or a directory that it is in.
    fn name(&self, path: &Path, is_dir: bool) -> bool {
        let verdict = |rules: &Self| rules.patterns().matched(rules.within(path), is_dir).map(drop);
        !self.is_in_git
            && !path.ends_with(GIT)
            && (self
                .upwards()
                .map(verdict)
                .find(|verdict| !verdict.is_none())
                .is_some_and(|it| it.is_ignore())
                || self.above.is_some_and(|above| above.name(self.path, true)))
    }

    /// Whether the repository tracks it, or anything below it.
    fn track(&self, path: &Path) -> bool {
        let top = self.upwards().last().unwrap_or(self);
        let tracked = top.tracked.get_or_init(|| top.read_index().unwrap_or_default());
        let file = top.within(path).as_os_str().as_bytes().to_vec();
        let dir = [&file[..], b"/"].concat();
        tracked.binary_search(&file).is_ok()
            || tracked.get(tracked.partition_point(|it| *it < dir)).is_some_and(|it| it.starts_with(&dir))
    }

    fn within<'p>(&self, path: &'p Path) -> &'p Path {
        path.strip_prefix(self.path).unwrap_or(path)
    }

    /// Rules that cannot be read leave nothing out.
    fn patterns(&self) -> &Gitignore {
        self.patterns.get_or_init(|| {
            let (bytes, mut builder) =
                (read(self.dir, RULES, MAX_RULES_BYTES).unwrap_or_default(), GitignoreBuilder::new(""));
            String::from_utf8_lossy(&bytes)
                .trim_start_matches('\u{feff}')
                .lines()
                .for_each(|line| _ = builder.add_line(None, line));
            builder.build().unwrap_or_else(|_| Gitignore::empty())
        })
    }

    fn read_index(&self) -> Option<Vec<Vec<u8>>> {
        let index = read(&*self.dir.open(GIT.as_ref()).ok()?, "index", MAX_INDEX_BYTES)?;
        [20, 32].into_iter().find_map(|id_bytes| indexed_paths(&index, id_bytes))
    }
}

fn read(dir: &dyn Dir, name: &str, limit: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    dir.read(name.as_ref(), 0).ok()?.take(limit).read_to_end(&mut bytes).ok().map(|_| bytes)
}

/// The paths of a git index of version 2 to 4, in order. It does not say how long its object ids are.
fn indexed_paths(index: &[u8], id_bytes: usize) -> Option<Vec<Vec<u8>>> {
    let ([b'D', b'I', b'R', b'C', 0, 0, 0, version, count @ ..], mut rest) =
        index.split_first_chunk::<12>()?
    else {
        return None;
    };
    let (mut paths, mut path, mut bytes) = (Vec::new(), Vec::new(), 0);
    for _ in 0..u32::from_be_bytes(*count) {
        let flags = u16::from_be_bytes(*rest.get(40 + id_bytes..)?.first_chunk()?);
        let mut start = 42 + id_bytes + if flags & 0x4000 == 0 { 0 } else { 2 };
        // Version 4 says how much of the last path to drop.
        let (mut dropped, mut goes_on) = if *version == 4 { (0, true) } else { (path.len(), false) };
        while goes_on {
            let byte = *rest.get(start)?;
            goes_on = byte >= 128;
            (start, dropped) = (
                start + 1,
                dropped.checked_mul(128)?.checked_add(usize::from(byte & 127) + usize::from(goes_on))?,
            );
        }
        let end = start + memchr::memchr(0, rest.get(start..)?)?;
        path.truncate(path.len().checked_sub(dropped)?);
        path.extend(&rest[start..end]);
        bytes += path.len() as u64;
        if path.len().min(0xfff) != usize::from(flags & 0xfff) || bytes > MAX_INDEX_BYTES {
            return None;
        }
        paths.push(path.clone());
        rest = rest.get(if *version == 4 { end + 1 } else { (end + 8) & !7 }..)?;
    }
    Some(paths)
}
