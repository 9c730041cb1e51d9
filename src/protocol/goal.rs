//! What a session works towards, over as many turns as that takes.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Actor, Error, Result};

/// The most that a goal's text, or a note on it, may hold.
pub const MAX_GOAL_BYTES: usize = 8 << 10;

/// While it is active, a session that would go idle gets another turn.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Goal {
    /// The id in its events.
    pub id: String,
    /// What is to be achieved, with known secrets masked.
    pub text: String,
    /// Where it stands.
    pub status: GoalStatus,
    /// Who set it. An agent needs approval to change one that the host set.
    pub set_by: Actor,
    /// How many automatic turns count against `max_continuations`.
    pub continuations: u32,
    /// The latest progress, the evidence that it is met, or why it is paused.
    pub note: Option<String>,
}

/// Where a [`Goal`] stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum GoalStatus {
    /// The session works on it.
    Active,
    /// It causes no turns until it is resumed.
    Paused,
    /// The agent has said that it is met.
    Completed,
}

impl fmt::Display for GoalStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum GoalChange {
    Set(String),
    Update(String),
    Progress(String),
    Complete(String),
    Pause(Option<String>),
    Resume,
    Clear,
}

impl GoalChange {
    pub(crate) fn text_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::Set(text) | Self::Update(text) | Self::Progress(text) | Self::Complete(text) => Some(text),
            Self::Pause(text) => text.as_mut(),
            Self::Resume | Self::Clear => None,
        }
    }

    pub(crate) fn checked(mut self) -> Result<Self> {
        let is_bad =
            self.text_mut().is_some_and(|text| text.trim().is_empty() || text.len() > MAX_GOAL_BYTES);
        if is_bad { Err(Error::InvalidGoal) } else { Ok(self) }
    }
}
