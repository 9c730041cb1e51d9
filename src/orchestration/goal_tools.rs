//! The tools with which an agent keeps its own session's goal.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Caller, Link};
use crate::{
    protocol::{
        Actor, Error, GoalChange,
        family::{GOAL_SET, GOAL_UPDATE},
    },
    state::{Command, Receipt},
    tools::{Tool, ToolError},
};

const SET: &str = "Sets your goal. While it is active you are given another turn each time that you end one, until you call \
                   goal_complete or goal_pause. Use it only for work that needs several turns.";
const UPDATE: &str =
    "Changes your goal's text. If a person set the goal, the change waits for their approval.";
const COMPLETE: &str = "Says that your goal is met. Then give your final answer.";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Text {
    /// What is to be achieved.
    text: String,
    /// Why, for the person who must approve a change.
    #[serde(rename = "rationale")]
    _rationale: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Progress {
    progress_note: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Completion {
    /// What shows that it is met.
    evidence: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Pause {
    /// Why you cannot go on.
    rationale: String,
}

pub(crate) fn goal_tools(link: &Link) -> Vec<Tool> {
    vec![
        link.tool(GOAL_SET, SET, |caller, it: Text| change(caller, GoalChange::Set(it.text))).idempotent(),
        link.tool(GOAL_UPDATE, UPDATE, |caller, it: Text| change(caller, GoalChange::Update(it.text)))
            .idempotent(),
        link.tool("goal_progress", "Notes progress on your goal.", |caller, it: Progress| {
            change(caller, GoalChange::Progress(it.progress_note))
        }),
        link.tool("goal_complete", COMPLETE, |caller, it: Completion| {
            change(caller, GoalChange::Complete(it.evidence))
        })
        .idempotent(),
        link.tool("goal_pause", "Pauses a goal that you cannot go on with.", |caller, it: Pause| {
            change(caller, GoalChange::Pause(Some(it.rationale)))
        })
        .idempotent(),
    ]
}

async fn change(caller: Caller, change: GoalChange) -> Result<String, ToolError> {
    let receipt = caller
        .submit(caller.id().ok_or(Error::NoGoal)?, Command::Goal(change.checked()?, Actor::Agent))
        .await?;
    let goal = caller.own_info().await?.and_then(|own| own.goal).ok_or(Error::NoGoal)?;
    Ok(format!(
        "{} The goal is {}.",
        if receipt == Receipt::Done { "Done." } else { "Nothing changed." },
        goal.status
    ))
}
