//! Takes commands from the mailbox to the state machine, with what it must be told to decide them.

use std::sync::Arc;

use super::{Message, Session};
use crate::{
    actors::{Letter, Profile, pool},
    protocol::{
        Amendment, Error, MessageId, Result, StoreError, Timestamp,
        family::{Birth, Dispatch, GOAL_SET, Recipient},
        record::{Facts, MessageRecord},
    },
    state::{Command, Input, Receipt},
};

const PAGE_DISPATCHES: usize = 64;

impl Session {
    /// Decides one letter, so that a stream of them cannot keep commits and deadlines out.
    pub(super) async fn read_mail(&mut self) -> Result<(), StoreError> {
        if !self.conversation.is_erasing() && self.seat.mailbox.take_ring() {
            return Box::pin(self.read_inbox()).await;
        }
        let Some(letter) = self.seat.mailbox.peek().filter(|_| !self.conversation.is_erasing()) else {
            return Ok(());
        };
        let earlier = match letter.command.message_id() {
            Some(id) if letter.may_repeat => self.find_message(id).await?,
            _ => None,
        };
        let answer = self.decide(letter, earlier.as_ref());
        // A letter that begins an erasure stays. Read again afterwards, it finds nothing left to do.
        if !self.conversation.is_erasing() && self.seat.mailbox.decide(self.conversation.revision(), answer) {
            self.myself.send(Message::Mail);
        }
        Ok(())
    }

    /// It comes before the mail, so that a caller who cancels a parent finds its children cancelled.
    async fn read_inbox(&mut self) -> Result<(), StoreError> {
        let page = self.hub.store.inbox(self.seat.id(), self.inbox_read, PAGE_DISPATCHES).await?;
        let is_full = page.len() == PAGE_DISPATCHES;
        for (position, dispatch) in page {
            if self.conversation.is_erasing() {
                break;
            }
            if let Dispatch::Create(birth) = &dispatch {
                self.bind_at_birth(birth);
            }
            self.inbox_read = position;
            self.input(Input::Dispatch(position, dispatch));
        }
        if is_full || self.conversation.is_erasing() {
            self.seat.mailbox.ring();
        }
        self.myself.send(Message::Mail);
        Ok(())
    }

    /// Has those read their inboxes whom this commit has told something.
    pub(super) fn ring_recipients(&self, facts: &Facts) {
        for (recipient, _) in &facts.dispatches {
            match recipient {
                Recipient::One(id) => self.hub.ring(&self.hub.seat(id.clone())),
                Recipient::AllChildren => _ = self.hub.pool.send(pool::Message::Look),
            }
        }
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
        } else if let Command::Found(birth) = &command {
            self.bind_at_birth(birth);
        } else if let Command::Fork(fork) = &command {
            self.bind_at_birth(&fork.birth);
        } else if bound.is_none() && command.creates_session() {
            self.bind(hub.agent(asked.as_deref())?.clone());
        }
        let (had_goal, receipt) =
            (self.conversation.has_goal(), self.conversation.command(command, earlier, Timestamp::now()));
        if let Some(agent) = self.agent.clone().filter(|_| !had_goal && self.conversation.has_goal()) {
            self.bind(agent);
        }
        receipt
    }

    fn bind_at_birth(&mut self, birth: &Birth) {
        if let (None, Ok(agent)) = (self.conversation.agent(), self.hub.agent(Some(&birth.agent))) {
            let agent = agent.with(&birth.overrides);
            self.bind(if birth.goal.is_some() { agent.with_goal_tools() } else { agent });
        }
    }

    pub(super) fn bind(&mut self, agent: Arc<Profile>) {
        let lacks_goal_tools = self.conversation.has_goal() && !agent.toolbox.has(GOAL_SET);
        let agent = if lacks_goal_tools { agent.with_goal_tools() } else { agent };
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
