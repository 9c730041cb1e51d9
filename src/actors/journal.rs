//! The journal actor: stores all the commits that are waiting with one sync.
//!
//! A session has one commit here at a time, which bounds the mailbox. Loads pass through too, so that a
//! restarted session sees all that its predecessor sent.

use std::{mem, sync::Arc, time::Instant};

use super::{
    Hub,
    node::{Address, Behavior, Handled},
    session,
};
use crate::protocol::{SessionId, record::Commit};

pub(super) enum Message {
    Commit(Arc<Commit>, Address<session::Message>),
    Load(SessionId, Address<session::Message>),
    Flush,
}

pub(super) struct Journal {
    hub: Arc<Hub>,
    myself: Address<Message>,
    commits: Vec<(Arc<Commit>, Address<session::Message>)>,
    loads: Vec<(SessionId, Address<session::Message>)>,
}

impl Journal {
    pub(super) fn new(hub: Arc<Hub>, myself: Address<Message>) -> Self {
        Self { hub, myself, commits: Vec::new(), loads: Vec::new() }
    }

    async fn flush(&mut self) {
        let store = &self.hub.store;
        let group = mem::take(&mut self.commits);
        if !group.is_empty() {
            let began = Instant::now();
            let results = store.commit(group.iter().map(|(commit, _)| commit.clone()).collect()).await;
            self.hub.metrics.count_group(began.elapsed(), results.is_ok());
            self.hub.stored.notify_waiters();
            let results = results.unwrap_or_else(|error| vec![Err(error); group.len()]);
            for ((commit, session), result) in group.into_iter().zip(results) {
                session.send(session::Message::Committed(commit.session.revision, result));
            }
        }
        let loads = Vec::from_iter(self.loads.drain(..).map(|(id, session)| (store.load(&id), session)));
        for (loading, session) in loads {
            session.send(session::Message::Loaded(Box::new(loading.await)));
        }
    }
}

impl Behavior for Journal {
    type Message = Message;

    async fn handle(&mut self, message: Message) -> Handled {
        match message {
            Message::Commit(commit, session) => self.commits.push((commit, session)),
            Message::Load(id, session) => self.loads.push((id, session)),
            Message::Flush => self.flush().await,
        }
        // The flush lines up behind all that came during the last sync. That is the group; there is no timer.
        if self.commits.len() + self.loads.len() == 1 {
            self.myself.send(Message::Flush);
        }
        Ok(())
    }
}
