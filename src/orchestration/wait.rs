//! The wait. The log is its only authority: a wake is a hint, and is always followed by a read.

use std::{sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{
    WaitResult,
    envelope::{self, Found},
};
use crate::{
    protocol::{Error, Event, EventKind, Result, SessionId, family::OwnInput},
    store::Selection,
};

/// The most sessions that one wait may watch.
pub const SESSION_WAIT_MAX_TARGETS: usize = 16;
/// The longest wait. MCP clients give up on a call at 60 seconds.
pub const SESSION_WAIT_MAX_SECONDS: u64 = 50;
/// How long a wait lasts if it does not say.
pub const SESSION_WAIT_DEFAULT_SECONDS: u64 = 45;
/// The most events that one wait gives for a target.
pub const SESSION_WAIT_EVENTS_PER_TARGET: usize = 20;
/// The types that end a wait for [`WaitFor::Change`].
pub const SESSION_WAIT_EVENT_TYPES: [&str; 28] = [
    "turn.started",
    "turn.completed",
    "turn.failed",
    "turn.cancelled",
    "turn.superseded",
    "turn.capacity_waiting",
    "agent.message.completed",
    "session.status.changed",
    "session.requiresAction",
    "session.humanInput.requested",
    "session.control.paused",
    "session.control.resumed",
    "session.wait.started",
    "session.wait.finished",
    "tool.auth_needed",
    "session.command.finished",
    "credential.auth_needed",
    "rig.setup.failed",
    "goal.set",
    "goal.updated",
    "goal.progress",
    "goal.rewrite.proposed",
    "goal.rewrite.rejected",
    "goal.completed",
    "goal.paused",
    "goal.resumed",
    "goal.cleared",
    "goal.continuation",
];
/// The types that end a wait for [`WaitFor::Completion`].
pub const SESSION_WAIT_COMPLETION_EVENT_TYPES: [&str; 12] = [
    "turn.completed",
    "turn.failed",
    "turn.cancelled",
    "turn.superseded",
    "turn.capacity_waiting",
    "session.requiresAction",
    "session.humanInput.requested",
    "session.control.paused",
    "tool.auth_needed",
    "credential.auth_needed",
    "rig.setup.failed",
    "goal.paused",
];

pub(super) const RULES: &str = "give 1 to 16 different targets, each with an afterSequence of 0 or more, where 0 reads from the \
                                start, and a maxWaitSeconds of 1 to 50; to wait longer, call again";
const MAX_READ_BYTES: usize = 256 << 10;
const POLL: Duration = Duration::from_secs(1);

/// Which sessions to wait on, from where in their logs, and for how long.
///
/// ```
/// # async fn follow(runtime: steerage::Runtime, message: steerage::Message) -> steerage::Result<()> {
/// use steerage::{Wait, WaitFor};
///
/// let wait = Wait::new().target("worker", message.sequence()).wait_for(WaitFor::Completion);
/// for target in runtime.wait(&wait).await?.changed {
///     println!("{:?}; go on from {}", target.events[0].text, target.latest_sequence);
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(description = "Which sessions to wait on, from where in their logs, and for how long.")]
#[must_use]
pub struct Wait {
    /// The sessions, each once.
    #[schemars(length(min = 1, max = SESSION_WAIT_MAX_TARGETS))]
    targets: Vec<Target>,
    /// How long to wait if nothing happens.
    #[serde(default = "default_seconds")]
    #[schemars(range(min = 1, max = SESSION_WAIT_MAX_SECONDS))]
    max_wait_seconds: u64,
    /// `change` for any step of the work; `completion` for its outcome, or for what blocks it.
    #[serde(default)]
    wait_for: WaitFor,
    /// Whether an input for the caller's own session ends the wait too.
    #[serde(default = "yes")]
    include_own_pending_updates: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(inline)]
struct Target {
    session_id: SessionId,
    /// Only later events count. Pass the `sequence` of your message, or the last wait's `latestSequence`.
    after_sequence: u64,
}

/// What ends a [`Wait`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
#[non_exhaustive]
pub enum WaitFor {
    /// Any step of the work.
    #[default]
    Change,
    /// A turn's outcome, or something that blocks the work.
    Completion,
}

fn default_seconds() -> u64 {
    SESSION_WAIT_DEFAULT_SECONDS
}

fn yes() -> bool {
    true
}

impl Default for Wait {
    fn default() -> Self {
        Self {
            targets: Vec::new(),
            max_wait_seconds: default_seconds(),
            wait_for: WaitFor::Change,
            include_own_pending_updates: true,
        }
    }
}

impl Wait {
    /// A wait of 45 seconds for any change. It needs at least one target.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a session, in which only the events after this sequence count.
    pub fn target(mut self, session: impl AsRef<str>, after_sequence: u64) -> Self {
        self.targets.push(Target { session_id: SessionId::unchecked(session.as_ref()), after_sequence });
        self
    }

    /// From 1 to 50.
    pub fn max_wait_seconds(self, max_wait_seconds: u64) -> Self {
        Self { max_wait_seconds, ..self }
    }

    /// Says what ends it.
    pub fn wait_for(self, wait_for: WaitFor) -> Self {
        Self { wait_for, ..self }
    }

    fn check(&self) -> Result<()> {
        let is_first = |(nth, it): (usize, &Target)| {
            self.targets[..nth].iter().all(|earlier| earlier.session_id != it.session_id)
        };
        let is_valid = (1..=SESSION_WAIT_MAX_TARGETS).contains(&self.targets.len())
            && (1..=SESSION_WAIT_MAX_SECONDS).contains(&self.max_wait_seconds)
            && self.targets.iter().enumerate().all(is_first);
        is_valid.then_some(()).ok_or(Error::InvalidWait(RULES))?;
        self.targets.iter().try_for_each(|target| target.session_id.as_str().parse::<SessionId>().map(drop))
    }
}

impl WaitFor {
    fn types(self) -> &'static [&'static str] {
        match self {
            Self::Change => &SESSION_WAIT_EVENT_TYPES,
            Self::Completion => &SESSION_WAIT_COMPLETION_EVENT_TYPES,
        }
    }

    /// A turn that ends only a part of the work must not release a parent.
    fn accepts(self, event: &Event) -> bool {
        use EventKind::TurnCompleted;
        self == Self::Change
            || !matches!(
                event.kind,
                TurnCompleted { segment_limit: Some(_), .. } | TurnCompleted { maintenance: true, .. }
            )
    }
}

/// All that a wait needs.
pub(super) trait Source: Sync {
    /// If so, the wait also looks every second.
    const MAY_LOSE_WAKES: bool;

    fn authorize(&self, session: &SessionId) -> impl Future<Output = Result<()>> + Send;

    /// Has the bell rung when the session's log grows, until the result is dropped. `None` if that fails.
    fn subscribe(&self, session: &SessionId, bell: &Arc<Notify>) -> Option<impl Send + use<Self>>;

    fn read(
        &self,
        session: &SessionId,
        after: u64,
        types: &'static [&'static str],
        limit: usize,
    ) -> impl Future<Output = Result<Selection>> + Send;

    fn own_inputs(&self) -> impl Future<Output = Result<Vec<OwnInput>>> + Send;
}

pub(super) struct Waited {
    pub result: WaitResult,
    /// The sequence of the newest own input that it reports.
    pub inputs_seen: u64,
    /// The outcomes that it gives whole.
    pub read: Vec<(SessionId, u64)>,
}

pub(super) async fn wait<S: Source>(
    source: &S,
    request: &Wait,
    own: Option<&SessionId>,
    abort: &CancellationToken,
) -> Result<Waited> {
    request.check()?;
    let (began, bell) = (Instant::now(), Arc::new(Notify::new()));
    let deadline = began + Duration::from_secs(request.max_wait_seconds);
    let mut sessions = Vec::from_iter(request.targets.iter().map(|target| &target.session_id));
    for session in &sessions {
        source.authorize(session).await?;
    }
    let own = own.filter(|_| request.include_own_pending_updates);
    sessions.extend(own.filter(|own| !sessions.contains(own)));
    // Before the first read, so that nothing falls between the two.
    let subscriptions = Vec::from_iter(sessions.iter().map(|session| source.subscribe(session, &bell)));
    let live_fanout = subscriptions.iter().all(Option::is_some);

    let watch = async {
        let mut cursors = Vec::from_iter(request.targets.iter().map(|target| target.after_sequence));
        let mut has_slept = false;
        loop {
            let is_last = Instant::now() >= deadline;
            // First, so that a child's notice is never seen without the outcome that it tells of.
            let inputs = if own.is_some() { source.own_inputs().await? } else { Vec::new() };
            let mut changed = Vec::new();
            for (target, cursor) in request.targets.iter().zip(&mut cursors) {
                changed.extend(read(source, target, cursor, request.wait_for).await?);
            }
            let has_news =
                !changed.is_empty() || inputs.iter().any(|input| input.is_fresh && input.kind.wakes());
            if has_news || is_last {
                for found in changed.iter().filter(|_| has_slept) {
                    source.authorize(&found.session_id).await?;
                }
                return Ok::<_, Error>((changed, inputs, !has_news));
            }
            let is_unsure = S::MAY_LOSE_WAKES || !live_fanout;
            let until = if is_unsure { deadline.min(Instant::now() + POLL) } else { deadline };
            let _ = timeout_at(until, bell.notified()).await;
            has_slept = true;
        }
    };
    let seen = abort.run_until_cancelled(watch).await.transpose()?;
    let aborted = seen.is_none();
    let (changed, inputs, timed_out) = seen.unwrap_or_default();
    let waited_ms = began.elapsed().as_millis().try_into().unwrap_or(u64::MAX);
    let frame = WaitResult { waited_ms, timed_out, aborted, live_fanout, ..WaitResult::of_inputs(&inputs) };
    let result = envelope::bound(frame, &changed, envelope::MAX_BYTES);
    let inputs_seen = inputs.iter().map(|input| input.sequence).max().unwrap_or(0);
    Ok(Waited { read: result.whole_outcomes(), result, inputs_seen })
}

/// `cursor` moves past what does not match, so that the next read need not pass it again.
async fn read(
    source: &impl Source,
    target: &Target,
    cursor: &mut u64,
    wait_for: WaitFor,
) -> Result<Option<Found>> {
    let (mut events, mut bytes) = (Vec::new(), 0);
    let has_more = 'pages: loop {
        let page = source
            .read(&target.session_id, *cursor, wait_for.types(), SESSION_WAIT_EVENTS_PER_TARGET + 1)
            .await?;
        for event in page.events.into_iter().filter(|event| wait_for.accepts(event)) {
            bytes += event.kind.weight();
            if events.len() >= SESSION_WAIT_EVENTS_PER_TARGET || bytes > MAX_READ_BYTES && !events.is_empty()
            {
                break 'pages true;
            }
            events.push(event);
        }
        *cursor = page.through;
        if !page.has_more {
            break false;
        }
    };
    let (session_id, after_sequence) = (target.session_id.clone(), target.after_sequence);
    Ok((!events.is_empty()).then_some(Found { session_id, after_sequence, events, has_more }))
}
