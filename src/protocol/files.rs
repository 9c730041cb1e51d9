//! A session's stored files, as callers see them.

use std::{
    ffi::OsString,
    fmt,
    path::{Component, Path},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Error, Result};

/// How many directories deep a stored file may be.
pub(crate) const MAX_DEPTH: usize = 64;
/// The directory at the top of `/user` that is never stored.
pub(crate) const SCRATCH: &str = "scratch";
const MAX_NAME_BYTES: usize = 255;
/// The most entries in each list of a report.
pub(crate) const MAX_LISTED: usize = 200;

/// What a name stands for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    /// A plain file.
    #[default]
    File,
    /// A file that may be run.
    Executable,
    /// A symbolic link, whose content is its target. It is never followed.
    Link,
    /// A directory.
    Directory,
}

/// A stored file or directory.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileInfo {
    /// The last part of its path.
    pub name: OsString,
    /// What it is.
    pub kind: FileKind,
    /// Its bytes; for a directory, those of all below it.
    pub size: u64,
    /// Changes whenever its content or kind does.
    pub etag: String,
}

/// What a sync found. Paths are like `user/notes.md`, and each list has at most 200.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SyncReport {
    /// Files that are new or differ. A repository's `.git` counts as one.
    pub changed: Vec<String>,
    /// Files that are gone.
    pub deleted: Vec<String>,
    /// What could not be stored. A version that was stored before stays.
    pub skipped: Vec<Skipped>,
    /// What both the host and the agent changed.
    pub conflicts: Vec<Conflict>,
    /// How many more there were than the lists have room for.
    pub omitted: usize,
}

/// Something on a machine's disk that was not stored.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Skipped {
    /// Where it is.
    pub path: String,
    /// Why, and what to do.
    pub reason: String,
}

/// A path that has two versions, of which neither is lost.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Conflict {
    /// It keeps the store's version; or, if one side deleted it, the other's.
    pub path: String,
    /// Where the disk's version is now, if both sides had one.
    pub kept_as: Option<String>,
}

impl SyncReport {
    pub(crate) fn add<T>(&mut self, list: impl FnOnce(&mut Self) -> &mut Vec<T>, item: T) {
        let list = list(self);
        if list.len() < MAX_LISTED { list.push(item) } else { self.omitted += 1 }
    }

    pub(crate) fn skip(&mut self, path: &Path, reason: impl ToString) {
        self.add(|it| &mut it.skipped, Skipped { path: shown(path), reason: reason.to_string() });
    }

    pub(crate) fn conflict(&mut self, path: &Path, kept_as: Option<&OsString>) {
        let kept_as = kept_as.map(|name| shown(&path.with_file_name(name)));
        self.add(|it| &mut it.conflicts, Conflict { path: shown(path), kept_as });
    }

    pub(crate) fn paths_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let conflicts = self.conflicts.iter_mut().flat_map(|it| it.kept_as.iter_mut().chain([&mut it.path]));
        let skipped = self.skipped.iter_mut().map(|it| &mut it.path);
        self.changed.iter_mut().chain(&mut self.deleted).chain(skipped).chain(conflicts)
    }
}

/// What a turn changed in a session's files, other than within `.git`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Diff {
    /// In order of path, and at most 1,000.
    pub files: Vec<FileDiff>,
    /// How many more there are.
    pub omitted: usize,
}

/// How one file changed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FileDiff {
    /// Like `user/notes.md`.
    pub path: String,
    /// What it was, if it existed.
    pub before: Option<FileKind>,
    /// What it is, if it exists.
    pub after: Option<FileKind>,
    /// A unified diff. There is none for a file that is not UTF-8 or is over 1 MiB, or once the patches fill 4 MiB.
    pub patch: Option<String>,
}

/// What a rewind did.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Rewound {
    /// Up to 200 paths that were never stored, and so stay on the disk as they are.
    pub unstored: Vec<String>,
}

pub(crate) fn shown(path: &Path) -> String {
    path.to_string_lossy().into()
}

/// A path that a caller gave, such as `user/notes.md`.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct FilePath {
    pub is_host: bool,
    /// Below the mount.
    pub names: Vec<OsString>,
}

impl FilePath {
    pub(crate) fn parse(path: &Path) -> Result<Self> {
        let name = |part| match part {
            Component::Normal(name) if name.as_encoded_bytes().contains(&0) => Err("holds a NUL"),
            Component::Normal(name) if name.len() > MAX_NAME_BYTES => Err("has a name of over 255 bytes"),
            Component::Normal(name) => Ok(name.to_owned()),
            Component::RootDir => Err("is absolute"),
            _ => Err("holds `.` or `..`"),
        };
        let names = path.components().map(name).collect::<Result<Vec<_>, _>>().map_err(Error::InvalidPath)?;
        match names.split_first() {
            _ if names.len() > MAX_DEPTH + 1 => Err(Error::InvalidPath("is over 64 levels deep")),
            Some((mount, below)) if mount == "user" || mount == "host" => {
                Ok(Self { is_host: mount == "host", names: below.into() })
            }
            _ => Err(Error::InvalidPath("begins with neither `user` nor `host`")),
        }
    }
}

impl fmt::Display for FilePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_host { "host" } else { "user" })?;
        self.names.iter().try_for_each(|name| write!(f, "/{}", name.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_within_its_mount() {
        let parse = |path: &str| FilePath::parse(path.as_ref());
        assert_eq!(parse("host//a\nb/").unwrap(), FilePath { is_host: true, names: vec!["a\nb".into()] });
        let (long, deep) = (format!("user/{}", "x".repeat(256)), format!("user{}", "/x".repeat(65)));
        for path in ["", "/user/a", "user/../host", "./user", "home/a", "user/a\0", &long, &deep] {
            assert!(matches!(parse(path), Err(Error::InvalidPath(_))), "{path}");
        }
    }
}
