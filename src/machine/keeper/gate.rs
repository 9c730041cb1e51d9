//! The gate: the first program within a sandbox, and the host's way into its network.
//!
//! It is the host's own executable too. It takes the [`Orders`] over a Unix socket, and then answers each byte with a
//! new TCP socket of its network, which the host binds or connects. No traffic passes through it.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    thread,
};

use rustix::{
    net::{AddressFamily, SocketFlags, SocketType},
    process::WaitOptions,
};

use super::{Orders, end, send_descriptor, spawn_agent};

/// Holds the path of the socket.
pub(in crate::machine) const MARKER: &str = "STEERAGE_GATE";
pub(in crate::machine) const START: u8 = b's';
pub(in crate::machine) const IPV6: u8 = b'6';

pub(super) fn serve(socket: &std::ffi::OsStr) -> io::Result<()> {
    // Or the agent could trace it, and take its socket.
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    let host = UnixStream::connect(socket)?;
    let (mut requests, mut line) = (BufReader::new(&host), String::new());
    requests.read_line(&mut line)?;
    let orders: Orders = serde_json::from_str(&line)?;
    for request in requests.bytes() {
        match request? {
            START => start(&orders)?,
            family => {
                let family = if family == IPV6 { AddressFamily::INET6 } else { AddressFamily::INET };
                match rustix::net::socket_with(
                    family,
                    SocketType::STREAM,
                    SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
                    None,
                ) {
                    Ok(socket) => send_descriptor(&host, &socket)?,
                    Err(_) => { &host }.write_all(b"\n")?,
                }
            }
        }
    }
    Ok(())
}

/// The gate ends as the agent does, and with its code.
fn start(orders: &Orders) -> io::Result<()> {
    let agent = spawn_agent(orders, io::stdin().as_fd().try_clone_to_owned()?).map_err(|error| {
        io::Error::other(format!("cannot start {:?} in the sandbox: {error}", orders.program))
    })?;
    let wait = move || {
        let status =
            rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(agent), WaitOptions::empty()))
                .ok()
                .flatten();
        end(status
            .and_then(|(_, it)| it.exit_status().or(it.terminating_signal().map(|signal| 128 + signal)))
            .unwrap_or(1))
    };
    thread::Builder::new().spawn::<_, ()>(wait).map(drop)
}
