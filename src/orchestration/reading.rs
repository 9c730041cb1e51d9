//! The tools that read other sessions. Each answer is bounded, and says how to go on.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Caller, Link, SESSION_WAIT_MAX_SECONDS, Wait, envelope::MAX_BYTES, wait::RULES};
use crate::{
    protocol::{
        Event, SessionId, SessionInfo, Status,
        family::SESSION_WAIT,
        policy::{READ, Reach},
        text::head_within_json,
    },
    store::SessionQuery,
    tools::{Tool, ToolError},
};

/// Leaves room for what is around the items of an answer.
const ROOM: usize = MAX_BYTES - 2_048;
const PAGE: usize = 100;

const WAIT: &str = "Blocks until something happens in one of the target sessions, or an input for you arrives, and returns \
                    those events. Use it in place of polling. Call it again with each target's latestSequence to go on. \
                    For a wait of more than a few minutes, end your turn or call wait_for_input: a child's result wakes you.";

pub(super) fn tools(link: &Link) -> Vec<Tool> {
    vec![
        link.tool(SESSION_WAIT, WAIT, wait)
            .timeout(Duration::from_secs(2 * SESSION_WAIT_MAX_SECONDS))
            .advising(RULES),
        link.tool(
            "session_get",
            "Says how a session stands: its status and why, its goal and its cost.",
            get,
        ),
        link.tool("sessions_list", "Lists the sessions that you may reach, in order of id.", list),
        link.tool(
            "session_events",
            "Reads a session's log in full, tool calls included, oldest first.",
            events,
        ),
        link.tool("session_read_file", "Reads a text file from a session's working directory.", read_file)
            .ruled_as(READ, Reach::Safe),
    ]
}

async fn wait(caller: Caller, wait: Wait) -> Result<String, ToolError> {
    Ok(caller.wait(&wait).await?.to_string())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Named {
    session_id: SessionId,
}

async fn get(caller: Caller, Named { session_id }: Named) -> Result<Value, ToolError> {
    Ok(describe(&caller.find(&session_id).await?))
}

/// Labels are the host's own, and `lastSequence` is no safe cursor.
fn describe(info: &SessionInfo) -> Value {
    let brief = |text| head_within_json(text, ROOM / 4);
    let goal = info.goal.as_ref().map(
        |it| json!({"text": brief(&it.text), "status": it.status, "note": it.note.as_deref().map(brief)}),
    );
    json!({
        "sessionId": info.id, "agent": info.agent, "parent": info.parent, "status": info.status, "statusReason": info.status_reason,
        "queued": info.queued, "costUsd": info.cost_usd, "updatedAt": info.updated_at, "goal": goal,
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Listing {
    /// Only the children of this session.
    parent: Option<String>,
    /// Only those with this status: idle, queued, running, requires_action, waiting or paused.
    #[schemars(with = "Option<String>")]
    status: Option<Status>,
    /// The `next` of the page before.
    after: Option<String>,
}

async fn list(caller: Caller, Listing { parent, status, after }: Listing) -> Result<Value, ToolError> {
    let (own, after) = (caller.own_info().await?, after.unwrap_or_default());
    let mut sessions = Vec::new();
    match (&parent, &own) {
        (Some(parent), _) => _ = caller.find(&parent.parse()?).await?,
        // Its descendants' ids begin as its own does, so it comes first.
        (None, Some(own)) if after.is_empty() => {
            sessions.extend(
                Some(caller.find(own.root()).await?).filter(|root| status.is_none_or(|it| it == root.status)),
            );
        }
        _ => {}
    }
    let root = own.map(|own| own.root().to_string());
    sessions.extend(
        caller
            .port
            .store()
            .sessions(SessionQuery { parent, root, status, after, limit: PAGE, ..SessionQuery::default() })
            .await?,
    );
    let items = fitting(sessions.iter().map(describe));
    let next = items
        .last()
        .filter(|_| items.len() < sessions.len() || sessions.len() >= PAGE)
        .map(|last| &last["sessionId"]);
    Ok(json!({"next": next, "sessions": items}))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Reading {
    session_id: SessionId,
    /// Only later events are given. Pass the last answer's `latestSequence` to go on.
    #[serde(default)]
    after_sequence: u64,
    /// Only events of these types, such as `turn.completed`.
    #[serde(default)]
    types: Vec<String>,
    /// An event too large for one answer comes as pieces of its JSON. Pass the last answer's `nextOffset`.
    #[serde(default)]
    offset: usize,
}

async fn events(
    caller: Caller,
    Reading { session_id, after_sequence, types, offset }: Reading,
) -> Result<Value, ToolError> {
    caller.find(&session_id).await?;
    let page = (*caller.port.log(&session_id)).as_ref().page(after_sequence, 10 * PAGE).await?;
    let wanted = Vec::from_iter(
        page.events.iter().filter(|event| types.is_empty() || types.contains(&event.kind.name())),
    );
    let items = fitting(wanted.iter().map(|event| for_model(event)));
    let sequence = |event: &Event| event.sequence.unwrap_or(0);
    let mut latest = wanted
        .get(items.len())
        .map_or_else(|| page.events.last().map_or(after_sequence, sequence), |next| sequence(next) - 1);
    let mut answer = json!({"events": items});
    if let Some(large) = wanted.first().filter(|_| items.is_empty()) {
        let json = for_model(large).to_string();
        let rest = json
            .get(offset..)
            .ok_or("That offset is not in the event. Pass a nextOffset that you were given, or 0.")?;
        let piece = head_within_json(rest, ROOM);
        let next_offset = (piece.len() < rest.len()).then_some(offset + piece.len());
        latest += u64::from(next_offset.is_none());
        (answer["piece"], answer["nextOffset"]) = (piece.into(), next_offset.into());
    }
    (answer["latestSequence"], answer["hasMore"]) =
        (latest.into(), (latest < page.last_sequence && !page.events.is_empty()).into());
    Ok(answer)
}

/// A message's metadata never reaches a model.
fn for_model(event: &Event) -> Value {
    let mut json = json!(event);
    if let Some(payload) = json["payload"].as_object_mut() {
        payload.retain(|name, _| name != "metadata" && name != "images");
    }
    json
}

fn fitting(items: impl Iterator<Item = Value>) -> Vec<Value> {
    let mut bytes = 0;
    items
        .take_while(|item| {
            bytes += item.to_string().len() + 1;
            bytes <= ROOM
        })
        .collect()
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct FileReading {
    session_id: SessionId,
    /// Relative to the session's working directory.
    path: String,
    /// The byte to begin at. Pass the last answer's `nextOffset` to go on.
    #[serde(default)]
    offset: u64,
}

async fn read_file(
    caller: Caller,
    FileReading { session_id, path, offset }: FileReading,
) -> Result<Value, ToolError> {
    let (bytes, size) =
        caller.port.read_file(caller.find(&session_id).await?, path, offset, ROOM as u64).await?;
    // It may end within a character, which the next call then begins with.
    let text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    if text.is_empty() && !bytes.is_empty() {
        return Err("The file is not UTF-8 text at that offset. Ask its session about it.".into());
    }
    let text = head_within_json(text, ROOM);
    let next_offset = Some(offset + text.len() as u64).filter(|next| *next < size);
    Ok(json!({"text": text, "size": size, "nextOffset": next_offset}))
}
