//! What is live in one session: its newest events, and the text that is still being written.
//!
//! Readers pull from here at their own pace and own nothing in it, so a slow one neither holds up the
//! session nor makes it grow. One that falls behind the newest events reads the store.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{Notify, broadcast, futures::Notified, oneshot};

use crate::protocol::{Event, MessageId, frame::Voice, record::LiveText};

const MAX_RECENT_EVENTS: usize = 32;
const MAX_RECENT_BYTES: usize = 256 << 10;
/// How many raw lines a reader may lag behind.
const RAW_BACKLOG: usize = 256;

#[derive(Default)]
pub(crate) struct Feed {
    live: Mutex<Live>,
    changed: Notify,
    /// Rung when events are stored, and never by a delta.
    bells: Mutex<Vec<Weak<Notify>>>,
    raw: Mutex<Option<broadcast::Sender<Arc<str>>>>,
}

#[derive(Default)]
pub(super) struct Live {
    /// The last sequence in the store, once an actor or a reader has looked.
    pub head: Option<u64>,
    /// The events up to `head`.
    recent: VecDeque<Arc<Event>>,
    recent_bytes: usize,
    /// Texts whose completion is not stored yet, oldest first.
    pub texts: Vec<LiveText>,
    /// Those who wait for one message. Each is woken once, however long the queue before it.
    awaited: HashMap<MessageId, Vec<oneshot::Sender<Arc<Event>>>>,
    pub is_closed: bool,
}

impl Live {
    pub(super) fn recent(&self, sequence: u64) -> Option<&Arc<Event>> {
        let newer = usize::try_from(self.head?.checked_sub(sequence)?).ok()?;
        self.recent.iter().rev().nth(newer)
    }

    /// Gives the message's outcome if that is recent or still to come. Fails if the feed restarts or closes.
    pub(super) fn await_outcome(&mut self, id: &MessageId) -> oneshot::Receiver<Arc<Event>> {
        let (sender, outcome) = oneshot::channel();
        if let Some(event) = self.recent.iter().rfind(|event| event.kind.settles().contains(id)) {
            let _ = sender.send(event.clone());
        } else if !self.is_closed {
            let waiters = self.awaited.entry(id.clone()).or_default();
            waiters.retain(|waiter| !waiter.is_closed());
            waiters.push(sender);
        }
        outcome
    }

    pub(super) fn announce_outcome(&mut self, id: &MessageId, outcome: &Arc<Event>) {
        for waiter in self.awaited.remove(id).into_iter().flatten() {
            let _ = waiter.send(outcome.clone());
        }
    }
}

impl Feed {
    /// Starts afresh from what the store holds. Text that was never completed is gone.
    pub(crate) fn restart(&self, head: u64) {
        self.change(|live| *live = Live { head: Some(head), is_closed: live.is_closed, ..Live::default() });
        self.ring();
    }

    /// Shows events that have just been stored.
    pub(crate) fn publish(&self, events: &[Arc<Event>]) {
        self.change(|live| {
            for event in events {
                if let Some((_, id, _)) = Voice::of_completed(&event.kind) {
                    live.texts.retain(|text| text.id != id);
                }
                event.kind.settles().iter().for_each(|id| live.announce_outcome(id, event));
                live.head = event.sequence;
                live.recent_bytes += event.kind.weight();
                live.recent.push_back(event.clone());
            }
            while (live.recent.len() > MAX_RECENT_EVENTS || live.recent_bytes > MAX_RECENT_BYTES)
                && let Some(oldest) = live.recent.pop_front()
            {
                live.recent_bytes -= oldest.kind.weight();
            }
        });
        self.ring();
    }

    fn ring(&self) {
        self.bells.lock().retain(|bell| bell.upgrade().map(|bell| bell.notify_one()).is_some());
    }

    /// Rings the bell, for as long as that lives, whenever events are stored.
    pub(crate) fn watch(&self, bell: &Arc<Notify>) {
        let mut bells = self.bells.lock();
        bells.retain(|bell| bell.strong_count() > 0);
        bells.push(Arc::downgrade(bell));
    }

    pub(crate) fn write(&self, more: LiveText) {
        self.change(|live| match live.texts.last_mut().filter(|text| text.id == more.id) {
            Some(text) => {
                text.text += &more.text;
                text.at = more.at;
            }
            None => live.texts.push(more),
        });
    }

    /// Ends every reader, once it has read what is there.
    pub(crate) fn close(&self) {
        self.change(|live| {
            live.is_closed = true;
            live.awaited.clear();
        });
        self.raw.lock().take();
    }

    pub(crate) fn subscribe_raw(&self) -> broadcast::Receiver<Arc<str>> {
        self.raw.lock().get_or_insert_with(|| broadcast::Sender::new(RAW_BACKLOG)).subscribe()
    }

    /// Where to send the agent's lines, if anyone wants them.
    pub(crate) fn raw(&self) -> Option<broadcast::Sender<Arc<str>>> {
        let mut raw = self.raw.lock();
        raw.take_if(|sender| sender.receiver_count() == 0);
        raw.clone()
    }

    pub(super) fn live(&self) -> parking_lot::MutexGuard<'_, Live> {
        self.live.lock()
    }

    /// Completes at the first change after this call, even if it is polled later.
    pub(super) fn changed(&self) -> Notified<'_> {
        self.changed.notified()
    }

    fn change(&self, change: impl FnOnce(&mut Live)) {
        change(&mut self.live.lock());
        self.changed.notify_waiters();
    }
}
