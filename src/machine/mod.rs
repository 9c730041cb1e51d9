//! Where a session's files and its agent's process live.

mod files;
mod keeper;
mod local;
mod place;
pub(crate) mod shim;
mod workspace;

use std::{io, time::Duration};

use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};

pub(crate) use self::{
    local::Local,
    place::Place,
    workspace::{Workspace, WorkspaceKind, resolve},
};
use crate::protocol::launch::Launch;

/// Starts agents.
pub(crate) trait Spawner: Send + Sync {
    fn spawn<'a>(
        &'a self,
        launch: Launch,
        workspace: &'a Workspace,
        kill_grace: Duration,
    ) -> BoxFuture<'a, io::Result<Process>>;
}

/// A running agent, and all that it starts.
pub(crate) struct Process {
    pub stdin: Box<dyn AsyncWrite + Send + Unpin>,
    pub stdout: Box<dyn AsyncRead + Send + Unpin>,
    pub stderr: Box<dyn AsyncRead + Send + Unpin>,
    /// Dropping it kills them all.
    pub lifeline: Box<dyn Send>,
    /// Completes once all are gone: with how the agent ended, or with why it never ran.
    pub exit: BoxFuture<'static, Result<String, String>>,
}
