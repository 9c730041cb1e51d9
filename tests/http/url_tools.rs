//! Tools at URLs.

use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use serde_json::{Value, json};
use steerage::{Agent, MAX_MESSAGE_BYTES, Tool, server::UrlTool};
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::{mpsc, oneshot},
};
use tokio_util::task::AbortOnDropHandle;

use crate::common::{http::*, *};

const CALL: &str = r#"[[tool remote {"n": 1}]]"#;

/// A tool's service, whose answers the test gives.
struct Service {
    url: String,
    posts: mpsc::Receiver<Post>,
    _task: AbortOnDropHandle<()>,
}

struct Post {
    headers: HeaderMap,
    body: Value,
    reply: oneshot::Sender<(u16, String)>,
}

impl Service {
    async fn new() -> Self {
        Self::on(TcpListener::bind("127.0.0.1:0").await.unwrap())
    }

    fn on(listener: TcpListener) -> Self {
        let (url, (sender, posts)) =
            (format!("http://{}/", listener.local_addr().unwrap()), mpsc::channel(16));
        let take = async move |headers: HeaderMap, body: Bytes| {
            let (reply, answer) = oneshot::channel();
            sender.send(Post { headers, body: serde_json::from_slice(&body).unwrap(), reply }).await.unwrap();
            let (status, body) = answer.await.unwrap_or((500, String::new()));
            (StatusCode::from_u16(status).unwrap(), [("location", "/")], body)
        };
        let serving = async { axum::serve(listener, Router::new().route("/", post(take))).await.unwrap() };
        Self { url, posts, _task: AbortOnDropHandle::new(tokio::spawn(serving)) }
    }

    fn agent(&self) -> Agent {
        fake().tool(tool(&self.url, false))
    }

    async fn posted(&mut self) -> Post {
        soon(self.posts.recv()).await.unwrap()
    }

    async fn answer(&mut self, status: u16, body: &str) -> Value {
        let post = self.posted().await;
        post.reply.send((status, body.into())).unwrap();
        post.body
    }
}

fn tool(url: &str, is_idempotent: bool) -> Tool {
    let settings =
        UrlTool::new(url, &token()).unwrap().secret("whsec_c2VjcmV0").unwrap().idempotent(is_idempotent);
    settings.tool("remote", "Does it", json!({"type": "object"})).unwrap()
}

fn result_route(call: &Value) -> String {
    format!("POST /v1/calls/{}/result", call["callId"].as_str().unwrap())
}

async fn last_result(served: &Served) -> Value {
    payloads(&served.runtime.session("s").unwrap(), "tool.call.finished").await.pop().unwrap()
}

#[tokio::test]
async fn a_call_is_posted_with_who_made_it_and_its_output_reaches_the_agent() {
    let (place, mut service) = (Place::new(), Service::new().await);
    let served = place.serve(service.agent()).await;
    let api = &served.api;
    served.runtime.session("s").unwrap().set_labels([("team", "a")]).await.unwrap();
    api.ok("POST /v1/sessions/s/messages", json!({"text": CALL, "id": "m", "metadata": {"user": 7}})).await;
    let Post { headers, body, reply } = service.posted().await;
    let expected = json!({
        "callId": api.first("s", "tool.call.started").await["callId"], "sessionId": "s", "name": "remote",
        "input": {"n": 1}, "metadata": {"user": 7}, "labels": {"team": "a"}, "resultToken": body["resultToken"],
    });
    assert_eq!(body, expected);
    assert!(headers["webhook-signature"].to_str().unwrap().starts_with("v1,"));
    reply.send((200, r#"{"output": {"pr": 5}, "error": "", "more": 1}"#.into())).unwrap();
    assert!(
        api.outcome("/v1/sessions/s/messages/m").await["output"].as_str().unwrap().contains(r#"{"pr":5}"#)
    );
    assert_eq!(api.refusal(&result_route(&body), json!({"output": 1})).await, "409 call_settled");
    assert_eq!(api.refusal("POST /v1/calls/other/result", json!({"output": 1})).await, "404 unknown_call");
}

#[tokio::test]
async fn a_bad_answer_becomes_an_error_result_and_is_never_repeated() {
    let (place, mut service) = (Place::new(), Service::new().await);
    let served = place.serve(service.agent()).await;
    let huge = json!({"output": "x".repeat(MAX_MESSAGE_BYTES)}).to_string();
    for (status, body, expected, is_unknown) in [
        (200, r#"{"error": "no such order"}"#, "no such order", false),
        (200, "<html>", "no JSON object", true),
        (200, "{}", "no JSON object", true),
        (200, &huge, "over the limit", true),
        (307, "", "redirects are not followed", false),
        (404, "gone", "404 Not Found", false),
        (503, "private", "503 Service Unavailable.", true),
        (401, "who?", "401 Unauthorized", false),
    ] {
        let message = served.api.send("s", CALL).await;
        service.answer(status, body).await;
        assert_eq!(served.api.outcome(&message).await["state"], "completed");
        let result = last_result(&served).await;
        assert!(
            result["isError"] == true && result["content"].as_str().unwrap().contains(expected),
            "{result}"
        );
        assert!(!result.to_string().contains("private"));
        assert_eq!(result["outcomeUnknown"] == true, is_unknown, "{result}");
    }
    assert!(service.posts.is_empty());
    assert_eq!(payloads(&served.runtime.session("s").unwrap(), "tool.auth_needed").await.len(), 1);
}

#[tokio::test]
async fn a_service_that_is_down_is_tried_again_and_one_that_is_slow_times_out() {
    // Bound, so the port stays ours, but not listening.
    let (place, socket) = (Place::new(), TcpSocket::new_v4().unwrap());
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}/", socket.local_addr().unwrap());
    let served = place.serve(fake().tool(tool(&url, false)).tool_timeout(millis(3_000))).await;
    served.api.ask("s", CALL).await;
    let result = last_result(&served).await;
    assert!(
        result["content"].as_str().unwrap().contains("has not run") && result["outcomeUnknown"].is_null()
    );

    let message = served.api.send("other", CALL).await;
    served.api.first("other", "tool.call.started").await;
    let mut service = Service::on(socket.listen(8).unwrap());
    let _unanswered = service.posted().await;
    assert!(
        served.api.outcome(&message).await["output"].as_str().unwrap().contains("did not finish within 3s")
    );
}

#[tokio::test]
async fn a_result_may_come_before_its_202_or_while_the_agent_waits() {
    let (place, mut service) = (Place::new(), Service::new().await);
    let served = place.serve(service.agent()).await;
    let api = &served.api;
    let message = api.send("s", CALL).await;
    let unanswered = service.posted().await;
    api.ok(&result_route(&unanswered.body), json!({"output": "early"})).await;
    assert!(api.outcome(&message).await["output"].as_str().unwrap().contains("early"));

    let message = api.send("s", CALL).await;
    let call = service.answer(202, "").await;
    api.first("s", "tool.call.deferred").await;
    assert_eq!(api.get("/v1/sessions/s").await["status"], "waiting");
    let caller = api.with_token(call["resultToken"].as_str());
    for line in [&*result_route(&unanswered.body), "GET /v1/sessions/s"] {
        assert_eq!(caller.refusal(line, json!({"output": 1})).await, "403 forbidden");
    }
    assert_eq!(caller.refusal(&result_route(&call), json!({})).await, "400 invalid_body");
    caller.ok(&result_route(&call), json!({"error": "it broke"})).await;
    assert!(api.outcome(&message).await["output"].as_str().unwrap().contains("it broke"));
    let log = checked_log(&served.runtime.session("s").unwrap()).await;
    assert!(log.iter().all(|event| event.turn_generation < Some(2)));
}

#[tokio::test]
async fn an_approved_call_that_defers_parks_and_takes_its_result_after_a_restart() {
    let (place, mut service) = (Place::new(), Service::new().await);
    let agent = service.agent().require_approval(["remote"]).approval_hold(millis(1));
    let served = place.serve(agent.clone()).await;
    let (message, session) = (served.api.send("s", CALL).await, served.runtime.session("s").unwrap());
    let approval = served.api.first("s", "session.requiresAction").await["approvals"][0]["id"].take();
    asleep(&served.runtime, &session).await;
    served.runtime.approve(approval.as_str().unwrap()).await.unwrap();
    let call = service.answer(202, "").await;
    served.api.first("s", "tool.call.deferred").await;
    asleep(&served.runtime, &session).await;
    served.runtime.shutdown().await.unwrap();

    let served = place.serve(agent).await;
    assert!(
        served.api.get("/v1/sessions/s").await["statusReason"]
            .as_str()
            .unwrap()
            .contains("remote to give the result")
    );
    served
        .api
        .with_token(call["resultToken"].as_str())
        .ok(&result_route(&call), json!({"output": "x".repeat(300_000) + "PR 5 is open"}))
        .await;
    assert!(served.api.outcome(&message).await["output"].as_str().unwrap().contains("PR 5 is open"));
    assert!(service.posts.is_empty());
    checked_log(&served.runtime.session("s").unwrap()).await;
}

#[tokio::test]
async fn a_deferred_call_that_expires_or_is_cancelled_has_an_unknown_outcome() {
    for result_timeout in [100, 60_000] {
        let (place, mut service) = (Place::new(), Service::new().await);
        let served = place.serve(service.agent().result_timeout(millis(result_timeout))).await;
        let message = served.api.send("s", CALL).await;
        let call = service.answer(202, "").await;
        served.api.first("s", "tool.call.deferred").await;
        if result_timeout > 100 {
            served.api.ok("POST /v1/sessions/s/cancel", json!({})).await;
        }
        served.api.outcome(&message).await;
        assert_eq!(last_result(&served).await["outcomeUnknown"], true);
        assert_eq!(served.api.refusal(&result_route(&call), json!({"output": 1})).await, "409 call_settled");
    }
}

#[tokio::test]
async fn only_an_idempotent_call_is_posted_again_after_a_503_or_a_crash() {
    for is_idempotent in [true, false] {
        let (place, mut service) = (Place::new(), Service::new().await);
        let builder = place
            .builder()
            .agent("default", fake().tool(tool(&service.url, is_idempotent)))
            .drain_timeout(millis(0));
        let (runtime, session) = start(builder.clone()).await;
        let message = send(&session, &format!("[[once {}", &CALL[2..])).await;
        if is_idempotent {
            service.answer(503, "").await;
        }
        let first = service.posted().await;
        runtime.shutdown().await.unwrap();

        let (_runtime, session) = start(builder).await;
        if is_idempotent {
            let again = service.posted().await;
            assert_eq!(
                (&again.body, &again.headers["webhook-id"]),
                (&first.body, &first.headers["webhook-id"])
            );
            again.reply.send((200, r#"{"output": "done"}"#.into())).unwrap();
        }
        output(&session.message(message.id()).await.unwrap().unwrap()).await;
        let results = payloads(&session, "tool.call.finished").await;
        assert_eq!((results.len(), results[0]["content"] == "done"), (1, is_idempotent));
        assert!(service.posts.is_empty());
    }
}
