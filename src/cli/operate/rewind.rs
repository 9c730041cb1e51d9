//! `steerage diff`, `rewind`, `fork` and `preview`.

use serde_json::{Value, json};
use steerage::{Diff, FileDiff, FileKind, Rewound};

use super::Desk;
use crate::{
    error::CliError,
    terminal::{plain, print},
};

/// How far back in a log the latest turn is looked for at a time.
const PAGE: u64 = 200;

#[derive(clap::Args)]
pub(crate) struct Turn {
    /// The session's id
    session: String,
    /// The turn's id [default: the latest that has not been rewound]
    turn: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct Fork {
    /// The session's id
    session: String,
    /// The new session's
    id: String,
    /// The first turn that the copy is not to have [default: it has all]
    #[arg(long, value_name = "TURN")]
    before: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct Preview {
    /// The session's id
    session: String,
    /// The port that the agent's server listens on
    port: u16,
}

pub(super) async fn diff(desk: &Desk, turn: Turn) -> Result<(), CliError> {
    let path = ["sessions", &turn.session, "turns", &turn.id(desk).await?, "diff"];
    desk.present(desk.client.get(&path, &vec![]).await?, |diff: Diff| {
        diff.files
            .iter()
            .try_for_each(|file| print(&plain(describe(file).strip_suffix('\n').unwrap_or_default())))?;
        if diff.omitted > 0 { print(&format!("and {} more files", diff.omitted)) } else { Ok(()) }
    })
}

fn describe(FileDiff { path, before, after, patch, .. }: &FileDiff) -> String {
    let kind = |kind: &FileKind| json!(kind).as_str().unwrap_or_default().to_owned();
    let change = match (before, after) {
        (Some(before), Some(after)) if before != after => format!("was {}, is {}", kind(before), kind(after)),
        (None, Some(after)) => format!("new {}", kind(after)),
        (_, None) => "deleted".into(),
        _ => "changed".into(),
    };
    format!("{path:?}: {change}\n{}", patch.as_deref().unwrap_or("(binary, or too large to show)\n"))
}

pub(super) async fn rewind(desk: &Desk, turn: Turn) -> Result<(), CliError> {
    let id = turn.id(desk).await?;
    let answer =
        desk.client.post(&["sessions", &turn.session, "rewind"], &json!({"beforeTurnId": id})).await?;
    desk.present(answer, |Rewound { unstored, .. }| {
        print(&plain(&format!("rewound to before {id}")))?;
        unstored.iter().try_for_each(|path| print(&format!("not stored, and still on the disk: {path:?}")))
    })
}

pub(super) async fn fork(desk: &Desk, Fork { session, id, before }: Fork) -> Result<(), CliError> {
    let answer =
        desk.client.post(&["sessions", &session, "fork"], &json!({"id": id, "beforeTurnId": before})).await?;
    desk.confirm(&answer, &format!("forked as {id}"))
}

pub(super) async fn preview(desk: &Desk, Preview { session, port }: Preview) -> Result<(), CliError> {
    let answer: Value = desk.client.post(&["sessions", &session, "previews"], &json!({"port": port})).await?;
    desk.confirm(&answer, answer["url"].as_str().unwrap_or_default())
}

impl Turn {
    async fn id(&self, desk: &Desk) -> Result<String, CliError> {
        if let Some(id) = &self.turn {
            return Ok(id.clone());
        }
        let info: Value = desk.client.get(&["sessions", &self.session], &vec![]).await?;
        let mut through = info["lastSequence"].as_u64().unwrap_or(0);
        while through > 0 {
            let (start, mut latest) = (through.saturating_sub(PAGE), None);
            let mut after = start;
            while after < through {
                let query = vec![("after", after.to_string()), ("limit", (through - after).to_string())];
                let page: Value = desk.client.get(&["sessions", &self.session, "events"], &query).await?;
                let events = page["events"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter(|it| it["sequence"].as_u64() <= Some(through));
                after =
                    events.clone().next_back().and_then(|last| last["sequence"].as_u64()).unwrap_or(through);
                latest = events
                    .rev()
                    .find(|it| it["type"] == "turn.started" || it["type"] == "session.rewound")
                    .cloned()
                    .or(latest);
            }
            through = match &latest {
                Some(event) if let Some(id) = event["turnId"].as_str() => return Ok(id.into()),
                Some(rewind) => rewind["payload"]["fromSequence"].as_u64().unwrap_or(1) - 1,
                None => start,
            };
        }
        Err(CliError::Refused {
            code: "unknown_turn".into(),
            detail: "the session has no turn that stands; name one".into(),
        })
    }
}
