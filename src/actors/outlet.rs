//! Where a process's output goes: to its session, or for a spare, to a holding place until it has one.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, broadcast};

use super::{node::Address, session};
use crate::{
    protocol::{
        frame::{Exit, Frame, Request},
        redact::Redactor,
    },
    store::Feed,
    tools::McpSession,
};

/// More than a spare says as it starts. One that says more is not used.
const MAX_HELD_FRAMES: usize = 64;

#[derive(Clone)]
pub(super) struct Listener {
    pub session: Address<session::Message>,
    pub epoch: u64,
    pub feed: Arc<Feed>,
    pub redactor: Arc<Redactor>,
}

pub(super) struct Outlet {
    destination: Mutex<Destination>,
    /// Answers a spare's handshake. It outlasts the adoption, in case an answer is on its way.
    greeter: Option<McpSession>,
}

enum Destination {
    Session(Listener),
    Held(Vec<Frame>),
    /// A spare that is of no use.
    Nowhere,
}

impl Outlet {
    pub(super) fn to(listener: Listener) -> Self {
        Self { destination: Mutex::new(Destination::Session(listener)), greeter: None }
    }

    pub(super) fn holding(greeter: McpSession) -> Self {
        Self { destination: Mutex::new(Destination::Held(Vec::new())), greeter: Some(greeter) }
    }

    /// Gives a spare's output so far, and all to come, to a session. Says whether the spare is usable.
    pub(super) fn adopt(&self, listener: Listener) -> bool {
        let mut destination = self.destination.lock();
        let Destination::Held(frames) = &mut *destination else { return false };
        listener.session.send(session::Message::Frames(listener.epoch, std::mem::take(frames), None));
        *destination = Destination::Session(listener);
        true
    }

    pub(super) fn frames(&self, frames: Vec<Frame>, credit: Option<OwnedSemaphorePermit>) {
        let mut destination = self.destination.lock();
        match (&mut *destination, &self.greeter) {
            (Destination::Session(to), _) => {
                _ = to.session.send(session::Message::Frames(to.epoch, frames, credit))
            }
            (Destination::Held(held), Some(greeter)) if held.len() + frames.len() <= MAX_HELD_FRAMES => {
                for frame in frames {
                    match frame {
                        Frame::Request(Request::Mcp(message)) => greeter.receive(&message, None),
                        other => held.push(other),
                    }
                }
            }
            _ => *destination = Destination::Nowhere,
        }
    }

    pub(super) fn exit(&self, exit: Exit) {
        if let Destination::Session(to) =
            std::mem::replace(&mut *self.destination.lock(), Destination::Nowhere)
        {
            to.session.send(session::Message::Exited(to.epoch, exit));
        }
    }

    /// Where to send the agent's own lines and how to mask them, if anyone wants them.
    pub(super) fn raw(&self) -> Option<(broadcast::Sender<Arc<str>>, Arc<Redactor>)> {
        let Destination::Session(to) = &*self.destination.lock() else { return None };
        Some((to.feed.raw()?, to.redactor.clone()))
    }
}
