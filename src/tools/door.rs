//! The door: MCP's streamable HTTP on loopback, for one agent process.
//!
//! It only carries messages. They go on to the same handler as those that arrive on an agent's own wire.

use std::{
    collections::HashMap,
    convert::Infallible,
    io,
    net::{Ipv4Addr, SocketAddr},
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{
    Json,
    body::{Body, to_bytes},
    http::{HeaderMap, Method, Request, StatusCode, header},
    response::{IntoResponse, Response, Sse, sse},
};
use futures::{StreamExt, stream};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{mpsc, oneshot},
    time::{Instant, timeout},
};

use crate::{
    machine::{
        listener::{Listening, MAX_CONNECTIONS, listen},
        shim::{self, HEARTBEAT},
    },
    protocol::ndjson::{self, MAX_LINE_BYTES},
};

const MAX_UNREAD_MESSAGES: usize = 2 * MAX_CONNECTIONS;
/// How long a connection may stay without showing the token.
const STRANGER_TIMEOUT: Duration = Duration::from_secs(5);
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
const CANCELLED: &str = "notifications/cancelled";

/// Dropping it closes every connection.
pub(crate) struct Door {
    shared: Arc<Shared>,
    listening: Listening,
}

struct Shared {
    address: SocketAddr,
    token: String,
    inbound: mpsc::Sender<Value>,
    /// Requests get ids of ours, since a process may have several clients. Each is kept with the client's own.
    waiting: Mutex<HashMap<u64, (Value, oneshot::Sender<Value>)>>,
    last_id: AtomicU64,
    warned_at: Mutex<Option<Instant>>,
}

impl Door {
    /// Also returns the messages that come in.
    pub(crate) async fn open() -> io::Result<(Self, mpsc::Receiver<Value>)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (inbound, messages) = mpsc::channel(MAX_UNREAD_MESSAGES);
        let shared = Arc::new(Shared {
            address: listener.local_addr()?,
            token: blake3::Hash::from(rand::random::<[u8; 32]>()).to_string(),
            inbound,
            waiting: Mutex::default(),
            last_id: AtomicU64::new(0),
            warned_at: Mutex::default(),
        });
        let attended = shared.clone();
        let listening = listen(listener, move |socket| attend(socket, attended.clone()));
        Ok((Self { shared, listening }, messages))
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.shared.address
    }

    pub(crate) fn token(&self) -> &str {
        &self.shared.token
    }

    /// Answers a request that came in. The door cannot carry any other message out.
    pub(crate) fn reply(&self, message: Value) {
        self.shared.reply(message);
    }

    /// Does the same, and does not keep the door open.
    pub(super) fn replier(&self) -> impl Fn(Value) + Send + Sync + use<> {
        let shared = self.shared.clone();
        move |message| shared.reply(message)
    }

    /// Unlike a drop, it returns only once the port is free.
    pub(super) async fn close(self) {
        self.listening.abort();
        let _ = self.listening.await;
    }
}

async fn attend(socket: TcpStream, shared: Arc<Shared>) {
    let is_known = AtomicBool::new(false);
    let serve = service_fn(|request: Request<Incoming>| {
        let (refusal, shared) = (shared.refusal(request.headers()), shared.clone());
        is_known.fetch_or(refusal.is_none(), Relaxed);
        async move {
            Ok::<_, Infallible>(match refusal {
                Some((status, reason)) => {
                    (status, Json(json!({"refused": true, "reason": reason}))).into_response()
                }
                None => shared.answer(request).await,
            })
        }
    });
    let mut connection =
        pin!(http1::Builder::new().max_buf_size(64 << 10).serve_connection(TokioIo::new(socket), serve));
    if timeout(STRANGER_TIMEOUT, connection.as_mut()).await.is_err() && is_known.load(Relaxed) {
        let _ = connection.await;
    }
}

impl Shared {
    fn reply(&self, mut message: Value) {
        let id = message["id"].as_u64().filter(|_| message.get("method").is_none());
        if let Some((theirs, client)) = id.and_then(|id| self.waiting.lock().remove(&id)) {
            message["id"] = theirs;
            let _ = client.send(message);
        }
    }

    fn refusal(&self, headers: &HeaderMap) -> Option<(StatusCode, &'static str)> {
        let value = |name| headers.get(name).map_or(&[][..], |value| value.as_bytes());
        let offered = value(header::AUTHORIZATION).strip_prefix(b"Bearer ").unwrap_or_default();
        if !bool::from(offered.ct_eq(self.token.as_bytes())) {
            let mut warned_at = self.warned_at.lock();
            if warned_at.is_none_or(|time| time.elapsed() >= Duration::from_mins(1)) {
                *warned_at = Some(Instant::now());
                tracing::warn!(door = %self.address, "a request for the host's tools had no valid token");
            }
            return Some((StatusCode::UNAUTHORIZED, "the token is missing or wrong"));
        }
        let is_foreign = value(header::HOST) != self.address.to_string().as_bytes()
            || headers.contains_key(header::ORIGIN);
        is_foreign.then_some((StatusCode::FORBIDDEN, "the Host or the Origin is foreign"))
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response {
        if request.method() != Method::POST {
            return (StatusCode::METHOD_NOT_ALLOWED, [(header::ALLOW, "POST")]).into_response();
        }
        let accept = request.headers().get(header::ACCEPT).and_then(|accept| accept.to_str().ok());
        let takes_stream = accept.is_some_and(|accept| accept.contains("text/event-stream"));
        let body = match timeout(BODY_TIMEOUT, to_bytes(Body::new(request.into_body()), MAX_LINE_BYTES)).await
        {
            Ok(Ok(body)) => body,
            Ok(Err(_)) => return StatusCode::PAYLOAD_TOO_LARGE.into_response(),
            Err(_) => return StatusCode::REQUEST_TIMEOUT.into_response(),
        };
        let Ok(mut message @ Value::Object(_)) = serde_json::from_str(&ndjson::repair(&body)) else {
            let error = json!({"code": -32700, "message": "the body is no JSON object"});
            return (StatusCode::BAD_REQUEST, Json(json!({"jsonrpc": "2.0", "id": null, "error": error})))
                .into_response();
        };
        if message["id"].is_null() || message["method"].is_null() {
            self.notify(message).await;
            return StatusCode::ACCEPTED.into_response();
        }
        let (id, (client, mut answer)) = (self.last_id.fetch_add(1, Relaxed), oneshot::channel());
        let progress = message["params"]["_meta"].get("progressToken").cloned();
        self.waiting.lock().insert(id, (std::mem::replace(&mut message["id"], id.into()), client));
        let open = OpenRequest { shared: self.clone(), id };
        let _ = self.inbound.send(message).await;
        let answered = match timeout(HEARTBEAT, &mut answer).await {
            Err(_) if takes_stream => return stream_until(answer, progress, open),
            Err(_) => answer.await,
            Ok(answered) => answered,
        };
        answered
            .map_or_else(|_| StatusCode::ACCEPTED.into_response(), |message| Json(message).into_response())
    }

    async fn notify(&self, message: Value) {
        if message["method"] != CANCELLED {
            return drop(self.inbound.send(message).await);
        }
        let is_meant = |(id, (theirs, _)): (&u64, &(Value, _))| {
            (*theirs == message["params"]["requestId"]).then_some(*id)
        };
        let meant = Vec::from_iter(self.waiting.lock().iter().filter_map(is_meant));
        if let [id] = meant[..] {
            self.cancel(id);
        }
    }

    fn cancel(&self, id: u64) {
        if self.waiting.lock().remove(&id).is_some() {
            let _ = self
                .inbound
                .try_send(json!({"jsonrpc": "2.0", "method": CANCELLED, "params": {"requestId": id}}));
        }
    }
}

/// A request whose client goes away is cancelled.
struct OpenRequest {
    shared: Arc<Shared>,
    id: u64,
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.shared.cancel(self.id);
    }
}

/// Progress, or else comments, and then the answer.
fn stream_until(answer: oneshot::Receiver<Value>, progress: Option<Value>, open: OpenRequest) -> Response {
    let beat = move |nth: u64| match &progress {
        Some(token) => sse::Event::default().data(shim::progress(token, nth).to_string()),
        None => sse::Event::default().comment(""),
    };
    let first = stream::iter([beat(0)]);
    let rest = stream::unfold(Some((answer, open, beat, 1)), async |waiting| {
        let (mut answer, open, beat, nth) = waiting?;
        match timeout(HEARTBEAT, &mut answer).await {
            Ok(message) => Some((sse::Event::default().data(message.ok()?.to_string()), None)),
            Err(_) => Some((beat(nth), Some((answer, open, beat, nth + 1)))),
        }
    });
    Sse::new(first.chain(rest).map(Ok::<_, Infallible>)).into_response()
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        time::sleep,
    };

    use super::*;

    const CALL: &str = r#"{"jsonrpc": "2.0", "id": "theirs", "method": "tools/call"}"#;

    async fn knock(door: &Door, headers: &str, body: &str) -> TcpStream {
        let mut socket = TcpStream::connect(door.address()).await.unwrap();
        let request = format!(
            "POST /mcp HTTP/1.1\r\nconnection: close\r\n{headers}content-length: {}\r\n\r\n{body}",
            body.len()
        );
        socket.write_all(request.as_bytes()).await.unwrap();
        socket
    }

    fn headers(door: &Door, token: &str) -> String {
        format!("host: {}\r\nauthorization: Bearer {token}\r\n", door.address())
    }

    async fn answer(mut socket: TcpStream) -> String {
        let mut text = String::new();
        socket.read_to_string(&mut text).await.unwrap();
        text
    }

    #[tokio::test]
    async fn no_token_a_wrong_one_or_another_sessions_reaches_nothing() {
        let ((door, messages), (other, _)) = (Door::open().await.unwrap(), Door::open().await.unwrap());
        for (headers, status) in [
            (format!("host: {}\r\n", door.address()), "401"),
            (headers(&door, &door.token()[1..]), "401"),
            (headers(&door, other.token()), "401"),
            (headers(&door, door.token()) + "origin: http://example.com\r\n", "403"),
            (headers(&other, door.token()), "403"),
        ] {
            let answer = answer(knock(&door, &headers, CALL).await).await;
            assert!(
                answer.starts_with(&format!("HTTP/1.1 {status}")) && answer.contains(r#""refused":true"#),
                "{answer}"
            );
        }
        assert!(messages.is_empty());
    }

    #[tokio::test]
    async fn a_call_with_an_old_mcp_session_and_no_handshake_works_however_long_it_takes() {
        let (door, mut messages) = Door::open().await.unwrap();
        let headers = headers(&door, door.token()) + "mcp-session-id: old\r\naccept: text/event-stream\r\n";
        let socket =
            knock(&door, &headers, &CALL.replace('}', r#", "params": {"_meta": {"progressToken": 5}}}"#))
                .await;
        let id = messages.recv().await.unwrap()["id"].take();
        tokio::time::pause();
        sleep(Duration::from_mins(10)).await;
        door.reply(json!({"id": id, "result": "done"}));
        let answer = answer(socket).await;
        assert!(
            answer.contains(r#""progressToken":5"#) && answer.contains(r#"{"id":"theirs","result":"done"}"#),
            "{answer}"
        );
    }

    #[tokio::test]
    async fn a_request_that_is_dropped_or_taken_back_is_cancelled() {
        let (door, mut messages) = Door::open().await.unwrap();
        for is_dropped in [true, false] {
            let socket = knock(&door, &headers(&door, door.token()), CALL).await;
            let id = messages.recv().await.unwrap()["id"].take();
            let _kept = (!is_dropped).then_some(socket);
            if !is_dropped {
                let cancel = json!({"method": CANCELLED, "params": {"requestId": "theirs"}}).to_string();
                answer(knock(&door, &headers(&door, door.token()), &cancel).await).await;
            }
            assert_eq!(messages.recv().await.unwrap()["params"]["requestId"], id);
        }
    }
}
