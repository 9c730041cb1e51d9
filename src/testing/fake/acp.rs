//! The fake as a plain ACP agent: it cannot be steered, and resumes only by `session/load`.

use serde_json::{Value, json};

use super::relay::{Desk, Face};
use crate::protocol::{
    CallId, FailureCode,
    frame::{Call, Command, Frame, Grant, Part, Request, Run, Voice, WireId},
    policy::{EDIT, READ, SHELL, WEB},
};

pub(super) struct Acp {
    has_http: bool,
    /// The id of the prompt that is open.
    prompt: Option<Value>,
    is_cancelled: bool,
    cost_usd: f64,
}

impl Acp {
    pub(super) fn new(has_http: bool) -> Self {
        Self { has_http, prompt: None, is_cancelled: false, cost_usd: 0.0 }
    }

    fn finish(&mut self, run: Option<Run>, desk: &mut Desk) {
        let Some(id) = self.prompt.take() else { return };
        let (usage, is_cancelled) =
            (run.as_ref().map(|run| run.usage).unwrap_or_default(), std::mem::take(&mut self.is_cancelled));
        self.cost_usd += run.as_ref().and_then(|run| run.cost_usd).unwrap_or(0.0);
        update(
            json!({"sessionUpdate": "usage_update", "cost": {"amount": self.cost_usd, "currency": "USD"}}),
            desk,
        );
        let answer = match run.map(|run| run.end) {
            Some(Err(it)) if !is_cancelled => {
                Err((if it.code == FailureCode::Auth { -32000 } else { -32603 }, it.error))
            }
            _ => {
                Ok(json!({"stopReason": if is_cancelled { "cancelled" } else { "end_turn" }, "usage": usage}))
            }
        };
        respond(&id, answer, desk);
    }
}

impl Face for Acp {
    fn hear(&mut self, message: &Value, desk: &mut Desk) {
        let (id, params) = (&message["id"], &message["params"]);
        let answer = match message["method"].as_str() {
            None => {
                let is_allowed = message["result"]["outcome"]["optionId"] == "yes";
                let verdict = is_allowed.then(Grant::default).ok_or("refused by the user".into());
                return desk.to_player.push(Command::Permit {
                    call_id: CallId::unchecked(id.as_str().unwrap_or_default()),
                    verdict,
                });
            }
            Some("initialize") => {
                let capabilities = json!({"loadSession": true, "mcpCapabilities": {"http": self.has_http}});
                Ok(json!({"protocolVersion": 1, "agentCapabilities": capabilities}))
            }
            Some("session/new" | "session/load") => {
                desk.server = params["mcpServers"][0].clone();
                desk.open(params["sessionId"].as_str())
                    .then(|| json!({"sessionId": desk.id}))
                    .ok_or((-32002, "no such session".into()))
            }
            Some("session/prompt") if self.prompt.is_none() => {
                let texts = params["prompt"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(|part| part["text"].as_str());
                let parts = texts.map(|text| Part::Text(text.into())).collect();
                self.prompt = Some(id.clone());
                return desk
                    .to_player
                    .push(Command::Prompt { wire: WireId::from_u128(rand::random()), parts });
            }
            Some("session/cancel") => {
                self.is_cancelled = self.prompt.is_some();
                return desk.to_player.push(Command::Interrupt);
            }
            Some(_) => Err((-32601, "it cannot do that now".into())),
        };
        respond(id, answer, desk);
    }

    fn tell(&mut self, frame: Frame, desk: &mut Desk) {
        match frame {
            Frame::Delta { voice, id, text } => {
                let kind =
                    if voice == Voice::Message { "agent_message_chunk" } else { "agent_thought_chunk" };
                update(
                    json!({"sessionUpdate": kind, "messageId": id, "content": {"type": "text", "text": text}}),
                    desk,
                );
            }
            Frame::CallStarted(call) => update(tool_call(&call), desk),
            Frame::CallFinished { call_id, result } => {
                let status = if result.is_error { "failed" } else { "completed" };
                update(
                    json!({"sessionUpdate": "tool_call_update", "toolCallId": call_id, "status": status, "rawOutput": result.content}),
                    desk,
                );
            }
            Frame::Request(Request::Permission(asked)) => {
                let options = json!([{"optionId": "no", "kind": "reject_once"}, {"optionId": "yes", "kind": "allow_once"}]);
                let params =
                    json!({"sessionId": desk.id, "toolCall": tool_call(&asked.call), "options": options});
                desk.to_host.push(json!({"jsonrpc": "2.0", "id": asked.call.id, "method": "session/request_permission", "params": params}));
            }
            Frame::Finished(run) => self.finish(Some(run), desk),
            Frame::Dropped(_) => self.finish(None, desk),
            _ => {}
        }
    }
}

fn respond(id: &Value, answer: Result<Value, (i64, String)>, desk: &mut Desk) {
    desk.to_host.push(match answer {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err((code, words)) => json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": words}}),
    });
}

fn update(update: Value, desk: &mut Desk) {
    let params = json!({"sessionId": desk.id, "update": update});
    desk.to_host.push(json!({"jsonrpc": "2.0", "method": "session/update", "params": params}));
}

fn tool_call(Call { id, name, input }: &Call) -> Value {
    let kind = match &**name {
        SHELL => "execute",
        WEB => "fetch",
        READ | EDIT => name,
        _ => "other",
    };
    let locations = Vec::from_iter(input.get("file_path").map(|path| json!({"path": path})));
    json!({"sessionUpdate": "tool_call", "toolCallId": id, "title": format!("host_{name}"), "kind": kind, "rawInput": input, "locations": locations})
}
