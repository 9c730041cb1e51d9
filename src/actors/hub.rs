//! What all of a runtime's actors share, and the one way in for its handles.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, Semaphore, watch},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use super::{
    Letter, Profile, Seat, journal,
    metrics::Metrics,
    node::{Node, Post},
    pool, root,
    seat::Seats,
    session,
    spares::Spares,
};
use crate::{
    machine::Workspace,
    orchestration::Link,
    protocol::{Error, Result, SessionId, Timestamp},
    state::{Command, Input, Kin, Receipt, slots::Ticket},
    store::{SessionQuery, Store},
    tools::Toolbox,
};

/// How long a command may take. Even a wedged actor is replaced well within this.
const COMMAND_TIMEOUT: Duration = Duration::from_mins(1);
/// How long killed agents get to be gone, and their sessions to store that.
const HALT_TIMEOUT: Duration = Duration::from_secs(5);
const DEFAULT_AGENT: &str = "default";

#[derive(Debug, Clone)]
pub(crate) struct HubSettings {
    /// Canonical, once the runtime has started.
    pub data_dir: PathBuf,
    pub max_active: usize,
    pub drain_timeout: Duration,
    pub handler_timeout: Duration,
    pub retention: Option<Duration>,
    /// If not, only sessions that a caller holds are woken when they are due, and no upkeep is done.
    pub wake_all: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Serving,
    Draining,
    Halting,
    Closed,
}

pub(crate) struct Hub {
    pub settings: HubSettings,
    pub store: Arc<dyn Store>,
    /// Wakes those who read the log of all sessions.
    pub stored: Notify,
    pub closed: CancellationToken,
    /// For outside MCP clients, once one has come.
    pub outside_tools: OnceLock<Arc<Toolbox>>,
    pub link: Link,
    pub(super) metrics: Metrics,
    pub(super) started_at: Timestamp,
    agents: BTreeMap<String, Arc<Profile>>,
    pub(super) seats: Arc<Seats>,
    /// Here and not in the pool, so that the limit holds while the pool restarts.
    pub(super) slots: Arc<Semaphore>,
    pub(super) spares: Spares,
    pub(super) root: Post<root::Message>,
    pub(super) journal: Post<journal::Message>,
    pub(super) pool: Post<pool::Message>,
    pub(super) tree: Mutex<Option<Arc<Node>>>,
    /// How many sessions have actors.
    pub(super) awake: watch::Sender<usize>,
    phase: Mutex<Phase>,
    tickets: AtomicU64,
}

impl Hub {
    pub(crate) fn new(
        settings: HubSettings,
        store: Arc<dyn Store>,
        agents: Vec<Profile>,
        link: Link,
    ) -> Self {
        Self {
            link,
            outside_tools: OnceLock::new(),
            store,
            stored: Notify::new(),
            closed: CancellationToken::new(),
            metrics: Metrics::new(),
            started_at: Timestamp::now(),
            spares: Spares::default(),
            agents: agents.into_iter().map(|agent| (agent.name.clone(), Arc::new(agent))).collect(),
            seats: Arc::default(),
            slots: Arc::new(Semaphore::new(settings.max_active.min(Semaphore::MAX_PERMITS))),
            root: Post::default(),
            journal: Post::default(),
            pool: Post::default(),
            tree: Mutex::default(),
            awake: watch::Sender::new(0),
            phase: Mutex::new(Phase::Serving),
            tickets: AtomicU64::new(0),
            settings,
        }
    }

    pub(crate) fn seat(&self, id: SessionId) -> Arc<Seat> {
        let seat = self.seats.get_or_make(id, &self.store);
        if self.is_closed() {
            seat.log.feed.close();
        }
        seat
    }

    /// The agent of that name; with no name, the only one or the default.
    pub(crate) fn agent(&self, name: Option<&str>) -> Result<&Arc<Profile>> {
        let known = || self.agents.keys().cloned().collect();
        let only = self.agents.values().next().filter(|_| self.agents.len() == 1);
        match name {
            Some(name) => {
                self.agents.get(name).ok_or_else(|| Error::UnknownAgent { name: name.into(), known: known() })
            }
            None => {
                only.or(self.agents.get(DEFAULT_AGENT)).ok_or_else(|| Error::AgentRequired { known: known() })
            }
        }
    }

    /// Posts a command, wakes its session, and returns the answer once what it rests on is stored.
    pub(crate) async fn submit(&self, seat: &Arc<Seat>, letter: Letter) -> Result<Receipt> {
        let covers_descendants = matches!(letter.command, Command::Cancel | Command::Kin(Kin::Cancel));
        let receipt = self.post(seat, letter).await?;
        if covers_descendants {
            Box::pin(self.reach_descendants(seat.id())).await?;
        }
        Ok(receipt)
    }

    /// Returns once all below a session have read their inboxes, so that nothing sent to them later is overtaken.
    async fn reach_descendants(&self, id: &SessionId) -> Result<()> {
        let mut left = self.children(id).await?;
        while let Some(child) = left.pop() {
            child.mailbox.ring();
            match self.post(&child, Letter::of(Command::Kin(Kin::Peek))).await {
                Ok(_) | Err(Error::UnknownSession(_)) => left.extend(self.children(child.id()).await?),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn children(&self, id: &SessionId) -> Result<Vec<Arc<Seat>>> {
        let query =
            SessionQuery { parent: Some(id.to_string()), limit: usize::MAX, ..SessionQuery::default() };
        Ok(self.store.sessions(query).await?.into_iter().map(|child| self.seat(child.id)).collect())
    }

    async fn post(&self, seat: &Arc<Seat>, letter: Letter) -> Result<Receipt> {
        // A turn that drains may still need an approval or an interrupt.
        if self.phase() > Phase::Serving && matches!(letter.command, Command::Send { .. } | Command::Found(_))
        {
            return Err(Error::ShutDown);
        }
        let answered = timeout(COMMAND_TIMEOUT, async {
            let answer = seat.mailbox.post(letter).await;
            if self.is_closed() {
                seat.mailbox.refuse_all(&Error::ShutDown);
            }
            self.wake(seat);
            answer.await.unwrap_or(Err(Error::ShutDown))
        });
        answered.await.unwrap_or_else(|_| Err(Error::Unresponsive(seat.id().clone())))
    }

    pub(crate) fn wake(&self, seat: &Arc<Seat>) {
        if !seat.session.send(session::Message::Mail) {
            self.root.send(root::Message::Wake(seat.clone()));
        }
    }

    /// Has a session read its inbox.
    pub(super) fn ring(&self, seat: &Arc<Seat>) {
        seat.mailbox.ring();
        self.wake(seat);
    }

    /// Erases a session and all below it, and returns once they are gone. After a crash their inboxes finish this.
    pub(crate) async fn erase(&self, seat: &Arc<Seat>, letter: Letter) -> Result<()> {
        self.submit(seat, letter).await?;
        for child in self.children(seat.id()).await? {
            let letter = Letter::of(Command::Erase { if_idle_since: None });
            Box::pin(self.erase(&child, letter)).await?;
        }
        self.sweep().await
    }

    /// Lets running turns finish, then stops the rest so that they go on at the next start.
    pub(crate) async fn drain(&self) {
        let stages = [(Phase::Draining, self.settings.drain_timeout), (Phase::Halting, HALT_TIMEOUT)];
        for (phase, limit) in stages {
            self.enter(phase);
            self.tell_sessions(|| session::Message::Phase);
            let _ = timeout(HALT_TIMEOUT, self.dismiss_spares()).await;
            let _ = timeout(limit, self.awake.subscribe().wait_for(|awake| *awake == 0)).await;
        }
    }

    /// Ends everything at once, as the death of the host would. This blocks for at most one commit.
    pub(crate) fn close(&self) {
        self.enter(Phase::Closed);
        drop(self.dismiss_spares());
        self.tree.lock().take().inspect(|root| root.kill("was shut down"));
        for seat in self.seats.all() {
            seat.mailbox.refuse_all(&Error::ShutDown);
            seat.log.feed.close();
        }
        self.store.close();
        self.stored.notify_waiters();
        self.closed.cancel();
    }

    pub(crate) fn is_serving(&self) -> bool {
        self.phase() == Phase::Serving
    }

    pub(crate) fn is_awake(&self, id: &SessionId) -> bool {
        self.seats.get(id).is_some_and(|seat| seat.session.is_alive())
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.phase() == Phase::Closed
    }

    pub(crate) fn agents(&self) -> impl Iterator<Item = &Arc<Profile>> {
        self.agents.values()
    }

    pub(super) fn phase(&self) -> Phase {
        *self.phase.lock()
    }

    /// What the phase means for a session.
    pub(super) fn phase_input(&self) -> Option<Input> {
        match self.phase() {
            Phase::Serving => None,
            Phase::Draining => Some(Input::Drain),
            Phase::Halting | Phase::Closed => Some(Input::Halt),
        }
    }

    pub(super) fn tell_sessions(&self, message: impl Fn() -> session::Message) {
        for seat in self.seats.all() {
            seat.session.send(message());
        }
    }

    pub(super) fn ticket(&self) -> Ticket {
        self.tickets.fetch_add(1, Relaxed)
    }

    pub(crate) fn workspace(&self, place: &str, agent: &Profile) -> Workspace {
        agent.workspace(&self.settings.data_dir, place)
    }

    fn enter(&self, next: Phase) {
        let mut phase = self.phase.lock();
        *phase = next.max(*phase);
    }
}
