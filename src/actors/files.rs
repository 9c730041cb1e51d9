//! Work on a session's stored files that a caller waits for. The session decides only the last step.

use std::{io::Read, sync::Arc, time::Duration};

use tokio::{task::spawn_blocking, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{Hub, Letter, Profile, Seat, session::read_recap};
use crate::{
    machine::sync::{Change, Node, Precondition, SyncError, Synced, Vault},
    protocol::{
        Error, FileKind, Result, Rewound, SessionId, Status, TurnId,
        content::{Extent, Holdings, Snapshot},
        family::Birth,
        files::FilePath,
        settings::FileLimits,
    },
    state::{Command, Edit, FileCommand, Fork, Receipt, Rewind, recap::Scope},
    store::{FileOwner, Moment},
};

/// How long an edit waits for a sync that is under way.
const EDIT_PATIENCE: Duration = Duration::from_mins(1);
/// A command on files is missed only if a sync began just before it.
const MAX_TRIES: usize = 100;

impl Hub {
    pub(crate) async fn file_owner(&self, session: &SessionId) -> Result<(FileOwner, Option<&Arc<Profile>>)> {
        let owner =
            self.store.file_owner(session).await?.ok_or_else(|| Error::UnknownSession(session.clone()))?;
        let agent = self.agent(Some(&owner.agent)).ok();
        Ok((owner, agent))
    }

    /// Runs blocking work on objects. Dropping the future stops it.
    pub(crate) async fn in_vault<T: Send + 'static>(
        &self,
        (session, era): (&SessionId, u64),
        work: impl FnOnce(&mut Vault) -> Synced<T> + Send + 'static,
    ) -> Result<T> {
        let stop = CancellationToken::new();
        let (mut vault, _stop) =
            (Vault::new(self.store.clone(), session.clone(), era, stop.clone()), stop.drop_guard());
        spawn_blocking(move || work(&mut vault)).await.map_err(|_| Error::ShutDown)?.map_err(|error| {
            match error {
                SyncError::Store(error) => error.into(),
                SyncError::Disk(error) => error.downcast::<SyncError>().map_or_else(
                    |error| Error::Machine(format!("the file could not be read: {error}")),
                    |cause| if let SyncError::Store(error) = cause { error.into() } else { Error::Erased },
                ),
                SyncError::Stopped => Error::UnknownSession(session.clone()),
            }
        })
    }

    /// Stores what is on the session's disk, and gives the paths that are only there.
    pub(crate) async fn sync(&self, seat: &Arc<Seat>, extent: Extent) -> Result<Vec<String>> {
        self.order_files(seat, FileCommand::Sync(extent)).await?;
        self.files_at_rest(seat).await?.map_err(Error::Machine)
    }

    /// `sync_timeout` bounds it.
    pub(super) async fn files_at_rest(&self, seat: &Seat) -> Result<Result<Vec<String>, String>> {
        let mut synced = seat.synced.subscribe();
        let outcome = self.closed.run_until_cancelled(synced.wait_for(Option::is_some)).await;
        outcome.and_then(|outcome| outcome.ok()?.clone()).ok_or(Error::ShutDown)
    }

    async fn order_files(&self, seat: &Arc<Seat>, command: FileCommand) -> Result<bool> {
        Ok(self.submit(seat, Letter::of(Command::Files(command))).await? == Receipt::Done)
    }

    /// Stores `content` at the path, or with none removes what is there. It gives what is there then, or else what was.
    pub(crate) async fn edit_file(
        &self,
        seat: &Arc<Seat>,
        path: FilePath,
        content: Option<(FileKind, Box<dyn Read + Send>, u64)>,
        (precondition, limits): (Precondition, FileLimits),
    ) -> Result<Option<Node>> {
        let (era, is_host, shown) = (self.file_owner(seat.id()).await?.0.era, path.is_host, path.to_string());
        let store_content = move |vault: &mut Vault| {
            let node = content.map(|(kind, content, size)| match kind {
                FileKind::Directory => vault.put_dir(&Default::default()),
                _ => vault.put_file(kind, content, size),
            });
            Ok((node.transpose()?, vault.finish()?))
        };
        let (node, content) = self.in_vault((seat.id(), era), store_content).await?;
        let change = Arc::new(Change { names: path.names, node, precondition, limits });
        let _turn = seat.editing.lock().await;
        for _ in 0..MAX_TRIES {
            let _ = timeout(EDIT_PATIENCE, self.files_at_rest(seat)).await.map_err(|_| Error::Busy)??;
            let (from, change) =
                (self.file_owner(seat.id()).await?.0.holdings.mount(is_host), change.clone());
            let changed = self.in_vault((seat.id(), era), move |vault| vault.edit(from, &change)).await??;
            let (to, objects) = (changed.root, [&content[..], &changed.objects].concat());
            let edit =
                Edit { era, is_host, from, to, objects, path: shown.clone(), is_removal: node.is_none() };
            if from == to || self.order_files(seat, FileCommand::Edit(edit.into())).await? {
                if is_host {
                    // So that an agent which is at work finds it.
                    let _ = timeout(EDIT_PATIENCE, self.files_at_rest(seat)).await;
                }
                return Ok(changed.after.or(changed.before));
            }
        }
        Err(Error::Busy)
    }

    /// The sequence at which a turn began, what the session held then, and what it held at the turn's end.
    pub(crate) async fn snapshots(
        &self,
        session: &SessionId,
        turn: &TurnId,
    ) -> Result<(u64, Snapshot, Option<Snapshot>)> {
        self.file_owner(session).await?;
        let mut found = self.store.snapshots(session, Moment::Turn(turn.clone())).await?.into_iter();
        let (sequence, before) = found.next().ok_or_else(|| Error::UnknownTurn(turn.clone()))?;
        Ok((sequence, before, found.next().map(|(_, after)| after)))
    }

    pub(crate) async fn rewind(&self, seat: &Arc<Seat>, before_turn_id: TurnId) -> Result<Rewound> {
        let (from_sequence, snapshot, _) = self.snapshots(seat.id(), &before_turn_id).await?;
        for _ in 0..MAX_TRIES {
            self.refuse_if_busy(seat.id()).await?;
            let unstored = self.sync(seat, Extent::Whole).await?;
            let (before_turn_id, snapshot) = (before_turn_id.clone(), snapshot.clone());
            let rewind = Rewind { before_turn_id, from_sequence, snapshot, unstored: unstored.clone() };
            if self.order_files(seat, FileCommand::Rewind(rewind.into())).await? {
                return Ok(Rewound { unstored });
            }
        }
        Err(Error::Busy)
    }

    async fn refuse_if_busy(&self, session: &SessionId) -> Result<()> {
        let is_at_work = |status| !matches!(status, Status::Idle | Status::Paused);
        let info = self.store.info(session).await?;
        if info.is_some_and(|info| {
            is_at_work(info.status)
                || info.unfinished_children > 0
                || info.status == Status::Paused && info.queued > 0
        }) {
            Err(Error::Busy)
        } else {
            Ok(())
        }
    }

    pub(crate) async fn fork(
        &self,
        source: &Arc<Seat>,
        copy: &Arc<Seat>,
        before_turn_id: Option<TurnId>,
    ) -> Result<()> {
        if before_turn_id.is_none() {
            self.refuse_if_busy(source.id()).await?;
            self.sync(source, Extent::Whole).await?;
        }
        let stored =
            self.store.load(source.id()).await?.filter(|stored| !stored.record.info.agent.is_empty());
        let stored = stored.ok_or_else(|| Error::UnknownSession(source.id().clone()))?;
        let (info, now, era) = (stored.record.info, stored.record.holdings, stored.record.erased_through);
        let (before, user, transcript) = match &before_turn_id {
            Some(turn) => self
                .snapshots(source.id(), turn)
                .await
                .map(|(start, then, _)| (start, then.user, then.transcript))?,
            None => (info.last_sequence + 1, now.user, now.transcript),
        };
        let agent = self.agent(Some(&info.agent))?;
        let fork = Fork {
            recap: read_recap(&source.log, Scope::conversation(before)).await?.into_entries(),
            budget_usd: info.budget_usd.filter(|cap| Some(*cap) != agent.settings.limits.budget_usd),
            birth: Birth {
                holdings: Holdings {
                    user,
                    transcript,
                    host: now.host,
                    seed: now.seed,
                    ..Holdings::default()
                },
                agent: info.agent,
                overrides: stored.overrides,
                labels: info.labels,
                ..Birth::default()
            },
            source: source.id().clone(),
            before_turn_id,
        };
        if self.submit(copy, Letter::of(Command::Fork(fork.into()))).await? != Receipt::Done {
            return Err(Error::SessionExists(copy.id().clone()));
        } else if self.store.file_owner(source.id()).await?.is_none_or(|owner| owner.era != era) {
            // Its files may have been freed before the copy held them.
            self.erase(copy, Letter::of(Command::Erase { if_idle_since: None })).await?;
            return Err(Error::UnknownSession(source.id().clone()));
        }
        Ok(())
    }

    /// Frees what only erased sessions held.
    pub(super) async fn sweep(&self) -> Result<()> {
        while self.store.sweep().await? {}
        Ok(())
    }
}
