//! The part of a conversation that is stored with each commit. Its JSON is part of the store's format.
//!
//! The queue is not here but in the message rows, so a commit costs the same however many messages wait.

use serde::{Deserialize, Serialize};

use super::{children::Child, control::Pause, duty::Duty, ending::Ending, inputs::Pending, turn::Turn};
use crate::protocol::{StoreError, Timestamp, record::SessionRecord};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Saved {
    /// Turns whose outcome is decided, oldest first. It is logged once the agent has stopped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ending: Vec<Ending>,
    /// Turns that the agent is done with, whose outcome is logged once their files are stored.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unsynced: Vec<Ending>,
    /// What the agent is yet to be told about its files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// A digest of the paths that the last sync skipped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skipped: Option<String>,
    /// A turn that the agent started by itself before it took the prompt of `turn`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub aside: Option<Turn>,
    /// The turn in flight.
    pub turn: Option<Turn>,
    /// The agent's own transcript.
    pub native: Option<String>,
    /// An earlier turn reached the agent, so a new transcript must be seeded.
    pub has_history: bool,
    /// The next process is to start a new transcript.
    pub wants_reseed: bool,
    /// The agent's background tasks.
    pub tasks: Vec<String>,
    pub is_paused: bool,
    /// The pause that the log last told of.
    pub announced_pause: Option<Pause>,
    /// Stands in for the agent's.
    pub budget_usd: Option<f64>,
    pub is_erasing: bool,
    pub failed_starts: u32,
    pub failed_at: Timestamp,
    /// No process starts before this.
    pub not_before: Timestamp,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<Pending>,
    /// A wait has reported the inputs up to this sequence.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs_seen: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Child>,
    /// How many cancels it has passed down. `None` until it has had a child.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cancels: Option<u32>,
    /// The host paused the goal, so the agent may not end it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub goal_is_held: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub duty: Duty,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_paused_by_agent: bool,
    /// How many messages between sessions lie between the latest one here and a person's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hops: u32,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Saved {
    pub(super) fn read(record: &SessionRecord) -> Result<Self, StoreError> {
        serde_json::from_str(&record.state).map_err(|error| StoreError::Damaged {
            place: format!("the stored state of session {:?}", record.info.id),
            cause: error.to_string(),
        })
    }

    pub(super) fn write(&self) -> String {
        serde_json::to_string(self).expect("the state has only string keys")
    }

    /// Every turn that the agent is not done with, in the order in which the agent gets to them.
    pub(super) fn turns(&self) -> impl Iterator<Item = &Turn> {
        self.ending.iter().map(|ending| &ending.turn).chain(&self.aside).chain(&self.turn)
    }

    /// The turn that the agent's output belongs to.
    pub(super) fn speaker(&self) -> Option<&Turn> {
        self.turns().next().filter(|turn| turn.is_prompted())
    }

    pub(super) fn turns_mut(&mut self) -> impl Iterator<Item = &mut Turn> {
        self.ending.iter_mut().map(|ending| &mut ending.turn).chain(&mut self.aside).chain(&mut self.turn)
    }

    pub(super) fn speaker_mut(&mut self) -> Option<&mut Turn> {
        self.turns_mut().next().filter(|turn| turn.is_prompted())
    }
}
