//! Queries, and how rows become records.

use rusqlite::{
    Connection, OptionalExtension, Result, Row, params,
    types::{FromSql, FromSqlError, FromSqlResult, ValueRef},
};
use serde::de::{DeserializeOwned, value::StrDeserializer};

use crate::{
    protocol::{
        Approval, ApprovalId, Event, MessageId, SessionId, SessionInfo, Timestamp,
        record::{ApprovalRecord, MessageRecord, SessionRecord, StoredSession},
    },
    store::{Cursor, Due, MAX_PAGE_BYTES},
};

const INFO: &str = "id, agent, status, last_sequence";

pub(super) fn session(db: &Connection, id: &SessionId) -> Result<Option<StoredSession>> {
    let found = db
        .prepare_cached(&format!("SELECT {INFO}, key, revision, wake_at, state FROM sessions WHERE id = ?"))?
        .query_row([id.as_str()], |row| {
            let record = SessionRecord {
                info: session_info(row)?,
                revision: row.get("revision")?,
                wake_at: row.get::<_, Option<_>>("wake_at")?.map(Timestamp::from_unix_millis),
                state: row.get("state")?,
            };
            Ok((row.get::<_, i64>("key")?, record))
        })
        .optional()?;
    let Some((key, record)) = found else { return Ok(None) };
    let queue = db
        .prepare_cached(
            "SELECT id, accepted, state, rank, turn_id, settled FROM messages INDEXED BY messages_queued
             WHERE session = ? AND rank IS NOT NULL ORDER BY rank",
        )?
        .query_map([key], message_record)?
        .collect::<Result<_>>()?;
    Ok(Some(StoredSession { record, queue }))
}

pub(super) fn events(db: &Connection, session: &SessionId, from: Cursor, limit: usize) -> Result<Vec<Event>> {
    let (range, sequence) = match from {
        Cursor::After(sequence) => ("> ? ORDER BY sequence", sequence),
        Cursor::Before(sequence) => ("< ? ORDER BY sequence DESC", sequence),
    };
    let mut statement = db.prepare_cached(&format!(
        "SELECT id, sequence, occurred_at, turn_id, turn_generation, kind FROM events
         WHERE session = (SELECT key FROM sessions WHERE sessions.id = ?) AND sequence {range}"
    ))?;
    let mut rows = statement.query(params![session.as_str(), i64::try_from(sequence).unwrap_or(i64::MAX)])?;
    let (mut page, mut bytes) = (Vec::new(), 0);
    while page.len() < limit
        && bytes < MAX_PAGE_BYTES
        && let Some(row) = rows.next()?
    {
        let event = Event {
            id: Some(uuid::Uuid::from_bytes(row.get(0)?)),
            session_id: session.clone(),
            sequence: Some(row.get(1)?),
            occurred_at: Timestamp::from_unix_millis(row.get(2)?),
            turn_id: optional_word(row, 3)?,
            turn_generation: row.get(4)?,
            kind: row.get::<_, Json<_>>(5)?.0,
        };
        bytes += event.kind.weight();
        page.push(event);
    }
    Ok(page)
}

pub(super) fn info(db: &Connection, session: &SessionId) -> Result<Option<SessionInfo>> {
    let mut statement = db.prepare_cached(&format!("SELECT {INFO} FROM sessions WHERE id = ?"))?;
    statement.query_row([session.as_str()], session_info).optional()
}

pub(super) fn message(db: &Connection, session: &SessionId, id: &MessageId) -> Result<Option<MessageRecord>> {
    db.prepare_cached(
        "SELECT id, accepted, state, rank, turn_id, settled FROM messages
         WHERE session = (SELECT key FROM sessions WHERE sessions.id = ?) AND id = ?",
    )?
    .query_row([session.as_str(), id.as_str()], message_record)
    .optional()
}

pub(super) fn approval(db: &Connection, id: &ApprovalId) -> Result<Option<ApprovalRecord>> {
    db.prepare_cached("SELECT request, outcome FROM approvals WHERE id = ?")?
        .query_row([id.as_str()], |row| {
            Ok(ApprovalRecord { approval: row.get::<_, Json<_>>(0)?.0, outcome: optional_word(row, 1)? })
        })
        .optional()
}

pub(super) fn pending_approvals(db: &Connection) -> Result<Vec<Approval>> {
    db.prepare_cached("SELECT request FROM approvals WHERE outcome IS NULL ORDER BY rowid")?
        .query_map([], |row| Ok(row.get::<_, Json<_>>(0)?.0))?
        .collect()
}

pub(super) fn due(db: &Connection, now: Timestamp) -> Result<Due> {
    let sessions = db
        .prepare_cached("SELECT id FROM sessions WHERE wake_at <= ? ORDER BY wake_at")?
        .query_map([now.unix_millis()], |row| word(row, 0))?
        .collect::<Result<_>>()?;
    let next = db
        .prepare_cached("SELECT min(wake_at) FROM sessions WHERE wake_at > ?")?
        .query_row([now.unix_millis()], |row| row.get::<_, Option<_>>(0))?;
    Ok(Due { sessions, next: next.map(Timestamp::from_unix_millis) })
}

fn session_info(row: &Row<'_>) -> Result<SessionInfo> {
    Ok(SessionInfo {
        id: word(row, 0)?,
        agent: row.get(1)?,
        status: word(row, 2)?,
        last_sequence: row.get(3)?,
    })
}

fn message_record(row: &Row<'_>) -> Result<MessageRecord> {
    Ok(MessageRecord {
        id: word(row, 0)?,
        accepted: row.get(1)?,
        state: word(row, 2)?,
        rank: row.get(3)?,
        turn_id: optional_word(row, 4)?,
        settled: row.get(5)?,
    })
}

fn word<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> Result<T> {
    Ok(row.get::<_, Word<T>>(column)?.0)
}

fn optional_word<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> Result<Option<T>> {
    Ok(row.get::<_, Option<Word<T>>>(column)?.map(|word| word.0))
}

/// A column of plain text, such as an id or the name of a state.
struct Word<T>(T);

impl<T: DeserializeOwned> FromSql for Word<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let text = StrDeserializer::<serde::de::value::Error>::new(value.as_str()?);
        T::deserialize(text).map(Self).map_err(FromSqlError::other)
    }
}

struct Json<T>(T);

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(FromSqlError::other)
    }
}
