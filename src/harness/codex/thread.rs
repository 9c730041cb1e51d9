//! One Codex thread: its handshake, and its turns as runs.
//!
//! A prompt is taken when Codex echoes it. One that a turn ends without is written again as the next turn, so a
//! steer that came too late, or that Codex dropped, is never lost.

use std::{borrow::Cow, collections::VecDeque, mem, path::PathBuf};

use jsonschema::Validator;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    items::{self, Form},
    launch::{self, Provider},
    meter::{self, Meter},
};
use crate::{
    harness::{
        Output,
        rpc::{Protocol, Refusal, Rpc, items, split_native, text},
    },
    protocol::{
        CallId, Failure, FailureCode,
        frame::{Answer, Call, CallResult, Command, Frame, Part, Reset, Run, Voice, WireId},
        launch::Opening,
        policy::QUESTION,
        schema::compile_schema,
        settings::Settings,
        storable,
    },
};

const MAX_OPEN_CALLS: usize = 1_024;
/// How the notifications begin that say nothing which the log needs.
const HOUSEKEEPING: [&str; 10] = [
    "thread/",
    "turn/",
    "item/",
    "account/",
    "mcpServer/",
    "skills/",
    "remoteControl/",
    "model/",
    "configWarning",
    "deprecationNotice",
];

pub(super) enum Purpose {
    Initialize,
    Skills,
    Account,
    Start,
    Resume,
    Instruct,
    Turn(WireId),
    /// How it went shows in what follows.
    Other,
}

pub(super) struct Thread {
    rpc: Rpc<Purpose, Form>,
    /// Until the thread is open.
    params: Value,
    provider: Provider,
    id: String,
    /// A hash of the instructions: those that the thread has, if it is resumed, and those that it is to have.
    instructions: (Option<String>, String),
    is_ready: bool,
    workspace: PathBuf,
    builtin_tools: bool,
    effort: Option<String>,
    output_schema: Option<(Value, Validator)>,
    meter: Meter,
    unwritten: VecDeque<Prompt>,
    turn: Option<Turn>,
}

type Prompt = (WireId, Value);

#[derive(Default)]
struct Turn {
    /// `None` until it has started. Before that, Codex refuses an interrupt.
    id: Option<String>,
    unechoed: Vec<Prompt>,
    taken: Vec<WireId>,
    calls: Vec<Call>,
    said: String,
    ran_commands: bool,
    /// The model's latest reply had a call, so a further request is coming.
    goes_on: bool,
    retries: u32,
    is_stopping: bool,
    drops_prompts: bool,
    cut_by: Option<Failure>,
}

impl Thread {
    pub(super) fn open(settings: &Settings, opening: Opening<'_>, out: &mut Output) -> Self {
        let (resumed, params) = (opening.resume.map(split_native), launch::thread_params(settings, opening));
        let hash =
            format!("{:.16}", blake3::hash(text(&params["developerInstructions"]).as_bytes()).to_hex());
        let mut rpc = Rpc::new();
        let client = json!({"name": "steerage", "version": env!("CARGO_PKG_VERSION")});
        rpc.call(
            Purpose::Initialize,
            "initialize",
            json!({"clientInfo": client, "capabilities": {"experimentalApi": true}}),
            out,
        );
        Self {
            rpc,
            params,
            provider: Provider::of(settings),
            id: resumed.map(|(id, _)| id.into()).unwrap_or_default(),
            instructions: (resumed.map(|(_, hash)| hash.into()), hash),
            is_ready: false,
            workspace: opening.workspace.into(),
            builtin_tools: settings.builtin_tools,
            effort: settings.effort.clone(),
            output_schema: settings
                .output_schema
                .as_ref()
                .and_then(|it| Some((it.clone(), compile_schema(it).ok()?))),
            meter: Meter::new(settings, opening.budget_usd),
            unwritten: VecDeque::new(),
            turn: None,
        }
    }

    fn open_thread(&mut self, has_login: bool, out: &mut Output) {
        let mut params = self.params.clone();
        if !self.provider.configure(&mut params["config"], has_login) {
            let error = "Codex is not logged in; set OPENAI_API_KEY, or run `codex login`";
            return out.frames.push(Frame::Fatal(Failure::permanent(FailureCode::Auth, error)));
        }
        if self.instructions.0.is_none() {
            return self.rpc.call(Purpose::Start, "thread/start", params, out);
        }
        // Or it would look for the provider that the thread had.
        params["modelProvider"] = params["config"]["model_provider"].as_str().unwrap_or("openai").into();
        (params["threadId"], params["excludeTurns"]) = (self.id.as_str().into(), true.into());
        self.rpc.call(Purpose::Resume, "thread/resume", params, out);
    }

    /// A resumed thread keeps its old instructions, so new ones are added to it.
    fn instruct(&mut self, out: &mut Output) {
        let new = self.params["developerInstructions"].as_str().unwrap_or("There are none.");
        let words =
            format!("These instructions replace the earlier ones from the program that hosts you.\n\n{new}");
        let message = json!({"type": "message", "role": "developer", "content": [{"type": "input_text", "text": words}]});
        self.rpc.call(
            Purpose::Instruct,
            "thread/inject_items",
            json!({"threadId": self.id, "items": [message]}),
            out,
        );
    }

    fn become_ready(&mut self, out: &mut Output) {
        (self.is_ready, self.params) = (true, Value::Null);
        out.frames.push(Frame::Ready);
    }

    /// Writes what can be written. `turn/start` during a turn would be a steer that nothing answers for.
    fn write_prompts(&mut self, out: &mut Output) {
        while self.is_ready
            && self.turn.as_ref().is_none_or(|turn| turn.id.is_some() && !turn.is_stopping)
            && let Some((wire, input)) = self.unwritten.pop_front()
        {
            let mut params = json!({"threadId": self.id, "input": input, "clientUserMessageId": wire});
            let turn = self.turn.get_or_insert_default();
            turn.unechoed.push((wire, input));
            if let Some(id) = &turn.id {
                params["expectedTurnId"] = id.as_str().into();
                self.rpc.call(Purpose::Other, "turn/steer", params, out);
            } else {
                params["effort"] = self.effort.as_deref().into();
                params["outputSchema"] = self.output_schema.as_ref().map(|(schema, _)| schema.clone()).into();
                self.rpc.call(Purpose::Turn(wire), "turn/start", params, out);
            }
        }
    }

    fn stop(&mut self, out: &mut Output) {
        let Some(turn) = &mut self.turn else { return };
        if !mem::replace(&mut turn.is_stopping, true)
            && let Some(id) = &turn.id
        {
            self.rpc.call(Purpose::Other, "turn/interrupt", json!({"threadId": self.id, "turnId": id}), out);
        }
    }

    fn cut(&mut self, failure: Failure, out: &mut Output) {
        self.turn.iter_mut().for_each(|turn| _ = turn.cut_by.get_or_insert(failure.clone()));
        self.stop(out);
    }

    fn turn_started(&mut self, id: &str, out: &mut Output) {
        if self.turn.is_none() {
            out.frames.push(Frame::Unprompted);
        }
        let turn = self.turn.get_or_insert_default();
        turn.id = Some(id.into());
        if mem::take(&mut turn.is_stopping) {
            self.stop(out);
        }
    }

    fn item(&mut self, item: &Value, is_complete: bool, out: &mut Output) {
        let Some(turn) = &mut self.turn else { return };
        let said = |voice, text| Frame::Said {
            voice,
            id: item["id"].as_str().unwrap_or_default().into(),
            text,
            partial: false,
        };
        match (text(&item["type"]), is_complete) {
            ("userMessage", _) => {
                let echoed =
                    turn.unechoed.extract_if(.., |(wire, _)| item["clientId"] == wire.to_string()).next();
                if let Some((wire, _)) = echoed {
                    turn.taken.push(wire);
                    // A thread with no turn cannot be resumed, so it is named only now.
                    out.frames.extend([
                        Frame::Taken(wire),
                        Frame::Native(format!("{} {}", self.id, self.instructions.1)),
                    ]);
                }
            }
            ("agentMessage", true) => {
                turn.said = text(&item["text"]).into();
                out.frames.push(said(Voice::Message, turn.said.clone()));
            }
            ("reasoning", true) => {
                out.frames.push(said(Voice::Thought, items(&item["summary"]).map(text).collect()))
            }
            (kind, _) => {
                turn.ran_commands |= kind == "commandExecution";
                turn.goes_on |= matches!(kind, "commandExecution" | "fileChange" | "mcpToolCall");
                let Some(call) = items::call(item, &self.workspace) else { return out.progress() };
                turn.calls.retain(|open| open.id != call.id);
                if is_complete {
                    out.frames.push(Frame::CallFinished { call_id: call.id, result: items::result(item) });
                } else {
                    turn.calls.extend((turn.calls.len() < MAX_OPEN_CALLS).then(|| call.clone()));
                    out.frames.push(Frame::CallStarted(call));
                }
            }
        }
    }

    fn error(&mut self, params: &Value, out: &mut Output) {
        let Some(turn) = self.turn.as_mut().filter(|_| params["willRetry"] == true) else { return };
        let failure = meter::failure(&params["error"]);
        turn.retries += 1;
        // The first refusal may only be a login that needs refreshing.
        if failure.code == FailureCode::Auth && turn.retries > 1 {
            return self.cut(failure, out);
        }
        out.frames.push(Frame::Retry { attempt: turn.retries, error: failure.error });
    }

    fn end_turn(&mut self, status: &str, error: &Value, out: &mut Output) {
        let Some(Turn { mut unechoed, mut taken, said, ran_commands, drops_prompts, cut_by, .. }) =
            self.turn.take()
        else {
            return;
        };
        if ran_commands {
            // Not even an interrupt ends a command.
            self.rpc.call(
                Purpose::Other,
                "thread/backgroundTerminals/clean",
                json!({"threadId": self.id}),
                out,
            );
        }
        let is_stopped = status == "interrupted" && cut_by.is_none();
        let end = match status {
            "completed" => self.answer_from(said),
            "interrupted" => Err(cut_by.unwrap_or_else(|| {
                Failure::transient(FailureCode::AgentExited, "the agent was interrupted")
            })),
            _ => Err(meter::failure(error)),
        };
        if error["codexErrorInfo"] == "usageLimitExceeded" {
            out.frames.extend(self.meter.limited_until.map(|time| Frame::RateLimited(Reset::At(time))));
        }
        // Or a prompt that fails before its echo would be tried without end.
        if taken.is_empty() && !is_stopped && !unechoed.is_empty() {
            taken.push(unechoed.remove(0).0);
            out.frames.extend(taken.iter().copied().map(Frame::Taken));
        }
        let (has_failed, (usage, cost_usd)) = (end.is_err() && !is_stopped, self.meter.end_run());
        out.frames.push(Frame::Finished(Run { answers: taken, end, usage, cost_usd }));
        self.rpc.withdraw(|_| true, out);
        if drops_prompts {
            out.frames.extend(unechoed.drain(..).map(|(wire, _)| Frame::Dropped(wire)));
        }
        unechoed.into_iter().rev().for_each(|prompt| self.unwritten.push_front(prompt));
        if has_failed {
            out.frames.extend(self.unwritten.drain(..).map(|(wire, _)| Frame::Dropped(wire)));
        }
    }

    fn answer_from(&self, output: String) -> Result<Answer, Failure> {
        let Some((_, validator)) = &self.output_schema else { return Ok(Answer { output, result: None }) };
        match serde_json::from_str(&output).ok().filter(|result| validator.is_valid(result)) {
            Some(result) => Ok(Answer { output, result: Some(storable(result)) }),
            None => Err(Failure::transient(
                FailureCode::InvalidOutput,
                "the agent's answer does not fit output_schema",
            )),
        }
    }

    fn is_open_turn(&self, id: &Value) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.id.is_some() && turn.id.as_deref() == id.as_str())
    }
}

#[derive(Deserialize)]
struct Notification<'a> {
    method: &'a str,
    #[serde(borrow)]
    params: Delta<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Delta<'a> {
    item_id: &'a str,
    #[serde(borrow)]
    delta: Cow<'a, str>,
}

impl Protocol for Thread {
    type Purpose = Purpose;
    type Choices = Form;

    fn rpc(&mut self) -> &mut Rpc<Purpose, Form> {
        &mut self.rpc
    }

    fn command(&mut self, command: Command, out: &mut Output) {
        match command {
            Command::Prompt { wire, parts } => {
                let input = parts.into_iter().map(|part| match part {
                    Part::Text(text) => json!({"type": "text", "text": text}),
                    Part::Image(it) => {
                        json!({"type": "image", "url": format!("data:{};base64,{}", it.media_type, it.data)})
                    }
                });
                self.unwritten.push_back((wire, input.collect()));
            }
            Command::Interrupt => {
                out.frames.extend(self.unwritten.drain(..).map(|(wire, _)| Frame::Dropped(wire)));
                self.turn.iter_mut().for_each(|turn| turn.drops_prompts = true);
                self.stop(out);
            }
            Command::Yield => self.stop(out),
            Command::Permit { call_id, verdict } => {
                let asked = self
                    .turn
                    .iter_mut()
                    .flat_map(|turn| turn.calls.extract_if(.., |it| it.id == call_id && it.name == QUESTION));
                // A question is no item, so nothing else reports its end.
                for (call, grant) in asked.zip(&verdict) {
                    out.frames.push(Frame::CallFinished {
                        call_id: call.id,
                        result: CallResult::success(grant.answers.join("\n")),
                    });
                }
                self.rpc.permit(&call_id, |form| form.fill(verdict), out);
            }
            Command::Mcp(_) => {}
        }
        self.write_prompts(out);
    }

    fn delta(&mut self, line: &str, out: &mut Output) -> bool {
        let Ok(Notification { method, params }) = serde_json::from_str(line) else { return false };
        match method {
            "item/agentMessage/delta" => out.delta(Voice::Message, params.item_id, &params.delta),
            "item/reasoning/summaryTextDelta" => out.delta(Voice::Thought, params.item_id, &params.delta),
            _ => out.progress(),
        }
        true
    }

    fn answer(&mut self, purpose: Purpose, answer: Result<Value, Refusal>, out: &mut Output) {
        let fatal = |error: String| Frame::Fatal(Failure::permanent(FailureCode::StartFailed, error));
        match (purpose, answer) {
            (Purpose::Initialize, Ok(result)) if result["userAgent"].is_string() => {
                self.rpc.write(json!({"method": "initialized"}), out);
                self.rpc.call(Purpose::Skills, "skills/list", json!({"cwds": [self.params["cwd"]]}), out);
            }
            (Purpose::Initialize, _) => {
                out.frames.push(fatal(
                    "the agent does not speak Codex's app-server protocol; check `harness` and `command`"
                        .into(),
                ));
            }
            (Purpose::Skills, found) => {
                self.params["config"]["skills.config"] = launch::without_skills(&found.unwrap_or_default());
                self.rpc.call(Purpose::Account, "account/read", json!({}), out);
            }
            (Purpose::Account, account) => {
                self.open_thread(account.is_ok_and(|it| it["account"].is_object()), out)
            }
            (Purpose::Start, Ok(result)) => {
                self.id = text(&result["thread"]["id"]).into();
                self.become_ready(out);
            }
            (Purpose::Resume, Ok(_)) if self.instructions.0.as_ref() != Some(&self.instructions.1) => {
                self.instruct(out)
            }
            (Purpose::Resume | Purpose::Instruct, Ok(_)) => self.become_ready(out),
            (Purpose::Start, Err(refusal)) => {
                out.frames.push(fatal(format!("Codex refused its settings: {refusal}")))
            }
            (Purpose::Resume | Purpose::Instruct, Err(refusal)) => {
                out.frames.push(Frame::ResumeFailed(refusal.message))
            }
            (Purpose::Turn(wire), Err(refusal))
                if self.turn.iter().flat_map(|it| &it.unechoed).any(|it| it.0 == wire) =>
            {
                self.end_turn(
                    "failed",
                    &json!({"message": refusal.message, "codexErrorInfo": "badRequest"}),
                    out,
                );
            }
            (Purpose::Turn(_) | Purpose::Other, _) => {}
        }
        self.write_prompts(out);
    }

    fn request(&mut self, id: &Value, method: &str, params: Value, out: &mut Output) -> bool {
        let open_call = |is_it: &dyn Fn(&Call) -> bool| {
            self.turn.iter().flat_map(|turn| &turn.calls).rfind(|call| is_it(call)).cloned()
        };
        let (permission, form) = match method {
            "item/commandExecution/requestApproval" => {
                (Some(items::shell_permission(&params, &self.workspace)), Form::Decision)
            }
            "item/fileChange/requestApproval" => {
                let item = CallId::unchecked(text(&params["itemId"]));
                (
                    open_call(&|call| call.id == item)
                        .filter(|_| self.builtin_tools)
                        .map(items::permission_for),
                    Form::Decision,
                )
            }
            "mcpServer/elicitation/request" => {
                let (server, meta) = (format!("mcp__{}__", text(&params["serverName"])), &params["_meta"]);
                let is_it = |call: &Call| {
                    call.name.starts_with(&server)
                        && meta.get("tool_params").is_none_or(|it| *it == call.input)
                };
                let call = open_call(&is_it).filter(|_| meta["codex_approval_kind"] == "mcp_tool_call");
                (call.map(items::permission_for), Form::Elicitation)
            }
            "item/tool/requestUserInput" => {
                let (permission, form) = items::question(&params);
                self.turn
                    .iter_mut()
                    .filter(|it| it.calls.len() < MAX_OPEN_CALLS)
                    .for_each(|turn| turn.calls.push(permission.call.clone()));
                (Some(permission), form)
            }
            _ => return false,
        };
        match permission.filter(|_| self.turn.as_ref().is_some_and(|turn| !turn.is_stopping)) {
            Some(permission) => self.rpc.ask(id, permission, form, out),
            None => self.rpc.respond(id, form.fill(Err("It was not asked.".into())), out),
        }
        true
    }

    fn notification(&mut self, method: &str, params: Value, out: &mut Output) -> bool {
        match method {
            "turn/started" => self.turn_started(text(&params["turn"]["id"]), out),
            "turn/completed" if self.is_open_turn(&params["turn"]["id"]) => {
                self.end_turn(text(&params["turn"]["status"]), &params["turn"]["error"], out);
            }
            "item/started" | "item/completed" if self.is_open_turn(&params["turnId"]) => {
                self.item(&params["item"], method == "item/completed", out);
            }
            "thread/tokenUsage/updated" => {
                self.meter.report(&params["tokenUsage"], self.is_open_turn(&params["turnId"]));
                let goes_on = self.turn.as_mut().is_some_and(|turn| mem::take(&mut turn.goes_on));
                self.meter
                    .limit_reached()
                    .filter(|_| goes_on)
                    .into_iter()
                    .for_each(|failure| self.cut(failure, out));
            }
            "account/rateLimits/updated" => self.meter.note_limits(&params["rateLimits"]),
            "serverRequest/resolved" => drop(self.rpc.withdraw(|id| *id == params["requestId"], out)),
            "error" => self.error(&params, out),
            "warning" => out.noise(text(&params["message"])),
            "mcpServer/startupStatus/updated" if params["status"] == "failed" => {
                out.noise(&format!(
                    "MCP server {} failed: {}",
                    text(&params["name"]),
                    text(&params["error"])
                ));
            }
            _ => return HOUSEKEEPING.iter().any(|start| method.starts_with(start)),
        }
        self.write_prompts(out);
        true
    }
}
