//! The machine actor: owns the agent's process, so that its death, however it comes, ends that process.

use std::sync::Arc;

use super::{
    Hub, Profile,
    node::{Behavior, Handled},
    outlet::Listener,
    running::Running,
};
use crate::{protocol::frame::Command, state::Start};

pub(super) struct Message {
    pub epoch: u64,
    pub order: Order,
}

pub(super) enum Order {
    Start(Box<Opening>),
    Write(Command),
    Close,
    Kill,
}

pub(super) struct Opening {
    pub agent: Arc<Profile>,
    pub start: Start,
    pub listener: Listener,
    pub spare: Option<Running>,
}

pub(super) struct Machine {
    hub: Arc<Hub>,
    /// The process of this epoch.
    running: Option<(u64, Running)>,
}

impl Machine {
    pub(super) fn new(hub: Arc<Hub>) -> Self {
        Self { hub, running: None }
    }

    async fn open(&self, Opening { agent, start, listener, spare }: Opening) -> Running {
        match spare {
            Some(spare) if spare.start == start && spare.adopt(listener.clone()).await => spare,
            _ => {
                Running::start(agent.clone(), self.hub.workspace(&start.place, &agent), start, Some(listener))
            }
        }
    }
}

impl Behavior for Machine {
    type Message = Message;

    async fn handle(&mut self, Message { epoch, order }: Message) -> Handled {
        match (order, self.running.as_mut().filter(|(running, _)| *running == epoch)) {
            (Order::Start(opening), _) => self.running = Some((epoch, Box::pin(self.open(*opening)).await)),
            (Order::Write(command), Some((_, running))) => running.write(command),
            (Order::Close, Some((_, running))) => running.close(),
            (Order::Kill, Some((_, running))) => running.kill(),
            (_, None) => {}
        }
        Ok(())
    }
}
