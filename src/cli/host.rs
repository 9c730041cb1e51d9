//! The runtime of a `run` or a `chat`, which serves one session.

use std::path::Path;

use steerage::{Error, Runtime, Session};
use tempfile::TempDir;

use crate::{
    config::Config,
    error::CliError,
    terminal::{NOTICE, note},
};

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
    pub runtime: Runtime,
    pub session: Session,
    temporary: Option<TempDir>,
}

impl Host {
    pub(crate) async fn start(config: Option<&Path>, target: &Target) -> Result<Self, CliError> {
        let config = Config::load(config)?;
        let builder = config.builder()?.wake_all(false);
        let (started, temporary) = match builder.clone().start().await {
            Err(Error::DataDirInUse(path)) if target.session.is_none() => {
                note(NOTICE, &format!("{} is in use, so this conversation is temporary\n", path.display()));
                let dir = tempfile::tempdir().map_err(CliError::io("make a temporary store"))?;
                (builder.data_dir(dir.path()).start().await, Some(dir))
            }
            started => (started, None),
        };
        let runtime = started.map_err(|error| config.explain(error))?;
        let id = target.session.clone().unwrap_or_else(|| format!("{:012x}", rand::random::<u64>() >> 16));
        let session = runtime.session(id)?;
        let session = match &target.agent {
            Some(agent) => session.agent(agent),
            None => session,
        };
        Ok(Self { runtime, session, temporary })
    }

    /// A paused session keeps a message for later, so there is no point in waiting for its reply.
    pub(crate) async fn refuse_to_wait_if_paused(&self) -> Result<(), CliError> {
        match self.session.info().await?.and_then(|info| info.pause_reason) {
            Some(reason) => Err(CliError::Paused(self.session.id().clone(), reason)),
            None => Ok(()),
        }
    }

    /// How to go on with the conversation, if it is kept.
    pub(crate) fn hint(&self) -> Option<String> {
        self.temporary.is_none().then(|| format!("go on with --session {}\n", self.session.id()))
    }

    /// Shuts down in order while the caller goes on reading events, which end when that is done.
    pub(crate) fn begin_shutdown(&self) -> tokio_util::task::AbortOnDropHandle<steerage::Result<()>> {
        let runtime = self.runtime.clone();
        tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move { runtime.shutdown().await }))
    }
}
