//! Random trees, edits on both sides, and a crash at any step.
//!
//! Each write makes a version with a text of its own. It may go only when a side that has it overwrites or removes it, or
//! with a disk that is lost before it is stored.

mod fragile;

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use futures::executor::block_on;
use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};
use tokio_util::sync::CancellationToken;

use self::fragile::Fragile;
use super::{Memos, Syncer, Vault};
use crate::{
    machine::{Site, Workspace},
    protocol::{
        FileKind,
        content::{Extent, Holdings, Job, Root, Task},
        settings::FileSettings,
    },
    store::{Sqlite, Store, conformance},
};

#[derive(Debug, Clone)]
enum Action {
    /// With no kind, it removes.
    Agent(PathBuf, Option<FileKind>),
    Host(PathBuf, Option<FileKind>),
    /// With the steps after which the host dies, whether or not the job has ended.
    Collect(Extent, Option<u32>),
    Start(Option<u32>),
    /// With no collect before it, as for a process that is warm.
    Materialize(Option<u32>),
    Reboot,
    LoseDisk,
}

/// Each file's text, and `None` for a directory.
type Tree = BTreeMap<PathBuf, Option<String>>;

struct World {
    store: Arc<dyn Store>,
    driver: Fragile,
    workspace: Workspace,
    holdings: Holdings,
    memos: Option<Memos>,
    alive: BTreeSet<String>,
    writes: usize,
    _dir: tempfile::TempDir,
}

impl World {
    fn new() -> Self {
        let (dir, driver) = (tempfile::tempdir().unwrap(), Fragile::default());
        let store: Arc<dyn Store> = Arc::new(Sqlite::open(dir.path()).unwrap());
        block_on(conformance::put(&*store, conformance::commit("s", 1, &[])));
        let site = Site {
            name: "s".into(),
            data_dir: dir.path().into(),
            workspace: None,
            protected: Arc::default(),
        };
        let (workspace, holdings) = (Workspace::new(&driver, site), Holdings::default());
        let mut world = Self {
            store,
            driver,
            workspace,
            holdings,
            memos: None,
            alive: BTreeSet::new(),
            writes: 0,
            _dir: dir,
        };
        world.act(Action::Start(None));
        world
    }

    fn vault(&self) -> Vault {
        Vault::new(self.store.clone(), "s".parse().unwrap(), 0, CancellationToken::new())
    }

    /// Says whether it was committed.
    fn run(&mut self, task: Task, precedes_start: bool, crash: Option<u32>) -> bool {
        self.driver.steps_left.store(crash.unwrap_or(u32::MAX), Relaxed);
        let job = Job {
            number: 0,
            task,
            holdings: self.holdings.clone(),
            native: None,
            era: 0,
            is_alone: false,
            precedes_start,
        };
        let settings = FileSettings { hot_paths: vec!["a".into(), "*/b".into()], ..FileSettings::default() };
        let syncer = Syncer {
            workspace: &self.workspace,
            settings: &settings,
            whereabouts: None,
            vault: self.vault(),
        };
        let Some(done) = syncer.run(&job, &mut self.memos).ok().filter(|_| crash.is_none()) else {
            return false;
        };
        assert_eq!(done.report.skipped, []);
        self.holdings = done.holdings;
        block_on(self.store.stage(&"s".parse().unwrap(), 0, done.objects)).unwrap()
    }

    fn act(&mut self, action: Action) {
        let (root, write) = (self.workspace.root().to_owned(), Task::Materialize { only_host: false });
        match action {
            Action::Agent(path, kind) if root.exists() => {
                let text = self.replace(&self.on_disk(), &path, kind);
                for part in path.ancestors().filter(|part| !root.join(part).is_dir() || *part == path) {
                    let _ = fs::remove_dir_all(root.join(part)).or_else(|_| fs::remove_file(root.join(part)));
                }
                let path = root.join(path);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                match kind {
                    Some(FileKind::Directory) => fs::create_dir(path).unwrap(),
                    Some(FileKind::Link) => symlink(text, path).unwrap(),
                    _ => kind.into_iter().for_each(|_| fs::write(&path, &text).unwrap()),
                }
            }
            Action::Agent(..) => {}
            Action::Host(path, kind) => {
                let (text, mut vault) = (self.replace(&self.stored(), &path, kind), self.vault());
                let node = kind.map(|kind| match kind {
                    FileKind::Directory => vault.put_dir(&Default::default()).unwrap(),
                    _ => vault.put_file(kind, text.as_bytes(), 0).unwrap(),
                });
                let names = Vec::from_iter(path.iter().map(OsString::from));
                self.holdings.user = vault.replace(self.holdings.user, &names, node).unwrap();
                block_on(self.store.stage(&"s".parse().unwrap(), 0, vault.finish().unwrap())).unwrap();
            }
            Action::Collect(extent, crash) => _ = self.run(Task::Collect(extent), false, crash),
            Action::Start(crash) => {
                assert!(self.run(Task::Collect(Extent::Whole), true, None));
                assert!(self.run(write, true, crash) || crash.is_some());
            }
            Action::Materialize(crash) => _ = self.run(write, false, crash),
            Action::Reboot => (_, self.memos) = (self.driver.boots.fetch_add(1, Relaxed), None),
            Action::LoseDisk => {
                let stored = self.stored();
                self.alive.retain(|text| stored.values().flatten().any(|it| it == text));
                self.workspace.machine.destroy().unwrap();
            }
        }
    }

    /// Notes that a side replaces what it has at, above and below the path. All texts have one size.
    fn replace(&mut self, side: &Tree, path: &Path, kind: Option<FileKind>) -> String {
        let is_replaced = |other: &Path| other.starts_with(path) || path.starts_with(other);
        side.iter()
            .filter(|(other, _)| is_replaced(other))
            .flat_map(|(_, text)| text)
            .for_each(|text| _ = self.alive.remove(text));
        self.writes += 1;
        let text = format!("{:04}", self.writes);
        self.alive.extend(kind.filter(|kind| *kind != FileKind::Directory).map(|_| text.clone()));
        text
    }

    fn on_disk(&self) -> Tree {
        let (root, mut tree, mut left) = (self.workspace.root(), Tree::new(), vec![PathBuf::new()]);
        while let Some(dir) = left.pop() {
            for path in
                fs::read_dir(root.join(&dir)).unwrap().map(|entry| dir.join(entry.unwrap().file_name()))
            {
                let link = fs::read_link(root.join(&path)).map(|target| target.display().to_string());
                let text = link.or_else(|_| fs::read_to_string(root.join(&path))).ok();
                left.extend(text.is_none().then(|| path.clone()));
                tree.insert(path, text);
            }
        }
        tree
    }

    fn stored(&self) -> Tree {
        let (mut vault, mut tree, mut left) =
            (self.vault(), Tree::new(), Vec::<(PathBuf, Root)>::from([("".into(), self.holdings.user)]));
        while let Some((dir, hash)) = left.pop() {
            for (name, node) in vault.list(hash).unwrap() {
                left.extend(node.as_dir().map(|hash| (dir.join(&name), Some(hash))));
                let text = node
                    .as_dir()
                    .is_none()
                    .then(|| String::from_utf8(vault.read(node, 0, 99).unwrap()).unwrap());
                tree.insert(dir.join(name), text);
            }
        }
        tree
    }
}

fn action() -> impl Strategy<Value = Action> {
    let path =
        || vec(prop::sample::select(vec!["a", "b", "a.conflict-1"]), 1..4).prop_map(PathBuf::from_iter);
    let kind = || {
        prop::sample::select(vec![
            None,
            Some(FileKind::File),
            Some(FileKind::File),
            Some(FileKind::Link),
            Some(FileKind::Directory),
        ])
    };
    let crash = || prop::option::weighted(0.4, 0..25_u32);
    prop_oneof![
        8 => (path(), kind()).prop_map(|(path, kind)| Action::Agent(path, kind)),
        6 => (path(), kind()).prop_map(|(path, kind)| Action::Host(path, kind)),
        4 => (prop::sample::select(vec![Extent::Whole, Extent::HotPaths]), crash()).prop_map(|(extent, crash)| Action::Collect(extent, crash)),
        3 => crash().prop_map(Action::Start),
        2 => crash().prop_map(Action::Materialize),
        1 => prop::sample::select(vec![Action::Reboot, Action::LoseDisk]),
    ]
}

fn config() -> Config {
    let cases = if std::env::var_os("PROPTEST_CASES").is_some() { Config::default().cases } else { 100 };
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn no_version_of_any_file_is_lost(actions in vec(action(), 1..50)) {
        let mut world = World::new();
        actions.into_iter().chain([Action::Start(None), Action::Start(None)]).for_each(|action| world.act(action));
        let stored = world.stored();
        prop_assert_eq!(&stored, &world.on_disk());
        prop_assert_eq!(world.alive.iter().find(|text| !stored.values().flatten().any(|it| it == *text)), None);
        prop_assert_eq!(block_on(world.store.faults()).unwrap(), [""; 0]);
    }
}
