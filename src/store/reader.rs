//! Reads one session's log: replay from any cursor, then live, with no seam between them.

use std::{collections::VecDeque, sync::Arc};

use super::{Feed, Page, Seek, Selection, Store, feed::Live};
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
    /// An event that is known to have been stored. `None` if it has been erased since.
    pub(crate) async fn event(&self, sequence: u64) -> Result<Option<Arc<Event>>, StoreError> {
        if let Some(event) = self.feed.live().recent(sequence) {
            return Ok(Some(event.clone()));
        }
        Ok(self
            .page(sequence - 1, 1)
            .await?
            .events
            .pop()
            .filter(|it| it.sequence == Some(sequence))
            .map(Arc::new))
    }

    /// Waits for the outcome of the message accepted at `accepted`. `None` if it is erased, or the
    /// runtime shuts down first.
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
            if may_be_old && !is_closed {
                let stored = self.store.message(&self.session, id).await?;
                let Some(message) = stored.filter(|message| message.accepted == accepted) else {
                    return Ok(None);
                };
                if let Some(settled) = message.settled {
                    let Some(event) = self.event(settled).await? else { return Ok(None) };
                    self.feed.live().announce_outcome(id, &event);
                }
            }
            match outcome.await {
                Err(_) if !is_closed => {}
                outcome => return Ok(outcome.ok()),
            }
        }
    }

    /// As [`Store::select`], but with no read of the store if all that follows `after` is recent.
    pub(crate) async fn select(
        &self,
        after: u64,
        types: &'static [&'static str],
        limit: usize,
    ) -> Result<Selection, StoreError> {
        let head = self.head().await?;
        let recent: Option<Vec<_>> = {
            let live = self.feed.live();
            (after..head).map(|before| live.recent(before + 1).cloned()).collect()
        };
        let wanted = recent
            .map(|events| Vec::from_iter(events.into_iter().filter(|it| types.contains(&&*it.kind.name()))));
        match wanted.filter(|events| events.len() <= limit) {
            Some(events) => Ok(Selection { events, through: head.max(after), has_more: false }),
            None => self.store.select(&self.session, after, types, limit).await,
        }
    }

    async fn head(&self) -> Result<u64, StoreError> {
        if let Some(head) = self.feed.live().head {
            return Ok(head);
        }
        let stored = self.page(0, 0).await?.last_sequence;
        // An actor that woke meanwhile knows better.
        Ok(*self.feed.live().head.get_or_insert(stored))
    }

    /// Stored events after `after`, or after those that were erased, checked for gaps.
    pub(crate) async fn page(&self, after: u64, limit: usize) -> Result<Page, StoreError> {
        let page = self.store.events(&self.session, Seek::After(after), limit).await?;
        let mut last = after.max(page.erased_through);
        for event in &page.events {
            last += 1;
            if event.sequence != Some(last) {
                return Err(self.damage_at(last));
            }
        }
        if page.events.is_empty() && limit > 0 && last < page.last_sequence {
            return Err(self.damage_at(last + 1));
        }
        Ok(page)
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
                    let page = self.log.page(self.cursor, limit).await?;
                    if page.erased_through > self.cursor {
                        self.cursor = page.erased_through;
                    } else if page.events.is_empty() {
                        return Err(self.log.damage_at(self.cursor + 1));
                    } else {
                        self.ahead.extend(page.events.into_iter().map(Arc::new));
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
