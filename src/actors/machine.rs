//! The machine actor: owns the agent's process, so that its death, however it comes, ends that process.

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    Hub, Profile, Seat,
    node::{Address, Behavior, Handled},
    pump::Pump,
    session,
};
use crate::protocol::frame::Command;

/// Room for every steer that a turn can hold and an answer to every request that can be open.
const MAX_UNWRITTEN_COMMANDS: usize = 4_096;

pub(super) struct Message {
    pub epoch: u64,
    pub order: Order,
}

pub(super) enum Order {
    Start { agent: Arc<Profile>, resume: Option<String>, session: Address<session::Message> },
    Write(Command),
    Close,
    Kill,
}

pub(super) struct Machine {
    hub: Arc<Hub>,
    seat: Arc<Seat>,
    running: Option<Running>,
}

struct Running {
    epoch: u64,
    /// Dropping it closes the agent's input, once all before has been written.
    commands: Option<mpsc::Sender<Box<Command>>>,
    kill: CancellationToken,
    _pump: AbortOnDropHandle<()>,
}

impl Machine {
    pub(super) fn new(hub: Arc<Hub>, seat: Arc<Seat>) -> Self {
        Self { hub, seat, running: None }
    }
}

impl Behavior for Machine {
    type Message = Message;

    async fn handle(&mut self, Message { epoch, order }: Message) -> Handled {
        match (order, self.running.as_mut().filter(|running| running.epoch == epoch)) {
            (Order::Start { agent, resume, session }, _) => {
                let ((commands, to_write), kill) =
                    (mpsc::channel(MAX_UNWRITTEN_COMMANDS), CancellationToken::new());
                let pump = Pump {
                    workspace: Arc::new(self.hub.workspace(self.seat.id(), &agent)),
                    feed: self.seat.log.feed.clone(),
                    redactor: self.hub.redactor.clone(),
                    kill: kill.clone(),
                    agent,
                    session,
                    epoch,
                };
                let pump = AbortOnDropHandle::new(tokio::spawn(pump.run(resume, to_write)));
                self.running = Some(Running { epoch, commands: Some(commands), kill, _pump: pump });
            }
            (Order::Write(command), Some(Running { commands: Some(commands), kill, .. })) => {
                // An agent that has stopped reading is of no more use.
                if let Err(mpsc::error::TrySendError::Full(_)) = commands.try_send(Box::new(command)) {
                    kill.cancel();
                }
            }
            (Order::Close, Some(running)) => running.commands = None,
            (Order::Kill, Some(running)) => running.kill.cancel(),
            _ => {}
        }
        Ok(())
    }
}
