//! The one session of a `run` or a `chat`: in a runtime of its own, or in the server that owns the data directory.

use std::path::Path;

use futures::{StreamExt, TryStreamExt, future::ready, stream::BoxStream};
use serde::Deserialize;
use serde_json::{Value, json};
use steerage::{
    Approval, Decision, Error, Event, EventKind, MessageId, MessageInfo, Mode, Question, RequestId, Runtime,
    Session, SessionId, SessionInfo, Status,
};
use tempfile::TempDir;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    address,
    client::Client,
    config::Config,
    error::CliError,
    terminal::{NOTICE, note},
};

type Result<T> = std::result::Result<T, CliError>;

#[derive(clap::Args)]
pub(crate) struct Target {
    /// The conversation to go on with, or to start under this id [default: a new one]
    #[arg(long, value_name = "ID")]
    pub session: Option<String>,
    /// The agent for a new session [default: the only one, or "default"]
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
}

pub(crate) struct Host {
    id: SessionId,
    owner: Owner,
}

enum Owner {
    This { runtime: Runtime, session: Session, temporary: Option<TempDir> },
    Server { client: Client, agent: Option<String>, left: CancellationToken },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Receipt {
    pub message_id: MessageId,
    pub sequence: u64,
}

impl Host {
    pub(crate) async fn start(config: Option<&Path>, target: &Target) -> Result<Self> {
        let config = Config::load(config)?;
        let id = target.session.clone().unwrap_or_else(|| format!("{:012x}", rand::random::<u64>() >> 16));
        let (id, data_dir): (SessionId, _) = (id.parse()?, config.data_dir()?);
        if address::find(&data_dir).is_some() {
            return Ok(Self::served(Client::of_owner(data_dir)?, id, target.agent.clone()));
        }
        let builder = config.builder(None)?.wake_all(false);
        let (started, temporary) = match builder.clone().start().await {
            Err(Error::DataDirInUse(path)) if target.session.is_none() => {
                note(NOTICE, &format!("{} is in use, so this conversation is temporary\n", path.display()));
                let dir = tempfile::tempdir().map_err(CliError::io("make a temporary store"))?;
                (builder.data_dir(dir.path()).start().await, Some(dir))
            }
            started => (started, None),
        };
        let runtime = started.map_err(|error| config.explain(error))?;
        let session = target.agent.iter().fold(runtime.session(&id)?, Session::agent);
        Ok(Self { id, owner: Owner::This { runtime, session, temporary } })
    }

    pub(crate) fn served(client: Client, id: SessionId, agent: Option<String>) -> Self {
        Self { id, owner: Owner::Server { client, agent, left: CancellationToken::new() } }
    }

    /// Whether others may be using the session too.
    pub(crate) fn is_shared(&self) -> bool {
        matches!(self.owner, Owner::Server { .. })
    }

    pub(crate) async fn send(&self, text: &str, mode: Mode) -> Result<Receipt> {
        match &self.owner {
            Owner::This { session, .. } => {
                let message = session.send(text).mode(mode).await?;
                Ok(Receipt { message_id: message.id().clone(), sequence: message.sequence() })
            }
            Owner::Server { client, agent, .. } => {
                client
                    .post(&self.path("messages"), &json!({"text": text, "mode": mode, "agent": agent}))
                    .await
            }
        }
    }

    pub(crate) fn events(&self, after: u64) -> BoxStream<'static, Result<Event>> {
        match &self.owner {
            Owner::This { session, .. } => session.events(after).err_into().boxed(),
            Owner::Server { client, left, .. } => client
                .events(&self.path("events"), vec![("after", after.to_string())])
                // A later release may send types that this one does not know.
                .try_filter_map(|json| ready(Ok(serde_json::from_str(&json).ok())))
                .take_until(left.clone().cancelled_owned())
                .boxed(),
        }
    }

    pub(crate) async fn info(&self) -> Result<Option<SessionInfo>> {
        match &self.owner {
            Owner::This { session, .. } => Ok(session.info().await?),
            Owner::Server { client, .. } => {
                unless_unknown(client.get(&["sessions", self.id.as_str()], &vec![]).await)
            }
        }
    }

    pub(crate) async fn interrupt(&self) -> Result<bool> {
        match &self.owner {
            Owner::This { session, .. } => Ok(session.interrupt().await?),
            Owner::Server { client, .. } => {
                let effect = unless_unknown(client.post::<Value>(&self.path("interrupt"), &json!({})).await)?;
                Ok(effect.is_some_and(|effect| effect["changed"] == true))
            }
        }
    }

    /// Cancels the session's work; in a server, where the rest is others', only that on these messages.
    pub(crate) async fn cancel(&self, own: impl IntoIterator<Item = &MessageId>) -> Result<()> {
        let client = match &self.owner {
            Owner::This { session, .. } => return Ok(session.cancel().await.map(drop)?),
            Owner::Server { client, .. } => client,
        };
        let mut turns = Vec::new();
        for id in own {
            let path = ["sessions", self.id.as_str(), "messages", id.as_str()];
            match client.delete(&path).await {
                Err(error) if error.code() == Some("not_queued") => {
                    turns.extend(client.get::<MessageInfo>(&path, &vec![]).await?.turn_id);
                }
                withdrawn => drop(withdrawn?),
            }
        }
        for turn in turns {
            client.post::<Value>(&self.path("interrupt"), &json!({"turnId": turn})).await?;
        }
        Ok(())
    }

    pub(crate) async fn pending(&self) -> Result<(Vec<Approval>, Vec<Question>)> {
        match &self.owner {
            Owner::This { runtime, .. } => Ok((
                runtime.approvals().session(&self.id).await?,
                runtime.questions().session(&self.id).await?,
            )),
            Owner::Server { client, .. } => crate::operate::pending(client, Some(self.id.as_str())).await,
        }
    }

    /// Those of the session's descendants, unless a server's other clients can answer them.
    pub(crate) async fn pending_below(&self) -> Result<(Vec<Approval>, Vec<Question>)> {
        let Owner::This { runtime, .. } = &self.owner else { return Ok(Default::default()) };
        let (mut approvals, mut questions) = (Vec::new(), Vec::new());
        for asking in runtime.sessions().status(Status::RequiresAction).await? {
            if asking.ancestors.contains(&self.id) {
                approvals.extend(runtime.approvals().session(&asking.id).await?);
                questions.extend(runtime.questions().session(&asking.id).await?);
            }
        }
        Ok((approvals, questions))
    }

    pub(crate) async fn decide(&self, id: &RequestId, is_question: bool, decision: Decision) -> Result<()> {
        match &self.owner {
            Owner::This { runtime, .. } => Ok(runtime.decide(id, decision).await?),
            Owner::Server { client, .. } => {
                let path = [if is_question { "questions" } else { "approvals" }, id.as_str()];
                client.post::<Value>(&path, &json!(decision)).await.map(drop)
            }
        }
    }

    /// A paused session keeps a message for later, so there is no point in waiting for its reply.
    pub(crate) async fn refuse_to_wait_if_paused(&self) -> Result<()> {
        let Some(SessionInfo { status, status_reason: Some(reason), .. }) = self.info().await? else {
            return Ok(());
        };
        match status {
            Status::Paused => return Err(CliError::Paused(self.id.clone(), reason)),
            Status::Waiting => note(NOTICE, &format!("‖ {reason}\n")),
            _ => {}
        }
        Ok(())
    }

    /// Stops the wait for a reply that this event shows cannot come here.
    pub(crate) async fn refuse_to_wait_after(&self, event: &Event) -> Result<()> {
        match &event.kind {
            EventKind::Paused { .. } => self.refuse_to_wait_if_paused().await,
            EventKind::ToolCallDeferred { call_id, .. } if !self.is_shared() => {
                self.shutdown().await?;
                Err(CliError::Deferred(call_id.clone()))
            }
            _ => Ok(()),
        }
    }

    /// How to go on with the conversation, if it is kept.
    pub(crate) fn hint(&self) -> Option<String> {
        let is_kept = !matches!(self.owner, Owner::This { temporary: Some(_), .. });
        is_kept.then(|| format!("go on with --session {}\n", self.id))
    }

    pub(crate) async fn shutdown(&self) -> Result<()> {
        match &self.owner {
            Owner::This { runtime, .. } => Ok(runtime.shutdown().await?),
            Owner::Server { .. } => Ok(()),
        }
    }

    /// Shuts down in order while the caller goes on reading events, which end when that is done.
    pub(crate) fn begin_shutdown(&self) -> Option<AbortOnDropHandle<steerage::Result<()>>> {
        match &self.owner {
            Owner::This { runtime, .. } => {
                let runtime = runtime.clone();
                Some(AbortOnDropHandle::new(tokio::spawn(async move { runtime.shutdown().await })))
            }
            Owner::Server { left, .. } => {
                left.cancel();
                None
            }
        }
    }

    fn path<'a>(&'a self, last: &'a str) -> [&'a str; 3] {
        ["sessions", self.id.as_str(), last]
    }
}

fn unless_unknown<T>(answer: Result<T>) -> Result<Option<T>> {
    answer
        .map(Some)
        .or_else(|error| if error.code() == Some("unknown_session") { Ok(None) } else { Err(error) })
}
