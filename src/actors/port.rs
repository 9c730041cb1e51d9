//! The runtime as the session tools see it.

use std::{
    io::{self, Read},
    path::Path,
    sync::Arc,
};

use futures::{FutureExt, future::BoxFuture};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::{Hub, Letter, Profile, Seat};
use crate::{
    machine::{Mount, open_file, sync::Vault},
    orchestration::{NewSession, Port},
    protocol::{
        Error, FileKind, Overrides, Result, SessionId, SessionInfo,
        content::{Extent, Holdings},
        family::Birth,
        files::FilePath,
    },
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
            let missing =
                "There is no such file. Give the path of one within that session's working directory.";
            let (owner, agent) = self.file_owner(&session.id).await?;
            if let Some(agent) = agent.filter(|agent| !agent.settings.files.is_managed()) {
                let workspace = self.workspace(&owner.place.unwrap_or_default(), agent);
                let read = move || {
                    let ((file, size), mut bytes) =
                        (open_file(workspace.machine.open(Mount::User)?, path.as_ref(), offset)?, Vec::new());
                    file.take(limit).read_to_end(&mut bytes).map(|_| (bytes, size))
                };
                return Ok(spawn_blocking(read).await?.map_err(|_: io::Error| missing)?);
            }
            let path = FilePath::parse(&Path::new("user").join(path)).map_err(|_| missing)?;
            let read = move |vault: &mut Vault| {
                let node = vault.find(owner.holdings.user, &path.names)?.ok().flatten();
                let file = node.filter(|node| matches!(node.kind, FileKind::File | FileKind::Executable));
                file.map(|file| Ok((vault.read(file, offset, limit)?, file.size))).transpose()
            };
            Ok(self
                .in_vault((&session.id, owner.era), read)
                .await?
                .ok_or(format!("{missing} Its files show when its turn ends."))?)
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
        let mut holdings = Holdings::default();
        if own.settings.files.is_managed() && agent.settings.files.is_managed() {
            self.sync(&self.seat(parent.clone()), Extent::Whole).await?;
            let Holdings { user, host, seed, .. } = self.file_owner(parent).await?.0.holdings;
            holdings = Holdings { user, host, seed, ..holdings };
        }
        let birth = Birth {
            agent: agent.name.clone(),
            overrides,
            holdings,
            text: new.text,
            metadata: new.metadata,
            goal: new.goal,
            is_unmetered: agent.check_budget(1.0).is_err(),
            ..Birth::default()
        };
        let spawn = Kin::Spawn { child: new.id.clone(), birth: Box::new(birth), limits };
        if let Receipt::Refused(words) = self.order(parent, Command::Kin(spawn)).await? {
            return Err(words.into());
        }
        // A session reads its inbox before its mail.
        Ok(self.order(&new.id, Command::Kin(Kin::Peek)).await.map(drop)?)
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
