//! Keeps known secrets out of events.

use memchr::memmem::Finder;
use serde_json::Value;

use super::{Content, EventKind, Unmasked};

const MASK: &str = "[redacted]";
const MIN_SECRET_BYTES: usize = 8;
const MAX_WORD_BYTES: usize = 15;

#[derive(Default)]
pub(crate) struct Redactor {
    /// Longest first, so that a secret which holds another is masked whole.
    secrets: Vec<(String, Finder<'static>)>,
}

impl Redactor {
    pub(crate) fn new(secrets: impl IntoIterator<Item = String>) -> Self {
        let mut secrets: Vec<_> = secrets.into_iter().filter(|secret| is_distinctive(secret)).collect();
        secrets.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        secrets.dedup();
        Self {
            secrets: secrets
                .into_iter()
                .map(|secret| (secret.clone(), Finder::new(&secret).into_owned()))
                .collect(),
        }
    }

    /// One that also knows these.
    pub(crate) fn with(&self, more: Vec<String>) -> Self {
        Self::new(self.secrets.iter().map(|(secret, _)| secret.clone()).chain(more))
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

    /// Metadata is the caller's own, and is left alone.
    fn content(&self, content: &mut Content) {
        if self.secrets.iter().any(|(_, finder)| finder.find(content.text.as_bytes()).is_some()) {
            content.unmasked = Some(Unmasked(content.text.clone()));
            self.text(&mut content.text);
        }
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
            EventKind::RequestSettled { by, reason, answers, .. } => {
                by.iter_mut().chain(reason).chain(answers).for_each(|text| self.text(text));
            }
            EventKind::WorkspaceSynced { report } => report.paths_mut().for_each(|path| self.text(path)),
            EventKind::SessionRewound { unstored: texts, .. }
            | EventKind::SessionForked { recap: texts, .. } => {
                texts.iter_mut().for_each(|text| self.text(text))
            }
            EventKind::WorkspaceEdited { path: text, .. }
            | EventKind::AgentMessageDelta { delta: text, .. }
            | EventKind::AgentThoughtDelta { delta: text, .. }
            | EventKind::AgentMessageCompleted { text, .. }
            | EventKind::AgentThoughtCompleted { text, .. }
            | EventKind::ToolCallFinished { content: text, .. }
            | EventKind::TurnContinued { reason: text }
            | EventKind::SessionReseeded { reason: text }
            | EventKind::AgentRetry { error: text, .. }
            | EventKind::ToolAuthNeeded { error: text, .. }
            | EventKind::CredentialAuthNeeded { error: text }
            | EventKind::SetupFailed { error: text }
            | EventKind::WaitStarted { reason: text, .. }
            | EventKind::GoalRewriteProposed { rationale: text, .. }
            | EventKind::GoalRewriteRejected { rationale: text, .. }
            | EventKind::AgentDiagnostic { text } => self.text(text),
            // A question and a goal are made from text that is redacted already.
            EventKind::QuestionAsked { .. }
            | EventKind::GoalSet { .. }
            | EventKind::GoalUpdated { .. }
            | EventKind::GoalProgress { .. }
            | EventKind::GoalCompleted { .. }
            | EventKind::GoalPaused { .. }
            | EventKind::GoalResumed { .. }
            | EventKind::GoalCleared { .. }
            | EventKind::GoalContinuation { .. }
            | EventKind::InputPending { .. }
            | EventKind::WaitFinished { .. }
            | EventKind::CapacityWaiting { .. }
            | EventKind::ToolCallDeferred { .. }
            | EventKind::Paused { .. }
            | EventKind::Resumed { .. }
            | EventKind::Configured { .. }
            | EventKind::WorkspaceReset { .. }
            | EventKind::CommandFinished { .. }
            | EventKind::MessageCancelled { .. }
            | EventKind::TurnStarted { .. }
            | EventKind::TurnSteered { .. }
            | EventKind::TurnCancelled { .. }
            | EventKind::TurnSuperseded { .. }
            | EventKind::StatusChanged { .. } => {}
        }
    }
}

/// A short value, or a word such as `postgres`, would be found in ordinary text and spoil it.
fn is_distinctive(secret: &str) -> bool {
    let is_word = secret.len() <= MAX_WORD_BYTES && secret.bytes().all(|byte| byte.is_ascii_alphabetic());
    secret.len() >= MIN_SECRET_BYTES && !is_word
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn redactor() -> Redactor {
        Redactor::new(["sk-canary-123".into(), "sh0rt".into(), "postgres".into()])
    }

    #[test]
    fn a_secret_is_masked_wherever_the_stream_is_cut() {
        let (redactor, whole) = (redactor(), "a sk-sk-canary-123, é sh0rt postgres sk-canary-123.");
        for size in 1..whole.len() {
            let (mut shown, mut held) = (String::new(), String::new());
            for piece in whole.chars().collect::<Vec<_>>().chunks(size) {
                let mut text = held + &String::from_iter(piece);
                held = redactor.unfinished(&mut text);
                shown += &text;
            }
            assert_eq!(shown + &held, "a sk-[redacted], é sh0rt postgres [redacted].", "pieces of {size}");
        }
    }

    #[test]
    fn keys_and_nested_values_are_masked() {
        let mut value = json!({"sk-canary-123": [{"k": "x sk-canary-123"}], "n": 1});
        redactor().json(&mut value);
        assert_eq!(value, json!({"[redacted]": [{"k": "x [redacted]"}], "n": 1}));
    }
}
