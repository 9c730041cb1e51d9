//! What of the host's files a sandbox sees, as bubblewrap's command line. It is a list of what is allowed. All of it blocks.

use std::{
    collections::BTreeSet,
    env,
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, Read},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use super::{HOW_TO_GET_IT, SandboxMachine};
use crate::machine::{
    Command, Machine, Mount,
    keeper::{self, gate},
    shim,
    workspace::CONFIG_FILE,
};

const ISOLATION: &str = "--unshare-pid --unshare-net --unshare-ipc --unshare-uts --unshare-cgroup-try --die-with-parent \
                         --new-session --cap-drop ALL --proc /proc --ro-bind /proc/sys /proc/sys --dev /dev --tmpfs /tmp";
/// Not all of `/usr` or `/etc`, where applications and their secrets live too.
const SYSTEM: &str = "/bin /sbin /lib /lib32 /lib64 /usr/bin /usr/sbin /usr/lib /usr/lib32 /usr/lib64 /usr/libexec /usr/include \
                      /usr/share /usr/local/bin /usr/local/sbin /usr/local/lib /usr/local/include /usr/local/share \
                      /etc/alternatives /etc/ld.so.cache /etc/localtime /etc/passwd /etc/group /etc/hosts /etc/nsswitch.conf \
                      /etc/os-release /etc/ssl/certs /etc/ssl/openssl.cnf /etc/pki/tls/certs /etc/pki/ca-trust";
const CERTIFICATES: [&str; 5] =
    ["SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];
const GATE: &str = "/run/steerage/gate";
/// Has links to the programs that are outside the system.
const BIN: &str = "/run/steerage/bin";

pub(super) struct View<'a> {
    machine: &'a SandboxMachine,
    search_path: Vec<PathBuf>,
    /// Each is at the same path within.
    readable: Vec<PathBuf>,
    links: Vec<(PathBuf, PathBuf)>,
    args: Vec<OsString>,
}

impl<'a> View<'a> {
    pub(super) fn new(machine: &'a SandboxMachine, command: &Command) -> Self {
        let search_path =
            env::split_paths(command.env.get("PATH").map_or("/usr/bin:/bin".as_ref(), OsString::as_os_str))
                .collect();
        let readable =
            SYSTEM.split_whitespace().map(Into::into).chain(machine.sandbox.readable.clone()).collect();
        Self {
            machine,
            search_path,
            readable,
            links: Vec::new(),
            args: ISOLATION.split_whitespace().map(Into::into).collect(),
        }
    }

    /// The command that makes the sandbox. `inner` is changed to suit the inside.
    pub(super) fn wrap(mut self, inner: &mut Command, gate_socket: &Path) -> io::Result<Command> {
        let missing = || {
            io::Error::other(format!(
                "the sandbox needs bubblewrap, and `bwrap` is not on the PATH; {HOW_TO_GET_IT}"
            ))
        };
        let program = self.find("bwrap".as_ref()).ok_or_else(missing)?.into();
        if let Some(link) = self.show_program(&inner.program, true) {
            inner.program = link.into();
        }
        let files = inner.args.iter().map(PathBuf::from).filter(|path| path.is_file());
        let named =
            files.chain(CERTIFICATES.iter().filter_map(|name| inner.env.get(*name)).map(PathBuf::from));
        let named = Vec::from_iter(named.filter(|path| self.is_hosts(path) && !self.shows(path)));
        self.readable.extend(named);
        let path = env::join_paths([PathBuf::from(BIN)].iter().chain(&self.search_path))
            .map_err(io::Error::other)?;
        inner.env.insert("PATH".into(), path);

        self.mount_readable()?;
        self.mount_disk();
        let this = env::current_exe()?;
        // After a deploy has replaced the file, the new one must do.
        let this = this.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map_or(&*this, Path::new);
        self.add("--ro-bind", [this, shim::CONFINED_PROGRAM.as_ref()]);
        self.add("--ro-bind", [gate_socket, GATE.as_ref()]);
        self.args.extend(["--remount-ro", "/", "--chdir", "/", "--", shim::CONFINED_PROGRAM].map(Into::into));
        let env = keeper::loader_variables().chain([(gate::MARKER.into(), GATE.into())]).collect();
        Ok(Command { program, args: self.args, env, kill_grace: inner.kill_grace, ..Command::default() })
    }

    fn add<const N: usize>(&mut self, option: &str, paths: [&Path; N]) {
        self.args.extend([option.into()].into_iter().chain(paths.map(Into::into)));
    }

    /// Whether it is out of the agent's reach. A link that an agent made must not choose what is shown to it.
    fn is_hosts(&self, path: &Path) -> bool {
        let mounts = [Mount::User, Mount::Host, Mount::Home].map(|mount| self.machine.path(mount));
        let is_agents =
            |path: &Path| mounts.iter().chain([&self.machine.site.data_dir]).any(|dir| path.starts_with(dir));
        path.is_absolute()
            && !path
                .ancestors()
                .any(|part| is_agents(part) || part.canonicalize().is_ok_and(|real| is_agents(&real)))
    }

    fn shows(&self, path: &Path) -> bool {
        self.readable.iter().any(|dir| path.starts_with(dir))
    }

    fn find(&self, program: &OsStr) -> Option<PathBuf> {
        let is_program = |path: &PathBuf| {
            path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
        };
        self.search_path
            .iter()
            .map(|dir| dir.join(program))
            .find(|path| is_program(path) && self.is_hosts(path))
    }

    /// Shows a program with its package, and its interpreter with its libraries. Gives its new path, if it has one.
    fn show_program(&mut self, program: &OsStr, may_be_script: bool) -> Option<PathBuf> {
        let found = self.find(program)?;
        let real = found.canonicalize().ok()?;
        if let Some(interpreter) = interpreter_of(&real).filter(|_| may_be_script) {
            self.show_program(interpreter.as_ref(), false);
        }
        if self.shows(&found) && self.shows(&real) {
            return None;
        }
        let package = real.ancestors().filter(|dir| dir.ends_with("node_modules")).last();
        let libraries = real
            .parent()
            .filter(|dir| dir.ends_with("bin") && !may_be_script)
            .map(|bin| bin.with_file_name("lib"));
        let needed = Vec::from_iter(
            [package.unwrap_or(&real).to_owned()].into_iter().chain(libraries).filter(|it| !self.shows(it)),
        );
        self.readable.extend(needed);
        let link = Path::new(BIN).join(found.file_name()?);
        self.links.push((real, link.clone()));
        Some(link)
    }

    fn mount_readable(&mut self) -> io::Result<()> {
        let (site, home) = (&self.machine.site, env::home_dir().and_then(|home| home.canonicalize().ok()));
        let (mut hidden_dirs, mut hidden_files) = (Vec::new(), Vec::new());
        for path in std::mem::take(&mut self.readable) {
            let Ok(real) = path.canonicalize() else { continue };
            if real.starts_with(&site.data_dir) {
                return Err(io::Error::other(format!(
                    "`readable` has {}, which is within data_dir; take it out",
                    path.display()
                )));
            } else if path.parent() == Some("/".as_ref())
                && SYSTEM.split_whitespace().any(|it| path == Path::new(it))
                && path.is_symlink()
            {
                self.add("--symlink", [&real, &path]);
                continue;
            }
            self.add("--ro-bind", [&path, &path]);
            // What is private stays so, also where it lies within something that is not.
            let within =
                |private: &Path| Some(path.join(private.canonicalize().ok()?.strip_prefix(&real).ok()?));
            if let Some(home) = home.as_deref().filter(|home| *home != real).and_then(within) {
                self.add("--tmpfs", [&home]);
            }
            hidden_dirs.extend(within(&site.data_dir));
            // A config may hold the key.
            hidden_files
                .extend(site.protected.iter().filter(|file| **file != real).filter_map(|file| within(file)));
        }
        hidden_files.iter().for_each(|file| self.add("--ro-bind", ["/dev/null".as_ref(), file]));
        hidden_dirs.iter().for_each(|dir| self.add("--tmpfs", [dir]));
        for (target, link) in std::mem::take(&mut self.links) {
            self.add("--symlink", [&target, &link]);
        }
        Ok(())
    }

    fn mount_disk(&mut self) {
        let SandboxMachine { disk, site, .. } = self.machine;
        let mut mount = |option, mount| self.add(option, [&disk.path(mount), &self.machine.path(mount)]);
        mount("--bind", Mount::Home);
        mount("--bind", Mount::User);
        let Some(dir) = &site.workspace else { return mount("--ro-bind", Mount::Host) };
        let config = dir.join(CONFIG_FILE);
        let files = site
            .protected
            .iter()
            .chain([&config])
            .filter_map(|file| file.canonicalize().ok())
            .filter(|file| file.starts_with(dir));
        let files = BTreeSet::from_iter(files);
        // What is mounted on cannot be renamed, so no directory on the way can be swapped for another.
        let above = files.iter().flat_map(|file| file.ancestors().skip(1).take_while(|above| above != dir));
        BTreeSet::from_iter(above).into_iter().for_each(|above| self.add("--bind", [above, above]));
        files.iter().for_each(|file| self.add("--ro-bind", [file, file]));
    }
}

/// The program that a script's first line names, or has `env` look for.
fn interpreter_of(script: &Path) -> Option<String> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(256).read_to_end(&mut start).ok()?;
    let line = str::from_utf8(start.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?).ok()?;
    line.split_whitespace().find(|word| !word.ends_with("/env") && !word.starts_with('-')).map(Into::into)
}
