//! The vocabulary that the log, the library and the binary share.
//!
//! Imports nothing else from this crate.

mod cursor;
mod depth;
mod error;
mod event;
mod failure;
mod finding;
mod goal;
mod ids;
mod info;
mod message;
mod overrides;
mod request;
mod secrets;
mod spend;
mod time;

pub(crate) mod content;
pub(crate) mod family;
pub(crate) mod files;
pub(crate) mod frame;
pub(crate) mod launch;
pub(crate) mod ndjson;
pub(crate) mod policy;
pub(crate) mod record;
pub(crate) mod redact;
pub(crate) mod schema;
pub(crate) mod settings;
pub(crate) mod text;

pub mod wire;

pub use cursor::{Cursor, Entry, History};
pub(crate) use depth::storable;
pub use error::{Error, Result, StoreError};
pub use event::{Event, EventKind, Status, Usage};
pub use failure::{Failure, FailureCode};
pub use family::{Actor, Children, InputKind};
pub use files::{Conflict, Diff, FileDiff, FileInfo, FileKind, Rewound, Skipped, SyncReport};
pub use finding::{Finding, Health};
pub(crate) use goal::GoalChange;
pub use goal::{Goal, GoalStatus, MAX_GOAL_BYTES};
pub use ids::{CallId, MessageId, RequestId, SessionId, TurnId};
pub use info::{MessageInfo, SessionInfo};
pub(crate) use message::Unmasked;
pub use message::{
    Content, Image, MAX_MESSAGE_BYTES, MAX_QUEUED_MESSAGES, MessageState, Mode, Outcome, Reply,
};
pub(crate) use overrides::check_labels;
pub use overrides::{Amendment, Labels, Overrides};
pub(crate) use request::is_question;
pub use request::{Approval, Choice, Decision, Inquiry, Question, RequestOutcome};
pub(crate) use secrets::secrets;
pub use settings::{McpServer, ModelApi, Prices};
pub(crate) use spend::add_cost;
pub use spend::{Day, GroupBy, Spend, SpendGroup, SpendReport};
pub use time::{Deadline, DeadlineKind, Timestamp};
