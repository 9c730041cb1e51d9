//! What the wrapper decides. Lines and requests go in, and events and orders come out; there is no I/O here.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
};

use serde_json::{Value, json};

use super::{
    MAX_UNSENT_BYTES,
    translate::{DeltaEvent, Translator},
};
use crate::protocol::{
    frame::{Command, Request},
    ndjson,
    text::head_within_json,
    wire::{DEFAULT_MAX_LINE_BYTES, Delta, LogLevel, RunCommand, WrapperEvent, is_plain_value},
};

const PREVIEW_CHARS: usize = 256;
/// Leaves room in a line for what is around a text.
const MAX_TEXT_BYTES: usize = DEFAULT_MAX_LINE_BYTES - (16 << 10);

pub(super) enum Order {
    Write(Command),
    /// For the MCP handler.
    Serve(Value),
}

#[derive(Default)]
pub(super) struct Exchange {
    pub unsent: VecDeque<u8>,
    orders: Vec<Order>,
    has_had_run: bool,
    to_start: Option<Box<RunCommand>>,
    tools: Vec<String>,
    translator: Translator,
    /// The JSON-RPC id of each call that waits for the adapter.
    calls: BTreeMap<String, Value>,
    requests: u64,
    /// A result or an error has been sent.
    has_outcome: bool,
    has_result: bool,
    is_stopping: bool,
}

impl Exchange {
    pub(super) fn new() -> Self {
        let mut exchange = Self::default();
        exchange.emit(WrapperEvent::Ready);
        exchange
    }

    pub(super) fn take_run(&mut self) -> Option<Box<RunCommand>> {
        self.to_start.take()
    }

    pub(super) fn take_orders(&mut self) -> Vec<Order> {
        mem::take(&mut self.orders)
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    pub(super) fn has_result(&self) -> bool {
        self.has_result
    }

    /// `None` is a line that was dropped.
    pub(super) fn hear_adapter(&mut self, line: Option<&str>) {
        let Some(mut command) = self.parse(line, "malformed-command") else { return };
        match command["type"].as_str() {
            Some("run") if mem::replace(&mut self.has_had_run, true) => {
                self.log(
                    LogLevel::Error,
                    "duplicate-run-command",
                    "a wrapper takes one run; start another for the next",
                    None,
                );
            }
            Some("run") if !self.is_stopping => {
                match serde_path_to_error::deserialize(command)
                    .map_err(|error| error.to_string())
                    .and_then(checked)
                {
                    Ok(run) => {
                        self.tools = run.bridged_tools.iter().map(|tool| tool.name.clone()).collect();
                        self.translator =
                            Translator::new(run.forward_subagent_text == Some(true), !self.tools.is_empty());
                        self.to_start = Some(run.into());
                    }
                    Err(problem) => self.fail(format!("the run is invalid: {problem:.1000}"), None),
                }
            }
            Some("tool_call_response") => {
                let Some(id) = command["requestId"].as_str().and_then(|id| self.calls.remove(id)) else {
                    return;
                };
                match command["results"].take() {
                    results if results["content"].is_array() => self.answer(id, results),
                    _ => self.refuse(id, "The tool's result was malformed."),
                }
            }
            Some("shutdown") => self.stop(),
            _ => {}
        }
    }

    /// Says whether the line is for the harness: one of the control channel, or one that may be.
    pub(super) fn hear_agent(&mut self, line: Option<&str>) -> bool {
        let Some(frame) = self.parse(line, "malformed-stream-json") else { return true };
        if frame["type"].as_str().is_some_and(|kind| kind.starts_with("control_")) {
            return true;
        } else if self.is_stopping || self.has_outcome {
            return false;
        }
        let Some(events) = self.translator.translate(frame) else {
            self.note_malformed(line.unwrap_or_default(), "malformed-stream-json");
            return false;
        };
        for event in events {
            self.has_result |= matches!(event, WrapperEvent::Result { .. });
            self.emit(event);
        }
        if self.has_result {
            self.has_outcome = true;
            self.stop();
        }
        false
    }

    /// A call of the adapter's tools is passed on here and now, so that it keeps its place among the agent's lines.
    pub(super) fn hear_request(&mut self, request: Request) {
        let mut message = match request {
            Request::Mcp(message) => message,
            Request::Permission(permission) => {
                let verdict = Err("Only the host's tools may be used.".into());
                return self
                    .orders
                    .push(Order::Write(Command::Permit { call_id: permission.call.id, verdict }));
            }
        };
        let tool = message["params"]["name"]
            .as_str()
            .filter(|name| self.tools.iter().any(|tool| tool == name))
            .map(str::to_owned);
        match (message["method"].as_str(), message.get("id").cloned(), tool) {
            (Some("tools/call"), Some(id), _) if self.is_stopping => {
                self.refuse(id, "The call was not run, because the run is over.")
            }
            (Some("tools/call"), Some(id), Some(tool)) => {
                let (request_id, args) =
                    (self.requests.to_string(), message["params"].get_mut("arguments").map(Value::take));
                if self.send(&WrapperEvent::ToolCallRequest { request_id: request_id.clone(), tool, args }) {
                    self.requests += 1;
                    self.calls.insert(request_id, id);
                } else {
                    self.log(LogLevel::Warn, "dropped-call", "a call's input was over 1 MiB", None);
                    self.refuse(id, "The call was not run, because its input is over 1 MiB.");
                }
            }
            (Some("notifications/cancelled"), ..) => {
                self.calls.retain(|_, id| *id != message["params"]["requestId"])
            }
            (Some(_), Some(_), _) => self.orders.push(Order::Serve(message)),
            _ => {}
        }
    }

    /// Reports an error, unless the run is over anyway.
    pub(super) fn fail(&mut self, message: String, detail: Option<String>) {
        if !mem::replace(&mut self.has_outcome, true) && !self.is_stopping {
            self.emit(WrapperEvent::Error {
                message: head_within_json(&message, MAX_TEXT_BYTES / 2).into(),
                detail,
            });
        }
    }

    pub(super) fn stop(&mut self) {
        if mem::replace(&mut self.is_stopping, true) {
            return;
        }
        self.to_start = None;
        for id in mem::take(&mut self.calls).into_values() {
            self.refuse(id, "The call was cut off, because the run is over. Its outcome is unknown.");
        }
        // Or the model would go on, at a cost, until the agent is killed.
        self.orders.extend((!self.has_outcome).then_some(Order::Write(Command::Interrupt)));
    }

    /// Within the length that an adapter reads.
    pub(super) fn emit(&mut self, mut event: WrapperEvent) {
        while !self.send(&event) {
            match &mut event {
                WrapperEvent::MessageDelta(whole) => self.send_start(whole, WrapperEvent::MessageDelta),
                WrapperEvent::ThoughtDelta(whole) => self.send_start(whole, WrapperEvent::ThoughtDelta),
                WrapperEvent::Init { raw: raw @ Some(_), .. }
                | WrapperEvent::Result { raw: raw @ Some(_), .. } => *raw = None,
                // The deltas have had all of it.
                WrapperEvent::Result { result_text: Some(text), .. }
                    if head_within_json(text, MAX_TEXT_BYTES).len() < text.len() =>
                {
                    text.truncate(head_within_json(text, MAX_TEXT_BYTES).len());
                    self.log(
                        LogLevel::Warn,
                        "truncated-result",
                        "resultText is cut to fit a line of 1 MiB",
                        None,
                    );
                }
                WrapperEvent::Result { usage: usage @ Some(_), .. } => *usage = None,
                WrapperEvent::Result { is_error, .. } => event = bare_result(*is_error),
                WrapperEvent::Init { .. } => {
                    event =
                        WrapperEvent::Init { model: None, tools: None, mcp_server_errors: None, raw: None }
                }
                _ => return self.log(LogLevel::Warn, "dropped-event", "an event was over 1 MiB", None),
            }
        }
    }

    fn send_start(&mut self, whole: &mut Delta, event: DeltaEvent) {
        let mut rest = whole.delta.as_str();
        while let start = head_within_json(rest, MAX_TEXT_BYTES)
            && start.len() < rest.len()
        {
            self.send(&event(Delta { id: whole.id.clone(), delta: start.into(), is_complete: None }));
            rest = &rest[start.len()..];
        }
        whole.delta = rest.into();
    }

    /// Says whether it fits.
    fn send(&mut self, event: &WrapperEvent) -> bool {
        let line = event.encode();
        (line.len() <= DEFAULT_MAX_LINE_BYTES).then(|| self.unsent.extend(line.as_bytes())).is_some()
    }

    fn parse(&mut self, line: Option<&str>, kind: &str) -> Option<Value> {
        let Some(line) = line else {
            self.log(LogLevel::Warn, "dropped-line", "a line was too long, or was not UTF-8", None);
            return None;
        };
        let parsed =
            serde_json::from_str(line).or_else(|_| serde_json::from_str(&ndjson::repair(line.as_bytes())));
        parsed.inspect_err(|_| self.note_malformed(line, kind)).ok()
    }

    fn note_malformed(&mut self, line: &str, kind: &str) {
        let preview = json!({"linePreview": String::from_iter(line.chars().take(PREVIEW_CHARS))});
        self.log(LogLevel::Trace, kind, "a line was not understood", Some(preview));
    }

    /// An adapter that has stopped reading gets no more of these.
    fn log(&mut self, level: LogLevel, kind: &str, message: &str, payload: Option<Value>) {
        if self.unsent.len() < 8 * MAX_UNSENT_BYTES {
            self.send(&WrapperEvent::Log { level, kind: kind.into(), message: message.into(), payload });
        }
    }

    fn answer(&mut self, id: Value, result: Value) {
        self.orders.push(Order::Write(Command::Mcp(Value::from_iter([
            ("jsonrpc", "2.0".into()),
            ("id", id),
            ("result", result),
        ]))));
    }

    fn refuse(&mut self, id: Value, words: &str) {
        self.answer(id, json!({"content": [{"type": "text", "text": words}], "isError": true}));
    }
}

/// With only the tools that are allowed.
fn checked(mut run: RunCommand) -> Result<RunCommand, String> {
    let lists = [("addDir", &run.add_dir), ("fallbackModel", &run.fallback_model)];
    let listed =
        lists.into_iter().flat_map(|(name, values)| values.iter().flatten().map(move |value| (name, value)));
    let values =
        listed.chain(run.model.iter().map(|model| ("model", model))).chain([("claudeBin", &run.claude_bin)]);
    if let Some((name, _)) = { values }.find(|(_, value)| !is_plain_value(value)) {
        return Err(format!("{name} has a value that is empty or starts with `-`"));
    } else if run.auth.as_ref().is_some_and(|auth| {
        [&auth.api_key, &auth.auth_token].into_iter().flatten().filter(|it| !it.is_empty()).count() > 1
    }) {
        return Err("auth has both apiKey and authToken; give one".into());
    } else if run.max_budget_usd.is_some_and(|dollars| dollars <= 0.0) {
        return Err("maxBudgetUsd must be over 0".into());
    }
    run.bridged_tools.retain(|tool| run.allowed_tools.contains(&tool.name));
    match run.bridged_tools.iter().find(|tool| tool.input_schema.get("type").is_some_and(|it| it != "object"))
    {
        Some(tool) => Err(format!("the inputSchema of {:?} must have the type \"object\"", tool.name)),
        None => Ok(run),
    }
}

fn bare_result(is_error: bool) -> WrapperEvent {
    let (result_text, session_id, total_cost_usd, usage, subtype, stop_reason, raw) = Default::default();
    WrapperEvent::Result {
        is_error,
        result_text,
        session_id,
        total_cost_usd,
        usage,
        subtype,
        stop_reason,
        raw,
    }
}
