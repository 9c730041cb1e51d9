//! Erases sessions that have been idle for longer than the runtime keeps them.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};

use super::{Hub, Letter};
use crate::{
    protocol::{SessionId, StoreError, Timestamp},
    state::Command,
};

const PAGE_SESSIONS: usize = 256;
/// Few, so that a large sweep leaves the disk to sessions that are at work.
const ERASED_AT_ONCE: usize = 8;

pub(super) async fn enforce(hub: Arc<Hub>, retention: Duration) {
    loop {
        if let Err(error) = sweep(&hub, Timestamp::now() - retention).await {
            tracing::error!("cannot find the sessions that are past retention: {error}");
        }
        tokio::time::sleep((retention / 2).min(Duration::from_hours(1))).await;
    }
}

async fn sweep(hub: &Hub, cutoff: Timestamp) -> Result<(), StoreError> {
    let mut after = None;
    loop {
        let page = hub.store.idle_since(cutoff, after, PAGE_SESSIONS).await?;
        let Some(last) = page.last().cloned() else { return Ok(()) };
        stream::iter(page).for_each_concurrent(ERASED_AT_ONCE, |id| erase(hub, id, cutoff)).await;
        after = Some(last);
    }
}

/// The session checks the time again, since a message may have come meanwhile.
async fn erase(hub: &Hub, id: SessionId, cutoff: Timestamp) {
    let letter =
        Letter { command: Command::Erase { if_idle_since: Some(cutoff) }, agent: None, may_repeat: false };
    if let Err(error) = hub.submit(&hub.seat(id.clone()), letter).await {
        tracing::warn!(session = %id, "cannot erase a session that is past retention: {error}");
    }
}
