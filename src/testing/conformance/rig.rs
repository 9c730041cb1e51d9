//! What the checks share: a runtime in a throwaway directory, and waits on events and processes.

use std::{
    env, fs,
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::{mpsc, oneshot};

use crate::{
    Agent, Approval, Builder, Message, Runtime, Session, Steer, Tool,
    testing::{MockModel, Script, mock_model},
};

/// Only a check that is failing waits this long.
const PATIENCE: Duration = Duration::from_secs(90);
pub(super) const GATE: &str = "[[tool gate {}]]";

pub(super) struct Rig {
    pub runtime: Runtime,
    pub session: Session,
    pub model: MockModel,
    pub builder: Builder,
    /// Each call of the tool `gate`, which returns `opened` when its sender is used.
    pub calls: mpsc::Receiver<oneshot::Sender<()>>,
    dir: TempDir,
}

impl Rig {
    pub(super) async fn start(agent: Agent) -> Self {
        let (dir, model) = (tempfile::tempdir().unwrap(), MockModel::start(Script::new()).await.unwrap());
        let (builder, calls) = builder(agent, dir.path(), model.url());
        let runtime = builder.clone().start().await.unwrap();
        Self { session: runtime.session("s").unwrap(), runtime, model, builder, calls, dir }
    }

    pub(super) fn dir(&self) -> PathBuf {
        self.dir.path().canonicalize().unwrap()
    }

    /// Starts again, once the runtime has been shut down.
    pub(super) async fn restart(&mut self) {
        self.runtime = self.builder.clone().start().await.unwrap();
        self.session = self.runtime.session("s").unwrap();
    }

    pub(super) async fn send(&self, text: &str) -> Message {
        self.session.send(text).await.unwrap()
    }

    pub(super) async fn steer(&self, text: &str) -> Message {
        let Steer::Landed(message) = self.session.steer(text).await.unwrap() else {
            panic!("the steer missed")
        };
        message
    }

    pub(super) async fn ask(&self, text: &str) -> String {
        output(&self.send(text).await).await
    }

    pub(super) async fn reach_gate(&mut self) -> oneshot::Sender<()> {
        soon(self.calls.recv()).await.unwrap()
    }

    /// Waits for an event of this type after the message, and returns its payload.
    pub(super) async fn after(&self, message: &Message, wanted: &str) -> Value {
        let mut events = self.session.events(message.sequence());
        loop {
            let event = soon(events.next()).await.unwrap().unwrap();
            let mut kind = json!(event.kind);
            if kind["type"] == wanted {
                return kind["payload"].take();
            }
            assert!(!event.kind.settles().contains(message.id()), "{kind} came before any {wanted}");
        }
    }

    pub(super) async fn approval(&self, message: &Message) -> Approval {
        serde_json::from_value(self.after(message, "session.requiresAction").await["approvals"][0].take())
            .unwrap()
    }

    pub(super) async fn payloads(&self, wanted: &str) -> Vec<Value> {
        let log =
            self.session.history(0, usize::MAX).await.unwrap().into_iter().map(|event| json!(event.kind));
        log.filter(|kind| kind["type"] == wanted).map(|mut kind| kind["payload"].take()).collect()
    }

    /// The agent has its own transcript, with these words in it.
    pub(super) async fn assert_remembers(&self, words: &str) {
        let recalled = self.ask("[[recall]]").await;
        assert!(recalled.contains(words), "no {words:?} in {recalled}");
        assert_eq!(self.payloads("session.reseeded").await, [Value::Null; 0]);
    }

    /// The agents and all that they started, which work in this rig's directory. Keepers do not.
    pub(super) fn processes(&self) -> Vec<i32> {
        let pids =
            fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let dir = self.dir();
        pids.filter(|pid| fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd.starts_with(&dir)))
            .collect()
    }
}

pub(super) fn builder(
    agent: Agent,
    dir: &Path,
    model_url: &str,
) -> (Builder, mpsc::Receiver<oneshot::Sender<()>>) {
    let (arrivals, calls) = mpsc::channel(8);
    let wait = move |_: Value, _| {
        let (open, opened) = oneshot::channel();
        let _ = arrivals.try_send(open);
        async { Ok(opened.await.map(|()| "opened")?) }
    };
    let agent = mock_model::connect(agent, model_url).tool(Tool::with_schema(
        "gate",
        "Waits",
        json!({"type": "object"}),
        wait,
    ));
    fs::create_dir_all(dir.join("home")).unwrap();
    let environment = [("PATH", env::var_os("PATH").unwrap_or_default()), ("HOME", dir.join("home").into())];
    (Runtime::builder(dir.join("data")).host_environment(environment).agent("default", agent), calls)
}

pub(super) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("it did not happen in time")
}

/// For what has no event to wait on.
pub(super) async fn eventually(mut holds: impl FnMut() -> bool) {
    soon(async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

pub(super) async fn output(message: &Message) -> String {
    soon(message.reply()).await.unwrap().output
}
