//! Managed workspaces, rewinds and the sandbox, on the fake. It needs `git`, `curl` and bubblewrap.

#[path = "../common/mod.rs"]
mod common;

mod odd_trees;
mod rewind;
mod sandbox;
mod workspace;

use std::path::PathBuf;

use serde_json::Value;
use steerage::{Session, TurnId};

use self::common::*;

mod local_machine {
    steerage::machine_conformance_suite!(steerage::machine::Local);
}

mod sandbox_machine {
    steerage::machine_conformance_suite!(steerage::machine::Sandbox::new());
}

/// The directory of the only session that has one.
fn disk(place: &Place) -> PathBuf {
    let mut dirs = std::fs::read_dir(place.path("data/sessions")).unwrap().map(|entry| entry.unwrap().path());
    dirs.next().filter(|_| dirs.next().is_none()).unwrap()
}

/// Runs a script in the session's working directory, as its agent's shell would.
fn on_disk(place: &Place, script: &str) -> String {
    let mut shell = std::process::Command::new("sh");
    let output = shell
        .args(["-ec", script])
        .env_clear()
        .envs(place.environment())
        .current_dir(disk(place).join("user"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    String::from_utf8_lossy(&output.stdout).into()
}

async fn text(session: &Session, path: &str) -> String {
    String::from_utf8(session.files().read(path).await.unwrap()).unwrap()
}

async fn names(session: &Session, dir: &str) -> Vec<String> {
    session.files().list(dir).await.unwrap().iter().map(|it| it.name.to_string_lossy().into()).collect()
}

/// Runs a turn, and gives what its sync reported.
async fn sync(session: &Session) -> Value {
    after(session, &send(session, "sync").await, "workspace.synced").await;
    status_becomes(session, steerage::Status::Idle).await;
    payloads(session, "workspace.synced").await.pop().unwrap()
}

async fn turn(session: &Session, text: &str) -> TurnId {
    let message = send(session, text).await;
    output(&message).await;
    message.info().await.unwrap().turn_id.unwrap()
}

/// How many bytes of files and transcripts the store has, with what it takes to find them.
fn stored_bytes(place: &Place) -> u64 {
    let db = rusqlite::Connection::open(place.path("data/steerage.db")).unwrap();
    let sql = "SELECT coalesce(sum(payload), 0) FROM dbstat WHERE name IN ('objects', 'bodies', 'holds', 'released')";
    db.query_row(sql, [], |row| row.get(0)).unwrap()
}
