//! A sandbox's loopback, as the host uses it through sockets that the gate hands out.

use std::{
    fs::{self, File},
    io,
    net::SocketAddr,
    os::{fd::AsRawFd, unix::net},
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::{
    io::{AsyncWriteExt, Interest, copy_bidirectional},
    net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixStream},
    sync::Mutex,
    time::timeout,
};

use crate::{
    machine::{
        keeper::{Orders, gate, receive_descriptor},
        listener::{Listening, listen},
    },
    protocol::ndjson,
};

const NAME: &str = "gate";
const PATIENCE: Duration = Duration::from_secs(10);

/// Where the gate calls, once.
pub(super) struct GateSocket(net::UnixListener, PathBuf);

impl GateSocket {
    /// This blocks.
    pub(super) fn open(dir: &Path) -> io::Result<Self> {
        let (_, handle) = (fs::remove_file(dir.join(NAME)), File::open(dir)?);
        // A socket's address has room for only a short path.
        let listener = net::UnixListener::bind(format!("/proc/self/fd/{}/{NAME}", handle.as_raw_fd()))?;
        listener.set_nonblocking(true).map(|()| Self(listener, dir.join(NAME)))
    }

    pub(super) fn path(&self) -> &Path {
        &self.1
    }

    pub(super) async fn accept(self) -> io::Result<Network> {
        Ok(Network(Mutex::new(UnixListener::from_std(self.0)?.accept().await?.0)))
    }
}

pub(super) struct Network(Mutex<UnixStream>);

impl Network {
    /// This comes first.
    pub(super) async fn order(&self, orders: &Orders) -> io::Result<()> {
        let mut line = Vec::new();
        ndjson::write_line(&mut line, orders);
        self.0.lock().await.write_all(&line).await
    }

    pub(super) async fn start(&self) -> io::Result<()> {
        self.0.lock().await.write_u8(gate::START).await
    }

    pub(super) async fn listen(&self, address: SocketAddr) -> io::Result<TcpListener> {
        let socket = self.socket(address).await?;
        socket.bind(address)?;
        socket.listen(1_024)
    }

    pub(super) async fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        timeout(PATIENCE, self.socket(address).await?.connect(address)).await?
    }

    /// Makes an address of the host's loopback the same within the sandbox.
    pub(super) async fn forward(&self, address: SocketAddr) -> io::Result<Listening> {
        Ok(listen(self.listen(address).await?, move |mut inside| async move {
            let mut outside = TcpStream::connect(address).await?;
            outside.set_nodelay(true)?;
            copy_bidirectional(&mut inside, &mut outside).await
        }))
    }

    async fn socket(&self, address: SocketAddr) -> io::Result<TcpSocket> {
        let asking = async {
            let mut gate = self.0.lock().await;
            gate.write_u8(if address.is_ipv6() { gate::IPV6 } else { b'4' }).await?;
            gate.async_io(Interest::READABLE, || receive_descriptor(&*gate)).await
        };
        Ok(TcpSocket::from_std_stream(timeout(PATIENCE, asking).await??.into()))
    }
}
