//! Who gets in.

use serde_json::{Value, json};
use steerage::server::openapi;

use crate::common::{http::*, *};

/// Each operation of the OpenAPI document as a request line, with `s` for every id.
fn operations() -> Vec<String> {
    let paths = openapi()["paths"].as_object().unwrap().iter();
    let lines = paths.flat_map(|(path, methods)| {
        let parts = path.split('/').map(|part| if part.starts_with('{') { "s" } else { part });
        let path = Vec::from_iter(parts).join("/");
        methods.as_object().unwrap().keys().map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    lines.collect()
}

#[tokio::test]
async fn every_route_but_healthz_refuses_a_missing_or_wrong_token() {
    let place = Place::new();
    let Served { api, runtime, task: _task } = place.serve(fake()).await;
    assert_eq!(&api.get("/openapi.json").await, openapi());
    assert!(operations().len() > 25);
    for line in operations().into_iter().chain(["GET /nothing".into(), "PUT /v1/tree".into()]) {
        for token in [None, Some("wrong"), Some(&TOKEN[1..]), Some(&format!("{TOKEN}x")), Some("sts_e30.")] {
            let answer = api.with_token(token).call(&line, json!({"text": "hi"})).await;
            match &*line {
                "GET /healthz" => assert_eq!(answer, (200, json!({"status": "ok"}))),
                _ => assert_eq!(refusal(answer), "401 unauthorized", "{line} {token:?}"),
            }
        }
    }
    assert_eq!(
        api.with_token(None).refusal(&format!("GET /v1/tree?token={TOKEN}"), Value::Null).await,
        "401 unauthorized"
    );
    assert!(runtime.sessions().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_sessions_token_reads_no_other_session_and_writes_nothing() {
    let place = Place::new();
    let Served { api, runtime, task: _task } = place.serve(fake()).await;
    for session in ["s", "other"] {
        api.ok(&format!("POST /v1/sessions/{session}/messages"), json!({"text": "hi", "id": "s"})).await;
        api.outcome(&format!("/v1/sessions/{session}/messages/s")).await;
    }
    api.ok("PUT /v1/sessions/s/goal", json!({"text": "[[hang]]"})).await;
    runtime.session("s").unwrap().cancel().await.unwrap();
    status_becomes(&runtime.session("s").unwrap(), steerage::Status::Idle).await;
    let token = async |session| {
        api.ok(&format!("POST /v1/sessions/{session}/tokens"), Value::Null).await["token"].take()
    };
    let (own, others, before) = (token("s").await, token("other").await, runtime.cursor().await.unwrap());
    for line in operations().into_iter().filter(|line| line != "GET /healthz") {
        // Files are not masked, as events are.
        let is_of_files = line.contains("/files/") || line.ends_with("/diff");
        let expected = if line.starts_with("GET /v1/sessions/s") && !is_of_files { 200 } else { 403 };
        assert_eq!(
            api.with_token(own.as_str()).call(&line, json!({"text": "hi"})).await.0,
            expected,
            "{line}"
        );
        let in_url = format!("{line}?token={}", own.as_str().unwrap());
        assert_eq!(api.with_token(None).call(&in_url, Value::Null).await.0, expected, "{line}");
        assert_eq!(
            api.with_token(others.as_str()).refusal(&line, Value::Null).await,
            "403 forbidden",
            "{line}"
        );
    }
    assert_eq!(runtime.cursor().await.unwrap(), before);
}

#[tokio::test]
async fn a_browser_on_another_origin_can_stream_until_its_token_expires() {
    let place = Place::new();
    let served = place.serve(fake()).await;
    let (api, browser) = (&served.api, served.api.with_token(None));
    let preflight = browser.request("OPTIONS /v1/sessions/s/events").send().await.unwrap();
    assert_eq!(preflight.headers()["access-control-allow-origin"], "*");
    assert!(preflight.headers()["access-control-allow-headers"].to_str().unwrap().contains("last-event-id"));
    assert!(
        !api.request("GET /v1/sessions")
            .send()
            .await
            .unwrap()
            .headers()
            .contains_key("access-control-allow-origin")
    );

    api.ask("s", "hi").await;
    let made = api.ok("POST /v1/sessions/s/tokens", json!({"ttlSeconds": 3})).await;
    let path = format!("/v1/sessions/s/events?token={}", made["token"].as_str().unwrap());
    let mut stream = browser.stream(&path, None).await;
    assert_eq!(stream.next_of("turn.completed").await["payload"]["output"], "echo: hi");
    while stream.next().await.is_some() {}
    let late = browser.request(&format!("GET {path}")).send().await.unwrap();
    assert_eq!(late.headers()["access-control-allow-origin"], "*");
    assert_eq!(refusal((late.status().as_u16(), late.json().await.unwrap())), "401 token_expired");
}

#[tokio::test]
async fn a_sessions_token_does_not_read_the_next_session_with_that_id() {
    let place = Place::new();
    let served = place.serve(fake()).await;
    let api = &served.api;
    api.ask("s", "first").await;
    let reader = api.with_token(api.ok("POST /v1/sessions/s/tokens", Value::Null).await["token"].as_str());
    let mut stream = reader.stream("/v1/sessions/s/events", None).await;
    stream.next_of("turn.completed").await;
    api.ok("DELETE /v1/sessions/s", Value::Null).await;
    api.ask("s", "private").await;
    while let Some(event) = stream.next().await {
        assert!(!event.to_string().contains("private"));
    }
    assert_eq!(reader.refusal("GET /v1/sessions/s/events", Value::Null).await, "401 token_expired");
}
