//! The commands that are clients of a running server.

mod copy;
mod goal;
mod report;
mod requests;
mod rewind;
mod send;
mod tail;

use std::{io, path::Path};

use clap::Args;
use reqwest::Url;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(crate) use self::requests::pending;
use crate::{
    client::Client,
    error::{CliError, Exit},
    terminal::{plain, print},
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Send a message, and return once it is stored
    Send(With<send::Args>),
    /// Follow a session's events, or those of all sessions
    Tail(With<tail::Args>),
    /// List sessions, with families as trees
    Ls(With<report::Filter>),
    /// Say how a session stands, and why it is not moving
    Show(With<Named>),
    /// Let a call run. With no id, list those that wait
    Approve(With<requests::Verdict>),
    /// Refuse a call, or decline a question. With no id, list the calls that wait
    Deny(With<requests::Verdict>),
    /// Answer an agent's question. With no id, list those that wait
    Answer(With<requests::Answer>),
    /// Cancel a session's turn in flight, and keep its queue
    Interrupt(With<Named>),
    /// Stop a session's agent, and keep its work
    Pause(With<Named>),
    /// End a pause
    Resume(With<Named>),
    /// Cancel a session's turn in flight and its queue
    Cancel(With<Named>),
    /// Show, set, pause, resume or clear the goal that a session works towards
    Goal(With<goal::Args>),
    /// Copy files to or from a session
    Cp(With<copy::Args>),
    /// Show what a turn changed in the files
    Diff(With<rewind::Turn>),
    /// Take a session's conversation and files back to before a turn
    Rewind(With<rewind::Turn>),
    /// Copy a session's conversation and files into a new one
    Fork(With<rewind::Fork>),
    /// Print a URL for a server that a session's agent has started
    Preview(With<rewind::Preview>),
    /// Erase a session for good: its work, its log and its files
    Rm(With<Named>),
    /// Sum what was spent
    Usage(With<report::Period>),
    /// Draw the live supervision tree
    Tree(Common),
}

#[derive(Args)]
pub(crate) struct With<T: Args> {
    #[command(flatten)]
    own: T,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
pub(crate) struct Common {
    /// Print the server's JSON
    #[arg(long)]
    json: bool,
    /// The server, which needs STEERAGE_TOKEN [default: the one that owns the config's data_dir]
    #[arg(long, env = "STEERAGE_URL", hide_env_values = true)]
    url: Option<Url>,
}

#[derive(Args)]
pub(crate) struct Named {
    /// The session's id
    session: String,
}

/// A server, and how to show what it says.
struct Desk {
    client: Client,
    wants_json: bool,
}

impl Command {
    pub(crate) async fn run(self, config: Option<&Path>) -> Exit {
        let desk = |common: Common| {
            Client::new(config, common.url.as_ref()).map(|client| Desk { client, wants_json: common.json })
        };
        match self {
            Self::Send(it) => return send::send(&desk(it.common)?, it.own).await,
            Self::Tail(it) => tail::tail(&desk(it.common)?, it.own).await,
            Self::Ls(it) => report::list(&desk(it.common)?, it.own).await,
            Self::Show(it) => report::show(&desk(it.common)?, &it.own.session).await,
            Self::Approve(it) => requests::decide(&desk(it.common)?, it.own, true).await,
            Self::Deny(it) => requests::decide(&desk(it.common)?, it.own, false).await,
            Self::Answer(it) => requests::answer(&desk(it.common)?, it.own).await,
            Self::Interrupt(it) => {
                desk(it.common)?.act(it.own, "interrupt", "interrupted", "no turn is in flight").await
            }
            Self::Pause(it) => desk(it.common)?.act(it.own, "pause", "paused", "it was paused already").await,
            Self::Resume(it) => {
                desk(it.common)?
                    .act(it.own, "resume", "resumed", "it has no pause of its own; see `show`")
                    .await
            }
            Self::Cancel(it) => desk(it.common)?.act(it.own, "cancel", "cancelled", "it has no work").await,
            Self::Goal(it) => goal::goal(&desk(it.common)?, it.own).await,
            Self::Cp(it) => copy::copy(&desk(it.common)?, it.own).await,
            Self::Diff(it) => rewind::diff(&desk(it.common)?, it.own).await,
            Self::Rewind(it) => rewind::rewind(&desk(it.common)?, it.own).await,
            Self::Fork(it) => rewind::fork(&desk(it.common)?, it.own).await,
            Self::Preview(it) => rewind::preview(&desk(it.common)?, it.own).await,
            Self::Rm(it) => {
                let desk = desk(it.common)?;
                desk.confirm(&desk.client.delete(&["sessions", &it.own.session]).await?, "erased")
            }
            Self::Usage(it) => report::usage(&desk(it.common)?, it.own).await,
            Self::Tree(common) => report::tree(&desk(common)?).await,
        }
        .map(|()| 0)
    }
}

impl Desk {
    async fn act(
        &self,
        Named { session }: Named,
        action: &str,
        done: &str,
        otherwise: &str,
    ) -> Result<(), CliError> {
        let effect: Value = self.client.post(&["sessions", &session, action], &json!({})).await?;
        self.confirm(&effect, if effect["changed"] == true { done } else { otherwise })
    }

    fn confirm(&self, answer: &Value, words: &str) -> Result<(), CliError> {
        if self.wants_json { print(&answer.to_string()) } else { print(&plain(words)) }
    }

    /// Prints the answer as it is, or has `show` print it for a person.
    fn present<T: DeserializeOwned>(
        &self,
        answer: Value,
        show: impl FnOnce(T) -> Result<(), CliError>,
    ) -> Result<(), CliError> {
        if self.wants_json { print(&answer.to_string()) } else { show(typed(answer)?) }
    }
}

fn typed<T: DeserializeOwned>(answer: Value) -> Result<T, CliError> {
    serde_json::from_value(answer)
        .map_err(io::Error::other)
        .map_err(CliError::io("read the answer; is the server another release?"))
}

/// The parameters that have a value.
fn query<const N: usize>(pairs: [(&'static str, Option<String>); N]) -> crate::client::Query {
    pairs.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}
