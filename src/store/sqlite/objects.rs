//! Objects, and the counts of references that say when one may go.

use std::collections::{HashMap, HashSet};

use rusqlite::{Connection, OptionalExtension, Result, TransactionBehavior, params};

use super::{
    rows::{Json, clamped, word},
    write::scrub_log,
};
use crate::{
    protocol::{
        SessionId, Timestamp,
        content::{Hash, Holdings, Object, Objects, Snapshot},
    },
    store::{FileOwner, Moment},
};

/// What one sweep frees at most, so that commits wait little behind it.
const SWEEP_OBJECTS: usize = 2_000;
const SWEEP_BYTES: usize = 8 << 20;

pub(super) fn stage(db: &mut Connection, session: &SessionId, era: u64, objects: &Objects) -> Result<bool> {
    let db = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let key = db
        .prepare_cached("SELECT key FROM sessions WHERE id = ? AND erased_through = ? AND agent != ''")?
        .query_row(params![session.as_str(), era], |row| row.get(0))
        .optional()?;
    key.map(|key| put(&db, key, objects, &[])).transpose()?;
    db.commit().map(|()| key.is_some())
}

/// The session comes to hold `shared`, and each of `objects` that no other of them links to.
pub(super) fn put(db: &Connection, session: i64, objects: &Objects, shared: &[Hash]) -> Result<()> {
    let linked = HashSet::<&Hash>::from_iter(objects.iter().flat_map(|object| &object.links));
    let mut new_references = HashMap::<Hash, u64>::new();
    for hash in objects.iter().map(|object| &object.hash).filter(|hash| !linked.contains(hash)).chain(shared)
    {
        let held = db
            .prepare_cached("INSERT OR IGNORE INTO holds VALUES (?, ?)")?
            .execute(params![session, hash.0])?;
        *new_references.entry(*hash).or_default() += held as u64;
    }
    // Last first, so that each is written once, with its count.
    for Object { hash, links, body } in objects.iter().rev().map(|object| &**object) {
        let count = new_references.remove(hash).unwrap_or(0);
        if !add_references(db, hash, count)? {
            let packed = Vec::from_iter(links.iter().flat_map(|link| link.0));
            let row = db.prepare_cached("INSERT INTO bodies VALUES (NULL, ?, ?)")?.insert([&packed, body])?;
            db.prepare_cached("INSERT INTO objects VALUES (?, ?, ?)")?
                .execute(params![hash.0, count, row])?;
            links.iter().for_each(|link| *new_references.entry(*link).or_default() += 1);
        }
    }
    new_references.iter().try_for_each(|(hash, count)| add_references(db, hash, *count).map(drop))
}

/// Says whether the object exists.
fn add_references(db: &Connection, hash: &Hash, count: u64) -> Result<bool> {
    let mut update = db.prepare_cached("UPDATE objects SET refs = refs + ? WHERE hash = ?")?;
    Ok(update.execute(params![count, hash.0])? > 0)
}

/// The sweep does the rest.
pub(super) fn let_go(db: &Connection, session: i64) -> Result<()> {
    db.prepare_cached("INSERT INTO released SELECT NULL, hash FROM holds WHERE session = ?")?
        .execute([session])?;
    db.prepare_cached("DELETE FROM holds WHERE session = ?")?.execute([session]).map(drop)
}

pub(super) fn sweep(db: &mut Connection) -> Result<bool> {
    if !db.prepare_cached("SELECT 1 FROM released")?.exists([])? {
        return Ok(false);
    }
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let (mut count, mut bytes) = (0, 0);
    while count < SWEEP_OBJECTS
        && bytes < SWEEP_BYTES
        && let Some(freed) = release_one(&transaction)?
    {
        (count, bytes) = (count + 1, bytes + freed);
    }
    transaction.commit()?;
    scrub_log(db);
    Ok(true)
}

/// Takes back one reference, and says how many bytes that freed.
fn release_one(db: &Connection) -> Result<Option<usize>> {
    let next = db
        .prepare_cached(
            "DELETE FROM released WHERE position = (SELECT max(position) FROM released) RETURNING hash",
        )?
        .query_row([], |row| row.get::<_, [u8; 32]>(0));
    let Some(hash) = next.optional()? else { return Ok(None) };
    db.prepare_cached("UPDATE objects SET refs = refs - 1 WHERE hash = ?")?.execute([hash])?;
    let unneeded = db
        .prepare_cached("DELETE FROM objects WHERE hash = ? AND refs <= 0 RETURNING body")?
        .query_row([hash], |row| row.get::<_, i64>(0));
    let Some(body) = unneeded.optional()? else { return Ok(Some(0)) };
    let (links, bytes): (Vec<u8>, usize) = db
        .prepare_cached("DELETE FROM bodies WHERE id = ? RETURNING links, length(bytes)")?
        .query_row([body], |row| row.try_into())?;
    for link in links.chunks(32) {
        db.prepare_cached("INSERT INTO released VALUES (NULL, ?)")?.execute([link])?;
    }
    Ok(Some(bytes))
}

pub(super) fn get(db: &Connection, hash: Hash) -> Result<Option<Object>> {
    db.prepare_cached("SELECT links, bytes FROM objects JOIN bodies ON id = body WHERE hash = ?")?
        .query_row([hash.0], |row| {
            let links = row.get_ref(0)?.as_blob()?.as_chunks().0.iter().copied().map(Hash).collect();
            Ok(Object::new(links, row.get(1)?))
        })
        .optional()
}

pub(super) fn owner(db: &Connection, session: &SessionId) -> Result<Option<FileOwner>> {
    db.prepare_cached(
        "SELECT agent, place, erased_through, holdings FROM sessions WHERE id = ? AND agent != ''",
    )?
    .query_row([session.as_str()], |row| {
        let holdings = row.get::<_, Json<Holdings>>(3)?.0;
        Ok(FileOwner { agent: row.get(0)?, place: row.get(1)?, era: row.get(2)?, holdings })
    })
    .optional()
}

/// A scan of the session's log, on the rare call, costs less than an index that every turn would write.
pub(super) fn snapshots(
    db: &Connection,
    session: &SessionId,
    moment: &Moment,
) -> Result<Vec<(u64, Snapshot)>> {
    let (condition, value): (_, rusqlite::types::Value) = match moment {
        Moment::Turn(id) => ("turn_id = ?", id.to_string().into()),
        Moment::Event(sequence) => ("sequence = ?", clamped(*sequence).into()),
    };
    db.prepare_cached(&format!(
        "SELECT sequence, snapshot FROM events WHERE session = (SELECT key FROM sessions WHERE sessions.id = ?)
         AND {condition} AND snapshot IS NOT NULL ORDER BY sequence LIMIT 2"
    ))?
    .query_map(params![session.as_str(), value], |row| Ok((row.get(0)?, row.get::<_, Json<_>>(1)?.0)))?
    .collect()
}

pub(super) fn unused_disks(
    db: &Connection,
    agent: &str,
    since: Timestamp,
    after: Option<&SessionId>,
    limit: usize,
) -> Result<Vec<SessionId>> {
    db.prepare_cached(
        "SELECT id FROM sessions WHERE id > ? AND agent = ? AND updated_at <= ? AND holdings ->> '$.disk.exists'
         ORDER BY id LIMIT ?",
    )?
    .query_map(params![after.map_or("", SessionId::as_str), agent, since.unix_millis(), limit], |row| word(row, 0))?
    .collect()
}

/// Objects that are missing, or are not what their hash says.
pub(super) fn faults(db: &Connection, limit: usize) -> Result<Vec<String>> {
    let db = db.unchecked_transaction()?;
    let mut hashes = db.prepare("SELECT hash FROM objects UNION SELECT hash FROM holds")?;
    let (mut exists, mut faults) = (db.prepare("SELECT 1 FROM objects WHERE hash = ?")?, Vec::new());
    for hash in hashes.query_map([], |row| row.get(0).map(Hash))? {
        let hash = hash?;
        let object = get(&db, hash)?.filter(|object| object.hash == hash);
        let mut is_whole = object.is_some();
        for link in object.iter().flat_map(|object| &object.links) {
            is_whole &= exists.exists([link.0])?;
        }
        if !is_whole && faults.len() < limit {
            faults.push(format!("the stored content {hash} is missing or damaged"));
        }
    }
    Ok(faults)
}
