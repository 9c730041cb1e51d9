//! Sessions: finding, configuring, stopping and erasing them, and their read-only tokens.

use std::{collections::BTreeMap, time::Duration};

use axum::{Json, extract::State};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Limit, Route, Within};
use crate::{
    Amendment, Overrides, Session, SessionId, SessionInfo, Sessions, Status, Timestamp,
    server::{
        App,
        extract::{Body, Empty, Existing, Named, Query},
        problem::{Problem, Result},
        reply::{Effect, effect},
        token::{Claim, Reading},
    },
};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new("GET /v1/sessions", "listSessions", "Lists sessions, in order of id", list),
        Route::new("GET /v1/sessions/{id}", "getSession", "Says how a session stands", get)
            .admits(Access::Reader),
        Route::new(
            "PUT /v1/sessions/{id}",
            "putSession",
            "Makes a session, or replaces all its overrides",
            put,
        )
        .refuses(409, "The session belongs to another agent"),
        Route::new("PATCH /v1/sessions/{id}", "amendSession", "Changes the budget or the labels", amend),
        Route::new(
            "DELETE /v1/sessions/{id}",
            "eraseSession",
            "Cancels the work, and erases the log and the files",
            erase,
        ),
        Route::new("POST /v1/sessions/{id}/interrupt", "interrupt", "Cancels the turn in flight", interrupt),
        Route::new(
            "POST /v1/sessions/{id}/cancel",
            "cancel",
            "Cancels the turn in flight and the queue",
            cancel,
        ),
        Route::new("POST /v1/sessions/{id}/pause", "pause", "Stops the agent, and keeps the work", pause),
        Route::new("POST /v1/sessions/{id}/resume", "resume", "Ends a pause", resume),
        Route::new("POST /v1/sessions/{id}/reseed", "reseed", "Discards the agent's own transcript", reseed),
        Route::new(
            "POST /v1/sessions/{id}/tokens",
            "makeSessionToken",
            "Makes a token that reads this session",
            token,
        ),
    ]
}

/// How a session stands.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Session")]
struct View {
    #[serde(flatten)]
    info: SessionInfo,
    /// Whether it has actors. One that sleeps is only rows in the store.
    awake: bool,
}

impl View {
    fn of(app: &App, info: SessionInfo) -> Self {
        Self { awake: app.runtime.is_awake(&info.id), info }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Filter {
    /// Only those with this status.
    status: Option<Status>,
    /// Only those with each of these labels, written `KEY=VALUE`.
    #[serde(default)]
    label: Vec<String>,
    /// Only the children of this session.
    parent: Option<String>,
    /// Only those whose id starts so.
    prefix: Option<String>,
    /// The `next` of the page before.
    after: Option<String>,
    /// The most to give.
    #[serde(default)]
    limit: Limit,
}

#[derive(Serialize, JsonSchema)]
struct SessionPage {
    sessions: Vec<View>,
    /// Pass it as `after` for more. It is null on the last page.
    next: Option<SessionId>,
}

async fn list(State(app): State<App>, Query(filter): Query<Filter>) -> Result<Json<SessionPage>> {
    let Filter { status, label, parent, prefix, after, limit } = filter;
    let mut listing = parent
        .into_iter()
        .fold(app.runtime.sessions(), Sessions::parent)
        .status(status)
        .limit(limit.get() + 1);
    for label in label {
        let unpaired =
            || Problem::bad_request("invalid_query", format!("label: write {label:?} as KEY=VALUE"));
        let (key, value) = label.split_once('=').ok_or_else(unpaired)?;
        listing = listing.label(key, value);
    }
    let mut found = listing.prefix(prefix.unwrap_or_default()).after(after.unwrap_or_default()).await?;
    let next = limit.cut(&mut found, |info| info.id.clone());
    Ok(Json(SessionPage { sessions: found.into_iter().map(|info| View::of(&app, info)).collect(), next }))
}

async fn get(State(app): State<App>, Existing(_, info): Existing) -> Result<Json<View>> {
    Ok(Json(View::of(&app, info)))
}

/// A session's agent, and what it changes of that. What is left out is as the agent has it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SessionSettings {
    /// The agent of a new session. By default it is the only one, or the one called `default`.
    agent: Option<String>,
    /// Replaces the agent's instructions.
    instructions: Option<String>,
    /// Replaces the agent's model.
    model: Option<String>,
    /// Replaces the agent's effort.
    effort: Option<String>,
    /// Offers only these of the agent's host tools.
    tools: Option<Vec<String>>,
    /// Variables on top of the agent's. They can never be read back.
    env: Option<BTreeMap<String, String>>,
}

async fn put(
    State(app): State<App>,
    Named(session): Named,
    Body(new): Body<SessionSettings>,
) -> Result<Json<View>> {
    let overrides = new.instructions.into_iter().fold(Overrides::new(), Overrides::instructions);
    let overrides = new.model.into_iter().fold(overrides, Overrides::model);
    let overrides = new.effort.into_iter().fold(overrides, Overrides::effort);
    let overrides = new.tools.into_iter().fold(overrides, Overrides::tools);
    let overrides = new.env.into_iter().flatten().fold(overrides, |it, (name, value)| it.env(name, value));
    let session = new.agent.into_iter().fold(session, Session::agent);
    session.configure(overrides).await?;
    get(State(app), Existing::find(session).await?).await
}

async fn amend(
    app: State<App>,
    Existing(session, _): Existing,
    Body(change): Body<Amendment>,
) -> Result<Json<View>> {
    session.amend(change).await?;
    get(app, Existing::find(session).await?).await
}

async fn erase(Existing(session, _): Existing) -> Result<Json<Effect>> {
    session.erase().await?;
    effect(true)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Interruption {
    /// Do nothing unless the turn in flight is this one.
    turn_id: Option<String>,
}

async fn interrupt(Existing(session, _): Existing, Body(only): Body<Interruption>) -> Result<Json<Effect>> {
    effect(match only.turn_id {
        Some(turn) => session.interrupt_turn(turn).await?,
        None => session.interrupt().await?,
    })
}

async fn cancel(Existing(session, _): Existing, _: Body<Empty>) -> Result<Json<Effect>> {
    effect(session.cancel().await?)
}

async fn pause(Existing(session, _): Existing, _: Body<Empty>) -> Result<Json<Effect>> {
    effect(session.pause().await?)
}

async fn resume(Existing(session, _): Existing, _: Body<Empty>) -> Result<Json<Effect>> {
    effect(session.resume().await?)
}

async fn reseed(Existing(session, _): Existing, _: Body<Empty>) -> Result<Json<Effect>> {
    effect(session.reseed().await?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct TokenRequest {
    /// How long it is to last.
    #[serde(default)]
    ttl_seconds: Within<1, 86_400, 900>,
}

/// A token that reads one session: its state, its messages and its events. It may go to a browser.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct SessionToken {
    /// Send it as a bearer token, or as `?token=`.
    token: String,
    /// When it ends, and with it any stream that it opened.
    expires_at: Timestamp,
}

async fn token(
    State(app): State<App>,
    Named(session): Named,
    Body(new): Body<TokenRequest>,
) -> Result<Json<SessionToken>> {
    let expires_at = Timestamp::now() + Duration::from_secs(new.ttl_seconds.0);
    let claim = Claim::Read(Reading {
        first: session.sequences().await?.start,
        session: session.id().clone(),
        expires_at,
    });
    Ok(Json(SessionToken { token: app.token.sign(&claim), expires_at }))
}
