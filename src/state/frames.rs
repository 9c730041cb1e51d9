//! What the agent's frames mean for the turn.

use std::time::Duration;

use super::{AgentOp, Conversation, ending::Outcome, process::Process};
use crate::protocol::{
    EventKind, Failure, FailureCode, Timestamp,
    frame::{Frame, Request, Run, WireId},
    text,
};

/// How many prompts in a row a process may drop before the turn fails.
const MAX_DROPS: u32 = 3;
const MAX_NOISE_BYTES: usize = 500;

impl Conversation {
    pub(super) fn hear(&mut self, frame: Frame) {
        let is_progress = !matches!(frame, Frame::Retry { .. } | Frame::Diagnostic(_) | Frame::Native(_));
        if let Process::Ready(live) = &mut self.process
            && is_progress
        {
            live.last_progress = self.now;
        }
        match frame {
            Frame::Diagnostic(text) => self.note_noise(text),
            _ if !self.process.is_usable() => {}
            Frame::Ready => self.process_ready(),
            Frame::Native(id) => self.note_native(id),
            Frame::ResumeFailed(reason) => self.resume_failed(reason),
            Frame::Fatal(failure) => self.give_up_on_process(failure),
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
            Frame::Withdrawn(call_id) => self.withdraw_approval(&call_id),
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
        if !self.saved.ending.is_empty() {
            // It overtook the interrupt, and so may have opened a run that the interrupt missed.
            return self.interrupt_agent();
        }
        self.end_aside(Outcome::Completed);
        let Some(turn) = &mut self.saved.turn else { return };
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
        if turn.written_as(wire).map(|member| member.wire = None).count() > 0 {
            live.drops += 1;
        }
        if live.drops >= MAX_DROPS {
            let error = format!("the agent dropped the message {MAX_DROPS} times without running it");
            self.give_up_on_process(Failure::transient(FailureCode::AgentExited, error));
        }
    }

    fn unprompted(&mut self) {
        let Process::Ready(live) = &mut self.process else { return };
        live.in_unprompted_run = true;
        if !self.saved.ending.is_empty() {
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
        let is_ending = !self.saved.ending.is_empty();
        let Some(turn) = self.saved.speaker_mut() else { return };
        turn.usage += run.usage;
        turn.cost_usd = run.cost_usd.map(|cost| cost + turn.cost_usd.unwrap_or(0.0)).or(turn.cost_usd);
        self.dirty = true;
        let outcome = match run.end {
            _ if is_ending => return,
            Ok(answer) => {
                turn.answer = answer;
                for wire in run.answers {
                    turn.written_as(wire).for_each(|member| member.answered = true);
                }
                if turn.members.iter().any(|member| !member.answered) {
                    return self.cut_off_work();
                }
                Outcome::Completed
            }
            Err(failure) => Outcome::Failed(failure),
        };
        if self.saved.aside.is_some() { self.end_aside(outcome) } else { self.end_turn(outcome) }
    }

    fn note_noise(&mut self, mut noise: String) {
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
