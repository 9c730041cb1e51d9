//! The session's goal, and the turns that it causes.

use serde_json::json;

use super::{Conversation, control::Pause, inputs::Origin};
use crate::protocol::{
    Actor, Error, EventKind, Goal, GoalChange, GoalStatus, InputKind, Result,
    family::{GOAL_SET, GOAL_UPDATE},
    frame::Call,
};

const CONTINUE: &str = "Your goal is still active. Carry on with it. Call goal_complete once it is met, or goal_pause \
                        if you cannot go on.";

impl Conversation {
    pub(crate) fn has_goal(&self) -> bool {
        self.goal.is_some()
    }

    pub(super) fn has_active_goal(&self) -> bool {
        self.goal.as_ref().is_some_and(|goal| goal.status == GoalStatus::Active)
    }

    /// Whether the call would change a goal that a person set.
    pub(super) fn is_goal_rewrite(&self, call: &Call) -> bool {
        let is_changed = |goal: &Goal| call.input["text"].as_str().is_some_and(|text| text != goal.text);
        [GOAL_SET, GOAL_UPDATE].contains(&&*call.name)
            && self.tools.idempotent.contains(&call.name)
            && self.goal.as_ref().is_some_and(|it| {
                it.set_by == Actor::Host && it.status != GoalStatus::Completed && is_changed(it)
            })
    }

    /// Says whether anything changed. Making the same change again changes nothing.
    pub(super) fn change_goal(&mut self, change: GoalChange, actor: Actor) -> Result<bool> {
        let is_note = matches!(change, GoalChange::Progress(_));
        match change {
            GoalChange::Pause(_) if actor == Actor::Host => {
                self.saved.goal_is_held =
                    self.goal.as_ref().is_some_and(|goal| goal.status != GoalStatus::Completed);
                self.dirty |= self.saved.goal_is_held;
            }
            _ if actor == Actor::Host => self.saved.goal_is_held = false,
            // Or it could set a new one, and so undo the pause.
            GoalChange::Complete(_) if self.saved.goal_is_held => return Ok(false),
            _ => {}
        }
        let has_changed = self.apply_goal_change(change, actor)?;
        if has_changed && !is_note {
            self.withdraw_continuation();
        }
        Ok(has_changed)
    }

    /// One that has not started would tell of a goal that no longer stands.
    fn withdraw_continuation(&mut self) {
        let is_continuation = |origin: &Origin| origin.kind == InputKind::GoalContinuation;
        self.cancel_inputs(is_continuation, "withdrawn");
        let mut members = self.saved.turn.iter().flat_map(|turn| &turn.members);
        let id = members
            .find(|it| it.origin.as_ref().is_some_and(is_continuation))
            .map(|it| it.message.id.clone());
        if let Some(message) = id.and_then(|id| self.leave_waiting_turn(&id)) {
            self.cancel_message(message, "withdrawn");
        }
    }

    fn apply_goal_change(&mut self, mut change: GoalChange, actor: Actor) -> Result<bool> {
        change.text_mut().into_iter().for_each(|text| self.redactor.text(text));
        let is_host = actor == Actor::Host;
        let (goal, status) = match (&mut self.goal, &change) {
            (Some(goal), GoalChange::Clear) => {
                let goal_id = goal.id.clone();
                self.goal = None;
                self.emit(None, EventKind::GoalCleared { goal_id });
                return Ok(true);
            }
            (None, GoalChange::Clear) => return Ok(false),
            (Some(goal), GoalChange::Complete(_)) if goal.status == GoalStatus::Completed => {
                return Ok(false);
            }
            (Some(goal), _) if goal.status != GoalStatus::Completed => {
                let status = goal.status;
                (goal, status)
            }
            (_, GoalChange::Set(text)) => {
                self.begin_goal(text.clone(), actor);
                return Ok(true);
            }
            _ => return Err(Error::NoGoal),
        };
        let goal_id = goal.id.clone();
        let event = match change {
            // Only the host takes up a goal that is paused, or a limit would stop nothing.
            GoalChange::Set(text) if is_host && status == GoalStatus::Paused => {
                self.apply_goal_change(GoalChange::Update(text), actor)?;
                return self.apply_goal_change(GoalChange::Resume, actor);
            }
            GoalChange::Set(text) | GoalChange::Update(text) if text != goal.text => {
                goal.text.clone_from(&text);
                goal.set_by = if is_host { actor } else { goal.set_by };
                EventKind::GoalUpdated { goal_id, text, actor }
            }
            GoalChange::Progress(progress_note) => {
                goal.note = Some(progress_note.clone());
                EventKind::GoalProgress { goal_id, progress_note }
            }
            GoalChange::Complete(evidence) => {
                (goal.status, goal.note) = (GoalStatus::Completed, Some(evidence.clone()));
                EventKind::GoalCompleted { goal_id, evidence }
            }
            GoalChange::Pause(rationale) => return Ok(self.pause_goal(actor, "requested", rationale)),
            GoalChange::Resume if status == GoalStatus::Paused => {
                (goal.status, goal.continuations, goal.note) = (GoalStatus::Active, 0, None);
                EventKind::GoalResumed { goal_id }
            }
            _ => return Ok(false),
        };
        self.emit(None, event);
        Ok(true)
    }

    pub(super) fn begin_goal(&mut self, text: String, set_by: Actor) {
        // An agent cannot win more automatic turns by setting a new goal in one of them.
        let is_asked = set_by == Actor::Host
            || self
                .saved
                .turn
                .as_ref()
                .and_then(|turn| turn.members.first())
                .is_some_and(|it| it.origin.is_none());
        let continuations = self.goal.as_ref().filter(|_| !is_asked).map_or(0, |goal| goal.continuations);
        // A process has the goal's tools only if it was started with them.
        self.process_is_stale |=
            self.goal.is_none() && !self.tools.idempotent.iter().any(|name| name == GOAL_SET);
        let id = self.new_id("goal");
        self.emit(None, EventKind::GoalSet { goal_id: id.clone(), text: text.clone(), actor: set_by });
        self.goal = Some(Goal { id, text, status: GoalStatus::Active, set_by, continuations, note: None });
    }

    pub(super) fn pause_goal(&mut self, actor: Actor, reason: &str, rationale: Option<String>) -> bool {
        let Some(goal) = self.goal.as_mut().filter(|goal| goal.status == GoalStatus::Active) else {
            return false;
        };
        (goal.status, goal.note) = (GoalStatus::Paused, rationale.clone().or(Some(reason.into())));
        let goal_id = goal.id.clone();
        self.emit(None, EventKind::GoalPaused { goal_id, actor, reason: reason.into(), rationale });
        true
    }

    /// Queues a continuation if the session would go idle. One that waits for children is woken by them instead.
    pub(super) fn continue_goal(&mut self) {
        if !self.has_active_goal() || self.has_turns_to_come() {
            return;
        }
        let (pause, limit) = (self.pause(), self.limits.max_continuations);
        match &mut self.goal {
            _ if pause == Some(Pause::BudgetSpent) => _ = self.pause_goal(Actor::Runtime, "budget", None),
            _ if pause.is_some() => {}
            Some(goal) if goal.continuations < limit => {
                goal.continuations += 1;
                let (goal_id, text, auto_continuation) =
                    (goal.id.clone(), goal.text.clone(), goal.continuations);
                let details = json!({"goal": text, "note": CONTINUE});
                self.emit(None, EventKind::GoalContinuation { goal_id, text, auto_continuation });
                self.add_input(None, Origin::new(InputKind::GoalContinuation, None), &details);
            }
            _ => _ = self.pause_goal(Actor::Runtime, "max_continuations", None),
        }
    }
}
