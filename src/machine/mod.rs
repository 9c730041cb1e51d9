//! Where a session's files and its agent's process live.
//!
//! A machine is a cache: the store owns the files, and the log the conversation. Choose a [`Driver`] with
//! [`Agent::machine`](crate::Agent::machine). To write your own, implement it with [`Machine`] and [`Dir`], and check
//! it with `machine_conformance_suite!`.

mod keeper;
mod local;
mod paths;
mod place;
mod port;
mod workspace;

#[cfg(feature = "sandbox")]
pub(crate) mod relay;
#[cfg(all(feature = "sandbox", target_os = "linux"))]
mod sandbox;

pub(crate) mod listener;
pub(crate) mod shim;
pub(crate) mod sync;

#[cfg(all(feature = "sandbox", target_os = "linux"))]
pub use self::sandbox::Sandbox;
pub use self::{
    local::Local,
    port::{Command, Dir, Driver, Entry, Machine, Mount, Process, Site},
};
pub(crate) use self::{
    paths::{open_file, resolve},
    place::Place,
    workspace::Workspace,
};
