//! The tools that start, message and control sessions, and those that park the caller's own.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Caller, Link, NewSession};
use crate::{
    protocol::{
        Content, Error, GoalChange, MessageId, Mode, SessionId, SessionInfo,
        family::{INITIAL_MESSAGE, REQUEST_HUMAN_INPUT, WAIT_FOR_INPUT},
        policy::{QUESTION, Reach},
    },
    state::{Command, Kin, Receipt},
    tools::{Tool, ToolError, ToolOutput},
};

/// Leaves room in an id for `~` and 16 digits.
const MAX_STEM_BYTES: usize = 183;
const MAX_LONG_WAIT_SECONDS: u64 = 7 * 86_400;

const CREATE: &str = "Starts a session that works on a message by itself, from a copy of your files, and returns at once. It \
                      knows nothing of your conversation. Its final answer comes to you as an input, or through session_wait \
                      from the sequence that this returns. One with a goal may complete several turns before that answer.";
const SEND: &str = "Sends a session a message, which it gets at the start of its next turn. Returns the sequence to wait from.";
const STEER: &str =
    "Adds words to the turn that a session below yours is running, or else starts a turn with them.";

pub(super) fn tools(link: &Link) -> Vec<Tool> {
    let tools = [
        link.tool("session_create", CREATE, create),
        link.tool("session_send_message", SEND, |caller, words| relay(caller, words, false)),
        link.tool("session_steer", STEER, |caller, words| relay(caller, words, true)),
        link.tool(
            "session_pause",
            "Stops a session below yours, and those below it, and keeps their work.",
            |caller, named| control(caller, named, Kin::SetPaused(true), Command::SetPaused(true)),
        ),
        link.tool("session_resume", "Ends a pause that session_pause began.", |caller, named| {
            control(caller, named, Kin::SetPaused(false), Command::SetPaused(false))
        }),
        link.tool(
            "session_cancel",
            "Cancels all the work of a session below yours, and of those below it.",
            |caller, named| control(caller, named, Kin::Cancel, Command::Cancel),
        ),
    ];
    tools.map(Tool::idempotent).into()
}

/// The state machine does the work of these.
pub(super) fn parking_tools() -> Vec<Tool> {
    let object = |properties: Value| {
        let required = Vec::from_iter(properties.as_object().into_iter().flat_map(|it| it.keys().cloned()));
        json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
    };
    let wait = object(json!({
        "reason": {"type": "string", "maxLength": 2_000, "description": "What you wait for."},
        "timeoutSeconds": {"type": "integer", "minimum": 1, "maximum": MAX_LONG_WAIT_SECONDS},
    }));
    let option = object(json!({"label": {"type": "string"}, "description": {"type": "string"}}));
    let mut question = object(json!({"question": {"type": "string", "minLength": 1}}));
    question["properties"]["options"] =
        json!({"type": "array", "items": option, "description": "Answers that you suggest."});
    let questions =
        object(json!({"questions": {"type": "array", "items": question, "minItems": 1, "maxItems": 16}}));
    let long_wait = "Stops your work, at no cost, until a child reports, a message arrives or the time is up. You then go on.";
    vec![
        Tool::with_schema(WAIT_FOR_INPUT, long_wait, wait, async |_: Value, _| Ok(ToolOutput::deferred()))
            .deferrable()
            .advising("give a reason, and a timeoutSeconds of 1 to 604800, which is 7 days"),
        Tool::with_schema(
            REQUEST_HUMAN_INPUT,
            "Asks a person, and returns the answers.",
            questions,
            async |_: Value, _| Ok("Nobody answered."),
        )
        .ruled_as(QUESTION, Reach::Unknown),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Creation {
    /// The work, with all that the session needs to know.
    initial_message: String,
    /// The name of its agent. By default it is your own.
    agent: Option<String>,
    /// Added to that agent's instructions.
    instructions: Option<String>,
    /// It keeps working, turn after turn, until it has met this.
    goal: Option<String>,
    /// A second call with the same key returns the same session.
    idempotency_key: Option<String>,
}

async fn create(caller: Caller, creation: Creation) -> Result<Value, ToolError> {
    let Creation { initial_message: text, agent, instructions, goal, idempotency_key } = creation;
    Content { text: text.clone(), ..Content::default() }.check()?;
    goal.clone().map(|goal| GoalChange::Set(goal).checked()).transpose()?;
    let own = caller.own_info().await?;
    let stem = own.as_ref().map_or("mcp", |own| own.root().as_str());
    let id = SessionId::unchecked(format!(
        "{}~{:.16}",
        &stem[..stem.floor_char_boundary(MAX_STEM_BYTES)],
        caller.digest(idempotency_key)
    ));
    let is_ours = |info: &SessionInfo| info.parent.as_ref() == caller.id();
    match caller.port.store().info(&id).await? {
        Some(info) if !is_ours(&info) => {
            return Err("That idempotencyKey cannot be used. Choose another.".into());
        }
        Some(_) => {}
        None => {
            let metadata = caller.call.as_ref().map(|call| Value::clone(&call.metadata)).unwrap_or_default();
            caller
                .port
                .create(caller.id(), NewSession { id: id.clone(), agent, instructions, text, metadata, goal })
                .await?;
        }
    }
    let message = caller
        .port
        .store()
        .message(&id, &MessageId::unchecked(INITIAL_MESSAGE))
        .await?
        .ok_or(Error::Erased)?;
    Ok(json!({"sessionId": id, "messageId": message.id, "sequence": message.accepted}))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Words {
    session_id: SessionId,
    text: String,
    /// A second call with the same key sends nothing, and returns the same.
    idempotency_key: Option<String>,
}

async fn relay(
    caller: Caller,
    Words { session_id, text, idempotency_key }: Words,
    is_steer: bool,
) -> Result<Value, ToolError> {
    match is_steer {
        _ if caller.id() == Some(&session_id) => return Err("That is your own session. Name another.".into()),
        true => caller.find_to_control(&session_id).await?,
        false => drop(caller.find(&session_id).await?),
    }
    let (id, content) = (
        MessageId::unchecked(format!("message_{:.32}", caller.digest(idempotency_key))),
        Content { text, ..Content::default() },
    );
    content.check()?;
    let command = match caller.id().cloned() {
        Some(from) => Command::Kin(Kin::Relay {
            id: id.clone(),
            from,
            text: content.text,
            hops: caller.peek().await?.1,
            is_steer,
        }),
        None => Command::Send {
            id: id.clone(),
            content: Arc::new(content),
            mode: if is_steer { Mode::Steer } else { Mode::Queue },
            strict: false,
        },
    };
    match caller.submit(&session_id, command).await? {
        Receipt::Accepted(sequence) | Receipt::Repeated(sequence) => {
            Ok(json!({"sessionId": session_id, "messageId": id, "sequence": sequence}))
        }
        _ => Err(Error::UnknownSession(session_id).into()),
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Named {
    session_id: SessionId,
    /// Not needed: doing this twice is the same as doing it once.
    #[serde(rename = "idempotencyKey")]
    _key: Option<String>,
}

async fn control(
    caller: Caller,
    Named { session_id, .. }: Named,
    by_agent: Kin,
    by_host: Command,
) -> Result<Value, ToolError> {
    caller.find_to_control(&session_id).await?;
    caller.submit(&session_id, if caller.call.is_some() { Command::Kin(by_agent) } else { by_host }).await?;
    Ok(json!({"sessionId": session_id, "status": caller.find(&session_id).await?.status}))
}

impl Caller {
    /// Names one change. With no key it is the call's own, so that a call which is run again repeats nothing.
    fn digest(&self, key: Option<String>) -> String {
        let of_call = || self.call.as_ref().map(|call| format!("{} {}", call.turn_id, call.id));
        let key = key
            .filter(|key| !key.is_empty())
            .or_else(of_call)
            .unwrap_or_else(|| rand::random::<u128>().to_string());
        blake3::hash(format!("{}\n{key}", self.id().map_or("", SessionId::as_str)).as_bytes()).to_string()
    }
}
