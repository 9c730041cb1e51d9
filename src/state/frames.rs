//! What the agent's frames mean for the turn.

use std::time::Duration;

use super::{AgentOp, Conversation, ending::Outcome, process::Process, turn::Delivery};
use crate::protocol::{
    EventKind, Failure, FailureCode, Spend, Timestamp, add_cost,
    frame::{Frame, Request, Run, WireId},
    text,
};

/// How many prompts in a row a process may drop before the turn fails.
const MAX_DROPS: u32 = 3;
/// How long an agent is given to start a turn about a background task that has ended.
const TASK_FOLLOW_UP: Duration = Duration::from_secs(2);
const MAX_NOISE_BYTES: usize = 500;

impl Conversation {
    pub(super) fn hear(&mut self, frame: Frame) {
        if let Process::Ready(live) = &mut self.process {
            if !matches!(
                frame,
                Frame::Retry { .. } | Frame::Diagnostic(_) | Frame::Native(_) | Frame::Tasks(_)
            ) {
                live.last_progress = self.now;
            }
            if frame.shows_a_request_to_the_model() {
                live.unheard.clear();
            }
        }
        match frame {
            Frame::Diagnostic(text) => self.note_noise(text),
            _ if !self.process.is_usable() => {}
            Frame::Setup { is_done } => self.note_setup(is_done),
            Frame::Ready => self.process_ready(),
            Frame::Native(id) => self.note_native(id),
            Frame::ResumeFailed(reason) => self.resume_failed(reason),
            Frame::Fatal(failure) => self.give_up_on_process(failure),
            Frame::Spoiled => self.process_is_stale = true,
            Frame::Taken(wire) => self.taken(wire),
            Frame::Dropped(wire) => self.dropped(wire),
            Frame::Unprompted => self.unprompted(),
            Frame::Delta { voice, id, text } => self.extend_draft(voice, id, text),
            Frame::Said { voice, id, text, partial } => self.say(voice, id, text, partial),
            Frame::Progress => {}
            Frame::CallStarted(call) => self.start_call(&call),
            Frame::CallFinished { call_id, result } => self.finish_reported_call(&call_id, result),
            Frame::Request(request) => {
                if let Request::Permission(permission) = &request {
                    self.start_call(&permission.call);
                }
                self.tell_agent(AgentOp::Serve(request));
            }
            Frame::Withdrawn(call_id) => self.withdraw_request_of(&call_id),
            Frame::RateLimited(reset) if self.saved.ending.is_empty() => self.rate_limited(reset),
            Frame::RateLimited(_) => {}
            Frame::Tasks(running) => self.note_tasks(running, false),
            Frame::Retry { attempt, error } => {
                if self.retries.admits(self.now) {
                    self.emit_for_speaker(EventKind::AgentRetry { attempt, error });
                }
            }
            Frame::Finished(run) => self.finished(run),
        }
    }

    fn taken(&mut self, wire: WireId) {
        let Process::Ready(live) = &mut self.process else { return };
        (live.is_briefed, live.drops) = (true, 0);
        live.unheard.push(wire);
        if let Some((_, count)) = live.notes.take_if(|(carrier, _)| *carrier == wire) {
            self.saved.notes.drain(..count.min(self.saved.notes.len()));
        }
        let recap = live.recap.take_if(|(carrier, _)| *carrier == wire);
        if self.process.is_interrupted() {
            // It overtook the interrupt, and so may have opened a run that the interrupt missed.
            self.interrupt_agent();
        }
        if !self.saved.ending.is_empty() {
            return;
        }
        self.end_aside(Outcome::Completed);
        let Some(turn) = &mut self.saved.turn else { return };
        if let Some((_, sequence)) = recap {
            (turn.heard_until, turn.was_lost) = (sequence, false);
        }
        let stamp = turn.stamp();
        let mut steers = Vec::new();
        for member in turn.written_as(wire).filter(|member| !member.taken) {
            member.taken = true;
            steers.extend(member.is_steer().then(|| member.message.id.clone()));
        }
        for message_id in steers {
            self.emit(Some(stamp.clone()), EventKind::TurnSteered { message_id });
        }
    }

    fn dropped(&mut self, wire: WireId) {
        let Process::Ready(live) = &mut self.process else { return };
        live.outstanding.retain(|written| *written != wire);
        let Some(turn) = &mut self.saved.turn else { return };
        turn.written_as(wire).for_each(|member| member.wire = None);
        live.drops += u32::from(live.interrupted_at.is_none());
        if live.drops >= MAX_DROPS {
            let error = format!("the agent dropped the message {MAX_DROPS} times without running it");
            self.give_up_on_process(Failure::transient(FailureCode::AgentExited, error));
        }
    }

    fn unprompted(&mut self) {
        let Process::Ready(live) = &mut self.process else { return };
        (live.in_unprompted_run, live.expects_turn_until) = (true, Timestamp::default());
        if self.process.is_interrupted() {
            self.interrupt_agent();
        } else if self.saved.aside.is_none() {
            self.open_unprompted_turn();
        }
    }

    fn finished(&mut self, run: Run) {
        let Process::Ready(live) = &mut self.process else { return };
        live.outstanding.retain(|wire| !run.answers.contains(wire));
        live.in_unprompted_run = false;
        if let Some(native) = live.unconfirmed_native.take_if(|_| live.is_briefed) {
            (self.saved.native, self.dirty) = (Some(native), true);
        }
        let was_stopped = std::mem::take(&mut live.is_yielding) || live.interrupted_at.is_some();
        let unheard = std::mem::take(&mut live.unheard);
        add_cost(&mut self.cost_usd, run.cost_usd);
        run.cost_usd.into_iter().for_each(|dollars| self.report_spend(dollars));
        self.facts.spend.get_or_insert_default().add(Spend { usage: run.usage, cost_usd: run.cost_usd });
        self.dirty = true;
        // The agent enforces the budget that it was started with, which may have been raised since.
        let has_new_budget = self.process_is_stale && self.pause().is_none();
        let is_ending = !self.saved.ending.is_empty();
        let Some(turn) = self.saved.speaker_mut() else { return };
        turn.usage += run.usage;
        add_cost(&mut turn.cost_usd, run.cost_usd);
        let (delivery, outcome) = match run.end {
            _ if is_ending => return,
            Ok(answer) => {
                turn.answer = answer;
                (Delivery::Answered, Some(Outcome::Completed))
            }
            Err(failure) if was_stopped || has_new_budget && failure.code == FailureCode::BudgetExhausted => {
                (Delivery::Held, None)
            }
            Err(failure) => (Delivery::Due, Some(Outcome::Failed(failure))),
        };
        for wire in run.answers {
            // A run that was stopped before the model got the prompt may not have kept it.
            let is_lost = delivery == Delivery::Held && unheard.contains(&wire);
            for member in turn.written_as(wire) {
                (member.delivery, member.wire) = (if is_lost { Delivery::Due } else { delivery }, None);
            }
        }
        match outcome.filter(|outcome| turn.is_answered() || !matches!(outcome, Outcome::Completed)) {
            outcome if self.saved.aside.is_some() => self.end_aside(outcome.unwrap_or(Outcome::Interrupted)),
            Some(outcome) => self.end_turn(outcome),
            None => self.close_run(),
        }
    }

    /// The turn goes on, or parks. An interrupt may have overtaken a call's result; otherwise the agent knows
    /// all that the log has so far.
    fn close_run(&mut self) {
        let (sequence, was_interrupted) = (self.sequence, self.process.is_interrupted());
        self.hold_requests();
        self.cut_off_work();
        if let Some(turn) = self.saved.turn.as_mut().filter(|turn| !was_interrupted && !turn.has_news()) {
            turn.heard_until = sequence;
        }
    }

    /// Logs the end of the background tasks that are no longer running.
    pub(super) fn note_tasks(&mut self, running: Vec<String>, lost: bool) {
        self.dirty |= running != self.saved.tasks;
        for command_id in std::mem::replace(&mut self.saved.tasks, running) {
            if !self.saved.tasks.contains(&command_id) {
                self.emit(None, EventKind::CommandFinished { command_id, lost });
                if let Process::Ready(live) = &mut self.process {
                    live.expects_turn_until = self.now + TASK_FOLLOW_UP;
                }
            }
        }
    }

    pub(super) fn note_noise(&mut self, mut noise: String) {
        // Before it is cut, or half a secret could remain.
        self.redactor.text(&mut noise);
        self.last_noise = text::head(&noise, MAX_NOISE_BYTES).into_owned();
        if self.diagnostics.admits(self.now) {
            self.emit_for_speaker(EventKind::AgentDiagnostic { text: self.last_noise.clone() });
        }
    }
}

/// Admits ten events a minute.
#[derive(Default)]
pub(super) struct Throttle {
    since: Timestamp,
    admitted: u32,
}

impl Throttle {
    fn admits(&mut self, now: Timestamp) -> bool {
        if now.since(self.since) >= Duration::from_mins(1) {
            *self = Self { since: now, admitted: 0 };
        }
        let has_room = self.admitted < 10;
        self.admitted += u32::from(has_room);
        has_room
    }
}
