//! What happens in a session, as readers see it.

use std::{fmt, ops::AddAssign, ops::Not};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::{
    Actor, Approval, CallId, Content, Failure, InputKind, MessageId, Mode, Question, RequestId,
    RequestOutcome, SessionId, SyncReport, Timestamp, TurnId,
};

/// One fact from a session's log, or one live delta.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Event {
    /// Unique across sessions. Deltas have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<Uuid>,
    /// The session that it happened in.
    pub session_id: SessionId,
    /// Its place in the session's log, from 1 and with no gaps. Deltas have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sequence: Option<u64>,
    /// When it happened.
    pub occurred_at: Timestamp,
    /// The turn that it belongs to, if any.
    pub turn_id: Option<TurnId>,
    /// The attempt at that turn, from 1.
    pub turn_generation: Option<u32>,
    /// What happened. In JSON this is the members `type` and `payload`.
    #[serde(flatten)]
    pub kind: EventKind,
}

/// The type and payload of an [`Event`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", content = "payload", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum EventKind {
    /// A message is stored, and will get exactly one outcome.
    #[serde(rename = "message.accepted")]
    #[non_exhaustive]
    MessageAccepted {
        /// The message.
        message_id: MessageId,
        /// How it was sent.
        mode: Mode,
        /// Whether it is a strict steer, which shares its turn's outcome whatever that is.
        #[serde(default, skip_serializing_if = "Not::not")]
        strict: bool,
        /// Its text, images and metadata.
        #[serde(flatten)]
        content: Content,
    },
    /// A queued message will not run.
    #[serde(rename = "message.cancelled")]
    #[non_exhaustive]
    MessageCancelled {
        /// The message.
        message_id: MessageId,
        /// `withdrawn` or `cancelled`; for an input, also `read` or `superseded`.
        reason: String,
    },
    /// A turn has a slot and begins work. A turn that is stopped before that has only its ending.
    #[serde(rename = "turn.started")]
    #[non_exhaustive]
    TurnStarted {
        /// The message that opened it, and the inputs that it takes; none if the agent started it by itself.
        message_ids: Vec<MessageId>,
    },
    /// The agent took a steer.
    #[serde(rename = "turn.steered")]
    #[non_exhaustive]
    TurnSteered {
        /// The steer.
        message_id: MessageId,
    },
    /// A turn goes on as its next generation.
    #[serde(rename = "turn.continued")]
    #[non_exhaustive]
    TurnContinued {
        /// What ended the generation before.
        reason: String,
    },
    /// Every message of a turn is answered.
    #[serde(rename = "turn.completed")]
    #[non_exhaustive]
    TurnCompleted {
        /// The messages whose outcome this is.
        message_ids: Vec<MessageId>,
        /// The agent's last answer.
        output: String,
        /// The structured answer, if the agent has an `output_schema`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        result: Option<Value>,
        /// The tokens that the turn used.
        usage: Usage,
        /// What the turn cost, if the agent said.
        cost_usd: Option<f64>,
        /// `max_turns`, if the turn reached that and an active goal carries the work on.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        segment_limit: Option<String>,
        /// Whether the agent started the turn by itself and gave no answer.
        #[serde(default, skip_serializing_if = "Not::not")]
        maintenance: bool,
    },
    /// A turn ended with an error.
    #[serde(rename = "turn.failed")]
    #[non_exhaustive]
    TurnFailed {
        /// The messages whose outcome this is.
        message_ids: Vec<MessageId>,
        /// Why.
        #[serde(flatten)]
        failure: Failure,
        /// What the turn cost, as far as the agent said.
        cost_usd: Option<f64>,
    },
    /// A turn was stopped.
    #[serde(rename = "turn.cancelled")]
    #[non_exhaustive]
    TurnCancelled {
        /// The messages whose outcome this is.
        message_ids: Vec<MessageId>,
        /// `interrupted` or `cancelled`.
        reason: String,
        /// What the turn cost, as far as the agent said.
        cost_usd: Option<f64>,
    },
    /// A message in [`Mode::Interrupt`] replaced a turn.
    #[serde(rename = "turn.superseded")]
    #[non_exhaustive]
    TurnSuperseded {
        /// The messages whose outcome this is.
        message_ids: Vec<MessageId>,
        /// `superseded`.
        reason: String,
        /// What the turn cost, as far as the agent said.
        cost_usd: Option<f64>,
    },
    /// More of an agent's message. Live only.
    #[serde(rename = "agent.message.delta")]
    #[non_exhaustive]
    AgentMessageDelta {
        /// The agent's message.
        id: String,
        /// How many UTF-8 bytes of it come before this delta.
        offset: usize,
        /// The new text.
        delta: String,
    },
    /// An agent's message ended.
    #[serde(rename = "agent.message.completed")]
    #[non_exhaustive]
    AgentMessageCompleted {
        /// The agent's message.
        id: String,
        /// All of its text.
        text: String,
        /// Whether it was cut short.
        #[serde(default, skip_serializing_if = "Not::not")]
        partial: bool,
    },
    /// More of an agent's reasoning. Live only.
    #[serde(rename = "agent.thought.delta")]
    #[non_exhaustive]
    AgentThoughtDelta {
        /// The thought.
        id: String,
        /// How many UTF-8 bytes of it come before this delta.
        offset: usize,
        /// The new text.
        delta: String,
    },
    /// A piece of an agent's reasoning ended.
    #[serde(rename = "agent.thought.completed")]
    #[non_exhaustive]
    AgentThoughtCompleted {
        /// The thought.
        id: String,
        /// All of its text.
        text: String,
        /// Whether it was cut short.
        #[serde(default, skip_serializing_if = "Not::not")]
        partial: bool,
    },
    /// The agent asked for a tool, built in or the host's. A host tool runs only after this is stored.
    #[serde(rename = "tool.call.started")]
    #[non_exhaustive]
    ToolCallStarted {
        /// The call.
        call_id: CallId,
        /// `shell`, `read`, `edit`, `web`, a host tool's name, or `mcp__SERVER__TOOL`.
        name: String,
        /// The input, as the agent gave it.
        input: Value,
    },
    /// A tool call ended, whether or not it ran.
    #[serde(rename = "tool.call.finished")]
    #[non_exhaustive]
    ToolCallFinished {
        /// The call.
        call_id: CallId,
        /// Whether it failed or was refused.
        is_error: bool,
        /// The text of its result.
        content: String,
        /// Whether it was cut off, so that its side effect may or may not have happened.
        #[serde(default, skip_serializing_if = "Not::not")]
        outcome_unknown: bool,
    },
    /// A host tool has taken a call, and will give its result later. The call stays open, through restarts too.
    #[serde(rename = "tool.call.deferred")]
    #[non_exhaustive]
    ToolCallDeferred {
        /// The call.
        call_id: CallId,
        /// When it ends with an unknown outcome, if no result has come.
        expires_at: Timestamp,
    },
    /// The service behind a host tool refused the host's credential.
    #[serde(rename = "tool.auth_needed")]
    #[non_exhaustive]
    ToolAuthNeeded {
        /// The call that was refused.
        call_id: CallId,
        /// The tool.
        name: String,
        /// What the service said.
        error: String,
    },
    /// Tool calls wait for approval.
    #[serde(rename = "session.requiresAction")]
    #[non_exhaustive]
    ApprovalRequested {
        /// The new requests.
        approvals: Vec<Approval>,
    },
    /// The agent asks a person something.
    #[serde(rename = "session.humanInput.requested")]
    #[non_exhaustive]
    QuestionAsked {
        /// The question.
        request: Question,
    },
    /// An approval or a question is no longer pending.
    #[serde(rename = "request.settled")]
    #[non_exhaustive]
    RequestSettled {
        /// The approval or question.
        request_id: RequestId,
        /// How it ended.
        outcome: RequestOutcome,
        /// Who decided, if they said.
        by: Option<String>,
        /// Why, if they said.
        reason: Option<String>,
        /// The answers to a question.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        answers: Vec<String>,
    },
    /// The provider's rate limit names a time, and the turn parks until then.
    #[serde(rename = "turn.capacity_waiting")]
    #[non_exhaustive]
    CapacityWaiting {
        /// `provider_capacity`.
        recovery: String,
        /// True: the turn goes on by itself.
        retryable: bool,
        /// When it does.
        earliest_reset_at: Timestamp,
    },
    /// The session keeps its work but runs none, or has had it cancelled.
    #[serde(rename = "session.control.paused")]
    #[non_exhaustive]
    Paused {
        /// Who did it.
        actor: Actor,
        /// Why, and what would end it.
        reason: String,
        /// Whether the work was cancelled instead. Nothing needs resuming then.
        #[serde(default, skip_serializing_if = "Not::not")]
        terminal: bool,
    },
    /// A pause has ended.
    #[serde(rename = "session.control.resumed")]
    #[non_exhaustive]
    Resumed {
        /// The `actor` of the pause.
        actor: Actor,
    },
    /// A message that no person typed waits for the session's next turn.
    #[serde(rename = "system.update.pending")]
    #[non_exhaustive]
    InputPending {
        /// The message, which has just been accepted.
        message_id: MessageId,
        /// What it is.
        kind: InputKind,
        /// The session that it comes from.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        source: Option<SessionId>,
    },
    /// The turn parks in `wait_for_input`.
    #[serde(rename = "session.wait.started")]
    #[non_exhaustive]
    WaitStarted {
        /// Who did it.
        actor: Actor,
        /// What it waits for.
        reason: String,
        /// The turn.
        wait_turn_id: TurnId,
    },
    /// A `wait_for_input` has ended.
    #[serde(rename = "session.wait.finished")]
    #[non_exhaustive]
    WaitFinished {
        /// `input`, `steer`, `timeout`, `message` or `cancelled`.
        outcome: String,
    },
    /// The model's credential is missing or was refused.
    #[serde(rename = "credential.auth_needed")]
    #[non_exhaustive]
    CredentialAuthNeeded {
        /// The cause, and the remedy.
        error: String,
    },
    /// The agent's `setup` command failed.
    #[serde(rename = "rig.setup.failed")]
    #[non_exhaustive]
    SetupFailed {
        /// How it ended, and the end of its output.
        error: String,
    },
    /// The session has a new goal.
    #[serde(rename = "goal.set")]
    #[non_exhaustive]
    GoalSet {
        /// The goal.
        goal_id: String,
        /// What is to be achieved.
        text: String,
        /// Who did it.
        actor: Actor,
    },
    /// The goal's text has changed.
    #[serde(rename = "goal.updated")]
    #[non_exhaustive]
    GoalUpdated {
        /// The goal.
        goal_id: String,
        /// The new text.
        text: String,
        /// Who did it.
        actor: Actor,
    },
    /// The agent noted progress.
    #[serde(rename = "goal.progress")]
    #[non_exhaustive]
    GoalProgress {
        /// The goal.
        goal_id: String,
        /// The note.
        progress_note: String,
    },
    /// The agent's change to a goal that the host set awaits approval.
    #[serde(rename = "goal.rewrite.proposed")]
    #[non_exhaustive]
    GoalRewriteProposed {
        /// The approval.
        proposal_id: RequestId,
        /// Why the agent wants it.
        rationale: String,
    },
    /// That change was denied.
    #[serde(rename = "goal.rewrite.rejected")]
    #[non_exhaustive]
    GoalRewriteRejected {
        /// The approval.
        proposal_id: RequestId,
        /// Why.
        rationale: String,
    },
    /// The agent says that the goal is met. Its final answer is still to come.
    #[serde(rename = "goal.completed")]
    #[non_exhaustive]
    GoalCompleted {
        /// The goal.
        goal_id: String,
        /// What shows it.
        evidence: String,
    },
    /// The goal causes no more turns.
    #[serde(rename = "goal.paused")]
    #[non_exhaustive]
    GoalPaused {
        /// The goal.
        goal_id: String,
        /// Who did it.
        actor: Actor,
        /// `requested`, `max_continuations`, `budget`, `turn_failed` or `cancelled`.
        reason: String,
        /// The agent's own words.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        rationale: Option<String>,
    },
    /// The goal is active again.
    #[serde(rename = "goal.resumed")]
    #[non_exhaustive]
    GoalResumed {
        /// The goal.
        goal_id: String,
    },
    /// The session no longer has a goal.
    #[serde(rename = "goal.cleared")]
    #[non_exhaustive]
    GoalCleared {
        /// The goal.
        goal_id: String,
    },
    /// An automatic turn is queued for the goal.
    #[serde(rename = "goal.continuation")]
    #[non_exhaustive]
    GoalContinuation {
        /// The goal.
        goal_id: String,
        /// The goal's text.
        text: String,
        /// Which one this is, from 1.
        auto_continuation: u32,
    },
    /// The session's overrides, labels or budget changed.
    #[serde(rename = "session.configured")]
    #[non_exhaustive]
    Configured {
        /// The names of the settings. Their values are not logged.
        changed: Vec<String>,
    },
    /// A background task has ended.
    #[serde(rename = "session.command.finished")]
    #[non_exhaustive]
    CommandFinished {
        /// The agent's id for it.
        command_id: String,
        /// Whether it was ended along with the agent's process.
        #[serde(default, skip_serializing_if = "Not::not")]
        lost: bool,
    },
    /// The session's status changed.
    #[serde(rename = "session.status.changed")]
    #[non_exhaustive]
    StatusChanged {
        /// The new status.
        status: Status,
    },
    /// The agent's own transcript is gone or was discarded, so it is given the conversation from the log.
    #[serde(rename = "session.reseeded")]
    #[non_exhaustive]
    SessionReseeded {
        /// Why.
        reason: String,
    },
    /// The conversation and the files have gone back to before a turn.
    #[serde(rename = "session.rewound")]
    #[non_exhaustive]
    SessionRewound {
        /// That turn.
        before_turn_id: TurnId,
        /// The agent no longer knows the events from this sequence up to this one.
        from_sequence: u64,
        /// Paths that were never stored, and so stay on the disk as they are.
        unstored: Vec<String>,
    },
    /// The session begins as a copy of another.
    #[serde(rename = "session.forked")]
    #[non_exhaustive]
    SessionForked {
        /// That session.
        source: SessionId,
        /// The first of its turns that the copy lacks, if any.
        before_turn_id: Option<TurnId>,
        /// The conversation so far, in brief, for a re-seed. Its form may change.
        recap: Vec<String>,
    },
    /// Files have been stored from the machine's disk, or could not be.
    #[serde(rename = "workspace.synced")]
    #[non_exhaustive]
    WorkspaceSynced {
        /// What was found.
        #[serde(flatten)]
        report: SyncReport,
    },
    /// A caller has written or removed a stored file.
    #[serde(rename = "workspace.edited")]
    #[non_exhaustive]
    WorkspaceEdited {
        /// Like `user/notes.md`.
        path: String,
        /// Whether it was removed.
        deleted: bool,
    },
    /// The machine's disk was lost, and is made again from the store.
    #[serde(rename = "workspace.reset")]
    #[non_exhaustive]
    WorkspaceReset {
        /// The turn whose edits since its last sync are gone, if one had begun.
        lost_turn_id: Option<TurnId>,
    },
    /// The agent is trying a request to the model again. Rate-limited.
    #[serde(rename = "agent.retry")]
    #[non_exhaustive]
    AgentRetry {
        /// Which retry this is, from 1.
        attempt: u32,
        /// What went wrong with the request before.
        error: String,
    },
    /// The agent printed something that is no part of its protocol. Rate-limited, and never fatal.
    #[serde(rename = "agent.diagnostic")]
    #[non_exhaustive]
    AgentDiagnostic {
        /// What it printed, in brief.
        text: String,
    },
}

impl EventKind {
    /// Its `type`, such as `turn.completed`.
    pub fn name(&self) -> String {
        // Serde writes the type first, and stops once this is full.
        let mut start = [0; 48];
        let _ = serde_json::to_writer(&mut start[..], self);
        String::from_utf8_lossy(start.split(|byte| *byte == b'"').nth(3).unwrap_or_default()).into()
    }

    /// The messages whose outcome this event is. Each accepted message is named by exactly one event.
    pub fn settles(&self) -> &[MessageId] {
        match self {
            Self::MessageCancelled { message_id, .. } => std::slice::from_ref(message_id),
            Self::TurnCompleted { message_ids, .. }
            | Self::TurnFailed { message_ids, .. }
            | Self::TurnCancelled { message_ids, .. }
            | Self::TurnSuperseded { message_ids, .. } => message_ids,
            _ => &[],
        }
    }

    /// If this ends a turn: how, in a word, and what the turn cost.
    pub(crate) fn turn_ending(&self) -> Option<(&'static str, Option<f64>)> {
        match self {
            Self::TurnCompleted { cost_usd, .. } => Some(("completed", *cost_usd)),
            Self::TurnFailed { cost_usd, .. } => Some(("failed", *cost_usd)),
            Self::TurnCancelled { cost_usd, .. } => Some(("cancelled", *cost_usd)),
            Self::TurnSuperseded { cost_usd, .. } => Some(("superseded", *cost_usd)),
            _ => None,
        }
    }

    pub(crate) fn capacity_waiting(earliest_reset_at: Timestamp) -> Self {
        Self::CapacityWaiting { recovery: "provider_capacity".into(), retryable: true, earliest_reset_at }
    }

    /// The body of an accepted message.
    pub(crate) fn content(&self) -> Option<&Content> {
        if let Self::MessageAccepted { content, .. } = self { Some(content) } else { None }
    }

    /// About how many bytes the payload holds.
    pub(crate) fn weight(&self) -> usize {
        fn json(value: &Value) -> usize {
            size_of::<Value>()
                + match value {
                    Value::String(text) => text.len(),
                    Value::Array(items) => items.iter().map(json).sum(),
                    Value::Object(members) => {
                        members.iter().map(|(key, member)| key.len() + json(member)).sum()
                    }
                    _ => 0,
                }
        }
        match self {
            Self::MessageAccepted { content: Content { text, images, metadata, .. }, .. } => {
                text.len() + json(metadata) + images.iter().map(|image| image.data.len()).sum::<usize>()
            }
            Self::TurnCompleted { output, result, .. } => output.len() + result.as_ref().map_or(0, json),
            Self::ToolCallStarted { input, .. } => json(input),
            Self::SessionForked { recap: texts, .. }
            | Self::WorkspaceSynced { report: SyncReport { changed: texts, .. } } => {
                texts.iter().map(String::len).sum()
            }
            Self::ApprovalRequested { approvals } => {
                approvals.iter().map(|approval| json(&approval.input)).sum()
            }
            Self::AgentMessageCompleted { text, .. }
            | Self::AgentThoughtCompleted { text, .. }
            | Self::ToolCallFinished { content: text, .. } => text.len(),
            _ => 0,
        }
    }
}

/// What a session is doing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// It has no work.
    #[default]
    Idle,
    /// It waits for a slot, or to try again after a failed start.
    Queued,
    /// A turn is at work.
    Running,
    /// It waits for an approval or an answer.
    RequiresAction,
    /// It waits for a deferred call's result, for input, or for the provider's rate limit to pass.
    Waiting,
    /// It keeps its work but runs none: it was paused, its budget is spent, or its agent is gone.
    Paused,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Counts of tokens.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Usage {
    /// All that the model read, cached or not.
    pub input_tokens: u64,
    /// The part of the input that came from the provider's cache.
    pub cached_input_tokens: u64,
    /// All that the model wrote.
    pub output_tokens: u64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.cached_input_tokens = self.cached_input_tokens.saturating_add(more.cached_input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
    }
}
