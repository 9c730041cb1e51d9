//! What the tools need of the runtime.

use std::sync::Arc;

use futures::future::BoxFuture;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::{
    protocol::{Result, SessionId, SessionInfo},
    state::{Command, Receipt},
    store::{Log, Store},
    tools::ToolError,
};

/// It checks no authority.
pub(crate) trait Port: Send + Sync {
    fn store(&self) -> &dyn Store;

    /// The log stays live for as long as this is held.
    fn log(&self, session: &SessionId) -> Arc<dyn AsRef<Log> + Send + Sync>;

    /// Fires when the runtime has shut down.
    fn closed(&self) -> &CancellationToken;

    fn submit<'a>(&'a self, session: &'a SessionId, command: Command) -> BoxFuture<'a, Result<Receipt>>;

    /// Returns once it is stored with its first message. Doing it again changes nothing.
    fn create<'a>(
        &'a self,
        parent: Option<&'a SessionId>,
        new: NewSession,
    ) -> BoxFuture<'a, Result<(), ToolError>>;

    /// At most `limit` bytes from `offset`, and the size of the file.
    fn read_file(
        &self,
        session: SessionInfo,
        path: String,
        offset: u64,
        limit: u64,
    ) -> BoxFuture<'_, Result<(Vec<u8>, u64), ToolError>>;
}

pub(crate) struct NewSession {
    pub id: SessionId,
    pub agent: Option<String>,
    /// Added to its agent's.
    pub instructions: Option<String>,
    pub text: String,
    pub metadata: Value,
    pub goal: Option<String>,
}
