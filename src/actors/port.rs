//! The runtime as the session tools see it.

use std::{io, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::{Hub, Letter, Profile, Seat};
use crate::{
    machine::{Place, Workspace},
    orchestration::{NewSession, Port},
    protocol::{Error, Overrides, Result, SessionId, SessionInfo, family::Birth},
    state::{Command, Kin, Receipt},
    store::{Log, Store},
    tools::ToolError,
};

impl AsRef<Log> for Seat {
    fn as_ref(&self) -> &Log {
        &self.log
    }
}

impl Port for Hub {
    fn store(&self) -> &dyn Store {
        &*self.store
    }

    fn log(&self, session: &SessionId) -> Arc<dyn AsRef<Log> + Send + Sync> {
        self.seat(session.clone())
    }

    fn closed(&self) -> &CancellationToken {
        &self.closed
    }

    fn submit<'a>(&'a self, session: &'a SessionId, command: Command) -> BoxFuture<'a, Result<Receipt>> {
        self.order(session, command).boxed()
    }

    fn create<'a>(
        &'a self,
        parent: Option<&'a SessionId>,
        new: NewSession,
    ) -> BoxFuture<'a, Result<(), ToolError>> {
        match parent {
            Some(parent) => self.create_child(parent, new).boxed(),
            None => self.create_root(new).boxed(),
        }
    }

    fn read_file(
        &self,
        session: SessionInfo,
        path: String,
        offset: u64,
        limit: u64,
    ) -> BoxFuture<'_, Result<(Vec<u8>, u64), ToolError>> {
        async move {
            let place = self.store.load(&session.id).await?.and_then(|stored| stored.record.place);
            let workspace = self.workspace(
                &place.ok_or("That session has no files yet.")?,
                self.agent(Some(&session.agent))?,
            );
            spawn_blocking(move || workspace.read_file(&path, offset, limit)).await?.map_err(|error| {
                match error.kind() {
                    io::ErrorKind::NotFound => {
                        "There is no such file. Give the path of one within that session's working directory."
                            .into()
                    }
                    _ => format!("The file cannot be read: {error}").into(),
                }
            })
        }
        .boxed()
    }
}

impl Hub {
    async fn order(&self, session: &SessionId, command: Command) -> Result<Receipt> {
        self.submit(&self.seat(session.clone()), Letter { command, agent: None, may_repeat: true }).await
    }

    async fn create_root(&self, new: NewSession) -> Result<(), ToolError> {
        let agent = self.agent(new.agent.as_deref())?;
        let birth = Birth {
            agent: agent.name.clone(),
            overrides: instructed(agent, Overrides::default(), new.instructions)?,
            text: new.text,
            goal: new.goal,
            ..Birth::default()
        };
        Ok(self.order(&new.id, Command::Found(Box::new(birth))).await.map(drop)?)
    }

    async fn create_child(&self, parent: &SessionId, new: NewSession) -> Result<(), ToolError> {
        let stored = self.store.load(parent).await?.ok_or(Error::Erased)?;
        let own = self.agent(Some(&stored.record.info.agent))?;
        let limits = own.settings.children.clone().unwrap_or_default();
        let (agent, inherited) = match new.agent.filter(|name| *name != own.name) {
            // Or a child would escape what the host has taken from its parent, and use another key.
            None => (own, stored.overrides),
            Some(name) if limits.agents.contains(&name) => (self.agent(Some(&name))?, Overrides::default()),
            Some(name) => {
                let names = [std::slice::from_ref(&own.name), &limits.agents].concat().join(", ");
                return Err(format!(
                    "A child of yours cannot have the agent {name:?}. Choose one of: {names}."
                )
                .into());
            }
        };
        let overrides = instructed(agent, inherited, new.instructions)?;
        let files = stored.record.place.map(|place| self.workspace(&place, own));
        let place = self
            .copy_files(files, agent)
            .await
            .map_err(|error| format!("Your files could not be copied: {error}"))?;
        let birth = Birth {
            agent: agent.name.clone(),
            overrides,
            place: place.clone(),
            text: new.text,
            metadata: new.metadata,
            goal: new.goal,
            is_unmetered: agent.check_budget(1.0).is_err(),
            ..Birth::default()
        };
        let spawn = Kin::Spawn { child: new.id.clone(), birth: Box::new(birth), limits };
        if let Receipt::Refused(words) = self.order(parent, Command::Kin(spawn)).await? {
            let unused = place.map(|place| Place::new(&self.settings.data_dir, place));
            spawn_blocking(|| unused.map_or(Ok(()), |place| place.remove())).await??;
            return Err(words.into());
        }
        // A session reads its inbox before its mail.
        Ok(self.order(&new.id, Command::Kin(Kin::Peek)).await.map(drop)?)
    }

    /// Makes a place for a child of this agent, if both workspaces are managed and there is anything to copy.
    async fn copy_files(&self, files: Option<Workspace>, agent: &Profile) -> io::Result<Option<String>> {
        let name = format!("{:032x}", rand::random::<u128>());
        let copy = self.workspace(&name, agent);
        let Some(files) = files.filter(|files| files.ceiling().and(copy.ceiling()).is_some()) else {
            return Ok(None);
        };
        let copying = spawn_blocking(move || {
            if files.root().read_dir()?.next().is_none() {
                return Ok(None);
            }
            // Until it is claimed, the next start removes it.
            copy.place.mark_unclaimed()?;
            copy.copy_from(&files).inspect_err(|_| drop(copy.place.remove()))?;
            io::Result::Ok(Some(copy))
        });
        let Some(copy) = copying.await?? else { return Ok(None) };
        spawn_blocking(move || copy.place.claim()).await?.map(|()| Some(name))
    }
}

/// A model may add to the instructions that the host gave, but not replace them.
fn instructed(agent: &Profile, mut overrides: Overrides, more: Option<String>) -> Result<Overrides> {
    if let Some(more) = more {
        let given = overrides.instructions.take().or_else(|| agent.settings.instructions.clone());
        overrides.instructions = Some(Vec::from_iter(given.into_iter().chain([more])).join("\n\n"));
    }
    overrides.check_size().map(|()| overrides)
}
