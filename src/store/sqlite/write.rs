//! Group commit.

use std::sync::{Arc, LazyLock};

use rusqlite::{Connection, OptionalExtension, Result, ToSql, TransactionBehavior, params};
use serde::Serialize;

use crate::protocol::{
    StoreError, Timestamp, TurnId,
    record::{Commit, Facts, SessionRecord},
};

pub(super) fn commit(db: &mut Connection, commits: &[Arc<Commit>]) -> Result<Vec<Result<(), StoreError>>> {
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let results = commits.iter().map(|commit| apply(&transaction, commit)).collect::<Result<_>>()?;
    transaction.commit()?;
    if commits.iter().any(|commit| commit.facts.erases) {
        // What was erased is still in the write-ahead log. If a reader is in the way, later commits overwrite it.
        let _ = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()));
    }
    Ok(results)
}

fn apply(db: &Connection, Commit { session, facts }: &Commit) -> Result<Result<(), StoreError>> {
    let stored: Option<(i64, u64)> = db
        .prepare_cached("SELECT key, revision FROM sessions WHERE id = ?")?
        .query_row([session.info.id.as_str()], |row| row.try_into())
        .optional()?;
    match stored {
        Some((_, revision)) if revision == session.revision => return Ok(Ok(())),
        _ if stored.map_or(0, |(_, revision)| revision) + 1 == session.revision => {}
        _ => return Ok(Err(StoreError::Conflict(session.info.id.clone()))),
    }
    let key = put_session(db, stored.map(|(key, _)| key), session)?;
    if facts.erases {
        for table in ["events", "messages", "requests", "overrides"] {
            db.prepare_cached(&format!("DELETE FROM {table} WHERE session = ?"))?.execute([key])?;
        }
    }
    insert_facts(db, key, facts).map(Ok)
}

fn put_session(db: &Connection, key: Option<i64>, session: &SessionRecord) -> Result<i64> {
    const COLUMNS: &str = "revision, agent, status, pause_reason, last_sequence, erased_through, updated_at, \
                           wake_at, cost_usd, budget_usd, place, labels, state";
    static INSERT: LazyLock<String> = LazyLock::new(|| {
        format!("INSERT INTO sessions ({COLUMNS}, id) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")
    });
    static UPDATE: LazyLock<String> = LazyLock::new(|| {
        format!("UPDATE sessions SET ({COLUMNS}) = (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) WHERE key = ?")
    });
    let (info, id) = (&session.info, session.info.id.as_str());
    let (sql, which): (&str, &dyn ToSql) = key.as_ref().map_or((&INSERT, &id), |key| (&UPDATE, key));
    db.prepare_cached(sql)?.execute(params![
        session.revision,
        info.agent,
        info.status.to_string(),
        info.pause_reason,
        info.last_sequence,
        session.erased_through,
        info.updated_at.unix_millis(),
        session.wake_at.map(Timestamp::unix_millis),
        info.cost_usd,
        info.budget_usd,
        session.place,
        json(&info.labels)?,
        session.state,
        which,
    ])?;
    Ok(key.unwrap_or_else(|| db.last_insert_rowid()))
}

fn insert_facts(db: &Connection, key: i64, facts: &Facts) -> Result<()> {
    if let Some(overrides) = &facts.overrides {
        db.prepare_cached("INSERT OR REPLACE INTO overrides VALUES (?, ?)")?
            .execute(params![key, json(overrides)?])?;
    }
    for event in &facts.events {
        db.prepare_cached("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?.execute(params![
            key,
            event.sequence,
            event.id.map(uuid::Uuid::into_bytes),
            event.occurred_at.unix_millis(),
            event.turn_id.as_ref().map(TurnId::as_str),
            event.turn_generation,
            json(&event.kind)?,
            event.kind.content().and_then(|content| Some(&content.unmasked.as_ref()?.0)),
        ])?;
    }
    for message in &facts.messages {
        db.prepare_cached("INSERT OR REPLACE INTO messages VALUES (?, ?, ?, ?, ?, ?, ?)")?.execute(
            params![
                key,
                message.id.as_str(),
                message.accepted,
                message.state.to_string(),
                message.rank,
                message.turn_id.as_ref().map(TurnId::as_str),
                message.settled,
            ],
        )?;
    }
    for approval in &facts.requests_opened {
        db.prepare_cached("INSERT INTO requests VALUES (?, ?, NULL, ?)")?.execute(params![
            approval.id.as_str(),
            key,
            json(approval)?
        ])?;
    }
    for (id, outcome) in &facts.requests_settled {
        db.prepare_cached("UPDATE requests SET outcome = ? WHERE id = ?")?
            .execute([&outcome.to_string(), id.as_str()])?;
    }
    Ok(())
}

fn json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}
