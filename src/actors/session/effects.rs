//! Carries out the effects of a step that is stored.

use std::sync::Arc;

use serde_json::Value;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{Message, Session, prompt};
use crate::{
    actors::{
        bridge::{self, Asker},
        machine::{self, Opening, Order},
        outlet::Listener,
    },
    machine::Place,
    protocol::{StoreError, TurnId, content::Extent, frame::Command},
    state::{AgentOp, Demand, Effect},
    tools::{ArmedTurn, Barrier},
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
                Effect::Run(call) => {
                    self.agent
                        .clone()
                        .into_iter()
                        .for_each(|agent| self.tell_bridge(bridge::Message::Run(call.clone().into(), agent)));
                }
                Effect::ListTools => {
                    let has_process =
                        !matches!(self.conversation.demand(), Demand::Nothing | Demand::Waiting);
                    let asker =
                        self.asker().filter(|asker| has_process && asker.agent.settings.has_host_tools());
                    asker.into_iter().for_each(|asker| self.tell_bridge(bridge::Message::ListTools(asker)));
                }
                Effect::RemoveFiles { place } => self.remove_files(place),
            }
        }
        Ok(())
    }

    /// The current process, as the bridge must know it to answer.
    fn asker(&self) -> Option<Asker> {
        Some(Asker {
            agent: self.agent.clone()?,
            machine: self.siblings.as_ref()?.machine.clone(),
            epoch: self.conversation.epoch(),
            place: self.conversation.place()?.to_owned(),
        })
    }

    async fn operate(&mut self, epoch: u64, op: AgentOp) -> Result<(), StoreError> {
        let Some(asker) = self.asker() else { return Ok(()) };
        let order = match op {
            AgentOp::Start(start) => {
                let (feed, redactor) = (self.seat.log.feed.clone(), asker.agent.redactor.clone());
                let listener = Listener { session: self.myself.clone(), epoch, feed, redactor };
                Order::Start(Box::new(Opening {
                    agent: asker.agent,
                    start,
                    listener,
                    spare: self.spare.take(),
                }))
            }
            AgentOp::Prompt { wire, notes, retold, recap, messages } => {
                let parts =
                    Box::pin(prompt::compose(&self.seat.log, &notes, &retold, recap, &messages)).await?;
                Order::Write(Command::Prompt { wire, parts })
            }
            AgentOp::Yield => Order::Write(Command::Yield),
            AgentOp::Interrupt => Order::Write(Command::Interrupt),
            AgentOp::Close => Order::Close,
            AgentOp::Kill => Order::Kill,
            AgentOp::Serve(request) => {
                self.tell_bridge(bridge::Message::Serve(Box::new(request), asker));
                return Ok(());
            }
        };
        asker.machine.send(machine::Message { epoch, order });
        Ok(())
    }

    /// In a task, since a large workspace may take longer than a handler may.
    fn remove_files(&mut self, place: Option<String>) {
        let machine = place
            .as_ref()
            .zip(self.agent.as_ref())
            .map(|(place, agent)| self.hub.workspace(place, agent).machine);
        let (place, myself, seat) = (
            place.map(|name| Place::new(&self.hub.settings.data_dir, name)),
            self.myself.clone(),
            self.seat.clone(),
        );
        self.removal = Some(AbortOnDropHandle::new(tokio::task::spawn_blocking(move || {
            // This waits for a job that has been told to stop.
            seat.memos.lock().take();
            let removed = place.map_or(Ok(()), |place| {
                machine.map_or(Ok(()), |machine| machine.destroy()).and_then(|()| place.remove()).map_err(
                    |error| StoreError::Unavailable {
                        place: place.dir().display().to_string(),
                        cause: format!("cannot erase it: {error}"),
                    },
                )
            });
            myself.send(Message::FilesRemoved(removed));
        })));
    }

    async fn arm(&mut self, turn_id: TurnId, opener: Option<u64>, calls_left: u32) -> Result<(), StoreError> {
        let metadata = match opener {
            Some(sequence) => self
                .seat
                .log
                .event(sequence)
                .await?
                .and_then(|event| Some(event.kind.content()?.metadata.clone())),
            None => None,
        };
        self.tell_bridge(bridge::Message::Arm(ArmedTurn {
            session_id: self.seat.id().clone(),
            span: self.spans.of_turn(&turn_id),
            labels: Arc::new(self.conversation.labels().clone()),
            turn_id,
            metadata: Arc::new(metadata.unwrap_or(Value::Null)),
            calls_left: calls_left.into(),
            ended: CancellationToken::new(),
            log: Arc::new(self.myself.clone()),
            barrier: self.barrier(),
            executor: None,
        }));
        Ok(())
    }

    fn barrier(&self) -> Option<Barrier> {
        self.agent.as_ref().filter(|agent| agent.settings.limits.files.has_hot_paths)?;
        let (hub, seat) = (self.hub.clone(), self.seat.clone());
        Some(Box::new(move || {
            let (hub, seat) = (hub.clone(), seat.clone());
            Box::pin(async move { hub.sync(&seat, Extent::HotPaths).await.map(drop) })
        }))
    }

    fn tell_bridge(&self, message: bridge::Message) {
        self.siblings.as_ref().map(|siblings| siblings.bridge.send(message));
    }
}
