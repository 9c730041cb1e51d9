//! The session actor: feeds the state machine, and has what it decides stored before anything follows.
//!
//! One commit is out at a time. What is decided meanwhile gathers into the next, so neither commands nor
//! deltas wait for the disk, and a burst costs few syncs.

mod call_log;
mod effects;
mod jobs;
mod mail;
mod prompt;
mod spans;

use std::{collections::HashMap, mem, sync::Arc};

use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio_util::task::AbortOnDropHandle;

pub(super) use self::prompt::read_recap;
use self::{jobs::Errand, spans::Spans};
use super::{
    Hub, Profile, Role, Seat, bridge, journal, machine,
    node::{Address, Behavior, Handled},
    pool::{self, Slot},
    running::Running,
    supervisor::Look,
};
use crate::{
    machine::sync::{SyncError, Synced},
    protocol::{
        CallId, Result, StoreError, Timestamp,
        content::Done,
        frame::{Exit, Frame, Grant, Verdict},
        record::{Commit, Revision, StoredSession},
    },
    state::{Command, Conversation, Demand, Effect, Input, Recovery, slots::Ticket},
};

pub(super) enum Message {
    /// There may be new commands in the mailbox.
    Mail,
    Loaded(Box<Result<Option<StoredSession>, StoreError>>),
    Committed(Revision, Result<(), StoreError>),
    /// New siblings, and why the old ones are gone if the session has outlived them.
    Siblings(Option<Siblings>, Option<String>),
    /// This service has restarted, and has lost what it was told.
    Repeat(Role),
    Slot(Slot),
    SlotWanted(bool),
    /// Output of the process of an epoch, with the credit that lets it write more.
    Frames(u64, Vec<Frame>, Option<OwnedSemaphorePermit>),
    Exited(u64, Exit),
    /// A call begins or ends. The sender hears once that is stored, and for a beginning, decided.
    Call(Box<Input>, oneshot::Sender<Verdict>),
    CallStep(Box<Input>),
    /// The sender hears of a result that the state machine has for the call.
    AwaitResult(CallId, oneshot::Sender<Verdict>),
    FilesRemoved(Result<(), StoreError>),
    JobEnded(u64, Box<Synced<Done>>),
    JobIsSlow,
    Tick,
    /// The runtime's phase has changed.
    Phase,
}

pub(super) struct Siblings {
    pub bridge: Address<bridge::Message>,
    pub machine: Address<machine::Message>,
}

pub(super) struct Session {
    hub: Arc<Hub>,
    seat: Arc<Seat>,
    myself: Address<Message>,
    supervisor: Address<Look>,
    siblings: Option<Siblings>,
    /// Why the session is being loaded. `None` once it has been.
    loading: Option<Recovery>,
    /// What the store answered, while the siblings are still to come.
    loaded: Option<Option<StoredSession>>,
    conversation: Conversation,
    agent: Option<Arc<Profile>>,
    stored: Revision,
    committing: Option<Committing>,
    /// What waits for the next commit.
    held: Held,
    admissions: HashMap<CallId, oneshot::Sender<Verdict>>,
    spans: Spans,
    slot: Option<Slot>,
    /// The process that the next start takes over.
    spare: Option<Running>,
    removal: Option<AbortOnDropHandle<()>>,
    errand: Option<Errand>,
    /// For output that waits for a sync.
    held_credits: Vec<OwnedSemaphorePermit>,
    reported: (Demand, Ticket),
    /// The place that it last had in the line for a slot.
    ticket: Ticket,
    inbox_read: u64,
}

struct Committing {
    commit: Arc<Commit>,
    effects: Vec<Effect>,
    held: Held,
}

#[derive(Default)]
struct Held {
    /// Keeping these is what stops an agent from outrunning the disk.
    credits: Vec<OwnedSemaphorePermit>,
    ended_calls: Vec<oneshot::Sender<Verdict>>,
}

impl Held {
    fn release(self) {
        self.ended_calls.into_iter().for_each(|call| _ = call.send(Ok(Grant::default())));
    }
}

impl Session {
    pub(super) fn new(
        hub: Arc<Hub>,
        seat: Arc<Seat>,
        myself: Address<Message>,
        supervisor: Address<Look>,
        recovery: Recovery,
    ) -> Self {
        seat.session.fill(myself.clone());
        Self {
            conversation: Conversation::new(seat.id().clone(), rand::random()),
            hub,
            seat,
            myself,
            supervisor,
            siblings: None,
            loading: Some(recovery),
            loaded: None,
            agent: None,
            stored: 0,
            committing: None,
            held: Held::default(),
            admissions: HashMap::new(),
            spans: Spans::default(),
            slot: None,
            spare: None,
            removal: None,
            errand: None,
            held_credits: Vec::new(),
            reported: (Demand::Nothing, 0),
            ticket: 0,
            inbox_read: 0,
        }
    }

    /// Before the load nothing is decided. Whatever else comes is read from the mailbox or the hub after it.
    async fn receive_while_loading(&mut self, message: Message) -> Result<(), StoreError> {
        match message {
            Message::Loaded(stored) => self.loaded = Some((*stored)?),
            Message::Siblings(siblings, _) => self.siblings = siblings,
            Message::Repeat(Role::Journal) => self.load(),
            _ => {}
        }
        let Some(stored) = self.loaded.take_if(|_| self.siblings.is_some()) else { return Ok(()) };
        let recovery = self.loading.take().unwrap_or(Recovery::Wake);
        self.stored = stored.as_ref().map_or(0, |stored| stored.record.revision);
        self.seat.mailbox.recover(self.stored);
        self.seat.log.feed.restart(stored.as_ref().map_or(0, |stored| stored.record.info.last_sequence));
        if let Some(stored) = stored {
            let agent =
                self.hub.agent(Some(&stored.record.info.agent)).map(|agent| agent.with(&stored.overrides));
            let next = self.seat.mailbox.peek().map(|letter| letter.command);
            self.conversation.restore(stored, matches!(next, Some(Command::Erase { .. })))?;
            self.conversation.forget_failures_before(self.hub.started_at);
            agent.into_iter().for_each(|agent| self.bind(agent));
        }
        // An actor that died may have stored dispatches and rung nobody, or taken a ring and stored nothing.
        if recovery != Recovery::Wake
            || !self.hub.settings.wake_all && self.conversation.has_unfinished_children()
        {
            self.seat.mailbox.ring();
            self.hub.pool.send(pool::Message::Look);
        }
        self.hub
            .phase_input()
            .into_iter()
            .chain([Input::Woken(recovery)])
            .for_each(|input| self.input(input));
        self.read_mail().await?;
        self.follow_through().await
    }

    async fn receive(&mut self, message: Message) -> Result<(), StoreError> {
        let epoch = self.conversation.epoch();
        match message {
            Message::Mail => self.read_mail().await?,
            Message::Committed(revision, result) => self.committed(revision, result).await?,
            Message::Siblings(siblings, lost) => {
                self.siblings = siblings;
                lost.into_iter().for_each(|reason| self.input(Input::Lost(reason)));
            }
            Message::Repeat(Role::Journal) => self.commit(),
            Message::Repeat(_) => {
                self.input(Input::SlotWanted(false));
                self.report();
            }
            Message::Slot(slot) if self.conversation.demand() == Demand::Waiting => {
                self.slot = Some(slot);
                let agent = self.agent.as_ref().filter(|_| self.conversation.can_use_spare());
                self.spare = agent.and_then(|agent| self.hub.take_spare(agent));
                self.input(Input::SlotGranted(self.spare.as_ref().map(|spare| spare.start.place.clone())));
            }
            Message::Slot(slot) if self.reported.0 == Demand::Waiting => {
                self.slot = Some(slot);
                self.input(Input::SlotWanted(false));
            }
            Message::SlotWanted(is_wanted) => self.input(Input::SlotWanted(is_wanted)),
            Message::Frames(from, frames, credit) if from == epoch => {
                let (before, now) = (self.conversation.backlog(), Timestamp::now());
                frames.into_iter().for_each(|frame| self.conversation.input(Input::Frame(frame), now));
                if self.conversation.has_held_output() {
                    self.held_credits.extend(credit);
                } else {
                    self.held.credits.extend(credit.filter(|_| self.conversation.backlog() > before));
                }
            }
            Message::Exited(from, exit) if from == epoch => self.input(Input::Exited(exit)),
            Message::Call(input, reply) => {
                match &*input {
                    Input::CallBegun { call, .. } => drop(self.admissions.insert(call.id.clone(), reply)),
                    _ => self.held.ended_calls.push(reply),
                }
                self.input(*input);
            }
            Message::CallStep(input) => self.input(*input),
            Message::AwaitResult(call_id, reply) => {
                self.admissions.retain(|_, waiter| !waiter.is_closed());
                self.admissions.insert(call_id, reply);
            }
            Message::FilesRemoved(removed) => {
                removed?;
                self.input(Input::FilesRemoved);
                self.myself.send(Message::Mail);
            }
            Message::JobEnded(number, ended) => match *ended {
                Err(SyncError::Store(error @ StoreError::Unavailable { .. })) => return Err(error),
                ended => {
                    self.input(Input::JobEnded(number, Box::new(ended.map_err(|error| error.to_string()))))
                }
            },
            Message::JobIsSlow => self.errand.iter_mut().for_each(|errand| errand.is_slow = true),
            Message::Tick => self.input(Input::Tick),
            Message::Phase => self.hub.phase_input().into_iter().for_each(|input| self.input(input)),
            Message::Loaded(_) | Message::Slot(_) | Message::Frames(..) | Message::Exited(..) => {}
        }
        self.follow_through().await
    }

    fn input(&mut self, input: Input) {
        self.conversation.input(input, Timestamp::now());
    }

    fn load(&self) {
        self.hub.journal.send(journal::Message::Load(self.seat.id().clone(), self.myself.clone()));
    }

    fn commit(&self) {
        if let Some(committing) = &self.committing {
            self.hub.journal.send(journal::Message::Commit(committing.commit.clone(), self.myself.clone()));
        }
    }

    async fn committed(
        &mut self,
        revision: Revision,
        result: Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        // A commit that was sent twice is answered twice.
        let Some(done) = self.committing.take_if(|it| it.commit.session.revision == revision) else {
            return Ok(());
        };
        result?;
        self.stored = revision;
        if done.commit.facts.erases {
            self.seat.log.feed.restart(done.commit.session.erased_through);
        }
        self.ring_recipients(&done.commit.facts);
        self.seat.log.feed.publish(&done.commit.facts.events);
        self.hub.metrics.count(&done.commit);
        self.spans.follow(&done.commit);
        self.seat.mailbox.answer_up_to(revision);
        done.held.release();
        self.carry_out(done.effects).await
    }

    /// Passes on all that the last message led to.
    async fn follow_through(&mut self) -> Result<(), StoreError> {
        self.conversation.take_deltas().for_each(|delta| self.seat.log.feed.write(delta));
        if !self.conversation.has_held_output() {
            self.held.credits.append(&mut self.held_credits);
        }
        self.run_jobs();
        if self.committing.is_none() && !self.expects_outcome() {
            let (step, held) = (self.conversation.take_step(), mem::take(&mut self.held));
            if let Some(commit) = step.commit {
                self.committing = Some(Committing { commit: Arc::new(commit), effects: step.effects, held });
                self.commit();
            } else {
                self.seat.mailbox.answer_up_to(self.stored);
                held.release();
                self.carry_out(step.effects).await?;
            }
        }
        self.keep_pool_informed();
        self.keep_supervisor_informed();
        if self.committing.is_none() && self.conversation.may_sleep() && self.seat.mailbox.is_empty() {
            self.sleep(self.conversation.wake_at().filter(|time| *time != Timestamp::AT_NEXT_START));
        }
        Ok(())
    }

    fn keep_pool_informed(&mut self) {
        let own = self.conversation.demand();
        // An agent that is blocked in a wait gives up its slot. It goes on at once afterwards, and owes one until it
        // gets the next that is free.
        let demand = match own {
            Demand::Busy if self.conversation.lends_slot() => Demand::Nothing,
            Demand::Busy | Demand::Idle if self.slot.is_none() => Demand::Waiting,
            Demand::Leaving if self.slot.is_none() => Demand::Nothing,
            own => own,
        };
        if demand != self.reported.0 {
            let owes = demand == Demand::Waiting && own != demand;
            if owes {
                self.myself.send(Message::SlotWanted(true));
            }
            self.reported = (demand, if owes { self.ticket } else { self.hub.ticket() });
            if demand == Demand::Waiting {
                self.ticket = self.reported.1;
            }
            self.report();
        }
        if let Demand::Nothing | Demand::Waiting = demand {
            (self.slot, self.spare) = (None, None);
        }
    }

    fn report(&self) {
        self.hub.pool.send(pool::Message::Report(self.myself.clone(), self.reported.0, self.reported.1));
    }

    /// A deadline that moves away, as one does with every delta, costs no message.
    fn keep_supervisor_informed(&self) {
        let mut gauge = self.seat.gauge.lock();
        (gauge.status, gauge.queued) = (self.conversation.status(), self.conversation.queued());
        gauge.deadline = self.conversation.deadline();
        if let Some(deadline) = gauge.deadline.filter(|it| gauge.next_look.is_none_or(|look| it.at < look)) {
            gauge.next_look = Some(deadline.at);
            self.supervisor.send(Look);
        }
    }

    fn sleep(&self, wake_at: Option<Timestamp>) {
        self.seat.gauge.lock().wake_at = wake_at;
        self.myself.stop();
    }

    /// Drops all that is not stored, and the agent with it. The session goes on from the store later.
    fn lose_store(&self, error: StoreError) {
        if !self.hub.is_closed() {
            tracing::error!(session = %self.seat.id(), "{error}");
        }
        let may_recover = matches!(error, StoreError::Unavailable { .. });
        self.seat.mailbox.refuse_all(&error.into());
        self.sleep(may_recover.then(|| Timestamp::now() + pool::STORE_RETRY));
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.seat.synced.send_if_modified(|shown| {
            shown.is_none() && shown.replace(Err("the sync was cut off; try again".into())).is_none()
        });
        if mem::replace(&mut self.reported.0, Demand::Nothing) != Demand::Nothing {
            self.report();
        }
    }
}

impl Behavior for Session {
    type Message = Message;

    async fn start(&mut self) -> Handled {
        self.load();
        Ok(())
    }

    async fn handle(&mut self, message: Message) -> Handled {
        let handled = match self.loading {
            Some(_) => Box::pin(self.receive_while_loading(message)).await,
            None => self.receive(message).await,
        };
        handled.unwrap_or_else(|error| self.lose_store(error));
        Ok(())
    }
}
