//! All that surrounds a session, doing what its actors do: a store that lags, a pool, a bridge and a clock.

use std::time::Duration;

use super::{
    super::{Disk, send},
    Action,
    agent::{Agent, Move, Prompt, Told, Transcript},
};
use crate::{
    protocol::{
        Amendment, Decision, EventKind, MessageId, Mode, RequestOutcome, Status, Timestamp, TurnId,
        content::{Done, Hash, Job, Task},
        frame::{Call, CallResult, Grant},
    },
    state::{AgentOp, Command, Conversation, Demand, Effect, Input, Recovery, Step},
};

/// Far more than the longest backlog needs.
const MAX_FINISHING_STEPS: usize = 20_000;

pub(super) struct World {
    pub disk: Disk,
    /// Each call whose tool has begun to run.
    pub tool_runs: Vec<Call>,
    /// `None` while it sleeps.
    session: Option<Conversation>,
    committing: Option<Step>,
    agent: Option<(u64, Agent)>,
    /// `None` if it has been lost.
    transcript: Option<Transcript>,
    job: Option<Job>,
    armed: Option<TurnId>,
    running_tools: Vec<Call>,
    now: Timestamp,
    counter: u64,
}

impl World {
    pub(super) fn new(has_files: bool) -> Self {
        Self {
            disk: Disk { has_files, ..Disk::default() },
            job: None,
            tool_runs: Vec::new(),
            session: None,
            committing: None,
            agent: None,
            transcript: None,
            armed: None,
            running_tools: Vec::new(),
            now: Timestamp::from_unix_millis(1),
            counter: 0,
        }
    }

    pub(super) fn act(&mut self, action: Action) {
        self.counter += 1;
        let unique = self.counter.to_string();
        let message = |disk: &Disk, nth: usize| {
            disk.messages.get(nth % disk.messages.len().max(1)).map(|it| it.id.clone())
        };
        match action {
            Action::Send(mode) => self.command(send(&unique, mode, false)),
            Action::StrictSteer => self.command(send(&unique, Mode::Steer, true)),
            Action::SendAgain(nth) => {
                message(&self.disk, nth)
                    .into_iter()
                    .for_each(|id| self.command(send(id.as_str(), Mode::Queue, false)));
            }
            Action::Withdraw(nth) => {
                message(&self.disk, nth).into_iter().for_each(|id| self.command(Command::Withdraw(id)))
            }
            Action::Decide(nth, allow) => {
                let pending = self.disk.pending_requests();
                if let Some(id) = pending.get(nth % pending.len().max(1)) {
                    self.command(Command::Decide(
                        id.clone(),
                        if allow { Decision::allow() } else { Decision::deny() },
                    ));
                }
            }
            Action::Interrupt => self.command(Command::Interrupt { only: None }),
            Action::Cancel => self.command(Command::Cancel),
            Action::SetPaused(is_paused) => self.command(Command::SetPaused(is_paused)),
            Action::SetBudget(dollars) => {
                self.command(Command::Amend(Amendment::default().budget_usd(dollars)))
            }
            Action::Reseed => self.command(Command::Reseed),
            Action::SlotWanted(is_wanted) => self.input(Input::SlotWanted(is_wanted)),
            Action::Flow(times) => (0..times).for_each(|_| self.flow()),
            Action::Store => self.store(),
            Action::AgentReads => {
                self.agent.iter_mut().for_each(|(_, it)| it.read(self.transcript.get_or_insert_default()))
            }
            Action::SessionReads => self.hear_agent(),
            Action::Agent(Move::ForgetTranscript) if self.agent.is_none() => self.transcript = None,
            Action::Agent(play) => {
                if let Some((_, agent)) = &mut self.agent {
                    agent.play(play, self.transcript.get_or_insert_default(), self.armed.as_ref(), unique);
                }
            }
            Action::JobEnds(is_done) => self.end_job(is_done),
            Action::ToolEnds => self.end_tool(),
            Action::ToolDefers => {
                if let Some(call) = self.running_tools.pop() {
                    self.input(Input::CallDeferred(call));
                }
            }
            Action::ResultComes(nth) => {
                if let Some(call) = self.tool_runs.iter().rev().nth(nth % 2) {
                    self.command(Command::Complete(call.id.clone(), CallResult::success("later".into())));
                }
            }
            Action::JumpInTime => self.pass_time(self.next_alarm().unwrap_or_default()),
            Action::PassSeconds(seconds) => self.pass_time(self.now + Duration::from_secs(seconds.into())),
            Action::LoseMachine => {
                self.agent = None;
                self.input(Input::Lost("the machine failed".into()));
            }
            Action::Crash(lands) => self.crash(lands),
            Action::Shutdown => {
                [Input::Drain, Input::Halt].into_iter().for_each(|input| self.input(input));
                self.store();
                self.crash(true);
            }
        }
    }

    /// Lifts all that holds the session, and lets a well-behaved world run until every message is settled.
    pub(super) fn finish(&mut self) {
        for _ in 0..MAX_FINISHING_STEPS {
            // Only if it must be, since a command would wake a session that had failed to arrange that itself.
            if self.disk.last.as_ref().is_some_and(|last| last.session.info.status == Status::Paused) {
                [Command::SetPaused(false), Command::Amend(Amendment::default().budget_usd(None))]
                    .into_iter()
                    .for_each(|it| self.command(it));
            }
            if self.session.is_none() && self.next_alarm().is_none() {
                return;
            }
            let before = self.disk.log.len();
            for action in [
                Action::Flow(6),
                Action::Decide(0, true),
                Action::ToolEnds,
                Action::Agent(Move::Answer),
                Action::Flow(6),
            ] {
                self.act(action);
            }
            if self.disk.log.len() == before {
                self.act(Action::JumpInTime);
            }
        }
        panic!("the session never came to rest");
    }

    fn flow(&mut self) {
        if self.session.as_ref().is_some_and(|session| session.demand() == Demand::Waiting) {
            self.input(Input::SlotGranted(None));
        }
        [Action::Store, Action::JobEnds(true), Action::AgentReads, Action::SessionReads]
            .into_iter()
            .for_each(|action| self.act(action));
    }

    fn next_alarm(&self) -> Option<Timestamp> {
        match &self.session {
            Some(session) => Some(session.deadline()?.at),
            None => self.disk.last.as_ref()?.session.wake_at.filter(|time| *time != Timestamp::AT_NEXT_START),
        }
    }

    fn pass_time(&mut self, until: Timestamp) {
        self.now = self.now.max(until);
        if self.next_alarm().is_some_and(|time| time <= self.now) {
            self.wake();
            self.input(Input::Tick);
        }
    }

    fn crash(&mut self, lands: bool) {
        self.committing
            .take()
            .and_then(|step| step.commit)
            .filter(|_| lands)
            .into_iter()
            .for_each(|it| self.disk.store(it));
        (self.session, self.agent, self.job, self.armed, self.running_tools) = Default::default();
        self.pass_time(self.now);
    }

    fn wake(&mut self) -> &mut Conversation {
        self.session.get_or_insert_with(|| {
            let mut session = self.disk.wake(self.counter);
            session.input(Input::Woken(Recovery::Wake), self.now);
            session
        })
    }

    fn command(&mut self, command: Command) {
        let find = |id: &MessageId| self.disk.messages.iter().find(|message| message.id == *id).cloned();
        let (earlier, now) =
            (if let Command::Send { id, .. } = &command { find(id) } else { None }, self.now);
        self.wake().command(command, earlier.as_ref(), now).unwrap();
        self.follow_through();
    }

    fn input(&mut self, input: Input) {
        if let Some(session) = &mut self.session {
            session.input(input, self.now);
            self.follow_through();
        }
    }

    fn hear_agent(&mut self) {
        let Some((epoch, agent)) = &mut self.agent else { return };
        let (epoch, Some(input)) = (*epoch, agent.stdout.pop_front()) else { return };
        if let Input::Exited(_) = input {
            self.agent = None;
        }
        if self.session.as_ref().is_some_and(|session| session.epoch() == epoch) {
            self.input(input);
        }
    }

    /// Every other collect finds that the host has changed the files too, so that a materialize must follow.
    fn end_job(&mut self, is_done: bool) {
        let Some(Job { number, task, mut holdings, .. }) = self.job.take() else { return };
        match task {
            Task::Collect(_) if self.counter.is_multiple_of(2) => {
                holdings.user = Some(Hash([self.counter as u8; 32]))
            }
            Task::Materialize { .. } => holdings.disk.user = holdings.user,
            _ => {}
        }
        let result = is_done.then(|| Done { holdings, ..Done::default() }).ok_or("the disk failed".into());
        self.input(Input::JobEnded(number, result.into()));
    }

    fn follow_through(&mut self) {
        let stored = self.disk.last.as_ref().map_or(0, |last| last.session.revision);
        if let Some(job) = self.session.as_mut().and_then(|session| session.take_job(stored)) {
            assert!(!job.is_alone || self.agent.is_none(), "a job takes a machine for empty that is not");
            self.job = Some(job);
        }
        let Some(session) = self.session.as_mut().filter(|_| self.committing.is_none()) else { return };
        let holds_slot = !matches!(session.demand(), Demand::Nothing | Demand::Waiting);
        assert!(!holds_slot || session.deadline().is_some(), "a process has no deadline");
        if session.may_sleep() {
            assert!(self.agent.is_none(), "a process outlives its session");
            assert_eq!(session.wake_at(), self.disk.last.as_ref().and_then(|last| last.session.wake_at));
            self.session = None;
        } else {
            self.committing =
                Some(session.take_step()).filter(|step| step.commit.is_some() || !step.effects.is_empty());
        }
    }

    fn store(&mut self) {
        let Some(Step { commit, effects }) = self.committing.take() else { return };
        commit.into_iter().for_each(|commit| self.disk.store(commit));
        effects.into_iter().for_each(|effect| self.carry_out(effect));
        self.follow_through();
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Agent { epoch, op } if self.session.as_ref().unwrap().epoch() == epoch => {
                self.operate(epoch, op)
            }
            Effect::Arm { turn_id, .. } => (self.armed, self.running_tools) = (Some(turn_id), Vec::new()),
            Effect::Disarm => (self.armed, self.running_tools) = Default::default(),
            Effect::Run(call) => self.run_tool(call),
            Effect::Admit { call_id, verdict } => {
                self.running_tools.retain(|call| call.id != call_id);
                let Some((_, agent)) = &mut self.agent else { return };
                match (agent.call.clone().filter(|call| call.id == call_id), verdict) {
                    (Some(_), Ok(Grant { output: Some(output), .. })) => {
                        agent.call_returns(CallResult::success(output))
                    }
                    (Some(call), Ok(_)) => self.run_tool(call),
                    (Some(_), Err(refusal)) => agent.call_returns(CallResult::error(refusal)),
                    (None, _) => {}
                }
            }
            _ => {}
        }
    }

    fn operate(&mut self, epoch: u64, op: AgentOp) {
        let told = match op {
            AgentOp::Start(start) => {
                assert!(
                    self.agent.replace((epoch, Agent::default())).is_none(),
                    "a session has two processes"
                );
                if start.resume.is_none() {
                    self.transcript = Some(Transcript::new());
                }
                Told::Start { can_resume: self.transcript.is_some() }
            }
            AgentOp::Prompt { wire, retold, recap, messages, .. } => {
                let row = |sequence| {
                    self.disk.messages.iter().find(|it| it.accepted == sequence).expect("it is not stored")
                };
                let turn = messages
                    .first()
                    .map_or(recap.as_ref().map(|it| it.turn_id.clone()), |it| row(*it).turn_id.clone());
                Told::Prompt(Prompt { wire, turn, messages: [retold, messages].concat() })
            }
            AgentOp::Yield => Told::Yield,
            AgentOp::Interrupt => Told::Interrupt,
            AgentOp::Close => Told::Close,
            AgentOp::Kill | AgentOp::Serve(_) => {
                return self.agent.iter_mut().for_each(|(_, agent)| agent.die());
            }
        };
        if let Some((_, agent)) = &mut self.agent {
            agent.stdin.push_back(told);
        }
    }

    fn run_tool(&mut self, call: Call) {
        let stored = |is_it: &dyn Fn(&EventKind) -> bool| {
            self.disk.log.iter().filter(|event| is_it(&event.kind)).count()
        };
        assert_eq!(
            stored(&|it| matches!(it, EventKind::ToolCallStarted { call_id, .. } if *call_id == call.id)),
            1
        );
        if call.input[0] == true && !self.tool_runs.contains(&call) {
            let allowed = stored(&|it| {
                matches!(it, EventKind::RequestSettled { outcome: RequestOutcome::Allowed, .. })
            });
            let is_guarded_run = |it: &EventKind| matches!(it, EventKind::ToolCallStarted { call_id, input, .. } if input[0] == true && self.tool_runs.iter().any(|run| run.id == *call_id));
            assert!(stored(&is_guarded_run) < allowed, "a call runs with no approval of its own");
        }
        self.tool_runs.push(call.clone());
        self.running_tools.push(call);
    }

    fn end_tool(&mut self) {
        let Some(Call { id: call_id, .. }) = self.running_tools.pop() else { return };
        self.input(Input::CallEnded { call_id: call_id.clone(), result: CallResult::success("done".into()) });
        if let Some((_, agent)) =
            self.agent.as_mut().filter(|(_, it)| it.call.as_ref().is_some_and(|it| it.id == call_id))
        {
            agent.call_returns(CallResult::success("done".into()));
        }
    }
}
