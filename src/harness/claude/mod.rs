//! Claude Code as a held process, over `stream-json` and its control channel.

mod control;
mod launch;
mod outcome;
mod probes;
mod tools;
mod transcript;
mod wire;

#[cfg(test)]
mod tests;

use std::path::Path;

use serde_json::json;

use self::{control::Control, transcript::Transcript, wire::Kind};
use super::{Codec, Harness, McpDialect, Output, Probe};
use crate::protocol::{
    content::Whereabouts,
    frame::{Command, Frame, Part},
    launch::{Launch, Opening, Variables},
    ndjson::{self, Line},
    settings::{Checked, Settings},
};

const EFFORTS: [&str; 5] = ["low", "medium", "high", "xhigh", "max"];

const MAX_TASKS: usize = 256;

pub(crate) struct Claude;

impl Harness for Claude {
    fn host_variables<'a>(&self, _: &'a Settings) -> Vec<&'a str> {
        vec!["ANTHROPIC_BASE_URL", launch::CONFIG_DIR]
    }

    fn credentials<'a>(&self, _: &'a Settings) -> Vec<&'a str> {
        vec![launch::API_KEY, launch::OAUTH_TOKEN, launch::AUTH_TOKEN]
    }

    fn stored_key(
        &self,
        env: &Variables,
        read: &dyn Fn(&Path) -> Option<Vec<u8>>,
    ) -> Option<(&'static str, String)> {
        // A Console login is kept among the user's settings, which the agent does not get.
        let settings =
            read(&Path::new(env.get(launch::CONFIG_DIR).or(env.get("HOME"))?).join(".claude.json"))?;
        let settings: serde_json::Value = wire::parse(&settings).ok()?;
        Some((launch::API_KEY, settings["primaryApiKey"].as_str()?.to_owned()))
    }

    fn model_url<'a>(&self, _: &'a Settings) -> Option<(&'a str, &'a str)> {
        Some(("ANTHROPIC_BASE_URL", "https://api.anthropic.com"))
    }

    fn transcript(&self, native: &str) -> Option<Whereabouts> {
        Some(Whereabouts { within: ("projects", 1), name_ends: format!("{native}.jsonl") })
    }

    fn loads_skills(&self) -> bool {
        true
    }

    fn mcp_dialect(&self) -> McpDialect {
        // Without this, a result past some 50,000 characters becomes a path that the agent may not read.
        let large_results = Some(("anthropic/maxResultSizeChars", 500_000));
        McpDialect {
            uses_door: false,
            lists_again: true,
            call_id_key: Some("claudecode/toolUseId"),
            large_results,
        }
    }

    fn check(&self, settings: &Settings) -> Checked {
        super::refuse_acp_settings("Claude Code", settings)?;
        super::refuse(
            "Claude Code",
            [("prices", settings.prices.is_some(), "reports its own cost; leave this out")],
        )?;
        match settings.effort.as_deref() {
            Some(effort) if !EFFORTS.contains(&effort) => {
                Err(("effort", format!("{effort:?} is not one of: {}", EFFORTS.join(", "))))
            }
            _ => Ok(()),
        }
    }

    fn probes(&self, settings: &Settings, home: &Path) -> Vec<Probe> {
        probes::all(settings, home)
    }

    fn open(&self, settings: &Settings, opening: Opening<'_>, out: &mut Output) -> (Launch, Box<dyn Codec>) {
        let mut codec = ClaudeCodec { control: Control::default(), transcript: Transcript::new(settings) };
        codec.control.initialize(launch::initialize_request(settings, opening), out);
        if settings.has_host_tools() && opening.resume.is_some() {
            codec.control.withhold_prompts();
        }
        (launch::command_line(settings, opening), Box::new(codec))
    }
}

struct ClaudeCodec {
    control: Control,
    transcript: Transcript,
}

impl Codec for ClaudeCodec {
    fn encode(&mut self, command: Command, out: &mut Output) {
        match command {
            Command::Prompt { wire, parts } => {
                self.transcript.expect(wire);
                let content = Vec::from_iter(parts.into_iter().map(|part| match part {
                    Part::Text(text) => wire::UserBlock::Text { text },
                    Part::Image(image) => wire::UserBlock::Image {
                        source: json!({"type": "base64", "media_type": image.media_type, "data": image.data}),
                    },
                }));
                self.control.prompt(&wire::Prompt::new(wire, content), out);
            }
            Command::Interrupt => self.control.interrupt(out),
            Command::Yield => self.control.is_yielding = true,
            Command::Permit { call_id, verdict } => self.control.permit(&call_id, verdict, out),
            Command::Mcp(message) => self.control.send_mcp(message, out),
        }
    }

    fn decode(&mut self, line: Line<'_>, out: &mut Output) {
        let Line::Whole(line) = line else {
            self.transcript.note_lost_line();
            return out.skipped_line();
        };
        if line.trim_ascii().is_empty() || self.read(line, out).is_ok() {
            return;
        }
        let repaired = ndjson::repair(line);
        if self.read(repaired.as_bytes(), out).is_err() {
            match (wire::parse(line).map(|frame: wire::Envelope<'_>| frame.kind), wire::parse(line)) {
                (Ok(Kind::Result), _) => self.transcript.note_lost_line(),
                (Ok(Kind::ControlRequest), Ok(id)) => Control::refuse_unreadable(id, out),
                _ => {}
            }
            out.noise(&repaired);
        }
    }
}

impl ClaudeCodec {
    /// Reads one frame. On an error nothing has changed.
    fn read(&mut self, line: &[u8], out: &mut Output) -> serde_json::Result<()> {
        // Nearly every line is a stream event, so one pass reads those whole and sorts the others.
        let envelope: wire::Envelope<'_> = wire::parse(line)?;
        let transcript = &mut self.transcript;
        match envelope.kind {
            Kind::StreamEvent => match envelope.event {
                Some(event) if envelope.parent_tool_use_id.is_none() => transcript.stream_event(event, out),
                _ => out.progress(),
            },
            Kind::System => match envelope.subtype {
                Some(wire::Subtype::Init) => transcript.init(wire::parse(line)?, out),
                Some(wire::Subtype::ApiRetry) => outcome::retry(&wire::parse(line)?, out),
                Some(wire::Subtype::SessionStateChanged) => {
                    transcript.state_changed(&wire::parse(line)?, out)
                }
                Some(wire::Subtype::BackgroundTasksChanged) => {
                    let tasks = wire::parse::<wire::Tasks>(line)?.tasks.into_iter().take(MAX_TASKS);
                    out.frames.push(Frame::Tasks(tasks.map(|task| task.task_id).collect()));
                }
                Some(wire::Subtype::CompactBoundary | wire::Subtype::ThinkingTokens) => out.progress(),
                _ => {}
            },
            Kind::CommandLifecycle => transcript.lifecycle(&wire::parse(line)?, out),
            Kind::Assistant => {
                transcript.assistant(wire::parse(line)?, envelope.parent_tool_use_id.is_some(), out)
            }
            Kind::User => transcript.user(wire::parse(line)?, out),
            Kind::Result => {
                transcript.result(wire::parse(line)?, out);
                self.control.is_yielding = false;
            }
            Kind::RateLimitEvent => transcript.rate_limit(&wire::parse(line)?),
            Kind::ControlRequest => self.control.request(wire::parse(line)?, out),
            Kind::ControlResponse => self.control.response(wire::parse(line)?, out),
            Kind::ControlCancelRequest => self.control.cancelled(&wire::parse(line)?, out),
            Kind::Other => {}
        }
        Ok(())
    }
}
