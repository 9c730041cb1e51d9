//! The errors that callers see. Each names its cause and, where there is one, its remedy.

use std::path::PathBuf;

use super::{
    CallId, Failure, MAX_GOAL_BYTES, MAX_MESSAGE_BYTES, MAX_QUEUED_MESSAGES, MessageId, RequestId,
    RequestOutcome, SessionId, TurnId,
};

/// A result whose error is usually [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call was refused, or why a message got no reply.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An id breaks the rules of [`SessionId`].
    #[error("the {what} id {problem}; use 1 to 200 bytes with no control characters")]
    InvalidId {
        /// The kind of id.
        what: &'static str,
        /// The rule that it breaks.
        problem: &'static str,
    },
    /// A message has neither text nor an image.
    #[error("the message is empty; give it some text or an image")]
    EmptyMessage,
    /// A message is over [`MAX_MESSAGE_BYTES`].
    #[error(
        "the message is over the limit of {} MiB; put large input in a file in the workspace",
        MAX_MESSAGE_BYTES >> 20
    )]
    MessageTooLarge,
    /// An image or the metadata of a message cannot be used.
    #[error("the message is invalid: {0}")]
    InvalidMessage(String),
    /// [`MAX_QUEUED_MESSAGES`] are waiting already.
    #[error("the session has {MAX_QUEUED_MESSAGES} messages waiting; send again once some have run")]
    QueueFull,
    /// The id belongs to an earlier message with another body.
    #[error("message {0:?} was already accepted with another body; use a new id for a new message")]
    MessageConflict(MessageId),
    /// No agent has this name.
    #[error("there is no agent {name:?}; the agents are: {}", known.join(", "))]
    UnknownAgent {
        /// The name that was asked for.
        name: String,
        /// The names that exist.
        known: Vec<String>,
    },
    /// A new session must say which of several agents it uses.
    #[error("there are several agents and none is called \"default\"; name one of: {}", known.join(", "))]
    AgentRequired {
        /// The names that exist.
        known: Vec<String>,
    },
    /// A session keeps the agent that it was created with.
    #[error("the session belongs to agent {bound:?}, not {asked:?}; use another session id")]
    AgentMismatch {
        /// The session's agent.
        bound: String,
        /// The agent that the call named.
        asked: String,
    },
    /// No session has this id.
    #[error("there is no session {0:?}; list the sessions to find its id")]
    UnknownSession(SessionId),
    /// A wait has no targets, too many or a repeated one, or a limit out of range.
    #[error("the wait is invalid: {0}")]
    InvalidWait(&'static str),
    /// The text of a goal is blank, or over [`MAX_GOAL_BYTES`].
    #[error(
        "a goal's text must say something, in at most {MAX_GOAL_BYTES} bytes; put detail in a message or a file"
    )]
    InvalidGoal,
    /// The session has no goal, or only one that is completed.
    #[error("the session has no goal that is still open; set one first")]
    NoGoal,
    /// No approval or question has this id.
    #[error("there is no approval or question {0:?}; list the pending ones to find its id")]
    UnknownRequest(RequestId),
    /// The approval or question is no longer pending. The first answer wins.
    #[error("request {0:?} is no longer pending: it was {1}")]
    RequestSettled(RequestId, RequestOutcome),
    /// The answer is of the wrong kind for its request, or has the wrong number of parts.
    #[error("request {0:?} needs {1}")]
    InvalidAnswer(RequestId, String),
    /// No call of a tool that may defer has this id.
    #[error("there is no call {0:?} of a tool that may defer; use the id that the tool was given")]
    UnknownCall(CallId),
    /// The call does not wait for a result. The first result wins.
    #[error("call {0:?} waits for no result: it has ended, or has not run; its events say which")]
    CallSettled(CallId),
    /// Agents chose the same id for calls in several sessions.
    #[error("several sessions have a call {0:?}; complete it in its session, or with its result token")]
    AmbiguousCall(CallId),
    /// A cursor is malformed, or past the end of its log.
    #[error(
        "the cursor is malformed, or names no place in this store; use one that it gave out, or begin again"
    )]
    InvalidCursor,
    /// A file's path would leave its mount, or cannot be stored.
    #[error("the path {0}; use one like `user/notes.md`")]
    InvalidPath(&'static str),
    /// No file is stored at this path.
    #[error("there is no stored file {0:?}; list its directory to find its name")]
    UnknownFile(String),
    /// The file's ETag is not the one that the caller expected.
    #[error("the file is not as it was expected to be; read it again, and use its new ETag")]
    FileChanged,
    /// A file is over the agent's `max_file_size`, which is this.
    #[error("the file is over {0} bytes; raise the agent's max_file_size")]
    FileTooLarge(u64),
    /// The file would take its mount past the agent's `max_files` or `max_workspace_size`.
    #[error("the workspace is at its max_files or max_workspace_size; remove some files, or raise that")]
    WorkspaceFull,
    /// The session works in a directory in place, so the store has none of its files.
    #[error("the session's workspace is a directory that is used in place; use the files there")]
    NotManaged,
    /// The session has no turn with this id that has started or ended.
    #[error("the session has no turn {0:?} that has started; take a turnId from its events")]
    UnknownTurn(TurnId),
    /// The session has work, or is still syncing its files.
    #[error(
        "the session has a turn, a queued message, an unfinished child or a sync; wait for it, or cancel it"
    )]
    Busy,
    /// A fork needs an id that is free.
    #[error("session {0:?} exists already; choose another id")]
    SessionExists(SessionId),
    /// The session's machine could not do it, for this reason.
    #[error("{0}")]
    Machine(String),
    /// The message's session has been erased.
    #[error("the message has been erased along with its session")]
    Erased,
    /// The message's turn failed.
    #[error("the turn failed: {0}")]
    Failed(Failure),
    /// The message or its turn was cancelled, for this reason.
    #[error("the message was cancelled: {0}")]
    Cancelled(String),
    /// A setting cannot be used.
    #[error("{}{key}: {problem}", agent.as_ref().map(|name| format!("agents.{name}.")).unwrap_or_default())]
    Config {
        /// The agent that has the setting, unless it is the runtime's.
        agent: Option<String>,
        /// The setting's name.
        key: &'static str,
        /// What is wrong, and what to do.
        problem: String,
    },
    /// The data directory cannot be created or written.
    #[error("cannot use {} as data_dir: {cause}; choose a directory that you can write", path.display())]
    DataDir {
        /// The directory.
        path: PathBuf,
        /// What the operating system said.
        cause: String,
    },
    /// Another runtime owns the data directory.
    #[error("{} is in use by another runtime; stop that one or choose another data_dir", .0.display())]
    DataDirInUse(PathBuf),
    /// The store failed. Nothing was accepted.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The session did not answer in time, so the call may or may not take effect.
    #[error("session {0:?} did not answer in time; repeat the call, a send with the same id")]
    Unresponsive(SessionId),
    /// The runtime has been shut down.
    #[error("the runtime is shut down; what it accepted goes on at its next start")]
    ShutDown,
}

impl Error {
    /// A stable name for the kind of error, such as `agent_mismatch`.
    pub fn code(&self) -> &'static str {
        match self {
            Self::InvalidId { .. } => "invalid_id",
            Self::EmptyMessage => "empty_message",
            Self::MessageTooLarge => "message_too_large",
            Self::InvalidMessage(_) => "invalid_message",
            Self::QueueFull => "queue_full",
            Self::MessageConflict(_) => "message_conflict",
            Self::UnknownAgent { .. } => "unknown_agent",
            Self::AgentRequired { .. } => "agent_required",
            Self::AgentMismatch { .. } => "agent_mismatch",
            Self::UnknownSession(_) => "unknown_session",
            Self::InvalidWait(_) => "invalid_wait",
            Self::InvalidGoal => "invalid_goal",
            Self::NoGoal => "no_goal",
            Self::UnknownRequest(_) => "unknown_request",
            Self::RequestSettled(..) => "request_settled",
            Self::InvalidAnswer(..) => "invalid_answer",
            Self::UnknownCall(_) => "unknown_call",
            Self::CallSettled(_) => "call_settled",
            Self::AmbiguousCall(_) => "ambiguous_call",
            Self::InvalidCursor => "invalid_cursor",
            Self::InvalidPath(_) => "invalid_path",
            Self::UnknownFile(_) => "unknown_file",
            Self::FileChanged => "file_changed",
            Self::FileTooLarge(_) => "file_too_large",
            Self::WorkspaceFull => "workspace_full",
            Self::NotManaged => "not_managed",
            Self::UnknownTurn(_) => "unknown_turn",
            Self::Busy => "busy",
            Self::SessionExists(_) => "session_exists",
            Self::Machine(_) => "machine",
            Self::Erased => "erased",
            Self::Failed(_) => "turn_failed",
            Self::Cancelled(_) => "cancelled",
            Self::Config { .. } => "invalid_config",
            Self::DataDir { .. } => "data_dir_unusable",
            Self::DataDirInUse(_) => "data_dir_in_use",
            Self::Store(_) => "store",
            Self::Unresponsive(_) => "unresponsive",
            Self::ShutDown => "shut_down",
        }
    }
}

/// Why the store could not read or write.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The disk is full or failing. The store recovers when the disk does.
    #[error("the store at {place} failed: {cause}; check the disk and its free space, then try again")]
    Unavailable {
        /// Where the store is.
        place: String,
        /// What the database said.
        cause: String,
    },
    /// Stored data cannot be read. It is left as it is.
    #[error("{place} is damaged: {cause}; restore it from a backup")]
    Damaged {
        /// The store, or the part of it.
        place: String,
        /// What is wrong with it.
        cause: String,
    },
    /// A later release wrote the store.
    #[error("the store at {place} has format {found}, which this release cannot read; upgrade Steerage")]
    NewerFormat {
        /// Where the store is.
        place: String,
        /// Its format.
        found: i64,
    },
    /// Another writer changed the session.
    #[error("another writer changed session {0:?}; a store must have one owner")]
    Conflict(SessionId),
}
