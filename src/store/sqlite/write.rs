//! Group commit.

use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, Result, TransactionBehavior, params};
use serde::Serialize;

use crate::protocol::{
    StoreError, Timestamp, TurnId,
    record::{Commit, Facts, SessionRecord},
};

pub(super) fn commit(db: &mut Connection, commits: &[Arc<Commit>]) -> Result<Vec<Result<(), StoreError>>> {
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let results = commits.iter().map(|commit| apply(&transaction, commit)).collect::<Result<_>>()?;
    transaction.commit()?;
    Ok(results)
}

fn apply(db: &Connection, Commit { session, facts }: &Commit) -> Result<Result<(), StoreError>> {
    let stored: Option<(i64, u64)> = db
        .prepare_cached("SELECT key, revision FROM sessions WHERE id = ?")?
        .query_row([session.info.id.as_str()], |row| row.try_into())
        .optional()?;
    let key = match stored {
        Some((_, revision)) if revision == session.revision => return Ok(Ok(())),
        Some((key, revision)) if revision + 1 == session.revision => update_session(db, key, session)?,
        None if session.revision == 1 => insert_session(db, session)?,
        _ => return Ok(Err(StoreError::Conflict(session.info.id.clone()))),
    };
    insert_facts(db, key, facts).map(Ok)
}

fn insert_session(db: &Connection, session: &SessionRecord) -> Result<i64> {
    db.prepare_cached(
        "INSERT INTO sessions (id, agent, status, revision, last_sequence, wake_at, state)
         VALUES (?, ?, ?, ?, ?, ?, ?)",
    )?
    .insert(params![
        session.info.id.as_str(),
        session.info.agent,
        session.info.status.to_string(),
        session.revision,
        session.info.last_sequence,
        session.wake_at.map(Timestamp::unix_millis),
        session.state,
    ])
}

fn update_session(db: &Connection, key: i64, session: &SessionRecord) -> Result<i64> {
    db.prepare_cached("UPDATE sessions SET status = ?, revision = ?, last_sequence = ?, wake_at = ?, state = ? WHERE key = ?")?
        .execute(params![session.info.status.to_string(),
            session.revision,
            session.info.last_sequence,
            session.wake_at.map(Timestamp::unix_millis),
            session.state,
            key,
        ])?;
    Ok(key)
}

fn insert_facts(db: &Connection, key: i64, facts: &Facts) -> Result<()> {
    for event in &facts.events {
        db.prepare_cached("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)")?.execute(params![
            key,
            event.sequence,
            event.id.map(uuid::Uuid::into_bytes),
            event.occurred_at.unix_millis(),
            event.turn_id.as_ref().map(TurnId::as_str),
            event.turn_generation,
            json(&event.kind)?,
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
    for approval in &facts.approvals_opened {
        db.prepare_cached("INSERT INTO approvals VALUES (?, ?, NULL, ?)")?.execute(params![
            approval.id.as_str(),
            key,
            json(approval)?
        ])?;
    }
    for (id, outcome) in &facts.approvals_settled {
        db.prepare_cached("UPDATE approvals SET outcome = ? WHERE id = ?")?
            .execute([&outcome.to_string(), id.as_str()])?;
    }
    Ok(())
}

fn json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}
