//! JSON-RPC, one message a line, as Codex and ACP agents speak it.

use serde::Serialize;
use serde_json::{Value, json};

use super::{Codec, Output};
use crate::protocol::{
    CallId,
    frame::{Command, Frame, Permission, Request},
    ndjson::{self, Line},
};

const METHOD_NOT_FOUND: i64 = -32601;
/// The most of the agent's requests that may wait for an answer. More are refused.
pub(super) const MAX_OPEN_REQUESTS: usize = 1_024;

/// What a protocol makes of the messages.
pub(super) trait Protocol: Send {
    /// What is remembered of a request of ours until it is answered.
    type Purpose: Send;
    /// What is remembered of a request for permission until it is answered.
    type Choices: Send;

    fn rpc(&mut self) -> &mut Rpc<Self::Purpose, Self::Choices>;

    fn command(&mut self, command: Command, out: &mut Output);

    /// Takes the line, if it is a delta. Nearly every line is one, and this reads it without a copy.
    fn delta(&mut self, line: &str, out: &mut Output) -> bool;

    fn answer(&mut self, purpose: Self::Purpose, answer: Result<Value, Refusal>, out: &mut Output);

    /// Says whether it knows the method.
    fn request(&mut self, id: &Value, method: &str, params: Value, out: &mut Output) -> bool;

    /// Says whether it knows the method.
    fn notification(&mut self, method: &str, params: Value, out: &mut Output) -> bool;
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct Refusal {
    pub code: i64,
    pub message: String,
}

pub(super) struct Rpc<P, C> {
    last_id: u64,
    ours: Vec<(u64, P)>,
    theirs: Vec<(Value, CallId, C)>,
}

#[derive(Serialize)]
struct Outgoing {
    jsonrpc: &'static str,
    #[serde(flatten)]
    members: Value,
}

impl<P, C> Rpc<P, C> {
    pub(super) fn new() -> Self {
        Self { last_id: 0, ours: Vec::new(), theirs: Vec::new() }
    }

    pub(super) fn call(&mut self, purpose: P, method: &str, params: Value, out: &mut Output) {
        self.last_id += 1;
        self.ours.push((self.last_id, purpose));
        self.write(
            Value::from_iter([("id", self.last_id.into()), ("method", method.into()), ("params", params)]),
            out,
        );
    }

    pub(super) fn write(&self, members: Value, out: &mut Output) {
        ndjson::write_line(&mut out.bytes, &Outgoing { jsonrpc: "2.0", members });
    }

    pub(super) fn respond(&self, id: &Value, result: Value, out: &mut Output) {
        self.write(json!({"id": id, "result": result}), out);
    }

    /// Passes the agent's request on to the bridge.
    pub(super) fn ask(&mut self, id: &Value, permission: Permission, choices: C, out: &mut Output) {
        if self.theirs.len() >= MAX_OPEN_REQUESTS {
            return self.refuse(id, "too many requests are open", out);
        }
        self.theirs.push((id.clone(), permission.call.id.clone(), choices));
        out.frames.push(Frame::Request(Request::Permission(permission)));
    }

    /// Answers the request about this call, unless the agent has given up on it.
    pub(super) fn permit(&mut self, call_id: &CallId, result: impl FnOnce(C) -> Value, out: &mut Output) {
        let open = self.theirs.extract_if(.., |(_, call, _)| call == call_id).next();
        open.into_iter()
            .zip([result])
            .for_each(|((id, _, choices), result)| self.respond(&id, result(choices), out));
    }

    /// Forgets the requests that the agent no longer waits for, and returns their ids.
    pub(super) fn withdraw(&mut self, is_meant: impl Fn(&Value) -> bool, out: &mut Output) -> Vec<Value> {
        let withdraw = |(id, call, _)| {
            out.frames.push(Frame::Withdrawn(call));
            id
        };
        self.theirs.extract_if(.., |(id, ..)| is_meant(id)).map(withdraw).collect()
    }

    fn refuse(&self, id: &Value, message: &str, out: &mut Output) {
        self.write(json!({"id": id, "error": {"code": METHOD_NOT_FOUND, "message": message}}), out);
    }
}

pub(super) struct RpcCodec<T>(pub T);

impl<T: Protocol> Codec for RpcCodec<T> {
    fn encode(&mut self, command: Command, out: &mut Output) {
        self.0.command(command, out);
    }

    fn decode(&mut self, line: Line<'_>, out: &mut Output) {
        let Line::Whole(line) = line else { return out.skipped_line() };
        if line.trim_ascii().is_empty() || str::from_utf8(line).is_ok_and(|line| self.0.delta(line, out)) {
            return;
        }
        let line = ndjson::repair(line);
        if !self.0.delta(&line, out) && !self.read(serde_json::from_str(&line).unwrap_or_default(), out) {
            out.noise(&line);
        }
    }
}

impl<T: Protocol> RpcCodec<T> {
    /// Says whether the message meant anything.
    fn read(&mut self, mut message: Value, out: &mut Output) -> bool {
        let [id, method, params, result, error] =
            ["id", "method", "params", "result", "error"].map(|name| take(&mut message, name));
        match (method.as_str(), &id) {
            (Some(method), Value::Null) => self.0.notification(method, params, out),
            (Some(method), id) => {
                if !self.0.request(id, method, params, out) {
                    self.0.rpc().refuse(id, "this host does not support that request", out);
                }
                true
            }
            (None, id) => {
                let asked = self.0.rpc().ours.extract_if(.., |(ours, _)| id == ours).next();
                let Some((_, purpose)) = asked else { return false };
                let refusal = || Refusal {
                    code: error["code"].as_i64().unwrap_or(0),
                    message: Vec::from_iter(
                        [
                            &error["message"],
                            &error["data"],
                            &error["data"]["details"],
                            &error["data"]["message"],
                        ]
                        .into_iter()
                        .filter_map(Value::as_str),
                    )
                    .join(": "),
                };
                self.0.answer(purpose, if error.is_null() { Ok(result) } else { Err(refusal()) }, out);
                true
            }
        }
    }
}

/// The member, or null. Indexing to take it would panic on what is no object.
pub(super) fn take(value: &mut Value, name: &str) -> Value {
    value.get_mut(name).map(Value::take).unwrap_or_default()
}

/// The text, or an empty one.
pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// A native id with a note that the next process needs. The state machine keeps the two as one opaque text.
pub(super) fn split_native(native: &str) -> (&str, &str) {
    native.rsplit_once(' ').unwrap_or((native, ""))
}
