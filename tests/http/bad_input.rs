//! Requests that are wrong, and clients that misbehave.

use serde_json::{Value, json};
use steerage::{MAX_MESSAGE_BYTES, MAX_QUEUED_MESSAGES};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::common::{http::*, *};

const SEND: &str = "POST /v1/sessions/s/messages";

async fn connect(api: &Api, head: &str) -> TcpStream {
    let mut socket = TcpStream::connect(api.url.trim_start_matches("http://")).await.unwrap();
    socket.write_all(head.replace('\n', "\r\n").as_bytes()).await.unwrap();
    socket
}

fn head(line: &str, header: &str) -> String {
    format!("{line} HTTP/1.1\nhost: x\nauthorization: Bearer {TOKEN}\n{header}\n\n")
}

async fn read_to_end(mut socket: TcpStream) -> String {
    let mut bytes = Vec::new();
    let _ = soon(socket.read_to_end(&mut bytes)).await;
    String::from_utf8_lossy(&bytes).into()
}

#[tokio::test]
async fn a_bad_request_gets_its_code_and_changes_nothing() {
    let place = Place::new();
    let Served { api, runtime, task: _task } = place.serve(fake()).await;
    api.ok("PUT /v1/sessions/known", json!({})).await;
    let before = runtime.cursor().await.unwrap();
    let deep = format!(r#"{{"text": "hi", "metadata": {}{}}}"#, "[".repeat(9_999), "]".repeat(9_999));
    for (body, expected) in [
        (&br#"{"text": "#[..], "400 invalid_json"),
        (br#"{"text": "hi"} x"#, "400 invalid_json"),
        (br#"["hi"]"#, "400 invalid_json"),
        (b"{\"text\": \"\xff\"}", "400 invalid_json"),
        (deep.as_bytes(), "400 invalid_json"),
        (b"", "400 invalid_body"),
        (br#"{"text": "hi", "txet": 1}"#, "400 invalid_body"),
        (br#"{"text": "hi", "mode": "now"}"#, "400 invalid_body"),
        (br#"{"text": " "}"#, "400 empty_message"),
        (br#"{"text": "hi", "id": ".."}"#, "400 invalid_id"),
        (br#"{"text": "hi", "agent": "other"}"#, "400 unknown_agent"),
        (br#"{"text": "", "images": [{"mediaType": "image/png", "data": "?"}]}"#, "400 invalid_message"),
        (json!({"text": "x".repeat(MAX_MESSAGE_BYTES + 1)}).to_string().as_bytes(), "413 message_too_large"),
        (&vec![b' '; 4 * MAX_MESSAGE_BYTES], "413 body_too_large"),
    ] {
        assert_eq!(refusal(answer(api.request(SEND).body(body.to_vec())).await), expected);
    }
    for (line, expected) in [
        ("GET /v1/sessions/known/events?after=-1", "400 invalid_cursor"),
        ("GET /v1/sessions/known/events?after=99", "400 invalid_cursor"),
        ("GET /v1/events?after=x", "400 invalid_cursor"),
        ("GET /v1/events?after=99", "400 invalid_cursor"),
        ("GET /v1/events?types=turn.complete", "400 invalid_query"),
        ("GET /v1/approvals?after=nonsense", "400 invalid_cursor"),
        ("DELETE /v1/sessions/known?dryRun=true", "400 invalid_query"),
        ("GET /v1/sessions?limit=0", "400 invalid_query"),
        ("GET /v1/sessions?stauts=idle", "400 invalid_query"),
        ("GET /v1/sessions?label=team", "400 invalid_query"),
        ("GET /v1/usage?from=2027-02-30", "400 invalid_query"),
        ("GET /v1/sessions/%FF", "400 invalid_id"),
        ("GET /v1/sessions/a%0Ab", "400 invalid_id"),
        ("POST /v1/sessions/s/pause", "404 unknown_session"),
        ("GET /v1/sessions/a/b", "404 no_route"),
        ("PUT /v1/tree", "405 method_not_allowed"),
    ] {
        assert_eq!(api.refusal(line, Value::Null).await, expected, "{line}");
    }
    assert_eq!((runtime.cursor().await.unwrap(), runtime.sessions().await.unwrap().len()), (before, 1));
}

#[tokio::test]
async fn a_body_as_a_shell_or_an_editor_makes_it_is_taken() {
    let place = Place::new();
    let served = place.serve(fake()).await;
    let request = served.api.request(SEND).header("content-type", "application/x-www-form-urlencoded");
    assert_eq!(answer(request.body("\u{feff}{\"text\": \"hi\", \"id\": null}\r\n")).await.0, 202);
}

#[tokio::test]
async fn a_full_queue_is_429() {
    let place = Place::new();
    let Served { api, runtime, task: _task } = place.serve(fake()).await;
    let session = runtime.session("s").unwrap();
    session.pause().await.unwrap();
    futures::future::join_all((0..=MAX_QUEUED_MESSAGES).map(|_| send(&session, "hi"))).await;
    assert_eq!(api.refusal(SEND, json!({"text": "hi"})).await, "429 queue_full");
}

#[tokio::test]
async fn a_client_that_sends_slowly_is_cut_off() {
    let place = Place::new();
    let Served { api, runtime, task: _task } = place.serve_within(fake(), millis(300)).await;
    assert_eq!(read_to_end(connect(&api, "GET /healthz HTTP/1.1\nhost:").await).await, "");
    let (mut reader, mut writer) = connect(&api, &head(SEND, "content-length: 100000")).await.into_split();
    let dribble = async {
        while writer.write_all(b" ").await.is_ok() {
            tokio::time::sleep(millis(20)).await;
        }
    };
    let mut answer = String::new();
    let _ = soon(async { tokio::join!(reader.read_to_string(&mut answer), dribble) }).await;
    assert!(answer.starts_with("HTTP/1.1 408") && answer.contains("body_too_slow"), "{answer}");
    assert!(runtime.sessions().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_client_that_never_reads_is_cut_off_and_holds_up_no_turn() {
    let place = Place::new();
    let Served { api, runtime, task: _task } = place.serve_within(fake(), millis(300)).await;
    let mut deaf = connect(&api, &head("GET /v1/sessions/s/events", "accept: text/event-stream")).await;
    let session = runtime.session("s").unwrap();
    for _ in 0..4 {
        ask(&session, &"x".repeat(2 << 20)).await;
    }
    // Only a write shows, without reading, that the other end has gone.
    soon(async {
        while deaf.write_all(b"\r\n").await.is_ok() {
            tokio::time::sleep(millis(20)).await;
        }
    })
    .await;
}
