//! Waiting on sessions, their goals, and the session tools for an outside MCP client.

use std::{sync::Arc, time::Duration};

use serde_json::Value;

use super::{Runtime, Session};
use crate::{
    harness::McpDialect,
    orchestration::{Caller, Wait, WaitResult, session_tools},
    protocol::{Actor, Error, Goal, GoalChange, Result, policy::Policy},
    state::Command,
    tools::{Toolbox, answer_outsider},
};

const OUTSIDE_TOOL_TIMEOUT: Duration = Duration::from_mins(2);

impl Runtime {
    /// Waits until something happens in one of the targets, as an agent's `session_wait` does. Dropping the future
    /// ends the wait, and misses nothing.
    ///
    /// # Errors
    /// [`Error::InvalidWait`] or [`Error::UnknownSession`].
    pub async fn wait(&self, wait: &Wait) -> Result<WaitResult> {
        let result = Caller::host(self.hub.clone()).wait(wait).await;
        result.map_err(|error| if self.hub.is_closed() { Error::ShutDown } else { error })
    }

    /// Answers one JSON-RPC message of an MCP client, which gets the session tools and may reach **every** session.
    /// There is no state between messages, and only a request has an answer.
    pub async fn answer_mcp(&self, message: &Value) -> Option<Value> {
        message.get("id").and(message.get("method"))?;
        let toolbox = self.hub.outside_tools.get_or_init(|| {
            let tools = session_tools(&self.hub.link.outside());
            Arc::new(
                Toolbox::new(tools, &Policy::default(), OUTSIDE_TOOL_TIMEOUT)
                    .expect("the session tools are valid"),
            )
        });
        answer_outsider(toolbox.clone(), McpDialect::DOOR, message).await
    }
}

impl Session {
    /// Its goal, if it has one.
    pub async fn goal(&self) -> Result<Option<Goal>> {
        Ok(self.info().await?.and_then(|info| info.goal))
    }

    /// Gives it an active goal with this text, and says whether that changed anything. It then takes turn after turn,
    /// up to `max_continuations`, until its agent says that the goal is met.
    ///
    /// # Errors
    /// [`Error::InvalidGoal`].
    pub async fn set_goal(&self, text: impl Into<String>) -> Result<bool> {
        self.change_goal(GoalChange::Set(text.into())).await
    }

    /// Has the goal cause no more turns, and says whether it was active. A running turn goes on.
    ///
    /// # Errors
    /// [`Error::NoGoal`].
    pub async fn pause_goal(&self) -> Result<bool> {
        self.change_goal(GoalChange::Pause(None)).await
    }

    /// Makes the goal active again, with all its continuations, and says whether it was paused.
    ///
    /// # Errors
    /// [`Error::NoGoal`].
    pub async fn resume_goal(&self) -> Result<bool> {
        self.change_goal(GoalChange::Resume).await
    }

    /// Removes the goal, and says whether there was one.
    pub async fn clear_goal(&self) -> Result<bool> {
        self.change_goal(GoalChange::Clear).await
    }

    async fn change_goal(&self, change: GoalChange) -> Result<bool> {
        self.act(Command::Goal(change.checked()?, Actor::Host)).await
    }
}
