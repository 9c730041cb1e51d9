//! A picture of the live tree. Taking one sends no message, so it works while actors are stuck.

use std::{fmt, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Hub, node::Node};
use crate::protocol::{Deadline, SessionId, Status, Timestamp};

/// An actor and all below it, as [`Runtime::tree`](crate::Runtime::tree) found them.
///
/// It displays as a drawing of the tree.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Tree {
    /// What the actor is.
    pub role: Role,
    /// How many actors it has replaced under the same parent.
    pub restarts: u32,
    /// Whether it has been in one handler for a while. It is killed at `handler_timeout`.
    pub stuck: bool,
    /// For a supervisor, its session.
    pub session: Option<SessionGauge>,
    /// The actors that it supervises, in the order in which they first start.
    pub children: Vec<Tree>,
}

/// How an awake session stands.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SessionGauge {
    /// The session.
    pub id: SessionId,
    /// What it is doing.
    pub status: Status,
    /// How many messages wait behind the turn in flight.
    pub queued: usize,
    /// The deadline that its supervisor has armed.
    pub deadline: Option<Deadline>,
}

/// An actor's place in the tree.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// The root.
    Runtime,
    /// Stores what sessions decide.
    Journal,
    /// Hands out slots, and wakes sessions that are due.
    Pool,
    /// Arms one session's deadlines, and restarts the three below.
    Supervisor,
    /// Works through the session's mailbox.
    Session,
    /// Serves tool calls.
    Bridge,
    /// Owns the agent's process.
    Machine,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Hub {
    pub(crate) fn tree(&self) -> Tree {
        let root = self.tree.lock().clone();
        Tree::of(&root.unwrap_or_else(|| Node::new(Role::Runtime, None, 0)))
    }

    /// The live actor with this role, in this session if the role is one of a session's.
    #[cfg(feature = "testing")]
    pub(crate) fn find(&self, role: Role, session: Option<&SessionId>) -> Option<std::sync::Arc<Node>> {
        let mut left = Vec::from_iter(self.tree.lock().clone());
        let mut found = None;
        while let Some(node) = left.pop() {
            left.extend(node.children());
            let is_wanted = node.role == role && node.seat.as_ref().map(|seat| seat.id()) == session;
            found = found.or(is_wanted.then_some(node));
        }
        found
    }
}

impl Tree {
    /// The supervisor of a session, if the session is awake.
    pub fn supervisor(&self, session: impl AsRef<str>) -> Option<&Self> {
        let is_wanted = |gauge: &SessionGauge| gauge.id.as_str() == session.as_ref();
        self.children.iter().find(|child| child.session.as_ref().is_some_and(is_wanted))
    }

    /// The first child with this role.
    pub fn child(&self, role: Role) -> Option<&Self> {
        self.children.iter().find(|child| child.role == role)
    }

    fn of(node: &Node) -> Self {
        let session = node.seat.as_ref().filter(|_| node.role == Role::Supervisor).map(|seat| {
            let gauge = seat.gauge.lock();
            SessionGauge {
                id: seat.id().clone(),
                status: gauge.status,
                queued: gauge.queued,
                deadline: gauge.deadline,
            }
        });
        // Newest first: an actor that was just replaced may be listed beside its successor.
        let mut children = Vec::from_iter(node.children().iter().rev().map(|child| Self::of(child)));
        let key = |child: &Self| (child.role, child.session.as_ref().map(|session| session.id.clone()));
        children.sort_by_key(key);
        children.dedup_by_key(|child| key(child));
        Self { role: node.role, restarts: node.restarts, stuck: node.is_stuck(), session, children }
    }

    fn draw(&self, f: &mut fmt::Formatter<'_>, indent: &str, now: Timestamp) -> fmt::Result {
        write!(f, "{}", self.role)?;
        if let Some(SessionGauge { id, status, queued, deadline }) = &self.session {
            write!(f, " {id:?}: {status}")?;
            if *queued > 0 {
                write!(f, ", {queued} queued")?;
            }
            if let Some(Deadline { at, kind }) = deadline {
                let left = Duration::from_secs(at.since(now).as_secs_f64().ceil() as u64);
                write!(f, ", {kind} deadline in {}", humantime::format_duration(left))?;
            }
        }
        if self.restarts > 0 {
            write!(f, " (restarts: {})", self.restarts)?;
        }
        if self.stuck {
            write!(f, " (stuck)")?;
        }
        for (nth, child) in (1..).zip(&self.children) {
            let (branch, trunk) =
                if nth == self.children.len() { ("└── ", "    ") } else { ("├── ", "│   ") };
            write!(f, "\n{indent}{branch}")?;
            child.draw(f, &format!("{indent}{trunk}"), now)?;
        }
        Ok(())
    }
}

impl fmt::Display for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.draw(f, "", Timestamp::now())
    }
}
