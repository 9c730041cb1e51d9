//! The host's CPU on each wire, and at the door beside the official TypeScript MCP SDK. It prints figures and judges none.
//!
//! `cargo bench --bench harnesses` runs both; a name after `--` runs `deltas` or `door`. The second needs Node 22, and
//! `npm install` in `tests/mcp`.

#[path = "../tests/common/mod.rs"]
mod common;

use std::{env, process::Stdio, time::Duration};

use nix::{time::clock_getcpuclockid, unistd::Pid};
use serde_json::{Value, json};
use steerage::{Agent, Tool};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use self::common::*;

const FAKE: [&str; 2] = [env!("CARGO_BIN_EXE_steerage"), "fake"];
const SAMPLES: usize = 5;
const DELTAS: u32 = 200_000;
const CALLS: u32 = 5_000;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let args = Vec::from_iter(env::args().skip(1).filter(|arg| !arg.starts_with("--")));
    if let [name, url, authorization] = &args[..]
        && name == "client"
    {
        return make_calls(url, authorization).await;
    }
    let is_wanted = |name: &str| args.is_empty() || args.iter().any(|arg| arg == name);
    if is_wanted("deltas") {
        deltas().await;
    }
    if is_wanted("door") {
        door().await;
    }
}

/// The median CPU time that this process spends on the work, after a round to warm up.
async fn cpu_of(process: Pid, work: impl AsyncFn()) -> Duration {
    let used = || Duration::from(clock_getcpuclockid(process).unwrap().now().unwrap());
    let mut times = Vec::new();
    for _ in 0..=SAMPLES {
        let before = used();
        work().await;
        times.push(used() - before);
    }
    *times[1..].select_nth_unstable(SAMPLES / 2).1
}

async fn deltas() {
    let mut on_claude = None;
    for (name, agent) in [("Claude", Agent::claude()), ("Codex", Agent::codex()), ("ACP", Agent::acp(FAKE))] {
        let place = Place::new();
        let (_runtime, session) = place.start(agent.command(FAKE)).await;
        let stream = async || {
            let message = send(&session, &format!("[[flood {DELTAS}]]")).await;
            after(&session, &message, "turn.completed").await;
        };
        let each = cpu_of(Pid::this(), stream).await / DELTAS;
        let ratio = each.div_duration_f64(*on_claude.get_or_insert(each));
        println!("deltas: {name} costs {each:.2?} each: {ratio:.2}× Claude");
    }
}

async fn door() {
    let (place, (mut gate, holds_the_turn)) = (Place::new(), Gate::new());
    let answer = Tool::with_schema("answer", "", json!({"type": "object"}), async |_: Value, _| Ok("done"));
    // What the agent is sent has the door's address and token.
    let spy = format!(r#"tee {:?} | "$@""#, place.path("sent"));
    let agent = Agent::acp(["sh", "-c", &spy, "sh"].into_iter().chain(FAKE));
    let (_runtime, session) =
        place.start(agent.tool(answer).tool(holds_the_turn).max_tool_calls(u32::MAX)).await;
    send(&session, GATE).await;
    let _held = gate.reached().await;
    let opening = std::fs::read_to_string(place.path("sent")).unwrap();
    let opening: Value = serde_json::from_str(opening.lines().nth(1).unwrap()).unwrap();
    let door = &opening["params"]["mcpServers"][0];
    let [url, authorization] = [&door["url"], &door["headers"][0]["value"]].map(|it| it.as_str().unwrap());
    let ours = cpu_of(Pid::this(), async || run_client(url, authorization).await).await / CALLS;

    let mut node = Command::new("node");
    let mut peer = node.arg("tests/mcp/server.ts").stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let url = BufReader::new(peer.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    let client = json!({"name": "bench", "version": "0"});
    let greeting = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
    let opened = request(&client_of(&url), &url, 0, "initialize", greeting).send().await.unwrap();
    let mcp_session = opened.headers()["mcp-session-id"].to_str().unwrap();
    let peer_id = Pid::from_raw(peer.id().unwrap().cast_signed());
    let theirs = cpu_of(peer_id, async || run_client(&url, mcp_session).await).await / CALLS;
    println!(
        "door: a call costs {ours:.0?}, and {theirs:.0?} on the SDK: {:.2}×",
        ours.div_duration_f64(theirs)
    );
}

/// The client is a process of its own, so that its work is counted for neither server.
async fn run_client(url: &str, credential: &str) {
    let mut client = Command::new(env::current_exe().unwrap());
    assert!(client.args(["client", url, credential]).kill_on_drop(true).status().await.unwrap().success());
}

async fn make_calls(url: &str, credential: &str) {
    let client = client_of(url);
    for id in 1..=CALLS {
        let call = request(&client, url, id, "tools/call", json!({"name": "answer", "arguments": {}}));
        let call = call.header("authorization", credential).header("mcp-session-id", credential);
        let answer: Value = call.send().await.unwrap().json().await.unwrap();
        assert_eq!(answer["result"]["content"][0]["text"], "done", "{answer}");
    }
}

fn client_of(url: &str) -> reqwest::Client {
    steerage::server::http_client(&url.parse().unwrap()).build().unwrap()
}

fn request(
    client: &reqwest::Client,
    url: &str,
    id: u32,
    method: &str,
    params: Value,
) -> reqwest::RequestBuilder {
    let message = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
    client.post(url).header("accept", "application/json, text/event-stream").json(&message)
}
