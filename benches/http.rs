//! What the HTTP API costs as its streams and its store grow. It prints figures and judges none.
//!
//! `cargo bench --bench http` runs all; a name after `--` runs one of `streams`, `listing` and `tools`.

#[path = "../tests/common/mod.rs"]
mod common;

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use serde_json::json;
use steerage::server::UrlTool;
use tokio::process::Child;

use self::common::{http::*, *};

const SAMPLES: usize = 201;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let args = Vec::from_iter(std::env::args().skip(1).filter(|arg| !arg.starts_with("--")));
    let is_wanted = |name: &str| args.is_empty() || args.iter().any(|arg| arg == name);
    if is_wanted("streams") {
        streams().await;
    }
    if is_wanted("listing") {
        listing().await;
    }
    if is_wanted("tools") {
        tools().await;
    }
}

async fn serve(place: &Place) -> (Child, Api) {
    place.write("project/steerage.toml", "data_dir = '../data'\n[agents.default]\nharness = 'fake'\n");
    launch(place.steerage(&["serve", "--listen=127.0.0.1:0"]).env("STEERAGE_TOKEN", TOKEN)).await
}

/// Each session has had a turn, one in 100 has a label, and the last 100 are paused.
async fn fill(place: &Place, sessions: usize) {
    let agent = fake().idle_timeout(Duration::ZERO);
    let runtime = place.builder().max_active(64).agent("default", agent).start().await.unwrap();
    let converse = async |number: usize| {
        let session = runtime.session(format!("{number:06}")).unwrap();
        ask(&session, "hi").await;
        if number.is_multiple_of(sessions / 100) {
            session.set_labels([("team", "a")]).await.unwrap();
        }
        if number >= sessions - 100 {
            session.pause().await.unwrap();
        }
    };
    stream::iter(0..sessions).for_each_concurrent(64, converse).await;
    runtime.shutdown().await.unwrap();
}

async fn streams() {
    let place = Place::new();
    fill(&place, 1_000).await;
    let (server, api) = serve(&place).await;
    let resident_kib = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", server.id().unwrap())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmRSS")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap()
    };
    api.first("000000", "turn.completed").await;
    let (before, mut open) = (resident_kib(), Vec::new());
    for number in 0..1_000 {
        let mut stream = api.stream(&format!("/v1/sessions/{number:06}/events"), None).await;
        stream.next_of("turn.completed").await;
        open.push(stream);
    }
    println!(
        "streams: 1,000 that have replayed and are open cost {:.1} KiB each",
        (resident_kib() - before) / 1e3
    );
}

async fn listing() {
    let (sizes, places) = ([1_000, 100_000], [Place::new(), Place::new()]);
    let mut servers = Vec::new();
    for (place, sessions) in places.iter().zip(sizes) {
        fill(place, sessions).await;
        servers.push((serve(place).await, sessions));
    }
    for path in [
        "/v1/sessions",
        "/v1/sessions?after=MIDDLE",
        "/v1/sessions?status=paused",
        "/v1/sessions?label=team=a",
        "/v1/sessions?prefix=0004",
        "/v1/sessions/MIDDLE/events",
        "/v1/sessions/MIDDLE/messages",
        "/v1/events?after=MIDDLE",
        "/v1/approvals",
        "/metrics",
        "/v1/usage",
    ] {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..SAMPLES {
            for (((_, api), sessions), times) in servers.iter().zip(&mut times) {
                let request =
                    api.request(&format!("GET {}", path.replace("MIDDLE", &format!("{:06}", sessions / 2))));
                let began = Instant::now();
                request.send().await.unwrap().error_for_status().unwrap().bytes().await.unwrap();
                times.push(began.elapsed());
            }
        }
        let [small, large] = times.map(|mut times| *times.select_nth_unstable(SAMPLES / 2).1);
        let ratio = large.div_duration_f64(small);
        println!(
            "listing: {path} takes {small:.2?} with 1,000 sessions and {large:.2?} with 100,000: {ratio:.2}×"
        );
    }
}

async fn tools() {
    const CALLS: u32 = 2_000;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let service = axum::Router::new().fallback(async |_: String| r#"{"output": "done"}"#);
    let _serving =
        tokio_util::task::AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, service).into_future()));
    let remote = UrlTool::new(&url, &token()).unwrap().secret("c2VjcmV0").unwrap();
    let remote = remote.tool("remote", "", json!({"type": "object"})).unwrap();
    let local = steerage::Tool::with_schema(
        "local",
        "",
        json!({"type": "object"}),
        async |_: serde_json::Value, _| Ok("done"),
    );
    let place = Place::new();
    let (_runtime, session) = place.start(fake().tool(remote).tool(local).max_tool_calls(CALLS)).await;
    for name in ["local", "remote"] {
        let began = Instant::now();
        ask(&session, &call(name, json!({})).repeat(CALLS as usize)).await;
        println!("tools: a {name} call takes {:.0?}", began.elapsed() / CALLS);
    }
}
