//! How rows become records. Each list of columns stands beside the function that reads it.

use rusqlite::{
    Result, Row,
    types::{FromSql, FromSqlError, FromSqlResult, ValueRef},
};
use serde::de::{DeserializeOwned, value::StrDeserializer};

use crate::protocol::{Event, EventKind, SessionId, SessionInfo, Timestamp, Unmasked, record::MessageRecord};

pub(super) const EVENT: &str = "events.id, sequence, occurred_at, turn_id, turn_generation, kind, unmasked";

pub(super) fn event(row: &Row<'_>, session_id: SessionId) -> Result<Event> {
    let mut kind = row.get::<_, Json<_>>(5)?.0;
    if let EventKind::MessageAccepted { content, .. } = &mut kind {
        content.unmasked = row.get::<_, Option<_>>(6)?.map(Unmasked);
    }
    Ok(Event {
        id: Some(uuid::Uuid::from_bytes(row.get(0)?)),
        session_id,
        sequence: Some(row.get(1)?),
        occurred_at: Timestamp::from_unix_millis(row.get(2)?),
        turn_id: optional_word(row, 3)?,
        turn_generation: row.get(4)?,
        kind,
    })
}

/// Serde writes the type first, so no event needs parsing to be passed over.
pub(super) fn is_of_type(kind: &[u8], types: &[impl AsRef<str>]) -> bool {
    let name = kind.split(|byte| *byte == b'"').nth(3);
    types.iter().any(|wanted| name == Some(wanted.as_ref().as_bytes()))
}

pub(super) const INFO: &str = "id, agent, status, last_sequence, updated_at, cost_usd, budget_usd, labels, status_reason, queued, \
     goal, descendants_cost_usd, ancestors, unfinished_children";

pub(super) fn session_info(row: &Row<'_>) -> Result<SessionInfo> {
    let ancestors: Vec<SessionId> = optional_json(row, 12)?.unwrap_or_default();
    Ok(SessionInfo {
        id: word(row, 0)?,
        agent: row.get(1)?,
        status: word(row, 2)?,
        last_sequence: row.get(3)?,
        updated_at: Timestamp::from_unix_millis(row.get(4)?),
        cost_usd: row.get(5)?,
        budget_usd: row.get(6)?,
        labels: row.get::<_, Json<_>>(7)?.0,
        status_reason: row.get(8)?,
        queued: row.get(9)?,
        goal: optional_json(row, 10)?,
        descendants_cost_usd: row.get(11)?,
        parent: ancestors.last().cloned(),
        unfinished_children: row.get(13)?,
        ancestors,
    })
}

pub(super) const MESSAGE: &str = "id, accepted, state, rank, turn_id, settled";

pub(super) fn message_record(row: &Row<'_>) -> Result<MessageRecord> {
    Ok(MessageRecord {
        id: word(row, 0)?,
        accepted: row.get(1)?,
        state: word(row, 2)?,
        rank: row.get(3)?,
        turn_id: optional_word(row, 4)?,
        settled: row.get(5)?,
    })
}

pub(super) fn word<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> Result<T> {
    Ok(row.get::<_, Word<T>>(column)?.0)
}

pub(super) fn optional_word<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> Result<Option<T>> {
    Ok(row.get::<_, Option<Word<T>>>(column)?.map(|word| word.0))
}

fn optional_json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> Result<Option<T>> {
    Ok(row.get::<_, Option<Json<T>>>(column)?.map(|json| json.0))
}

/// A column of plain text, such as an id or the name of a state.
struct Word<T>(T);

impl<T: DeserializeOwned> FromSql for Word<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let text = StrDeserializer::<serde::de::value::Error>::new(value.as_str()?);
        T::deserialize(text).map(Self).map_err(FromSqlError::other)
    }
}

pub(super) struct Json<T>(pub T);

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(FromSqlError::other)
    }
}

/// SQLite's integers are signed, and no stored one is near the limit.
pub(super) fn clamped(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
