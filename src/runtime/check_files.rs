//! Checks what an agent's settings say of its files, and anchors their paths.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use super::check::require;
use crate::protocol::{
    files::{FilePath, SCRATCH},
    settings::{Checked, FileLimits, FileSettings, is_plain_name},
};

pub(super) fn files(files: &mut FileSettings, base_dir: &Path, data_dir: &Path) -> Checked {
    let (limits, usual) = (files.limits, FileLimits::default());
    let stated = [
        ("host_dir", files.host_dir.is_some()),
        ("skills", !files.skills.is_empty()),
        ("hot_paths", !files.hot_paths.is_empty()),
        ("max_file_size", limits.max_file_size != usual.max_file_size),
        ("max_files", limits.max_files != usual.max_files),
        ("max_workspace_size", limits.max_bytes != usual.max_bytes),
        ("disk_ttl", limits.disk_ttl != usual.disk_ttl),
    ];
    for (key, is_stated) in stated {
        require(
            !is_stated || files.is_managed(),
            key,
            "is for a managed workspace, and this one is a directory; leave it out",
        )?;
    }
    require(limits.max_file_size > 0, "max_file_size", "must be at least 1")?;
    require(limits.max_files > 0, "max_files", "must be at least 1")?;
    require(limits.max_bytes > 0, "max_workspace_size", "must be at least 1")?;
    require(limits.disk_ttl >= Duration::from_secs(1), "disk_ttl", "must be at least 1s")?;
    for name in &files.skills {
        require(
            is_plain_name(name),
            "skills",
            format!("{name:?} is no skill's name; name each directory in host/skills that it is to have"),
        )?;
    }
    for (key, dir) in [("workspace", &mut files.dir), ("host_dir", &mut files.host_dir)] {
        *dir = dir
            .take()
            .map(|dir| directory(&dir, base_dir, data_dir).map_err(|problem| (key, problem)))
            .transpose()?;
    }
    files.hot_paths = files
        .hot_paths
        .iter()
        .map(|path| hot_path(path).map_err(|problem| ("hot_paths", format!("{path:?} {problem}"))))
        .collect::<Checked<_>>()?;
    Ok(())
}

fn directory(dir: &Path, base_dir: &Path, data_dir: &Path) -> Result<PathBuf, String> {
    let found = base_dir.join(dir).join(".").canonicalize();
    let dir = found.map_err(|error| format!("cannot use the directory {}: {error}", dir.display()))?;
    if data_dir.starts_with(&dir) {
        let (dir, data_dir) = (dir.display(), data_dir.display());
        return Err(format!(
            "{dir} holds data_dir ({data_dir}), so the agent could read every session; move data_dir out of it"
        ));
    }
    Ok(dir)
}

/// Below `/user`, whether or not it was written with that.
fn hot_path(path: &Path) -> Result<PathBuf, &'static str> {
    let below = ["/user", "user", "."].iter().find_map(|top| path.strip_prefix(top).ok()).unwrap_or(path);
    let names = FilePath::parse(&Path::new("user").join(below))
        .map_err(|_| "is no path within user, such as user/plan.md")?
        .names;
    if names.iter().any(|name| name != "*" && name.as_encoded_bytes().contains(&b'*')) {
        return Err("has a `*` within a name; it stands only for a whole one, as in user/apps/*/app.tsx");
    }
    match names.first() {
        _ if path.starts_with("host") => {
            Err("is in `host`, which is never synced; for a directory of that name, begin with user/")
        }
        Some(first) if first == SCRATCH => Err("is in `scratch`, which is never stored"),
        Some(_) => Ok(names.iter().collect()),
        None => Ok("*".into()),
    }
}
