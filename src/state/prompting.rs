//! What the agent is given next: messages, a recap, or first the calls that the host has yet to run.

use super::{
    AgentOp, Conversation, Effect,
    calls::OpenCall,
    process::Process,
    recap::Scope,
    turn::{Delivery, Phase},
};
use crate::protocol::frame::CallResult;

impl Conversation {
    /// Writes, as one prompt, whatever of the turn in flight the agent has yet to hear.
    pub(super) fn prompt(&mut self) {
        let is_quiet = !self.process.is_busy();
        if self.saved.turn.as_ref().is_none_or(|turn| !is_quiet && !turn.has_unsent()) {
            return;
        }
        self.start_generation();
        // By now `setup` has run, and a disk that survived has been collected.
        if let Some(turn) = self.saved.turn.as_ref().filter(|turn| !turn.has_reached_agent()) {
            self.keep_snapshot(turn.started);
        }
        let wire = self.new_uuid();
        let (Some(turn), Process::Ready(live)) = (&mut self.saved.turn, &mut self.process) else { return };
        if std::mem::replace(&mut turn.phase, Phase::Prompted) != Phase::Prompted {
            (live.last_progress, self.dirty) = (self.now, true);
        }
        if is_quiet && turn.has_calls_to_run() {
            return self.run_unattended_call();
        }

        let needs_seed = self.saved.native.is_none() && self.saved.has_history && !live.is_briefed;
        let goes_on = turn.generation > 1 && !live.is_briefed || turn.has_news() || !turn.has_unsent();
        let recap = (is_quiet && (needs_seed || goes_on)).then(|| Scope {
            before: self.sequence + 1,
            turn_id: turn.id.clone(),
            heard_until: (!turn.was_lost && !needs_seed).then_some(turn.heard_until),
            news: turn.news.clone(),
            is_continued: goes_on,
            whole_conversation: needs_seed,
        });
        let (mut retold, mut messages) = (Vec::new(), Vec::new());
        // Inputs go first, so that a person's words are the last that the model reads.
        let (inputs, others): (Vec<_>, Vec<_>) =
            turn.members.iter_mut().partition(|member| member.origin.is_some());
        for member in inputs.into_iter().chain(others) {
            match member.delivery {
                Delivery::Due if member.wire.is_none() => {
                    member.wire = Some(wire);
                    messages.push(member.message.accepted);
                }
                // Its transcript may not have the message.
                Delivery::Held | Delivery::Answered
                    if recap.as_ref().is_some_and(|scope| scope.heard_until.is_none()) =>
                {
                    retold.push(member.message.accepted);
                }
                _ => {}
            }
        }
        live.outstanding.push(wire);
        if recap.is_some() {
            live.recap = Some((wire, self.sequence));
        }
        let notes = if is_quiet { self.saved.notes.clone() } else { Vec::new() };
        if !notes.is_empty() {
            live.notes = Some((wire, notes.len()));
        }
        self.tell_agent(AgentOp::Prompt { wire, notes, retold, recap, messages });
    }

    /// One at a time, as the agent would have. It is stored as running before it runs, so a crash treats it
    /// like any other call that is cut off.
    fn run_unattended_call(&mut self) {
        let Some(turn) = &mut self.saved.turn else { return };
        let rerun = turn.reruns.extract_if(.., |_| true).next();
        // A redeploy may have taken back the word that it is idempotent.
        if let Some(call) = rerun.as_ref().filter(|call| !self.tools.idempotent.contains(&call.name)) {
            self.log_news(call.id.clone(), CallResult::cut_off());
            return self.prompt();
        }
        let Some(call) = rerun.or_else(|| turn.grants.extract_if(.., |call| call.is_for_host()).next())
        else {
            return;
        };
        turn.calls.push(OpenCall {
            is_admitted: true,
            is_unattended: true,
            ..OpenCall::new(&call, &self.tools)
        });
        self.dirty = true;
        self.arm_bridge();
        self.effects.push(Effect::Run(call));
    }
}
