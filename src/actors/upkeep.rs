//! What is done now and then: erasing sessions that are past retention, and removing disks that nobody uses.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, future::join_all, stream};

use super::{Hub, Letter, Profile};
use crate::{
    protocol::{Result, SessionId, Timestamp},
    state::{Command, FileCommand},
    store::Stored,
};

const PAGE_SESSIONS: usize = 256;
/// Few, so that a large sweep leaves the disk to sessions that are at work.
const AT_ONCE: usize = 8;

pub(super) async fn run(hub: Arc<Hub>) {
    if let Err(error) = hub.sweep().await {
        tracing::warn!("cannot free the files of erased sessions: {error}");
    }
    let managed = hub.agents().filter(|agent| agent.settings.files.is_managed());
    tokio::join!(enforce_retention(&hub), join_all(managed.map(|agent| drop_disks(&hub, agent))));
}

async fn enforce_retention(hub: &Hub) {
    let Some(retention) = hub.settings.retention else { return };
    let erase = |id, cutoff| async move {
        hub.submit(&hub.seat(id), Letter::of(Command::Erase { if_idle_since: Some(cutoff) })).await?;
        hub.sweep().await
    };
    regularly(retention, |cutoff, after| hub.store.idle_since(cutoff, after, PAGE_SESSIONS), erase).await;
}

async fn drop_disks(hub: &Hub, agent: &Profile) {
    let find = |cutoff, after| hub.store.unused_disks(&agent.name, cutoff, after, PAGE_SESSIONS);
    let drop_disk = |id, unused_since| async move {
        let seat = hub.seat(id);
        hub.submit(&seat, Letter::of(Command::Files(FileCommand::DropDisk { unused_since }))).await?;
        hub.files_at_rest(&seat).await.map(drop)
    };
    regularly(agent.settings.files.limits.disk_ttl, find, drop_disk).await;
}

/// Acts on each session that has been left alone for `span`. It checks the time again, since a message may have come.
async fn regularly<F: Future<Output = Result<()>>>(
    span: Duration,
    find: impl Fn(Timestamp, Option<SessionId>) -> Stored<Vec<SessionId>>,
    act: impl Fn(SessionId, Timestamp) -> F,
) {
    loop {
        let (cutoff, mut after) = (Timestamp::now() - span, None);
        while let Ok(page) = find(cutoff, after)
            .await
            .inspect_err(|error| tracing::error!("cannot find unused sessions: {error}"))
            && let Some(last) = page.last().cloned()
        {
            let attend = |id: SessionId| {
                let acting = act(id.clone(), cutoff);
                async move {
                    acting.await.unwrap_or_else(
                        |error| tracing::warn!(session = %id, "cannot clear up after it: {error}"),
                    )
                }
            };
            stream::iter(page).for_each_concurrent(AT_ONCE, attend).await;
            after = Some(last);
        }
        tokio::time::sleep((span / 2).min(Duration::from_hours(1))).await;
    }
}
