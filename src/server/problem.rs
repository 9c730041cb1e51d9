//! Errors, as RFC 9457 problem documents.

use axum::{
    Json,
    http::{
        HeaderValue, StatusCode,
        header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE},
    },
    response::{IntoResponse, Response},
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Error, StoreError};

pub(super) const MEDIA_TYPE: &str = "application/problem+json";

pub(super) type Result<T> = std::result::Result<T, Problem>;

/// Why a request was refused, as RFC 9457 has it.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub(super) struct Problem {
    /// Always `about:blank`. Go by `code`.
    r#type: &'static str,
    /// The name of the status.
    title: &'static str,
    /// The HTTP status.
    status: u16,
    /// A stable name for the kind of problem, such as `queue_full`.
    code: &'static str,
    /// The cause, and what to do.
    detail: String,
}

impl Problem {
    pub(super) fn new(status: StatusCode, code: &'static str, detail: impl Into<String>) -> Self {
        let (title, mut detail) = (status.canonical_reason().unwrap_or_default(), detail.into());
        // A parser quotes what it refuses, which may be megabytes.
        detail.truncate(detail.floor_char_boundary(1_000));
        Self { r#type: "about:blank", title, status: status.as_u16(), code, detail }
    }

    pub(super) fn bad_request(code: &'static str, detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, code, detail)
    }

    pub(super) fn not_found(code: &'static str, detail: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, code, detail)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::InvalidId { .. }
            | Error::EmptyMessage
            | Error::InvalidMessage(_)
            | Error::UnknownAgent { .. }
            | Error::AgentRequired { .. }
            | Error::InvalidAnswer(..)
            | Error::InvalidWait(_)
            | Error::InvalidGoal
            | Error::InvalidPath(_)
            | Error::InvalidCursor
            | Error::Config { .. } => StatusCode::BAD_REQUEST,
            Error::UnknownSession(_)
            | Error::UnknownRequest(_)
            | Error::UnknownCall(_)
            | Error::UnknownFile(_)
            | Error::UnknownTurn(_)
            | Error::Erased => StatusCode::NOT_FOUND,
            Error::MessageConflict(_)
            | Error::AgentMismatch { .. }
            | Error::RequestSettled(..)
            | Error::NoGoal
            | Error::NotManaged
            | Error::Busy
            | Error::SessionExists(_)
            | Error::Machine(_)
            | Error::CallSettled(_)
            | Error::AmbiguousCall(_) => StatusCode::CONFLICT,
            Error::FileChanged => StatusCode::PRECONDITION_FAILED,
            Error::MessageTooLarge | Error::FileTooLarge(_) | Error::WorkspaceFull => {
                StatusCode::PAYLOAD_TOO_LARGE
            }
            Error::QueueFull => StatusCode::TOO_MANY_REQUESTS,
            Error::Store(StoreError::Unavailable { .. }) | Error::Unresponsive(_) | Error::ShutDown => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.code(), error.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (status, [(CONTENT_TYPE, MEDIA_TYPE)], Json(self)).into_response();
        let hint = match status {
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, "1")),
            _ => None,
        };
        response.headers_mut().extend(hint.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}
