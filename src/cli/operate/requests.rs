//! `steerage approve`, `deny` and `answer`.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use steerage::{Approval, Question};

use super::{Desk, query, typed};
use crate::{
    client::Client,
    error::CliError,
    terminal::{plain, print},
};

#[derive(clap::Args)]
pub(crate) struct Verdict {
    /// The request's id
    id: Option<String>,
    /// Why. The agent is told the reason for a denial
    #[arg(long, requires = "id")]
    reason: Option<String>,
    /// Who decides, for the log
    #[arg(long, value_name = "NAME", env = "USER")]
    by: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct Answer {
    /// The question's id
    #[arg(requires = "answers")]
    id: Option<String>,
    /// One for each part of the question
    answers: Vec<String>,
    /// Who answers, for the log
    #[arg(long, value_name = "NAME", env = "USER")]
    by: Option<String>,
}

pub(super) async fn decide(
    desk: &Desk,
    Verdict { id, reason, by }: Verdict,
    allow: bool,
) -> Result<(), CliError> {
    let Some(id) = id else { return list(desk, "approvals", describe_approval).await };
    let answer =
        desk.client.post(&["approvals", &id], &json!({"allow": allow, "by": by, "reason": reason})).await?;
    desk.confirm(&answer, if allow { "approved" } else { "denied" })
}

pub(super) async fn answer(desk: &Desk, Answer { id, answers, by }: Answer) -> Result<(), CliError> {
    let Some(id) = id else { return list(desk, "questions", describe_question).await };
    desk.confirm(
        &desk.client.post(&["questions", &id], &json!({"answers": answers, "by": by})).await?,
        "answered",
    )
}

pub(crate) async fn pending(
    client: &Client,
    session: Option<&str>,
) -> Result<(Vec<Approval>, Vec<Question>), CliError> {
    Ok((typed(all(client, "approvals", session).await?)?, typed(all(client, "questions", session).await?)?))
}

/// With the whole input, since that is what is approved.
pub(super) fn describe_approval(Approval { id, session_id, name, input, .. }: &Approval) -> String {
    format!("{id}  in {session_id}: {name} {input}")
}

pub(super) fn describe_question(Question { id, session_id, questions, .. }: &Question) -> String {
    let parts = questions.iter().map(|part| {
        let options = Vec::from_iter(part.options.iter().map(|option| option.label.as_str()));
        format!("{:?} {options:?}", part.question)
    });
    format!("{id}  in {session_id}: {}", Vec::from_iter(parts).join("; "))
}

async fn list<T: DeserializeOwned>(
    desk: &Desk,
    kind: &str,
    describe: fn(&T) -> String,
) -> Result<(), CliError> {
    let found = all(&desk.client, kind, None).await?;
    if desk.wants_json {
        return print(&json!({kind: found}).to_string());
    }
    let lines = Vec::from_iter(typed::<Vec<T>>(found)?.iter().map(describe));
    print(&plain(&if lines.is_empty() { format!("no {kind} are pending") } else { lines.join("\n") }))
}

async fn all(client: &Client, kind: &str, session: Option<&str>) -> Result<Value, CliError> {
    #[derive(Deserialize)]
    struct Page {
        #[serde(rename = "approvals", alias = "questions")]
        items: Vec<Value>,
        next: Option<String>,
    }

    let (mut found, mut after) = (Vec::new(), None);
    loop {
        let page: Page =
            client.get(&[kind], &query([("session", session.map(Into::into)), ("after", after)])).await?;
        found.extend(page.items);
        after = page.next;
        if after.is_none() {
            return Ok(found.into());
        }
    }
}
