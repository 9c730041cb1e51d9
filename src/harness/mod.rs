//! Adapters between one CLI's wire format and the neutral frames. There is no I/O here.

mod claude;

#[cfg(test)]
mod conformance;

use std::path::Path;

pub(crate) use self::claude::Claude;
use crate::protocol::{
    Health,
    frame::{Command, Frame, Voice},
    launch::{Launch, Opening, Variables},
    ndjson::Line,
    settings::{Checked, Settings},
};

/// All that is particular to one CLI.
pub(crate) trait Harness: Send + Sync {
    /// The host's variables that this CLI needs, other than credentials.
    fn host_variables(&self) -> &'static [&'static str];

    /// The variables that can hold its credential.
    fn credentials(&self) -> &'static [&'static str];

    /// The variable and value for a key that the user's login has stored where the agent will not look.
    fn stored_key(
        &self,
        _env: &Variables,
        _read: &dyn Fn(&Path) -> Option<Vec<u8>>,
    ) -> Option<(&'static str, String)> {
        None
    }

    fn mcp_dialect(&self) -> McpDialect;

    /// Refuses a setting that the CLI would ignore.
    fn check(&self, settings: &Settings) -> Checked;

    /// Commands that show whether the CLI is ready for work, most basic first. None calls a model.
    fn probes(&self, settings: &Settings, home: &Path) -> Vec<Probe>;

    /// How to start a process, and the codec for it. What to write to it first goes in `out`.
    fn open(&self, settings: &Settings, opening: Opening<'_>, out: &mut Output) -> (Launch, Box<dyn Codec>);
}

/// The state of the wire to one process.
pub(crate) trait Codec: Send {
    fn encode(&mut self, command: Command, out: &mut Output);

    /// Takes any bytes. What it cannot read becomes a diagnostic.
    fn decode(&mut self, line: Line<'_>, out: &mut Output);
}

pub(crate) struct Probe {
    pub launch: Launch,
    /// What its output means, with the remedy if something is wrong.
    pub judge: fn(&str) -> (Health, String),
}

/// A CLI's own additions to MCP.
#[derive(Clone, Copy)]
pub(crate) struct McpDialect {
    /// The member of a call's `_meta` that holds the id under which the CLI reports the call.
    pub call_id_key: &'static str,
    /// The member of a tool's `_meta`, and its value, that lets large results reach the model.
    pub large_results: Option<(&'static str, u64)>,
}

#[derive(Default)]
pub(crate) struct Output {
    /// For the session.
    pub frames: Vec<Frame>,
    /// For the process's stdin.
    pub bytes: Vec<u8>,
}

impl Output {
    /// Adds a delta, as part of the one before if that has not been passed on yet.
    fn delta(&mut self, voice: Voice, id: &str, more: &str) {
        match self.frames.last_mut() {
            Some(Frame::Delta { id: last, text, .. }) if last == id => text.push_str(more),
            _ => self.frames.push(Frame::Delta { voice, id: id.to_owned(), text: more.to_owned() }),
        }
    }

    fn progress(&mut self) {
        if self.frames.last() != Some(&Frame::Progress) {
            self.frames.push(Frame::Progress);
        }
    }
}
