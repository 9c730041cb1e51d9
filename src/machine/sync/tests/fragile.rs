//! A local machine that stops working after some steps, and that can be rebooted.

use std::{
    ffi::{OsStr, OsString},
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use futures::future::BoxFuture;

use crate::{
    machine::{Command, Dir, Driver, Entry, Local, Machine, Mount, Process, Site},
    protocol::FileKind,
};

#[derive(Clone, Default)]
pub(super) struct Fragile {
    pub steps_left: Arc<AtomicU32>,
    pub boots: Arc<AtomicU32>,
}

struct Wrapped<T>(T, Fragile);

impl<T> Wrapped<T> {
    fn step(&self) -> io::Result<&T> {
        let stepped = self.1.steps_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
        stepped.map(|_| &self.0).map_err(|_| io::Error::other("the host died"))
    }
}

impl Driver for Fragile {
    fn is_confined(&self) -> bool {
        false
    }

    fn machine(&self, site: Site) -> Arc<dyn Machine> {
        Arc::new(Wrapped(Local.machine(site), self.clone()))
    }
}

impl Machine for Wrapped<Arc<dyn Machine>> {
    fn path(&self, mount: Mount) -> PathBuf {
        self.0.path(mount)
    }

    fn create(&self) -> io::Result<()> {
        self.step()?.create()
    }

    fn open(&self, mount: Mount) -> io::Result<Box<dyn Dir>> {
        Ok(Box::new(Wrapped(self.step()?.open(mount)?, self.1.clone())))
    }

    fn boot(&self) -> String {
        self.1.boots.load(Relaxed).to_string()
    }

    fn spawn(&self, command: Command) -> BoxFuture<'_, io::Result<Process>> {
        self.0.spawn(command)
    }

    fn url(&self, port: u16) -> BoxFuture<'_, io::Result<String>> {
        self.0.url(port)
    }

    fn release(&self) -> io::Result<()> {
        self.0.release()
    }

    fn destroy(&self) -> io::Result<()> {
        self.0.destroy()
    }
}

impl Dir for Wrapped<Box<dyn Dir>> {
    fn identity(&self) -> io::Result<String> {
        self.step()?.identity()
    }

    fn list(&self) -> io::Result<Vec<Entry>> {
        self.step()?.list()
    }

    fn open(&self, name: &OsStr) -> io::Result<Box<dyn Dir>> {
        Ok(Box::new(Wrapped(self.step()?.open(name)?, self.1.clone())))
    }

    fn read(&self, name: &OsStr, offset: u64) -> io::Result<Box<dyn Read + Send>> {
        self.step()?.read(name, offset)
    }

    fn read_link(&self, name: &OsStr) -> io::Result<OsString> {
        self.step()?.read_link(name)
    }

    fn write(&self, name: &OsStr, kind: FileKind, content: &mut dyn Read) -> io::Result<()> {
        self.step()?.write(name, kind, content)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.step()?.rename(from, to)
    }

    fn remove(&self, name: &OsStr) -> io::Result<()> {
        self.step()?.remove(name)
    }
}
