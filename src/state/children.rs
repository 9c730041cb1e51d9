//! A session as a parent: starting children, what it allows them, and what it hears from them.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Conversation, Kin, Receipt, control::Pause, inputs::Origin, turn::Turn};
use crate::protocol::{
    Actor, Children, Content, Error, InputKind, MAX_QUEUED_MESSAGES, Mode, Result, SessionId, add_cost,
    family::{Birth, Dispatch, Leave, Notice, Recipient, Report},
};

/// How many messages in a row sessions may cause in each other, with none from a person.
const MAX_HOPS: u32 = 100;

/// One that is unfinished.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Child {
    id: SessionId,
    told: Option<Leave>,
    /// The sequence of the message on whose behalf it was made.
    cause: Option<u64>,
    /// A person has spoken since its work began, so its notices add to no chain of messages.
    is_overtaken: bool,
}

impl Child {
    fn new(id: SessionId, cause: Option<u64>) -> Self {
        Self { id, told: None, cause, is_overtaken: false }
    }
}

impl Conversation {
    /// Decides what a session tool asks.
    pub(super) fn kin_command(&mut self, command: Kin) -> Result<Receipt> {
        let refusal = match command {
            Kin::Peek => return Ok(Receipt::Own { inputs: self.own_inputs(), hops: self.saved.hops + 1 }),
            Kin::Waited { turn_id, inputs_seen, read } => {
                self.note_wait(&turn_id, inputs_seen, read);
                None
            }
            Kin::Spawn { child, birth, limits } => self.spawn(child, *birth, &limits).err(),
            Kin::Relay { hops, .. } if hops > MAX_HOPS => Some(too_many_hops()),
            Kin::Relay { id, from, text, hops, is_steer } => {
                let sequence = if is_steer {
                    self.accept(id, Content { text, ..Content::default() }, Mode::Steer, false)?
                } else if self.saved.inputs.len() < MAX_QUEUED_MESSAGES {
                    let details = json!({"fromSessionId": from, "text": text});
                    self.add_input(Some(id), Origin::new(InputKind::AgentMessage, Some(from)), &details)
                } else {
                    return Err(Error::QueueFull);
                };
                (self.saved.hops, self.saved.duty.is_silent) = (hops, false);
                return Ok(Receipt::Accepted(sequence));
            }
            Kin::SetPaused(is_paused) => {
                (self.saved.is_paused_by_agent, self.dirty) = (is_paused, true);
                (!is_paused && self.saved.is_paused)
                    .then(|| "A person paused it, so only a person can resume it.".into())
            }
            Kin::Cancel => {
                self.cancel(Actor::Agent);
                None
            }
        };
        Ok(refusal.map_or(Receipt::Done, Receipt::Refused))
    }

    fn spawn(&mut self, child: SessionId, birth: Birth, limits: &Children) -> Result<(), String> {
        let (depth, hops) = (self.ancestors.len(), self.saved.hops + 1);
        let max_depth =
            depth.saturating_add(limits.depth).min(self.saved.duty.max_depth.unwrap_or(usize::MAX));
        if self.saved.children.iter().any(|known| known.id == child) {
            return Err("That child is being created already. Call again to get it.".into());
        } else if self.saved.turn.is_none() {
            return Err("No child was created, because your turn is over.".into());
        } else if depth >= max_depth {
            return Err(format!(
                "Sessions may nest only {max_depth} deep, and yours is at that depth. Do the work yourself."
            ));
        } else if self.saved.children.len() >= limits.max {
            let max = limits.max;
            return Err(format!(
                "You may have only {max} unfinished children. Wait for one with session_wait, or cancel one."
            ));
        } else if birth.is_unmetered && self.budget_left().is_some() {
            return Err(
                "You have a budget, and that agent's cost cannot be capped. Choose another agent.".into()
            );
        } else if hops > MAX_HOPS {
            return Err(too_many_hops());
        }
        let ancestors = self.ancestors.iter().chain([&self.id]).cloned().collect();
        let birth = Birth {
            ancestors,
            labels: self.labels.clone(),
            era: self.erased_through,
            max_depth,
            hops,
            cancels: *self.saved.cancels.get_or_insert(0),
            ..birth
        };
        self.dispatch(Recipient::One(child.clone()), Dispatch::Create(Box::new(birth)));
        self.saved.children.push(Child::new(child, self.saved.turn.as_ref().and_then(Turn::cause)));
        Ok(())
    }

    pub(super) fn dispatch(&mut self, to: Recipient, dispatch: Dispatch) {
        self.facts.dispatches.push((to, dispatch));
        self.dirty = true;
    }

    pub(super) fn hear_child(&mut self, from: SessionId, report: Report) {
        match report {
            Report::Busy => self.saved.children.push(Child::new(from, None)),
            Report::Finished(notice) => {
                notice.into_iter().for_each(|notice| self.take_notice(from.clone(), notice));
                self.saved.children.retain(|child| child.id != from);
            }
            Report::Notice(notice) => self.take_notice(from, notice),
            Report::Spent(dollars) => {
                add_cost(&mut self.descendants_cost_usd, Some(dollars));
                // The agent enforces the budget that it was started with.
                self.process_is_stale |= self.budget_left().is_some();
                self.report_spend(dollars);
            }
        }
    }

    fn take_notice(&mut self, from: SessionId, Notice { kind, mut details, outcome, hops, cancels }: Notice) {
        if Some(cancels) < self.saved.cancels {
            return;
        }
        // A session that takes no turns keeps the newest notice of each kind from each child, however many come.
        if self.saved.inputs.len() >= MAX_QUEUED_MESSAGES {
            self.cancel_inputs(|it| it.kind == kind && it.source.as_ref() == Some(&from), "superseded");
        }
        details["childSessionId"] = json!(from);
        let child = self.saved.children.iter().find(|child| child.id == from);
        if child.is_some_and(|child| !child.is_overtaken) {
            self.saved.hops = hops.max(self.saved.hops);
        }
        let cause = child.and_then(|child| child.cause);
        self.add_input(None, Origin { outcome, cause, ..Origin::new(kind, Some(from)) }, &details);
    }

    /// Tells each unfinished child what it may do, whenever that changes.
    pub(super) fn give_leave(&mut self) {
        if self.saved.children.is_empty() || self.awaits_leave() {
            return;
        }
        let is_paused = matches!(self.pause(), Some(Pause::Asked | Pause::AskedByAgent | Pause::Inherited));
        let leave = Leave { is_paused, budget_left: self.budget_left() };
        let untold = self
            .saved
            .children
            .iter_mut()
            .filter_map(|it| (it.told.replace(leave) != Some(leave)).then(|| it.id.clone()));
        for child in Vec::from_iter(untold) {
            self.dispatch(Recipient::One(child), Dispatch::Leave(leave));
        }
    }

    pub(super) fn cancel_children(&mut self) {
        if let Some(cancels) = &mut self.saved.cancels {
            *cancels += 1;
            let cancel = Dispatch::Cancel(*cancels);
            self.tell_all_children(&cancel);
        }
    }

    pub(super) fn erase_children(&mut self) {
        self.tell_all_children(&Dispatch::Erase);
        self.saved.children.clear();
    }

    /// A finished one may have just taken up work, and one that is being created is not in the store yet.
    fn tell_all_children(&mut self, dispatch: &Dispatch) {
        let unfinished =
            Vec::from_iter(self.saved.children.iter().map(|child| Recipient::One(child.id.clone())));
        unfinished
            .into_iter()
            .chain([Recipient::AllChildren])
            .for_each(|to| self.dispatch(to, dispatch.clone()));
    }

    /// A person's message ends every chain of messages between sessions.
    pub(super) fn note_person(&mut self) {
        (self.saved.hops, self.saved.duty.is_silent) = (0, false);
        self.saved.children.iter_mut().for_each(|child| child.is_overtaken = true);
    }

    pub(crate) fn has_unfinished_children(&self) -> bool {
        !self.saved.children.is_empty()
    }
}

fn too_many_hops() -> String {
    format!(
        "Sessions have now caused {MAX_HOPS} messages in a row in each other, with none from a person, which is the limit. \
         Stop, and report where things stand."
    )
}
