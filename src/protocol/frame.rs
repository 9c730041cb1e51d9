//! What a session and an agent say to each other, in no vendor's words.

use std::{path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::{
    CallId, EventKind, Failure, Image, Timestamp, Usage,
    policy::{EDIT, is_host_tool_name},
};

/// Files and directories whose contents other programs run unasked.
const RUN_BY_OTHERS: [&str; 14] = [
    ".git",
    ".gitconfig",
    ".gitmodules",
    ".envrc",
    ".bashrc",
    ".profile",
    ".zshrc",
    ".vscode",
    ".mcp.json",
    ".claude",
    ".codex",
    ".opencode",
    "opencode.json",
    "opencode.jsonc",
];

/// Names one write of a prompt. It is never used twice, even for the same message.
pub(crate) type WireId = Uuid;

/// From the host to the agent.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Command {
    /// Starts a run or steers the open one, as the agent's protocol requires. The harness answers each
    /// with `Taken` and then a `Finished` that names it, or with `Dropped`.
    Prompt { wire: WireId, parts: Vec<Part> },
    /// Stops the open run and drops every prompt that is not yet taken.
    Interrupt,
    /// Ends the open run, as gently as the agent allows, and drops no prompt. No host call is running.
    Yield,
    /// Answers a [`Permission`].
    Permit { call_id: CallId, verdict: Verdict },
    /// A JSON-RPC message from the host's tool server.
    Mcp(Value),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Part {
    Text(String),
    Image(Image),
}

/// Whether a call may run; if not, what the model is told.
pub(crate) type Verdict = Result<Grant, String>;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Grant {
    /// For a question, the answer to each part.
    pub answers: Vec<String>,
    /// For a host call that is not to run, or not to run on, what it gives the model.
    pub output: Option<String>,
}

impl Grant {
    pub(crate) fn worded_answers(&self) -> Option<String> {
        (!self.answers.is_empty())
            .then(|| format!("The answers, in order: {}", Value::from(&self.answers[..])))
    }
}

/// When a rate limit ends.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Reset {
    At(Timestamp),
    In(Duration),
}

/// From the agent to the host.
///
/// A *run* is one of the agent's own turns. A turn of ours may span several.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Frame {
    /// From the machine: the agent's `setup` command has begun, or has succeeded.
    Setup {
        is_done: bool,
    },
    /// The agent can take prompts.
    Ready,
    /// The id under which the agent keeps this conversation.
    Native(String),
    /// The agent cannot resume the conversation, for this reason, and is of no further use.
    ResumeFailed(String),
    /// The agent cannot do any turn properly, and must be stopped.
    Fatal(Failure),
    /// The process must not be given another turn, though its transcript may be resumed.
    Spoiled,
    /// The prompt is part of the open run, or opens one.
    Taken(WireId),
    /// The prompt did not run and never will.
    Dropped(WireId),
    /// The agent opened a run that no prompt asked for.
    Unprompted,
    /// More text. Only one message or thought is open at a time, so a new id ends the one before.
    Delta {
        voice: Voice,
        id: String,
        text: String,
    },
    /// The whole of a message or thought, whether or not deltas came first.
    Said {
        voice: Voice,
        id: String,
        text: String,
        partial: bool,
    },
    /// Work that has nothing to show, such as writing a tool's input.
    Progress,
    CallStarted(Call),
    CallFinished {
        call_id: CallId,
        result: CallResult,
    },
    Request(Request),
    /// The agent no longer wants an answer to its [`Permission`].
    Withdrawn(CallId),
    Retry {
        attempt: u32,
        error: String,
    },
    /// The provider takes no request before this. The open run may or may not end by itself.
    RateLimited(Reset),
    /// The ids of all background tasks that are running.
    Tasks(Vec<String>),
    Diagnostic(String),
    /// The open run ended.
    Finished(Run),
}

impl Frame {
    /// Whether the agent must have put all that it had taken to the model.
    pub(crate) fn shows_a_request_to_the_model(&self) -> bool {
        matches!(
            self,
            Self::Delta { .. }
                | Self::Said { .. }
                | Self::Progress
                | Self::CallStarted(_)
                | Self::Retry { .. }
                | Self::RateLimited(_)
        )
    }
}

/// Whether text is meant for the user or is the model's reasoning.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Voice {
    Message,
    Thought,
}

impl Voice {
    pub(crate) fn delta(self, id: String, offset: usize, delta: String) -> EventKind {
        match self {
            Self::Message => EventKind::AgentMessageDelta { id, offset, delta },
            Self::Thought => EventKind::AgentThoughtDelta { id, offset, delta },
        }
    }

    pub(crate) fn completed(self, id: String, text: String, partial: bool) -> EventKind {
        match self {
            Self::Message => EventKind::AgentMessageCompleted { id, text, partial },
            Self::Thought => EventKind::AgentThoughtCompleted { id, text, partial },
        }
    }

    /// The voice, id and text of a completed message or thought.
    pub(crate) fn of_completed(event: &EventKind) -> Option<(Self, &str, &str)> {
        match event {
            EventKind::AgentMessageCompleted { id, text, .. } => Some((Self::Message, id, text)),
            EventKind::AgentThoughtCompleted { id, text, .. } => Some((Self::Thought, id, text)),
            _ => None,
        }
    }
}

/// A tool call, under the tool's neutral name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Call {
    pub id: CallId,
    pub name: String,
    pub input: Value,
}

impl Call {
    pub(crate) fn is_for_host(&self) -> bool {
        is_host_tool_name(&self.name)
    }

    /// Whether it would do the same.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.name == other.name && self.input == other.input
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct CallResult {
    pub content: String,
    pub is_error: bool,
    pub outcome_unknown: bool,
}

impl CallResult {
    pub(crate) fn error(content: impl Into<String>) -> Self {
        Self { content: content.into(), is_error: true, outcome_unknown: false }
    }

    pub(crate) fn success(content: String) -> Self {
        Self { content, is_error: false, outcome_unknown: false }
    }

    pub(crate) fn unknown(content: impl Into<String>) -> Self {
        Self { outcome_unknown: true, ..Self::error(content) }
    }

    pub(crate) fn cut_off() -> Self {
        Self::unknown("The call was cut off. Its outcome is unknown.")
    }
}

/// Something that the agent waits for the bridge to answer.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Request {
    Permission(Permission),
    /// A JSON-RPC message for the host's tool server.
    Mcp(Value),
}

/// The agent asks whether it may run one of its own tools.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Permission {
    pub call: Call,
    /// The command line, for `shell`.
    pub command: Option<String>,
    /// The files, for `read` and `edit`. Empty if they are not known.
    pub paths: Vec<PathBuf>,
    /// The agent itself sees a risk, such as a write to `.git/config`.
    pub flagged: bool,
}

impl Permission {
    /// For an agent that does not itself say which writes are risky.
    pub(crate) fn new(call: Call, command: Option<String>, paths: Vec<PathBuf>) -> Self {
        let is_risky = |path: &PathBuf| {
            path.iter().any(|part| RUN_BY_OTHERS.iter().any(|name| part.eq_ignore_ascii_case(name)))
        };
        Self { flagged: call.name == EDIT && paths.iter().any(is_risky), call, command, paths }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Run {
    /// The prompts that this run answers.
    pub answers: Vec<WireId>,
    pub end: Result<Answer, Failure>,
    /// Of this run alone, like the cost.
    pub usage: Usage,
    pub cost_usd: Option<f64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub output: String,
    pub result: Option<Value>,
}

/// How an agent's process ended. It follows the process's last frame.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Exit {
    /// There never was a process.
    NotStarted(Failure),
    /// Nor here, since the agent's `setup` command failed, for this reason.
    SetupFailed(String),
    Ended {
        /// Such as `exit status: 1`.
        status: String,
        stderr_tail: String,
    },
}
