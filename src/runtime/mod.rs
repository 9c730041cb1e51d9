//! The handles that users hold. They check input and ask the tree; they keep no state of their own.

mod agent;
mod builder;
mod check;
mod environment;
mod events;
mod message;
mod outgoing;
mod requests;
mod session;

use std::{fmt, path::PathBuf, sync::Arc};

pub use self::{
    agent::Agent,
    builder::Builder,
    events::Events,
    message::Message,
    outgoing::{Outgoing, Steer},
    session::Session,
};
use crate::{
    actors::{Hub, Tree, Watchdog},
    protocol::{Error, Result, StoreError},
};

/// Runs sessions, and owns their data directory.
///
/// Clones are cheap and share one runtime. End it with [`shutdown`](Self::shutdown). If the last handle
/// (a [`Session`], [`Message`] or [`Events`] too) is dropped instead, every agent is killed at once. Either
/// way unfinished work goes on at the next start.
#[derive(Clone)]
pub struct Runtime {
    pub(crate) hub: Arc<Hub>,
    _tree: Arc<Watchdog>,
}

impl Runtime {
    /// Begins a runtime that keeps its log and its sessions' files in `data_dir`.
    pub fn builder(data_dir: impl Into<PathBuf>) -> Builder {
        Builder::new(data_dir.into())
    }

    /// The session with this key. It comes into being with its first message.
    ///
    /// # Errors
    /// [`Error::InvalidId`] if the key breaks the rules of [`SessionId`](crate::SessionId).
    pub fn session(&self, id: impl AsRef<str>) -> Result<Session> {
        Ok(Session::new(self.clone(), self.hub.seat(id.as_ref().parse()?)))
    }

    /// The supervision tree as it is now.
    pub fn tree(&self) -> Tree {
        self.hub.tree()
    }

    /// Stops taking messages, gives running turns `drain_timeout` to end, and stops the rest so that they
    /// go on at the next start. On return the agents are gone and the data directory is free.
    pub async fn shutdown(&self) -> Result<()> {
        if !self.hub.is_closed() {
            self.hub.drain().await;
        }
        let hub = self.hub.clone();
        tokio::task::spawn_blocking(move || hub.close()).await.map_err(|_| Error::ShutDown)
    }

    /// A store that was closed on purpose has not failed.
    fn read<T>(&self, result: Result<T, StoreError>) -> Result<T> {
        result.map_err(|error| if self.hub.is_closed() { Error::ShutDown } else { error.into() })
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").field("data_dir", &self.hub.settings.data_dir).finish_non_exhaustive()
    }
}
