//! The bridge, through the shim that its config names and at its door.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::FutureExt;
use serde_json::{Value, json};
use steerage::{BridgeError, Image, ToolBridge, ToolOutput, ToolUse, wire::BridgedTool};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines},
    net::TcpStream,
    process::{Child, ChildStdout, Command},
    sync::Notify,
};

use crate::common::*;

fn tools() -> [BridgedTool; 2] {
    ["read", "add"].map(|name| {
        BridgedTool::new(name, "Does it", json!({"type": "object", "properties": {"n": {"type": "integer"}}}))
    })
}

fn server(bridge: &ToolBridge) -> Value {
    serde_json::from_slice::<Value>(&fs::read(bridge.mcp_config_path()).unwrap()).unwrap()["mcpServers"]["host"].take()
}

struct Client(Child, Lines<BufReader<ChildStdout>>);

impl Client {
    fn of(server: &Value) -> Self {
        let env =
            server["env"].as_object().unwrap().iter().map(|(name, value)| (name, value.as_str().unwrap()));
        let mut shim = Command::new(server["command"].as_str().unwrap());
        let mut shim = shim
            .env_clear()
            .envs(env)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let lines = BufReader::new(shim.stdout.take().unwrap()).lines();
        Self(shim, lines)
    }

    async fn begin(&mut self, name: &str, n: impl Into<Value>) {
        let params = json!({"name": name, "arguments": {"n": n.into()}});
        let line =
            json!({"jsonrpc": "2.0", "id": rand::random::<u32>(), "method": "tools/call", "params": params});
        self.write(&line.to_string()).await;
    }

    async fn write(&mut self, line: &str) {
        self.0.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).await.unwrap();
    }

    async fn answer(&mut self) -> String {
        soon(self.1.next_line()).await.unwrap().unwrap()
    }

    async fn call(&mut self, name: &str, n: impl Into<Value>) -> String {
        self.begin(name, n).await;
        self.answer().await
    }
}

#[tokio::test]
async fn each_kind_of_call_is_answered_and_recorded() {
    let bridge = ToolBridge::with_timeout(tools(), Duration::from_secs(1)).await.unwrap();
    let mut client = Client::of(&server(&bridge));
    assert_eq!(bridge.tool_names(), ["read", "add"]);
    assert!(client.call("add", 0).await.contains("No tool call is expected"));
    let executor = async |call: ToolUse| match call.input["n"].as_u64() {
        Some(0) => Ok(ToolOutput::from("zero").image(Image::new("image/png", [1]))),
        Some(1) => Err("it broke".into()),
        Some(2) => panic!("on purpose"),
        _ => std::future::pending().await,
    };
    let record = bridge.arm(executor, 6);
    assert!(client.call("read", 0).await.contains(r#""mimeType":"image/png""#));
    let refused = [
        ("add", json!(1), "it broke"),
        ("add", json!(2), "on purpose"),
        ("add", json!(3), "within 1s"),
        ("sub", json!(0), "no tool named"),
        ("add", json!("x"), "schema"),
        ("add", json!(0), "budget exhausted"),
    ];
    for (nth, (name, n, expected)) in (1..).zip(refused) {
        let answer = client.call(name, n.clone()).await;
        let (used, result) = (&record.tool_uses()[nth], &record.tool_results()[nth]);
        assert!(
            answer.contains(expected)
                && answer.contains(r#""isError":true"#)
                && result.is_error
                && result.content.contains(expected),
            "{answer}"
        );
        assert_eq!((&*used.name, &used.input["n"], &used.id), (name, &n, &result.tool_use_id));
    }
    assert_eq!((record.max_tool_calls(), &*record.tool_results()[0].content), (6, "zero\n[image]"));
    bridge.arm(executor, 0);
    assert!(client.call("add", 0).await.contains("budget exhausted"));
    client.0.stdin = None;
    assert!(soon(client.0.wait()).await.unwrap().success());
}

#[tokio::test(flavor = "multi_thread")]
async fn fifty_calls_at_once_against_a_budget_of_ten_run_exactly_ten() {
    let (bridge, runs, release) = (
        ToolBridge::create(tools()).await.unwrap(),
        Arc::new(AtomicU32::new(0)),
        tokio_util::sync::CancellationToken::new(),
    );
    let (counted, released) = (runs.clone(), release.clone());
    let executor = move |_| {
        let (_, released) = (counted.fetch_add(1, Relaxed), released.clone());
        async move {
            released.cancelled().await;
            Ok("ran")
        }
    };
    let (record, mut client) = (bridge.arm(executor, 10), Client::of(&server(&bridge)));
    for n in 0..50 {
        client.begin("add", n).await;
    }
    for nth in 0..50 {
        if nth == 40 {
            release.cancel();
        }
        assert_eq!(client.answer().await.contains("budget exhausted"), nth < 40);
    }
    assert_eq!((runs.load(Relaxed), record.tool_uses().len()), (10, 50));
    assert!(record.tool_results().iter().map(|result| result.is_error).eq((0..50).map(|nth| nth < 40)));
}

#[tokio::test]
async fn a_call_belongs_to_its_turn_and_ends_with_the_bridge() {
    for way in ["disarm", "close", "drop"] {
        let (bridge, gate) = (ToolBridge::create(tools()).await.unwrap(), Arc::new(Notify::new()));
        let (server, path, opened) = (server(&bridge), bridge.mcp_config_path().to_owned(), gate.clone());
        assert!(path.is_absolute());
        assert_eq!(
            [&*path, path.parent().unwrap()].map(|it| it.metadata().unwrap().permissions().mode() & 0o777),
            [0o600, 0o700]
        );
        let (mut client, wait) = (Client::of(&server), move |_| {
            let opened = opened.clone();
            async move {
                opened.notified().await;
                Ok("late")
            }
        });
        let first = bridge.arm(wait.clone(), 9);
        client.begin("add", 1).await;
        eventually(|| first.tool_uses().len() == 1).await;
        let second = bridge.arm(wait, 9);
        gate.notify_one();
        assert!(client.answer().await.contains("late"));
        assert_eq!([&first, &second].map(|record| record.tool_results().len()), [1, 0]);

        client.begin("add", 2).await;
        eventually(|| second.tool_uses().len() == 1).await;
        match way {
            "disarm" => bridge.disarm(),
            "close" => (bridge.close().await, bridge.close().await).0,
            _ => drop(bridge),
        }
        assert!(second.tool_results()[0].is_error && client.answer().await.to_lowercase().contains("error"));
        let expected = if way == "disarm" { "No tool call is expected" } else { "cannot be reached" };
        assert!(
            client.call("add", 3).await.contains(expected)
                && path.parent().unwrap().exists() == (way == "disarm"),
            "{way}"
        );
    }
}

#[tokio::test]
async fn the_door_refuses_bad_requests_within_a_bound_and_the_next_call_works() {
    let bridge = ToolBridge::create(tools()).await.unwrap();
    let (record, mut server) = (bridge.arm(async |_| Ok("ran"), 9), server(&bridge));
    let [address, token] =
        ["STEERAGE_DOOR", "STEERAGE_DOOR_TOKEN"].map(|name| server["env"][name].as_str().unwrap().to_owned());
    let head = |token: &str, length: u64| {
        format!(
            "POST /mcp HTTP/1.0\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\nContent-Length: {length}\r\n\r\n"
        )
    };
    let knock = async |request: String, floods: bool, expected: &str| {
        let (mut socket, mut answer) = (TcpStream::connect(&address).await.unwrap(), Vec::new());
        let (mut reading, mut writing) = socket.split();
        writing.write_all(request.as_bytes()).await.unwrap();
        let flood = async { while floods && writing.write_all(&[b' '; 1 << 16]).await.is_ok() {} };
        let _ = soon(async { tokio::join!(reading.read_to_end(&mut answer), flood) }).await;
        // A close with unread bytes may take the answer with it.
        assert!(
            String::from_utf8_lossy(&answer).contains(expected) && expected.is_empty() == answer.is_empty()
                || floods && answer.is_empty(),
            "{answer:?}"
        );
    };
    tokio::join!(
        knock(head(&"é".repeat(32), 2) + "{}", false, r#""refused":true"#),
        knock(head(&token, 4) + "null", false, " 400 "),
        knock(head(&token, 1 << 40), true, " 413 "),
        knock(head("wrong", 1 << 40), true, " 401 "),
        knock(head(&token, 9), false, " 408 "),
        knock(String::new(), false, ""),
    );
    assert!(Client::of(&server).call("add", 1).await.contains("ran"));
    server["env"]["STEERAGE_DOOR_TOKEN"] = "wrong".into();
    assert!(Client::of(&server).call("add", 1).await.contains("the token is missing or wrong"));
    assert_eq!(record.tool_uses().len(), 1);
}

#[tokio::test]
async fn a_tool_that_cannot_be_used_is_refused() {
    let [first, _] = tools();
    for second in [
        first.clone(),
        BridgedTool::new("a b", "", json!({"type": "object"})),
        BridgedTool::new("b", "", json!({"type": 7})),
    ] {
        assert!(matches!(
            ToolBridge::create([first.clone(), second]).await,
            Err(BridgeError::InvalidTool(_))
        ));
    }
}

#[tokio::test]
async fn the_shim_answers_every_line_and_shows_that_a_long_call_is_alive() {
    let (bridge, gate) = (ToolBridge::create(tools()).await.unwrap(), Arc::new(Notify::new()));
    let (mut client, opened) = (Client::of(&server(&bridge)), gate.clone());
    for line in ["{nope", "[]", "\u{feff}{}", &" ".repeat(65 << 20)] {
        client.write(line).await;
        assert!(client.answer().await.contains("-32700"));
    }
    bridge.arm(move |_| opened.clone().notified_owned().map(|()| Ok("late")), 1);
    let params = r#"{"name": "add", "arguments": {"cut": "\ud83d"}, "_meta": {"progressToken": "p"}}"#;
    client
        .write(&format!(r#"{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {params}}}"#))
        .await;
    assert!(client.answer().await.contains(r#""progressToken":"p""#));
    gate.notify_one();
    assert!(client.answer().await.contains("late"));
}
