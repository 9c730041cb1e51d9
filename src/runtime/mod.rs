//! The handles that users hold. They check input and ask the tree; they keep no state of their own.

mod agent;
mod builder;
mod calls;
mod check;
mod check_files;
mod diagnosis;
pub(crate) mod environment;
mod events;
mod file_edit;
mod files;
mod history;
mod listing;
mod message;
mod orchestration;
mod outgoing;
mod requests;
mod rewind;
mod session;

use std::{fmt, ops::RangeBounds, path::PathBuf, sync::Arc};

pub use self::{
    agent::Agent,
    builder::Builder,
    events::Events,
    file_edit::FileEdit,
    files::Files,
    listing::{Pending, Sessions},
    message::Message,
    outgoing::{Outgoing, Steer},
    session::Session,
};
use crate::{
    actors::{Hub, Tree, Watchdog},
    protocol::{Day, Error, GroupBy, Result, SessionId, SpendReport, StoreError},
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

    /// Lists sessions.
    ///
    /// ```
    /// # async fn stuck(runtime: steerage::Runtime) -> steerage::Result<()> {
    /// let waiting = runtime.sessions().status(steerage::Status::RequiresAction).label("team", "a").await?;
    /// # Ok(()) }
    /// ```
    pub fn sessions(&self) -> Sessions {
        Sessions::new(self.clone())
    }

    /// Whether the session has actors. One that sleeps is only rows in the store.
    pub fn is_awake(&self, session: &SessionId) -> bool {
        self.hub.is_awake(session)
    }

    /// Whether messages are taken, which they are until a shutdown begins.
    pub fn is_serving(&self) -> bool {
        self.hub.is_serving()
    }

    /// What all sessions spent on these days, erased ones too. Pass `..` for all days.
    pub async fn spend(&self, days: impl RangeBounds<Day>, by: GroupBy) -> Result<SpendReport> {
        self.read(self.hub.store.spend((days.start_bound().cloned(), days.end_bound().cloned()), by).await)
    }

    /// The runtime's metrics, in the OpenMetrics text format that Prometheus reads. Counters start with it.
    pub async fn metrics(&self) -> String {
        self.hub.describe(self.hub.store.backlog().await.ok())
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

    /// Waits until a [`shutdown`](Self::shutdown) has ended.
    pub async fn closed(&self) {
        self.hub.closed.cancelled().await;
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
