//! Keeps known secrets out of events.

use memchr::memmem::Finder;
use serde_json::Value;

use super::{Content, EventKind};

const MASK: &str = "[redacted]";
/// A shorter value would be found in ordinary text.
const MIN_SECRET_BYTES: usize = 8;

#[derive(Default)]
pub(crate) struct Redactor {
    /// Longest first, so that a secret which holds another is masked whole.
    secrets: Vec<(String, Finder<'static>)>,
}

impl Redactor {
    pub(crate) fn new(secrets: impl IntoIterator<Item = String>) -> Self {
        let mut secrets: Vec<_> =
            secrets.into_iter().filter(|secret| secret.len() >= MIN_SECRET_BYTES).collect();
        secrets.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        secrets.dedup();
        Self {
            secrets: secrets
                .into_iter()
                .map(|secret| (secret.clone(), Finder::new(&secret).into_owned()))
                .collect(),
        }
    }

    pub(crate) fn text(&self, text: &mut String) {
        for (secret, finder) in &self.secrets {
            if finder.find(text.as_bytes()).is_some() {
                *text = text.replace(secret, MASK);
            }
        }
    }

    /// Redacts text that more will follow, and returns its end if that may be the start of a secret.
    pub(crate) fn unfinished(&self, text: &mut String) -> String {
        self.text(text);
        let starts = self.secrets.iter().filter_map(|(secret, _)| {
            (text.len().saturating_sub(secret.len())..text.len())
                .find(|&at| secret.as_bytes().starts_with(&text.as_bytes()[at..]))
        });
        starts.min().map(|at| text.split_off(at)).unwrap_or_default()
    }

    pub(crate) fn json(&self, value: &mut Value) {
        match value {
            _ if self.secrets.is_empty() => {}
            Value::String(text) => self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.json(item)),
            Value::Object(members) => {
                let redact = |(mut key, mut member)| {
                    self.text(&mut key);
                    self.json(&mut member);
                    (key, member)
                };
                *members = std::mem::take(members).into_iter().map(redact).collect();
            }
            _ => {}
        }
    }

    pub(crate) fn content(&self, content: &mut Content) {
        self.text(&mut content.text);
        self.json(&mut content.metadata);
    }

    pub(crate) fn event(&self, event: &mut EventKind) {
        match event {
            EventKind::MessageAccepted { content, .. } => self.content(content),
            EventKind::TurnCompleted { output, result, .. } => {
                self.text(output);
                result.iter_mut().for_each(|result| self.json(result));
            }
            EventKind::TurnFailed { failure, .. } => self.text(&mut failure.error),
            EventKind::ToolCallStarted { name, input, .. } => {
                self.text(name);
                self.json(input);
            }
            EventKind::ApprovalRequested { approvals } => {
                approvals.iter_mut().for_each(|approval| self.json(&mut approval.input));
            }
            EventKind::ApprovalSettled { by, reason, .. } => {
                by.iter_mut().chain(reason).for_each(|text| self.text(text));
            }
            EventKind::AgentMessageDelta { delta: text, .. }
            | EventKind::AgentThoughtDelta { delta: text, .. }
            | EventKind::AgentMessageCompleted { text, .. }
            | EventKind::AgentThoughtCompleted { text, .. }
            | EventKind::ToolCallFinished { content: text, .. }
            | EventKind::TurnContinued { reason: text }
            | EventKind::SessionReseeded { reason: text }
            | EventKind::AgentRetry { error: text, .. }
            | EventKind::AgentDiagnostic { text } => self.text(text),
            EventKind::MessageCancelled { .. }
            | EventKind::TurnStarted { .. }
            | EventKind::TurnSteered { .. }
            | EventKind::TurnCancelled { .. }
            | EventKind::TurnSuperseded { .. }
            | EventKind::StatusChanged { .. } => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn redactor() -> Redactor {
        Redactor::new(["sk-canary-123".into(), "short".into()])
    }

    #[test]
    fn a_secret_is_masked_wherever_the_stream_is_cut() {
        let (redactor, whole) = (redactor(), "a sk-sk-canary-123, é short sk-canary-123.");
        for size in 1..whole.len() {
            let (mut shown, mut held) = (String::new(), String::new());
            for piece in whole.chars().collect::<Vec<_>>().chunks(size) {
                let mut text = held + &String::from_iter(piece);
                held = redactor.unfinished(&mut text);
                shown += &text;
            }
            assert_eq!(shown + &held, "a sk-[redacted], é short [redacted].", "pieces of {size}");
        }
    }

    #[test]
    fn keys_and_nested_values_are_masked() {
        let mut value = json!({"sk-canary-123": [{"k": "x sk-canary-123"}], "n": 1});
        redactor().json(&mut value);
        assert_eq!(value, json!({"[redacted]": [{"k": "x [redacted]"}], "n": 1}));
    }
}
