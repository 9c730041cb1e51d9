//! What goes into the state machine, and what comes out.

use std::sync::Arc;

use super::recap::Scope;
use crate::protocol::{
    Actor, Amendment, CallId, Children, Content, DeadlineKind, Decision, GoalChange, MessageId, Mode,
    Overrides, RequestId, SessionId, Timestamp, TurnId,
    content::{Done, Extent, Objects, Root, Snapshot},
    family::{Birth, Dispatch, OwnInput},
    frame::{Call, CallResult, Exit, Frame, Request, Verdict, WireId},
    record::Commit,
};

/// What a caller asks for.
#[derive(Debug, Clone)]
pub(crate) enum Command {
    Send {
        id: MessageId,
        content: Arc<Content>,
        mode: Mode,
        /// A steer that is refused unless a turn is in flight.
        strict: bool,
    },
    Interrupt {
        only: Option<TurnId>,
    },
    Cancel,
    Withdraw(MessageId),
    Decide(RequestId, Decision),
    /// The result of a call that is deferred, or is about to be.
    Complete(CallId, CallResult),
    SetPaused(bool),
    Amend(Amendment),
    Configure(Arc<Overrides>),
    /// Creates a session that has no parent, with its first message, unless it exists.
    Found(Box<Birth>),
    /// Creates a copy of another session, unless this one exists.
    Fork(Box<Fork>),
    Files(FileCommand),
    Reseed,
    Goal(GoalChange, Actor),
    Kin(Kin),
    /// It takes several steps, and no other command may be decided until they are done.
    Erase {
        if_idle_since: Option<Timestamp>,
    },
}

#[derive(Debug, Clone)]
pub(crate) enum FileCommand {
    /// Answered before it is done.
    Sync(Extent),
    Edit(Box<Edit>),
    Rewind(Box<Rewind>),
    DropDisk {
        unused_since: Timestamp,
    },
}

/// Replaces a mount's tree, if the session is still in that era and has that tree.
#[derive(Debug, Clone)]
pub(crate) struct Edit {
    pub era: u64,
    pub is_host: bool,
    pub from: Root,
    pub to: Root,
    pub objects: Objects,
    pub path: String,
    pub is_removal: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Rewind {
    pub before_turn_id: TurnId,
    pub from_sequence: u64,
    pub snapshot: Snapshot,
    pub unstored: Vec<String>,
}

#[derive(Debug, Clone)]
pub(crate) struct Fork {
    pub birth: Birth,
    pub budget_usd: Option<f64>,
    pub source: SessionId,
    pub before_turn_id: Option<TurnId>,
    pub recap: Vec<String>,
}

/// What an agent asks for through its session tools.
#[derive(Debug, Clone)]
pub(crate) enum Kin {
    /// Answered by [`Receipt::Own`].
    Peek,
    /// A wait has reported the inputs up to this sequence, and given these outcomes whole.
    Waited {
        turn_id: TurnId,
        inputs_seen: u64,
        read: Vec<(SessionId, u64)>,
    },
    Spawn {
        child: SessionId,
        birth: Box<Birth>,
        limits: Children,
    },
    Relay {
        id: MessageId,
        from: SessionId,
        text: String,
        hops: u32,
        is_steer: bool,
    },
    SetPaused(bool),
    Cancel,
}

impl Command {
    /// The id of the message that it brings.
    pub(crate) fn message_id(&self) -> Option<&MessageId> {
        if let Self::Send { id, .. } | Self::Kin(Kin::Relay { id, .. }) = self { Some(id) } else { None }
    }

    /// Whether it brings a session into being.
    pub(crate) fn creates_session(&self) -> bool {
        matches!(
            self,
            Self::Send { strict: false, .. }
                | Self::SetPaused(true)
                | Self::Amend(_)
                | Self::Configure(_)
                | Self::Goal(GoalChange::Set(_), _)
        )
    }
}

/// The answer to a [`Command`].
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Receipt {
    /// The message is stored at this sequence.
    Accepted(u64),
    /// A message with that id was stored at this sequence before.
    Repeated(u64),
    Done,
    /// There was nothing for the command to act on.
    Missed,
    /// With what the model is told.
    Refused(String),
    /// The inputs that wait, and the hops of a message that the session sends now.
    Own {
        inputs: Vec<OwnInput>,
        hops: u32,
    },
}

/// What happens to a session other than by a caller's command.
#[derive(Debug, Clone)]
pub(crate) enum Input {
    Woken(Recovery),
    /// With the place of a spare process, if the session is to take one over.
    SlotGranted(Option<String>),
    SlotWanted(bool),
    Frame(Frame),
    Exited(Exit),
    /// The process went down with an actor, for this reason.
    Lost(String),
    /// The bridge has a call that policy does not deny. [`Effect::Admit`] answers it.
    CallBegun {
        turn_id: TurnId,
        call: Call,
        needs_approval: bool,
    },
    /// Its tool will give the result later. [`Effect::Admit`] brings that, or says that the call is held.
    CallDeferred(Call),
    AuthNeeded {
        call_id: CallId,
        name: String,
        error: String,
    },
    CallEnded {
        call_id: CallId,
        result: CallResult,
    },
    /// From this position of the inbox.
    Dispatch(u64, Dispatch),
    FilesRemoved,
    /// The job with this number.
    JobEnded(u64, Box<Result<Done, String>>),
    /// A deadline may be due. An early or late tick is harmless.
    Tick,
    /// Finish the running turn and begin no other.
    Drain,
    /// Stop now; the running turn goes on at the next start.
    Halt,
}

/// Why a session is read from the store.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Recovery {
    /// It was asleep, or its host died.
    Wake,
    /// Its actor failed, for this reason.
    Crash(String),
    /// It did not act on this deadline, so the supervisor ended it.
    Overdue(DeadlineKind),
    /// Its actors keep failing, last for this reason.
    GiveUp(String),
}

pub(crate) struct Step {
    pub commit: Option<Commit>,
    /// To be carried out in order, once the commit and all before it are stored.
    pub effects: Vec<Effect>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Effect {
    /// Void once the conversation has left `epoch`.
    Agent {
        epoch: u64,
        op: AgentOp,
    },
    /// `opener` is the sequence of the message whose metadata the tools get.
    Arm {
        turn_id: TurnId,
        opener: Option<u64>,
        calls_left: u32,
    },
    Disarm,
    /// Run a host call that no agent waits for. Its end comes as [`Input::CallEnded`].
    Run(Call),
    /// The session's tools have changed.
    ListTools,
    /// Answered by [`Input::FilesRemoved`].
    RemoveFiles {
        place: Option<String>,
    },
    Admit {
        call_id: CallId,
        verdict: Verdict,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum AgentOp {
    Start(Start),
    /// Write these in order. Messages are given by the sequences at which they were accepted.
    Prompt {
        wire: WireId,
        notes: Vec<String>,
        retold: Vec<u64>,
        recap: Option<Scope>,
        messages: Vec<u64>,
    },
    Yield,
    Interrupt,
    /// Hand the agent's request to the bridge.
    Serve(Request),
    /// Close its input, so that it exits.
    Close,
    Kill,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Start {
    /// Names the session's directory.
    pub place: String,
    pub resume: Option<String>,
    pub budget_usd: Option<f64>,
}

/// What a session needs of the pool.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Demand {
    Nothing,
    Waiting,
    Busy,
    Idle,
    /// It holds a slot that it is about to give back.
    Leaving,
}
