//! The rules of a call: its budget, its checks, its approval, its run and its record.

use std::{
    any::Any,
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use super::{AuthNeeded, OutcomeUnknown, ToolCall, ToolError, ToolOutput, Toolbox, toolbox::Checked};
use crate::{
    protocol::{
        CallId, Labels, MAX_MESSAGE_BYTES, SessionId, TurnId,
        frame::{Call, CallResult, Verdict},
        policy::Ruling,
    },
    state::Input,
};

/// Where calls are recorded. Each future completes once its fact is stored.
pub(crate) trait CallLog: Send + Sync {
    /// Records the start of a call, and waits for its approval if it needs one.
    fn begin(&self, turn_id: &TurnId, call: Call, needs_approval: bool) -> BoxFuture<'static, Verdict>;

    /// Waits for a result that comes from elsewhere than the tool's function.
    fn result_of(&self, _call_id: CallId) -> BoxFuture<'static, Verdict> {
        std::future::pending().boxed()
    }

    /// Records a step of a call that nothing waits for.
    fn note(&self, _step: Input) {}

    fn end(&self, call_id: CallId, result: CallResult) -> BoxFuture<'static, ()>;
}

/// How long a call waits for the write barrier.
const BARRIER_TIMEOUT: Duration = Duration::from_secs(25);

/// Stores the agent's `hot_paths`, so that a tool sees what has just been written there.
pub(crate) type Barrier = Box<dyn Fn() -> BoxFuture<'static, crate::protocol::Result<()>> + Send + Sync>;

pub(crate) type Executor =
    Box<dyn Fn(Call) -> BoxFuture<'static, Result<ToolOutput, ToolError>> + Send + Sync>;

/// A turn for which calls are taken. A call keeps the one that was armed when it arrived.
pub(crate) struct ArmedTurn {
    pub session_id: SessionId,
    pub turn_id: TurnId,
    pub metadata: Arc<Value>,
    pub labels: Arc<Labels>,
    pub span: Span,
    pub calls_left: AtomicU32,
    /// Fires when the turn is disarmed.
    pub ended: CancellationToken,
    pub log: Arc<dyn CallLog>,
    pub barrier: Option<Barrier>,
    /// Runs each call in place of its tool's own function.
    pub executor: Option<Executor>,
}

impl ArmedTurn {
    /// One that is no session's.
    pub(super) fn apart(log: Arc<dyn CallLog>, calls: u32, ended: CancellationToken) -> Self {
        Self {
            session_id: SessionId::unchecked(""),
            turn_id: TurnId::unchecked(""),
            metadata: Arc::default(),
            labels: Arc::default(),
            span: Span::current(),
            calls_left: calls.into(),
            ended,
            log,
            barrier: None,
            executor: None,
        }
    }

    /// Takes a call to its result, or to the error that the model is told.
    pub(super) async fn call(
        &self,
        toolbox: &Toolbox,
        call: Call,
        abandoned: &CancellationToken,
    ) -> Result<ToolOutput, String> {
        self.record(call.id.clone(), self.attempt(toolbox, call), abandoned).await
    }

    /// Runs a call that has been logged and approved already, if its tool is still there and allowed.
    pub(crate) async fn run_approved(&self, toolbox: &Toolbox, call: Call) {
        let call_id = call.id.clone();
        let running = async { self.run(toolbox.vet(&call).map_err(CallResult::error)?, call).await };
        let _ = self.record(call_id, running, &CancellationToken::new()).await;
    }

    async fn record(
        &self,
        call_id: CallId,
        attempt: impl Future<Output = Result<ToolOutput, CallResult>>,
        abandoned: &CancellationToken,
    ) -> Result<ToolOutput, String> {
        let outcome = tokio::select! {
            biased;
            // Whoever disarmed the turn records what it cut off.
            () = self.ended.cancelled() => return Err(CallResult::cut_off().content),
            () = abandoned.cancelled() => Err(CallResult::cut_off()),
            outcome = attempt => outcome,
        };
        let record = outcome.as_ref().map_or_else(Clone::clone, |output| {
            let images = output.images.iter().map(|_| "[image]");
            let parts = Vec::from_iter(
                [output.text.as_str()].into_iter().filter(|text| !text.is_empty()).chain(images),
            );
            CallResult::success(parts.join("\n"))
        });
        self.log.end(call_id, record).await;
        outcome.map_err(|result| result.content)
    }

    async fn attempt(&self, toolbox: &Toolbox, call: Call) -> Result<ToolOutput, CallResult> {
        // Spent before anything is awaited, so that calls in parallel cannot overspend.
        let spent =
            self.calls_left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1));
        let vetted = match spent {
            Ok(_) => toolbox.vet(&call),
            Err(_) => Err("Tool call budget exhausted. Answer now, with what you have.".into()),
        };
        let needs_approval = vetted.as_ref().is_ok_and(|checked| checked.ruling == Ruling::Ask);
        let verdict = self.log.begin(&self.turn_id, call.clone(), needs_approval).await;
        if let Some(output) =
            verdict.as_ref().ok().and_then(|grant| grant.output.clone().or_else(|| grant.worded_answers()))
        {
            return Ok(output.into());
        }
        self.run(verdict.and(vetted).map_err(CallResult::error)?, call).await
    }

    async fn run(&self, checked: &Checked, call: Call) -> Result<ToolOutput, CallResult> {
        let cause = match &self.barrier {
            Some(barrier) => match tokio::time::timeout(BARRIER_TIMEOUT, barrier()).await {
                Ok(stored) => stored.err().map(|error| error.to_string()),
                Err(_) => Some("that took too long".into()),
            },
            None => None,
        };
        let mut outcome = self.await_result(checked, call).await;
        if let (Some(cause), Ok(ToolOutput { text, .. }) | Err(CallResult { content: text, .. })) =
            (cause, &mut outcome)
        {
            *text += &format!(
                "\n[This tool may not have seen your latest writes, which could not be stored first: {cause}]"
            );
        }
        outcome
    }

    async fn await_result(&self, checked: &Checked, call: Call) -> Result<ToolOutput, CallResult> {
        if !checked.tool.is_deferrable {
            return self.invoke(checked, call).await;
        }
        // The result may come before the function has said that it will.
        let mut result = self.log.result_of(call.id.clone());
        let verdict = tokio::select! {
            biased;
            verdict = &mut result => verdict,
            outcome = self.invoke(checked, call.clone()) => match outcome {
                Ok(ToolOutput { is_deferred: true, .. }) => {
                    self.log.note(Input::CallDeferred(call));
                    result.await
                }
                outcome => return outcome,
            },
        };
        Ok(verdict.map_err(CallResult::error)?.output.unwrap_or_default().into())
    }

    async fn invoke(
        &self,
        Checked { tool, timeout, .. }: &Checked,
        call: Call,
    ) -> Result<ToolOutput, CallResult> {
        let Call { id: call_id, name, input } = call;
        let context = ToolCall {
            id: call_id.clone(),
            session_id: self.session_id.clone(),
            turn_id: self.turn_id.clone(),
            metadata: self.metadata.clone(),
            labels: self.labels.clone(),
            timeout: *timeout,
        };
        let run = || match &self.executor {
            Some(executor) => executor(Call { id: context.id, name: name.clone(), input }),
            None => (tool.handler)(input, context),
        };
        let running = AssertUnwindSafe(async { run().await }).catch_unwind();
        match tokio::time::timeout(*timeout, running.instrument(self.span.clone())).await {
            Ok(Ok(Ok(output))) if output.is_deferred && !tool.is_deferrable => {
                Err(CallResult::unknown("The tool deferred its result, but is not declared deferrable."))
            }
            Ok(Ok(Ok(output))) => within_limit(output),
            Ok(Ok(Err(error))) => {
                if error.is::<AuthNeeded>() {
                    self.log.note(Input::AuthNeeded { call_id, name, error: error.to_string() });
                }
                Err(CallResult {
                    outcome_unknown: error.is::<OutcomeUnknown>(),
                    ..CallResult::error(error.to_string())
                })
            }
            Ok(Err(panic)) => {
                Err(CallResult::unknown(format!("The tool panicked: {}", panic_message(&*panic))))
            }
            Err(_) => {
                let limit = humantime::format_duration(*timeout);
                Err(CallResult::unknown(format!(
                    "The tool did not finish within {limit}. Its outcome is unknown."
                )))
            }
        }
    }
}

fn within_limit(output: ToolOutput) -> Result<ToolOutput, CallResult> {
    let bytes = output.text.len() + output.images.iter().map(|image| image.data.len()).sum::<usize>();
    if bytes > MAX_MESSAGE_BYTES {
        let limit = MAX_MESSAGE_BYTES >> 20;
        return Err(CallResult::error(format!(
            "The tool ran, but its result is over the limit of {limit} MiB."
        )));
    }
    Ok(output)
}

fn panic_message(panic: &(dyn Any + Send)) -> &str {
    panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(panic.downcast_ref().copied())
        .unwrap_or("no message")
}
