//! Sessions that start others, and what they tell each other.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Labels, Overrides, SessionId, content::Holdings};

/// The tools that the state machine knows by name. No other tool may have these names.
pub(crate) const SESSION_WAIT: &str = "session_wait";
pub(crate) const WAIT_FOR_INPUT: &str = "wait_for_input";
pub(crate) const REQUEST_HUMAN_INPUT: &str = "request_human_input";
pub(crate) const GOAL_SET: &str = "goal_set";
pub(crate) const GOAL_UPDATE: &str = "goal_update";
pub(crate) const RESERVED_TOOLS: [&str; 5] =
    [SESSION_WAIT, WAIT_FOR_INPUT, REQUEST_HUMAN_INPUT, GOAL_SET, GOAL_UPDATE];
/// The id of the message that a child is created with.
pub(crate) const INITIAL_MESSAGE: &str = "initial";

/// Lets an agent start sessions of its own, and gives it the tools to work with them.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table such as { max = 8, depth = 3, agents = [] }")]
#[must_use]
pub struct Children {
    pub(crate) max: usize,
    pub(crate) depth: usize,
    pub(crate) agents: Vec<String>,
}

impl Default for Children {
    fn default() -> Self {
        Self { max: 8, depth: 3, agents: Vec::new() }
    }
}

impl Children {
    /// At most 8 unfinished children, 3 levels deep, all of the agent's own kind.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many children of one session may be unfinished at once.
    pub fn max(self, max: usize) -> Self {
        Self { max, ..self }
    }

    /// How many levels there may be below a session.
    pub fn depth(self, depth: usize) -> Self {
        Self { depth, ..self }
    }

    /// The agents that a child may have, besides its parent's.
    pub fn agents(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { agents: names.into_iter().map(Into::into).collect(), ..self }
    }
}

/// Who did something to a session.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Actor {
    /// A caller of the library or the API, who stands for a person.
    Host,
    /// The session's agent, or that of a session above it.
    Agent,
    /// Steerage itself, as at a limit.
    Runtime,
}

/// The kind of a message that no person typed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum InputKind {
    // In the order of their names, which is how a wait lists them.
    /// Another session sent it.
    AgentMessage,
    /// A child was paused.
    ChildPaused,
    /// A child noted progress on its goal.
    ChildProgress,
    /// A child waits for a person.
    ChildRequiresAction,
    /// It no longer does.
    ChildRequiresActionResolved,
    /// A child's work has ended.
    ChildTerminalResult,
    /// A child waits out the provider's rate limit.
    ChildWaitingCapacity,
    /// The session's goal is still active.
    GoalContinuation,
    /// A `wait_for_input` reached its deadline.
    SessionWaitTimeout,
}

impl InputKind {
    /// Whether it starts a turn. One that does not is delivered with the next.
    pub fn wakes(self) -> bool {
        !matches!(
            self,
            Self::ChildPaused
                | Self::ChildProgress
                | Self::ChildRequiresActionResolved
                | Self::ChildWaitingCapacity
        )
    }
}

impl fmt::Display for InputKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// An input that waits, as its own session's wait sees it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct OwnInput {
    pub kind: InputKind,
    pub sequence: u64,
    /// No wait has reported it, or the result that it tells of.
    pub is_fresh: bool,
}

/// What one session tells another. It enters the recipient's inbox in the sender's commit, and leaves it in the
/// recipient's, so it takes effect exactly once. Its JSON is part of the store's format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Dispatch {
    Create(Box<Birth>),
    Leave(Leave),
    /// The nth of its parent's.
    Cancel(u32),
    Erase,
    /// From a child. `era` tells its parent from a later session with the same id.
    Report {
        from: SessionId,
        era: u64,
        report: Report,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Recipient {
    One(SessionId),
    /// The finished ones too, which only the store knows.
    AllChildren,
}

/// All that a child begins with.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Birth {
    pub agent: String,
    pub overrides: Overrides,
    /// Its parent's files.
    pub holdings: Holdings,
    pub text: String,
    pub metadata: Value,
    pub goal: Option<String>,
    pub labels: Labels,
    pub ancestors: Vec<SessionId>,
    pub era: u64,
    /// The most ancestors that it or any below it may have.
    pub max_depth: usize,
    pub hops: u32,
    /// How many cancels its parent has passed down.
    pub cancels: u32,
    /// Its harness cannot enforce a budget.
    pub is_unmetered: bool,
}

/// What all that is above a child allows it. A child that takes up work waits for this.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Leave {
    pub is_paused: bool,
    pub budget_left: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Report {
    /// It has work again.
    Busy,
    /// It has none left.
    Finished(Option<Notice>),
    Notice(Notice),
    /// Dollars, by it or below it.
    Spent(f64),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Notice {
    pub kind: InputKind,
    /// An object, which the model reads.
    pub details: Value,
    /// The sequence of an outcome that says all that this does.
    pub outcome: Option<u64>,
    pub hops: u32,
    /// How many of its parent's cancels the child had taken. With fewer than all, this is of cancelled work.
    pub cancels: u32,
}
