//! Follows the conversation on the wire: which prompts a run holds, and what the model says in it.
//!
//! Results are matched to prompts by the lifecycle frames of their wire ids. Counting would go wrong,
//! since the CLI absorbs some prompts into a run, merges others, and starts runs by itself.

use std::mem;

use serde_json::Value;

use super::{outcome::Ledger, tools, wire};
use crate::{
    harness::Output,
    protocol::{
        CallId, Failure, FailureCode,
        frame::{CallResult, Frame, Voice, WireId},
        settings::{HOST_SERVER, Settings},
    },
};

pub(super) struct Transcript {
    needs_host_tools: bool,
    ledger: Ledger,
    native: String,
    /// Written, and not yet started.
    queued: Vec<WireId>,
    /// Started since the last result.
    members: Vec<WireId>,
    is_run_open: bool,
    /// A steer was absorbed, and the model has said nothing since.
    has_unanswered_steer: bool,
    /// The model's reply that is being streamed, and how many blocks of text have had an id.
    reply_id: String,
    blocks: u64,
    /// The block that deltas have come for, and its id.
    streamed: Option<(Voice, String)>,
    /// Stands in for a result that could not be read.
    last_text: String,
    /// The last line of the run was unreadable, so it may have been the result.
    lost_a_line: bool,
}

impl Transcript {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            needs_host_tools: settings.has_host_tools(),
            ledger: Ledger::new(settings),
            native: String::new(),
            queued: Vec::new(),
            members: Vec::new(),
            is_run_open: false,
            has_unanswered_steer: false,
            reply_id: String::new(),
            blocks: 0,
            streamed: None,
            last_text: String::new(),
            lost_a_line: false,
        }
    }

    pub(super) fn expect(&mut self, wire: WireId) {
        self.queued.push(wire);
    }

    pub(super) fn rate_limit(&mut self, event: &wire::RateLimitEvent) {
        self.ledger.note_rate_limit(event);
    }

    pub(super) fn note_lost_line(&mut self) {
        self.lost_a_line = true;
    }

    pub(super) fn lifecycle(&mut self, frame: &wire::Lifecycle<'_>, out: &mut Output) {
        match &*frame.state {
            "started" => self.take(&frame.command_uuid, out),
            // After `started` these say nothing reliable, but then the id has left the queue.
            "completed" | "cancelled" | "discarded" => {
                out.frames.extend(self.dequeue(&frame.command_uuid).map(Frame::Dropped));
            }
            _ => {}
        }
    }

    pub(super) fn init(&mut self, init: wire::Init<'_>, out: &mut Output) {
        let host = init.mcp_servers.iter().find(|server| server.name == HOST_SERVER);
        let host_status = host.map_or("missing", |server| &server.status);
        // A run that the CLI starts as it resumes does not wait for the handshake. One with a prompt does.
        let needs_host_tools = self.needs_host_tools && !self.members.is_empty();
        let fault = if !init.capabilities.iter().any(|capability| capability.0 == "msg_lifecycle_v1") {
            let error = "this Claude Code is too old to say which message a result answers; upgrade it";
            Failure::permanent(FailureCode::StartFailed, error)
        } else if needs_host_tools && host_status != "connected" {
            let error =
                format!("the agent did not connect to the host's tools (their server is {host_status})");
            Failure::transient(FailureCode::StartFailed, error)
        } else {
            self.open_run(out);
            if init.session_id != self.native {
                self.native.clone_from(&init.session_id);
                out.frames.push(Frame::Native(init.session_id));
                let absent =
                    init.mcp_servers.iter().filter(|it| it.status != "connected" && it.name != HOST_SERVER);
                out.frames.extend(
                    absent.map(|it| Frame::Diagnostic(format!("MCP server {} is {}", it.name, it.status))),
                );
            }
            return;
        };
        out.frames.push(Frame::Fatal(fault));
    }

    pub(super) fn stream_event(&mut self, event: wire::StreamEvent<'_>, out: &mut Output) {
        match (event.kind, event.delta) {
            (wire::StreamKind::ContentBlockDelta, Some(delta)) => match (delta.text, delta.thinking) {
                (Some(text), _) => self.delta(Voice::Message, &text.0, out),
                (_, Some(text)) => self.delta(Voice::Thought, &text.0, out),
                _ => out.progress(),
            },
            (wire::StreamKind::MessageStart, _) => {
                self.reply_id = event.message.map(|message| message.id).unwrap_or_default();
                self.lost_a_line = false;
            }
            (wire::StreamKind::ContentBlockStart, _) => self.streamed = None,
            _ => {}
        }
    }

    pub(super) fn assistant(&mut self, frame: wire::Assistant, is_subagent: bool, out: &mut Output) {
        self.lost_a_line = false;
        if frame.is_api_error_message {
            return self.ledger.note_api_error(frame.error);
        }
        for block in frame.message.content {
            self.has_unanswered_steer &= matches!(block, wire::AssistantBlock::Thinking { .. });
            let (voice, text) = match block {
                wire::AssistantBlock::ToolUse { id, name, input } if name != tools::STRUCTURED_OUTPUT => {
                    out.frames.push(Frame::CallStarted(tools::call(&id, &name, input)));
                    continue;
                }
                wire::AssistantBlock::Text { text } if !is_subagent => (Voice::Message, text),
                wire::AssistantBlock::Thinking { thinking } if !is_subagent => (Voice::Thought, thinking),
                _ => continue,
            };
            // A block's frame comes before the next block starts, so it is the one that was streamed.
            let id = match self.streamed.take_if(|(streamed, _)| *streamed == voice) {
                Some((_, id)) => id,
                None => block_id(&frame.message.id, &mut self.blocks),
            };
            if voice == Voice::Message {
                self.last_text.clone_from(&text);
            }
            out.frames.push(Frame::Said { voice, id, text, partial: frame.aborted });
        }
    }

    pub(super) fn user(&mut self, frame: wire::User, out: &mut Output) {
        let Value::Array(blocks) = frame.message.content else { return };
        for mut block in blocks {
            if let Some(call_id) = block["tool_use_id"].as_str().map(CallId::unchecked) {
                let content = text_of(block["content"].take());
                let result =
                    CallResult { content, is_error: block["is_error"] == true, outcome_unknown: false };
                out.frames.push(Frame::CallFinished { call_id, result });
            }
        }
    }

    pub(super) fn result(&mut self, result: wire::RunResult, out: &mut Output) {
        if let Some(frame) = Ledger::startup_failure(&result) {
            return out.frames.push(frame);
        }
        for uuid in &result.user_message_uuids {
            self.take(uuid, out);
        }
        self.open_run(out);
        (self.is_run_open, self.lost_a_line, self.streamed) = (false, false, None);
        // This process would show the model that steer *after* the next prompt, as if it had just come in,
        // and so have it answered in the next message's place. A resumed one keeps them in order.
        out.frames.extend(
            mem::take(&mut self.has_unanswered_steer).then_some(Frame::Spoiled).filter(|_| result.is_error),
        );
        let (answers, last_text) = (mem::take(&mut self.members), mem::take(&mut self.last_text));
        self.ledger.close_run(answers, result, last_text, out);
    }

    /// Going idle ends no run by itself. It does if the line before it was lost, as that was the result.
    pub(super) fn state_changed(&mut self, frame: &wire::StateChanged<'_>, out: &mut Output) {
        if frame.state == "idle" && self.is_run_open && self.lost_a_line {
            let result = Some(mem::take(&mut self.last_text));
            self.result(wire::RunResult { result, ..wire::RunResult::default() }, out);
        }
    }

    fn delta(&mut self, voice: Voice, text: &str, out: &mut Output) {
        self.streamed.take_if(|(streamed, _)| *streamed != voice);
        let (_, id) =
            self.streamed.get_or_insert_with(|| (voice, block_id(&self.reply_id, &mut self.blocks)));
        out.delta(voice, id, text);
    }

    fn open_run(&mut self, out: &mut Output) {
        if !mem::replace(&mut self.is_run_open, true) && self.members.is_empty() {
            out.frames.push(Frame::Unprompted);
        }
    }

    fn take(&mut self, uuid: &str, out: &mut Output) {
        if let Some(wire) = self.dequeue(uuid) {
            self.has_unanswered_steer |= self.is_run_open;
            self.members.push(wire);
            out.frames.push(Frame::Taken(wire));
        }
    }

    fn dequeue(&mut self, uuid: &str) -> Option<WireId> {
        let wire: WireId = uuid.parse().ok()?;
        self.queued.extract_if(.., |queued| *queued == wire).next()
    }
}

fn block_id(reply_id: &str, blocks: &mut u64) -> String {
    *blocks += 1;
    format!("{reply_id}.{blocks}")
}

/// A tool's result as text. A block of another kind is only named.
fn text_of(content: Value) -> String {
    match content {
        Value::String(text) => text,
        Value::Array(blocks) => Vec::from_iter(blocks.into_iter().map(text_of)).join("\n"),
        Value::Object(mut block) => match block.remove("text") {
            Some(text) => text_of(text),
            None => format!("[{}]", block.get("type").and_then(Value::as_str).unwrap_or("block")),
        },
        _ => String::new(),
    }
}
