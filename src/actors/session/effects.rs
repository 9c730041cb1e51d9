//! Carries out the effects of a step that is stored.

use std::sync::Arc;

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{Session, prompt};
use crate::{
    actors::{
        bridge::{self, Asker},
        machine::{self, Order},
    },
    protocol::{StoreError, TurnId, frame::Command},
    state::{AgentOp, Effect},
    tools::ArmedTurn,
};

impl Session {
    pub(super) async fn carry_out(&mut self, effects: Vec<Effect>) -> Result<(), StoreError> {
        for effect in effects {
            match effect {
                Effect::Agent { epoch, op } if epoch == self.conversation.epoch() => {
                    self.operate(epoch, op).await?
                }
                Effect::Agent { .. } => {}
                Effect::Arm { turn_id, opener, calls_left } => self.arm(turn_id, opener, calls_left).await?,
                Effect::Disarm => self.tell_bridge(bridge::Message::Disarm),
                Effect::Admit { call_id, verdict } => {
                    drop(self.admissions.remove(&call_id).map(|it| it.send(verdict)))
                }
            }
        }
        Ok(())
    }

    async fn operate(&mut self, epoch: u64, op: AgentOp) -> Result<(), StoreError> {
        let (Some(agent), Some(siblings)) = (self.agent.clone(), &self.siblings) else { return Ok(()) };
        let machine = siblings.machine.clone();
        let order = match op {
            AgentOp::Start { resume } => Order::Start { agent, resume, session: self.myself.clone() },
            AgentOp::Prompt { wire, messages, recap } => {
                let parts = Box::pin(prompt::compose(&self.seat.log, &messages, recap)).await?;
                Order::Write(Command::Prompt { wire, parts })
            }
            AgentOp::Interrupt => Order::Write(Command::Interrupt),
            AgentOp::Close => Order::Close,
            AgentOp::Kill => Order::Kill,
            AgentOp::Serve(request) => {
                self.tell_bridge(bridge::Message::Serve(Box::new(request), Asker { agent, machine, epoch }));
                return Ok(());
            }
        };
        machine.send(machine::Message { epoch, order });
        Ok(())
    }

    async fn arm(&mut self, turn_id: TurnId, opener: Option<u64>, calls_left: u32) -> Result<(), StoreError> {
        let metadata = match opener {
            Some(sequence) => {
                self.seat.log.event(sequence).await?.kind.content().map(|it| it.metadata.clone())
            }
            None => None,
        };
        self.tell_bridge(bridge::Message::Arm(ArmedTurn {
            session_id: self.seat.id().clone(),
            turn_id,
            metadata: Arc::new(metadata.unwrap_or(Value::Null)),
            calls_left: calls_left.into(),
            ended: CancellationToken::new(),
            log: Arc::new(self.myself.clone()),
        }));
        Ok(())
    }

    fn tell_bridge(&self, message: bridge::Message) {
        self.siblings.as_ref().map(|siblings| siblings.bridge.send(message));
    }
}
