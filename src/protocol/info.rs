//! A session or a message at a glance.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Failure, Goal, Labels, MessageId, MessageState, SessionId, Status, Timestamp, TurnId, Usage};

/// How a session stands in the store.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SessionInfo {
    /// The caller's key.
    pub id: SessionId,
    /// The agent that it is bound to.
    pub agent: String,
    /// What it is doing.
    pub status: Status,
    /// What it waits for, if anything, and what would end the wait. The words are for people.
    pub status_reason: Option<String>,
    /// How many of its messages have yet to start.
    pub queued: usize,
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
    /// The session whose agent started it.
    pub parent: Option<SessionId>,
    /// All that are above it, from its family's root to its parent.
    pub ancestors: Vec<SessionId>,
    /// How many of its children have work. The end of each one's wakes it.
    pub unfinished_children: usize,
    /// What all below it have cost. That counts against its budget too.
    pub descendants_cost_usd: Option<f64>,
    /// What it works towards.
    pub goal: Option<Goal>,
}

impl SessionInfo {
    /// The session at the top of its family, which may be itself.
    pub fn root(&self) -> &SessionId {
        self.ancestors.first().unwrap_or(&self.id)
    }
}

/// How a message stands, with its outcome once it has one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct MessageInfo {
    /// The id that it was sent with, or the one that it was given.
    pub id: MessageId,
    /// The sequence of its `message.accepted` event.
    pub sequence: u64,
    /// Its text, with known secrets masked.
    pub text: String,
    /// The metadata that it was sent with, or null.
    pub metadata: Value,
    /// Where it stands.
    pub state: MessageState,
    /// Its turn, once it heads the queue.
    pub turn_id: Option<TurnId>,
    /// The agent's answer, if it completed.
    pub output: Option<String>,
    /// The structured answer, if it completed and the agent has an `output_schema`.
    pub result: Option<Value>,
    /// The tokens that its turn used, if it completed.
    pub usage: Option<Usage>,
    /// What its turn cost, if that has ended and the agent said.
    pub cost_usd: Option<f64>,
    /// Why it failed, if it did.
    pub failure: Option<Failure>,
    /// If it was cancelled: `interrupted`, `cancelled`, `superseded` or `withdrawn`.
    pub reason: Option<String>,
}
