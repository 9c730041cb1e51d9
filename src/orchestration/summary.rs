//! One event, in the few fields that a waiter needs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::protocol::{Event, Timestamp, TurnId};

pub(super) const TEXT_CHARS: usize = 2_000;
const RESULT_CHARS: usize = 4_000;
const ERROR_CHARS: usize = 500;
const CODE_CHARS: usize = 128;
/// Where an event that has no text has its point, as JSON pointers into its payload.
const POINTS: [&str; 9] = [
    "/status",
    "/evidence",
    "/progressNote",
    "/request/questions/0/question",
    "/approvals/0/name",
    "/rationale",
    "/reason",
    "/outcome",
    "/commandId",
];

/// An event as a wait gives it. Long texts lose their middle.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct EventSummary {
    /// The event's id.
    pub id: Uuid,
    /// Its place in its session's log.
    pub sequence: u64,
    /// Its type, such as `turn.completed`.
    pub r#type: String,
    /// When it happened.
    pub occurred_at: Timestamp,
    /// The turn that it belongs to, if any.
    pub turn_id: Option<TurnId>,
    /// The attempt at that turn.
    pub turn_generation: Option<u32>,
    /// `completed`, `failed`, `cancelled`, `superseded` or `unknown`.
    pub status: String,
    /// Its text, its output, or its point in words.
    pub text: Option<String>,
    /// What went wrong, if anything did.
    pub failure: Option<SummaryFailure>,
    /// The structured answer. If it is large, this is its JSON as a string, cut short.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
    /// Nothing of the event was cut.
    #[serde(skip)]
    pub(super) is_whole: bool,
}

/// What an [`EventSummary`] says went wrong.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SummaryFailure {
    /// The cause in words.
    pub error: Option<String>,
    /// A stable name for its kind.
    pub code: Option<String>,
    /// Whether trying again may help.
    pub retryable: Option<bool>,
    /// How the session recovers by itself, if it does.
    pub recovery: Option<String>,
}

pub(super) fn summarize(event: &Event, text_chars: usize) -> EventSummary {
    let (name, payload) = (event.kind.name(), json!(event.kind)["payload"].take());
    let mut is_whole = true;
    let mut clamped =
        |text: &str, chars| clamp(text, chars).inspect(|_| is_whole = false).unwrap_or_else(|| text.into());
    let unsuccessful =
        name.strip_prefix("turn.").filter(|it| matches!(*it, "failed" | "cancelled" | "superseded"));
    let status = unsuccessful.unwrap_or(match &*name {
        "turn.completed" | "agent.message.completed" => "completed",
        _ => "unknown",
    });
    let text = ["/text", "/output"].iter().chain(&POINTS).find_map(|place| payload.pointer(place)?.as_str());
    let has_failure = unsuccessful.is_some()
        || ["error", "code", "retryable", "recovery"].iter().any(|key| payload.get(key).is_some());
    let failure = has_failure.then(|| SummaryFailure {
        error: payload["error"].as_str().map(|it| clamped(it, ERROR_CHARS)),
        code: payload["code"].as_str().map(|it| clamped(it, CODE_CHARS)),
        retryable: payload["retryable"].as_bool(),
        recovery: payload["recovery"].as_str().map(|it| clamped(it, ERROR_CHARS)),
    });
    let result = match &payload["result"] {
        Value::Null => None,
        Value::String(result) => (Some(&**result) != text).then(|| clamped(result, text_chars).into()),
        structure => Some(match structure.to_string() {
            json if json.chars().nth(RESULT_CHARS).is_some() => clamped(&json, text_chars).into(),
            _ => structure.clone(),
        }),
    };
    EventSummary {
        id: event.id.unwrap_or_default(),
        sequence: event.sequence.unwrap_or(0),
        occurred_at: event.occurred_at,
        turn_id: event.turn_id.clone(),
        turn_generation: event.turn_generation,
        status: status.into(),
        text: text.map(|text| clamped(text, text_chars)),
        failure,
        result,
        r#type: name,
        is_whole,
    }
}

/// The start and the end of a text that has more than this many characters.
pub(super) fn clamp(text: &str, chars: usize) -> Option<String> {
    let omitted = text.chars().count().checked_sub(chars).filter(|omitted| *omitted > 0)?;
    let (mut places, first) = (text.char_indices().map(|(at, _)| at), chars * 7 / 10);
    let (head_end, tail_start) = (places.nth(first)?, places.nth(omitted - 1).unwrap_or(text.len()));
    Some(format!(
        "{}…[{omitted} chars omitted; session_events has all of it]{}",
        &text[..head_end],
        &text[tail_start..]
    ))
}
