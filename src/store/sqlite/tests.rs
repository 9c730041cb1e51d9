use std::{fs, os::unix::fs::PermissionsExt};

use tempfile::{TempDir, tempdir};

use super::*;
use crate::{
    protocol::Error,
    store::conformance::{commit, conformance, put},
};

fn open() -> (Sqlite, TempDir) {
    let dir = tempdir().unwrap();
    (Sqlite::open(&dir.path().join("data")).unwrap(), dir)
}

conformance!(open());

#[tokio::test]
async fn commits_are_synced_and_the_files_are_private() {
    let (store, dir) = open();
    put(&store, commit("s", 1, &["x"])).await;
    let synchronous =
        store.writer.run(|db| db.query_row("PRAGMA synchronous", [], |row| row.get::<_, u8>(0)));
    assert_eq!(synchronous.await, Ok(2));
    for entry in fs::read_dir(dir.path().join("data")).unwrap().chain(fs::read_dir(dir.path()).unwrap()) {
        assert_eq!(entry.unwrap().metadata().unwrap().permissions().mode() & 0o077, 0);
    }
}

#[tokio::test]
async fn a_damaged_or_newer_store_is_refused_and_left_as_it_is() {
    let (store, dir) = open();
    put(&store, commit("s", 1, &[&"x".repeat(50_000)])).await;
    drop(store);
    let (data_dir, path) = (dir.path().join("data"), dir.path().join("data/steerage.db"));
    let good = fs::read(&path).unwrap();
    let changed = |at: usize| [&good[..at], &[9], &good[at + 1..]].concat();
    // The header's magic, its application id and its user version; then the length.
    let cases = [
        (changed(0), "is damaged"),
        (changed(71), "not a Steerage store"),
        (changed(63), "has format 9"),
        (good[..good.len() - 4096].to_vec(), "is damaged"),
        (good[..good.len() - 100].to_vec(), "is damaged"),
        (good[..1].to_vec(), "is damaged"),
        (Vec::new(), "is damaged"),
    ];
    for (bytes, expected) in cases {
        fs::write(&path, &bytes).unwrap();
        let Err(Error::Store(error)) = Sqlite::open(&data_dir) else {
            panic!("{} bytes were opened", bytes.len())
        };
        let error = error.to_string();
        assert!(error.contains(expected) && error.contains(path.to_str().unwrap()), "{error}");
        assert!(fs::read(&path).unwrap() == bytes);
    }
}
