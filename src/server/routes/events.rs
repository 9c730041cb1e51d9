//! The logs, as pages and as streams.

use std::{convert::Infallible, time::Duration};

use axum::{
    Json,
    extract::{FromRequestParts, State},
    http::{
        header::{ACCEPT, HeaderName},
        request::Parts,
    },
    response::{
        IntoResponse, Response,
        sse::{self, KeepAlive, Sse},
    },
};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Access, Limit, Route};
use crate::{
    Cursor, Entry, Error, Event, Timestamp,
    server::{
        App,
        extract::{Existing, Named, Query},
        openapi::{Documented, Operation, is_event_type},
        problem::{Problem, Result},
        token::{Claim, Reading},
    },
};

const EVENT_STREAM: &str = "text/event-stream";
const RECONNECT_AFTER: Duration = Duration::from_secs(1);

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(
            "GET /v1/sessions/{id}/events",
            "listEvents",
            "Gives a session's events: a page, or a stream",
            of_session,
        )
        .admits(Access::Reader),
        Route::new(
            "GET /v1/events",
            "listAllEvents",
            "Gives the stored events of all sessions: a page, or a stream",
            of_all,
        ),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SessionRange {
    /// The last sequence that you have, or 0.
    #[serde(default)]
    after: u64,
    /// The most for a page. It has fewer if they pass a megabyte.
    #[serde(default)]
    limit: Limit,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct EventPage {
    events: Vec<Event>,
    /// Whether there are events after the last of these.
    has_more: bool,
}

async fn of_session(
    State(app): State<App>,
    Named(session): Named,
    Query(range): Query<SessionRange>,
    wish: Wish,
) -> Result<Events<EventPage>> {
    let after = wish
        .last_event_id
        .as_ref()
        .map_or(Ok(range.after), |id| id.parse().map_err(|_| Error::InvalidCursor))?;
    // A stream may be opened before the session's first message.
    let last = match wish.wants_stream {
        true => session.sequences().await?.end - 1,
        false => Existing::find(session.clone()).await?.1.last_sequence,
    };
    if after > last {
        return Err(Error::InvalidCursor.into());
    }
    if wish.wants_stream {
        let frame = |event: Event| frame(event.sequence, &event);
        let events = match wish.reading.clone() {
            Some(reading) => while_allowed(session.events(after), reading, app.clone()).boxed().left_stream(),
            None => session.events(after).right_stream(),
        };
        return Ok(Events::stream(&app, events.map_ok(frame)));
    }
    let events = session.history(after, range.limit.get()).await?;
    let has_more = events.last().and_then(|event| event.sequence).is_some_and(|sequence| sequence < last);
    Ok(Events::Page(EventPage { events, has_more }))
}

fn while_allowed(
    events: crate::Events,
    reading: Reading,
    app: App,
) -> impl Stream<Item = crate::Result<Event>> {
    let expiry = tokio::time::sleep(reading.expires_at.since(Timestamp::now()));
    events.take_until(expiry).try_take_while(move |event| {
        // A session that is given the id after an erasure begins with an event of no turn.
        let check = event.turn_id.is_none().then(|| (reading.clone(), app.clone()));
        async { if let Some((reading, app)) = check { reading.still_holds(&app).await } else { Ok(true) } }
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Range {
    /// The last `cursor` that you have, `0` for the start, or `now` for only what is to come.
    after: Option<String>,
    /// Only events of these types, with commas between them.
    #[serde(default)]
    types: Vec<String>,
    /// The most for a page. It has fewer if they pass a megabyte, or if many did not match.
    #[serde(default)]
    limit: Limit,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct AllEventsPage {
    #[schemars(with = "Vec<Event>")]
    events: Vec<Entry>,
    /// Pass it as `after` to read on.
    cursor: Cursor,
    /// Whether the log goes on after `cursor`. It may, even if there are no events here.
    has_more: bool,
}

async fn of_all(
    State(app): State<App>,
    Query(range): Query<Range>,
    wish: Wish,
) -> Result<Events<AllEventsPage>> {
    let types = Vec::from_iter(
        range.types.iter().flat_map(|list| list.split(',')).map(|word| word.trim().to_owned()),
    );
    if let Some(unknown) = types.iter().find(|word| !is_event_type(word) || word.ends_with(".delta")) {
        let detail =
            format!("types: {unknown:?} is no type of stored event; name one such as turn.completed");
        return Err(Problem::bad_request("invalid_query", detail));
    }
    let after = match wish.last_event_id.as_deref().or(range.after.as_deref()) {
        Some("now") => app.runtime.cursor().await?,
        Some(cursor) => cursor.parse()?,
        None => Cursor::START,
    };
    let page =
        app.runtime.history(after, &types, if wish.wants_stream { 0 } else { range.limit.get() }).await?;
    if wish.wants_stream {
        let frame = |entry: Entry| frame(Some(entry.cursor), &entry);
        let entries = app.runtime.events(after, types).map_ok(frame);
        // An id with no event, so that a reader who began at `now` reconnects from there and misses nothing.
        let start = sse::Event::default().id(after.to_string());
        return Ok(Events::stream(&app, stream::iter([Ok(start)]).chain(entries)));
    }
    Ok(Events::Page(AllEventsPage { events: page.entries, cursor: page.cursor, has_more: page.has_more }))
}

/// It has no name, so that a browser's `onmessage` gets it. A delta has no id, so a reconnection skips nothing.
fn frame(id: Option<impl ToString>, data: &impl Serialize) -> sse::Event {
    let frame = id.into_iter().fold(sse::Event::default(), |frame, id| frame.id(id.to_string()));
    frame.data(serde_json::to_string(data).unwrap_or_default())
}

/// What a request's headers and token say of how it is to be answered.
struct Wish {
    wants_stream: bool,
    last_event_id: Option<String>,
    reading: Option<Reading>,
}

impl<T> Events<T> {
    fn stream(app: &App, frames: impl Stream<Item = crate::Result<sse::Event>> + Send + 'static) -> Self {
        let frames = frames.map(|frame| match frame {
            Ok(frame) => frame,
            Err(Error::ShutDown) => sse::Event::default().comment("the server is shutting down"),
            Err(error) => {
                sse::Event::default().event("problem").data(json!(Problem::from(error)).to_string())
            }
        });
        let frames = stream::iter([sse::Event::default().retry(RECONNECT_AFTER)])
            .chain(frames)
            .map(Ok::<_, Infallible>);
        // The header stops nginx from holding events back.
        let headers = [(HeaderName::from_static("x-accel-buffering"), "no")];
        Self::Stream(
            (headers, Sse::new(frames).keep_alive(KeepAlive::new().interval(app.client_timeout / 2)))
                .into_response(),
        )
    }
}

impl FromRequestParts<App> for Wish {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, _: &App) -> std::result::Result<Self, Infallible> {
        let header = |name| request.headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        Ok(Self {
            wants_stream: header(ACCEPT.as_str())
                .is_some_and(|accept| accept.to_lowercase().contains(EVENT_STREAM)),
            last_event_id: header("last-event-id").filter(|id| !id.is_empty()).map(Into::into),
            reading: if let Some(Claim::Read(reading)) = request.extensions.get() {
                Some(reading.clone())
            } else {
                None
            },
        })
    }
}

impl Documented for Wish {
    fn document(operation: &mut Operation<'_>) {
        let description = "The last `id` that a stream gave. It takes the place of `after`.";
        operation.parameter("header", "Last-Event-ID", json!({"type": "string", "description": description}));
    }
}

enum Events<T> {
    Page(T),
    Stream(Response),
}

impl<T: Serialize> IntoResponse for Events<T> {
    fn into_response(self) -> Response {
        match self {
            Self::Page(page) => Json(page).into_response(),
            Self::Stream(stream) => stream,
        }
    }
}

impl<T: JsonSchema> Documented for Events<T> {
    fn document(operation: &mut Operation<'_>) {
        Json::<T>::document(operation);
        let description =
            "A page. With `Accept: text/event-stream`, a replay and then live events, one to a `data:`";
        operation.answer::<String>(200, EVENT_STREAM, description);
    }
}
