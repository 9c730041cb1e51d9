//! The fake's end of the wire: its input queue and its control channel.

use std::{convert::Infallible, mem};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    sync::{Notify, mpsc},
};
use tokio_util::sync::CancellationToken;

pub(super) struct Link {
    lines: mpsc::Sender<String>,
    pub inbox: Mutex<Inbox>,
    changed: Notify,
}

#[derive(Default)]
pub(super) struct Inbox {
    /// The host's `initialize` request.
    pub setup: Option<Value>,
    pub prompts: Vec<Prompt>,
    /// Interrupts the open run.
    pub run: CancellationToken,
    pub is_frozen: bool,
    pub is_closed: bool,
    answers: Vec<Value>,
}

pub(super) struct Prompt {
    pub uuid: Value,
    pub texts: Vec<String>,
}

impl Link {
    pub(super) fn new() -> (Self, mpsc::Receiver<String>) {
        let (lines, to_write) = mpsc::channel(256);
        (Self { lines, inbox: Mutex::default(), changed: Notify::new() }, to_write)
    }

    pub(super) async fn emit(&self, line: impl ToString) {
        let _ = self.lines.send(line.to_string()).await;
    }

    pub(super) async fn lifecycle(&self, uuid: &Value, state: &str) {
        self.emit(json!({"type": "command_lifecycle", "command_uuid": uuid, "state": state})).await;
    }

    pub(super) async fn acknowledge(&self, request: &Value) {
        let response = json!({"subtype": "success", "request_id": request["request_id"], "response": {}});
        self.emit(json!({"type": "control_response", "response": response})).await;
    }

    /// Sends a control request, and waits for the body of its answer.
    pub(super) async fn ask(&self, id: &str, request: Value) -> Value {
        self.emit(json!({"type": "control_request", "request_id": id, "request": request})).await;
        let mut answer =
            self.until(|inbox| inbox.answers.drain(..).find(|answer| answer["request_id"] == id)).await;
        answer["response"].take()
    }

    pub(super) async fn until<T>(&self, mut find: impl FnMut(&mut Inbox) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = find(&mut self.inbox.lock()) {
                return found;
            }
            changed.await;
        }
    }

    pub(super) async fn listen(&self, stdin: impl AsyncRead + Unpin) -> Infallible {
        let mut lines = BufReader::new(stdin).lines();
        while let Ok(Some(line)) = lines.next_line().await {
            if !self.inbox.lock().is_frozen {
                self.receive(serde_json::from_str(&line).unwrap_or_default()).await;
                self.changed.notify_waiters();
            }
        }
        self.inbox.lock().is_closed = true;
        self.changed.notify_waiters();
        std::future::pending().await
    }

    async fn receive(&self, frame: Value) {
        match (frame["type"].as_str(), frame["request"]["subtype"].as_str()) {
            (Some("user"), _) => {
                let content = &frame["message"]["content"];
                let blocks =
                    content.as_array().into_iter().flatten().filter_map(|block| block["text"].as_str());
                let texts = blocks.chain(content.as_str()).map(str::to_owned).collect();
                self.lifecycle(&frame["uuid"], "queued").await;
                self.inbox.lock().prompts.push(Prompt { uuid: frame["uuid"].clone(), texts });
            }
            (Some("control_response"), _) => self.inbox.lock().answers.push(frame["response"].clone()),
            (_, Some("initialize")) => self.inbox.lock().setup = Some(frame),
            (_, Some("interrupt")) => {
                let dropped = {
                    let mut inbox = self.inbox.lock();
                    inbox.run.cancel();
                    mem::take(&mut inbox.prompts)
                };
                for prompt in dropped {
                    self.lifecycle(&prompt.uuid, "cancelled").await;
                }
                self.acknowledge(&frame).await;
            }
            (_, Some(_)) => self.acknowledge(&frame).await,
            _ => {}
        }
    }
}

pub(super) async fn write(mut lines: mpsc::Receiver<String>, mut stdout: impl AsyncWrite + Unpin) {
    let mut batch = Vec::new();
    while lines.recv_many(&mut batch, 256).await > 0 {
        let text = mem::take(&mut batch).join("\n") + "\n";
        // Like the real CLI, it goes on when nobody reads.
        let _ = stdout.write_all(text.as_bytes()).await.and(stdout.flush().await);
    }
}
