//! Listings and totals. A page costs the same however many sessions there are.

use std::ops::Bound;

use rusqlite::{Connection, Result, Row, ToSql, params};

use super::rows::{self, EVENT, INFO, Json, MESSAGE, clamped, message_record, session_info, word};
use crate::{
    protocol::{
        Approval, Cursor, Day, Entry, GroupBy, History, MessageState, SessionId, SessionInfo, Spend,
        SpendGroup, SpendReport, Status, Timestamp, Usage, record::MessageRecord,
    },
    store::{Backlog, MAX_PAGE_BYTES, MAX_SCANNED_EVENTS, MAX_SPEND_GROUPS, RequestQuery, SessionQuery},
};

const NOT_IDLE: [Status; 5] =
    [Status::Queued, Status::Running, Status::RequiresAction, Status::Waiting, Status::Paused];

pub(super) fn sessions(db: &Connection, query: &SessionQuery) -> Result<Vec<SessionInfo>> {
    // No id holds a control character, so these are the next possible one, and one past all with the prefix.
    let from = query.prefix.clone().max(format!("{}\u{1}", query.after));
    let until = format!("{}{}", query.prefix, char::MAX.to_string().repeat(51));
    let statuses =
        query.status.map_or_else(|| [&NOT_IDLE[..], &[Status::Idle]].concat(), |status| vec![status]);
    let (statuses, limit) = (quoted(&statuses), clamped(query.limit));
    let mut values: Vec<&dyn ToSql> = vec![&from, &until];
    values.extend(query.labels.iter().flat_map(|(name, value)| [name as &dyn ToSql, value]));
    let kin = [("parent", &query.parent), ("root", &query.root)]
        .into_iter()
        .find_map(|(column, id)| Some((column, id.as_ref()?)));
    values.extend(kin.map(|(_, id)| id as &dyn ToSql).into_iter().chain([&limit as &dyn ToSql]));
    let has_label = "AND EXISTS (SELECT 1 FROM labels WHERE (name, value, session) = (?, ?, id)) ";
    let sql = match query.labels.len() {
        labels if let Some((column, _)) = kin => format!(
            "SELECT {INFO} FROM sessions INDEXED BY sessions_by_{column}
             WHERE status IN ({statuses}) AND id >= ? AND id < ? {} AND {column} = ? ORDER BY id LIMIT ?",
            has_label.repeat(labels)
        ),
        // SQLite stops each status's run of the index as soon as the page can do no better.
        0 => format!(
            "SELECT {INFO} FROM sessions WHERE key IN (SELECT key FROM sessions INDEXED BY sessions_listed
             WHERE agent != '' AND status IN ({statuses}) AND id >= ? AND id < ? ORDER BY id LIMIT ?) ORDER BY id"
        ),
        labels => format!(
            "SELECT {INFO} FROM labels CROSS JOIN sessions ON id = session
             WHERE status IN ({statuses}) AND session >= ? AND session < ? AND name = ? AND value = ? {}
             ORDER BY session LIMIT ?",
            has_label.repeat(labels - 1)
        ),
    };
    db.prepare_cached(&sql)?
        .query_map(&*values, unless_damaged(session_info))?
        .filter_map(Result::transpose)
        .collect()
}

pub(super) fn session_ids(
    db: &Connection,
    after: Option<&SessionId>,
    limit: usize,
) -> Result<Vec<SessionId>> {
    db.prepare_cached("SELECT id FROM sessions WHERE id > ? AND agent != '' ORDER BY id LIMIT ?")?
        .query_map(params![after.map_or("", SessionId::as_str), clamped(limit)], |row| word(row, 0))?
        .collect()
}

pub(super) fn messages(
    db: &Connection,
    session: &SessionId,
    state: Option<MessageState>,
    after: u64,
    limit: usize,
) -> Result<Vec<MessageRecord>> {
    let index = if state == Some(MessageState::Queued) { "INDEXED BY messages_queued" } else { "" };
    let state = state.map(|state| format!("AND state = '{state}'")).unwrap_or_default();
    db.prepare_cached(&format!(
        "SELECT {MESSAGE} FROM messages {index} WHERE session = (SELECT key FROM sessions WHERE sessions.id = ?)
         AND accepted > ? {state} ORDER BY accepted LIMIT ?"
    ))?
    .query_map(params![session.as_str(), clamped(after), clamped(limit)], message_record)?
    .collect()
}

pub(super) fn pending_requests(db: &Connection, query: &RequestQuery) -> Result<Vec<Approval>> {
    let scope = match query.session {
        Some(_) => {
            "INDEXED BY requests_of_session WHERE session = (SELECT key FROM sessions WHERE sessions.id = ?)"
        }
        None => "WHERE ? IS NULL",
    };
    let request = unless_damaged(|row| Ok(row.get::<_, Json<_>>(0)?.0));
    db.prepare_cached(&format!(
        "SELECT request FROM requests {scope} AND outcome IS NULL AND is_question = ?
         AND position > coalesce((SELECT position FROM requests WHERE id = ?), 0) ORDER BY position LIMIT ?"
    ))?
    .query_map(params![query.session, query.wants_questions, query.after, clamped(query.limit)], request)?
    .filter_map(Result::transpose)
    .collect()
}

pub(super) fn history(db: &Connection, after: Cursor, types: &[String], limit: usize) -> Result<History> {
    // One transaction, so that the end and the events agree.
    let db = db.unchecked_transaction()?;
    let end = db
        .prepare_cached("SELECT coalesce(max(position), 0) FROM events")?
        .query_row([], |row| row.get(0))?;
    let mut statement = db.prepare_cached(&format!(
        "SELECT {EVENT}, position, sessions.id FROM events CROSS JOIN sessions ON key = session
         WHERE position > ? ORDER BY position"
    ))?;
    let mut rows = statement.query([clamped(after.0)])?;
    let (mut entries, mut cursor, mut bytes) = (Vec::new(), after.min(Cursor(end)), 0);
    for _ in 0..MAX_SCANNED_EVENTS {
        if entries.len() >= limit || bytes >= MAX_PAGE_BYTES {
            break;
        }
        let Some(row) = rows.next()? else {
            cursor = Cursor(end);
            break;
        };
        cursor = Cursor(row.get(7)?);
        let kind = row.get_ref(5)?.as_bytes()?;
        if types.is_empty() || rows::is_of_type(kind, types) {
            bytes += kind.len();
            let event = unless_damaged(|row| rows::event(row, word(row, 8)?))(row)?;
            entries.extend(event.map(|event| Entry { cursor, event }));
        }
    }
    Ok(History { entries, cursor, has_more: cursor.0 < end })
}

pub(super) fn spend(db: &Connection, days: (Bound<Day>, Bound<Day>), by: &GroupBy) -> Result<SpendReport> {
    let day = |bound, step, otherwise| match bound {
        Bound::Included(Day(day)) => day,
        Bound::Excluded(Day(day)) => day + step,
        Bound::Unbounded => otherwise,
    };
    let (first, last) = (day(days.0, 1, 0), day(days.1, -1, i64::MAX));
    let (key, order, label) = match by {
        GroupBy::Agent => ("agent", "5 DESC, 1", None),
        GroupBy::Day => ("date(day * 86400, 'unixepoch')", "1 DESC", None),
        GroupBy::Session => ("(SELECT id FROM sessions WHERE key = session)", "5 DESC, 1", None),
        GroupBy::Label(label) => (
            "(SELECT value FROM sessions, json_each(labels) AS each WHERE sessions.key = session AND each.key = ?3)",
            "5 DESC, 1",
            Some(label),
        ),
    };
    let mut statement = db.prepare_cached(&format!(
        "SELECT {key}, sum(input_tokens), sum(cached_input_tokens), sum(output_tokens), sum(cost_usd) FROM spend
         WHERE day BETWEEN ?1 AND ?2 AND ?3 IS ?3 GROUP BY 1 ORDER BY {order}"
    ))?;
    let (mut rows, mut report) = (statement.query(params![first, last, label])?, SpendReport::default());
    while let Some(row) = rows.next()? {
        let tokens = |column| row.get::<_, f64>(column).map(|count| count as u64);
        let usage =
            Usage { input_tokens: tokens(1)?, cached_input_tokens: tokens(2)?, output_tokens: tokens(3)? };
        let spend = Spend { usage, cost_usd: row.get(4)? };
        report.total.add(spend);
        if report.groups.len() < MAX_SPEND_GROUPS {
            report.groups.push(SpendGroup { key: row.get(0)?, spend });
        }
    }
    Ok(report)
}

pub(super) fn backlog(db: &Connection) -> Result<Backlog> {
    let (queued, oldest): (_, Option<_>) = db
        .prepare_cached(
            "SELECT count(*), min(occurred_at) FROM messages INDEXED BY messages_queued CROSS JOIN events
             ON events.session = messages.session AND sequence = accepted WHERE state = 'queued'",
        )?
        .query_row([], |row| row.try_into())?;
    let mut statement =
        db.prepare_cached("SELECT count(*) FROM sessions WHERE agent != '' AND status = ?")?;
    let count = |status: Status| Ok((status, statement.query_row([status.to_string()], |row| row.get(0))?));
    let sessions = NOT_IDLE.into_iter().map(count).collect::<Result<_>>()?;
    Ok(Backlog { queued, oldest: oldest.map(Timestamp::from_unix_millis), sessions })
}

fn quoted(statuses: &[Status]) -> String {
    Vec::from_iter(statuses.iter().map(|status| format!("'{status}'"))).join(", ")
}

/// A damaged row must not hide those of other sessions. Reading it in its own session gives the error.
fn unless_damaged<T>(read: impl Fn(&Row<'_>) -> Result<T>) -> impl Fn(&Row<'_>) -> Result<Option<T>> {
    move |row| Ok(read(row).inspect_err(|error| tracing::error!("a damaged row is left out: {error}")).ok())
}
