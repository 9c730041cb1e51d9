//! A session at a glance.

use serde::{Deserialize, Serialize};

use super::{Labels, SessionId, Status, Timestamp};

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
    /// If it is paused: why, and what would end that.
    pub pause_reason: Option<String>,
    /// The sequence of its newest event.
    pub last_sequence: u64,
    /// When it last changed.
    pub updated_at: Timestamp,
    /// What all its turns have cost, or `None` if the agent has never said.
    pub cost_usd: Option<f64>,
    /// The cap on that: its own, or else its agent's when it was last awake.
    pub budget_usd: Option<f64>,
    /// The caller's own tags.
    pub labels: Labels,
}
