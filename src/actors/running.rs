//! The owner of one agent process. Dropping it ends the process.

use std::sync::{Arc, OnceLock};

use tokio::sync::mpsc;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    Profile,
    outlet::{Listener, Outlet},
    pump::Pump,
};
use crate::{machine::Workspace, protocol::frame::Command, state::Start, tools::McpSession};

/// Room for every steer that a turn can hold and an answer to every request that can be open.
const MAX_UNWRITTEN_COMMANDS: usize = 4_096;

pub(super) struct Running {
    pub start: Start,
    /// Dropping it closes the agent's input, once all before has been written.
    commands: Option<mpsc::Sender<Box<Command>>>,
    pump: Arc<Pump>,
    task: AbortOnDropHandle<()>,
}

impl Running {
    /// With no listener, it is a spare.
    pub(super) fn start(
        agent: Arc<Profile>,
        workspace: Workspace,
        start: Start,
        listener: Option<Listener>,
    ) -> Self {
        let (commands, to_write) = mpsc::channel(MAX_UNWRITTEN_COMMANDS);
        let is_spare = listener.is_none();
        let outlet = listener.map(Outlet::to).unwrap_or_else(|| {
            let commands = commands.downgrade();
            let reply =
                move |reply| _ = commands.upgrade().map(|it| it.try_send(Box::new(Command::Mcp(reply))));
            Outlet::holding(McpSession::start(agent.toolbox.clone(), agent.harness.mcp_dialect(), reply))
        });
        let kill = CancellationToken::new();
        let pump = Arc::new(Pump { agent, workspace, outlet, kill, instructions: OnceLock::new() });
        let task = AbortOnDropHandle::new(tokio::spawn(pump.clone().run(start.clone(), is_spare, to_write)));
        Self { start, commands: Some(commands), pump, task }
    }

    /// Makes a spare a session's. Says whether it is still alive and as a new process would be.
    pub(super) async fn adopt(&self, listener: Listener) -> bool {
        let pump = self.pump.clone();
        let is_current = tokio::task::spawn_blocking(move || {
            pump.workspace.place.claim()?;
            let now = pump.project_instructions()?;
            std::io::Result::Ok(pump.instructions.get().is_none_or(|then| *then == now))
        });
        matches!(is_current.await, Ok(Ok(true))) && self.pump.outlet.adopt(listener)
    }

    pub(super) fn write(&self, command: Command) {
        // An agent that has stopped reading is of no more use.
        if let Some(Err(mpsc::error::TrySendError::Full(_))) =
            self.commands.as_ref().map(|it| it.try_send(command.into()))
        {
            self.kill();
        }
    }

    pub(super) fn close(&mut self) {
        self.commands = None;
    }

    pub(super) fn kill(&self) {
        self.pump.kill.cancel();
    }

    /// Waits until the process and all that it started are gone.
    pub(super) async fn ended(self) {
        let _ = self.task.await;
    }
}
