//! A session's stored files.

use std::{
    ffi::OsString,
    io,
    os::unix::ffi::OsStringExt,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use axum::{
    Json,
    body::Body,
    extract::{FromRequestParts, Request, State},
    http::{HeaderMap, HeaderName, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use futures::TryStreamExt;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio_util::io::StreamReader;

use super::Route;
use crate::{
    FileEdit, FileInfo, FileKind, Session,
    server::{
        App,
        extract::{Query, paced},
        openapi::{Documented, Operation},
        problem::{Problem, Result},
        reply::JSON,
    },
};

const BYTES: &str = "application/octet-stream";
const KIND: HeaderName = HeaderName::from_static("steerage-file-kind");
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

pub(super) fn routes() -> Vec<Route> {
    let routes = [
        Route::new(
            "GET /v1/sessions/{id}/files/{*path}",
            "getFile",
            "Gives a stored file's bytes, or a directory's listing",
            get,
        ),
        Route::new(
            "PUT /v1/sessions/{id}/files/{*path}",
            "putFile",
            "Stores a file, and makes the session if it is new",
            put,
        )
        .refuses(408, "The body came too slowly")
        .refuses(413, "It is over the agent's max_file_size, or the workspace is full"),
        Route::new(
            "DELETE /v1/sessions/{id}/files/{*path}",
            "deleteFile",
            "Removes a file, or a directory with all in it",
            delete,
        ),
    ];
    routes
        .map(|route| {
            route.refuses(409, "The workspace is not managed, the agent is another, or a sync is slow")
        })
        .into()
}

/// The session and the path, which need not be UTF-8.
struct Located(Session, PathBuf);

impl FromRequestParts<App> for Located {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, app: &App) -> Result<Self> {
        let mut parts = request.uri.path().splitn(6, '/').map(percent_decode_str);
        let id = parts.nth(3).and_then(|id| id.decode_utf8().ok());
        let id = id.ok_or_else(|| {
            Problem::bad_request("invalid_id", "the id in the path is not percent-encoded UTF-8")
        })?;
        Ok(Self(
            app.runtime.session(id)?,
            OsString::from_vec(parts.nth(1).into_iter().flatten().collect()).into(),
        ))
    }
}

impl Documented for Located {}

/// `If-Match` and `If-None-Match`.
#[derive(Clone)]
struct Conditions(HeaderMap);

impl FromRequestParts<App> for Conditions {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, _: &App) -> Result<Self> {
        Ok(Self(request.headers.clone()))
    }
}

impl Documented for Conditions {
    fn document(operation: &mut Operation<'_>) {
        for (name, description) in [
            ("If-Match", "Only if it has this ETag"),
            ("If-None-Match", "Only if it has not; with `*`, only if it is new"),
        ] {
            operation.parameter("header", name, json!({"type": "string", "description": description}));
        }
        operation.refusal(412, "A condition does not hold");
    }
}

impl Conditions {
    /// Whether that header names what was found, if there is such a header.
    fn names(&self, name: HeaderName, found: Option<&FileInfo>) -> Option<bool> {
        let values = Some(self.0.get_all(&name)).filter(|_| self.0.contains_key(&name))?;
        let mut tags =
            values.iter().flat_map(|value| value.to_str().unwrap_or_default().split(',')).map(str::trim);
        let weak = if name == header::IF_NONE_MATCH { "W/" } else { "" };
        Some(found.is_some_and(|it| {
            tags.any(|tag| tag == "*" || tag.trim_start_matches(weak).trim_matches('"') == it.etag)
        }))
    }

    fn guard(self, edit: FileEdit) -> FileEdit {
        edit.only_if(move |found| {
            self.names(header::IF_MATCH, found) != Some(false)
                && self.names(header::IF_NONE_MATCH, found) != Some(true)
        })
    }
}

/// A stored file or directory.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct StoredFile {
    /// The last part of its path, with U+FFFD for bytes that are not UTF-8.
    name: String,
    /// Its exact name, percent-encoded for a URL.
    encoded_name: String,
    kind: FileKind,
    /// Its bytes; for a directory, those of all below it.
    size: u64,
    /// Changes whenever its content or kind does.
    etag: String,
}

impl From<FileInfo> for StoredFile {
    fn from(FileInfo { name, kind, size, etag, .. }: FileInfo) -> Self {
        let encoded_name = percent_encode(name.as_encoded_bytes(), ESCAPED).to_string();
        Self { name: name.to_string_lossy().into(), encoded_name, kind, size, etag }
    }
}

/// What is in a directory.
#[derive(Serialize, JsonSchema)]
struct DirectoryListing {
    /// In order of name.
    entries: Vec<StoredFile>,
}

fn headers(info: &FileInfo) -> [(HeaderName, String); 2] {
    [
        (header::ETAG, format!("\"{}\"", info.etag)),
        (KIND, json!(info.kind).as_str().unwrap_or_default().into()),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Version {
    /// The sequence of a turn's start or end, or of a rewind, to read `user` as it was then.
    at: Option<u64>,
}

struct Download(Response);

async fn get(
    Located(session, path): Located,
    Query(Version { at }): Query<Version>,
    conditions: Conditions,
) -> Result<Download> {
    let files = at.into_iter().fold(session.files(), crate::Files::at);
    let (info, response) = match files.info(&path).await? {
        info if info.kind == FileKind::Directory => {
            let entries = files.list(&path).await?.into_iter().map(Into::into).collect();
            (info, Json(DirectoryListing { entries }).into_response())
        }
        _ => {
            let (info, pieces) = files.open(path).await?;
            // An agent wrote it, so no browser may run it on this origin.
            let inert = [
                (header::CONTENT_TYPE, BYTES),
                (header::CONTENT_DISPOSITION, "attachment"),
                (header::CONTENT_SECURITY_POLICY, "sandbox"),
            ];
            let response =
                (inert, [(header::CONTENT_LENGTH, info.size)], Body::from_stream(pieces)).into_response();
            (info, response)
        }
    };
    if conditions.names(header::IF_MATCH, Some(&info)) == Some(false) {
        return Err(crate::Error::FileChanged.into());
    }
    let is_known = conditions.names(header::IF_NONE_MATCH, Some(&info)) == Some(true);
    Ok(Download(
        (headers(&info), if is_known { StatusCode::NOT_MODIFIED.into_response() } else { response })
            .into_response(),
    ))
}

impl IntoResponse for Download {
    fn into_response(self) -> Response {
        self.0
    }
}

impl Documented for Download {
    fn document(operation: &mut Operation<'_>) {
        operation.answer::<DirectoryListing>(
            200,
            JSON,
            "The file or the listing. `Steerage-File-Kind` says which",
        );
        operation.raw("/responses/200", BYTES);
        operation.empty_answer(304, "It has the ETag of `If-None-Match`");
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Placing {
    /// For a link the body is its target, and for a directory it does not count.
    kind: Option<FileKind>,
    /// The agent of a new session.
    agent: Option<String>,
}

struct Upload(Request);

impl axum::extract::FromRequest<App> for Upload {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &App) -> Result<Self> {
        Ok(Self(request))
    }
}

impl Documented for Upload {
    fn document(operation: &mut Operation<'_>) {
        Conditions::document(operation);
        operation.raw("/requestBody", BYTES);
    }
}

struct Edited(FileInfo);

impl IntoResponse for Edited {
    fn into_response(self) -> Response {
        (headers(&self.0), Json(StoredFile::from(self.0))).into_response()
    }
}

impl Documented for Edited {
    fn document(operation: &mut Operation<'_>) {
        operation.answer::<StoredFile>(200, JSON, "It is synced to disk");
    }
}

async fn put(
    State(app): State<App>,
    Located(session, path): Located,
    Query(Placing { kind, agent }): Query<Placing>,
    Upload(request): Upload,
) -> Result<Edited> {
    let (conditions, refusal) = (Conditions(request.headers().clone()), Arc::new(OnceLock::new()));
    let noted = refusal.clone();
    let body = paced(request.into_body(), app.client_timeout).map_err(move |problem| {
        let _ = noted.set(problem);
        io::Error::other("the body broke off")
    });
    let edit =
        agent.into_iter().fold(session, Session::agent).files().write_from(path, StreamReader::new(body));
    let stored = conditions.guard(edit.kind(kind.unwrap_or_default())).await;
    stored.map(Edited).map_err(|error| refusal.get().cloned().unwrap_or_else(|| error.into()))
}

async fn delete(Located(session, path): Located, conditions: Conditions) -> Result<Json<StoredFile>> {
    Ok(Json(conditions.guard(session.files().remove(path)).await?.into()))
}
