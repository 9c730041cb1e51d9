//! Claude Code's lines as the wire's events. The wire mirrors members that the harness's neutral frames leave out.

use serde_json::Value;

use crate::protocol::{
    settings::HOST_SERVER,
    wire::{Delta, WrapperEvent},
};

/// Lines that the CLI is known to write, and that mean nothing to an adapter.
const HOUSEKEEPING: [&str; 6] =
    ["system", "command_lifecycle", "rate_limit_event", "keep_alive", "tool_progress", "prompt_suggestion"];

#[derive(Default)]
pub(super) struct Translator {
    forwards_subagents: bool,
    has_tools: bool,
    voices: [Voice; 2],
}

/// The thoughts, or the messages.
#[derive(Default)]
struct Voice {
    sealed: u64,
    /// Whether text has gone out under the next id.
    has_streamed: bool,
}

pub(super) type DeltaEvent = fn(Delta) -> WrapperEvent;

/// In the order of [`Translator::voices`]: the stem of an id, and the type of a block, which is also the member with its text.
const VOICES: [(&str, &str, DeltaEvent); 2] =
    [("thought", "thinking", WrapperEvent::ThoughtDelta), ("message", "text", WrapperEvent::MessageDelta)];

impl Translator {
    pub(super) fn new(forwards_subagents: bool, has_tools: bool) -> Self {
        Self { forwards_subagents, has_tools, ..Self::default() }
    }

    /// `None` for a line that is not recognised.
    pub(super) fn translate(&mut self, frame: Value) -> Option<Vec<WrapperEvent>> {
        let text = |member: &str| frame[member].as_str().map(str::to_owned);
        let is_subagents = frame["parent_tool_use_id"].as_str().is_some_and(|id| !id.is_empty());
        let event = match (frame["type"].as_str()?, frame["subtype"].as_str()) {
            ("stream_event" | "assistant" | "user", _) if is_subagents && !self.forwards_subagents => {
                return Some(Vec::new());
            }
            ("stream_event" | "assistant" | "user", _) => {
                return Some((0..VOICES.len()).filter_map(|voice| self.delta(voice, &frame)).collect());
            }
            ("system", Some("init")) => {
                let is_connected =
                    |server: &Value| server["name"] == HOST_SERVER && server["status"] == "connected";
                let lacks_tools = self.has_tools && !items(&frame["mcp_servers"]).any(is_connected);
                WrapperEvent::Init {
                    model: text("model"),
                    tools: frame["tools"]
                        .as_array()
                        .map(|names| names.iter().filter_map(Value::as_str).map(Into::into).collect()),
                    mcp_server_errors: lacks_tools.then(|| vec![HOST_SERVER.into()]),
                    raw: Some(frame),
                }
            }
            ("system", Some("api_retry")) => WrapperEvent::Retry {
                attempt: frame["attempt"].as_u64().unwrap_or(0),
                max_retries: frame["max_retries"].as_u64(),
                retry_delay_ms: frame["retry_delay_ms"].as_number().cloned(),
                error_status: frame["error_status"].as_u64(),
                error: text("error"),
            },
            ("result", _) => WrapperEvent::Result {
                is_error: frame["is_error"] == true,
                result_text: text("result"),
                session_id: text("session_id"),
                total_cost_usd: frame["total_cost_usd"].as_f64(),
                usage: frame["usage"].as_object().cloned(),
                subtype: text("subtype"),
                stop_reason: text("stop_reason"),
                raw: Some(frame),
            },
            (kind, _) => return HOUSEKEEPING.contains(&kind).then(Vec::new),
        };
        Some(vec![event])
    }

    fn delta(&mut self, voice: usize, frame: &Value) -> Option<WrapperEvent> {
        let ((stem, kind, event), Voice { sealed, has_streamed }) = (VOICES[voice], &mut self.voices[voice]);
        let id = format!("{stem}-{sealed}");
        if frame["type"] == "stream_event" {
            let delta = &frame["event"]["delta"];
            let text = delta[kind].as_str().filter(|text| {
                !text.is_empty()
                    && delta["type"].as_str().and_then(|it| it.strip_suffix("_delta")) == Some(kind)
            })?;
            *has_streamed = true;
            return Some(event(Delta { id, delta: text.into(), is_complete: None }));
        }
        let content = &frame["message"]["content"];
        let blocks =
            items(content).filter(|block| block["type"] == kind).filter_map(|block| block[kind].as_str());
        let whole = String::from_iter(blocks.chain(content.as_str().filter(|_| kind == "text")));
        if whole.is_empty() || frame["type"] == "user" && !*has_streamed {
            return None;
        }
        *sealed += 1;
        Some(event(Delta {
            id,
            delta: if std::mem::take(has_streamed) { String::new() } else { whole },
            is_complete: Some(true),
        }))
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
