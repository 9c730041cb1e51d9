//! A machine that is a directory of this host's, and a process under a keeper.

mod dir;

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
};

use futures::{
    FutureExt,
    future::{BoxFuture, ready},
};

pub(super) use self::dir::{Access, LocalDir};
use super::{Command, Dir, Driver, Machine, Mount, Place, Process, Site, keeper, place};

/// Runs agents on this host, with the authority of its user. It is the default, and no security boundary.
#[derive(Debug, Clone, Copy, Default)]
pub struct Local;

impl Driver for Local {
    fn is_confined(&self) -> bool {
        false
    }

    fn machine(&self, site: Site) -> Arc<dyn Machine> {
        Arc::new(LocalMachine { place: Place::new(&site.data_dir, &site.name), workspace: site.workspace })
    }
}

struct LocalMachine {
    place: Place,
    workspace: Option<PathBuf>,
}

/// A directory of this host's, to read.
pub(super) fn open_dir(path: &Path) -> io::Result<Box<dyn Dir>> {
    LocalDir::at(&path.canonicalize()?, Access::Read)
}

impl Machine for LocalMachine {
    fn path(&self, mount: Mount) -> PathBuf {
        match mount {
            Mount::User => self.workspace.clone().unwrap_or_else(|| self.place.dir().join("user")),
            Mount::Host => self.place.dir().join("host"),
            Mount::Home => self.place.dir().join("home"),
            Mount::State => self.place.dir().into(),
        }
    }

    fn create(&self) -> io::Result<()> {
        place::create_private(&self.path(Mount::Home))?;
        match &self.workspace {
            Some(dir) => fs::read_dir(dir).map(drop),
            None => [Mount::Host, Mount::User]
                .into_iter()
                .try_for_each(|it| place::create_private(&self.path(it))),
        }
    }

    fn open(&self, mount: Mount) -> io::Result<Box<dyn Dir>> {
        let access = match mount {
            Mount::User if self.workspace.is_some() => Access::Read,
            Mount::Host => Access::WriteReadOnlyFiles(self.place.dir().into()),
            _ => Access::Write(self.place.dir().into()),
        };
        LocalDir::at(&self.path(mount), access)
    }

    fn boot(&self) -> String {
        static BOOT: LazyLock<String> =
            LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default());
        format!("{:.8}", *BOOT)
    }

    fn resolve(&self, path: &Path) -> Option<PathBuf> {
        super::resolve(path)
    }

    fn spawn(&self, command: Command) -> BoxFuture<'_, io::Result<Process>> {
        keeper::spawn(keeper::Orders::new(command, self.path(Mount::User), self.place.lock())).boxed()
    }

    fn url(&self, port: u16) -> BoxFuture<'_, io::Result<String>> {
        ready(Ok(format!("http://localhost:{port}/"))).boxed()
    }

    fn release(&self) -> io::Result<()> {
        self.place.wait_for_keeper()
    }

    fn destroy(&self) -> io::Result<()> {
        self.place.remove()
    }
}
