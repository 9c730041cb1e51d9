//! How two stored trees differ.

use std::{collections::BTreeSet, path::Path, time::Duration};

use similar::TextDiff;

use super::{
    ignore::GIT,
    tree::Node,
    vault::{Synced, Vault},
};
use crate::protocol::{Diff, FileDiff, FileKind, content::Root, files::shown};

const MAX_FILES: usize = 1_000;
const MAX_TEXT_BYTES: u64 = 1 << 20;
const MAX_PATCH_BYTES: usize = 4 << 20;
/// After this a patch is still right, but may be longer than it need be.
const EFFORT: Duration = Duration::from_millis(100);

type Visit<'a> = dyn FnMut(&mut Vault, &Path, [Option<Node>; 2]) -> Synced<()> + 'a;

/// Visits each file, empty directory and `.git` that differs, with what it was and what it is.
pub(super) fn compare(
    vault: &mut Vault,
    dir: &Path,
    [from, to]: [Root; 2],
    visit: &mut Visit<'_>,
) -> Synced<()> {
    if from == to {
        return Ok(());
    }
    let listings = [vault.list(from)?, vault.list(to)?];
    for name in BTreeSet::from_iter(listings.iter().flat_map(|listing| listing.keys())) {
        let nodes = listings.each_ref().map(|listing| listing.get(name).copied());
        if nodes[0] == nodes[1] {
            continue;
        }
        let dirs = nodes.map(|node| node?.as_root().filter(|_| name != GIT));
        let are_dirs =
            name != GIT && nodes.iter().all(|node| node.is_some_and(|it| it.kind == FileKind::Directory));
        let leaves = [0, 1].map(|side| nodes[side].filter(|_| dirs[side].is_none() && !are_dirs));
        if leaves[0] != leaves[1] {
            visit(vault, &dir.join(name), leaves)?;
        }
        compare(vault, &dir.join(name), dirs, visit)?;
    }
    Ok(())
}

impl Vault {
    pub(crate) fn diff(&mut self, roots: [Root; 2]) -> Synced<Diff> {
        let (mut diff, mut bytes) = (Diff::default(), 0);
        compare(self, "user".as_ref(), roots, &mut |vault, path, nodes| {
            if diff.files.len() == MAX_FILES {
                diff.omitted += 1;
            } else if !path.ends_with(GIT) {
                let (path, [before, after]) = (shown(path), nodes.map(|node| Some(node?.kind)));
                let patch = if bytes < MAX_PATCH_BYTES { vault.patch(&path, nodes)? } else { None };
                bytes += patch.as_ref().map_or(0, String::len);
                diff.files.push(FileDiff { path, before, after, patch });
            }
            Ok(())
        })?;
        Ok(diff)
    }

    fn patch(&mut self, path: &str, [before, after]: [Option<Node>; 2]) -> Synced<Option<String>> {
        let (Some(old), Some(new)) = (self.text(before)?, self.text(after)?) else { return Ok(None) };
        let name = |side: &str, node: Option<Node>| match node {
            None => "/dev/null".into(),
            Some(_) if path.contains(char::is_control) => format!("{:?}", format!("{side}/{path}")),
            Some(_) => format!("{side}/{path}"),
        };
        let lines = TextDiff::configure().timeout(EFFORT).diff_lines(&old, &new);
        Ok(Some(lines.unified_diff().header(&name("a", before), &name("b", after)).to_string()))
    }

    fn text(&mut self, node: Option<Node>) -> Synced<Option<String>> {
        let bytes = match node.filter(|node| node.kind != FileKind::Directory) {
            Some(node) if node.size > MAX_TEXT_BYTES => return Ok(None),
            Some(node) => self.read(node, 0, MAX_TEXT_BYTES)?,
            None => Vec::new(),
        };
        Ok(String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')))
    }
}
