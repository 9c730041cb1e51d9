//! A wait's result, and how it is made to fit its bound with every cursor still exact.

use std::{cmp::Reverse, collections::BTreeSet, fmt, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    EventSummary,
    summary::{TEXT_CHARS, summarize},
};
use crate::protocol::{Event, InputKind, SessionId, family::OwnInput};

/// The most that any session tool answers with.
pub(super) const MAX_BYTES: usize = 64 << 10;
const MIN_BYTES: usize = 8 << 10;
const TIGHTER_TEXT_CHARS: [usize; 2] = [800, 200];

/// What a wait saw. `Display` gives the JSON that an agent reads.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WaitResult {
    /// The targets that have matching events, in the order in which they were given.
    pub changed: Vec<TargetChanges>,
    /// How many inputs wait for the calling session's next turn.
    pub own_pending_updates: usize,
    /// Their kinds, sorted.
    pub own_pending_update_kinds: Vec<InputKind>,
    /// How many of them would start a turn.
    pub own_pending_immediate_updates: usize,
    /// The kinds of the others, sorted.
    pub own_pending_deferred_update_kinds: Vec<InputKind>,
    /// How long it waited.
    pub waited_ms: u64,
    /// The deadline came with nothing to report.
    pub timed_out: bool,
    /// The runtime shut down first.
    pub aborted: bool,
    /// False if a subscription failed, so that the wait had to poll.
    pub live_fanout: bool,
    /// Texts were shortened further, or events left for the next call, to fit `maxBytes`.
    pub truncated: bool,
    /// The size of this result as JSON that is indented by two spaces.
    pub bytes: usize,
    /// The bound on that.
    pub max_bytes: usize,
}

/// What has happened in one target.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TargetChanges {
    /// The target.
    pub session_id: SessionId,
    /// The cursor that was given.
    pub after_sequence: u64,
    /// The cursor for the next call: the sequence of the last event here.
    pub latest_sequence: u64,
    /// Whether that call would return at once.
    pub has_more: bool,
    /// Oldest first.
    pub events: Vec<EventSummary>,
}

pub(super) struct Found {
    pub session_id: SessionId,
    pub after_sequence: u64,
    pub events: Vec<Arc<Event>>,
    pub has_more: bool,
}

impl fmt::Display for WaitResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string_pretty(self).map_err(|_| fmt::Error)?)
    }
}

impl WaitResult {
    pub(super) fn of_inputs(inputs: &[OwnInput]) -> Self {
        let kinds = BTreeSet::from_iter(inputs.iter().map(|input| input.kind));
        Self {
            own_pending_updates: inputs.len(),
            own_pending_immediate_updates: inputs.iter().filter(|input| input.kind.wakes()).count(),
            own_pending_deferred_update_kinds: kinds.iter().copied().filter(|kind| !kind.wakes()).collect(),
            own_pending_update_kinds: kinds.into_iter().collect(),
            ..Self::default()
        }
    }

    pub(super) fn whole_outcomes(&self) -> Vec<(SessionId, u64)> {
        let events =
            self.changed.iter().flat_map(|target| target.events.iter().map(move |event| (target, event)));
        let is_outcome = |event: &EventSummary| {
            event.is_whole && event.r#type.starts_with("turn.") && event.status != "unknown"
        };
        events
            .filter(|(_, event)| is_outcome(event))
            .map(|(target, event)| (target.session_id.clone(), event.sequence))
            .collect()
    }

    /// Sets `bytes`, which counts its own digits, and says whether that is within the bound.
    fn measure(&mut self) -> bool {
        self.bytes = 0;
        let (rest, digits) = (self.to_string().len() - 1, |number: usize| number.to_string().len());
        self.bytes = rest + digits(rest + digits(rest));
        self.bytes <= self.max_bytes
    }
}

/// Texts are shortened first. Only then are events left for the next call, the newest of the fullest target first.
pub(super) fn bound(mut result: WaitResult, found: &[Found], max_bytes: usize) -> WaitResult {
    result.max_bytes = max_bytes.max(MIN_BYTES);
    for text_chars in [TEXT_CHARS].into_iter().chain(TIGHTER_TEXT_CHARS) {
        result.changed = found.iter().map(|found| changes(found, text_chars)).collect();
        if result.measure() {
            return result;
        }
        result.truncated = true;
    }
    while let Some(target) = result.changed.iter_mut().min_by_key(|target| Reverse(target.events.len()))
        && target.events.pop().is_some()
    {
        (target.has_more, target.latest_sequence) =
            (true, target.events.last().map_or(target.after_sequence, |it| it.sequence));
        if result.measure() {
            break;
        }
    }
    result
}

fn changes(found: &Found, text_chars: usize) -> TargetChanges {
    let events = Vec::from_iter(found.events.iter().map(|event| summarize(event, text_chars)));
    TargetChanges {
        session_id: found.session_id.clone(),
        after_sequence: found.after_sequence,
        latest_sequence: events.last().map_or(found.after_sequence, |event| event.sequence),
        has_more: found.has_more,
        events,
    }
}
