//! Takes commands from the mailbox to the state machine, with what it must be told to decide them.

use std::sync::Arc;

use super::{Message, Session};
use crate::{
    actors::{Letter, Profile},
    protocol::{Amendment, Error, MessageId, Result, StoreError, Timestamp, record::MessageRecord},
    state::{Command, Receipt},
};

impl Session {
    /// Decides one letter, so that a stream of them cannot keep commits and deadlines out.
    pub(super) async fn read_mail(&mut self) -> Result<(), StoreError> {
        let Some(letter) = self.seat.mailbox.peek().filter(|_| !self.conversation.is_erasing()) else {
            return Ok(());
        };
        let earlier = match &letter.command {
            Command::Send { id, .. } if letter.may_repeat => self.find_message(id).await?,
            _ => None,
        };
        let answer = self.decide(letter, earlier.as_ref());
        // A letter that begins an erasure stays. Read again afterwards, it finds nothing left to do.
        if !self.conversation.is_erasing() && self.seat.mailbox.decide(self.conversation.revision(), answer) {
            self.myself.send(Message::Mail);
        }
        Ok(())
    }

    fn decide(
        &mut self,
        Letter { command, agent: asked, .. }: Letter,
        earlier: Option<&MessageRecord>,
    ) -> Result<Receipt> {
        let (bound, hub) = (self.conversation.agent(), self.hub.clone());
        if let Some((bound, asked)) = bound.zip(asked.as_deref()).filter(|(bound, asked)| bound != asked) {
            return Err(Error::AgentMismatch { bound: bound.into(), asked: asked.into() });
        }
        if let Command::Configure(overrides) = &command {
            let agent = hub.agent(bound.or(asked.as_deref()))?;
            agent.check(overrides).map_err(|(key, problem)| Error::Config { agent: None, key, problem })?;
            self.bind(agent.with(overrides));
        } else if let Command::Amend(Amendment { budget_usd: Some(Some(cap)), .. }) = &command
            && let Ok(agent) = hub.agent(bound.or(asked.as_deref()))
            && let Err((key, problem)) = agent.check_budget(*cap)
        {
            return Err(Error::Config { agent: None, key, problem });
        } else if bound.is_none() && command.creates_session() {
            self.bind(hub.agent(asked.as_deref())?.clone());
        }
        self.conversation.command(command, earlier, Timestamp::now())
    }

    pub(super) fn bind(&mut self, agent: Arc<Profile>) {
        self.conversation.bind(
            &agent.name,
            agent.settings.limits,
            agent.toolbox.traits(!agent.harness.mcp_dialect().lists_again).into(),
            agent.redactor.clone(),
        );
        self.seat.gauge.lock().kill_grace = agent.settings.limits.kill_grace;
        self.agent = Some(agent);
    }

    async fn find_message(&mut self, id: &MessageId) -> Result<Option<MessageRecord>, StoreError> {
        let committing = || self.committing.as_ref()?.commit.facts.message(id);
        match self.conversation.unstored_message(id).or_else(committing) {
            Some(message) => Ok(Some(message.clone())),
            None if self.stored == 0 => Ok(None),
            None => self.hub.store.message(self.seat.id(), id).await,
        }
    }
}
