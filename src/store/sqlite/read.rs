//! Queries about one thing, and those that the runtime makes for itself.

use rusqlite::{Connection, OptionalExtension, Result, params};

use super::rows::{
    self, EVENT, INFO, Json, MESSAGE, clamped, message_record, optional_word, session_info, word,
};
use crate::{
    protocol::{
        CallId, MessageId, RequestId, SessionId, SessionInfo, Status, Timestamp,
        family::Dispatch,
        record::{MessageRecord, RequestRecord, SessionRecord, StoredSession},
    },
    store::{Due, MAX_PAGE_BYTES, MAX_SCANNED_EVENTS, Page, Seek, Selection},
};

pub(super) fn session(db: &Connection, id: &SessionId) -> Result<Option<StoredSession>> {
    let found = db
        .prepare_cached(&format!(
            "SELECT {INFO}, key, revision, erased_through, place, holdings, wake_at, state, overrides
             FROM sessions LEFT JOIN overrides ON session = key WHERE id = ?"
        ))?
        .query_row([id.as_str()], |row| {
            let record = SessionRecord {
                info: session_info(row)?,
                revision: row.get("revision")?,
                erased_through: row.get("erased_through")?,
                place: row.get("place")?,
                holdings: row.get::<_, Json<_>>("holdings")?.0,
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
        .prepare_cached(&format!(
            "SELECT {MESSAGE} FROM messages INDEXED BY messages_queued
             WHERE session = ? AND state = 'queued' AND rank IS NOT NULL ORDER BY rank"
        ))?
        .query_map([key], message_record)?
        .collect::<Result<_>>()?;
    Ok(Some(StoredSession { record, overrides, queue }))
}

pub(super) fn events(db: &Connection, session: &SessionId, from: Seek, limit: usize) -> Result<Page> {
    // One transaction, so that the bounds and the events agree.
    let db = db.unchecked_transaction()?;
    let bounds: Option<(i64, u64, u64)> = db
        .prepare_cached("SELECT key, erased_through, last_sequence FROM sessions WHERE id = ?")?
        .query_row([session.as_str()], |row| row.try_into())
        .optional()?;
    let Some((key, erased_through, last_sequence)) = bounds else { return Ok(Page::default()) };
    let (range, sequence) = match from {
        Seek::After(sequence) => ("> ? ORDER BY sequence", sequence),
        Seek::Before(sequence) => ("< ? ORDER BY sequence DESC", sequence),
    };
    let mut statement =
        db.prepare_cached(&format!("SELECT {EVENT} FROM events WHERE session = ? AND sequence {range}"))?;
    let mut rows = statement.query(params![key, clamped(sequence)])?;
    let (mut page, mut bytes) = (Vec::new(), 0);
    while page.len() < limit
        && bytes < MAX_PAGE_BYTES
        && let Some(row) = rows.next()?
    {
        let event = rows::event(row, session.clone())?;
        bytes += event.kind.weight();
        page.push(event);
    }
    Ok(Page { events: page, erased_through, last_sequence })
}

pub(super) fn select(
    db: &Connection,
    session: &SessionId,
    after: u64,
    types: &[&str],
    limit: usize,
) -> Result<Selection> {
    let mut statement = db.prepare_cached(&format!(
        "SELECT {EVENT} FROM events WHERE session = (SELECT key FROM sessions WHERE sessions.id = ?) AND sequence > ?
         ORDER BY sequence"
    ))?;
    let (mut rows, mut bytes) = (statement.query(params![session.as_str(), clamped(after)])?, 0);
    let mut found = Selection { events: Vec::new(), through: after, has_more: true };
    for _ in 0..MAX_SCANNED_EVENTS {
        let Some(row) = rows.next()? else { return Ok(Selection { has_more: false, ..found }) };
        let kind = row.get_ref(5)?.as_bytes()?;
        if rows::is_of_type(kind, types) {
            if found.events.len() >= limit || bytes >= MAX_PAGE_BYTES {
                break;
            }
            bytes += kind.len();
            found.events.push(rows::event(row, session.clone())?.into());
        }
        found.through = row.get(1)?;
    }
    Ok(found)
}

pub(super) fn inbox(
    db: &Connection,
    session: &SessionId,
    after: u64,
    limit: usize,
) -> Result<Vec<(u64, Dispatch)>> {
    db.prepare_cached(
        "SELECT position, dispatch FROM inbox WHERE recipient = ? AND position > ? ORDER BY position LIMIT ?",
    )?
    .query_map(params![session.as_str(), after, limit], |row| Ok((row.get(0)?, row.get::<_, Json<_>>(1)?.0)))?
    .collect()
}

pub(super) fn info(db: &Connection, session: &SessionId) -> Result<Option<SessionInfo>> {
    let mut statement =
        db.prepare_cached(&format!("SELECT {INFO} FROM sessions WHERE id = ? AND agent != ''"))?;
    statement.query_row([session.as_str()], session_info).optional()
}

pub(super) fn message(db: &Connection, session: &SessionId, id: &MessageId) -> Result<Option<MessageRecord>> {
    db.prepare_cached(
        &format!("SELECT {MESSAGE} FROM messages WHERE session = (SELECT key FROM sessions WHERE sessions.id = ?) AND id = ?")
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

pub(super) fn callers(db: &Connection, call: &CallId) -> Result<Vec<(SessionId, Status)>> {
    db.prepare_cached(
        "SELECT sessions.id, status FROM calls JOIN sessions ON key = session WHERE calls.id = ?",
    )?
    .query_map([call.as_str()], |row| Ok((word(row, 0)?, word(row, 1)?)))?
    .collect()
}

pub(super) fn faults(db: &Connection) -> Result<Vec<String>> {
    let mut lines = db
        .prepare("PRAGMA integrity_check(20)")?
        .query_map([], |row| row.get(0))?
        .collect::<Result<Vec<String>>>()?;
    lines.retain(|line| line != "ok");
    if lines.is_empty() {
        lines = super::objects::faults(db, 20)?;
    }
    Ok(lines)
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
    let addressed = db
        .prepare_cached("SELECT DISTINCT recipient FROM inbox")?
        .query_map([], |row| word(row, 0))?
        .collect::<Result<_>>()?;
    Ok(Due { sessions, addressed, next: next.map(Timestamp::from_unix_millis) })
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
         AND parent IS NULL AND updated_at <= ? ORDER BY id LIMIT ?",
    )?
    .query_map(params![after.map_or("", SessionId::as_str), time.unix_millis(), limit], |row| word(row, 0))?
    .collect()
}
