//! The pool actor: hands out slots, asks for them back, keeps the spares, and wakes sessions that are due.
//!
//! It knows only what sessions have reported, and they report again when it restarts.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::sync::OwnedSemaphorePermit;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Hub, Seat,
    hub::Phase,
    node::{Address, Alarm, Behavior, Handled, Id},
    session, upkeep,
};
use crate::{
    protocol::{SessionId, Timestamp},
    state::{
        Demand,
        slots::{Slots, Ticket},
    },
};

/// How soon a store that failed is tried again.
pub(super) const STORE_RETRY: Duration = Duration::from_secs(1);

pub(super) enum Message {
    Report(Address<session::Message>, Demand, Ticket),
    SlotFreed,
    SpareTaken,
    /// A session that has gone to sleep is due at this time.
    LookAt(Timestamp),
    Look,
}

/// The right to run one agent process. Dropping it gives it back.
pub(super) struct Slot {
    permit: Option<OwnedSemaphorePermit>,
    hub: Arc<Hub>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.permit.take();
        self.hub.pool.send(Message::SlotFreed);
    }
}

pub(super) struct Pool {
    hub: Arc<Hub>,
    myself: Address<Message>,
    slots: Slots<Id>,
    sessions: HashMap<Id, Address<session::Message>>,
    next_look: Option<(Timestamp, Alarm)>,
    has_looked: bool,
    upkeep: Option<AbortOnDropHandle<()>>,
}

impl Pool {
    pub(super) fn new(hub: Arc<Hub>, myself: Address<Message>) -> Self {
        Self {
            hub,
            myself,
            slots: Slots::new(),
            sessions: HashMap::new(),
            next_look: None,
            has_looked: false,
            upkeep: None,
        }
    }

    fn share_out(&mut self) {
        while self.slots.waiting() > 0
            && let Ok(permit) = self.hub.slots.clone().try_acquire_owned()
            && let Some(session) = self.slots.grant()
        {
            self.tell(session, session::Message::Slot(Slot { permit: Some(permit), hub: self.hub.clone() }));
        }
        for (session, is_wanted) in self.slots.changed_wishes() {
            self.tell(session, session::Message::SlotWanted(is_wanted));
        }
    }

    fn tell(&self, session: Id, message: session::Message) {
        self.sessions.get(&session).map(|session| session.send(message));
    }

    async fn wake_due(&mut self) {
        self.next_look = None;
        if self.hub.phase() != Phase::Serving {
            return;
        }
        let now = Timestamp::now();
        let due = match self.hub.store.due(now, !self.has_looked).await {
            Ok(due) => due,
            Err(error) => {
                tracing::error!("cannot find the sessions that are due: {error}");
                return self.look_at(now + STORE_RETRY);
            }
        };
        self.has_looked = true;
        for id in due.sessions {
            self.seat_to_wake(id).await.inspect(|seat| self.hub.wake(seat));
        }
        for id in due.addressed {
            self.seat_to_wake(id).await.inspect(|seat| self.hub.ring(seat));
        }
        if let Some(time) = due.next {
            self.look_at(time);
        }
    }

    /// Unless all are woken, a caller must hold the session or one above it.
    async fn seat_to_wake(&self, id: SessionId) -> Option<Arc<Seat>> {
        let is_held = |id: &SessionId| self.hub.settings.wake_all || self.hub.seats.get(id).is_some();
        // One that has no row is a child that was about to be created.
        let is_wanted = is_held(&id)
            || self
                .hub
                .store
                .info(&id)
                .await
                .is_ok_and(|info| info.is_none_or(|it| it.ancestors.iter().any(is_held)));
        is_wanted.then(|| self.hub.seat(id))
    }

    fn look_at(&mut self, time: Timestamp) {
        if self.next_look.as_ref().is_none_or(|(next, _)| time < *next) {
            self.next_look = Some((time, self.myself.send_at(time, Message::Look)));
        }
    }
}

impl Behavior for Pool {
    type Message = Message;

    async fn start(&mut self) -> Handled {
        self.wake_due().await;
        self.hub.fill_spares().await;
        self.upkeep = self
            .hub
            .settings
            .wake_all
            .then(|| AbortOnDropHandle::new(tokio::spawn(upkeep::run(self.hub.clone()))));
        Ok(())
    }

    async fn handle(&mut self, message: Message) -> Handled {
        match message {
            Message::Report(session, demand, ticket) => {
                self.slots.report(session.id(), demand, ticket);
                match demand {
                    Demand::Nothing => self.sessions.remove(&session.id()),
                    _ => self.sessions.insert(session.id(), session),
                };
            }
            Message::SlotFreed => {}
            Message::SpareTaken => self.hub.fill_spares().await,
            Message::LookAt(time) => self.look_at(time),
            Message::Look => self.wake_due().await,
        }
        self.share_out();
        Ok(())
    }
}
