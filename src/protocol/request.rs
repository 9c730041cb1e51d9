//! What an agent needs of a person, which is consent to a call or the answer to a question.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{CallId, RequestId, SessionId, Timestamp, family::REQUEST_HUMAN_INPUT, policy::QUESTION};

/// A tool call that waits for someone to allow or deny it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Approval {
    /// The id to answer with.
    pub id: RequestId,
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

/// Something that the agent asks a person, in one or more parts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Question {
    /// The id to answer with.
    pub id: RequestId,
    /// The session that waits.
    pub session_id: SessionId,
    /// The parts. Each needs one answer.
    pub questions: Vec<Inquiry>,
    /// When the agent is told that nobody answered.
    pub expires_at: Timestamp,
}

/// One part of a [`Question`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Inquiry {
    /// What is asked.
    pub question: String,
    /// Answers that the agent suggests. Any other text will do too.
    pub options: Vec<Choice>,
    /// Whether the answer may name several options, joined by commas.
    pub multi_select: bool,
}

/// An answer that the agent suggests.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Choice {
    /// The text to answer with.
    pub label: String,
    /// What it would mean.
    pub description: String,
}

impl Question {
    /// A question is kept as a call to the tool `question`, so that both kinds of request share their rules.
    pub(crate) fn of(request: &Approval) -> Option<Self> {
        let questions =
            Vec::deserialize(request.input.get("questions").filter(|_| is_question(&request.name))?).ok();
        Some(Self {
            id: request.id.clone(),
            session_id: request.session_id.clone(),
            questions: questions.filter(|parts| !parts.is_empty())?,
            expires_at: request.expires_at,
        })
    }
}

pub(crate) fn is_question(tool: &str) -> bool {
    tool == QUESTION || tool == REQUEST_HUMAN_INPUT
}

/// An answer to an [`Approval`] or a [`Question`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[must_use]
pub struct Decision {
    pub(crate) allow: bool,
    pub(crate) by: Option<String>,
    pub(crate) reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) answers: Option<Vec<String>>,
}

impl Decision {
    /// Lets the call run.
    pub fn allow() -> Self {
        Self { allow: true, ..Self::deny() }
    }

    /// Refuses the call. The turn goes on without it.
    pub fn deny() -> Self {
        Self { allow: false, by: None, reason: None, answers: None }
    }

    /// Answers a [`Question`]: one text for each of its parts, in order.
    pub fn answer(answers: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { answers: Some(answers.into_iter().map(Into::into).collect()), ..Self::allow() }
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

/// How an [`Approval`] or a [`Question`] ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RequestOutcome {
    /// Someone allowed the call.
    Allowed,
    /// Someone answered the question.
    Answered,
    /// Someone denied the call, or declined to answer.
    Denied,
    /// Nobody answered within `approval_timeout`, so the call was denied.
    Expired,
    /// The call or its turn ended first.
    Withdrawn,
}

impl fmt::Display for RequestOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
