//! `session_wait` and its neighbours, as ordinary tools over a port of their own.

mod caller;
mod changing;
mod envelope;
mod goal_tools;
mod port;
mod reading;
mod summary;
mod wait;

#[cfg(test)]
mod tests;

pub(crate) use self::{
    caller::{Caller, Link},
    goal_tools::goal_tools,
    port::{NewSession, Port},
};
pub use self::{
    envelope::{TargetChanges, WaitResult},
    summary::{EventSummary, SummaryFailure},
    wait::{
        SESSION_WAIT_COMPLETION_EVENT_TYPES, SESSION_WAIT_DEFAULT_SECONDS, SESSION_WAIT_EVENT_TYPES,
        SESSION_WAIT_EVENTS_PER_TARGET, SESSION_WAIT_MAX_SECONDS, SESSION_WAIT_MAX_TARGETS, Wait, WaitFor,
    },
};
use crate::tools::Tool;

/// The tools that work on other sessions. An outside client has these too.
pub(crate) fn session_tools(link: &Link) -> Vec<Tool> {
    [reading::tools(link), changing::tools(link)].concat()
}

/// All that an agent with `children` has.
pub(crate) fn agent_tools(link: &Link) -> Vec<Tool> {
    [session_tools(link), changing::parking_tools(), goal_tools(link)].concat()
}
