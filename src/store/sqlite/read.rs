//! Queries, and how rows become records.

use rusqlite::{
    Connection, OptionalExtension, Result, Row, params,
    types::{FromSql, FromSqlError, FromSqlResult, ValueRef},
};
use serde::de::{DeserializeOwned, value::StrDeserializer};

use crate::{
    protocol::{
        Approval, Event, EventKind, MessageId, RequestId, SessionId, SessionInfo, Timestamp, Unmasked,
        record::{MessageRecord, RequestRecord, SessionRecord, StoredSession},
    },
    store::{Cursor, Due, MAX_PAGE_BYTES, Page},
};

const INFO: &str = "id, agent, status, last_sequence, updated_at, cost_usd, budget_usd, labels, pause_reason";

pub(super) fn session(db: &Connection, id: &SessionId) -> Result<Option<StoredSession>> {
    let found = db
        .prepare_cached(&format!(
            "SELECT {INFO}, key, revision, erased_through, place, wake_at, state, overrides
             FROM sessions LEFT JOIN overrides ON session = key WHERE id = ?"
        ))?
        .query_row([id.as_str()], |row| {
            let record = SessionRecord {
                info: session_info(row)?,
                revision: row.get("revision")?,
                erased_through: row.get("erased_through")?,
                place: row.get("place")?,
                wake_at: row.get::<_, Option<_>>("wake_at")?.map(Timestamp::from_unix_millis),
                state: row.get("state")?,
            };
            let overrides =
                row.get::<_, Option<Json<_>>>("overrides")?.map(|json| json.0).unwrap_or_default();
            Ok((row.get::<_, i64>("key")?, record, overrides))
        })
        .optional()?;
    let Some((key, record, overrides)) = found else { return Ok(None) };
    let queue = db
        .prepare_cached(
            "SELECT id, accepted, state, rank, turn_id, settled FROM messages INDEXED BY messages_queued
             WHERE session = ? AND rank IS NOT NULL ORDER BY rank",
        )?
        .query_map([key], message_record)?
        .collect::<Result<_>>()?;
    Ok(Some(StoredSession { record, overrides, queue }))
}

pub(super) fn events(db: &Connection, session: &SessionId, from: Cursor, limit: usize) -> Result<Page> {
    // One transaction, so that the bounds and the events agree.
    let db = db.unchecked_transaction()?;
    let bounds: Option<(i64, u64, u64)> = db
        .prepare_cached("SELECT key, erased_through, last_sequence FROM sessions WHERE id = ?")?
        .query_row([session.as_str()], |row| row.try_into())
        .optional()?;
    let Some((key, erased_through, last_sequence)) = bounds else { return Ok(Page::default()) };
    let (range, sequence) = match from {
        Cursor::After(sequence) => ("> ? ORDER BY sequence", sequence),
        Cursor::Before(sequence) => ("< ? ORDER BY sequence DESC", sequence),
    };
    let mut statement = db.prepare_cached(&format!(
        "SELECT id, sequence, occurred_at, turn_id, turn_generation, kind, unmasked FROM events
         WHERE session = ? AND sequence {range}"
    ))?;
    let mut rows = statement.query(params![key, i64::try_from(sequence).unwrap_or(i64::MAX)])?;
    let (mut page, mut bytes) = (Vec::new(), 0);
    while page.len() < limit
        && bytes < MAX_PAGE_BYTES
        && let Some(row) = rows.next()?
    {
        let mut event = Event {
            id: Some(uuid::Uuid::from_bytes(row.get(0)?)),
            session_id: session.clone(),
            sequence: Some(row.get(1)?),
            occurred_at: Timestamp::from_unix_millis(row.get(2)?),
            turn_id: optional_word(row, 3)?,
            turn_generation: row.get(4)?,
            kind: row.get::<_, Json<_>>(5)?.0,
        };
        if let EventKind::MessageAccepted { content, .. } = &mut event.kind {
            content.unmasked = row.get::<_, Option<_>>(6)?.map(Unmasked);
        }
        bytes += event.kind.weight();
        page.push(event);
    }
    Ok(Page { events: page, erased_through, last_sequence })
}

pub(super) fn info(db: &Connection, session: &SessionId) -> Result<Option<SessionInfo>> {
    let mut statement =
        db.prepare_cached(&format!("SELECT {INFO} FROM sessions WHERE id = ? AND agent != ''"))?;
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

pub(super) fn request(db: &Connection, id: &RequestId) -> Result<Option<RequestRecord>> {
    db.prepare_cached("SELECT request, outcome FROM requests WHERE id = ?")?
        .query_row([id.as_str()], |row| {
            Ok(RequestRecord { approval: row.get::<_, Json<_>>(0)?.0, outcome: optional_word(row, 1)? })
        })
        .optional()
}

pub(super) fn pending_requests(db: &Connection) -> Result<Vec<Approval>> {
    // One that is damaged must not hide those of other sessions. Answering it gives the error.
    let readable = |row: &Row<'_>| {
        let request =
            row.get::<_, Json<_>>(0).inspect_err(|error| tracing::error!("a request is damaged: {error}"));
        Ok(request.ok().map(|request| request.0))
    };
    db.prepare_cached("SELECT request FROM requests WHERE outcome IS NULL ORDER BY rowid")?
        .query_map([], readable)?
        .filter_map(Result::transpose)
        .collect()
}

pub(super) fn due(db: &Connection, now: Timestamp, at_start: bool) -> Result<Due> {
    let (now, next_start) = (now.unix_millis(), Timestamp::AT_NEXT_START.unix_millis());
    let mut statement =
        db.prepare_cached("SELECT id FROM sessions WHERE wake_at BETWEEN ? AND ? ORDER BY wake_at")?;
    let mut sessions = Vec::new();
    for range in [[0, now]].into_iter().chain(at_start.then_some([next_start; 2])) {
        sessions.extend(
            statement.query_map(range, |row| word::<SessionId>(row, 0))?.collect::<Result<Vec<_>>>()?,
        );
    }
    let next = db
        .prepare_cached("SELECT min(wake_at) FROM sessions WHERE wake_at > ? AND wake_at < ?")?
        .query_row([now, next_start], |row| row.get::<_, Option<_>>(0))?;
    Ok(Due { sessions, next: next.map(Timestamp::from_unix_millis) })
}

/// A scan, an hour apart, costs less than an index that every commit would write.
pub(super) fn idle_since(
    db: &Connection,
    time: Timestamp,
    after: Option<&SessionId>,
    limit: usize,
) -> Result<Vec<SessionId>> {
    db.prepare_cached(
        "SELECT id FROM sessions WHERE id > ? AND status IN ('idle', 'paused') AND wake_at IS NULL AND agent != ''
         AND updated_at <= ? ORDER BY id LIMIT ?",
    )?
    .query_map(params![after.map_or("", SessionId::as_str), time.unix_millis(), limit], |row| word(row, 0))?
    .collect()
}

fn session_info(row: &Row<'_>) -> Result<SessionInfo> {
    Ok(SessionInfo {
        id: word(row, 0)?,
        agent: row.get(1)?,
        status: word(row, 2)?,
        last_sequence: row.get(3)?,
        updated_at: Timestamp::from_unix_millis(row.get(4)?),
        cost_usd: row.get(5)?,
        budget_usd: row.get(6)?,
        labels: row.get::<_, Json<_>>(7)?.0,
        pause_reason: row.get(8)?,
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
