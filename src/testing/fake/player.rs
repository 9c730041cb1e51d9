//! Plays scripts as Claude Code runs turns: it merges waiting prompts, absorbs steers after a tool call,
//! and keeps a transcript to resume from.

use std::{
    collections::VecDeque,
    fs,
    future::pending,
    io::Write,
    mem,
    path::{Component, PathBuf},
    time::Duration,
};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::link::{Link, Prompt};
use crate::{
    protocol::Timestamp,
    testing::{Script, Step, script::native_tool_name},
};

/// A run makes one request to the model, and one more after each call.
const COST_PER_REQUEST_USD: f64 = 0.001;

pub(super) struct Player<'a, E> {
    link: &'a Link,
    script: Script,
    home: Option<PathBuf>,
    stderr: E,
    session_id: String,
    /// Every text that it has been given in this conversation.
    given: Vec<String>,
    wants_structure: bool,
    has_greeted_host: bool,
    requests: u32,
    budget_usd: Option<f64>,
    /// When the background task ends.
    task_end: Option<Instant>,
    /// The prompts of the open run, its remaining steps and its last message.
    members: Vec<Value>,
    steps: VecDeque<Step>,
    said: String,
    unprompted: Option<String>,
}

enum End {
    Answered,
    Status(u16),
    Exit(u8),
    /// Stopped after a call, for this `terminal_reason`.
    Cut(&'static str),
}

impl<'a, E: AsyncWrite + Unpin> Player<'a, E> {
    pub(super) fn new(
        link: &'a Link,
        script: Script,
        home: Option<PathBuf>,
        budget_usd: Option<f64>,
        stderr: E,
    ) -> Self {
        Self {
            link,
            script,
            home,
            stderr,
            session_id: new_id("fake"),
            given: Vec::new(),
            wants_structure: false,
            has_greeted_host: false,
            requests: 0,
            budget_usd,
            task_end: None,
            members: Vec::new(),
            steps: VecDeque::new(),
            said: String::new(),
            unprompted: None,
        }
    }

    /// Returns the code to exit with.
    pub(super) async fn run(&mut self, resume: Option<&str>) -> u8 {
        let setup =
            self.link.until(|inbox| inbox.setup.take().or(inbox.is_closed.then_some(Value::Null))).await;
        if let Some(id) = resume
            && !self.resume(id)
        {
            let (reason, errors) = ("resume_target_not_found", [format!("no transcript {id}")]);
            self.link.emit(json!({"type": "result", "is_error": true, "startup_failure_reason": reason, "errors": errors})).await;
            return 1;
        }
        self.wants_structure = setup["request"]["jsonSchema"].is_object();
        self.link.acknowledge(&setup).await;
        loop {
            let (interrupted, has_own_work) = (CancellationToken::new(), self.unprompted.is_some());
            let prompts = self.link.until(|inbox| {
                let prompts = if has_own_work { Vec::new() } else { mem::take(&mut inbox.prompts) };
                let prompts = (has_own_work || inbox.is_closed || !prompts.is_empty()).then_some(prompts)?;
                // Only now, since an interrupt that finds no run stops nothing.
                inbox.run = interrupted.clone();
                Some(prompts)
            });
            let task_end = self.task_end;
            let prompts = tokio::select! {
                prompts = prompts => prompts,
                Some(()) = async { sleep_until(task_end?).await; Some(()) } => {
                    (self.task_end, self.unprompted) = (None, Some("The background task has ended.".into()));
                    self.report_tasks().await;
                    continue;
                }
            };
            match self.unprompted.take() {
                Some(text) => self.steps = self.script.rule(&text).unwrap_or(vec![Step::Say(text)]).into(),
                None if prompts.is_empty() => return 0,
                None => self.take(prompts).await,
            }
            let init = json!({
                "type": "system", "subtype": "init", "session_id": self.session_id,
                "capabilities": ["msg_lifecycle_v1"], "mcp_servers": [{"name": "host", "status": "connected"}],
            });
            self.link.emit(init).await;
            match interrupted.run_until_cancelled(self.play()).await {
                Some(End::Exit(code)) => return code,
                end => self.finish(end).await,
            }
        }
    }

    fn transcript(&self) -> Option<PathBuf> {
        Some(self.home.as_ref()?.join(format!("{}.jsonl", self.session_id)))
    }

    fn resume(&mut self, id: &str) -> bool {
        id.clone_into(&mut self.session_id);
        let Some(Ok(text)) = self.transcript().map(fs::read_to_string) else { return false };
        self.given = text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        true
    }

    /// Makes prompts part of the run. The last text decides the steps.
    async fn take(&mut self, prompts: Vec<Prompt>) {
        for Prompt { uuid, texts } in prompts {
            self.members.push(uuid.clone());
            let last = texts.last().map_or("", String::as_str);
            let is_new = !self.given.iter().any(|text| text == last);
            let unwrap =
                |step| if let Step::Once(inner) = step { is_new.then_some(*inner) } else { Some(step) };
            self.steps = self.script.steps(last).into_iter().filter_map(unwrap).collect();
            let lines = String::from_iter(texts.iter().map(|text| format!("{}\n", json!(text))));
            if let Some(Ok(mut file)) =
                self.transcript().map(|path| fs::File::options().create(true).append(true).open(path))
            {
                let _ = file.write_all(lines.as_bytes());
            }
            self.given.extend(texts);
            self.link.lifecycle(&uuid, "started").await;
        }
    }

    async fn report_tasks(&mut self) {
        let tasks = Vec::from_iter(self.task_end.map(|_| json!({"task_id": "task"})));
        self.link
            .emit(json!({"type": "system", "subtype": "background_tasks_changed", "tasks": tasks}))
            .await;
    }

    fn cost_usd(&self) -> f64 {
        f64::from(self.requests) * COST_PER_REQUEST_USD
    }

    async fn play(&mut self) -> End {
        self.requests += 1;
        while let Some(step) = self.steps.pop_front() {
            match step {
                Step::Call(name, input) => {
                    if self.budget_usd.is_some_and(|budget| self.cost_usd() >= budget) {
                        return End::Cut("budget_exhausted");
                    }
                    let result = self.call(&name, input).await;
                    if self.link.ask(&new_id("hook"), json!({"subtype": "hook_callback"})).await["continue"]
                        == false
                    {
                        return End::Cut("hook_stopped");
                    }
                    self.requests += 1;
                    if self.steps.is_empty() {
                        self.steps.push_back(Step::Say(format!("tool result: {result}")));
                    }
                    let steers = mem::take(&mut self.link.inbox.lock().prompts);
                    self.take(steers).await;
                }
                Step::Sleep(pause) => tokio::time::sleep(pause).await,
                Step::Hang | Step::Freeze => {
                    self.link.inbox.lock().is_frozen = step == Step::Freeze;
                    pending().await
                }
                Step::Status(code) => return End::Status(code),
                Step::Limited(seconds) => {
                    let reset = (Timestamp::now() + Duration::from_secs(seconds)).unix_millis() as f64 / 1e3;
                    let limit = json!({"status": "rejected", "resetsAt": reset});
                    self.link.emit(json!({"type": "rate_limit_event", "rate_limit_info": limit})).await;
                    return End::Status(429);
                }
                Step::Background(span) => {
                    self.task_end = Instant::now().checked_add(span);
                    self.report_tasks().await;
                }
                // A message must not make it write elsewhere.
                Step::Write(path, text)
                    if path.components().all(|part| matches!(part, Component::Normal(_))) =>
                {
                    let path = self.script.dir.join(path);
                    let _ = path
                        .parent()
                        .map_or(Ok(()), fs::create_dir_all)
                        .and_then(|()| fs::write(&path, text));
                }
                Step::Exit(code) => return End::Exit(code),
                Step::Stdout(line) => self.link.emit(line).await,
                Step::Stderr(line) => {
                    _ = self.stderr.write_all((line + "\n").as_bytes()).await.and(self.stderr.flush().await)
                }
                Step::Unprompted(text) => self.unprompted = Some(text),
                step => self.speak(&step).await,
            }
        }
        End::Answered
    }

    async fn speak(&mut self, step: &Step) {
        let Some((deltas, pause)) = step.deltas(&self.given) else { return };
        let (id, kind) = (new_id("msg"), if matches!(step, Step::Think(_)) { "thinking" } else { "text" });
        let event = |event| self.link.emit(json!({"type": "stream_event", "event": event}));
        event(json!({"type": "message_start", "message": {"id": id}})).await;
        event(json!({"type": "content_block_start", "index": 0})).await;
        let mut text = String::new();
        for delta in deltas {
            text += &delta;
            event(json!({"type": "content_block_delta", "index": 0, "delta": {kind: delta}})).await;
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
        }
        self.assistant(json!({"type": kind, kind: text})).await;
        if kind == "text" {
            self.said = text;
        }
    }

    async fn assistant(&self, block: Value) {
        self.link
            .emit(json!({"type": "assistant", "message": {"id": new_id("msg"), "content": [block]}}))
            .await;
    }

    async fn call(&mut self, name: &str, input: Value) -> String {
        let (id, name) = (new_id("toolu"), native_tool_name(name));
        self.assistant(json!({"type": "tool_use", "id": id, "name": name, "input": input})).await;
        let (text, is_error) = if let Some(tool) = name.strip_prefix("mcp__host__") {
            if !mem::replace(&mut self.has_greeted_host, true) {
                let client = json!({"name": "fake", "version": "0"});
                self.mcp(
                    "initialize",
                    json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}),
                )
                .await;
            }
            let reply = self
                .mcp(
                    "tools/call",
                    json!({"name": tool, "arguments": input, "_meta": {"claudecode/toolUseId": id}}),
                )
                .await;
            let text = reply["result"]["content"][0]["text"].as_str().or(reply["error"]["message"].as_str());
            (text.unwrap_or_default().to_owned(), reply["result"]["isError"] != false)
        } else {
            let request =
                json!({"subtype": "can_use_tool", "tool_name": name, "input": input, "tool_use_id": id});
            let answer = self.link.ask(&id, request).await;
            let answers = answer["updatedInput"].get("answers").map(Value::to_string);
            (
                answer["message"].as_str().map(str::to_owned).or(answers).unwrap_or("ok".into()),
                answer["behavior"] != "allow",
            )
        };
        let block = json!({"type": "tool_result", "tool_use_id": id, "content": text, "is_error": is_error});
        self.link.emit(json!({"type": "user", "message": {"content": [block]}})).await;
        text
    }

    async fn mcp(&mut self, method: &str, params: Value) -> Value {
        let id = new_id("request");
        let message = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        let answer = self
            .link
            .ask(&id, json!({"subtype": "mcp_message", "server_name": "host", "message": message}))
            .await;
        answer["mcp_response"].clone()
    }

    /// Ends the run. With an output schema, a last message that is JSON is the structured answer.
    async fn finish(&mut self, end: Option<End>) {
        let (said, members) = (mem::take(&mut self.said), mem::take(&mut self.members));
        let structure = serde_json::from_str::<Value>(&said).ok().filter(|_| self.wants_structure);
        let mut result = match end {
            Some(End::Status(code)) => json!({
                "is_error": true, "terminal_reason": "api_error", "api_error_status": code,
                "result": format!("API Error: {code}"),
            }),
            Some(End::Cut(reason)) => {
                json!({"is_error": reason != "hook_stopped", "terminal_reason": reason})
            }
            Some(_) => {
                json!({"terminal_reason": "completed", "result": said, "structured_output": structure})
            }
            None => json!({"is_error": true, "terminal_reason": "aborted_streaming"}),
        };
        result["type"] = "result".into();
        result["user_message_uuids"] = members.into();
        result["usage"] = json!({"input_tokens": 100, "output_tokens": 10});
        result["total_cost_usd"] = self.cost_usd().into();
        self.link.emit(result).await;
        self.link.emit(json!({"type": "system", "subtype": "session_state_changed", "state": "idle"})).await;
    }
}

fn new_id(prefix: &str) -> String {
    format!("{prefix}_{:016x}", rand::random::<u64>())
}
