//! `steerage serve`: the HTTP API, until a signal.

use std::{net::SocketAddr, path::Path};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use steerage::server::Server;
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    address,
    config::Config,
    error::{CliError, Exit, INTERRUPTED},
    logging::Format,
    terminal::{self, Signals},
};

/// Each connection takes a descriptor and each agent five, where the usual limit is 1,024.
const WANTED_DESCRIPTORS: u64 = 65_536;
const BACKLOG: u32 = 4_096;
/// A shorter token could be guessed by whoever can reach the port.
const MIN_EXPOSED_TOKEN_BYTES: usize = 16;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to listen, in place of `listen` in the config
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// How to write the logs, which go to stderr
    #[arg(long, value_name = "FORMAT", default_value = "text", env = "STEERAGE_LOG_FORMAT")]
    pub log_format: Format,
}

pub(crate) async fn serve(config: Option<&Path>, args: &Args) -> Exit {
    let config = Config::load(config)?;
    let (data_dir, wanted) = (config.data_dir()?, args.listen.unwrap_or(config.listen()));
    if let Some(url) = address::find(&data_dir) {
        return Err(CliError::Served(data_dir, url));
    }
    let token = config.token()?;
    if !wanted.ip().is_loopback() && token.expose().len() < MIN_EXPOSED_TOKEN_BYTES {
        return Err(CliError::WeakToken(wanted));
    }
    let builder = config.builder(Some(&token))?;
    allow_descriptors();
    // Before the runtime starts, so that a port which is taken wakes no session.
    let (listener, bound) = listen(wanted).map_err(|error| CliError::Listen(wanted, error))?;
    let mut signals = Signals::catch()?;
    let runtime = builder.start().await.map_err(|error| config.explain(error))?;
    let _found = address::advertise(&data_dir, bound).map_err(CliError::io("write the URL to data_dir"))?;

    config.warnings().iter().for_each(|finding| tracing::warn!("{}: {}", finding.subject, finding.text));
    if !bound.ip().is_loopback() {
        tracing::warn!("{bound} is open to the network in plain HTTP; put a proxy with TLS before it");
    }
    tracing::info!(data_dir = %data_dir.display(), "serving");
    terminal::print(&format!("listening on http://{bound}"))?;

    let server =
        config.client_timeout().into_iter().fold(Server::new(runtime.clone(), token), Server::client_timeout);
    let serving = AbortOnDropHandle::new(tokio::spawn(server.serve(listener)));
    signals.any().await;
    tracing::info!("draining; a second signal stops at once");
    tokio::select! {
        stopped = runtime.shutdown() => stopped?,
        () = signals.any() => return Ok(INTERRUPTED),
    }
    let _ = serving.await;
    Ok(0)
}

fn listen(address: SocketAddr) -> std::io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let bound = socket.local_addr()?;
    Ok((socket.listen(BACKLOG)?, bound))
}

fn allow_descriptors() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(WANTED_DESCRIPTORS);
    // If this fails, so will a connection too many, and that is logged.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: current.map(|now| now.max(wanted)), maximum });
}
