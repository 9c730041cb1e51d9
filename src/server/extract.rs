//! The parts of a request, as handlers take them. Each refuses with a problem, and documents itself.

use std::{pin::pin, time::Duration};

use axum::{
    Extension,
    body::Bytes,
    extract::{FromRequest, FromRequestParts, RawPathParams, Request, State},
    http::{StatusCode, header::CONTENT_LENGTH, request::Parts},
};
use futures::{Stream, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::{Instant, timeout_at};

use super::{
    App,
    access::TOKEN_PARAMETER,
    openapi::{Documented, Operation},
    problem::{Problem, Result},
    token::Claim,
};
use crate::{MAX_MESSAGE_BYTES, Message, Session, SessionInfo};

/// Some encoders escape all but ASCII, which makes a message up to three times as long.
const MAX_BODY_BYTES: usize = 3 * MAX_MESSAGE_BYTES + (1 << 20);
/// A body may take `client_timeout`, and a second more for each time that this much has come.
const MIN_BYTES_A_SECOND: f64 = 65_536.0;

impl Documented for State<App> {}
impl Documented for Extension<Claim> {}

/// The last id in the path.
pub(super) struct Id(pub String);

impl FromRequestParts<App> for Id {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, _: &App) -> Result<Self> {
        Ok(Self(ids(request).await?.iter().last().map(|(_, id)| id.to_owned()).unwrap_or_default()))
    }
}

impl Documented for Id {}

/// The session in the path, which need not exist.
pub(super) struct Named(pub Session);

impl FromRequestParts<App> for Named {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, app: &App) -> Result<Self> {
        Ok(Self(app.runtime.session(ids(request).await?.iter().next().map_or("", |(_, id)| id))?))
    }
}

impl Documented for Named {}

/// The session in the path, which must exist.
pub(super) struct Existing(pub Session, pub SessionInfo);

impl Existing {
    pub(super) async fn find(session: Session) -> Result<Self> {
        match session.info().await? {
            Some(info) => Ok(Self(session, info)),
            None => {
                let detail = format!("there is no session {:?}; its first message makes it", session.id());
                Err(Problem::not_found("unknown_session", detail))
            }
        }
    }
}

impl FromRequestParts<App> for Existing {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, app: &App) -> Result<Self> {
        Self::find(Named::from_request_parts(request, app).await?.0).await
    }
}

impl Documented for Existing {
    fn document(operation: &mut Operation<'_>) {
        operation.refusal(404, "There is no such session");
    }
}

/// The message in the path.
pub(super) struct Sent(pub Message);

impl FromRequestParts<App> for Sent {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, app: &App) -> Result<Self> {
        let Named(session) = Named::from_request_parts(request, app).await?;
        let Id(id) = Id::from_request_parts(request, app).await?;
        let detail = || format!("session {:?} has no message {id:?}", session.id());
        session.message(&id).await?.map(Self).ok_or_else(|| Problem::not_found("unknown_message", detail()))
    }
}

impl Documented for Sent {
    fn document(operation: &mut Operation<'_>) {
        operation.refusal(404, "There is no such message");
    }
}

async fn ids(request: &mut Parts) -> Result<RawPathParams> {
    let ids = RawPathParams::from_request_parts(request, &()).await;
    ids.map_err(|_| Problem::bad_request("invalid_id", "an id in the path is not percent-encoded UTF-8"))
}

pub(super) struct Query<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<App> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, _: &App) -> Result<Self> {
        let pairs = request.uri.query().unwrap_or_default().split('&');
        // A parameter with no value is one that a template left empty.
        let is_given = |pair: &&str| {
            pair.split_once('=').is_none_or(|(name, value)| name != TOKEN_PARAMETER && !value.is_empty())
        };
        let query = Vec::from_iter(pairs.filter(is_given)).join("&");
        let parsed =
            serde_path_to_error::deserialize(serde_html_form::Deserializer::from_bytes(query.as_bytes()));
        parsed.map(Self).map_err(|error| {
            let code = if error.path().to_string() == "after" { "invalid_cursor" } else { "invalid_query" };
            Problem::bad_request(code, format!("the query is invalid: {error}"))
        })
    }
}

impl<T: JsonSchema> Documented for Query<T> {
    const READS_QUERY: bool = true;

    fn document(operation: &mut Operation<'_>) {
        operation.query::<T>();
    }
}

/// No members.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Empty {}

/// A JSON object. No body is an empty one, and `Content-Type` is ignored, so that `curl -d` is enough.
pub(super) struct Body<T>(pub T);

impl<T: DeserializeOwned> FromRequest<App> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, app: &App) -> Result<Self> {
        parse_object(&read(request, app.client_timeout).await?).map(Self)
    }
}

impl<T: JsonSchema> Documented for Body<T> {
    fn document(operation: &mut Operation<'_>) {
        operation.body::<T>();
        operation.refusal(408, "The body came too slowly");
        operation.refusal(413, "The body, or the message in it, is too large");
    }
}

async fn read(request: Request, patience: Duration) -> Result<Vec<u8>> {
    let too_large = || {
        let detail = format!("the body is over the limit of {} MiB; send less", MAX_BODY_BYTES >> 20);
        Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", detail)
    };
    let declared =
        request.headers().get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    if declared > Some(MAX_BODY_BYTES) {
        return Err(too_large());
    }
    let (mut chunks, mut bytes) = (pin!(paced(request.into_body(), patience)), Vec::new());
    while let Some(chunk) = chunks.try_next().await? {
        if bytes.len() + chunk.len() > MAX_BODY_BYTES {
            return Err(too_large());
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

/// A body's chunks, for as long as they come fast enough.
pub(super) fn paced(
    body: axum::body::Body,
    patience: Duration,
) -> impl Stream<Item = Result<Bytes>> + Send + 'static {
    let began = Instant::now();
    stream::try_unfold((body.into_data_stream(), 0), move |(mut chunks, bytes)| async move {
        let earned = Duration::from_secs_f64(bytes as f64 / MIN_BYTES_A_SECOND);
        match timeout_at((began + earned).min(Instant::now()) + patience, chunks.try_next()).await {
            Ok(Ok(chunk)) => Ok(chunk
                .map(|chunk| (chunk.len(), chunk))
                .map(|(more, chunk)| (chunk, (chunks, bytes + more)))),
            Ok(Err(error)) => {
                Err(Problem::bad_request("invalid_body", format!("the body broke off: {error}")))
            }
            Err(_) => Err(Problem::new(
                StatusCode::REQUEST_TIMEOUT,
                "body_too_slow",
                "the body came too slowly; send it again",
            )),
        }
    })
}

fn parse_object<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let json = match bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii() {
        [] => b"{}",
        json @ [b'{', ..] => json,
        // Serde would take an array for a struct.
        _ => return Err(Problem::bad_request("invalid_json", "the body must be a JSON object, in UTF-8")),
    };
    let malformed = |error| Problem::bad_request("invalid_json", format!("the body is not JSON: {error}"));
    let mut parser = serde_json::Deserializer::from_slice(json);
    let value =
        serde_path_to_error::deserialize(&mut parser).map_err(|error| match error.inner().is_data() {
            true => Problem::bad_request("invalid_body", format!("the body is invalid: {error}")),
            false => malformed(error.into_inner()),
        })?;
    parser.end().map(|()| value).map_err(malformed)
}
