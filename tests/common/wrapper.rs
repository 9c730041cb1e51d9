//! An adapter for `steerage wrapper`.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout},
};

use super::{Place, soon};

pub struct Adapter {
    pub wrapper: Child,
    pub events: Option<Lines<BufReader<ChildStdout>>>,
}

impl Adapter {
    /// Starts a wrapper, and gives it a run with the tool `look` and these members.
    pub async fn run(place: &Place, more: Value) -> Self {
        std::fs::create_dir_all(place.path("tmp")).unwrap();
        let mut wrapper = place
            .steerage(&["wrapper"])
            .env("TMPDIR", place.path("tmp"))
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let mut adapter =
            Self { events: Some(BufReader::new(wrapper.stdout.take().unwrap()).lines()), wrapper };
        assert_eq!(adapter.next().await, Some(json!({"type": "ready"})));
        let mut run = json!({
            "type": "run", "claudeBin": "claude", "allowedTools": ["look"], "unsupportedResultMediaPolicy": "throw",
            "bridgedTools": [{"name": "look", "description": "Looks", "inputSchema": {}}],
        });
        run.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        adapter.send(run).await;
        adapter
    }

    pub async fn send(&mut self, command: Value) {
        soon(self.wrapper.stdin.as_mut().unwrap().write_all(format!("{command}\n").as_bytes()))
            .await
            .unwrap();
    }

    pub async fn next(&mut self) -> Option<Value> {
        Some(serde_json::from_str(&soon(self.events.as_mut()?.next_line()).await.unwrap()?).unwrap())
    }

    /// The events up to and with the next of this type.
    pub async fn until(&mut self, wanted: &str) -> Vec<Value> {
        let mut events = Vec::<Value>::new();
        while events.last().is_none_or(|last| last["type"] != wanted) {
            events.push(self.next().await.unwrap_or_else(|| panic!("no {wanted} after {events:?}")));
        }
        events
    }

    /// The rest of its events, once it has exited with 0 and left nothing.
    pub async fn finish(mut self, place: &Place) -> Vec<Value> {
        // Waiting would close it.
        let _stdin = self.wrapper.stdin.take();
        let events = if self.events.is_some() { self.until("shutdown_complete").await } else { Vec::new() };
        assert_eq!((self.next().await, soon(self.wrapper.wait()).await.unwrap().code()), (None, Some(0)));
        assert_eq!((place.processes(), std::fs::read_dir(place.path("tmp")).unwrap().count()), (vec![], 0));
        events
    }
}

/// Each way of stopping a wrapper whose agent has streamed some text, and goes on.
pub async fn leaves_nothing_however_it_is_stopped(place: &Place, run: Value) {
    use rustix::process::Signal;

    for way in ["shutdown", "SIGTERM", "SIGINT", "stdin", "stdout", "SIGKILL"] {
        let mut adapter = Adapter::run(place, run.clone()).await;
        adapter.until("message_delta").await;
        assert!(place.processes().len() >= 3);
        match way {
            "shutdown" => adapter.send(json!({"type": "shutdown"})).await,
            "SIGTERM" => super::process::signal(&adapter.wrapper, Signal::TERM),
            "SIGINT" => super::process::signal(&adapter.wrapper, Signal::INT),
            "stdin" => adapter.wrapper.stdin = None,
            "stdout" => adapter.events = None,
            _ => {
                adapter.wrapper.kill().await.unwrap();
                return super::eventually(|| place.processes().is_empty()).await;
            }
        }
        assert!(adapter.finish(place).await.iter().all(|event| event["type"] != "error"), "{way}");
    }
}
