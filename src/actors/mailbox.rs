//! A session's ordered mailbox for commands.
//!
//! It outlives the session's actor. A command stays in it until the commit that holds its decision is
//! stored, so a restarted actor answers those that were stored and decides the rest again, in order.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::{
    protocol::{Error, Result, record::Revision},
    state::{Command, Receipt},
};

/// How many commands may be unanswered. Further callers wait in line.
const CAPACITY: usize = 256;

#[derive(Clone)]
pub(crate) struct Letter {
    pub command: Command,
    /// The agent that the caller named.
    pub agent: Option<Arc<str>>,
    /// The caller chose the message's id, so an earlier message may have it.
    pub may_repeat: bool,
}

impl Letter {
    /// One that names no agent and brings no message.
    pub(super) fn of(command: Command) -> Self {
        Self { command, agent: None, may_repeat: false }
    }
}

struct Entry {
    letter: Letter,
    reply: oneshot::Sender<Result<Receipt>>,
    _room: Option<OwnedSemaphorePermit>,
}

pub(super) struct Mailbox {
    room: Arc<Semaphore>,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    decided: VecDeque<(Entry, Revision, Result<Receipt>)>,
    unread: VecDeque<Entry>,
    /// The session's inbox in the store may hold something new.
    is_rung: bool,
}

impl Default for Mailbox {
    fn default() -> Self {
        Self { room: Arc::new(Semaphore::new(CAPACITY)), entries: Mutex::default() }
    }
}

impl Mailbox {
    pub(super) async fn post(&self, letter: Letter) -> oneshot::Receiver<Result<Receipt>> {
        // Unconstrained, or a caller that has used up its time slice could be overtaken here.
        let room = tokio::task::coop::unconstrained(self.room.clone().acquire_owned()).await.ok();
        let (reply, answer) = oneshot::channel();
        self.entries.lock().unread.push_back(Entry { letter, reply, _room: room });
        answer
    }

    pub(super) fn ring(&self) {
        self.entries.lock().is_rung = true;
    }

    pub(super) fn take_ring(&self) -> bool {
        std::mem::take(&mut self.entries.lock().is_rung)
    }

    pub(super) fn peek(&self) -> Option<Letter> {
        self.entries.lock().unread.front().map(|entry| entry.letter.clone())
    }

    /// Notes the answer to the letter that was peeked at, to be given once `revision` is stored. Says whether
    /// more letters wait.
    pub(super) fn decide(&self, revision: Revision, answer: Result<Receipt>) -> bool {
        let mut entries = self.entries.lock();
        if let Some(entry) = entries.unread.pop_front() {
            entries.decided.push_back((entry, revision, answer));
        }
        !entries.unread.is_empty()
    }

    pub(super) fn answer_up_to(&self, stored: Revision) {
        let mut entries = self.entries.lock();
        while let Some((entry, _, answer)) =
            entries.decided.pop_front_if(|(_, revision, _)| *revision <= stored)
        {
            let _ = entry.reply.send(answer);
        }
    }

    /// Answers what a dead actor got stored, and forgets what it only decided.
    pub(super) fn recover(&self, stored: Revision) {
        self.answer_up_to(stored);
        let mut entries = self.entries.lock();
        while let Some((entry, ..)) = entries.decided.pop_back() {
            entries.unread.push_front(entry);
        }
    }

    pub(super) fn refuse_all(&self, error: &Error) {
        let Entries { decided, unread, .. } = std::mem::take(&mut *self.entries.lock());
        for entry in decided.into_iter().map(|(entry, ..)| entry).chain(unread) {
            let _ = entry.reply.send(Err(error.clone()));
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        let entries = self.entries.lock();
        entries.decided.is_empty() && entries.unread.is_empty() && !entries.is_rung
    }
}
