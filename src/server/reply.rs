//! What handlers answer with. Each kind documents itself.

use axum::{
    Json,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    openapi::{Documented, Operation},
    problem::Result,
};

pub(super) const JSON: &str = "application/json";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

impl<T: Documented> Documented for Result<T> {
    fn document(operation: &mut Operation<'_>) {
        T::document(operation);
    }
}

impl<T: JsonSchema> Documented for Json<T> {
    fn document(operation: &mut Operation<'_>) {
        operation.answer::<T>(200, JSON, "Done");
    }
}

/// 202 for what is new, and 200 for a repeat.
pub(super) struct Accepted<T> {
    pub is_repeat: bool,
    pub receipt: T,
}

impl<T: Serialize> IntoResponse for Accepted<T> {
    fn into_response(self) -> Response {
        (if self.is_repeat { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(self.receipt))
            .into_response()
    }
}

impl<T: JsonSchema> Documented for Accepted<T> {
    fn document(operation: &mut Operation<'_>) {
        operation.answer::<T>(202, JSON, "It is synced to disk");
        operation.answer::<T>(200, JSON, "It was stored before, under this id");
    }
}

/// Whether a command found anything to act on.
#[derive(Serialize, JsonSchema)]
pub(super) struct Effect {
    /// False if there was nothing to do, which is no error.
    changed: bool,
}

pub(super) fn effect(changed: bool) -> Result<Json<Effect>> {
    Ok(Json(Effect { changed }))
}

pub(super) struct OpenMetrics(pub String);

impl IntoResponse for OpenMetrics {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, OPEN_METRICS)], self.0).into_response()
    }
}

impl Documented for OpenMetrics {
    fn document(operation: &mut Operation<'_>) {
        operation.answer::<String>(200, OPEN_METRICS, "The metrics");
    }
}
