//! One ACP session: its handshake, and its prompts as runs.
//!
//! Only one prompt is ever open, since agents differ in what a second does. A steer is injected where the agent
//! offers that, and otherwise waits to be the next prompt. Nothing shows when an injected one is read, so it counts
//! as taken only once its run is answered.

use std::{borrow::Cow, collections::VecDeque, mem};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    calls::{Calls, Ruling},
    setup::{Request, Setup},
};
use crate::{
    harness::{
        Output,
        rpc::{MAX_OPEN_REQUESTS, Protocol, Refusal, Rpc, items, split_native, text},
    },
    protocol::{
        Failure, FailureCode, Usage,
        frame::{Answer, Command, Frame, Part, Run, Voice, WireId},
        launch::Opening,
        ndjson::MAX_LINE_BYTES,
        settings::Settings,
    },
};

const VERSION: u64 = 1;
const AUTH_REQUIRED: i64 = -32000;
/// Before a slash, this keeps an agent from taking a message for a command.
const WORD_JOINER: char = '\u{2060}';

pub(super) enum Purpose {
    Initialize,
    Open,
    Set(&'static str),
    Prompt,
    Steer(WireId),
}

pub(super) struct Session {
    /// With the options of each request for permission.
    rpc: Rpc<Purpose, Value>,
    setup: Setup,
    unapplied: VecDeque<(&'static str, Request)>,
    id: String,
    is_ready: bool,
    takes_steers: bool,
    takes_images: bool,
    /// The session's cost as last reported, which spans processes, and as it was at the end of the last run.
    cost_usd: (Option<f64>, f64),
    /// A hash of the instructions: those that the conversation has, and those that it is to have.
    instructions: (String, String),
    calls: Calls,
    /// The ids and parameters of requests for permission whose calls have no input yet.
    unruled: Vec<(Value, Value)>,
    unwritten: VecDeque<Prompt>,
    /// Offered as steers: those not yet answered, and those that the agent says it has.
    offered: Vec<Prompt>,
    injected: Vec<Prompt>,
    run: Option<OpenRun>,
}

type Prompt = (WireId, Vec<Part>);

#[derive(Default)]
struct OpenRun {
    prompts: Vec<WireId>,
    text: Option<Text>,
    texts: usize,
    said: String,
    is_stopping: bool,
    /// A steer was turned down, so later ones must not overtake it.
    refuses_steers: bool,
    /// Its answer, while it is not known whether a steer was part of it.
    answer: Option<Result<Value, Refusal>>,
}

/// The message or thought being written.
struct Text {
    voice: Voice,
    theirs: Option<String>,
    id: String,
    so_far: String,
}

impl OpenRun {
    fn write(&mut self, voice: Voice, theirs: Option<&str>, more: &str, out: &mut Output) {
        if self.text.as_ref().is_some_and(|text| text.voice != voice || text.theirs.as_deref() != theirs) {
            self.end_text(false, out);
        }
        let text = self.text.get_or_insert_with(|| {
            self.texts += 1;
            let id = format!("{}.{}", self.prompts.first().copied().unwrap_or_default().simple(), self.texts);
            Text { voice, theirs: theirs.map(Into::into), id, so_far: String::new() }
        });
        if text.so_far.len() < MAX_LINE_BYTES {
            text.so_far += more;
            out.delta(voice, &text.id, more);
        }
    }

    fn end_text(&mut self, partial: bool, out: &mut Output) {
        let Some(Text { voice, id, so_far: text, .. }) = self.text.take() else { return };
        if voice == Voice::Message {
            self.said.clone_from(&text);
        }
        out.frames.push(Frame::Said { voice, id, text, partial });
    }
}

impl Session {
    pub(super) fn open(settings: &Settings, opening: Opening<'_>, out: &mut Output) -> Self {
        let mut rpc = Rpc::new();
        let client = json!({"name": "steerage", "version": env!("CARGO_PKG_VERSION")});
        rpc.call(
            Purpose::Initialize,
            "initialize",
            json!({"protocolVersion": VERSION, "clientCapabilities": {}, "clientInfo": client}),
            out,
        );
        let (setup, note) =
            (Setup::new(settings, opening), opening.resume.map_or("", |native| split_native(native).1));
        let (cost_usd, has) = note.split_once('/').unwrap_or_default();
        let wanted = format!(
            "{:.16}",
            blake3::hash(setup.instructions.as_deref().unwrap_or_default().as_bytes()).to_hex()
        );
        Self {
            rpc,
            setup,
            instructions: (has.into(), wanted),
            unapplied: VecDeque::new(),
            id: String::new(),
            is_ready: false,
            takes_steers: false,
            takes_images: false,
            cost_usd: (None, cost_usd.parse().unwrap_or(0.0)),
            calls: Calls::new(settings, opening.workspace),
            unruled: Vec::new(),
            unwritten: VecDeque::new(),
            offered: Vec::new(),
            injected: Vec::new(),
            run: None,
        }
    }

    fn initialized(&mut self, result: &Value, out: &mut Output) {
        let capabilities = &result["agentCapabilities"];
        self.takes_steers = result["_meta"]["steering"]["supported"] == true;
        self.takes_images = capabilities["promptCapabilities"]["image"] == true;
        match result["protocolVersion"].as_u64() {
            Some(VERSION) if self.setup.lacks_http(capabilities) => fail_start(
                "the agent cannot reach an MCP server by its URL; give `mcp_servers` a command",
                out,
            ),
            Some(VERSION) => match self.setup.session_request(capabilities) {
                Some((method, params)) => self.rpc.call(Purpose::Open, method, params, out),
                None => out.frames.push(Frame::ResumeFailed("the agent cannot resume a session".into())),
            },
            Some(other) => fail_start(
                &format!("the agent speaks version {other} of ACP, and not version {VERSION}"),
                out,
            ),
            None => fail_start("the agent does not speak ACP; check `harness` and `command`", out),
        }
    }

    fn opened(&mut self, session: &Value, out: &mut Output) {
        self.id = self.setup.resume.clone().unwrap_or_else(|| text(&session["sessionId"]).into());
        if self.id.is_empty() {
            return fail_start("the agent opened a session with no id; check that it speaks ACP", out);
        }
        match self.setup.setting_requests(&self.id, session) {
            Ok(requests) => {
                self.unapplied = requests.into();
                self.apply_next_setting(out);
            }
            Err(key) => fail_start(&format!("the agent has no option for `{key}`; leave it out"), out),
        }
    }

    fn apply_next_setting(&mut self, out: &mut Output) {
        match self.unapplied.pop_front() {
            Some((key, (method, params))) => self.rpc.call(Purpose::Set(key), method, params, out),
            None => {
                self.is_ready = true;
                out.frames.push(Frame::Ready);
            }
        }
    }

    fn write_prompts(&mut self, out: &mut Output) {
        self.end_answered_run(out);
        // One at a time, so that they keep their order whatever the agent answers.
        if !self.is_ready || self.unwritten.is_empty() || !self.offered.is_empty() {
            return;
        }
        match &self.run {
            None => {
                let (prompts, parts): (Vec<_>, Vec<_>) = self.unwritten.drain(..).unzip();
                let instructions = self
                    .setup
                    .instructions
                    .take()
                    .filter(|_| self.instructions.0 != self.instructions.1)
                    .map(|text| format!("Instructions from the program that hosts you:\n\n{text}"));
                let prompt = self.blocks(instructions.map(Part::Text).iter().chain(parts.iter().flatten()));
                self.rpc.call(
                    Purpose::Prompt,
                    "session/prompt",
                    json!({"sessionId": self.id, "prompt": prompt}),
                    out,
                );
                out.frames.extend(prompts.iter().copied().map(Frame::Taken).chain([self.native()]));
                self.run = Some(OpenRun { prompts, ..OpenRun::default() });
            }
            Some(run) if self.takes_steers && !run.is_stopping && !run.refuses_steers => {
                let Some((wire, parts)) = self.unwritten.pop_front() else { return };
                // Or an agent that had just gone idle would start a turn that no request owns.
                let meta = json!({"steering": {"idleBehavior": "promptRequired"}});
                let params = json!({"sessionId": self.id, "prompt": self.blocks(&parts), "_meta": meta});
                self.rpc.call(Purpose::Steer(wire), "_session/steering", params, out);
                self.offered.push((wire, parts));
            }
            Some(_) => {}
        }
    }

    fn blocks<'a>(&self, parts: impl IntoIterator<Item = &'a Part>) -> Vec<Value> {
        let block = |part: &Part| match part {
            Part::Text(text) if text.trim_start().starts_with('/') => {
                json!({"type": "text", "text": format!("{WORD_JOINER}{text}")})
            }
            Part::Text(text) => json!({"type": "text", "text": text}),
            Part::Image(image) if self.takes_images => {
                json!({"type": "image", "mimeType": image.media_type, "data": image.data})
            }
            Part::Image(_) => {
                json!({"type": "text", "text": "[The user sent an image here, which you cannot be shown. Say so.]"})
            }
        };
        parts.into_iter().map(block).collect()
    }

    fn native(&self) -> Frame {
        Frame::Native(format!("{} {}/{}", self.id, self.cost_usd.1, self.instructions.0))
    }

    fn steer_answered(&mut self, wire: WireId, is_injected: bool) {
        // It is gone if an interrupt has dropped it.
        let Some(prompt) = self.offered.pop_if(|(offered, _)| *offered == wire) else { return };
        match &mut self.run {
            Some(_) if is_injected => self.injected.push(prompt),
            run => {
                run.iter_mut().for_each(|run| run.refuses_steers = true);
                self.unwritten.push_front(prompt);
            }
        }
    }

    fn drop_prompts(&mut self, out: &mut Output) {
        let waiting = self.injected.drain(..).chain(self.offered.drain(..)).chain(self.unwritten.drain(..));
        out.frames.extend(waiting.map(|(wire, _)| Frame::Dropped(wire)));
    }

    fn stop(&mut self, out: &mut Output) {
        if self.run.as_mut().is_some_and(|run| !mem::replace(&mut run.is_stopping, true)) {
            self.rpc.write(json!({"method": "session/cancel", "params": {"sessionId": self.id}}), out);
            self.cancel_requests(out);
        }
    }

    fn rule(&mut self, id: &Value, params: Value, out: &mut Output) {
        let (options, run) = (&params["options"], self.run.as_mut().filter(|run| !run.is_stopping));
        let ruling = run.map(|run| run.end_text(false, out)).map(|()| self.calls.rule(&params["toolCall"]));
        match ruling {
            Some(Ruling::Ask(permission)) => self.rpc.ask(id, permission, options.clone(), out),
            Some(Ruling::Allow) => self.rpc.respond(id, choose(options, "allow_once"), out),
            Some(Ruling::Later) if self.unruled.len() < MAX_OPEN_REQUESTS => {
                self.unruled.push((id.clone(), params))
            }
            Some(Ruling::Refuse | Ruling::Later) => self.rpc.respond(id, choose(options, "reject_once"), out),
            None => self.rpc.respond(id, choose(&Value::Null, ""), out),
        }
    }

    fn cancel_requests(&mut self, out: &mut Output) {
        for id in self.rpc.withdraw(|_| true, out).into_iter().chain(self.unruled.drain(..).map(|(id, _)| id))
        {
            self.rpc.respond(&id, choose(&Value::Null, ""), out);
        }
    }

    fn end_answered_run(&mut self, out: &mut Output) {
        let Some(mut run) = self.run.take_if(|run| run.answer.is_some() && self.offered.is_empty()) else {
            return;
        };
        let Some(answer) = run.answer.take() else { return };
        let reason = answer.as_ref().map_or("", |result| text(&result["stopReason"]));
        // Some agents say `end_turn` of a run that they cancelled.
        let is_stopped = run.is_stopping || reason == "cancelled";
        run.end_text(is_stopped, out);
        let end = match (&answer, reason) {
            _ if is_stopped => Err(Failure::transient(FailureCode::AgentExited, "the agent was interrupted")),
            (Err(refusal), _) => Err(failure(refusal, FailureCode::Provider)),
            (_, "max_turn_requests") => {
                Err(Failure::permanent(FailureCode::MaxTurns, "the agent reached its limit of requests"))
            }
            (_, "end_turn") => Ok(Answer { output: run.said, result: None }),
            _ => Err(Failure::permanent(
                FailureCode::Provider,
                format!("the agent stopped with no answer; its stopReason is {reason:.80?}"),
            )),
        };
        if end.is_ok() {
            self.instructions.0.clone_from(&self.instructions.1);
            let steers = self.injected.drain(..).map(|(wire, _)| wire);
            run.prompts.extend(steers.inspect(|wire| out.frames.push(Frame::Taken(*wire))));
        }
        // A total that has fallen has started again.
        let cost_usd = self.cost_usd.0.take().map(|total| {
            let before = mem::replace(&mut self.cost_usd.1, total);
            if total < before { total } else { total - before }
        });
        let (has_failed, usage) =
            (end.is_err() && !is_stopped, answer.map(|it| usage(&it["usage"])).unwrap_or_default());
        out.frames
            .extend([self.native(), Frame::Finished(Run { answers: run.prompts, end, usage, cost_usd })]);
        self.cancel_requests(out);
        self.calls.end_run();
        if has_failed {
            self.drop_prompts(out);
        }
        // The agent forgets a steer when it is stopped.
        self.injected.drain(..).rev().for_each(|prompt| self.unwritten.push_front(prompt));
    }
}

#[derive(Deserialize)]
struct Notification<'a> {
    #[serde(borrow)]
    params: Params<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Params<'a> {
    #[serde(borrow)]
    session_id: Cow<'a, str>,
    #[serde(borrow)]
    update: Chunk<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Chunk<'a> {
    session_update: &'a str,
    message_id: Option<&'a str>,
    #[serde(borrow)]
    content: Content<'a>,
}

#[derive(Deserialize)]
struct Content<'a> {
    #[serde(borrow)]
    text: Cow<'a, str>,
}

impl Protocol for Session {
    type Purpose = Purpose;
    type Choices = Value;

    fn rpc(&mut self) -> &mut Rpc<Purpose, Value> {
        &mut self.rpc
    }

    fn command(&mut self, command: Command, out: &mut Output) {
        match command {
            Command::Prompt { wire, parts } => self.unwritten.push_back((wire, parts)),
            Command::Interrupt => {
                self.drop_prompts(out);
                self.stop(out);
            }
            Command::Yield => self.stop(out),
            Command::Permit { call_id, verdict } => {
                verdict.iter().for_each(|_| self.calls.allow(&call_id));
                let (kind, mut is_offered) =
                    (if verdict.is_ok() { "allow_once" } else { "reject_once" }, true);
                let answer = |options| {
                    is_offered = items(&options).any(|option| option["kind"] == kind);
                    choose(&options, kind)
                };
                self.rpc.permit(&call_id, answer, out);
                if verdict.is_ok() && !is_offered {
                    out.noise(
                        "an allowed call was refused, since the agent offers no way to allow it only once",
                    );
                }
            }
            Command::Mcp(_) => {}
        }
        self.write_prompts(out);
    }

    fn delta(&mut self, line: &str, out: &mut Output) -> bool {
        let Ok(Notification { params: Params { session_id, update } }) = serde_json::from_str(line) else {
            return false;
        };
        let voice = match update.session_update {
            "agent_message_chunk" => Voice::Message,
            "agent_thought_chunk" => Voice::Thought,
            _ => return false,
        };
        // With no run, it is the replay of a session that is being loaded.
        if let Some(run) =
            self.run.as_mut().filter(|_| session_id == self.id && !update.content.text.is_empty())
        {
            run.write(voice, update.message_id, &update.content.text, out);
        }
        true
    }

    fn answer(&mut self, purpose: Purpose, answer: Result<Value, Refusal>, out: &mut Output) {
        match (purpose, answer) {
            (Purpose::Initialize, answer) => self.initialized(&answer.unwrap_or_default(), out),
            (Purpose::Open, Ok(session)) => self.opened(&session, out),
            (Purpose::Open, Err(refusal)) if self.setup.resume.is_some() && refusal.code != AUTH_REQUIRED => {
                out.frames.push(Frame::ResumeFailed(refusal.message));
            }
            (Purpose::Open, Err(refusal)) => {
                out.frames.push(Frame::Fatal(failure(&refusal, FailureCode::StartFailed)))
            }
            (Purpose::Set(_), Ok(_)) => self.apply_next_setting(out),
            (Purpose::Set(key), Err(refusal)) => {
                fail_start(&format!("the agent refused its `{key}`: {refusal}"), out)
            }
            (Purpose::Prompt, answer) => {
                self.run.iter_mut().zip([answer]).for_each(|(run, answer)| run.answer = Some(answer))
            }
            (Purpose::Steer(wire), answer) => {
                self.steer_answered(wire, answer.is_ok_and(|it| it["outcome"] == "injected"))
            }
        }
        self.write_prompts(out);
    }

    fn request(&mut self, id: &Value, method: &str, params: Value, out: &mut Output) -> bool {
        (method == "session/request_permission").then(|| self.rule(id, params, out)).is_some()
    }

    fn notification(&mut self, method: &str, params: Value, out: &mut Output) -> bool {
        let update = &params["update"];
        match (method, text(&update["sessionUpdate"]), &mut self.run) {
            ("session/update", ..) if params["sessionId"] != self.id => {}
            ("session/update", "tool_call" | "tool_call_update", Some(run)) => {
                if update["sessionUpdate"] == "tool_call" {
                    run.end_text(false, out);
                }
                self.calls.update(update, out);
                mem::take(&mut self.unruled).into_iter().for_each(|(id, params)| self.rule(&id, params, out));
            }
            ("session/update", "usage_update", _) if update["cost"]["currency"] == "USD" => {
                self.cost_usd.0 =
                    update["cost"]["amount"].as_f64().filter(|amount| *amount >= 0.0).or(self.cost_usd.0);
            }
            ("session/update", kind, _) => return !kind.is_empty(),
            ("$/cancel_request", ..) => drop(self.rpc.withdraw(|id| *id == params["requestId"], out)),
            _ => return method.ends_with("auth/status_update"),
        }
        true
    }
}

/// Ids and order differ between agents, so an option is chosen by its kind. A lasting one is never chosen.
fn choose(options: &Value, kind: &str) -> Value {
    match items(options).find(|option| option["kind"] == kind) {
        Some(option) => json!({"outcome": {"outcome": "selected", "optionId": option["optionId"]}}),
        None => json!({"outcome": {"outcome": "cancelled"}}),
    }
}

fn fail_start(error: &str, out: &mut Output) {
    out.frames.push(Frame::Fatal(Failure::permanent(FailureCode::StartFailed, error)));
}

fn failure(refusal: &Refusal, otherwise: FailureCode) -> Failure {
    match refusal.code {
        AUTH_REQUIRED => Failure::permanent(
            FailureCode::Auth,
            format!("the agent is not logged in ({refusal}); log in, or pass on its key"),
        ),
        _ => Failure::transient(otherwise, &refusal.message),
    }
}

fn usage(counts: &Value) -> Usage {
    let [fresh, read, written, output_tokens] =
        ["inputTokens", "cachedReadTokens", "cachedWriteTokens", "outputTokens"]
            .map(|name| counts[name].as_u64().unwrap_or(0));
    Usage {
        input_tokens: fresh.saturating_add(read).saturating_add(written),
        cached_input_tokens: read,
        output_tokens,
    }
}
