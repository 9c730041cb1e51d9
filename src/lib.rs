//! Runs coding-agent CLIs as supervised, durable conversations.
//!
//! A [`Runtime`] owns a data directory and some named [`Agent`]s. A [`Session`] is one conversation, under
//! a key of your own. A [`Message`] that it accepts is on disk, runs in its turn, and gets exactly one
//! [`Outcome`], even if the agent hangs or dies, or this program does.
//!
//! ```
//! use steerage::{Agent, Runtime, Steer, testing::Script};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let dir = tempfile::tempdir()?; let data_dir = dir.path();
//! let agent = Agent::claude().instructions("You are support.");
//! # let agent = agent.played_by(Script::new());
//! let runtime = Runtime::builder(data_dir).agent("support", agent).start().await?;
//!
//! let session = runtime.session("slack:C1:171.5")?;
//! let message = session.send("Where is order 7?").id("event-41").await?;
//! if let Steer::Missed = session.steer("Sorry, order 8").await? {
//!     session.send("Sorry, order 8").await?;
//! }
//! println!("{}", message.reply().await?.output);
//! runtime.shutdown().await?;
//! # Ok(()) }
//! ```
//!
//! [`Session::events`] streams what happens, [`Tool`] gives the agent your own functions, and the
//! `testing` module stands in for the CLI or the model in your tests.
//!
//! # Features
//! `testing` and `server` are those modules, `sandbox` is that machine, and `cli` is the `steerage` binary; all are on by default.
//! `otlp` has the binary export its spans.
//!
//! # The keeper
//! Each agent runs under a keeper, which ends all of the agent's processes when the agent or this program
//! ends. The keeper is your own executable, started again and taken over before `main`. There is nothing
//! to install or to call, but the crate must be linked into an executable and not into a shared library.
//! Supervision needs unwinding, so do not set `panic = "abort"`.

// The layers, lowest first. Each imports only from those above it in this list.
mod protocol;

mod state;

mod harness;

mod store;

pub mod machine;

mod tools;

mod orchestration;

mod actors;

mod runtime;

pub mod wrapper;

#[cfg(feature = "testing")]
pub mod testing;

#[cfg(feature = "server")]
pub mod server;

#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;

/// The version of `schemars` whose `JsonSchema` a [`Tool`]'s input must derive.
pub use schemars;

pub use crate::{
    actors::{Role, SessionGauge, Tree},
    orchestration::{
        EventSummary, SESSION_WAIT_COMPLETION_EVENT_TYPES, SESSION_WAIT_DEFAULT_SECONDS,
        SESSION_WAIT_EVENT_TYPES, SESSION_WAIT_EVENTS_PER_TARGET, SESSION_WAIT_MAX_SECONDS,
        SESSION_WAIT_MAX_TARGETS, SummaryFailure, TargetChanges, Wait, WaitFor, WaitResult,
    },
    protocol::*,
    runtime::{
        Agent, Builder, Events, FileEdit, Files, Message, Outgoing, Pending, Runtime, Session, Sessions,
        Steer,
    },
    tools::{
        AuthNeeded, BridgeError, CallRecord, OutcomeUnknown, Tool, ToolBridge, ToolCall, ToolError,
        ToolOutput, ToolResult, ToolUse,
    },
};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct ReadmeCompiles;
