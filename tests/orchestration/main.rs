//! Sessions that start, wait on and wake each other, on the fake.

#[path = "../common/mod.rs"]
mod common;

mod authority;
mod children;
mod crashes;
mod event_types;
mod goals;
mod waiting;

use serde_json::Value;
use steerage::{Agent, Children, Runtime, Session};

use self::common::{family::*, *};

fn lead() -> Agent {
    fake().children(Children::new())
}

fn child(runtime: &Runtime, key: &str) -> Session {
    runtime.session(child_id("s", key)).unwrap()
}

/// The payload of the session's first event of this type, once there is one.
async fn first(session: &Session, wanted: &str) -> Value {
    payload(&next_of(&mut session.events(0), wanted).await)
}

/// The payload of its nth event of this type, from 1.
async fn nth(session: &Session, count: usize, wanted: &str) -> Value {
    let mut events = session.events(0);
    for _ in 1..count {
        next_of(&mut events, wanted).await;
    }
    payload(&next_of(&mut events, wanted).await)
}

async fn input_kinds(session: &Session) -> Vec<Value> {
    payloads(session, "system.update.pending")
        .await
        .into_iter()
        .map(|mut input| input["kind"].take())
        .collect()
}

/// Has the agent make one call, and returns the result.
async fn result_of(session: &Session, tool: &str, input: Value) -> String {
    ask(session, &call(tool, input)).await.strip_prefix("tool result: ").unwrap().into()
}

async fn json_of(session: &Session, tool: &str, input: Value) -> Value {
    let result = result_of(session, tool, input).await;
    assert!(result.len() <= 64 << 10);
    serde_json::from_str(&result).unwrap_or_else(|_| panic!("{result}"))
}
