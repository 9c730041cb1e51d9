//! What Codex's runs use, the limits on that, and what their errors mean.

use serde_json::Value;

use crate::{
    harness::rpc::text,
    protocol::{Failure, FailureCode, Prices, Timestamp, Usage, settings::Settings},
};

pub(super) struct Meter {
    prices: Option<Prices>,
    budget_left: Option<f64>,
    max_requests: Option<u32>,
    /// The thread's running total, as last reported.
    total: Option<Usage>,
    /// Of the open run.
    used: Usage,
    requests: u32,
    /// When the subscription's limits that are used up end.
    pub limited_until: Option<Timestamp>,
}

impl Meter {
    pub(super) fn new(settings: &Settings, budget_left: Option<f64>) -> Self {
        let (prices, max_requests) = (settings.prices, settings.max_turns);
        Self {
            prices,
            budget_left,
            max_requests,
            total: None,
            used: Usage::default(),
            requests: 0,
            limited_until: None,
        }
    }

    /// Takes a report. One may be repeated, and a resumed thread replays that of an earlier run.
    pub(super) fn report(&mut self, report: &Value, is_of_open_run: bool) {
        let (total, last) = (usage(&report["total"]), usage(&report["last"]));
        let since = |before: Usage| Usage {
            input_tokens: total.input_tokens.saturating_sub(before.input_tokens),
            cached_input_tokens: total.cached_input_tokens.saturating_sub(before.cached_input_tokens),
            output_tokens: total.output_tokens.saturating_sub(before.output_tokens),
        };
        let more = self.total.replace(total).map_or(last, since);
        if is_of_open_run && more != Usage::default() {
            self.used += more;
            self.requests += 1;
        }
    }

    pub(super) fn note_limits(&mut self, limits: &Value) {
        let spent = [&limits["primary"], &limits["secondary"]]
            .into_iter()
            .filter(|it| it["usedPercent"].as_f64() >= Some(100.0));
        let seconds = spent.filter_map(|window| window["resetsAt"].as_i64()).max();
        self.limited_until =
            seconds.map(|seconds| Timestamp::from_unix_millis(seconds.saturating_mul(1_000)));
    }

    /// Why the open run may make no further request.
    pub(super) fn limit_reached(&self) -> Option<Failure> {
        if self.budget_left.zip(self.cost_usd()).is_some_and(|(left, cost)| cost >= left) {
            return Some(Failure::permanent(
                FailureCode::BudgetExhausted,
                "the session has spent its budget_usd; raise it",
            ));
        }
        let limit = self.max_requests.filter(|limit| self.requests >= *limit)?;
        Some(Failure::permanent(FailureCode::MaxTurns, format!("the agent reached max_turns ({limit})")))
    }

    pub(super) fn end_run(&mut self) -> (Usage, Option<f64>) {
        let cost_usd = self.cost_usd();
        (self.budget_left, self.requests) = (self.budget_left.map(|left| left - cost_usd.unwrap_or(0.0)), 0);
        (std::mem::take(&mut self.used), cost_usd)
    }

    fn cost_usd(&self) -> Option<f64> {
        self.prices.map(|prices| prices.cost_usd(self.used))
    }
}

fn usage(counts: &Value) -> Usage {
    let [input_tokens, cached_input_tokens, output_tokens] =
        ["inputTokens", "cachedInputTokens", "outputTokens"].map(|name| counts[name].as_u64().unwrap_or(0));
    Usage { input_tokens, cached_input_tokens, output_tokens }
}

pub(super) fn failure(error: &Value) -> Failure {
    let words = error["additionalDetails"].as_str().unwrap_or(text(&error["message"]));
    // It is a word, or an object whose one member holds the status.
    let kind = &error["codexErrorInfo"];
    let status = kind.as_object().and_then(|kind| kind.values().next()?["httpStatusCode"].as_u64());
    match (text(kind), status) {
        ("unauthorized", _) | (_, Some(401 | 403)) => Failure::permanent(
            FailureCode::Auth,
            format!("{words}; check OPENAI_API_KEY, or run `codex login`"),
        ),
        ("other", _) if words.contains("invalid_request") => Failure::permanent(FailureCode::Provider, words),
        (
            "usageLimitExceeded" | "rateLimitExceeded" | "serverOverloaded" | "internalServerError" | "other",
            _,
        )
        | ("", None | Some(408 | 409 | 429 | 500..)) => Failure::transient(FailureCode::Provider, words),
        _ => Failure::permanent(FailureCode::Provider, words),
    }
}
