//! A machine whose processes run in bubblewrap, below the keeper. Its disk is that of [`Local`].

mod egress;
mod network;
mod preview;
mod view;

use std::{
    collections::{BTreeMap, HashMap},
    ffi::OsString,
    io,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::{Arc, Weak},
};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::{io::AsyncReadExt, task::spawn_blocking};

use self::{egress::Egress, network::GateSocket, preview::Previews, view::View};
use super::{
    Command, Dir, Driver, Local, Machine, Mount, Place, Process, Site,
    keeper::{self, Orders},
    listener::Listening,
};

const HOW_TO_GET_IT: &str = "install it (`apt install bubblewrap`), and allow user namespaces; in a container, that takes \
                             a seccomp and an AppArmor profile that allow them";

/// Runs agents in [bubblewrap](https://github.com/containers/bubblewrap), on Linux.
///
/// A process sees its session's mounts and a read-only system with its program. It has no network but the model's API,
/// the host's tools and what [`egress`](Self::egress) allows, and it never has the API key.
///
/// ```
/// use steerage::{Agent, machine::Sandbox};
///
/// let coder = Agent::claude().machine(Sandbox::new().egress(["crates.io", "*.crates.io"]));
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Sandbox {
    egress: Vec<String>,
    readable: Vec<PathBuf>,
    /// By the name of the site.
    live: Arc<Mutex<HashMap<String, Weak<Live>>>>,
}

impl Sandbox {
    /// One that allows no host.
    pub fn new() -> Self {
        Self::default()
    }

    /// Hosts that it may reach through its HTTP proxy: `name` and `*.name` on ports 80 and 443, or `name:port`, or
    /// `address:port`. A name that resolves to a private, link-local or loopback address, or to this host, is refused.
    pub fn egress(mut self, hosts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.egress.extend(hosts.into_iter().map(Into::into));
        self
    }

    /// More of the host's files and directories for it to read, by absolute path, such as a toolchain outside `/usr`.
    pub fn readable(mut self, paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.readable.extend(paths.into_iter().map(Into::into));
        self
    }

    async fn try_out(&self, site: Site, env: BTreeMap<String, OsString>) -> io::Result<()> {
        if let Some(path) = self.readable.iter().find(|path| !path.is_absolute() || !path.exists()) {
            return Err(io::Error::other(format!(
                "`readable` has {}, which is no absolute path that exists",
                path.display()
            )));
        }
        let machine = self.machine(site);
        machine.create()?;
        let command = Command {
            program: "/bin/sh".into(),
            args: vec!["-c".into(), ":".into()],
            env,
            ..Command::default()
        };
        let Process { lifeline: _held, exit, .. } = machine.spawn(command).await?;
        exit.await.map(drop).map_err(io::Error::other)
    }
}

impl Driver for Sandbox {
    fn is_confined(&self) -> bool {
        true
    }

    fn check(&self, site: Site, env: BTreeMap<String, OsString>) -> BoxFuture<'_, Result<(), String>> {
        self.try_out(site, env).map(|tried| tried.map_err(|error| error.to_string())).boxed()
    }

    fn machine(&self, site: Site) -> Arc<dyn Machine> {
        Arc::new(SandboxMachine { disk: Local.machine(site.clone()), site, sandbox: self.clone() })
    }
}

#[derive(Clone)]
struct SandboxMachine {
    disk: Arc<dyn Machine>,
    site: Site,
    sandbox: Sandbox,
}

/// What the host serves to and from one sandbox. It ends with the sandbox's lifeline.
struct Live {
    previews: Previews,
    _listeners: Vec<Listening>,
}

impl SandboxMachine {
    async fn start(&self, mut command: Command) -> io::Result<Process> {
        let egress = Arc::new(Egress::new(&self.sandbox.egress, &self.site.name)?);
        let (machine, place) = (self.clone(), Place::new(&self.site.data_dir, &self.site.name));
        let (dir, lock) = (place.dir().to_owned(), place.lock());
        let (socket, bubblewrap, mut command) = spawn_blocking(move || {
            let socket = GateSocket::open(place.dir())?;
            let bubblewrap = View::new(&machine, &command).wrap(&mut command, socket.path())?;
            io::Result::Ok((socket, bubblewrap, command))
        })
        .await??;
        let mut process = keeper::spawn(Orders::new(bubblewrap, dir, lock)).await?;
        let network = tokio::select! {
            network = socket.accept() => network?,
            ended = &mut process.exit => {
                let (Ok(status) | Err(status), mut said) = (ended, Vec::new());
                process.stderr.take(2_000).read_to_end(&mut said).await?;
                let said = String::from_utf8_lossy(&said);
                return Err(io::Error::other(format!("bubblewrap made no sandbox ({status}; {}); {HOW_TO_GET_IT}", said.trim())));
            }
        };
        let services = Vec::from_iter(command.services.iter().copied().chain(egress.loopback_addresses()));
        let proxy = free_address(&services);
        egress::point_at(proxy, &mut command.env);
        network.order(&Orders::new(command, self.path(Mount::User), PathBuf::new())).await?;
        let mut listeners = vec![egress.serve(network.listen(proxy).await?)];
        for service in std::collections::BTreeSet::from_iter(services) {
            listeners.push(network.forward(service).await?);
        }
        network.start().await?;

        let live = Arc::new(Live { previews: Previews::new(network), _listeners: listeners });
        let mut all = self.sandbox.live.lock();
        all.retain(|_, live| live.strong_count() > 0);
        all.insert(self.site.name.clone(), Arc::downgrade(&live));
        Ok(Process { lifeline: Box::new((process.lifeline, live)), ..process })
    }
}

/// Away from the ports that servers usually take.
fn free_address(taken: &[SocketAddr]) -> SocketAddr {
    (
        Ipv4Addr::LOCALHOST,
        (61_128..u16::MAX).find(|port| taken.iter().all(|it| it.port() != *port)).unwrap_or(0),
    )
        .into()
}

impl Machine for SandboxMachine {
    fn path(&self, mount: Mount) -> PathBuf {
        match mount {
            Mount::User => self.site.workspace.clone().unwrap_or_else(|| "/user".into()),
            Mount::Host => "/host".into(),
            Mount::Home | Mount::State => "/agent".into(),
        }
    }

    fn create(&self) -> io::Result<()> {
        self.disk.create()
    }

    fn open(&self, mount: Mount) -> io::Result<Box<dyn Dir>> {
        self.disk.open(mount)
    }

    fn boot(&self) -> String {
        self.disk.boot()
    }

    fn spawn(&self, command: Command) -> BoxFuture<'_, io::Result<Process>> {
        self.start(command).boxed()
    }

    fn url(&self, port: u16) -> BoxFuture<'_, io::Result<String>> {
        let live = self.sandbox.live.lock().get(&self.site.name).and_then(Weak::upgrade);
        async move { live.ok_or(io::ErrorKind::NotConnected)?.previews.url(port).await }.boxed()
    }

    fn release(&self) -> io::Result<()> {
        self.disk.release()
    }

    fn destroy(&self) -> io::Result<()> {
        self.disk.destroy()
    }
}
