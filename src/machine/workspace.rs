//! A session's machine as its agent uses it, through the port alone. All but `spawn` blocks.

use std::{
    ffi::OsString,
    io::{self, Read},
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use super::{
    Command, Driver, Machine, Mount, Place, Process, Site, local,
    paths::{empty, locate, open_file, unless_missing, write_below},
};
use crate::protocol::{
    FileKind,
    frame::Permission,
    launch::{Hazard, Launch},
    policy::{EDIT, READ, Reach, SHELL},
};

const INSTRUCTION_FILES: [&str; 2] = ["CLAUDE.md", "AGENTS.md"];
const MAX_TEXT_BYTES: u64 = 1 << 20;
/// The binary reads a file of this name unasked, so none may be written unasked.
pub(super) const CONFIG_FILE: &str = "steerage.toml";
/// Exists once the agent's `setup` command has succeeded on this disk.
const SET_UP: &str = "set-up";

pub(crate) struct Workspace {
    pub machine: Arc<dyn Machine>,
    pub place: Place,
    pub is_confined: bool,
    pub is_managed: bool,
    root: PathBuf,
    protected: Arc<[PathBuf]>,
}

impl Workspace {
    /// Touches no disk. The site's directories must be canonical.
    pub(crate) fn new(driver: &dyn Driver, site: Site) -> Self {
        let (place, is_managed, protected) =
            (Place::new(&site.data_dir, &site.name), site.workspace.is_none(), site.protected.clone());
        let machine = driver.machine(site);
        Self {
            root: machine.path(Mount::User),
            machine,
            place,
            is_confined: driver.is_confined(),
            is_managed,
            protected,
        }
    }

    /// The agent's working directory.
    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    /// What every process is told of a managed workspace. Without the ceiling, git would take it for part of a repository
    /// around `data_dir`.
    pub(crate) fn variables(&self) -> impl Iterator<Item = (String, OsString)> {
        let ceiling = self.root.parent().unwrap_or(&self.root).into();
        [
            ("GIT_CEILING_DIRECTORIES".into(), ceiling),
            ("STEERAGE_HOST_DIR".into(), self.machine.path(Mount::Host).into()),
        ]
        .into_iter()
        .filter(|_| self.is_managed)
    }

    /// Makes what is missing, and says whether the working directory was.
    pub(crate) fn create(&self) -> io::Result<bool> {
        let is_fresh = self.is_managed && unless_missing(self.machine.open(Mount::User))?.is_none();
        if is_fresh {
            self.forget_setup()?;
        }
        self.machine.create().map(|()| is_fresh)
    }

    pub(crate) fn is_set_up(&self) -> bool {
        self.machine.open(Mount::State).and_then(|state| state.read(SET_UP.as_ref(), 0)).is_ok()
    }

    pub(crate) fn note_setup(&self) -> io::Result<()> {
        self.machine.open(Mount::State)?.write(SET_UP.as_ref(), FileKind::File, &mut io::empty())
    }

    /// Empties a mount, and keeps its top, which a sandbox may be using.
    pub(super) fn clear(&self, mount: Mount) -> io::Result<()> {
        unless_missing(self.machine.open(mount))?.map_or(Ok(()), |top| empty(&*top))
    }

    pub(super) fn forget_setup(&self) -> io::Result<()> {
        unless_missing(self.machine.open(Mount::State).and_then(|state| state.remove(SET_UP.as_ref())))
            .map(drop)
    }

    /// A home is kept if it has the only copy of a transcript.
    pub(super) fn remove_disk(&self, keeps_home: bool) -> io::Result<()> {
        self.forget_setup()?;
        if keeps_home { self.clear(Mount::User).and(self.clear(Mount::Host)) } else { self.machine.destroy() }
    }

    /// `services` are what it must reach on the host's loopback.
    pub(crate) async fn spawn(
        &self,
        launch: Launch,
        services: Vec<SocketAddr>,
        kill_grace: Duration,
    ) -> io::Result<Process> {
        let Launch { program, args, env, piped, .. } = launch;
        self.machine.spawn(Command { program, args, env, piped, services, kill_grace }).await
    }

    /// Puts in place the files and links that a launch needs in the agent's home.
    pub(crate) fn furnish(&self, launch: &Launch) -> io::Result<()> {
        launch.hazards.iter().try_for_each(|hazard| self.rule_out(hazard))?;
        let (home, open) = (self.machine.path(Mount::Home), || self.machine.open(Mount::Home));
        let within = |path: &Path| path.strip_prefix(&home).map(Path::to_owned).map_err(io::Error::other);
        for (path, text) in &launch.files {
            write_below(open()?, &within(path)?, FileKind::File, &mut text.as_bytes())?;
        }
        for (link, login) in &launch.links {
            let link = within(link)?;
            if login.exists() && !self.is_confined {
                write_below(open()?, &link, FileKind::Link, &mut login.as_os_str().as_encoded_bytes())?;
            } else if let Ok(dir) =
                link.parent().into_iter().flatten().try_fold(open()?, |dir, name| dir.open(name))
            {
                // It may be a login that the user has since removed.
                let _ = dir.remove(link.file_name().unwrap_or_default());
            }
        }
        Ok(())
    }

    fn rule_out(&self, Hazard { path, holding }: &Hazard) -> io::Result<()> {
        let top = path.iter().next().unwrap_or_default();
        // Above the workspace, an agent that is not confined finds the host's directories.
        for (height, dir) in
            self.root.ancestors().enumerate().take(if self.is_confined { 1 } else { usize::MAX })
        {
            let open = || if height == 0 { self.machine.open(Mount::User) } else { local::open_dir(dir) };
            let Ok(here) = open() else { continue };
            let parent = path.parent().into_iter().flatten().try_fold(open()?, |dir, name| dir.open(name));
            let is_there = here.read_link(top).is_ok()
                || parent
                    .and_then(|dir| dir.list())
                    .is_ok_and(|all| all.iter().any(|it| path.ends_with(&it.name)));
            let is_free =
                |text: String| !holding.is_empty() && !holding.iter().any(|word| text.contains(word));
            if is_there && !read_text(open()?, path).is_ok_and(is_free) {
                let problem =
                    "may have plugins, which the agent would run unasked; remove them, or use another agent";
                return Err(io::Error::other(format!("{} {problem}", dir.join(path).display())));
            } else if locate(here, ".git/HEAD".as_ref()).is_ok_and(|(git, head)| git.read(&head, 0).is_ok()) {
                break;
            }
        }
        Ok(())
    }

    /// A link that leads out of the workspace is not followed, or a checkout could name any file.
    pub(crate) fn project_instructions(&self) -> io::Result<Option<String>> {
        for name in INSTRUCTION_FILES {
            let unusable = |error| {
                io::Error::other(format!("{name}: {error}; mend it or set project_instructions = false"))
            };
            if let Some(text) =
                unless_missing(read_text(self.machine.open(Mount::User)?, name.as_ref())).map_err(unusable)?
            {
                return Ok(Some(text));
            }
        }
        Ok(None)
    }

    /// Tells the agent where the host's files are, if there are or will be any, and of these skills among them.
    pub(crate) fn host_instructions(
        &self,
        has_host_dir: bool,
        skills: &[String],
        lists_skills: bool,
    ) -> io::Result<Option<String>> {
        let (path, open) = (self.machine.path(Mount::Host), || self.machine.open(Mount::Host));
        if !self.is_managed || !has_host_dir && skills.is_empty() && open()?.list()?.is_empty() {
            return Ok(None);
        }
        let mut text = format!("The host gives you read-only files in {}.", path.display());
        for name in skills {
            let file = Path::new("skills").join(name).join("SKILL.md");
            let missing =
                |error| io::Error::other(format!("cannot read the skill host/{}: {error}", file.display()));
            let skill = read_text(open()?, &file).map_err(missing)?;
            if lists_skills {
                let purpose =
                    skill.lines().find_map(|line| line.strip_prefix("description:")).unwrap_or_default();
                text += &format!(
                    "\nYou have the skill {name}. When it applies, read and follow {}.{purpose}",
                    path.join(file).display()
                );
            }
        }
        Ok(Some(text))
    }

    pub(crate) fn reach(&self, permission: &Permission) -> Reach {
        let name = permission.call.name.as_str();
        let named = Vec::from_iter(permission.paths.iter().map(|path| self.root.join(path)));
        let resolved = Vec::from_iter(named.iter().map(|path| self.machine.resolve(path)));
        let writes_config =
            name == EDIT && named.iter().chain(resolved.iter().flatten()).any(|path| self.is_protected(path));
        let mentions_config =
            permission.command.as_ref().is_some_and(|command| self.mentions_config(command));
        // From there, no file of the host's can be reached at all.
        let is_sealed = self.is_confined && self.is_managed;
        if (writes_config || mentions_config) && !is_sealed {
            return Reach::Protected;
        }
        let host = Some(self.machine.path(Mount::Host)).filter(|_| name == READ && self.is_managed);
        let is_inside = |path: &Option<PathBuf>| {
            path.as_ref().is_some_and(|path| host.iter().chain([&self.root]).any(|dir| path.starts_with(dir)))
        };
        let is_plain = !permission.flagged && !resolved.is_empty() && resolved.iter().all(is_inside);
        if is_plain || self.is_confined && [SHELL, READ, EDIT].contains(&name) {
            Reach::Safe
        } else {
            Reach::Unknown
        }
    }

    fn is_protected(&self, path: &Path) -> bool {
        let config = self.root.join(CONFIG_FILE);
        path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(CONFIG_FILE))
            || self
                .protected
                .iter()
                .chain([&config])
                .any(|it| self.machine.resolve(it).as_ref().unwrap_or(it) == path)
    }

    /// What a command writes cannot be known. Naming the file is reason enough to ask.
    fn mentions_config(&self, command: &str) -> bool {
        let names = self.protected.iter().filter_map(|path| path.file_name()?.to_str());
        names.chain([CONFIG_FILE]).any(|name| command.contains(name))
    }
}

fn read_text(top: Box<dyn super::Dir>, path: &Path) -> io::Result<String> {
    let ((file, size), mut bytes) = (open_file(top, path, 0)?, Vec::new());
    if size > MAX_TEXT_BYTES {
        return Err(io::Error::other("it is over 1 MiB"));
    }
    file.take(MAX_TEXT_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use serde_json::Value;

    use super::*;
    use crate::protocol::{CallId, frame::Call};

    fn workspace() -> (tempfile::TempDir, Workspace) {
        let dir = tempfile::tempdir().unwrap();
        let base = dir.path().canonicalize().unwrap();
        let root = base.join("project");
        fs::create_dir(&root).unwrap();
        fs::write(base.join("outside"), "secret").unwrap();
        let protected = [root.join("agent.md")].into();
        let site = Site { name: "s".into(), data_dir: base.join("data"), workspace: Some(root), protected };
        (dir, Workspace::new(&crate::machine::Local, site))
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
