//! What a runtime counts for Prometheus. No label is a session's, so the series do not grow with use.

use std::{sync::atomic::AtomicU64, time::Duration};

use prometheus_client::{
    encoding::text::{encode_eof, encode_registry},
    metrics::{
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use super::{Hub, Role};
use crate::{
    protocol::{EventKind, Timestamp, record::Commit},
    store::Backlog,
};

const PREFIX: &str = "steerage";

type Labelled<const N: usize, M> = Family<[(&'static str, String); N], M>;

pub(crate) struct Metrics {
    registry: Registry,
    messages: Labelled<1, Counter>,
    turns: Labelled<3, Counter>,
    turn_seconds: Labelled<1, Histogram>,
    continuations: Labelled<1, Counter>,
    tool_calls: Labelled<2, Counter>,
    cost: Labelled<1, Counter<f64, AtomicU64>>,
    tokens: Labelled<2, Counter>,
    restarts: Labelled<1, Counter>,
    commit_seconds: Histogram,
    commit_failures: Counter,
}

impl Metrics {
    pub(super) fn new() -> Self {
        let mut registry = Registry::with_prefix(PREFIX);
        let list = &mut registry;
        let turn_times =
            Family::<_, _>::new_with_constructor(|| Histogram::new(exponential_buckets(0.25, 2.0, 15)));
        let commit_times = Histogram::new(exponential_buckets(0.000_125, 2.0, 16));
        Self {
            messages: listed(list, "messages", "Messages accepted", Family::default()),
            turns: listed(list, "turns", "Turns that ended, with the code of a failure", Family::default()),
            turn_seconds: listed(list, "turn_seconds", "The working time of turns that ended", turn_times),
            continuations: listed(
                list,
                "turn_continuations",
                "Generations after a turn's first",
                Family::default(),
            ),
            tool_calls: listed(list, "tool_calls", "Tool calls that ended", Family::default()),
            cost: listed(list, "cost_usd", "What agents said that they cost", Family::default()),
            tokens: listed(list, "tokens", "Tokens used; input includes cached_input", Family::default()),
            restarts: listed(list, "actor_restarts", "Actors that replaced another", Family::default()),
            commit_seconds: listed(
                list,
                "commit_seconds",
                "The time to store and sync a group",
                commit_times,
            ),
            commit_failures: listed(
                list,
                "commit_failures",
                "Groups that were not stored",
                Counter::default(),
            ),
            registry,
        }
    }

    pub(super) fn count(&self, Commit { session, facts }: &Commit) {
        let agent = || ("agent", session.info.agent.clone());
        for event in &facts.events {
            match &event.kind {
                EventKind::MessageAccepted { .. } => _ = self.messages.get_or_create(&[agent()]).inc(),
                EventKind::TurnContinued { .. } => _ = self.continuations.get_or_create(&[agent()]).inc(),
                EventKind::ToolCallFinished { is_error, outcome_unknown, .. } => {
                    let outcome = if *outcome_unknown {
                        "unknown"
                    } else if *is_error {
                        "error"
                    } else {
                        "ok"
                    };
                    self.tool_calls.get_or_create(&[agent(), ("outcome", outcome.into())]).inc();
                }
                kind => {
                    let Some((outcome, _)) = kind.turn_ending() else { continue };
                    let code = match kind {
                        EventKind::TurnFailed { failure, .. } => failure.code.to_string(),
                        _ => String::new(),
                    };
                    self.turns.get_or_create(&[agent(), ("outcome", outcome.into()), ("code", code)]).inc();
                }
            }
        }
        for time in &facts.turn_times {
            self.turn_seconds.get_or_create(&[agent()]).observe(time.as_secs_f64());
        }
        if let Some(spend) = facts.spend {
            self.cost.get_or_create(&[agent()]).inc_by(spend.cost_usd.unwrap_or(0.0));
            for (kind, count) in [
                ("input", spend.usage.input_tokens),
                ("cached_input", spend.usage.cached_input_tokens),
                ("output", spend.usage.output_tokens),
            ] {
                self.tokens.get_or_create(&[agent(), ("kind", kind.into())]).inc_by(count);
            }
        }
    }

    pub(super) fn count_group(&self, time: Duration, is_stored: bool) {
        self.commit_seconds.observe(time.as_secs_f64());
        self.commit_failures.inc_by((!is_stored).into());
    }

    pub(super) fn count_start(&self, role: Role, restarts: u32) {
        self.restarts.get_or_create(&[("role", role.to_string())]).inc_by((restarts > 0).into());
    }
}

fn listed<M: prometheus_client::registry::Metric + Clone>(
    list: &mut Registry,
    name: &str,
    help: &str,
    metric: M,
) -> M {
    list.register(name, help, metric.clone());
    metric
}

impl Hub {
    /// In the OpenMetrics text format. With no backlog, as when the store fails, its series are left out.
    pub(crate) fn describe(&self, backlog: Option<Backlog>) -> String {
        let mut now = Registry::with_prefix(PREFIX);
        let mut gauge = |name, help, value: f64| now.register(name, help, ConstGauge::new(value));
        let slots = self.settings.max_active;
        gauge("slots", "Agent processes that may run at once", slots as f64);
        gauge(
            "slots_used",
            "Agent processes that run",
            slots.saturating_sub(self.slots.available_permits()) as f64,
        );
        gauge("sessions_awake", "Sessions that have actors", *self.awake.borrow() as f64);
        if let Some(Backlog { queued, oldest, sessions }) = backlog {
            let age = oldest.map(|time| Timestamp::now().since(time)).unwrap_or_default();
            gauge("queue_depth", "Messages that have yet to start", queued as f64);
            gauge("queue_age_seconds", "How long the oldest of those has waited", age.as_secs_f64());
            let statuses =
                listed(&mut now, "sessions", "Sessions that are not idle", Labelled::<1, Gauge>::default());
            for (status, count) in sessions {
                statuses.get_or_create(&[("status", status.to_string())]).set(count);
            }
        }
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = [&now, &self.metrics.registry].into_iter().try_for_each(|it| encode_registry(&mut text, it));
        let _ = encode_eof(&mut text);
        text
    }
}
