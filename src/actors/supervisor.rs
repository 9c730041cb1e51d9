//! A session's supervisor: arms its deadlines and restarts its children. It does nothing else.
//!
//! The children start in the order session, bridge, machine, and restart rest-for-one: a failure takes
//! down those after it. Deadlines are armed here so that they fire even while the session is stuck.

use std::{sync::Arc, time::Duration};

use super::{
    Hub, Role, Seat,
    bridge::{self, Bridge},
    machine::Machine,
    node::{Address, Alarm, Behavior, Handled, Node},
    session::{self, Session, Siblings},
};
use crate::{
    protocol::{Deadline, Error, Timestamp},
    state::Recovery,
};

const CHILDREN: [Role; 3] = [Role::Session, Role::Bridge, Role::Machine];
/// How long a session rests if it cannot even record that it has given up.
const REST: Duration = Duration::from_secs(5);

/// The session's deadline may be due, or has moved closer.
pub(super) struct Look;

pub(super) struct Supervisor {
    hub: Arc<Hub>,
    seat: Arc<Seat>,
    node: Arc<Node>,
    myself: Address<Look>,
    first_recovery: Recovery,
    /// In the order of [`CHILDREN`].
    children: Vec<Arc<Node>>,
    bridge: Option<Address<bridge::Message>>,
    /// The deadline that the session was last told of, and when.
    told: Option<(Deadline, Timestamp)>,
    alarm: Option<Alarm>,
}

impl Supervisor {
    pub(super) fn new(
        hub: Arc<Hub>,
        seat: Arc<Seat>,
        node: Arc<Node>,
        myself: Address<Look>,
        recovery: Recovery,
    ) -> Self {
        let children = Vec::new();
        Self {
            hub,
            seat,
            node,
            myself,
            first_recovery: recovery,
            children,
            bridge: None,
            told: None,
            alarm: None,
        }
    }

    /// Replaces the child at `first` and those after it.
    async fn start_children(&mut self, first: usize, recovery: Recovery) -> Handled {
        let old = self.children.split_off(first);
        for child in old.iter().rev() {
            child.bury().await;
        }
        let lost = match &recovery {
            Recovery::Crash(reason) if first > 0 => Some(reason.clone()),
            _ => None,
        };
        for (nth, &role) in CHILDREN[first..].iter().enumerate() {
            let restarts = old.get(nth).map_or(0, |child| child.restarts + 1);
            self.hub.metrics.count_start(role, restarts);
            let child = Node::new(role, Some(self.seat.clone()), restarts);
            self.children.push(child.clone());
            let (hub, seat, parent) = (self.hub.clone(), self.seat.clone(), Some(&*self.node));
            match role {
                Role::Session => {
                    *seat.gauge.lock() = Default::default();
                    let (supervisor, recovery) = (self.myself.clone(), recovery.clone());
                    child
                        .spawn(parent, |myself| Session::new(hub, seat, myself, supervisor, recovery))
                        .await?;
                }
                Role::Bridge => self.bridge = Some(child.spawn(parent, |_| Bridge::new(hub)).await?),
                _ => {
                    let machine = child.spawn(parent, |_| Machine::new(hub)).await?;
                    let siblings = self.bridge.clone().map(|bridge| Siblings { bridge, machine });
                    self.seat.session.send(session::Message::Siblings(siblings, lost.clone()));
                }
            }
        }
        Ok(())
    }

    async fn look(&mut self) -> Handled {
        let now = Timestamp::now();
        let overdue = {
            let mut gauge = self.seat.gauge.lock();
            gauge.next_look = gauge.deadline.map(|deadline| {
                if deadline.at > now {
                    return deadline.at;
                }
                self.told.take_if(|(told, _)| *told != deadline);
                let (_, told_at) = self.told.get_or_insert_with(|| {
                    self.seat.session.send(session::Message::Tick);
                    (deadline, now)
                });
                *told_at + gauge.kill_grace
            });
            self.alarm = gauge.next_look.map(|time| self.myself.send_at(time, Look));
            gauge.deadline.filter(|_| gauge.next_look <= Some(now))
        };
        let Some(Deadline { kind, .. }) = overdue else { return Ok(()) };
        match self.seat.note_failure(format!("the session did not act on its {kind} deadline")) {
            Some(Recovery::Crash(_)) => self.recover(0, Some(Recovery::Overdue(kind))).await,
            other => self.recover(0, other).await,
        }
    }

    async fn recover(&mut self, failed: usize, recovery: Option<Recovery>) -> Handled {
        match recovery {
            Some(recovery @ Recovery::Crash(_)) => self.start_children(failed, recovery).await,
            Some(recovery) => self.start_children(0, recovery).await,
            None => {
                for child in self.children.drain(..).rev() {
                    child.bury().await;
                }
                abandon(&self.seat);
                self.myself.stop();
                Ok(())
            }
        }
    }
}

/// Leaves a session that cannot run as the store has it, to be tried again later.
pub(super) fn abandon(seat: &Seat) {
    seat.mailbox.refuse_all(&Error::Unresponsive(seat.id().clone()));
    seat.gauge.lock().wake_at = Some(Timestamp::now() + REST);
}

impl Behavior for Supervisor {
    type Message = Look;

    async fn start(&mut self) -> Handled {
        self.start_children(0, self.first_recovery.clone()).await
    }

    async fn handle(&mut self, Look: Look) -> Handled {
        self.look().await
    }

    async fn child_ended(&mut self, child: &Node, failure: Option<String>) -> Handled {
        // One that is not listed was ended here, on purpose.
        let Some(place) = self.children.iter().position(|known| known.id() == child.id()) else {
            return Ok(());
        };
        match failure {
            Some(reason) => self.recover(place, self.seat.note_failure(reason)).await,
            None => {
                self.myself.stop();
                Ok(())
            }
        }
    }
}
