//! A session at a glance.

use serde::{Deserialize, Serialize};

use super::{SessionId, Status};

/// How a session stands in the store.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SessionInfo {
    /// The caller's key.
    pub id: SessionId,
    /// The agent that it is bound to.
    pub agent: String,
    /// What it is doing.
    pub status: Status,
    /// The sequence of its newest event.
    pub last_sequence: u64,
}
