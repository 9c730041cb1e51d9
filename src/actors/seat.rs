//! What a session has in memory besides its actors. It lasts while they or a caller's handle do.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use super::{mailbox::Mailbox, node::Post, session};
use crate::{
    machine::sync::Memos,
    protocol::{Deadline, SessionId, Status, Timestamp},
    state::Recovery,
    store::{Log, Store},
};

const MAX_FAILURES: usize = 5;
const FAILURE_WINDOW: Duration = Duration::from_mins(1);

pub(crate) struct Seat {
    pub log: Log,
    pub(super) mailbox: Mailbox,
    pub(super) session: Post<session::Message>,
    pub(super) gauge: Mutex<Gauge>,
    /// `None` while a sync is owed. Then what the last one left only on the disk, or why it failed.
    pub(super) synced: watch::Sender<Option<Result<Vec<String>, String>>>,
    pub(super) memos: Mutex<Option<Memos>>,
    /// Callers take turns to edit its files.
    pub(super) editing: tokio::sync::Mutex<()>,
    failures: Mutex<VecDeque<Instant>>,
    registry: Weak<Seats>,
}

/// What the session actor last said of itself, for its supervisor and for the tree.
#[derive(Default)]
pub(super) struct Gauge {
    pub status: Status,
    pub queued: usize,
    pub deadline: Option<Deadline>,
    pub kill_grace: Duration,
    /// When the supervisor will next look at `deadline`.
    pub next_look: Option<Timestamp>,
    /// When to wake the session again, once it has gone to sleep.
    pub wake_at: Option<Timestamp>,
}

impl Seat {
    pub(crate) fn id(&self) -> &SessionId {
        &self.log.session
    }

    /// Counts an actor's failure, and says how to recover from it; `None` if recovery itself is failing.
    pub(super) fn note_failure(&self, reason: String) -> Option<Recovery> {
        tracing::warn!(session = %self.id(), "{reason}");
        let mut failures = self.failures.lock();
        failures.retain(|at| at.elapsed() < FAILURE_WINDOW);
        failures.push_back(Instant::now());
        match failures.len() {
            ..MAX_FAILURES => Some(Recovery::Crash(reason)),
            MAX_FAILURES => Some(Recovery::GiveUp(reason)),
            _ => None,
        }
    }

    pub(super) fn forget_failures(&self) {
        self.failures.lock().clear();
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let Some(registry) = self.registry.upgrade() else { return };
        let mut seats = registry.0.lock();
        // A new seat may have taken the id already.
        if seats.get(self.id()).is_some_and(|seat| seat.strong_count() == 0) {
            seats.remove(self.id());
        }
    }
}

#[derive(Default)]
pub(super) struct Seats(Mutex<HashMap<SessionId, Weak<Seat>>>);

impl Seats {
    pub(super) fn get(&self, id: &SessionId) -> Option<Arc<Seat>> {
        self.0.lock().get(id)?.upgrade()
    }

    pub(super) fn get_or_make(self: &Arc<Self>, id: SessionId, store: &Arc<dyn Store>) -> Arc<Seat> {
        let mut seats = self.0.lock();
        seats.get(&id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let seat = Arc::new(Seat {
                log: Log { session: id.clone(), feed: Arc::default(), store: store.clone() },
                mailbox: Mailbox::default(),
                session: Post::default(),
                gauge: Mutex::default(),
                synced: watch::Sender::new(Some(Ok(Vec::new()))),
                memos: Mutex::default(),
                editing: Default::default(),
                failures: Mutex::default(),
                registry: Arc::downgrade(self),
            });
            seats.insert(id, Arc::downgrade(&seat));
            seat
        })
    }

    pub(super) fn all(&self) -> Vec<Arc<Seat>> {
        self.0.lock().values().filter_map(Weak::upgrade).collect()
    }
}
