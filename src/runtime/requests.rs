//! Listing and answering what agents need of people, across sessions.

use super::{Pending, Runtime};
use crate::{
    protocol::{Approval, Decision, Error, Question, RequestId, Result, record::RequestRecord},
    state::{Command, Receipt},
};

/// The most that a decision's texts may hold together.
const MAX_DECISION_BYTES: usize = 64 << 10;

impl Runtime {
    /// The tool calls that wait for approval in all sessions, oldest first.
    pub fn approvals(&self) -> Pending<Approval> {
        Pending::new(self.clone(), false, Some)
    }

    /// The questions that wait for an answer in all sessions, oldest first.
    pub fn questions(&self) -> Pending<Question> {
        Pending::new(self.clone(), true, |request| Question::of(&request))
    }

    /// Lets a call that waits for approval run.
    ///
    /// # Errors
    /// As for [`decide`](Self::decide).
    pub async fn approve(&self, id: impl AsRef<str>) -> Result<()> {
        self.decide(id, Decision::allow()).await
    }

    /// Refuses a call that waits for approval, or declines a question. The agent is told the reason.
    ///
    /// # Errors
    /// As for [`decide`](Self::decide).
    pub async fn deny(&self, id: impl AsRef<str>, reason: impl Into<String>) -> Result<()> {
        self.decide(id, Decision::deny().reason(reason)).await
    }

    /// Answers a question, with one text for each of its parts.
    ///
    /// # Errors
    /// As for [`decide`](Self::decide).
    pub async fn answer(
        &self,
        id: impl AsRef<str>,
        answers: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<()> {
        self.decide(id, Decision::answer(answers)).await
    }

    /// Settles an approval or a question, and returns once that is stored. A parked turn then goes on.
    ///
    /// # Errors
    /// [`Error::UnknownRequest`], [`Error::InvalidAnswer`], or [`Error::RequestSettled`] if it is no longer
    /// pending.
    pub async fn decide(&self, id: impl AsRef<str>, decision: Decision) -> Result<()> {
        let id: RequestId = id.as_ref().parse()?;
        let request = self.pending_request(&id).await?;
        if let Some(needs) = misfit(&decision, &request) {
            return Err(Error::InvalidAnswer(id, needs));
        }
        let session = self.session(request.session_id)?;
        if session.submit(Command::Decide(id.clone(), decision), false).await? != Receipt::Done {
            self.pending_request(&id).await?;
            return Err(Error::UnknownRequest(id));
        }
        Ok(())
    }

    async fn pending_request(&self, id: &RequestId) -> Result<Approval> {
        match self.read(self.hub.store.request(id).await)? {
            Some(RequestRecord { approval, outcome: None }) => Ok(approval),
            Some(RequestRecord { outcome: Some(outcome), .. }) => {
                Err(Error::RequestSettled(id.clone(), outcome))
            }
            None => Err(Error::UnknownRequest(id.clone())),
        }
    }
}

/// What the request needs, if the decision is not that.
fn misfit(Decision { allow, by, reason, answers }: &Decision, request: &Approval) -> Option<String> {
    let parts = Question::of(request).map(|question| question.questions.len());
    if by.iter().chain(reason).chain(answers.iter().flatten()).map(String::len).sum::<usize>()
        > MAX_DECISION_BYTES
    {
        Some("an answer of at most 64 KiB".into())
    } else if !allow || answers.as_ref().map(Vec::len) == parts {
        None
    } else if let Some(parts) = parts {
        Some(format!("one answer for each part of its question, which has {parts}"))
    } else {
        Some("to be approved or denied, since it is no question".into())
    }
}
