//! What a result means: an answer or a typed failure, and what the run cost.

use std::time::Duration;

use serde_json::Value;

use super::wire;
use crate::{
    harness::Output,
    protocol::{
        Failure, FailureCode, Timestamp, Usage,
        frame::{Answer, Frame, Reset, Run, WireId},
        settings::Settings,
        storable,
    },
};

const AUTH_REMEDY: &str = "set a valid ANTHROPIC_API_KEY, or log in with `claude auth login`";

const MIN_PARKED_MS: f64 = 2_000.0;

pub(super) struct Ledger {
    needs_structured_output: bool,
    /// The CLI's running total at its last result.
    total_cost_usd: f64,
    credential_failed: bool,
    /// When the limit that the provider last refused a request under ends.
    limited_until: Option<Timestamp>,
}

impl Ledger {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            needs_structured_output: settings.output_schema.is_some(),
            total_cost_usd: 0.0,
            credential_failed: false,
            limited_until: None,
        }
    }

    pub(super) fn note_api_error(&mut self, error: Option<Value>) {
        self.credential_failed = error.is_some_and(|error| error == "authentication_failed");
    }

    /// A request may still go through on paid overage, so this counts only if the run then fails.
    pub(super) fn note_rate_limit(
        &mut self,
        wire::RateLimitEvent { rate_limit_info: limit }: &wire::RateLimitEvent,
    ) {
        let seconds = limit.resets_at.filter(|_| limit.status == "rejected");
        self.limited_until = seconds.map(|seconds| Timestamp::from_unix_millis((seconds * 1e3) as i64));
    }

    pub(super) fn startup_failure(result: &wire::RunResult) -> Option<Frame> {
        let reason = result.startup_failure_reason.as_ref()?;
        let error = if result.errors.is_empty() { reason.clone() } else { result.errors.join("; ") };
        Some(if reason.starts_with("resume") {
            Frame::ResumeFailed(error)
        } else {
            Frame::Fatal(Failure::permanent(FailureCode::StartFailed, error))
        })
    }

    pub(super) fn close_run(
        &mut self,
        answers: Vec<WireId>,
        result: wire::RunResult,
        last_text: String,
        out: &mut Output,
    ) {
        let limit = self.limited_until.take().filter(|_| result.api_error_status == Some(429));
        out.frames.extend(limit.map(|time| Frame::RateLimited(Reset::At(time))));
        // `usage` leaves out the request that passed the budget.
        let mut usage = Usage::default();
        match &result.model_usage_since_last_result {
            Some(models) => models.values().for_each(|model| usage += tokens_of(model)),
            None => usage = tokens_of(&result.usage),
        }
        let cost_usd = self.cost_of(&result);
        out.frames.push(Frame::Finished(Run {
            answers,
            end: self.end_of(result, last_text),
            usage,
            cost_usd,
        }));
    }

    /// The running total may or may not carry over a resume, so the run's own figure is preferred.
    fn cost_of(&mut self, result: &wire::RunResult) -> Option<f64> {
        let rise = result.total_cost_usd.map(|total| {
            let before = std::mem::replace(&mut self.total_cost_usd, total);
            if total >= before { total - before } else { total }
        });
        let own = result.model_usage_since_last_result.as_ref();
        let own = own.and_then(|models| models.values().map(|model| model.cost_usd).sum::<Option<f64>>());
        own.or(rise).map(|cost| cost.clamp(0.0, 1e9).abs())
    }

    /// `subtype` says `success` even for an API error, so `terminal_reason` and `is_error` decide.
    fn end_of(&mut self, result: wire::RunResult, last_text: String) -> Result<Answer, Failure> {
        let credential_failed = std::mem::take(&mut self.credential_failed);
        let text = result.result.unwrap_or_else(|| result.errors.join("; "));
        let reason = result.terminal_reason.as_deref().unwrap_or(&result.subtype);
        let is_whole = result.stop_reason.as_deref() == Some("end_turn");
        let no_result =
            "the agent gave no result that fits output_schema; say in its instructions what to give";
        Err(match (reason, result.api_error_status) {
            ("max_turns", _) => Failure::permanent(FailureCode::MaxTurns, format!("{text}; raise max_turns")),
            // The CLI reports a spent budget even if the request that spent it gave the whole answer.
            ("budget_exhausted", _)
                if result.structured_output.is_some() || is_whole && !self.needs_structured_output =>
            {
                return Ok(Answer { output: last_text, result: result.structured_output.map(storable) });
            }
            ("budget_exhausted", _) => Failure::permanent(
                FailureCode::BudgetExhausted,
                "the session's budget_usd ran out; raise it to go on",
            ),
            _ if reason.starts_with("aborted") || reason == "hook_stopped" => {
                Failure::transient(FailureCode::AgentExited, "the agent aborted the turn")
            }
            _ if !result.is_error
                && (result.structured_output.is_some() || !self.needs_structured_output) =>
            {
                return Ok(Answer { output: text, result: result.structured_output.map(storable) });
            }
            _ if !result.is_error || result.subtype.contains("structured_output") => {
                Failure::transient(FailureCode::InvalidOutput, no_result)
            }
            (_, status) if credential_failed || is_refusal(status) => {
                Failure::permanent(FailureCode::Auth, format!("{text}; {AUTH_REMEDY}"))
            }
            (_, status) => Failure {
                code: FailureCode::Provider,
                error: if text.is_empty() { format!("the agent reported {reason}") } else { text },
                retryable: matches!(status, None | Some(408 | 409 | 429 | 500..)),
            },
        })
    }
}

/// The CLI retries a refused credential ten times. One retry is enough for it to refresh a login.
pub(super) fn retry(frame: &wire::ApiRetry, out: &mut Output) {
    let cause = frame.error.as_deref().unwrap_or("error");
    let error = frame.error_status.map_or_else(
        || "the model's API could not be reached".into(),
        |status| format!("{cause} ({status})"),
    );
    out.frames.push(if is_refusal(frame.error_status) && frame.attempt > 1 {
        let error = format!("the model's API refused the credential: {error}; {AUTH_REMEDY}");
        Frame::Fatal(Failure::permanent(FailureCode::Auth, error))
    } else if let Some(wait) = named_wait(frame) {
        Frame::RateLimited(Reset::In(wait))
    } else {
        Frame::Retry { attempt: frame.attempt, error }
    });
}

/// The wait that a 429 asked for, if it is worth giving up the process. The CLI passes on only its delay,
/// but one beyond its own backoff (half a second, doubling, with a quarter of jitter) must be the provider's.
fn named_wait(frame: &wire::ApiRetry) -> Option<Duration> {
    let own_backoff_ms = (625.0 * 2_f64.powf(f64::from(frame.attempt) - 1.0)).min(40_000.0);
    let is_named =
        frame.error_status == Some(429) && frame.retry_delay_ms > own_backoff_ms.max(MIN_PARKED_MS);
    is_named.then(|| Duration::from_millis(frame.retry_delay_ms as u64))
}

fn tokens_of(spent: &wire::Spending) -> Usage {
    let uncached = spent.input_tokens.saturating_add(spent.cache_creation_input_tokens);
    Usage {
        input_tokens: uncached.saturating_add(spent.cache_read_input_tokens),
        cached_input_tokens: spent.cache_read_input_tokens,
        output_tokens: spent.output_tokens,
    }
}

fn is_refusal(status: Option<u16>) -> bool {
    matches!(status, Some(401 | 403))
}
