//! Event streams.

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use serde_json::{Value, json};

use crate::common::{http::*, *};

#[tokio::test]
async fn a_stream_replays_and_goes_live_with_deltas_that_carry_no_id() {
    let place = Place::new();
    let served = place.serve(fake()).await;
    let api = &served.api;
    api.ask("s", "first").await;
    let mut stream = api.stream("/v1/sessions/s/events?after=0", None).await;
    assert_eq!(stream.next_of("turn.completed").await["payload"]["output"], "echo: first");
    api.send("s", "[[type 1 one two three]]").await;
    let mut text = String::new();
    while let Some(event) = stream.next().await.filter(|event| event["type"] != "agent.message.completed") {
        match event["payload"]["delta"].as_str() {
            Some(delta) => text += delta,
            None => assert_eq!(stream.last_id, Some(event["sequence"].to_string())),
        }
    }
    assert_eq!(text, "one two three");
    assert_eq!(
        api.stream("/v1/sessions/s/events?after=0", Some("2")).await.next().await.unwrap()["sequence"],
        3
    );
    let page = api.get("/v1/sessions/s/events?after=1&limit=2").await;
    assert_eq!([&page["events"][1]["sequence"], &page["hasMore"]], [&json!(3), &json!(true)]);
}

#[tokio::test]
async fn the_stream_of_all_sessions_filters_and_resumes_from_now() {
    let place = Place::new();
    let served = place.serve(fake()).await;
    let (api, path) = (&served.api, "/v1/events?after=now&types=turn.completed,turn.failed");
    api.ask("old", "hi").await;
    let mut stream = api.stream(path, None).await;
    stream.frame().await;
    let start = stream.frame().await.unwrap();
    api.ask("a", "hi").await;
    api.ask("b", "hi").await;
    let mut stream = api.stream(path, start.trim().strip_prefix("id: ")).await;
    let [a, b] = [stream.next().await.unwrap(), stream.next().await.unwrap()];
    assert_eq!(
        [&a["sessionId"], &b["sessionId"], &b["cursor"]],
        [&json!("a"), &json!("b"), &json!(stream.last_id)]
    );
    let page =
        api.get(&format!("/v1/events?after={}&types=turn.completed", a["cursor"].as_str().unwrap())).await;
    assert_eq!([&page["events"], &page["hasMore"]], [&json!([b]), &json!(false)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn readers_that_reconnect_at_random_see_50_000_events_once_and_in_order() {
    let place = Place::new();
    let served = place.serve(fake()).await;
    let api = &served.api;
    let read = async |path, seed| {
        let (mut rng, mut last_id, mut seen, mut turns) =
            (Xoshiro256PlusPlus::seed_from_u64(seed), None, 0, 0);
        while turns < 50 {
            let mut stream = api.stream(path, Option::as_deref(&last_id)).await;
            for _ in 0..rng.random_range(0..1_500) {
                let event = stream.next().await.unwrap();
                if !event["sequence"].is_null() {
                    seen += 1;
                    assert_eq!(event["sequence"], seen);
                }
                turns += u32::from(event["type"] == "turn.completed");
                if turns == 50 {
                    break;
                }
            }
            last_id = stream.last_id;
        }
        seen
    };
    let write = async {
        for _ in 0..50 {
            api.ask("s", &"[[say x]]".repeat(1_000)).await;
        }
    };
    let (of_session, of_all, ()) =
        tokio::join!(read("/v1/sessions/s/events", 1), read("/v1/events", 2), write);
    assert!(of_session > 50_000 && of_session == of_all);
}

#[tokio::test]
async fn a_quiet_stream_is_kept_alive() {
    let place = Place::new();
    let served = place.serve_within(fake(), millis(400)).await;
    let mut stream = served.api.stream("/v1/sessions/s/events", None).await;
    assert!(stream.frame().await.unwrap().starts_with("retry:"));
    for _ in 0..4 {
        assert_eq!(stream.frame().await.unwrap(), ":\n\n");
    }
}

#[tokio::test]
async fn a_shutdown_refuses_sends_serves_the_turns_that_drain_and_ends_streams_in_order() {
    let (place, (mut gate, tool)) = (Place::new(), Gate::new());
    let Served { api, runtime, task } = place.serve(fake().tool(tool)).await;
    let (mut own, mut all) =
        (api.stream("/v1/sessions/s/events", None).await, api.stream("/v1/events", None).await);
    api.send("s", GATE).await;
    let call = gate.reached().await;
    let meanwhile = async {
        assert_eq!(api.refusal("GET /healthz", Value::Null).await, "503 shut_down");
        assert_eq!(
            api.refusal("POST /v1/sessions/s/messages", json!({"text": "late"})).await,
            "503 shut_down"
        );
        assert_eq!(api.get("/v1/sessions/s").await["status"], "running");
        call.send(()).unwrap();
    };
    tokio::join!(biased; runtime.shutdown(), meanwhile).0.unwrap();
    own.next_of("turn.completed").await;
    while own.next().await.is_some() || all.next().await.is_some() {}
    soon(task).await.unwrap();
}
