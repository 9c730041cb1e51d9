//! Adapters between one CLI's wire format and the neutral frames. There is no I/O here.

mod acp;
mod claude;
mod codex;
mod rpc;

#[cfg(test)]
mod conformance;
#[cfg(test)]
mod rpc_tests;

use std::path::Path;

pub(crate) use self::{acp::Acp, claude::Claude, codex::Codex};
use crate::protocol::{
    Health,
    content::Whereabouts,
    frame::{Command, Frame, Voice},
    launch::{Launch, Opening, Variables},
    ndjson::{Line, MAX_LINE_BYTES},
    settings::{Checked, Settings},
    text,
};

/// The state machine shortens noise further, once it has masked any secret in it.
const MAX_NOISE_BYTES: usize = 8 << 10;

/// All that is particular to one CLI.
pub(crate) trait Harness: Send + Sync {
    /// The host's variables that this CLI needs, other than credentials.
    fn host_variables<'a>(&self, settings: &'a Settings) -> Vec<&'a str>;

    /// The variables that can hold its credential.
    fn credentials<'a>(&self, settings: &'a Settings) -> Vec<&'a str>;

    /// The variable and value for a key that the user's login has stored where the agent will not look.
    fn stored_key(
        &self,
        _env: &Variables,
        _read: &dyn Fn(&Path) -> Option<Vec<u8>>,
    ) -> Option<(&'static str, String)> {
        None
    }

    /// The variable that the CLI reads its model's URL from, and the URL that it has otherwise. A relay needs this.
    fn model_url<'a>(&self, settings: &'a Settings) -> Option<(&'a str, &'a str)>;

    /// How to find the one file from which the CLI can resume that conversation, if there is such a file.
    fn transcript(&self, _native: &str) -> Option<Whereabouts> {
        None
    }

    /// Whether the CLI loads the skills of its settings by itself. If not, its instructions tell of them.
    fn loads_skills(&self) -> bool {
        false
    }

    /// Whether a script stands in for the CLI, so that there is no model.
    fn is_scripted(&self) -> bool {
        false
    }

    fn mcp_dialect(&self) -> McpDialect;

    /// Refuses a setting that the CLI would ignore, and a limit that it cannot enforce.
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

type Judge = dyn Fn(&str) -> (Health, String) + Send + Sync;

pub(crate) struct Probe {
    pub launch: Launch,
    /// What its output means, with the remedy if something is wrong.
    pub judge: Box<Judge>,
}

/// How a CLI speaks MCP.
#[derive(Clone, Copy)]
pub(crate) struct McpDialect {
    /// It connects to the door. If not, MCP is carried in its own frames.
    pub uses_door: bool,
    /// It lists the tools again when it is told that they have changed.
    pub lists_again: bool,
    /// The member of a call's `_meta` that holds the id under which the CLI reports the call.
    /// With none, the harness leaves host calls to the bridge to report.
    pub call_id_key: Option<&'static str>,
    /// The member of a tool's `_meta`, and its value, that lets large results reach the model.
    pub large_results: Option<(&'static str, u64)>,
}

impl McpDialect {
    pub(crate) const DOOR: Self =
        Self { uses_door: true, lists_again: false, call_id_key: None, large_results: None };
}

/// Refuses the first of these settings that is stated, as one that this harness cannot honour.
fn refuse<const N: usize>(harness: &str, settings: [(&'static str, bool, &str); N]) -> Checked {
    match settings.into_iter().find(|(_, is_stated, _)| *is_stated) {
        Some((key, _, why)) => Err((key, format!("{harness} {why}"))),
        None => Ok(()),
    }
}

fn refuse_acp_settings(harness: &str, settings: &Settings) -> Checked {
    let why = "is no ACP agent; leave this out";
    refuse(
        harness,
        [
            ("acp_mode", settings.acp_mode.is_some(), why),
            ("acp_meta", settings.acp_meta.is_some(), why),
            ("model_api", settings.model_api.is_some(), why),
        ],
    )
}

/// Judges a version that a CLI printed.
fn judge_version(name: &str, found: &str, tested: &str) -> (Health, String) {
    if found == tested {
        return (Health::Ok, format!("{name} {tested}"));
    }
    (
        Health::Warning,
        format!("{name} {found:.40} is not the tested version; if it misbehaves, install {tested}"),
    )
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

    fn noise(&mut self, text: &str) {
        self.frames.push(Frame::Diagnostic(text::head(text.trim(), MAX_NOISE_BYTES).into_owned()));
    }

    fn skipped_line(&mut self) {
        self.noise(&format!("a line over {} MiB was skipped", MAX_LINE_BYTES >> 20));
    }

    fn progress(&mut self) {
        if self.frames.last() != Some(&Frame::Progress) {
            self.frames.push(Frame::Progress);
        }
    }
}
