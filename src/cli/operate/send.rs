//! `steerage send`.

use futures::TryStreamExt;
use serde_json::{Value, json};
use steerage::{MessageInfo, MessageState};

use super::{Desk, typed};
use crate::{
    error::{Exit, UNANSWERED},
    host::{Host, Receipt},
    terminal::{self, BAD, note, print},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The session's id. A new one is made
    session: String,
    /// The message, or `-` to read it from stdin
    text: String,
    /// Your own id for the message, which makes a repeat harmless
    #[arg(long)]
    id: Option<String>,
    /// What it does if a turn is in flight
    #[arg(long, default_value = "queue", value_parser = ["queue", "steer", "interrupt"])]
    mode: String,
    /// The agent for a new session [default: the only one, or "default"]
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Your own data, for tools and the outcome
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Value>(text))]
    metadata: Option<Value>,
    /// Wait for the outcome, print the reply, and exit with 1 unless it completed
    #[arg(long)]
    wait: bool,
}

pub(super) async fn send(desk: &Desk, args: Args) -> Exit {
    let Args { session, text, id, mode, agent, metadata, wait } = args;
    let text = terminal::text_or_stdin(&text)?;
    // With an id it can be sent again, if the answer is lost.
    let id = id.unwrap_or_else(|| format!("msg_{:032x}", rand::random::<u128>()));
    let body = json!({"text": text, "id": id, "mode": mode, "agent": agent, "metadata": metadata});
    let path = ["sessions", &session, "messages"];
    let answer: Value = desk.client.patiently(|| desk.client.post(&path, &body)).await?;
    let Receipt { message_id, sequence } = typed(answer.clone())?;
    if !wait {
        return desk.confirm(&answer, message_id.as_str()).map(|()| 0);
    }
    // The stream, unlike a long poll, outlasts a restart of the server.
    let host = Host::served(desk.client.clone(), session.parse()?, None);
    let mut events = host.events(sequence);
    host.refuse_to_wait_if_paused().await?;
    while let Some(event) =
        events.try_next().await?.filter(|event| !event.kind.settles().contains(&message_id))
    {
        host.refuse_to_wait_after(&event).await?;
    }
    let answer: Value =
        desk.client.get(&["sessions", &session, "messages", message_id.as_str()], &vec![]).await?;
    let is_completed = answer["state"] == json!(MessageState::Completed);
    desk.present(answer, |message: MessageInfo| match (message.result, message.output) {
        (Some(result), _) => print(&result.to_string()),
        (_, Some(output)) => print(&terminal::plain(&output)),
        _ => {
            let cause =
                message.failure.map(|failure| failure.to_string()).or(message.reason).unwrap_or_default();
            note(BAD, &format!("{}: {cause}\n", message.state));
            Ok(())
        }
    })?;
    Ok(if is_completed { 0 } else { UNANSWERED })
}
