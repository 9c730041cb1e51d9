//! A session's past turns, and its machine.

use std::num::NonZeroU16;

use axum::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Route;
use crate::{
    Diff, Rewound, SessionId, SessionInfo, TurnId,
    server::{
        extract::{Body, Existing, Id},
        problem::Result,
    },
};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(
            "GET /v1/sessions/{id}/turns/{turnId}/diff",
            "getDiff",
            "Says what a turn changed in the files",
            diff,
        )
        .refuses(409, "The workspace is not managed"),
        Route::new(
            "POST /v1/sessions/{id}/rewind",
            "rewind",
            "Takes the conversation and the files back to before a turn",
            rewind,
        )
        .refuses(409, "It has work, or its files cannot be stored"),
        Route::new(
            "POST /v1/sessions/{id}/fork",
            "fork",
            "Copies the conversation and the files into a new session",
            fork,
        )
        .refuses(409, "The id is taken; or no turn is named, and it has work"),
        Route::new(
            "POST /v1/sessions/{id}/previews",
            "preview",
            "Gives a URL for a server that the agent has started",
            preview,
        )
        .refuses(409, "Its sandbox has no process"),
    ]
}

async fn diff(Existing(session, _): Existing, Id(turn): Id) -> Result<Json<Diff>> {
    Ok(Json(session.diff(turn).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Rewinding {
    /// The first turn to undo.
    before_turn_id: TurnId,
}

async fn rewind(Existing(session, _): Existing, Body(body): Body<Rewinding>) -> Result<Json<Rewound>> {
    Ok(Json(session.rewind(body.before_turn_id).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Forking {
    /// The new session's.
    id: SessionId,
    /// The first turn that the copy is not to have. By default it has all.
    before_turn_id: Option<TurnId>,
}

async fn fork(Existing(session, _): Existing, Body(body): Body<Forking>) -> Result<Json<SessionInfo>> {
    Ok(Json(Existing::find(session.fork(body.id, body.before_turn_id.as_ref()).await?).await?.1))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Previewing {
    /// The port on the machine's loopback.
    port: NonZeroU16,
}

#[derive(Serialize, JsonSchema)]
struct Preview {
    /// For a browser on the server's host. For a sandbox it is a secret, and ends with the agent's process.
    url: String,
}

async fn preview(Existing(session, _): Existing, Body(body): Body<Previewing>) -> Result<Json<Preview>> {
    Ok(Json(Preview { url: session.preview(body.port.get()).await? }))
}
