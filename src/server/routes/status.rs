//! The server as a whole: its health, its spend, its tree, its metrics and this API's description.

use std::ops::Bound;

use axum::{Json, extract::State};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Access, Route};
use crate::{
    Day, Error, GroupBy, SpendReport, Tree,
    server::{
        App,
        extract::Query,
        problem::{Problem, Result},
        reply::OpenMetrics,
    },
};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new("GET /healthz", "getHealth", "Says whether messages are taken", health)
            .admits(Access::Anybody),
        Route::new("GET /v1/usage", "getUsage", "Sums what was spent, by erased sessions too", usage),
        Route::new("GET /v1/tree", "getTree", "Gives the live supervision tree", tree),
        Route::new("GET /metrics", "getMetrics", "Gives the metrics, for Prometheus", metrics),
        Route::new("GET /openapi.json", "getOpenApi", "Gives this document", openapi),
    ]
}

#[derive(Serialize, JsonSchema)]
struct Health {
    /// Always `ok`.
    status: &'static str,
}

async fn health(State(app): State<App>) -> Result<Json<Health>> {
    app.runtime.is_serving().then_some(Json(Health { status: "ok" })).ok_or(Error::ShutDown.into())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Period {
    /// The first day, in UTC.
    #[schemars(extend("format" = "date"))]
    from: Option<String>,
    /// The last day, in UTC.
    #[schemars(extend("format" = "date"))]
    to: Option<String>,
    /// How to group: `agent`, as by default, `day`, `session` or `label:KEY`.
    by: Option<String>,
}

async fn usage(State(app): State<App>, Query(period): Query<Period>) -> Result<Json<SpendReport>> {
    let invalid = |error: Error| Problem::bad_request("invalid_query", error.to_string());
    let bound = |day: Option<String>| {
        day.map_or(Ok(Bound::Unbounded), |day| day.parse::<Day>().map(Bound::Included).map_err(invalid))
    };
    let by = period.by.map_or(Ok(GroupBy::default()), |by| by.parse().map_err(invalid))?;
    Ok(Json(app.runtime.spend((bound(period.from)?, bound(period.to)?), by).await?))
}

async fn tree(State(app): State<App>) -> Json<Tree> {
    Json(app.runtime.tree())
}

async fn metrics(State(app): State<App>) -> OpenMetrics {
    OpenMetrics(app.runtime.metrics().await)
}

/// An OpenAPI 3.1 document.
#[derive(Serialize, JsonSchema)]
#[schemars(extend("type" = "object"))]
struct Document(&'static Value);

async fn openapi() -> Json<Document> {
    Json(Document(crate::server::openapi()))
}
