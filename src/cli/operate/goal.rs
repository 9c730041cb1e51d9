//! `steerage goal`.

use reqwest::Method;
use serde_json::{Value, json};
use steerage::Goal;

use super::Desk;
use crate::{
    error::CliError,
    terminal::{plain, print},
};

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("change").args(["text", "pause", "resume", "clear"])))]
pub(crate) struct Args {
    /// The session's id
    session: String,
    /// The goal to set
    text: Option<String>,
    /// Have the goal cause no more turns
    #[arg(long)]
    pause: bool,
    /// Make a paused goal active again
    #[arg(long)]
    resume: bool,
    /// Remove the goal
    #[arg(long)]
    clear: bool,
    /// The agent of a new session
    #[arg(long, value_name = "NAME", requires = "text")]
    agent: Option<String>,
}

pub(super) async fn goal(desk: &Desk, args: Args) -> Result<(), CliError> {
    let (client, path) = (&desk.client, &["sessions", &args.session, "goal"]);
    let answer: Value = match args {
        Args { clear: true, .. } => {
            let effect: Value = client.delete(path).await?;
            return desk
                .confirm(&effect, if effect["changed"] == true { "cleared" } else { "it has no goal" });
        }
        Args { text: Some(ref text), ref agent, .. } => {
            client.write(Method::PUT, path, &json!({"text": text, "agent": agent})).await?
        }
        Args { pause: false, resume: false, .. } => client.get(path, &vec![]).await?,
        Args { pause, .. } => {
            client
                .write(Method::PATCH, path, &json!({"status": if pause { "paused" } else { "active" }}))
                .await?
        }
    };
    desk.present(answer, |goal: Goal| print(&plain(&describe(&goal))))
}

pub(super) fn describe(Goal { text, status, note, .. }: &Goal) -> String {
    format!("{status}{}: {text}", note.as_ref().map(|note| format!(" ({note})")).unwrap_or_default())
}
