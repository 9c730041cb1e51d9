//! The agent's text, from its first delta to its completed message.

use std::mem;

use super::Conversation;
use crate::protocol::{frame::Voice, ndjson::MAX_LINE_BYTES, record::LiveText};

/// The message or thought being written. It is kept so that a turn cut short still has its text.
pub(super) struct Draft {
    voice: Voice,
    id: String,
    shown: String,
    /// What may be the start of a secret. The next delta tells.
    held: String,
    /// The sequence of the last event before it.
    after: u64,
}

impl Conversation {
    pub(super) fn extend_draft(&mut self, voice: Voice, id: String, mut text: String) {
        let Some(turn) = self.saved.speaker().map(|turn| turn.stamp()) else { return };
        if self.draft.as_ref().is_some_and(|draft| draft.id != id) {
            self.close_draft();
        }
        let draft = self.draft.get_or_insert_with(|| Draft {
            voice,
            id: id.clone(),
            shown: String::new(),
            held: String::new(),
            after: self.sequence,
        });
        // No longer text could ever be completed, since that takes one line.
        if draft.shown.len() > MAX_LINE_BYTES {
            return;
        }
        text.insert_str(0, &mem::take(&mut draft.held));
        draft.held = self.redactor.unfinished(&mut text);
        draft.shown += &text;
        self.deltas.push(LiveText { voice, id, text, after: draft.after, turn, at: self.now });
    }

    pub(super) fn say(&mut self, voice: Voice, id: String, text: String, partial: bool) {
        let was_streamed = self.draft.take_if(|draft| draft.id == id).is_some();
        if self.saved.speaker().is_some() && (was_streamed || !text.is_empty()) {
            self.close_draft();
            if voice == Voice::Message {
                self.note_last_text(&text);
            }
            self.emit_for_speaker(voice.completed(id, text, partial));
        }
    }

    pub(super) fn close_draft(&mut self) {
        if let Some(Draft { voice, id, shown, held, .. }) = self.draft.take() {
            self.emit_for_speaker(voice.completed(id, shown + &held, true));
        }
    }
}
