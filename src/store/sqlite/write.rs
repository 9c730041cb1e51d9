//! Group commit.

use std::sync::{Arc, LazyLock};

use rusqlite::{Connection, OptionalExtension, Result, ToSql, TransactionBehavior, params};
use serde::Serialize;

use super::objects;
use crate::protocol::{
    Day, Labels, Question, SessionId, SessionInfo, Spend, StoreError, Timestamp, TurnId,
    family::Recipient,
    record::{Commit, Facts, SessionRecord},
};

pub(super) fn commit(db: &mut Connection, commits: &[Arc<Commit>]) -> Result<Vec<Result<(), StoreError>>> {
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let results = commits.iter().map(|commit| apply(&transaction, commit)).collect::<Result<_>>()?;
    transaction.commit()?;
    if commits.iter().any(|commit| commit.facts.erases) {
        scrub_log(db);
    }
    Ok(results)
}

/// What was erased is still in the write-ahead log. If a reader is in the way, later commits overwrite it.
pub(super) fn scrub_log(db: &Connection) {
    let _ = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()));
}

fn apply(db: &Connection, Commit { session, facts }: &Commit) -> Result<Result<(), StoreError>> {
    let (info, labels) = (&session.info, json(&session.info.labels)?);
    let stored: Option<(i64, u64, String)> = db
        .prepare_cached("SELECT key, revision, labels FROM sessions WHERE id = ?")?
        .query_row([info.id.as_str()], |row| row.try_into())
        .optional()?;
    let (key, revision, old_labels) = stored.map_or((None, 0, "{}".into()), |it| (Some(it.0), it.1, it.2));
    if revision == session.revision {
        return Ok(Ok(()));
    } else if revision + 1 != session.revision {
        return Ok(Err(StoreError::Conflict(info.id.clone())));
    }
    let key = put_session(db, key, session, &labels)?;
    if labels != old_labels {
        index_labels(db, info, &serde_json::from_str(&old_labels).unwrap_or_default())?;
    }
    if facts.erases {
        db.execute(
            "INSERT OR REPLACE INTO events VALUES (NULL, 0, 0, x'', 0, NULL, NULL, '', NULL, NULL)",
            [],
        )?;
        objects::let_go(db, key)?;
        for table in ["events", "messages", "requests", "calls", "overrides"] {
            db.prepare_cached(&format!("DELETE FROM {table} WHERE session = ?"))?.execute([key])?;
        }
    }
    facts.spend.iter().try_for_each(|spend| add_spend(db, key, info, spend))?;
    pass_dispatches(db, &info.id, facts)?;
    objects::put(db, key, &facts.objects, &facts.shared)?;
    insert_facts(db, key, facts).map(Ok)
}

fn pass_dispatches(db: &Connection, own: &SessionId, facts: &Facts) -> Result<()> {
    if let Some(position) = facts.inbox_read {
        db.prepare_cached("DELETE FROM inbox WHERE recipient = ? AND position <= ?")?
            .execute(params![own.as_str(), position])?;
    }
    for (recipient, dispatch) in &facts.dispatches {
        let (sql, id) = match recipient {
            Recipient::One(id) => ("INSERT INTO inbox VALUES (NULL, ?2, ?1)", id),
            Recipient::AllChildren => {
                ("INSERT INTO inbox SELECT NULL, id, ?1 FROM sessions WHERE parent = ?2", own)
            }
        };
        db.prepare_cached(sql)?.execute([&json(dispatch)?, id.as_str()])?;
    }
    Ok(())
}

fn index_labels(db: &Connection, info: &SessionInfo, old: &Labels) -> Result<()> {
    let changes = [
        ("DELETE FROM labels WHERE (name, value, session) = (?, ?, ?)", old),
        ("INSERT OR IGNORE INTO labels VALUES (?, ?, ?)", &info.labels),
    ];
    for (sql, labels) in changes {
        for (name, value) in labels {
            db.prepare_cached(sql)?.execute([name, value, info.id.as_str()])?;
        }
    }
    Ok(())
}

fn add_spend(db: &Connection, key: i64, info: &SessionInfo, Spend { usage, cost_usd }: &Spend) -> Result<()> {
    db.prepare_cached(
        "INSERT INTO spend VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO UPDATE SET
         input_tokens = input_tokens + ?4, cached_input_tokens = cached_input_tokens + ?5,
         output_tokens = output_tokens + ?6, cost_usd = coalesce(cost_usd + ?7, cost_usd, ?7)",
    )?
    .execute(params![
        Day::from(info.updated_at).0,
        key,
        info.agent,
        usage.input_tokens as f64,
        usage.cached_input_tokens as f64,
        usage.output_tokens as f64,
        cost_usd,
    ])
    .map(drop)
}

fn put_session(db: &Connection, key: Option<i64>, session: &SessionRecord, labels: &str) -> Result<i64> {
    const COLUMNS: &str = "revision, agent, status, status_reason, queued, last_sequence, erased_through, updated_at, \
                           wake_at, cost_usd, budget_usd, place, holdings, labels, state, goal, descendants_cost_usd, \
                           unfinished_children, ancestors, parent, root";
    fn marks() -> String {
        Vec::from_iter(COLUMNS.split(',').map(|_| "?")).join(", ")
    }
    static INSERT: LazyLock<String> =
        LazyLock::new(|| format!("INSERT INTO sessions ({COLUMNS}, id) VALUES ({}, ?)", marks()));
    static UPDATE: LazyLock<String> =
        LazyLock::new(|| format!("UPDATE sessions SET ({COLUMNS}) = ({}) WHERE key = ?", marks()));
    let (info, id) = (&session.info, session.info.id.as_str());
    let (sql, which): (&str, &dyn ToSql) = key.as_ref().map_or((&INSERT, &id), |key| (&UPDATE, key));
    db.prepare_cached(sql)?.execute(params![
        session.revision,
        info.agent,
        info.status.to_string(),
        info.status_reason,
        info.queued,
        info.last_sequence,
        session.erased_through,
        info.updated_at.unix_millis(),
        session.wake_at.map(Timestamp::unix_millis),
        info.cost_usd,
        info.budget_usd,
        session.place,
        json(&session.holdings)?,
        labels,
        session.state,
        info.goal.as_ref().map(json).transpose()?,
        info.descendants_cost_usd,
        info.unfinished_children,
        info.parent.as_ref().map(|_| json(&info.ancestors)).transpose()?,
        info.parent.as_ref().map(SessionId::as_str),
        info.ancestors.first().map(SessionId::as_str),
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
        db.prepare_cached("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, NULL)")?.execute(
            params![
                key,
                event.sequence,
                event.id.map(uuid::Uuid::into_bytes),
                event.occurred_at.unix_millis(),
                event.turn_id.as_ref().map(TurnId::as_str),
                event.turn_generation,
                json(&event.kind)?,
                event.kind.content().and_then(|content| Some(&content.unmasked.as_ref()?.0)),
            ],
        )?;
    }
    for (sequence, snapshot) in &facts.snapshots {
        db.prepare_cached("UPDATE events SET snapshot = ? WHERE session = ? AND sequence = ?")?
            .execute(params![json(snapshot)?, key, sequence])?;
    }
    for message in &facts.messages {
        db.prepare_cached("INSERT INTO messages VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
             ON CONFLICT (session, accepted) DO UPDATE SET (state, rank, turn_id, settled) = (?4, ?5, ?6, ?7)")?.execute(
            params![
                key,
                message.accepted,
                message.id.as_str(),
                message.state.to_string(),
                message.rank,
                message.turn_id.as_ref().map(TurnId::as_str),
                message.settled,
            ],
        )?;
    }
    for approval in &facts.requests_opened {
        db.prepare_cached("INSERT INTO requests VALUES (NULL, ?, ?, ?, NULL, ?)")?.execute(params![
            approval.id.as_str(),
            key,
            Question::of(approval).is_some(),
            json(approval)?
        ])?;
    }
    for call in &facts.deferrable_calls {
        db.prepare_cached("INSERT OR IGNORE INTO calls VALUES (?, ?)")?
            .execute(params![key, call.as_str()])?;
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
