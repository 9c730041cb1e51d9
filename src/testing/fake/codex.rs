//! The fake as `codex app-server`. It takes a steer only during a call, and refuses any other as too late.

use serde_json::{Value, json};

use super::relay::{Desk, Face};
use crate::protocol::{
    CallId, FailureCode,
    frame::{Call, Command, Frame, Grant, Part, Request, Run, Voice},
    policy::{EDIT, QUESTION, SHELL},
};

#[derive(Default)]
pub(super) struct Codex {
    turns: u64,
    is_running: bool,
    is_interrupted: bool,
    call: Option<Value>,
    steers: Vec<Command>,
}

impl Codex {
    fn notify(&self, method: &str, mut params: Value, desk: &mut Desk) {
        (params["threadId"], params["turnId"]) = (desk.id.clone().into(), self.turns.to_string().into());
        desk.to_host.push(json!({"method": method, "params": params}));
    }

    fn finish(&mut self, Run { end, usage, .. }: Run, desk: &mut Desk) {
        let counts = |times| json!({"inputTokens": usage.input_tokens * times, "outputTokens": usage.output_tokens * times});
        let report = json!({"tokenUsage": {"last": counts(1), "total": counts(self.turns)}});
        self.notify("thread/tokenUsage/updated", report, desk);
        let (status, error) = match end {
            Ok(_) => ("completed", Value::Null),
            Err(_) if self.is_interrupted => ("interrupted", Value::Null),
            Err(it) => {
                let kind = if it.code == FailureCode::Auth {
                    "unauthorized"
                } else if it.retryable {
                    "other"
                } else {
                    "badRequest"
                };
                ("failed", json!({"message": it.error, "codexErrorInfo": kind}))
            }
        };
        self.notify(
            "turn/completed",
            json!({"turn": {"id": self.turns.to_string(), "status": status, "error": error}}),
            desk,
        );
        *self = Self { turns: self.turns, ..Self::default() };
    }
}

impl Face for Codex {
    fn hear(&mut self, message: &Value, desk: &mut Desk) {
        let (id, params) = (&message["id"], &message["params"]);
        let answer = match message["method"].as_str() {
            None => {
                let given = message["result"]["answers"].as_object().into_iter().flatten();
                let answers =
                    Vec::from_iter(given.filter_map(|(_, it)| Some(it["answers"][0].as_str()?.to_owned())));
                let is_allowed = message["result"]["decision"] == "accept" || !answers.is_empty();
                let verdict =
                    is_allowed.then_some(Grant { answers, output: None }).ok_or("rejected by user".into());
                self.before_answer(desk);
                return desk.to_player.push(Command::Permit {
                    call_id: CallId::unchecked(id.as_str().unwrap_or_default()),
                    verdict,
                });
            }
            Some(_) if id.is_null() => return,
            Some("initialize") => Ok(json!({"userAgent": "fake"})),
            Some("account/read") => Ok(json!({"account": {"type": "apiKey"}})),
            Some("thread/start" | "thread/resume") => {
                let host = &params["config"]["mcp_servers"]["host"];
                desk.server = json!({"url": host["url"], "headers": [{"value": host["http_headers"]["Authorization"]}]});
                desk.open(params["threadId"].as_str())
                    .then(|| json!({"thread": {"id": desk.id}}))
                    .ok_or("no rollout found")
            }
            Some("turn/start") if self.is_running => Err("a turn is running"),
            Some("turn/start") => {
                (self.turns, self.is_running) = (self.turns + 1, true);
                desk.to_player.push(prompt(params));
                self.notify("turn/started", json!({"turn": {"id": self.turns.to_string()}}), desk);
                Ok(json!({}))
            }
            Some("turn/steer") if self.call.is_none() => Err("no active turn to steer"),
            Some("turn/steer") => {
                self.steers.push(prompt(params));
                Ok(json!({}))
            }
            Some("turn/interrupt") => {
                self.is_interrupted = self.is_running;
                desk.to_player.push(Command::Interrupt);
                Ok(json!({}))
            }
            Some(_) => Ok(json!({})),
        };
        desk.to_host.push(match answer {
            Ok(result) => json!({"id": id, "result": result}),
            Err(words) => json!({"id": id, "error": {"code": -32600, "message": words}}),
        });
    }

    fn tell(&mut self, frame: Frame, desk: &mut Desk) {
        let (method, item) = match frame {
            Frame::Taken(wire) => ("item/completed", json!({"type": "userMessage", "clientId": wire})),
            Frame::Delta { voice, id, text } => {
                let method = if voice == Voice::Message {
                    "item/agentMessage/delta"
                } else {
                    "item/reasoning/summaryTextDelta"
                };
                return self.notify(method, json!({"itemId": id, "delta": text}), desk);
            }
            Frame::Said { voice: Voice::Message, id, text, .. } => {
                ("item/completed", json!({"type": "agentMessage", "id": id, "text": text}))
            }
            Frame::Said { id, text, .. } => {
                ("item/completed", json!({"type": "reasoning", "id": id, "summary": [text]}))
            }
            Frame::CallStarted(call) => ("item/started", self.call.insert(item(&call)).clone()),
            Frame::CallFinished { result, .. } => {
                let mut item = self.call.take().unwrap_or_default();
                item["status"] = if result.is_error { "failed" } else { "completed" }.into();
                item["aggregatedOutput"] = result.content.into();
                ("item/completed", item)
            }
            Frame::Request(Request::Permission(asked)) => {
                let method = match &*asked.call.name {
                    EDIT => "item/fileChange/requestApproval",
                    QUESTION => "item/tool/requestUserInput",
                    _ => "item/commandExecution/requestApproval",
                };
                let mut params = item(&asked.call);
                params["itemId"] = asked.call.id.as_str().into();
                return desk.to_host.push(json!({"id": asked.call.id, "method": method, "params": params}));
            }
            Frame::Finished(run) => return self.finish(run, desk),
            Frame::Dropped(_) if self.is_running => {
                self.notify(
                    "turn/completed",
                    json!({"turn": {"id": self.turns.to_string(), "status": "interrupted"}}),
                    desk,
                );
                return *self = Self { turns: self.turns, ..Self::default() };
            }
            _ => return,
        };
        self.notify(method, json!({"item": item}), desk);
    }

    fn before_answer(&mut self, desk: &mut Desk) {
        desk.to_player.append(&mut self.steers);
    }
}

fn prompt(params: &Value) -> Command {
    let texts = params["input"].as_array().into_iter().flatten().filter_map(|part| part["text"].as_str());
    let wire = params["clientUserMessageId"].as_str().and_then(|id| id.parse().ok()).unwrap_or_default();
    Command::Prompt { wire, parts: texts.map(|text| Part::Text(text.into())).collect() }
}

fn item(Call { id, name, input }: &Call) -> Value {
    match &**name {
        SHELL => json!({"id": id, "type": "commandExecution", "command": input["command"]}),
        EDIT => {
            json!({"id": id, "type": "fileChange", "changes": [{"path": input["file_path"], "diff": input["content"]}]})
        }
        QUESTION => {
            let parts = input["questions"].as_array().into_iter().flatten().enumerate();
            let parts = parts.map(|(nth, it)| json!({"id": nth.to_string(), "question": it["question"], "options": it["options"]}));
            json!({"id": id, "questions": Vec::from_iter(parts)})
        }
        _ => json!({"id": id, "type": "mcpToolCall", "server": "host", "tool": name}),
    }
}
