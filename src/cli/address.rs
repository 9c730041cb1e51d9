//! How clients find the server that owns a data directory.
//!
//! The server holds a lock on the file with its URL. A file that a killed server left has none, so no token is sent
//! to whatever has taken that port since.

use std::{
    fs::{File, TryLockError},
    io::{self, Write},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
};

const FILE: &str = "url";

/// Clients find the server until this is dropped.
pub(crate) struct Advertisement {
    _locked: File,
}

pub(crate) fn advertise(data_dir: &Path, mut address: SocketAddr) -> io::Result<Advertisement> {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    let mut draft = tempfile::NamedTempFile::new_in(data_dir)?;
    writeln!(draft, "http://{address}")?;
    draft.as_file().lock()?;
    Ok(Advertisement { _locked: draft.persist(data_dir.join(FILE))? })
}

/// The URL of the server that owns `data_dir`, if one does.
pub(crate) fn find(data_dir: &Path) -> Option<String> {
    let file = File::open(data_dir.join(FILE)).ok()?;
    let is_held = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
    Some(io::read_to_string(file).ok().filter(|_| is_held)?.trim().to_owned())
}
