//! The vocabulary that the log, the library and the binary share.
//!
//! Imports nothing else from this crate.

mod approval;
mod depth;
mod error;
mod event;
mod failure;
mod ids;
mod info;
mod message;
mod time;

pub(crate) mod frame;
pub(crate) mod launch;
pub(crate) mod ndjson;
pub(crate) mod policy;
pub(crate) mod record;
pub(crate) mod redact;
pub(crate) mod settings;
pub(crate) mod text;

pub use approval::{Approval, ApprovalOutcome, Decision};
pub(crate) use depth::storable;
pub use error::{Error, Result, StoreError};
pub use event::{Event, EventKind, Status, Usage};
pub use failure::{Failure, FailureCode};
pub use ids::{ApprovalId, CallId, MessageId, SessionId, TurnId};
pub use info::SessionInfo;
pub use message::{
    Content, Image, MAX_MESSAGE_BYTES, MAX_QUEUED_MESSAGES, MessageState, Mode, Outcome, Reply,
};
pub use settings::McpServer;
pub use time::{Deadline, DeadlineKind, Timestamp};
