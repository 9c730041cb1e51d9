//! A session's working directory, and what a path that the agent names really leads to. All of it blocks.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use super::place::{Place, create_private};
use crate::protocol::{
    frame::Permission,
    launch::{Hazard, Launch},
    policy::{EDIT, Reach},
};

const INSTRUCTION_FILES: [&str; 2] = ["CLAUDE.md", "AGENTS.md"];
const MAX_INSTRUCTION_BYTES: u64 = 1 << 20;
/// The binary reads a file of this name unasked, so none may be written unasked.
const CONFIG_FILE: &str = "steerage.toml";
/// Bounds the steps in resolving a path, and so ends a loop of links.
const MAX_RESOLVE_STEPS: u32 = 256;

#[derive(Debug, Clone)]
pub(crate) enum WorkspaceKind {
    /// A directory of the session's own.
    Managed,
    /// This directory, in place.
    Dir(PathBuf),
}

pub(crate) struct Workspace {
    pub place: Place,
    root: PathBuf,
    protected: Arc<[PathBuf]>,
}

impl Workspace {
    /// Touches no disk. The place, and a directory in `kind`, must be canonical.
    pub(crate) fn new(place: Place, kind: &WorkspaceKind, protected: Arc<[PathBuf]>) -> Self {
        let root = match kind {
            WorkspaceKind::Managed => place.dir().join("user"),
            WorkspaceKind::Dir(dir) => dir.clone(),
        };
        Self { place, root, protected }
    }

    /// The agent's working directory.
    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    /// The directory above a managed workspace, where a search for a repository must stop.
    pub(crate) fn ceiling(&self) -> Option<&Path> {
        Some(self.place.dir()).filter(|dir| self.root.starts_with(dir))
    }

    /// Without this variable, git would take a managed workspace for part of a repository around `data_dir`.
    pub(crate) fn git_ceiling(&self) -> Option<(String, std::ffi::OsString)> {
        self.ceiling().map(|dir| ("GIT_CEILING_DIRECTORIES".into(), dir.into()))
    }

    pub(crate) fn create(&self) -> io::Result<()> {
        create_private(&self.place.home())?;
        if self.ceiling().is_some() { create_private(&self.root) } else { fs::read_dir(&self.root).map(drop) }
    }

    /// Puts in place the files and links that a launch needs.
    pub(crate) fn furnish(&self, launch: &Launch) -> io::Result<()> {
        launch.hazards.iter().try_for_each(|hazard| self.rule_out(hazard))?;
        launch.files.iter().try_for_each(|(path, text)| fs::write(path, text))?;
        for (link, target) in &launch.links {
            // It may be a login that the user has since removed.
            let _ = fs::remove_file(link);
            if target.exists() {
                link.parent().map_or(Ok(()), create_private)?;
                std::os::unix::fs::symlink(target, link)?;
            }
        }
        Ok(())
    }

    fn rule_out(&self, Hazard { path, holding }: &Hazard) -> io::Result<()> {
        let is_harmless = |file: &Path| {
            let is_free = |text: String| !holding.iter().any(|word| text.contains(word));
            !holding.is_empty() && file.is_file() && fs::read_to_string(file).is_ok_and(is_free)
        };
        for dir in self.root.ancestors() {
            let found = dir.join(path);
            if found.exists() && !is_harmless(&found) {
                let problem =
                    "may have plugins, which the agent would run unasked; remove them, or use another agent";
                return Err(io::Error::other(format!("{} {problem}", found.display())));
            }
            if dir.join(".git/HEAD").is_file() {
                break;
            }
        }
        Ok(())
    }

    /// A link that leads out of the workspace is not followed, or a checkout could name any file.
    pub(crate) fn project_instructions(&self) -> io::Result<Option<String>> {
        let mut files = INSTRUCTION_FILES.iter().filter_map(|name| self.root.join(name).canonicalize().ok());
        let Some(path) = files.find(|path| path.starts_with(&self.root) && path.is_file()) else {
            return Ok(None);
        };
        let mut bytes = Vec::new();
        if File::open(&path)?.take(MAX_INSTRUCTION_BYTES + 1).read_to_end(&mut bytes)? as u64
            > MAX_INSTRUCTION_BYTES
        {
            let problem =
                format!("{} is over 1 MiB; shorten it or set project_instructions = false", path.display());
            return Err(io::Error::other(problem));
        }
        Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
    }

    pub(crate) fn reach(&self, permission: &Permission) -> Reach {
        let named = Vec::from_iter(permission.paths.iter().map(|path| self.root.join(path)));
        let resolved = Vec::from_iter(named.iter().map(|path| resolve(path)));
        let writes_config = permission.call.name == EDIT
            && named.iter().chain(resolved.iter().flatten()).any(|path| self.is_protected(path));
        if writes_config || permission.command.as_ref().is_some_and(|command| self.mentions_config(command)) {
            return Reach::Protected;
        }
        let is_inside =
            |path: &Option<PathBuf>| path.as_ref().is_some_and(|path| path.starts_with(&self.root));
        if !permission.flagged && !resolved.is_empty() && resolved.iter().all(is_inside) {
            Reach::Safe
        } else {
            Reach::Unknown
        }
    }

    fn is_protected(&self, path: &Path) -> bool {
        let config = self.root.join(CONFIG_FILE);
        path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(CONFIG_FILE))
            || self.protected.iter().chain([&config]).any(|it| resolve(it).as_deref() == Some(path))
    }

    /// What a command writes cannot be known. Naming the file is reason enough to ask.
    fn mentions_config(&self, command: &str) -> bool {
        let names = self.protected.iter().filter_map(|path| path.file_name()?.to_str());
        names.chain([CONFIG_FILE]).any(|name| command.contains(name))
    }
}

/// Where a write to `path` would land, even if its last parts, or the target of its link, do not exist.
pub(crate) fn resolve(path: &Path) -> Option<PathBuf> {
    resolve_within(path, MAX_RESOLVE_STEPS)
}

fn resolve_within(path: &Path, steps: u32) -> Option<PathBuf> {
    let steps = steps.checked_sub(1)?;
    match (path.canonicalize(), fs::read_link(path)) {
        (Ok(real), _) => Some(real),
        (_, Ok(target)) => resolve_within(&path.parent()?.join(target), steps),
        _ => Some(resolve_within(path.parent()?, steps)?.join(path.file_name()?)),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use serde_json::Value;

    use super::*;
    use crate::protocol::{CallId, frame::Call};

    fn workspace() -> (tempfile::TempDir, Workspace) {
        let dir = tempfile::tempdir().unwrap();
        let base = dir.path().canonicalize().unwrap();
        let root = base.join("project");
        fs::create_dir(&root).unwrap();
        fs::write(base.join("outside"), "secret").unwrap();
        let (kind, protected) = (WorkspaceKind::Dir(root.clone()), [root.join("agent.md")].into());
        (dir, Workspace::new(Place::new(&base.join("data"), "s"), &kind, protected))
    }

    #[test]
    fn a_write_is_judged_by_where_it_lands() {
        let (_dir, workspace) = workspace();
        for (link, target) in
            [("out", ".."), ("dangling", "../new"), ("alias", "steerage.toml"), ("loop", "loop")]
        {
            symlink(target, workspace.root().join(link)).unwrap();
        }
        let reach = |path: &str| {
            let call = Call { id: CallId::unchecked("c"), name: EDIT.into(), input: Value::Null };
            workspace.reach(&Permission { call, command: None, paths: vec![path.into()], flagged: false })
        };
        for path in ["a.txt", "new/dir/a.txt", "out/project/a.txt"] {
            assert_eq!(reach(path), Reach::Safe, "{path}");
        }
        for path in ["../outside", "/etc/passwd", "out/outside", "dangling", "loop", "new/../../outside"] {
            assert_eq!(reach(path), Reach::Unknown, "{path}");
        }
        for path in ["steerage.toml", "sub/Steerage.TOML", "alias", "agent.md", "out/project/agent.md"] {
            assert_eq!(reach(path), Reach::Protected, "{path}");
        }
    }

    #[test]
    fn instructions_come_only_from_inside_the_workspace() {
        let (_dir, workspace) = workspace();
        symlink("../outside", workspace.root().join("CLAUDE.md")).unwrap();
        assert_eq!(workspace.project_instructions().unwrap(), None);
        fs::write(workspace.root().join("AGENTS.md"), "Be brief. @../outside").unwrap();
        assert_eq!(workspace.project_instructions().unwrap().unwrap(), "Be brief. @../outside");
    }
}
