//! The runtime actor: parent of the journal, the pool and every session's supervisor.

use std::{collections::HashSet, sync::Arc};

use super::{
    Hub, Role, Seat,
    journal::Journal,
    node::{Address, Behavior, Handled, Node},
    pool::{self, Pool},
    session,
    supervisor::{self, Supervisor},
};
use crate::{protocol::SessionId, state::Recovery};

pub(super) enum Message {
    Wake(Arc<Seat>),
}

pub(super) struct Root {
    hub: Arc<Hub>,
    node: Arc<Node>,
    myself: Address<Message>,
    /// One supervisor to a session is what gives a session one owner.
    awake: HashSet<SessionId>,
}

impl Root {
    pub(super) fn new(hub: Arc<Hub>, node: Arc<Node>, myself: Address<Message>) -> Self {
        Self { hub, node, myself, awake: HashSet::new() }
    }

    async fn start_service(&self, role: Role, restarts: u32) -> Handled {
        self.hub.metrics.count_start(role, restarts);
        let (node, hub) = (Node::new(role, None, restarts), self.hub.clone());
        if role == Role::Journal {
            self.hub.journal.fill(node.spawn(Some(&self.node), |myself| Journal::new(hub, myself)).await?);
        } else {
            self.hub.pool.fill(node.spawn(Some(&self.node), |myself| Pool::new(hub, myself)).await?);
        }
        // What sessions sent to the one before is lost.
        self.hub.tell_sessions(|| session::Message::Repeat(role));
        Ok(())
    }

    async fn wake(&mut self, seat: Arc<Seat>, recovery: Recovery, restarts: u32) -> Handled {
        if self.awake.insert(seat.id().clone()) {
            self.hub.metrics.count_start(Role::Supervisor, restarts);
            let node = Node::new(Role::Supervisor, Some(seat.clone()), restarts);
            let (hub, own) = (self.hub.clone(), node.clone());
            node.spawn(Some(&self.node), |myself| Supervisor::new(hub, seat, own, myself, recovery)).await?;
        }
        self.count_awake();
        Ok(())
    }

    async fn supervisor_ended(&mut self, seat: Arc<Seat>, failure: Option<String>, restarts: u32) -> Handled {
        self.awake.remove(seat.id());
        if let Some(reason) = failure {
            match seat.note_failure(reason) {
                Some(recovery) => return self.wake(seat, recovery, restarts + 1).await,
                None => supervisor::abandon(&seat),
            }
        }
        seat.forget_failures();
        // Mail that came as the session fell asleep woke nobody.
        if !seat.mailbox.is_empty() {
            return self.wake(seat, Recovery::Wake, 0).await;
        }
        if let Some(time) = seat.gauge.lock().wake_at.take() {
            self.hub.pool.send(pool::Message::LookAt(time));
        }
        self.count_awake();
        Ok(())
    }

    fn count_awake(&self) {
        self.hub.awake.send_replace(self.awake.len());
    }
}

impl Behavior for Root {
    type Message = Message;

    async fn start(&mut self) -> Handled {
        // Before the seats are read, so that no mail falls between the two.
        self.hub.root.fill(self.myself.clone());
        self.start_service(Role::Journal, 0).await?;
        self.start_service(Role::Pool, 0).await?;
        self.hub.metrics.count_start(Role::Runtime, self.node.restarts);
        let is_restart = self.node.restarts > 0;
        let recovery =
            if is_restart { Recovery::Crash("the runtime actor failed".into()) } else { Recovery::Wake };
        for seat in self.hub.seats.all() {
            if is_restart || !seat.mailbox.is_empty() {
                self.wake(seat, recovery.clone(), 0).await?;
            }
        }
        self.count_awake();
        Ok(())
    }

    async fn handle(&mut self, Message::Wake(seat): Message) -> Handled {
        self.wake(seat, Recovery::Wake, 0).await
    }

    async fn child_ended(&mut self, child: &Node, failure: Option<String>) -> Handled {
        if let Some(seat) = &child.seat {
            return self.supervisor_ended(seat.clone(), failure, child.restarts).await;
        }
        tracing::warn!("{}", failure.unwrap_or_default());
        self.start_service(child.role, child.restarts + 1).await
    }
}
