//! Reads a tree from a disk. Whatever cannot be read keeps the version that it had.
//!
//! It first surveys the names, so that a tree which is over a limit is refused before any of it is stored.

use std::{
    ffi::{OsStr, OsString},
    io, mem,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

use super::{
    ignore::Rules,
    memo::{Item, Memo},
    tree::{Node, encode_dir, encode_file, too_large},
    vault::{Synced, Vault},
};
use crate::{
    machine::{Dir, Entry},
    protocol::{
        FileKind, SyncReport,
        content::{Hash, Object, Root},
        files::{MAX_DEPTH, MAX_LISTED, SCRATCH, shown},
        settings::FileLimits,
    },
};

/// How an entry differs from its memo.
enum Finding {
    Gone,
    File(FileKind, Entry),
    /// With the memo of one that is new.
    Dir(Vec<(OsString, Finding)>, Option<Memo>),
}

/// The patterns that are left to match below a directory. `None` stands for everything.
type Wanted<'p> = Option<Vec<&'p Path>>;

pub(super) struct Collector<'a> {
    vault: &'a mut Vault,
    limits: FileLimits,
    /// Only what is missing from a whole tree is deleted.
    only: Option<&'a [PathBuf]>,
    report: &'a mut SyncReport,
    pub ignored: Vec<String>,
    pub has_read: bool,
    entries: usize,
    bytes: u64,
}

impl<'a> Collector<'a> {
    pub(super) fn new(
        vault: &'a mut Vault,
        limits: FileLimits,
        only: Option<&'a [PathBuf]>,
        report: &'a mut SyncReport,
    ) -> Self {
        Self { vault, limits, only, report, ignored: Vec::new(), has_read: false, entries: 0, bytes: 0 }
    }

    /// What the disk holds, given that it held `base`. `None` if it is over a limit.
    pub(super) fn collect(
        &mut self,
        top: &dyn Dir,
        mount: &Path,
        base: Root,
        memo: &mut Memo,
    ) -> Synced<Option<Root>> {
        memo.align(base, self.vault)?;
        let wanted = self.only.map(|patterns| patterns.iter().map(PathBuf::as_path).collect());
        let findings = self.survey((top, top.list()?), mount, memo, None, &wanted)?;
        if self.is_over_limit() {
            let FileLimits { max_files, max_bytes, .. } = self.limits;
            let reason = format!(
                "it has over {max_files} files or {max_bytes} bytes (max_files, max_workspace_size), so none of it was \
                 stored; delete some, or name them in .gitignore"
            );
            self.report.skip(mount, reason);
            return Ok(None);
        }
        Ok(Some(if findings.is_empty() { base } else { self.absorb(top, mount, memo, findings)?.as_root() }))
    }

    fn is_over_limit(&self) -> bool {
        self.entries > self.limits.max_files || self.bytes > self.limits.max_bytes
    }

    fn survey(
        &mut self,
        (dir, mut entries): (&dyn Dir, Vec<Entry>),
        path: &Path,
        memo: &mut Memo,
        above: Option<&Rules<'_>>,
        wanted: &Wanted<'_>,
    ) -> Synced<Vec<(OsString, Finding)>> {
        self.vault.go_on()?;
        entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let (rules, mut findings) = (Rules::new(dir, path, &entries, above), Vec::new());
        let (mut items, deletes) = (memo.items.iter_mut().peekable(), self.only.is_none());
        let gone = |item: &mut Item| deletes.then(|| (item.name.clone(), Finding::Gone));
        for entry in entries {
            while let Some(item) = items.next_if(|item| item.name < entry.name) {
                findings.extend(gone(item));
            }
            let item = items.next_if(|item| item.name == entry.name);
            if self.is_over_limit() {
                break;
            } else if let Some(finding) = self.examine(dir, path, &entry, item, &rules, wanted)? {
                findings.push((entry.name, finding));
            }
        }
        findings.extend(items.filter_map(gone));
        Ok(findings)
    }

    fn examine(
        &mut self,
        dir: &dyn Dir,
        parent: &Path,
        entry: &Entry,
        item: Option<&mut Item>,
        rules: &Rules<'_>,
        wanted: &Wanted<'_>,
    ) -> Synced<Option<Finding>> {
        let (path, is_dir) = (|| parent.join(&entry.name), entry.kind == Some(FileKind::Directory));
        let below = narrow(wanted, &entry.name);
        let is_new_kind = item.as_ref().is_some_and(|item| item.node.as_dir().is_some() != is_dir);
        if below.as_ref().is_some_and(|left| left.is_empty() || !is_dir) || is_new_kind && self.only.is_some()
        {
            return Ok(None);
        }
        let is_scratch = entry.name == SCRATCH && parent == "user";
        if item.is_none() && (is_scratch || wanted.is_none() && rules.leave_out(&path(), is_dir)) {
            self.ignored.extend((self.ignored.len() < MAX_LISTED).then(|| shown(&path())));
            return Ok(None);
        }
        self.entries += 1;
        let problem = match entry.kind {
            None => io::Error::other("it is neither a file, a link nor a directory"),
            Some(FileKind::Directory) if parent.iter().count() >= MAX_DEPTH => {
                io::Error::other(format!("it is {MAX_DEPTH} levels deep, which is the limit"))
            }
            Some(FileKind::Directory) => match dir.open(&entry.name).and_then(|dir| Ok((dir.list()?, dir))) {
                Ok((entries, dir)) => {
                    let (base, mut new) =
                        (item.as_ref().and_then(|item| item.node.as_dir()), Memo::default());
                    let memo = item.filter(|_| base.is_some()).map_or(&mut new, |item| &mut item.below);
                    memo.align(base, self.vault)?;
                    // One that has only what is left out would come back empty, and pass for whole.
                    let is_empty = entries.is_empty();
                    let findings = self.survey((&*dir, entries), &path(), memo, Some(rules), &below)?;
                    let is_news = !findings.is_empty() || is_empty && base.is_none() && below.is_none();
                    return Ok(is_news.then(|| Finding::Dir(findings, base.is_none().then_some(new))));
                }
                Err(error) => error,
            },
            Some(_) if entry.size > self.limits.max_file_size => too_large(self.limits.max_file_size),
            Some(kind) => {
                self.bytes = self.bytes.saturating_add(entry.size);
                let is_same = item
                    .is_some_and(|it| it.stamp.is_some() && it.stamp == entry.stamp && it.node.kind == kind);
                return Ok((!is_same).then(|| Finding::File(kind, entry.clone())));
            }
        };
        self.report.skip(&path(), problem);
        Ok(None)
    }

    /// Stores what differs, and brings the memo up to date.
    fn absorb(
        &mut self,
        dir: &dyn Dir,
        path: &Path,
        memo: &mut Memo,
        findings: Vec<(OsString, Finding)>,
    ) -> Synced<Node> {
        let Memo { hash: base, items: old } = mem::take(memo);
        let mut old = old.into_iter().peekable();
        for (name, finding) in findings {
            memo.items.extend(std::iter::from_fn(|| old.next_if(|item| item.name < name)));
            let (mut item, path) = (old.next_if(|item| item.name == name), path.join(&name));
            let read = match finding {
                Finding::Gone => continue,
                Finding::File(kind, entry) => {
                    self.has_read = true;
                    let known = item.as_ref().map(|item| item.node.hash);
                    let keep = |object: Object| {
                        if Some(object.hash) == known { Ok(object.hash) } else { self.vault.put(object) }
                    };
                    read_file(dir, kind, &entry, self.limits.max_file_size, keep)?
                        .map(|node| (node, entry.stamp, Memo::default()))
                }
                Finding::Dir(findings, new) => match dir.open(&name) {
                    Ok(dir) => {
                        let mut below =
                            new.or_else(|| Some(mem::take(&mut item.as_mut()?.below))).unwrap_or_default();
                        Ok((self.absorb(&*dir, &path, &mut below, findings)?, None, below))
                    }
                    Err(error) => Err(error),
                },
            };
            match read {
                Ok((node, stamp, below)) => item = Some(Item { name, node, stamp, below }),
                // It went a moment ago, which the next sync proves.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => self.report.skip(&path, error),
            }
            memo.items.extend(item);
        }
        memo.items.extend(old);
        let (objects, node) = encode_dir(memo.items.iter().map(|item| (&item.name, &item.node)));
        if base != Some(node.hash) {
            objects.into_iter().try_for_each(|object| self.vault.put(object).map(drop))?;
        }
        memo.hash = Some(node.hash);
        Ok(node)
    }
}

/// The inner error is the file's.
pub(super) fn read_file(
    dir: &dyn Dir,
    kind: FileKind,
    Entry { name, size, .. }: &Entry,
    max_size: u64,
    keep: impl FnMut(Object) -> Synced<Hash>,
) -> Synced<io::Result<Node>> {
    let content = match kind {
        FileKind::Link => dir.read_link(name).map(|target| Box::new(io::Cursor::new(target.into_vec())) as _),
        _ => dir.read(name, 0),
    };
    content.map_or_else(|error| Ok(Err(error)), |content| encode_file(kind, (content, *size), max_size, keep))
}

fn narrow<'p>(wanted: &Wanted<'p>, name: &OsStr) -> Wanted<'p> {
    let left = wanted
        .as_ref()?
        .iter()
        .filter_map(|pattern| pattern.strip_prefix(name).or(pattern.strip_prefix("*")).ok());
    left.map(|rest| Some(rest).filter(|rest| !rest.as_os_str().is_empty())).collect()
}
