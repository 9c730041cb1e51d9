//! Places in the log of all sessions.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Error, Event, Result};

/// A place in the log of all sessions, which is in the order of storing. As text it is opaque, but `0` is the start.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(into = "String", try_from = "String")]
#[schemars(inline)]
pub struct Cursor(pub(crate) u64);

impl Cursor {
    /// Before the first event.
    pub const START: Self = Self(0);
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse().map(Self).map_err(|_| Error::InvalidCursor)
    }
}

impl TryFrom<String> for Cursor {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Cursor> for String {
    fn from(cursor: Cursor) -> Self {
        cursor.to_string()
    }
}

/// An event with its place in the log of all sessions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entry {
    /// Read after this to get what follows the event.
    pub cursor: Cursor,
    /// The event. In JSON its members stand beside `cursor`.
    #[serde(flatten)]
    pub event: Event,
}

/// A page of the log of all sessions.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct History {
    /// The events that matched. There may be none, even if there is more.
    pub entries: Vec<Entry>,
    /// Where to read on. It is past the events that did not match, too.
    pub cursor: Cursor,
    /// Whether the log goes on after `cursor`.
    pub has_more: bool,
}
