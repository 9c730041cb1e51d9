//! Sending, steering, and what became of a message.

use std::time::Duration;

use axum::{Json, http::StatusCode};
use futures::TryStreamExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Access, Limit, Route, Within};
use crate::{
    Image, MessageId, MessageInfo, MessageState, Mode, Outgoing, Session, SessionId, Steer,
    server::{
        extract::{Body, Existing, Named, Query, Sent},
        problem::{Problem, Result},
        reply::Accepted,
    },
};

/// A page ends at the first message that takes it past this size.
const MAX_PAGE_BYTES: usize = 1 << 20;

pub(super) fn routes() -> Vec<Route> {
    let conflict = "The id belongs to a message with another body, or the session to another agent";
    let full = "Too many messages wait in the session";
    vec![
        Route::new(
            "POST /v1/sessions/{id}/messages",
            "sendMessage",
            "Sends a message, and makes the session",
            send,
        )
        .refuses(409, conflict)
        .refuses(429, full),
        Route::new(
            "POST /v1/sessions/{id}/steer",
            "steer",
            "Adds words to the turn in flight, if there is one",
            steer,
        )
        .refuses(409, conflict)
        .refuses(429, full),
        Route::new("GET /v1/sessions/{id}/messages", "listMessages", "Lists messages, oldest first", list)
            .admits(Access::Reader),
        Route::new(
            "GET /v1/sessions/{id}/messages/{messageId}",
            "getMessage",
            "Gives a message and its outcome",
            get,
        )
        .admits(Access::Reader),
        Route::new(
            "DELETE /v1/sessions/{id}/messages/{messageId}",
            "withdrawMessage",
            "Withdraws a queued message",
            withdraw,
        )
        .refuses(409, "The message has started"),
    ]
}

/// A message for the agent.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewMessage {
    /// What the model reads. It may be empty if there is an image.
    text: String,
    /// Your own id for it. Sending it again with that id stores nothing, and gives the same receipt.
    id: Option<String>,
    /// What it does if a turn is in flight. By default it waits.
    mode: Option<Mode>,
    /// The agent of a new session. By default it is the only one, or the one called `default`.
    agent: Option<String>,
    /// What the model sees.
    images: Option<Vec<Image>>,
    /// Your own data. It reaches tools and comes back with the outcome; the model never gets it.
    #[serde(default)]
    metadata: Value,
}

/// A message is stored, and will get exactly one outcome.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Receipt {
    session_id: SessionId,
    message_id: MessageId,
    /// The sequence of its `message.accepted` event.
    sequence: u64,
}

async fn send(Named(session): Named, Body(new): Body<NewMessage>) -> Result<Accepted<Receipt>> {
    let session = new.agent.into_iter().fold(session, Session::agent);
    let outgoing = session.send(new.text).mode(new.mode.unwrap_or_default());
    let message = filled(outgoing, new.id, new.images, new.metadata).await?;
    let receipt = Receipt {
        session_id: session.id().clone(),
        message_id: message.id().clone(),
        sequence: message.sequence(),
    };
    Ok(Accepted { is_repeat: message.is_repeat(), receipt })
}

/// Words for the turn in flight.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewSteer {
    /// What the model reads.
    text: String,
    /// Your own id for it, which makes a repeat harmless.
    id: Option<String>,
    /// What the model sees.
    images: Option<Vec<Image>>,
    /// Your own data, which comes back with the outcome.
    #[serde(default)]
    metadata: Value,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct SteerReceipt {
    /// If not, no turn was in flight, and nothing is stored.
    landed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    message_id: Option<MessageId>,
}

async fn steer(Named(session): Named, Body(new): Body<NewSteer>) -> Result<Json<SteerReceipt>> {
    let message_id = match filled(session.steer(new.text), new.id, new.images, new.metadata).await? {
        Steer::Landed(message) => Some(message.id().clone()),
        Steer::Missed => None,
    };
    Ok(Json(SteerReceipt { landed: message_id.is_some(), message_id }))
}

fn filled<T>(
    outgoing: Outgoing<T>,
    id: Option<String>,
    images: Option<Vec<Image>>,
    metadata: Value,
) -> Outgoing<T> {
    let outgoing = id.into_iter().fold(outgoing, Outgoing::id);
    images.into_iter().flatten().fold(outgoing, Outgoing::image).metadata(metadata)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Filter {
    /// Only those in this state.
    state: Option<MessageState>,
    /// The `next` of the page before.
    after: Option<u64>,
    /// The most to give. There are fewer if they pass a megabyte.
    #[serde(default)]
    limit: Limit,
}

#[derive(Serialize, JsonSchema)]
struct MessagePage {
    messages: Vec<MessageInfo>,
    /// Pass it as `after` for more. It is null on the last page.
    next: Option<u64>,
}

async fn list(Existing(session, _): Existing, Query(filter): Query<Filter>) -> Result<Json<MessagePage>> {
    let mut found = session.messages(filter.state, filter.after.unwrap_or(0));
    let (mut page, mut bytes) = (MessagePage { messages: Vec::new(), next: None }, 0);
    while let Some(message) = found.try_next().await? {
        if page.messages.len() == filter.limit.get() || bytes > MAX_PAGE_BYTES {
            page.next = page.messages.last().map(|last| last.sequence);
            break;
        }
        bytes += serde_json::to_vec(&message).map_or(0, |json| json.len());
        page.messages.push(message);
    }
    Ok(Json(page))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Patience {
    /// How many seconds to wait for the outcome. Then the message is given as it stands.
    #[serde(default)]
    wait: Within<0, 3_600, 0>,
}

async fn get(Query(Patience { wait }): Query<Patience>, Sent(message): Sent) -> Result<Json<MessageInfo>> {
    if wait.0 > 0 {
        tokio::time::timeout(Duration::from_secs(wait.0), message.outcome()).await.ok().transpose()?;
    }
    Ok(Json(message.info().await?))
}

async fn withdraw(Sent(message): Sent) -> Result<Json<MessageInfo>> {
    message.withdraw().await?;
    match message.info().await? {
        info if info.reason.as_deref() == Some("withdrawn") => Ok(Json(info)),
        MessageInfo { id, state, .. } => {
            let detail =
                format!("message {id:?} is {state}, not queued; to stop one that runs, interrupt its turn");
            Err(Problem::new(StatusCode::CONFLICT, "not_queued", detail))
        }
    }
}
