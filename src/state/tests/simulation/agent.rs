//! An agent with a pipe on either side, so that what it does and what it is told can cross.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use super::super::{answer, call, exited};
use crate::{
    protocol::{
        Failure, FailureCode, TurnId, Usage,
        frame::{Call, CallResult, Frame, Reset, Run, Voice, WireId},
    },
    state::Input,
};

#[derive(Debug, Clone, Copy)]
pub(super) enum Move {
    Answer,
    Speak,
    /// With approval or without, of this tool.
    Call(bool, &'static str),
    Absorb,
    Fail,
    RateLimit,
    Unprompted,
    DropPrompt,
    Freeze,
    Die,
    ForgetTranscript,
}

pub(super) enum Told {
    Start { can_resume: bool },
    Prompt(Prompt),
    Yield,
    Interrupt,
    Close,
}

pub(super) struct Prompt {
    pub wire: WireId,
    pub turn: Option<TurnId>,
    pub messages: Vec<u64>,
}

#[derive(Default)]
pub(super) struct Agent {
    pub stdin: VecDeque<Told>,
    pub stdout: VecDeque<Input>,
    /// The call that it is blocked on.
    pub call: Option<Call>,
    is_ready: bool,
    is_frozen: bool,
    is_dead: bool,
    is_yielding: bool,
    queued: Vec<Prompt>,
    run: Option<Vec<Prompt>>,
}

/// The messages in an agent's transcript, by their sequences.
pub(super) type Transcript = BTreeSet<u64>;

impl Agent {
    pub(super) fn read(&mut self, transcript: &mut Transcript) {
        let Some(told) = self.stdin.pop_front().filter(|_| !self.is_frozen) else { return };
        match told {
            Told::Start { can_resume: false } => self.say(Frame::ResumeFailed("it is gone".into())),
            Told::Start { .. } => {
                self.is_ready = true;
                self.say(Frame::Ready);
            }
            Told::Prompt(prompt) => self.queued.push(prompt),
            Told::Yield => self.is_yielding = true,
            Told::Interrupt => {
                std::mem::take(&mut self.queued).into_iter().for_each(|it| self.say(Frame::Dropped(it.wire)));
                self.fail(FailureCode::AgentExited);
            }
            Told::Close => self.die(),
        }
        if self.stdin.is_empty() && self.run.is_none() {
            self.take(transcript);
        }
    }

    pub(super) fn play(
        &mut self,
        play: Move,
        transcript: &mut Transcript,
        armed: Option<&TurnId>,
        unique: String,
    ) {
        match play {
            Move::Die => self.die(),
            _ if self.is_frozen || !self.is_ready || self.call.is_some() => {}
            Move::Freeze => self.is_frozen = true,
            Move::DropPrompt => {
                self.queued.pop().into_iter().for_each(|it| self.say(Frame::Dropped(it.wire)))
            }
            Move::Unprompted if self.run.is_none() => {
                self.run = Some(Vec::new());
                self.say(Frame::Unprompted);
            }
            _ if self.run.is_none() => self.take(transcript),
            Move::Absorb => self.take(transcript),
            Move::Speak => self.say(Frame::Delta { voice: Voice::Message, id: unique, text: "hm".into() }),
            Move::Call(needs_approval, tool) => {
                // Few inputs, so that some calls repeat others.
                let call = Call {
                    name: tool.into(),
                    input: serde_json::json!([needs_approval, unique.len() % 2]),
                    ..call(&unique)
                };
                self.say(Frame::CallStarted(call.clone()));
                if let Some(turn_id) = armed.cloned() {
                    self.stdout.push_back(Input::CallBegun { turn_id, call: call.clone(), needs_approval });
                    self.call = Some(call);
                }
            }
            Move::RateLimit => self.say(Frame::RateLimited(Reset::In(Duration::from_secs(30)))),
            Move::Fail => self.fail(FailureCode::Provider),
            Move::Answer => {
                // The answer says which turn asked for it, and what the agent knew.
                let prompts = self.run.take().unwrap_or_default();
                let output = serde_json::json!([prompts.last().map(|prompt| &prompt.turn), transcript]);
                self.is_yielding = false;
                self.say(answer(&Vec::from_iter(prompts.iter().map(|it| it.wire)), &output.to_string()));
            }
            Move::Unprompted | Move::ForgetTranscript => {}
        }
    }

    pub(super) fn call_returns(&mut self, result: CallResult) {
        let Some(call) = self.call.take().filter(|_| !self.is_frozen) else { return };
        self.say(Frame::CallFinished { call_id: call.id, result });
        // The order to yield is on the same pipe as the call's answer, and ahead of it.
        let unread = self.stdin.len();
        self.stdin.retain(|told| !matches!(told, Told::Yield));
        if self.is_yielding || self.stdin.len() < unread {
            self.fail(FailureCode::AgentExited);
        }
    }

    pub(super) fn die(&mut self) {
        if !std::mem::replace(&mut self.is_dead, true) {
            self.is_frozen = true;
            self.stdout.push_back(exited());
        }
    }

    fn take(&mut self, transcript: &mut Transcript) {
        for prompt in
            std::mem::take(&mut self.queued).into_iter().filter(|_| !self.is_dead).collect::<Vec<_>>()
        {
            transcript.extend(&prompt.messages);
            self.say(Frame::Taken(prompt.wire));
            self.say(Frame::Native("native".into()));
            self.run.get_or_insert_default().push(prompt);
        }
    }

    fn fail(&mut self, code: FailureCode) {
        (self.call, self.is_yielding) = (None, false);
        if let Some(prompts) = self.run.take() {
            let (answers, end) =
                (prompts.iter().map(|prompt| prompt.wire).collect(), Err(Failure::transient(code, "")));
            self.say(Frame::Finished(Run { answers, end, usage: Usage::default(), cost_usd: Some(0.5) }));
        }
    }

    fn say(&mut self, frame: Frame) {
        self.stdout.push_back(Input::Frame(frame));
    }
}
