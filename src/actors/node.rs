//! What every actor has in common: its place in the tree, a pulse, and a way to die that can be waited for.
//!
//! This is the only file that knows ractor.

use std::{
    collections::BTreeMap,
    marker::PhantomData,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, ActorStatus, SupervisionEvent};
use tokio_util::task::AbortOnDropHandle;

use super::{Role, Seat};
use crate::protocol::Timestamp;

pub(super) type Id = u64;
/// An error ends the actor, and its parent hears of it.
pub(super) type Handled = Result<(), ActorProcessingErr>;

pub(super) trait Behavior: Send + 'static {
    type Message: Send + 'static;

    fn start(&mut self) -> impl Future<Output = Handled> + Send {
        async { Ok(()) }
    }

    fn handle(&mut self, message: Self::Message) -> impl Future<Output = Handled> + Send;

    /// Called once the child and all below it are gone. `failure` is `None` if it stopped by itself.
    fn child_ended(
        &mut self,
        _child: &Node,
        _failure: Option<String>,
    ) -> impl Future<Output = Handled> + Send {
        async { Ok(()) }
    }
}

/// What the test kit can make an actor do in its next handler.
#[cfg(feature = "testing")]
#[derive(Debug, Clone, Copy)]
pub(crate) enum Sabotage {
    Panic,
    Wedge,
}

enum Envelope<M> {
    Start,
    Message(M),
    #[cfg(feature = "testing")]
    Sabotage(Sabotage),
}

pub(super) struct Address<M>(ActorRef<Envelope<M>>);

impl<M> Clone for Address<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M: Send + 'static> Address<M> {
    /// Says whether the actor was alive. It may still die before it gets to the message.
    pub(super) fn send(&self, message: M) -> bool {
        self.0.send_message(Envelope::Message(message)).is_ok()
    }

    pub(super) fn id(&self) -> Id {
        self.0.get_id().pid()
    }

    /// Ends the actor after its current handler, without failure.
    pub(super) fn stop(&self) {
        self.0.stop(None);
    }

    /// Sends `message` at `time`, or in an hour if that is sooner, since the clock may be set meanwhile.
    pub(super) fn send_at(&self, time: Timestamp, message: M) -> Alarm {
        let (address, wait) = (self.clone(), time.since(Timestamp::now()).min(Duration::from_hours(1)));
        AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(wait).await;
            address.send(message);
        }))
    }
}

/// Dropping it cancels it.
pub(super) type Alarm = AbortOnDropHandle<()>;

/// The address of whichever actor has a role now.
pub(super) struct Post<M>(Mutex<Option<Address<M>>>);

impl<M> Default for Post<M> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<M: Send + 'static> Post<M> {
    pub(super) fn fill(&self, address: Address<M>) {
        *self.0.lock() = Some(address);
    }

    pub(super) fn is_alive(&self) -> bool {
        self.0.lock().as_ref().is_some_and(|address| address.0.get_status() < ActorStatus::Stopping)
    }

    pub(super) fn send(&self, message: M) -> bool {
        // Outside the lock: a refused message is dropped here, and its drop may send another.
        let address = self.0.lock().clone();
        address.is_some_and(|address| address.send(message))
    }
}

/// An actor as others see it. All of it can be read while the actor is stuck.
pub(crate) struct Node {
    pub(super) role: Role,
    pub(super) seat: Option<Arc<Seat>>,
    pub(super) restarts: u32,
    running: OnceLock<Running>,
    children: Mutex<BTreeMap<Id, Arc<Node>>>,
    /// Rises as each handler begins and ends, so it is odd while one runs.
    pulse: AtomicU64,
    last_pulse: AtomicU64,
    /// How many looks in a row have found the same handler running.
    stuck_for: AtomicU32,
    killed_for: OnceLock<&'static str>,
}

struct Running {
    cell: ActorCell,
    #[cfg(feature = "testing")]
    sabotage: Box<dyn Fn(Sabotage) + Send + Sync>,
}

impl Node {
    pub(super) fn new(role: Role, seat: Option<Arc<Seat>>, restarts: u32) -> Arc<Self> {
        Arc::new(Self {
            role,
            seat,
            restarts,
            running: OnceLock::new(),
            children: Mutex::default(),
            pulse: AtomicU64::new(0),
            last_pulse: AtomicU64::new(0),
            stuck_for: AtomicU32::new(0),
            killed_for: OnceLock::new(),
        })
    }

    /// Starts this node's actor, unnamed, so that runtimes can share a process.
    pub(super) async fn spawn<B: Behavior>(
        self: &Arc<Self>,
        parent: Option<&Self>,
        build: impl FnOnce(Address<B::Message>) -> B + Send + 'static,
    ) -> Result<Address<B::Message>, ActorProcessingErr> {
        let (shell, build) = (Shell { node: self.clone(), behavior: PhantomData }, Box::new(build));
        let (actor, _) = match parent.and_then(Self::cell) {
            Some(parent) => Actor::spawn_linked(None, shell, build, parent.clone()).await?,
            None => Actor::spawn(None, shell, build).await?,
        };
        if let Some(parent) = parent {
            parent.children.lock().insert(actor.get_id().pid(), self.clone());
        }
        // Only now, so that an actor which has done anything is one that can be waited for.
        let _ = actor.send_message(Envelope::Start);
        Ok(Address(actor))
    }

    pub(super) fn id(&self) -> Option<Id> {
        self.cell().map(|cell| cell.get_id().pid())
    }

    pub(super) fn children(&self) -> Vec<Arc<Self>> {
        self.children.lock().values().cloned().collect()
    }

    pub(crate) fn kill(&self, reason: &'static str) {
        self.killed_for.get_or_init(|| reason);
        self.cell().inspect(|cell| cell.kill());
    }

    /// Waits until the actor has ended, however that comes about.
    pub(super) async fn ended(&self) {
        if let Some(cell) = self.cell() {
            let _ = cell.wait(None).await;
        }
    }

    /// Kills the actor and all below it, and waits until none can act again.
    pub(super) async fn bury(self: &Arc<Self>) {
        let mut left = vec![self.clone()];
        while let Some(node) = left.pop() {
            node.kill("was killed");
            node.ended().await;
            left.extend(node.children());
        }
    }

    /// Takes the pulse, and returns for how many looks the same handler has been running.
    pub(super) fn look(&self) -> u32 {
        let pulse = self.pulse.load(Relaxed);
        let is_stuck = pulse % 2 == 1 && self.last_pulse.swap(pulse, Relaxed) == pulse;
        let looks = if is_stuck { self.stuck_for.load(Relaxed) + 1 } else { 0 };
        self.stuck_for.store(looks, Relaxed);
        looks
    }

    pub(super) fn is_stuck(&self) -> bool {
        self.stuck_for.load(Relaxed) > 0
    }

    #[cfg(feature = "testing")]
    pub(crate) fn sabotage(&self, sabotage: Sabotage) {
        self.running.get().inspect(|running| (running.sabotage)(sabotage));
    }

    fn cell(&self) -> Option<&ActorCell> {
        self.running.get().map(|running| &running.cell)
    }

    async fn beat(&self, handler: impl Future<Output = Handled>) -> Handled {
        self.pulse.fetch_add(1, Relaxed);
        let handled = handler.await;
        self.pulse.fetch_add(1, Relaxed);
        handled
    }
}

struct Shell<B> {
    node: Arc<Node>,
    behavior: PhantomData<fn() -> B>,
}

impl<B: Behavior> Actor for Shell<B> {
    type Msg = Envelope<B::Message>;
    type State = B;
    type Arguments = Box<dyn FnOnce(Address<B::Message>) -> B + Send>;

    async fn pre_start(
        &self,
        myself: ActorRef<Self::Msg>,
        build: Self::Arguments,
    ) -> Result<B, ActorProcessingErr> {
        self.node.running.get_or_init(|| Running {
            cell: myself.get_cell(),
            #[cfg(feature = "testing")]
            sabotage: Box::new({
                let myself = myself.clone();
                move |sabotage| drop(myself.send_message(Envelope::Sabotage(sabotage)))
            }),
        });
        Ok(build(Address(myself)))
    }

    async fn handle(&self, _: ActorRef<Self::Msg>, envelope: Self::Msg, behavior: &mut B) -> Handled {
        match envelope {
            // Boxed, or every actor would carry room for a future that runs once.
            Envelope::Start => self.node.beat(Box::pin(behavior.start())).await,
            Envelope::Message(message) => self.node.beat(behavior.handle(message)).await,
            #[cfg(feature = "testing")]
            Envelope::Sabotage(Sabotage::Panic) => {
                std::panic::resume_unwind(Box::new("the test kit made it panic"))
            }
            #[cfg(feature = "testing")]
            Envelope::Sabotage(Sabotage::Wedge) => self.node.beat(std::future::pending()).await,
        }
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<Self::Msg>,
        event: SupervisionEvent,
        behavior: &mut B,
    ) -> Handled {
        // A killed child's state comes with the event. It is dropped here, and its resources with it.
        let (cell, failure) = match event {
            SupervisionEvent::ActorFailed(cell, error) => (cell, Some(format!("failed: {error}"))),
            SupervisionEvent::ActorTerminated(cell, _state, reason) => (cell, reason),
            _ => return Ok(()),
        };
        let id = cell.get_id().pid();
        let Some(child) = self.node.children.lock().get(&id).cloned() else { return Ok(()) };
        let failure = failure.map(|reason| {
            format!("the {} actor {}", child.role, child.killed_for.get().copied().unwrap_or(&reason))
        });
        let handler = async {
            child.bury().await;
            self.node.children.lock().remove(&id);
            behavior.child_ended(&child, failure).await
        };
        self.node.beat(Box::pin(handler)).await
    }
}
