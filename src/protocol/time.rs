//! Points in time, and the deadlines that a supervisor arms.

use std::{
    borrow::Cow,
    fmt,
    ops::{Add, Sub},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A point in time, to the millisecond. In JSON it is RFC 3339 text in UTC.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

impl Timestamp {
    /// The end of the year 9999, the last time that RFC 3339 can write.
    const LAST_MILLI: i64 = 253_402_300_799_999;

    /// As the time to wake a session: not by any clock, but whenever a runtime starts.
    pub(crate) const AT_NEXT_START: Self = Self(Self::LAST_MILLI);

    /// The current time.
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    /// Milliseconds since the Unix epoch.
    pub fn unix_millis(self) -> i64 {
        self.0
    }

    pub(crate) fn from_unix_millis(millis: i64) -> Self {
        Self(millis.clamp(0, Self::LAST_MILLI))
    }

    /// The time from `earlier` to this, or zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis((self.0 - earlier.0).try_into().unwrap_or(0))
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self::from_unix_millis(self.0.saturating_add(span.as_millis().try_into().unwrap_or(i64::MAX)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self::from_unix_millis(self.0.saturating_sub(span.as_millis().try_into().unwrap_or(i64::MAX)))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(0) + time.duration_since(UNIX_EPOCH).unwrap_or_default()
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        UNIX_EPOCH + time.since(Timestamp(0))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_millis((*self).into()).fmt(f)
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        humantime::parse_rfc3339(&String::deserialize(deserializer)?)
            .map(Self::from)
            .map_err(de::Error::custom)
    }
}

impl JsonSchema for Timestamp {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Timestamp".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "format": "date-time"})
    }
}

/// The next time at which a session must act, and why.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Deadline {
    /// When it is due.
    pub at: Timestamp,
    /// The limit behind it.
    pub kind: DeadlineKind,
}

/// The limit behind a [`Deadline`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DeadlineKind {
    /// The agent must be ready: `start_timeout`.
    Start,
    /// The agent must make progress: `stall_timeout`.
    Stall,
    /// The turn must end: `turn_timeout`.
    Turn,
    /// A call has waited long enough for a person or a result, and the turn parks: `approval_hold`.
    Hold,
    /// What a call waits for must come: `approval_timeout` or `result_timeout`.
    Answer,
    /// The agent must stop as it was told to: `kill_grace`.
    Stop,
    /// A killed agent must be gone.
    Kill,
    /// The session goes to sleep: `idle_timeout`.
    Idle,
    /// `sync_timeout`.
    Sync,
}

impl fmt::Display for DeadlineKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_span_stays_printable() {
        let never = Timestamp::from_unix_millis(1) + Duration::MAX;
        assert_eq!(never.to_string(), "9999-12-31T23:59:59.999Z");
        assert_eq!(serde_json::from_value::<Timestamp>(never.to_string().into()).unwrap(), never);
    }
}
