//! `steerage tail`.

use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use serde_json::Value;
use steerage::{Event, EventKind, SessionInfo};

use super::{Desk, query};
use crate::{
    client::Query,
    error::CliError,
    terminal::{BOLD, NOTICE},
    view::{Text, View, summary},
};

const RECENT_EVENTS: u64 = 100;
/// The members of a payload that say most about an event.
const TELLING_MEMBERS: [&str; 8] =
    ["text", "output", "error", "status", "name", "reason", "outcome", "content"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The session's id [default: all sessions]
    session: Option<String>,
    /// Begin after this sequence or cursor; 0 is the start [default: a session's last 100 events, or else now]
    #[arg(long, value_name = "CURSOR")]
    after: Option<String>,
    /// Of all sessions, only events of these types
    #[arg(long, value_name = "TYPE,...", conflicts_with = "session")]
    types: Option<String>,
    /// Stop at the end of the log
    #[arg(long)]
    no_follow: bool,
}

pub(super) async fn tail(desk: &Desk, args: Args) -> Result<(), CliError> {
    let (path, after) = match (args.session.as_deref(), args.after) {
        (Some(session), Some(after)) => (vec!["sessions", session, "events"], after),
        (Some(session), None) => {
            (vec!["sessions", session, "events"], recent(desk, session).await?.to_string())
        }
        (None, after) => {
            (vec!["events"], after.unwrap_or_else(|| if args.no_follow { "0" } else { "now" }.into()))
        }
    };
    let query = query([("after", Some(after)), ("types", args.types)]);
    let mut events =
        if args.no_follow { stored(desk, &path, query) } else { desk.client.events(&path, query) };
    let mut view = View::new(Text::Together);
    while let Some(json) = events.try_next().await? {
        match serde_json::from_str(&json) {
            _ if desk.wants_json => view.raw_line(&json),
            Ok(event) if args.session.is_some() => converse(&mut view, &event),
            _ => {
                view.line(anstyle::Style::new(), &in_brief(&serde_json::from_str(&json).unwrap_or_default()))
            }
        }
        if view.has_failed() {
            break;
        }
    }
    view.finish()
}

async fn recent(desk: &Desk, session: &str) -> Result<u64, CliError> {
    match desk.client.get::<SessionInfo>(&["sessions", session], &vec![]).await {
        Err(error) if error.code() == Some("unknown_session") => {
            crate::terminal::note(NOTICE, &format!("{error}\n"));
            Ok(0)
        }
        info => Ok(info?.last_sequence.saturating_sub(RECENT_EVENTS)),
    }
}

fn stored<'a>(desk: &'a Desk, path: &'a [&str], query: Query) -> BoxStream<'a, Result<String, CliError>> {
    let pages = stream::try_unfold(Some(query), move |query| async move {
        let Some(mut query) = query else { return Ok::<_, CliError>(None) };
        let page: Value = desk.client.get(path, &query).await?;
        let events = page["events"].as_array().map_or(&[][..], Vec::as_slice);
        let sequence = || events.last().map(|event| event["sequence"].to_string());
        query[0].1 = page["cursor"].as_str().map(String::from).or_else(sequence).unwrap_or_default();
        let lines = Vec::from_iter(events.iter().map(|event| Ok(event.to_string())));
        Ok(Some((stream::iter(lines), (page["hasMore"] == true).then_some(query))))
    });
    pages.try_flatten().boxed()
}

/// As a chat shows it, with both sides, and with what an operator can answer.
fn converse(view: &mut View, event: &Event) {
    match &event.kind {
        EventKind::MessageAccepted { content, .. } => view.line(BOLD, &format!("> {}", content.text)),
        EventKind::ApprovalRequested { approvals, .. } => {
            approvals.iter().for_each(|it| {
                view.line(NOTICE, &format!("? {} waits: steerage approve {}", it.name, it.id))
            });
        }
        EventKind::QuestionAsked { request, .. } => {
            request.questions.iter().for_each(|part| view.line(NOTICE, &format!("? {}", part.question)));
            view.line(NOTICE, &format!("? it waits: steerage answer {} ANSWER", request.id));
        }
        EventKind::RequestSettled { outcome, .. } => view.line(NOTICE, &format!("  └ {outcome}")),
        _ => view.show(event),
    }
}

fn in_brief(event: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let telling = TELLING_MEMBERS.iter().find_map(|member| event["payload"][member].as_str());
    let [time, session, kind] = ["occurredAt", "sessionId", "type"].map(|member| text(&event[member]));
    format!("{time}  {session}  {kind}  {}", summary(telling.unwrap_or_default())).trim_end().into()
}
