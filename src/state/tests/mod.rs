//! The state machine with no clock, process or store: time jumps, and the test plays the agent.

mod cases;
mod simulation;

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::{AgentOp, Command, Conversation, Effect, Input, Receipt, Recovery};
use crate::protocol::{
    CallId, Content, DeadlineKind, Event, EventKind, MessageId, Mode, RequestId, Timestamp, Usage,
    frame::{Answer, Call, Exit, Frame, Run, WireId},
    record::{Commit, MessageRecord, StoredSession},
    settings::{FileTraits, Limits, ToolTraits},
};

/// What a store would hold.
#[derive(Default)]
struct Disk {
    log: Vec<Arc<Event>>,
    messages: Vec<MessageRecord>,
    last: Option<Commit>,
    has_files: bool,
}

impl Disk {
    fn store(&mut self, commit: Commit) {
        assert_eq!(commit.session.revision, self.last.as_ref().map_or(0, |last| last.session.revision) + 1);
        let cost = |commit: &Commit| commit.session.info.cost_usd;
        assert!(cost(&commit) >= self.last.as_ref().and_then(cost), "the ledger fell");
        self.log.extend(commit.facts.events.iter().cloned());
        for message in &commit.facts.messages {
            self.messages.retain(|stored| stored.id != message.id);
            self.messages.push(message.clone());
        }
        self.last = Some(commit);
    }

    fn pending_requests(&self) -> Vec<RequestId> {
        let mut pending = Vec::new();
        for event in &self.log {
            match &event.kind {
                EventKind::ApprovalRequested { approvals } => {
                    pending.extend(approvals.iter().map(|it| it.id.clone()))
                }
                EventKind::RequestSettled { request_id, .. } => pending.retain(|id| id != request_id),
                _ => {}
            }
        }
        pending
    }

    fn wake(&self, seed: u64) -> Conversation {
        let files =
            FileTraits { are_synced: self.has_files, has_host_dir: false, has_hot_paths: self.has_files };
        let seed = std::array::from_fn(|at| {
            (seed + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(at as u32 * 7) as u8
        });
        let mut conversation = Conversation::new("s".parse().unwrap(), seed);
        if let Some(last) = &self.last {
            let mut queue = Vec::from_iter(self.messages.iter().filter(|it| it.rank.is_some()).cloned());
            queue.sort_by_key(|message| message.rank);
            conversation
                .restore(
                    StoredSession { record: last.session.clone(), overrides: Default::default(), queue },
                    false,
                )
                .unwrap();
        }
        let names = |names: [&str; 2]| names.map(String::from).into();
        let tools = ToolTraits {
            deferrable: names(["tool", "again"]),
            idempotent: vec!["again".into()],
            are_listed_once: false,
        };
        conversation.bind("agent", Limits { files, ..Limits::default() }, Arc::new(tools), Arc::default());
        conversation
    }
}

fn send(id: &str, mode: Mode, strict: bool) -> Command {
    let content = Arc::new(Content { text: id.into(), ..Content::default() });
    Command::Send { id: MessageId::unchecked(id), content, mode, strict }
}

fn answer(answers: &[WireId], output: &str) -> Frame {
    let end = Ok(Answer { output: output.into(), result: None });
    Frame::Finished(Run { answers: answers.into(), end, usage: Usage::default(), cost_usd: Some(1.0) })
}

fn call(id: &str) -> Call {
    Call { id: CallId::unchecked(id), name: "tool".into(), input: json!({"for": id}) }
}

fn exited() -> Input {
    Input::Exited(Exit::Ended { status: "exit status: 1".into(), stderr_tail: String::new() })
}

/// Stores every step at once.
struct Rig {
    conversation: Conversation,
    disk: Disk,
    now: Timestamp,
    effects: Vec<Effect>,
    /// How much of the log `told` has given out.
    read: usize,
}

impl Rig {
    fn new() -> Self {
        let disk = Disk::default();
        Self {
            conversation: disk.wake(1),
            disk,
            now: Timestamp::from_unix_millis(1),
            effects: Vec::new(),
            read: 0,
        }
    }

    /// A session whose agent has taken the message `a`, as this wire id.
    fn working() -> (Self, WireId) {
        let mut rig = Self::new();
        rig.command(send("a", Mode::Queue, false));
        let wire = rig.start_agent();
        rig.hear(Frame::Native("native".into()));
        rig.hear(Frame::Taken(wire));
        rig.told();
        (rig, wire)
    }

    fn start_agent(&mut self) -> WireId {
        self.input(Input::SlotGranted(None));
        self.hear(Frame::Ready);
        self.prompt().0
    }

    fn command(&mut self, command: Command) -> Receipt {
        let receipt = self.conversation.command(command, None, self.now).unwrap();
        self.store();
        receipt
    }

    fn input(&mut self, input: Input) {
        self.conversation.input(input, self.now);
        self.store();
    }

    fn hear(&mut self, frame: Frame) {
        self.input(Input::Frame(frame));
    }

    fn store(&mut self) {
        let step = self.conversation.take_step();
        step.commit.into_iter().for_each(|commit| self.disk.store(commit));
        self.effects.extend(step.effects);
    }

    fn restart(&mut self, recovery: Recovery) {
        self.conversation = self.disk.wake(self.disk.log.len() as u64);
        self.effects.clear();
        self.input(Input::Woken(recovery));
    }

    fn pass(&mut self, span: Duration) {
        self.now = self.now + span;
        self.input(Input::Tick);
    }

    /// Jumps to the next deadline, which must be of this kind, and returns how far that was.
    fn reach(&mut self, kind: DeadlineKind) -> Duration {
        let deadline = self.conversation.deadline().unwrap();
        assert_eq!(deadline.kind, kind);
        let span = deadline.at.since(self.now);
        self.pass(span);
        span
    }

    /// What the agent has been told since the last call.
    fn ops(&mut self) -> Vec<AgentOp> {
        let op = |effect| if let Effect::Agent { op, .. } = effect { Some(op) } else { None };
        self.effects.drain(..).filter_map(op).collect()
    }

    /// The last prompt's wire id, and its messages.
    fn prompt(&mut self) -> (WireId, String) {
        let Some(AgentOp::Prompt { wire, messages, .. }) = self.ops().pop() else {
            panic!("there was no prompt")
        };
        let text =
            |sequence: &u64| self.disk.log[*sequence as usize - 1].kind.content().unwrap().text.clone();
        (wire, messages.iter().map(text).collect())
    }

    /// The events since the last call, in brief, other than acceptances and changes of status.
    fn told(&mut self) -> Vec<String> {
        let events = &self.disk.log[std::mem::replace(&mut self.read, self.disk.log.len())..];
        let brief = |event: &Arc<Event>| {
            let event = json!(event.kind);
            let keys = ["type", "messageIds", "messageId", "callId", "code", "output", "outcome", "status"];
            let values = keys.iter().filter_map(|key| event.get(key).or(event["payload"].get(key)));
            Vec::from_iter(values.map(Value::to_string)).join(" ").replace('"', "")
        };
        events.iter().map(brief).filter(|it| !it.contains("accepted") && !it.contains("status")).collect()
    }
}
