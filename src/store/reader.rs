//! Reads one session's log: replay from any cursor, then live, with no seam between them.

use std::{collections::VecDeque, sync::Arc};

use super::{Cursor, Feed, Store, feed::Live};
use crate::protocol::{Event, EventKind, MessageId, SessionId, StoreError, frame::Voice};

const PAGE_EVENTS: usize = 256;

/// One session's events, wherever they are.
#[derive(Clone)]
pub(crate) struct Log {
    pub session: SessionId,
    pub feed: Arc<Feed>,
    pub store: Arc<dyn Store>,
}

impl Log {
    /// An event that is known to be stored.
    pub(crate) async fn event(&self, sequence: u64) -> Result<Arc<Event>, StoreError> {
        if let Some(event) = self.feed.live().recent(sequence) {
            return Ok(event.clone());
        }
        let event = self.page(sequence - 1, 1).await?.pop();
        event.map(Arc::new).ok_or_else(|| self.damage_at(sequence))
    }

    /// Waits for the outcome of the message accepted at `accepted`. `None` means a shutdown came first.
    pub(crate) async fn outcome(
        &self,
        id: &MessageId,
        accepted: u64,
    ) -> Result<Option<Arc<Event>>, StoreError> {
        loop {
            let (outcome, may_be_old, is_closed) = {
                let mut live = self.feed.live();
                (live.await_outcome(id), live.recent(accepted).is_none(), live.is_closed)
            };
            if may_be_old
                && !is_closed
                && let Some(settled) = self.store.message(&self.session, id).await?.and_then(|it| it.settled)
            {
                let event = self.event(settled).await?;
                self.feed.live().announce_outcome(id, &event);
            }
            match outcome.await {
                Err(_) if !is_closed => {}
                outcome => return Ok(outcome.ok()),
            }
        }
    }

    async fn head(&self) -> Result<u64, StoreError> {
        if let Some(head) = self.feed.live().head {
            return Ok(head);
        }
        let stored = self.store.info(&self.session).await?.map_or(0, |info| info.last_sequence);
        // An actor that woke meanwhile knows better.
        Ok(*self.feed.live().head.get_or_insert(stored))
    }

    /// Stored events after `after`, checked for gaps.
    pub(crate) async fn page(&self, after: u64, limit: usize) -> Result<Vec<Event>, StoreError> {
        let page = self.store.events(&self.session, Cursor::After(after), limit).await?;
        match page.iter().zip(1..).find(|(event, nth)| event.sequence != Some(after + nth)) {
            Some((_, nth)) => Err(self.damage_at(after + nth)),
            None => Ok(page),
        }
    }

    pub(crate) fn damage_at(&self, sequence: u64) -> StoreError {
        let place = format!("the log of session {:?}", self.session);
        StoreError::Damaged { place, cause: format!("event {sequence} is missing or wrong") }
    }
}

pub(crate) struct Reader {
    log: Log,
    /// The sequence of the last event given out.
    cursor: u64,
    /// The events that follow the cursor.
    ahead: VecDeque<Arc<Event>>,
    deltas: Deltas,
}

struct Deltas {
    /// A text completed up to this sequence is history, and gets no deltas. `None` until it is known.
    live_after: Option<u64>,
    /// The text that deltas were last given for, and how many of its bytes.
    shown: (String, usize),
}

impl Reader {
    pub(crate) fn new(log: Log, after: u64) -> Self {
        let deltas = Deltas { live_after: log.feed.live().head, shown: Default::default() };
        Self { log, cursor: after, ahead: VecDeque::new(), deltas }
    }

    /// Waits for the next event. `None` means that the runtime has shut down.
    pub(crate) async fn next(&mut self) -> Result<Option<Arc<Event>>, StoreError> {
        loop {
            if let Some(event) = self.ahead.front() {
                if let Some(rest) = self.deltas.rest_of(event) {
                    return Ok(Some(Arc::new(rest)));
                }
                self.cursor += 1;
                return Ok(self.ahead.pop_front());
            }
            let changed = self.log.feed.changed();
            let (head, is_closed) = {
                let live = self.log.feed.live();
                self.deltas.live_after = self.deltas.live_after.or(live.head);
                if let Some(delta) = self.deltas.next(&live, &self.log.session, self.cursor) {
                    return Ok(Some(Arc::new(delta)));
                }
                self.ahead.extend(self.cursor.checked_add(1).and_then(|next| live.recent(next)).cloned());
                (live.head, live.is_closed)
            };
            match head {
                _ if !self.ahead.is_empty() => {}
                Some(head) if self.cursor < head => {
                    let limit =
                        usize::try_from(head - self.cursor).map_or(PAGE_EVENTS, |left| left.min(PAGE_EVENTS));
                    self.ahead.extend(self.log.page(self.cursor, limit).await?.into_iter().map(Arc::new));
                    if self.ahead.is_empty() {
                        return Err(self.log.damage_at(self.cursor + 1));
                    }
                }
                _ if is_closed => return Ok(None),
                None => _ = self.log.head().await?,
                Some(_) => changed.await,
            }
        }
    }
}

impl Deltas {
    /// What is new of the oldest text being written, once the reader has passed all that precedes it.
    fn next(&mut self, live: &Live, session: &SessionId, cursor: u64) -> Option<Event> {
        let text = live.texts.first().filter(|text| text.after <= cursor)?;
        let kind = self.advance(text.voice, &text.id, &text.text)?;
        Some(Event {
            id: None,
            session_id: session.clone(),
            sequence: None,
            occurred_at: text.at,
            turn_id: Some(text.turn.0.clone()),
            turn_generation: Some(text.turn.1),
            kind,
        })
    }

    /// The last delta of a text that was completed while this reader was there. Cutting it from the
    /// completed text means that a reader gets every byte as deltas, however slow it is.
    fn rest_of(&mut self, completed: &Event) -> Option<Event> {
        let (voice, id, text) = Voice::of_completed(&completed.kind)?;
        let kind =
            if completed.sequence > self.live_after { self.advance(voice, id, text)? } else { return None };
        Some(Event {
            id: None,
            sequence: None,
            session_id: completed.session_id.clone(),
            turn_id: completed.turn_id.clone(),
            kind,
            ..*completed
        })
    }

    fn advance(&mut self, voice: Voice, id: &str, text: &str) -> Option<EventKind> {
        let offset = if self.shown.0 == id { self.shown.1 } else { 0 };
        let delta = text.get(offset..).filter(|delta| !delta.is_empty())?;
        id.clone_into(&mut self.shown.0);
        self.shown.1 = text.len();
        Some(voice.delta(id.to_owned(), offset, delta.to_owned()))
    }
}
