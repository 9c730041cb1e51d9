//! Shows events to a person: the agent's text as it comes, and a line for all else that matters.

use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

use anstyle::Style;
use serde_json::Value;
use steerage::{Event, EventKind};

use crate::{
    error::CliError,
    terminal::{BAD, DIM, NOTICE, TOOL, note, plain},
};

const MAX_SUMMARY_CHARS: usize = 100;
/// The members of a tool's input that say most about it.
const TELLING_MEMBERS: [&str; 6] = ["command", "file_path", "notebook_path", "pattern", "url", "query"];

/// Where the agent's text goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Text {
    Stdout,
    /// Stdout is kept for the final reply.
    Hidden,
    /// Stdout, and the progress with it.
    Together,
}

pub(crate) struct View {
    text: Text,
    /// The message being shown, and how many of its bytes have been.
    shown: (String, usize),
    cursor: Cursor,
    failure: Option<io::Error>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cursor {
    AtLineStart,
    InText,
    InPrompt,
    InSpinner,
}

impl View {
    pub(crate) fn new(text: Text) -> Self {
        Self { text, shown: Default::default(), cursor: Cursor::AtLineStart, failure: None }
    }

    pub(crate) fn show(&mut self, event: &Event) {
        match &event.kind {
            EventKind::AgentMessageDelta { id, offset, delta, .. } => {
                // After a reconnection the text so far comes again.
                let shown = if self.shown.0 == *id { self.shown.1 } else { 0 };
                self.shown = (id.clone(), shown.max(offset + delta.len()));
                self.write_text(delta.get(shown.saturating_sub(*offset)..).unwrap_or_default());
            }
            EventKind::AgentMessageCompleted { id, text, .. } => {
                let shown = if self.shown.0 == *id { self.shown.1 } else { 0 };
                self.write_text(text.get(shown..).unwrap_or_default());
                self.end_line();
            }
            EventKind::AgentThoughtCompleted { text, .. } => self.line(DIM, &format!("∴ {}", summary(text))),
            EventKind::ToolCallStarted { name, input, .. } => {
                let telling =
                    TELLING_MEMBERS.iter().find_map(|member| input.get(member).and_then(Value::as_str));
                self.line(TOOL, &format!("● {name} {}", summary(telling.unwrap_or(&input.to_string()))));
            }
            EventKind::ToolCallFinished { is_error, content, .. } => {
                self.line(if *is_error { NOTICE } else { DIM }, &format!("  └ {}", summary(content)));
            }
            EventKind::TurnCompleted { result: Some(result), .. } => {
                self.write_text(&format!("{result:#}"));
                self.end_line();
            }
            EventKind::ToolCallDeferred { call_id, .. } => {
                self.line(NOTICE, &format!("‖ waiting for the result of {call_id}"))
            }
            EventKind::TurnSteered { .. } => self.line(DIM, "↳ the agent took the steer"),
            EventKind::TurnContinued { reason, .. } => {
                self.line(NOTICE, &format!("↻ the turn goes on: {}", summary(reason)))
            }
            EventKind::SessionReseeded { reason, .. } => {
                self.line(NOTICE, &format!("↻ retelling the conversation: {reason}"))
            }
            EventKind::AgentRetry { attempt, error, .. } => {
                self.line(NOTICE, &format!("↻ retry {attempt}: {error}"))
            }
            EventKind::AgentDiagnostic { text, .. } => self.line(DIM, &format!("! {}", summary(text))),
            EventKind::CapacityWaiting { earliest_reset_at, .. } => {
                self.line(
                    NOTICE,
                    &format!("‖ waiting out the provider's rate limit, until {earliest_reset_at}"),
                );
            }
            EventKind::WaitStarted { reason, .. } => {
                self.line(NOTICE, &format!("‖ waiting for input: {}", summary(reason)))
            }
            EventKind::InputPending { kind, source: Some(source), .. } => {
                self.line(DIM, &format!("← {kind} from {source}"))
            }
            EventKind::GoalSet { text, .. } | EventKind::GoalUpdated { text, .. } => {
                self.line(DIM, &format!("◎ the goal: {}", summary(text)))
            }
            EventKind::GoalPaused { reason, .. } => {
                self.line(NOTICE, &format!("‖ the goal is paused: {reason}"))
            }
            EventKind::Paused { reason, terminal: false, .. } => {
                self.line(NOTICE, &format!("‖ the session is paused: {reason}"))
            }
            EventKind::WorkspaceSynced { report, .. } => {
                let conflicts = report
                    .conflicts
                    .iter()
                    .map(|it| format!("! both sides changed {}; nothing is lost", it.path));
                let skipped =
                    report.skipped.iter().map(|it| format!("! {} was not stored: {}", it.path, it.reason));
                conflicts.chain(skipped).for_each(|line| self.line(NOTICE, &line));
            }
            EventKind::WorkspaceReset { .. } => {
                self.line(NOTICE, "! its disk was lost, and the stored files are put back")
            }
            EventKind::TurnFailed { failure, .. } => self.line(BAD, &format!("✗ {failure}")),
            EventKind::TurnCancelled { reason, .. }
            | EventKind::TurnSuperseded { reason, .. }
            | EventKind::MessageCancelled { reason, .. } => self.line(NOTICE, &format!("■ {reason}")),
            _ => {}
        }
    }

    pub(crate) fn line(&mut self, style: Style, text: &str) {
        self.prompt(style, text);
        self.end_line();
    }

    /// A line for a program to read.
    pub(crate) fn raw_line(&mut self, line: &str) {
        self.failure = self.failure.take().or(writeln!(io::stdout(), "{line}").err());
    }

    pub(crate) fn prompt(&mut self, style: Style, text: &str) {
        self.end_line();
        self.note(style, text);
        self.cursor = Cursor::InPrompt;
    }

    /// The person has pressed Enter.
    pub(crate) fn took_input(&mut self) {
        if io::stdin().is_terminal() {
            self.cursor = Cursor::AtLineStart;
        }
    }

    /// Shows that the wait goes on, on a line that the next output replaces.
    pub(crate) fn spin(&mut self, waited: Duration) {
        if io::stderr().is_terminal() && matches!(self.cursor, Cursor::AtLineStart | Cursor::InSpinner) {
            self.prompt(DIM, &format!("working… {}s", waited.as_secs()));
            self.cursor = Cursor::InSpinner;
        }
    }

    pub(crate) fn end_line(&mut self) {
        match std::mem::replace(&mut self.cursor, Cursor::AtLineStart) {
            Cursor::AtLineStart => {}
            Cursor::InText => self.put("\n"),
            Cursor::InPrompt => self.note(Style::new(), "\n"),
            Cursor::InSpinner => _ = write!(io::stderr(), "\r{:20}\r", ""),
        }
    }

    fn write_text(&mut self, text: &str) {
        if text.is_empty() || self.text == Text::Hidden {
            return;
        }
        if self.cursor != Cursor::InText {
            self.end_line();
        }
        self.put(text);
        self.cursor = if text.ends_with('\n') { Cursor::AtLineStart } else { Cursor::InText };
    }

    fn note(&mut self, style: Style, text: &str) {
        match self.text {
            Text::Together => {
                let written = write!(anstream::stdout(), "{style}{}{style:#}", plain(text));
                self.failure = self.failure.take().or(written.err());
            }
            _ => note(style, text),
        }
    }

    fn put(&mut self, text: &str) {
        let written = io::stdout().write_all(plain(text).as_bytes()).and_then(|()| io::stdout().flush());
        self.failure = self.failure.take().or(written.err());
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Whether all the agent's text got to stdout, or at least to a reader that chose to leave.
    pub(crate) fn finish(&mut self) -> Result<(), CliError> {
        self.end_line();
        self.failure.take().map_or(Ok(()), CliError::unwritten)
    }
}

/// The start of the first line.
pub(crate) fn summary(text: &str) -> String {
    let mut summary =
        String::from_iter(text.trim().lines().next().unwrap_or_default().chars().take(MAX_SUMMARY_CHARS));
    if summary.len() < text.trim().len() {
        summary += " …";
    }
    summary
}
