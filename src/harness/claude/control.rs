//! The control channel: requests in both directions, with MCP carried inside.

use serde_json::{Value, json};

use super::{tools, wire};
use crate::{
    harness::Output,
    protocol::{
        CallId, Failure, FailureCode,
        frame::{Frame, Request, Verdict},
        ndjson,
        policy::QUESTION,
        settings::HOST_SERVER,
    },
};

const INITIALIZE_ID: &str = "initialize";
/// The most of the CLI's requests that may wait for an answer. More are refused.
const MAX_OPEN_REQUESTS: usize = 1_024;
const STATUS_ID: &str = "status";
/// The handshake takes a few round trips. If it has not ended after this many, the run's start reports that.
const MAX_STATUS_REQUESTS: u32 = 500;

#[derive(Default)]
pub(super) struct Control {
    /// The CLI's requests that wait for the host, by their `request_id`.
    open: Vec<(Value, Subject)>,
    sent: u64,
    /// The run is to end with its current batch of calls.
    pub is_yielding: bool,
    /// The input of each question that is open, which its answer must repeat.
    questions: Vec<(CallId, Value)>,
    /// Prompts that wait for the CLI to have the host's tools, and how often it has been asked about them.
    withheld: Option<(Vec<u8>, u32)>,
}

#[derive(PartialEq)]
enum Subject {
    Permission(CallId),
    /// The JSON-RPC request with this id.
    Mcp(Value),
}

impl Control {
    pub(super) fn initialize(&mut self, request: Value, out: &mut Output) {
        write_request(INITIALIZE_ID, request, out);
    }

    /// A CLI that starts a run of its own as it resumes no longer waits for the host's tools before the next.
    pub(super) fn withhold_prompts(&mut self) {
        self.withheld = Some(Default::default());
    }

    pub(super) fn prompt(&mut self, prompt: &wire::Prompt, out: &mut Output) {
        ndjson::write_line(self.withheld.as_mut().map_or(&mut out.bytes, |(bytes, _)| bytes), prompt);
    }

    pub(super) fn interrupt(&mut self, out: &mut Output) {
        // The CLI says what became of a prompt only if it has been given it.
        out.bytes.extend(self.withheld.iter_mut().flat_map(|(bytes, _)| std::mem::take(bytes)));
        self.ask(json!({"subtype": "interrupt", "cancel_queued": true}), out);
    }

    pub(super) fn permit(&mut self, call_id: &CallId, verdict: Verdict, out: &mut Output) {
        let Some(request_id) = self.close(&Subject::Permission(call_id.clone())) else { return };
        let answer = match (verdict, self.questions.extract_if(.., |(id, _)| id == call_id).next()) {
            (Ok(grant), Some((_, input))) => {
                json!({"behavior": "allow", "updatedInput": tools::with_answers(input, grant.answers)})
            }
            (Ok(_), None) => json!({"behavior": "allow"}),
            (Err(message), _) => json!({"behavior": "deny", "message": message}),
        };
        write_response(request_id, Ok(answer), out);
    }

    pub(super) fn send_mcp(&mut self, message: Value, out: &mut Output) {
        if message.get("method").is_some() {
            self.ask(json!({"subtype": "mcp_message", "server_name": HOST_SERVER, "message": message}), out);
        } else if let Some(request_id) = self.close(&Subject::Mcp(message["id"].clone())) {
            write_response(request_id, Ok(Value::from_iter([("mcp_response", message)])), out);
        }
    }

    pub(super) fn response(
        &mut self,
        wire::ControlResponse { response }: wire::ControlResponse,
        out: &mut Output,
    ) {
        if response.request_id == INITIALIZE_ID {
            out.frames.push(response.error.map_or(Frame::Ready, |error| {
                let error = format!("Claude Code refused its settings: {error}");
                Frame::Fatal(Failure::permanent(FailureCode::StartFailed, error))
            }));
        } else if response.request_id != STATUS_ID {
            return;
        }
        let Some((bytes, asked)) = &mut self.withheld else { return };
        let has_answered =
            |server: &wire::ServerStatus| server.name == HOST_SERVER && server.status != "pending";
        let is_settled = response.request_id == STATUS_ID
            && response.response.and_then(|it| it.mcp_servers).is_none_or(|it| it.iter().any(has_answered));
        if is_settled || *asked >= MAX_STATUS_REQUESTS {
            out.bytes.append(bytes);
            self.withheld = None;
        } else {
            *asked += 1;
            write_request(STATUS_ID, json!({"subtype": "mcp_status"}), out);
        }
    }

    /// The CLI would wait for ever for no answer.
    pub(super) fn refuse_unreadable(wire::RequestId { request_id }: wire::RequestId, out: &mut Output) {
        write_response(request_id, Err("the request cannot be read; its input may nest too deeply"), out);
    }

    pub(super) fn request(&mut self, frame: wire::ControlRequest, out: &mut Output) {
        let wire::ControlRequest { request_id, mut request } = frame;
        match request["subtype"].as_str() {
            _ if self.open.len() >= MAX_OPEN_REQUESTS => {
                write_response(request_id, Err("too many requests are open"), out);
            }
            Some("can_use_tool") => {
                let input = request["input"].take();
                let id =
                    request["tool_use_id"].as_str().map_or_else(|| request_id.to_string(), str::to_owned);
                // Any reason but one of our own rules is the CLI's judgement of the call.
                let flagged = request["decision_reason_type"].as_str().is_some_and(|reason| reason != "rule");
                let permission =
                    tools::permission(&id, request["tool_name"].as_str().unwrap_or(""), input, flagged);
                if permission.call.name == QUESTION {
                    self.questions.push((permission.call.id.clone(), permission.call.input.clone()));
                }
                self.open.push((request_id, Subject::Permission(permission.call.id.clone())));
                out.frames.push(Frame::Request(Request::Permission(permission)));
            }
            Some("hook_callback") => {
                let answer = if self.is_yielding {
                    json!({"continue": false, "stopReason": "parked"})
                } else {
                    json!({})
                };
                write_response(request_id, Ok(answer), out);
            }
            Some("mcp_message") if request["server_name"] == HOST_SERVER => {
                self.receive_mcp(request_id, request["message"].take(), out);
            }
            _ => write_response(request_id, Err("this host does not support that request"), out),
        }
    }

    pub(super) fn cancelled(&mut self, frame: &wire::ControlRequest, out: &mut Output) {
        for (_, subject) in self.open.extract_if(.., |(request_id, _)| *request_id == frame.request_id) {
            out.frames.push(match subject {
                Subject::Permission(call_id) => {
                    self.questions.retain(|(id, _)| *id != call_id);
                    Frame::Withdrawn(call_id)
                }
                Subject::Mcp(id) => {
                    let method = "notifications/cancelled";
                    Frame::Request(Request::Mcp(
                        json!({"jsonrpc": "2.0", "method": method, "params": {"requestId": id}}),
                    ))
                }
            });
        }
    }

    fn receive_mcp(&mut self, request_id: Value, message: Value, out: &mut Output) {
        if let (Some(_), Some(id)) = (message.get("method"), message.get("id")) {
            self.open.push((request_id, Subject::Mcp(id.clone())));
        } else {
            if message["method"] == "notifications/cancelled" {
                self.close(&Subject::Mcp(message["params"]["requestId"].clone()));
            }
            // The CLI waits for an answer even to a notification.
            write_response(
                request_id,
                Ok(json!({"mcp_response": {"jsonrpc": "2.0", "id": 0, "result": {}}})),
                out,
            );
        }
        out.frames.push(Frame::Request(Request::Mcp(message)));
    }

    fn ask(&mut self, request: Value, out: &mut Output) {
        self.sent += 1;
        write_request(&format!("host-{}", self.sent), request, out);
    }

    /// The `request_id` to answer about `subject`, unless the CLI has given up on it.
    fn close(&mut self, subject: &Subject) -> Option<Value> {
        let at = self.open.iter().position(|(_, open)| open == subject)?;
        Some(self.open.swap_remove(at).0)
    }
}

fn write_request(id: &str, request: Value, out: &mut Output) {
    ndjson::write_line(
        &mut out.bytes,
        &json!({"type": "control_request", "request_id": id, "request": request}),
    );
}

fn write_response(request_id: Value, answer: Result<Value, &str>, out: &mut Output) {
    let response = match answer {
        Ok(body) => [("subtype", "success".into()), ("request_id", request_id), ("response", body)],
        Err(error) => [("subtype", "error".into()), ("request_id", request_id), ("error", error.into())],
    };
    let frame = [("type", "control_response".into()), ("response", Value::from_iter(response))];
    ndjson::write_line(&mut out.bytes, &Value::from_iter(frame));
}
