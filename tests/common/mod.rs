//! What the suites share: a runtime in a throwaway directory, waits on events, and the log's invariants.
#![allow(dead_code, unreachable_pub, reason = "each suite uses a part")]

pub mod family;
pub mod http;
pub mod process;
pub mod wrapper;

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    time::Duration,
};

use serde_json::{Value, json};
use steerage::{
    Agent, Approval, Builder, Error, Event, EventKind, Events, Failure, Message, Runtime, Session, Status,
    Steer, Tool, testing::Script,
};
use tempfile::TempDir;
use tokio::sync::{mpsc, oneshot};

/// Only a test that is failing waits this long.
const PATIENCE: Duration = Duration::from_secs(30);

#[track_caller]
pub fn soon<T>(future: impl IntoFuture<Output = T>) -> impl Future<Output = T> {
    let place = std::panic::Location::caller();
    async move {
        tokio::time::timeout(PATIENCE, future)
            .await
            .unwrap_or_else(|_| panic!("{place}: it did not happen in time"))
    }
}

/// For what has no event to wait on, such as the tree or the process table.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) -> impl Future<Output = ()> {
    soon(async move {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
}

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn fake() -> Agent {
    Agent::fake(Script::new())
}

/// A throwaway directory with a HOME in it.
pub struct Place(TempDir);

impl Place {
    pub fn new() -> Self {
        let place = Self(tempfile::tempdir().unwrap());
        for dir in ["home", "project"] {
            std::fs::create_dir(place.path(dir)).unwrap();
        }
        place
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) -> PathBuf {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), text).unwrap();
        self.path(name)
    }

    /// All that a test takes from its own environment is the PATH.
    pub fn environment(&self) -> Vec<(&'static str, std::ffi::OsString)> {
        vec![("PATH", std::env::var_os("PATH").unwrap_or_default()), ("HOME", self.path("home").into())]
    }

    pub fn builder(&self) -> Builder {
        Runtime::builder(self.path("data")).host_environment(self.environment())
    }

    pub async fn start(&self, agent: Agent) -> (Runtime, Session) {
        start(self.builder().agent("default", agent)).await
    }

    /// The files of the data directory that have this name.
    pub fn find(&self, is_wanted: impl Fn(&std::path::Path) -> bool) -> Vec<PathBuf> {
        let (mut left, mut found) = (vec![self.path("data")], Vec::new());
        while let Some(path) = left.pop() {
            left.extend(std::fs::read_dir(&path).into_iter().flatten().map(|entry| entry.unwrap().path()));
            found.extend((path.is_file() && is_wanted(&path)).then_some(path));
        }
        found
    }
}

pub async fn start(builder: Builder) -> (Runtime, Session) {
    let runtime = builder.start().await.unwrap();
    (runtime.clone(), runtime.session("s").unwrap())
}

pub async fn send(session: &Session, text: &str) -> Message {
    soon(session.send(text)).await.unwrap()
}

pub async fn steer(session: &Session, text: &str) -> Message {
    match soon(session.steer(text)).await.unwrap() {
        Steer::Landed(message) => message,
        Steer::Missed => panic!("the steer {text:?} missed"),
    }
}

pub async fn output(message: &Message) -> String {
    soon(message.reply()).await.unwrap().output
}

pub async fn ask(session: &Session, text: &str) -> String {
    output(&send(session, text).await).await
}

pub async fn failure(message: &Message) -> Failure {
    match soon(message.reply()).await {
        Err(Error::Failed(failure)) => failure,
        other => panic!("expected a failure, got {other:?}"),
    }
}

pub async fn cancellation(message: &Message) -> String {
    match soon(message.reply()).await {
        Err(Error::Cancelled(reason)) => reason,
        other => panic!("expected a cancellation, got {other:?}"),
    }
}

/// The directive for a tool call.
pub fn call(tool: &str, input: Value) -> String {
    format!("[[tool {tool} {input}]]")
}

pub fn shell(command: &str) -> String {
    call("shell", json!({"command": command}))
}

pub fn type_of(event: &Event) -> String {
    json!(event.kind)["type"].as_str().unwrap().to_owned()
}

pub fn payload(event: &Event) -> Value {
    json!(event.kind)["payload"].take()
}

pub async fn next_of(events: &mut Events, wanted: &str) -> Event {
    soon(async {
        loop {
            let event = events.next().await.expect("the events ended").unwrap();
            if type_of(&event) == wanted {
                return event;
            }
        }
    })
    .await
}

/// Waits for the first event of this type after the message was accepted.
pub async fn after(session: &Session, message: &Message, wanted: &str) -> Event {
    next_of(&mut session.events(message.sequence()), wanted).await
}

pub async fn approval(session: &Session, message: &Message) -> Approval {
    serde_json::from_value(
        payload(&after(session, message, "session.requiresAction").await)["approvals"][0].take(),
    )
    .unwrap()
}

pub async fn status_becomes(session: &Session, wanted: Status) {
    let info = session.info().await.unwrap().unwrap();
    let (mut events, mut status) = (session.events(info.last_sequence), json!(info.status));
    while status != json!(wanted) {
        status = payload(&next_of(&mut events, "session.status.changed").await)["status"].take();
    }
}

pub async fn asleep(runtime: &Runtime, session: &Session) {
    eventually(|| runtime.tree().supervisor(session.id()).is_none()).await;
}

/// How the note begins that an agent gets when its turn goes on.
pub const NOTE: &str = "This note is from the program that hosts you";

pub async fn log(session: &Session) -> Vec<Event> {
    let mut log: Vec<Event> = Vec::new();
    loop {
        let page =
            session.history(log.last().and_then(|event| event.sequence).unwrap_or(0), 1_000).await.unwrap();
        if page.is_empty() {
            return log;
        }
        log.extend(page);
    }
}

pub async fn payloads(session: &Session, wanted: &str) -> Vec<Value> {
    log(session).await.iter().filter(|event| type_of(event) == wanted).map(payload).collect()
}

/// Checks what must hold of the log of a session that has no work left, and returns it.
pub async fn checked_log(session: &Session) -> Vec<Event> {
    let log = log(session).await;
    let (mut open_messages, mut open_calls, mut ended_turns) =
        (HashSet::new(), HashSet::new(), HashSet::new());
    let (mut in_line, mut generations) = (Vec::new(), HashMap::new());
    for (event, sequence) in log.iter().zip(log.first().and_then(|event| event.sequence).unwrap_or(1)..) {
        assert_eq!(event.sequence, Some(sequence));
        assert!(!ended_turns.contains(&event.turn_id), "{event:?} follows the end of its turn");
        let generation = generations.entry(&event.turn_id).or_insert(event.turn_generation);
        assert!(std::mem::replace(generation, event.turn_generation) <= event.turn_generation);
        match &event.kind {
            // An input keeps no place in the queue.
            EventKind::InputPending { message_id, .. } => in_line.retain(|waiting| *waiting != message_id),
            EventKind::MessageAccepted { message_id, mode, .. } => {
                assert!(open_messages.insert(message_id));
                in_line.extend((*mode == steerage::Mode::Queue).then_some(message_id));
            }
            EventKind::TurnStarted { message_ids, .. } => {
                let place = in_line.iter().position(|id| message_ids.contains(id));
                assert!(place.is_none_or(|place| place == 0), "{event:?} is out of order");
            }
            EventKind::ToolCallStarted { call_id, .. } => assert!(open_calls.insert(call_id)),
            EventKind::ToolCallFinished { call_id, .. } => assert!(open_calls.remove(call_id)),
            EventKind::TurnCompleted { .. }
            | EventKind::TurnFailed { .. }
            | EventKind::TurnCancelled { .. }
            | EventKind::TurnSuperseded { .. } => _ = ended_turns.insert(&event.turn_id),
            _ => {}
        }
        for id in event.kind.settles() {
            assert!(open_messages.remove(id), "{id} has two outcomes");
            in_line.retain(|waiting| *waiting != id);
        }
    }
    assert!(open_messages.is_empty(), "no outcome for {open_messages:?}");
    assert!(open_calls.is_empty(), "no end for {open_calls:?}");
    log
}

/// A tool, `gate`, whose calls return only when the test lets them. It holds a turn open with no timer.
pub struct Gate(mpsc::UnboundedReceiver<oneshot::Sender<()>>);

pub const GATE: &str = "[[tool gate {}]]";

impl Gate {
    pub fn new() -> (Self, Tool) {
        let (arrivals, gate) = mpsc::unbounded_channel();
        let wait = move |_: Value, _| {
            let (open, opened) = oneshot::channel();
            let _ = arrivals.send(open);
            async { Ok(opened.await.map(|()| "opened")?) }
        };
        (Self(gate), Tool::with_schema("gate", "Waits", json!({"type": "object"}), wait))
    }

    /// Waits for a call. Sending on the result lets it return.
    pub async fn reached(&mut self) -> oneshot::Sender<()> {
        soon(self.0.recv()).await.unwrap()
    }

    pub async fn pass(&mut self) {
        self.reached().await.send(()).unwrap();
    }

    pub fn was_called(&mut self) -> bool {
        !self.0.is_empty()
    }
}
