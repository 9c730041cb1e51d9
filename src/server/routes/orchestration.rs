//! Waiting on sessions, their goals, and the session tools for an outside MCP client.

use axum::{
    Json,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Access, Route};
use crate::{
    Goal, Session, Wait, WaitResult,
    server::{
        App,
        extract::{Body, Existing, Named},
        openapi::{Documented, Operation},
        problem::{Problem, Result},
        reply::{Effect, JSON, effect},
    },
};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new("POST /v1/wait", "wait", "Waits until something happens in one of some sessions", wait)
            .refuses(404, "A target does not exist"),
        Route::new("GET /v1/sessions/{id}/goal", "getGoal", "Says how a session's goal stands", get)
            .admits(Access::Reader),
        Route::new("PUT /v1/sessions/{id}/goal", "putGoal", "Gives a session an active goal", put)
            .refuses(409, "The session belongs to another agent"),
        Route::new("PATCH /v1/sessions/{id}/goal", "amendGoal", "Pauses or resumes the goal", amend)
            .refuses(409, "There is no goal, or it is completed"),
        Route::new("DELETE /v1/sessions/{id}/goal", "clearGoal", "Removes the goal", clear),
        Route::new("POST /mcp", "mcp", "The session tools, over MCP's streamable HTTP", mcp),
    ]
}

async fn wait(State(app): State<App>, Body(wait): Body<Wait>) -> Result<Json<WaitResult>> {
    Ok(Json(app.runtime.wait(&wait).await?))
}

async fn get(Existing(_, info): Existing) -> Result<Json<Goal>> {
    info.goal.map(Json).ok_or_else(|| Problem::not_found("no_goal", "the session has no goal; PUT one here"))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewGoal {
    /// What is to be achieved, in at most 8 KiB.
    text: String,
    /// The agent of a new session.
    agent: Option<String>,
}

async fn put(Named(session): Named, Body(NewGoal { text, agent }): Body<NewGoal>) -> Result<Json<Goal>> {
    let session = agent.into_iter().fold(session, Session::agent);
    session.set_goal(text).await?;
    get(Existing::find(session).await?).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct GoalAmendment {
    status: WantedStatus,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum WantedStatus {
    Active,
    Paused,
}

async fn amend(Existing(session, _): Existing, Body(change): Body<GoalAmendment>) -> Result<Json<Goal>> {
    match change.status {
        WantedStatus::Active => session.resume_goal().await?,
        WantedStatus::Paused => session.pause_goal().await?,
    };
    get(Existing::find(session).await?).await
}

async fn clear(Existing(session, _): Existing) -> Result<Json<Effect>> {
    effect(session.clear_goal().await?)
}

/// A JSON-RPC response, or none for a notification.
struct McpAnswer(Option<Value>);

async fn mcp(State(app): State<App>, Body(message): Body<Map<String, Value>>) -> McpAnswer {
    McpAnswer(app.runtime.answer_mcp(&message.into()).await)
}

impl IntoResponse for McpAnswer {
    fn into_response(self) -> Response {
        self.0.map_or_else(|| StatusCode::ACCEPTED.into_response(), |answer| Json(answer).into_response())
    }
}

impl Documented for McpAnswer {
    fn document(operation: &mut Operation<'_>) {
        operation.answer::<Map<String, Value>>(200, JSON, "The JSON-RPC response");
        operation.empty_answer(202, "The message needs no response");
    }
}
