//! What concerns a session as a whole: pausing it, its budget, its settings, and erasing it.

use std::{mem, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Conversation, Effect, process::Process, saved::Saved};
use crate::protocol::{Actor, Amendment, EventKind, Overrides, Timestamp};

/// Sums of costs are not exact, and a cap that is met to within this is spent.
pub(super) const ROUNDING_USD: f64 = 1e-9;

/// Why a session runs nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Pause {
    Asked,
    AskedByAgent,
    /// A session above it is paused, or has spent its budget.
    Inherited,
    BudgetSpent,
    /// A session above it has a budget, which its harness cannot enforce.
    Unmetered,
    AgentGone,
}

fn is_spent(budget_left: Option<f64>) -> bool {
    budget_left.is_some_and(|left| left <= ROUNDING_USD)
}

impl Conversation {
    pub(super) fn pause(&self) -> Option<Pause> {
        if self.saved.is_paused {
            Some(Pause::Asked)
        } else if self.saved.is_paused_by_agent {
            Some(Pause::AskedByAgent)
        } else if self.leave().is_some_and(|leave| leave.is_paused || is_spent(leave.budget_left)) {
            Some(Pause::Inherited)
        } else if self.saved.duty.is_unmetered
            && self.leave().is_some_and(|leave| leave.budget_left.is_some())
        {
            Some(Pause::Unmetered)
        } else if !self.is_bound && self.saved.turn.is_some() {
            Some(Pause::AgentGone)
        } else {
            // The turn that spent it has its outcome first.
            (is_spent(self.budget_left()) && !self.outcome_awaits_sync()).then_some(Pause::BudgetSpent)
        }
    }

    pub(super) fn announce_pause(&mut self) {
        let pause = self.pause();
        let before = mem::replace(&mut self.saved.announced_pause, pause);
        let actor = |pause| match pause {
            Pause::Asked => Actor::Host,
            Pause::AskedByAgent => Actor::Agent,
            _ => Actor::Runtime,
        };
        let event = match (before, pause) {
            _ if before == pause => return,
            (None, None) => return,
            (_, Some(pause)) => {
                EventKind::Paused { actor: actor(pause), reason: self.explain(pause), terminal: false }
            }
            (Some(before), None) => EventKind::Resumed { actor: actor(before) },
        };
        self.emit(None, event);
    }

    pub(super) fn explain(&self, pause: Pause) -> String {
        match pause {
            Pause::Asked => "it was asked to pause; resume it to go on".into(),
            Pause::AskedByAgent => "the agent of a session above it paused it; resume it to go on".into(),
Pause::Inherited => {
let parent = self.ancestors.last().map_or("", |id| id.as_str());
let cause = if self.leave().is_some_and(|leave| leave.is_paused) { "is paused" } else { "has spent its budget" };
format!("its parent {parent:?}, or a session above that, {cause}; it goes on when that one does")
}
Pause::Unmetered => "a session above it has a budget, which its agent cannot enforce; take that away, or cancel it".into(),
            Pause::AgentGone => {
                format!("its agent {:?} is not in the configuration; put it back", self.agent)
            }
            Pause::BudgetSpent => format!(
                "it has cost ${:.4}, and its budget_usd is {}; raise that to go on",
                self.whole_cost_usd(),
                self.budget_usd().unwrap_or(0.0)
            ),
        }
    }

    pub(super) fn budget_usd(&self) -> Option<f64> {
        self.saved.budget_usd.or(self.limits.budget_usd)
    }

    pub(super) fn budget_left(&self) -> Option<f64> {
        let own = self.budget_usd().map(|cap| cap - self.whole_cost_usd());
        own.into_iter().chain(self.leave().and_then(|leave| leave.budget_left)).reduce(f64::min)
    }

    fn whole_cost_usd(&self) -> f64 {
        self.cost_usd.unwrap_or(0.0) + self.descendants_cost_usd.unwrap_or(0.0)
    }

    pub(super) fn set_paused(&mut self, is_paused: bool) -> bool {
        self.dirty = true;
        let ends_agents_pause = !is_paused && mem::take(&mut self.saved.is_paused_by_agent);
        mem::replace(&mut self.saved.is_paused, is_paused) != is_paused || ends_agents_pause
    }

    pub(super) fn amend(&mut self, Amendment { labels, budget_usd }: Amendment) -> bool {
        let changes = [
            ("labels", labels.is_some_and(|labels| mem::replace(&mut self.labels, labels) != self.labels)),
            ("budgetUsd", budget_usd.is_some_and(|budget_usd| self.set_budget(budget_usd))),
        ];
        self.note_changes(changes.into_iter().filter_map(|(name, differs)| differs.then_some(name)).collect())
    }

    fn set_budget(&mut self, budget_usd: Option<f64>) -> bool {
        let before = self.budget_usd().unwrap_or(f64::INFINITY);
        let has_changed = mem::replace(&mut self.saved.budget_usd, budget_usd) != budget_usd;
        // The agent enforces the budget that it was started with.
        self.process_is_stale |= has_changed;
        let is_busy = self.process.is_busy();
        if let Process::Ready(live) = &mut self.process {
            live.must_yield |=
                is_busy && self.saved.budget_usd.or(self.limits.budget_usd).is_some_and(|now| now < before);
        }
        has_changed
    }

    pub(super) fn configure(&mut self, overrides: Arc<Overrides>) -> bool {
        let changes = overrides.changes_from(&self.overrides);
        self.process_is_stale |= changes.iter().any(|name| *name != "tools" || self.tools.are_listed_once);
        if changes.contains(&"tools") {
            self.effects.push(Effect::ListTools);
        }
        if !changes.is_empty() {
            self.facts.overrides = Some(overrides.clone());
        }
        self.overrides = overrides;
        self.note_changes(changes)
    }

    fn note_changes(&mut self, names: Vec<&str>) -> bool {
        let has_changes = !names.is_empty();
        // Even so, a session that this has brought into being must be stored.
        self.dirty = true;
        if has_changes {
            self.emit(None, EventKind::Configured { changed: names.into_iter().map(Into::into).collect() });
        }
        has_changes
    }

    pub(super) fn reseed(&mut self) -> bool {
        let has_transcript = self.saved.native.is_some() || self.process.is_usable();
        if has_transcript {
            (self.saved.wants_reseed, self.process_is_stale, self.dirty) = (true, true, true);
        }
        has_transcript
    }

    /// Begins to erase the session; with a time, only if it has been asleep with no work since then.
    pub(super) fn erase(&mut self, idle_since: Option<Timestamp>) -> bool {
        let is_asleep = !self.has_turns_to_come() && matches!(self.process, Process::Absent);
        let is_due =
            self.agent().is_some() && idle_since.is_none_or(|time| is_asleep && self.updated_at <= time);
        if is_due {
            self.kill_process();
            self.cancel(Actor::Host);
            self.erase_children();
            (self.saved.is_erasing, self.dirty) = (true, true);
        }
        is_due
    }

    /// Has the files removed, once nothing can write to them.
    pub(super) fn drive_erasure(&mut self) {
        if self.saved.is_erasing
            && matches!(self.process, Process::Absent)
            && !mem::replace(&mut self.is_removing, true)
        {
            self.effects.push(Effect::RemoveFiles { place: self.place.clone() });
        }
    }

    /// Only the sequence is kept, so that no cursor into the old log can point into a new one.
    pub(super) fn files_removed(&mut self) {
        (self.saved, self.place, self.holdings, self.exists) =
            (Saved::default(), None, Default::default(), false);
        (self.agent, self.labels, self.overrides) = Default::default();
        (self.ancestors, self.descendants_cost_usd, self.goal) = Default::default();
        (self.limits, self.cost_usd, self.status) = Default::default();
        (self.is_bound, self.is_removing, self.dirty) = (false, false, true);
        self.erased_through = self.sequence;
        self.facts = crate::protocol::record::Facts { erases: true, ..Default::default() };
    }

    pub(crate) fn is_erasing(&self) -> bool {
        self.saved.is_erasing
    }
}
