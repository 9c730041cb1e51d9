//! The handle of one conversation.

use std::{fmt, ops::Range, sync::Arc};

use futures::{Stream, TryStreamExt, stream};
use tokio::sync::broadcast::error::RecvError;

use super::{Events, Message, Outgoing, Runtime, Steer};
use crate::{
    actors::{Letter, Seat},
    protocol::{
        Amendment, Error, Event, MessageInfo, MessageState, Overrides, Result, SessionId, SessionInfo,
    },
    state::{Command, Receipt},
    store::Log,
};

const PAGE_MESSAGES: usize = 128;

/// One conversation. Clones are cheap, and any number of handles may use a session at once.
///
/// Calls take effect in the order in which they are first polled, and return once their effect is stored.
/// Besides the errors that each lists, any may fail with [`Store`](Error::Store),
/// [`AgentMismatch`](Error::AgentMismatch) or [`ShutDown`](Error::ShutDown).
#[derive(Clone)]
pub struct Session {
    pub(super) runtime: Runtime,
    pub(super) seat: Arc<Seat>,
    pub(super) agent: Option<Arc<str>>,
}

impl Session {
    pub(super) fn new(runtime: Runtime, seat: Arc<Seat>) -> Self {
        Self { runtime, seat, agent: None }
    }

    /// The caller's key for the session.
    pub fn id(&self) -> &SessionId {
        self.seat.id()
    }

    /// Names the session's agent. A session keeps the one that it had at its first message.
    #[must_use]
    pub fn agent(self, name: impl AsRef<str>) -> Self {
        Self { agent: Some(name.as_ref().into()), ..self }
    }

    /// Prepares a message. Awaiting it sends it, and returns once it is synced to disk.
    pub fn send(&self, text: impl Into<String>) -> Outgoing<Message> {
        Outgoing::new(self.clone(), text.into())
    }

    /// Prepares words for the turn in flight. Awaiting it says whether they landed; if no turn is in flight
    /// they do not, and nothing is stored. A steer that landed shares the outcome of its turn.
    ///
    /// For words that should start a turn if there is none, send with [`Mode::Steer`](crate::Mode::Steer).
    pub fn steer(&self, text: impl Into<String>) -> Outgoing<Steer> {
        Outgoing::new(self.clone(), text.into())
    }

    /// Cancels the turn in flight, and says whether there was one. Its text so far, the agent's process and
    /// the queue are kept. The turn's outcome follows once the agent has stopped, or been killed.
    pub async fn interrupt(&self) -> Result<bool> {
        self.act(Command::Interrupt { only: None }).await
    }

    /// Like [`interrupt`](Self::interrupt), but only if the turn in flight is this one.
    pub async fn interrupt_turn(&self, turn: impl AsRef<str>) -> Result<bool> {
        self.act(Command::Interrupt { only: Some(turn.as_ref().parse()?) }).await
    }

    /// Cancels the turn in flight and every queued message, here and in all descendants, and says whether there was
    /// any work. A later message runs normally.
    pub async fn cancel(&self) -> Result<bool> {
        self.act(Command::Cancel).await
    }

    /// Stops the agent and parks its turn, and says whether the session was not paused so before. Messages and
    /// answers are still stored, but only [`resume`](Self::resume) runs them. A host tool that is running
    /// finishes first. Its descendants pause with it.
    pub async fn pause(&self) -> Result<bool> {
        self.act(Command::SetPaused(true)).await
    }

    /// Ends a [`pause`](Self::pause), and says whether there was one. A spent budget still pauses the session.
    pub async fn resume(&self) -> Result<bool> {
        self.act(Command::SetPaused(false)).await
    }

    /// Replaces all the session's overrides. They hold from its next turn, with the conversation kept.
    ///
    /// # Errors
    /// [`Error::Config`] if one cannot be used.
    pub async fn configure(&self, overrides: Overrides) -> Result<()> {
        overrides.check_size()?;
        self.act(Command::Configure(Arc::new(overrides))).await.map(drop)
    }

    /// Replaces the session's labels.
    ///
    /// # Errors
    /// [`Error::Config`] for more than 32, or a key or value over 256 bytes.
    pub async fn set_labels(
        &self,
        labels: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<()> {
        self.amend(Amendment::default().labels(labels)).await
    }

    /// Gives the session a cap on its whole cost in place of its agent's, or with `None` takes that away.
    /// Raising the cap of a session that has spent it lets it go on.
    ///
    /// # Errors
    /// [`Error::Config`] for an amount that is negative or not finite.
    pub async fn set_budget_usd(&self, dollars: impl Into<Option<f64>>) -> Result<()> {
        self.amend(Amendment::default().budget_usd(dollars)).await
    }

    /// Changes the labels and the budget together: both or, on an error, neither.
    pub async fn amend(&self, amendment: Amendment) -> Result<()> {
        amendment.check()?;
        self.act(Command::Amend(amendment)).await.map(drop)
    }

    /// Discards the agent's own transcript, and says whether there was one. From the next turn the agent has
    /// the conversation from the log. Use it when every turn of a session fails in the same way.
    pub async fn reseed(&self) -> Result<bool> {
        self.act(Command::Reseed).await
    }

    /// Cancels the session's work, waits for its processes to be gone, and removes its log, its transcript
    /// and its managed workspace. So too for its descendants. Its id may then be used again, and its sequences go on
    /// from where they were.
    pub async fn erase(&self) -> Result<()> {
        let letter = Letter {
            command: Command::Erase { if_idle_since: None },
            agent: self.agent.clone(),
            may_repeat: false,
        };
        self.runtime.hub.erase(&self.seat, letter).await
    }

    /// How the session stands, or `None` if it does not exist.
    pub async fn info(&self) -> Result<Option<SessionInfo>> {
        self.runtime.read(self.runtime.hub.store.info(self.id()).await)
    }

    /// Finds a message by its id, also after a restart.
    pub async fn message(&self, id: impl AsRef<str>) -> Result<Option<Message>> {
        let (id, hub) = (id.as_ref().parse()?, &self.runtime.hub);
        let Some(record) = self.runtime.read(hub.store.message(self.id(), &id).await)? else {
            return Ok(None);
        };
        if record.settled.is_none() && !hub.settings.wake_all {
            hub.wake(&self.seat);
        }
        let Some(accepted) = self.runtime.read(self.log().event(record.accepted).await)? else {
            return Ok(None);
        };
        let metadata = accepted.kind.content().map(|content| content.metadata.clone()).unwrap_or_default();
        Ok(Some(Message { session: self.clone(), id, sequence: record.accepted, is_repeat: false, metadata }))
    }

    /// The messages accepted after this sequence, oldest first: all, or those in this state.
    pub fn messages(
        &self,
        state: Option<MessageState>,
        after: u64,
    ) -> impl Stream<Item = Result<MessageInfo>> + Send + Unpin + use<> {
        let pages = stream::try_unfold((self.clone(), after), move |(session, after)| async move {
            let page = session.runtime.hub.store.messages(session.id(), state, after, PAGE_MESSAGES).await;
            let page = session.runtime.read(page)?;
            let last = page.last().map(|record| record.accepted);
            Ok::<_, Error>(last.map(|last| (stream::iter(page.into_iter().map(Ok)), (session, last))))
        });
        let session = self.clone();
        Box::pin(pages.try_flatten().and_then(move |record| session.clone().describe(record)))
    }

    /// The sequences of the events that are stored. The start is 1, until an erasure moves it to the end.
    pub async fn sequences(&self) -> Result<Range<u64>> {
        let page = self.runtime.read(self.log().page(0, 0).await)?;
        Ok(page.erased_through + 1..page.last_sequence + 1)
    }

    /// The events after this sequence, and then those to come, with live deltas. Pass 0 for all.
    pub fn events(&self, after: u64) -> Events {
        Events::new(self.clone(), after)
    }

    /// A page of the stored events after this sequence: at most `limit`, and fewer if they pass a megabyte.
    /// It is empty only at the end of the log.
    pub async fn history(&self, after: u64, limit: usize) -> Result<Vec<Event>> {
        Ok(self.runtime.read(self.log().page(after, limit).await)?.events)
    }

    /// The lines that the agent writes from now on, in its vendor's format, with known secrets masked.
    ///
    /// They are not stored, and a reader that falls 256 lines behind misses some.
    pub fn raw_frames(&self) -> impl Stream<Item = Arc<str>> + Send + Unpin + use<> {
        Box::pin(stream::unfold(
            (self.log().feed.subscribe_raw(), self.clone()),
            async |(mut lines, session)| {
                loop {
                    match lines.recv().await {
                        Ok(line) => return Some((line, (lines, session))),
                        Err(RecvError::Lagged(_)) => {}
                        Err(RecvError::Closed) => return None,
                    }
                }
            },
        ))
    }

    pub(super) fn log(&self) -> &Log {
        &self.seat.log
    }

    pub(super) async fn act(&self, command: Command) -> Result<bool> {
        Ok(self.submit(command, false).await? == Receipt::Done)
    }

    pub(super) async fn submit(&self, command: Command, may_repeat: bool) -> Result<Receipt> {
        self.runtime.hub.submit(&self.seat, Letter { command, agent: self.agent.clone(), may_repeat }).await
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(self.id()).finish()
    }
}
