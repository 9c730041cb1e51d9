//! The handles that users hold. They check input and ask the tree; they keep no state of their own.

mod agent;
mod builder;
mod check;
mod environment;
mod events;
mod message;
mod outgoing;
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
    protocol::{Approval, ApprovalId, Decision, Error, Result, StoreError},
    state::{Command, Receipt},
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

    /// The tool calls that wait for approval in all sessions, oldest first.
    pub async fn approvals(&self) -> Result<Vec<Approval>> {
        self.read(self.hub.store.pending_approvals().await)
    }

    /// Lets a call that waits for approval run.
    ///
    /// # Errors
    /// As for [`decide`](Self::decide).
    pub async fn approve(&self, id: impl AsRef<str>) -> Result<()> {
        self.decide(id, Decision::allow()).await
    }

    /// Refuses a call that waits for approval. The agent is told the reason.
    ///
    /// # Errors
    /// As for [`decide`](Self::decide).
    pub async fn deny(&self, id: impl AsRef<str>, reason: impl Into<String>) -> Result<()> {
        self.decide(id, Decision::deny().reason(reason)).await
    }

    /// Answers an approval, and returns once the answer is stored.
    ///
    /// # Errors
    /// [`Error::UnknownApproval`], or [`Error::ApprovalSettled`] if it is no longer pending.
    pub async fn decide(&self, id: impl AsRef<str>, decision: Decision) -> Result<()> {
        let id: ApprovalId = id.as_ref().parse()?;
        let find =
            async || self.read(self.hub.store.approval(&id).await)?.ok_or(Error::UnknownApproval(id.clone()));
        let session = self.session(find().await?.approval.session_id)?;
        if session.submit(Command::Decide(id.clone(), decision), false).await? == Receipt::Done {
            return Ok(());
        }
        Err(match find().await?.outcome {
            Some(outcome) => Error::ApprovalSettled(id, outcome),
            None => Error::UnknownApproval(id),
        })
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
