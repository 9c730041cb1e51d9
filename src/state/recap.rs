//! Tells a new process what it has missed, from the log.
//!
//! Each entry is one line of JSON, so no text in it can pass for a speaker's label.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::protocol::{CallId, Event, EventKind, MessageId, TurnId, family::WAIT_FOR_INPUT, text::head};

pub(crate) const NOTE: &str = "This note is from the program that hosts you, not from the user.\n";
const MAX_RECAP_BYTES: usize = 200_000;
const MAX_TEXT_BYTES: usize = 20_000;
const MAX_CALL_BYTES: usize = 500;
/// For the newest results of the turn that goes on, which a lost process may not have had.
const MAX_RECENT_BYTES: usize = 100_000;
/// For the results that the agent has waited for: about what it would have been given at the time.
const MAX_NEWS_BYTES: usize = 500_000;
/// Bounds the reading of a log whose events add nothing.
const MAX_EVENTS: usize = 10_000;

/// What a recap must cover.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Scope {
    /// It covers the events before this sequence.
    pub before: u64,
    pub turn_id: TurnId,
    /// The agent knows the turn up to this sequence. `None` if its transcript cannot be trusted.
    pub heard_until: Option<u64>,
    /// The sequences of the results that no agent has been given.
    pub news: Vec<u64>,
    /// An earlier generation has worked on the turn.
    pub is_continued: bool,
    /// The agent has no transcript, so it needs the earlier turns too.
    pub whole_conversation: bool,
}

impl Scope {
    /// All the turns before this sequence.
    pub(crate) fn conversation(before: u64) -> Self {
        Self {
            before,
            turn_id: TurnId::unchecked(""),
            heard_until: None,
            news: Vec::new(),
            is_continued: false,
            whole_conversation: true,
        }
    }
}

/// Built from the newest event backwards, so that the oldest are the ones left out.
pub(crate) struct Recap {
    scope: Scope,
    newest_first: Vec<String>,
    /// How many of the entries belong to the turn that goes on.
    in_turn: usize,
    results: HashMap<CallId, Value>,
    bytes: usize,
    recent_bytes: usize,
    news_bytes: usize,
    events: usize,
    is_whole: bool,
}

impl Recap {
    pub(crate) fn new(scope: Scope) -> Self {
        Self {
            scope,
            newest_first: Vec::new(),
            in_turn: 0,
            results: HashMap::new(),
            bytes: 0,
            recent_bytes: 0,
            news_bytes: 0,
            events: 0,
            is_whole: false,
        }
    }

    pub(crate) fn wants_more(&self) -> bool {
        !self.is_whole && self.bytes < MAX_RECAP_BYTES + self.news_bytes && self.events < MAX_EVENTS
    }

    /// The messages whose text [`Self::push`] needs along with this event.
    pub(crate) fn messages_of<'a>(&self, event: &'a Event) -> &'a [MessageId] {
        match &event.kind {
            _ if event.turn_id.as_ref() == Some(&self.scope.turn_id) => &[],
            EventKind::TurnStarted { message_ids } => message_ids,
            EventKind::TurnSteered { message_id } => std::slice::from_ref(message_id),
            _ => &[],
        }
    }

    /// Adds the next older event.
    pub(crate) fn push(&mut self, event: &Event, message_text: Option<&str>) {
        let is_in_turn = event.turn_id.as_ref() == Some(&self.scope.turn_id);
        let is_turn_start = is_in_turn && matches!(event.kind, EventKind::TurnStarted { .. });
        // Of what the agent has heard, only the starts of the calls that have ended since are needed.
        let is_heard = event.sequence <= self.scope.heard_until;
        self.is_whole = event.sequence == Some(1)
            || is_turn_start && !self.scope.whole_conversation
            || is_heard && self.results.is_empty();
        self.events += 1;
        let entry = match (&event.kind, message_text) {
            (EventKind::ToolCallStarted { call_id, .. }, _)
                if is_heard && !self.results.contains_key(call_id) =>
            {
                return;
            }
            (EventKind::ToolCallFinished { .. } | EventKind::ToolCallDeferred { .. }, _) if is_heard => {
                return;
            }
            (EventKind::ToolCallDeferred { call_id, .. }, _) => {
                self.results
                    .entry(call_id.clone())
                    .or_insert_with(|| "under way; you will be told the result".into());
                return;
            }
            (EventKind::SessionForked { recap, .. }, _) if self.scope.whole_conversation => {
                for line in recap.iter().rev() {
                    if self.bytes >= MAX_RECAP_BYTES + self.news_bytes {
                        self.is_whole = false;
                        break;
                    }
                    self.bytes += line.len();
                    self.newest_first.push(line.clone());
                }
                return;
            }
            (_, Some(text)) => json!({"user": head(text, MAX_TEXT_BYTES)}),
            (EventKind::AgentMessageCompleted { text, partial, .. }, _) if self.scope.whole_conversation => {
                json!({if *partial { "assistant, cut short" } else { "assistant" }: head(text, MAX_TEXT_BYTES)})
            }
            (EventKind::TurnCancelled { .. } | EventKind::TurnSuperseded { .. }, _)
                if self.scope.whole_conversation =>
            {
                json!({"host": "The user stopped the work above. Do not take it up again unasked."})
            }
            (EventKind::TurnFailed { failure, .. }, _) if self.scope.whole_conversation => {
                json!({"host": format!("The work above failed ({}), and the user was told.", failure.code)})
            }
            (EventKind::ToolCallStarted { call_id, name, input }, _) => json!({
                "tool": name,
                "input": head(&input.to_string(), MAX_CALL_BYTES),
                "outcome": self.results.remove(call_id).unwrap_or_else(|| if name == WAIT_FOR_INPUT { "still waiting" } else { "held for a person; not run" }.into()),
            }),
            (EventKind::ToolCallFinished { call_id, is_error, content, outcome_unknown }, _) => {
                let is_news = event.sequence.is_some_and(|sequence| self.scope.news.contains(&sequence));
                let (used, room, least) = match (is_news, is_in_turn) {
                    (true, _) => (&mut self.news_bytes, MAX_NEWS_BYTES, MAX_TEXT_BYTES),
                    (_, true) => (&mut self.recent_bytes, MAX_RECENT_BYTES, MAX_CALL_BYTES),
                    _ => (&mut self.recent_bytes, 0, MAX_CALL_BYTES),
                };
                let content = match room.saturating_sub(*used).max(least) {
                    room if content.len() <= room => content.clone(),
                    room => format!("{} [cut short here, of {} bytes]", head(content, room), content.len()),
                };
                *used += content.len();
                let outcome = match (outcome_unknown, is_error) {
                    (true, _) => "unknown".into(),
                    (_, true) => json!({"error": content}),
                    _ => json!({"result": content}),
                };
                self.results.insert(call_id.clone(), outcome);
                return;
            }
            _ => return,
        };
        let line = entry.to_string();
        self.bytes += line.len();
        self.in_turn += usize::from(is_in_turn);
        self.newest_first.push(line);
    }

    /// The log has nothing older.
    pub(crate) fn reach_start(&mut self) {
        self.is_whole = true;
    }

    /// The sequence that the next older event is before. Turns that were rewound are passed over.
    pub(crate) fn before(event: &Event) -> u64 {
        match event.kind {
            EventKind::SessionRewound { from_sequence, .. } => from_sequence,
            _ => event.sequence.unwrap_or(0),
        }
    }

    /// Oldest first.
    pub(crate) fn into_entries(self) -> Vec<String> {
        let cut = (!self.is_whole).then(|| json!({"host": "Older entries are left out."}).to_string());
        cut.into_iter().chain(self.newest_first.into_iter().rev()).collect()
    }

    pub(crate) fn finish(self) -> String {
        let lines = |entries: &[String]| Vec::from_iter(entries.iter().rev().map(String::as_str)).join("\n");
        let (this_turn, earlier) = self.newest_first.split_at(self.in_turn);
        let mut text = String::from(NOTE);
        if self.scope.whole_conversation {
            text += "Your transcript was lost. This is the conversation so far, one JSON object a line.\n";
            text += &lines(earlier);
            text.push('\n');
        }
        if self.scope.is_continued {
            text += "Your work on the user's message was stopped for a while. Carry on with it now.\n";
        }
        if !this_turn.is_empty() {
            text += "This is what became of your work on it. A call whose outcome is \"unknown\" may or may not \
                     have taken effect, so check before you repeat it.\n";
            text += &lines(this_turn);
            text.push('\n');
        }
        if !self.is_whole {
            text += "Older entries are left out.\n";
        }
        text
    }
}
