//! Breaking actors on purpose.

use crate::{
    actors::{Role, Sabotage},
    runtime::{Runtime, Session},
};

/// What goes wrong with an actor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// It is killed, in whatever it is doing.
    Kill,
    /// It panics once it has handled what is already in its mailbox.
    Panic,
    /// It enters a handler that never returns, until a deadline or `handler_timeout` ends it.
    Wedge,
}

/// Breaks the actor with this role, and says whether there was one.
///
/// `session` says whose supervisor, session, bridge or machine is meant; it must be awake. The runtime,
/// journal and pool belong to no session.
pub fn inject(runtime: &Runtime, role: Role, session: Option<&Session>, fault: Fault) -> bool {
    let session = session.filter(|_| !matches!(role, Role::Runtime | Role::Journal | Role::Pool));
    let Some(node) = runtime.hub.find(role, session.map(Session::id)) else { return false };
    match fault {
        Fault::Kill => node.kill("was killed by the test kit"),
        Fault::Panic => node.sabotage(Sabotage::Panic),
        Fault::Wedge => node.sabotage(Sabotage::Wedge),
    }
    true
}
