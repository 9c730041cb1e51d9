//! The bridge actor: answers what the agent asks of the host, for the turn that is armed and no other.

use std::sync::Arc;

use tokio::task::{JoinSet, spawn_blocking};
use tokio_util::sync::DropGuard;

use super::{
    Hub, Profile, machine,
    node::{Address, Behavior, Handled},
};
use crate::{
    machine::Workspace,
    protocol::{
        frame::{Call, CallResult, Command, Permission, Request, Verdict},
        policy::{Reach, Ruling},
    },
    tools::{ArmedTurn, McpSession},
};

pub(super) enum Message {
    Arm(ArmedTurn),
    Disarm,
    Serve(Box<Request>, Asker),
    /// Run a call that was approved while it was held.
    Run(Box<Call>, Arc<Profile>),
    ListTools(Asker),
}

/// The process that a request came from.
#[derive(Clone)]
pub(super) struct Asker {
    pub agent: Arc<Profile>,
    pub machine: Address<machine::Message>,
    pub epoch: u64,
    pub place: String,
}

impl Asker {
    fn answer(&self, command: Command) {
        self.machine.send(machine::Message { epoch: self.epoch, order: machine::Order::Write(command) });
    }
}

pub(super) struct Bridge {
    hub: Arc<Hub>,
    /// Dropping the guard cancels the turn's calls.
    armed: Option<(Arc<ArmedTurn>, DropGuard)>,
    /// The server for the process of this epoch.
    mcp: Option<(u64, McpSession)>,
    /// Rulings on the agent's own tools, and approved calls.
    tasks: JoinSet<()>,
}

impl Bridge {
    pub(super) fn new(hub: Arc<Hub>) -> Self {
        Self { hub, armed: None, mcp: None, tasks: JoinSet::new() }
    }

    fn turn(&self) -> Option<Arc<ArmedTurn>> {
        self.armed.as_ref().map(|(turn, _)| turn.clone())
    }

    fn server(&mut self, asker: Asker) -> &McpSession {
        self.mcp.take_if(|(epoch, _)| *epoch != asker.epoch);
        let (_, server) = self.mcp.get_or_insert_with(|| {
            let (toolbox, dialect) = (asker.agent.toolbox.clone(), asker.agent.harness.mcp_dialect());
            (asker.epoch, McpSession::start(toolbox, dialect, move |reply| asker.answer(Command::Mcp(reply))))
        });
        server
    }

    fn serve_permission(&mut self, permission: Permission, asker: Asker) {
        let turn = self.turn();
        let workspace = self.hub.workspace(&asker.place, &asker.agent);
        self.tasks.spawn(async move {
            let call_id = permission.call.id.clone();
            let verdict = match &turn {
                Some(turn) => {
                    turn.ended.run_until_cancelled(rule(permission, turn, &asker.agent, workspace)).await
                }
                None => None,
            };
            let verdict =
                verdict.unwrap_or_else(|| Err("The call was not run, because no turn is running.".into()));
            asker.answer(Command::Permit { call_id, verdict });
        });
    }
}

/// Applies the policy to one of the agent's own tools.
async fn rule(permission: Permission, turn: &ArmedTurn, agent: &Profile, workspace: Workspace) -> Verdict {
    let (call, command) = (permission.call.clone(), permission.command.clone());
    let reach = spawn_blocking(move || workspace.reach(&permission)).await.unwrap_or(Reach::Protected);
    match agent.settings.policy.rule(&call.name, command.as_deref(), reach) {
        Ruling::Deny => {
            let refusal = Ruling::refusal(&call.name);
            turn.log.end(call.id, CallResult::error(&refusal)).await;
            Err(refusal)
        }
        ruling => turn.log.begin(&turn.turn_id, call, ruling == Ruling::Ask).await,
    }
}

impl Behavior for Bridge {
    type Message = Message;

    async fn handle(&mut self, message: Message) -> Handled {
        while self.tasks.try_join_next().is_some() {}
        match message {
            Message::Arm(turn) => {
                let guard = turn.ended.clone().drop_guard();
                self.armed = Some((Arc::new(turn), guard));
            }
            Message::Run(call, agent) => {
                if let Some(turn) = self.turn() {
                    self.tasks.spawn(async move { turn.run_approved(&agent.toolbox, *call).await });
                }
            }
            Message::ListTools(asker) => {
                let toolbox = asker.agent.toolbox.clone();
                self.server(asker).replace_tools(toolbox);
            }
            Message::Disarm => self.armed = None,
            Message::Serve(request, asker) => match *request {
                Request::Mcp(message) => {
                    let turn = self.turn();
                    self.server(asker).receive(&message, turn.as_ref());
                }
                Request::Permission(permission) => self.serve_permission(permission, asker),
            },
        }
        Ok(())
    }
}
