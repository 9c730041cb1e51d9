//! Requests for a person's consent to a tool call, and their answers.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ApprovalId, CallId, SessionId, Timestamp};

/// A tool call that waits for someone to allow or deny it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Approval {
    /// The id to answer with.
    pub id: ApprovalId,
    /// The session that waits.
    pub session_id: SessionId,
    /// The call that waits.
    pub call_id: CallId,
    /// The tool's name.
    pub name: String,
    /// The input that the tool would get.
    pub input: Value,
    /// When the call is denied for want of an answer.
    pub expires_at: Timestamp,
}

/// An answer to an [`Approval`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Decision {
    pub(crate) allow: bool,
    pub(crate) by: Option<String>,
    pub(crate) reason: Option<String>,
}

impl Decision {
    /// Lets the call run.
    pub fn allow() -> Self {
        Self { allow: true, by: None, reason: None }
    }

    /// Refuses the call. The turn goes on without it.
    pub fn deny() -> Self {
        Self { allow: false, by: None, reason: None }
    }

    /// Records who decided.
    pub fn by(self, who: impl Into<String>) -> Self {
        Self { by: Some(who.into()), ..self }
    }

    /// Records why. The agent is told the reason for a denial.
    pub fn reason(self, why: impl Into<String>) -> Self {
        Self { reason: Some(why.into()), ..self }
    }
}

/// How an [`Approval`] ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ApprovalOutcome {
    /// Someone allowed the call.
    Allowed,
    /// Someone denied the call.
    Denied,
    /// Nobody answered within `approval_timeout`, so the call was denied.
    Expired,
    /// The call or its turn ended first.
    Withdrawn,
}

impl fmt::Display for ApprovalOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
