//! Why a turn failed.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why a turn failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error, JsonSchema)]
#[error("{code}: {error}")]
#[non_exhaustive]
pub struct Failure {
    /// The kind of failure. Codes are stable.
    pub code: FailureCode,
    /// The cause in words, with the tail of the agent's stderr if its process ended.
    pub error: String,
    /// Whether the same message may succeed if it is sent again, under a new id.
    pub retryable: bool,
}

impl Failure {
    pub(crate) fn transient(code: FailureCode, error: impl Into<String>) -> Self {
        Self { code, error: error.into(), retryable: true }
    }

    pub(crate) fn permanent(code: FailureCode, error: impl Into<String>) -> Self {
        Self { code, error: error.into(), retryable: false }
    }

    /// Adds `detail` under `heading`, unless it is blank.
    pub(crate) fn attach(&mut self, heading: &str, detail: &str) {
        if !detail.trim().is_empty() {
            self.error = format!("{}\n{heading}: {}", self.error, detail.trim());
        }
    }
}

/// The kind of a [`Failure`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailureCode {
    /// The turn used up its `turn_timeout`.
    Timeout,
    /// The agent made no progress for `stall_timeout`.
    Stalled,
    /// The agent could not be started, or was not ready within `start_timeout`.
    StartFailed,
    /// The turn lost its process four times, or the agent gave it up.
    AgentExited,
    /// The model's credential is missing or was refused.
    Auth,
    /// The model's API answered with an error.
    Provider,
    /// The agent reached `max_turns`.
    MaxTurns,
    /// The session's `budget_usd` ran out before the answer was finished.
    BudgetExhausted,
    /// The agent gave no result that fits `output_schema`.
    InvalidOutput,
    /// The workspace could not be prepared.
    Workspace,
    /// The session's actors failed five times in a minute.
    Internal,
}

impl fmt::Display for FailureCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
