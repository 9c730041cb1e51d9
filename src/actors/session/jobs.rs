//! Runs the state machine's jobs on the machine's disk, one at a time, and says how the files stand.

use std::{sync::Arc, time::Duration};

use tokio::{task::spawn_blocking, time::timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{Message, Session};
use crate::{
    machine::sync::{Syncer, Vault},
    protocol::content::Job,
};

/// How long a commit waits for a sync, in the hope that one commit will do for the last message and the outcome.
const QUICK_SYNC: Duration = Duration::from_millis(5);

/// Dropping it stops the job at its next step.
pub(super) struct Errand {
    number: u64,
    pub is_slow: bool,
    _task: AbortOnDropHandle<()>,
}

impl Session {
    pub(super) fn run_jobs(&mut self) {
        self.errand.take_if(|errand| Some(errand.number) != self.conversation.job_number());
        if let Some(job) = self.conversation.take_job(self.stored) {
            self.errand = self.start_job(job);
        }
        let outcome = self.conversation.sync_outcome(self.stored);
        self.seat.synced.send_if_modified(|shown| {
            let is_same = shown.as_ref().map(|it| it.as_deref().map_err(String::as_str)) == outcome;
            if !is_same {
                *shown = outcome.map(|it| it.map(Into::into).map_err(Into::into));
            }
            !is_same
        });
    }

    /// Whether the next commit should wait a moment, for an outcome that is about to join it.
    pub(super) fn expects_outcome(&self) -> bool {
        self.conversation.outcome_awaits_sync()
            && self.errand.as_ref().is_some_and(|it| !it.is_slow)
            && self.seat.mailbox.is_empty()
    }

    fn start_job(&self, job: Job) -> Option<Errand> {
        let (agent, seat, myself, number) =
            (self.agent.clone()?, Arc::clone(&self.seat), self.myself.clone(), job.number);
        let (workspace, stop) =
            (self.hub.workspace(self.conversation.place()?, &agent), CancellationToken::new());
        let vault = Vault::new(self.hub.store.clone(), seat.id().clone(), job.era, stop.clone());
        let mut running = spawn_blocking(move || {
            let whereabouts = job.native.as_deref().and_then(|native| agent.harness.transcript(native));
            // The lock also keeps this job from overlapping one that has been told to stop.
            Syncer { workspace: &workspace, settings: &agent.settings.files, whereabouts, vault }
                .run(&job, &mut seat.memos.lock())
        });
        let stop = stop.drop_guard();
        let task = tokio::spawn(async move {
            let _stop = stop;
            let ended = match timeout(QUICK_SYNC, &mut running).await {
                Ok(ended) => ended,
                Err(_) => {
                    myself.send(Message::JobIsSlow);
                    running.await
                }
            };
            myself.send(Message::JobEnded(
                number,
                Box::new(ended.unwrap_or_else(|panic| Err(std::io::Error::from(panic).into()))),
            ));
        });
        Some(Errand { number, is_slow: false, _task: AbortOnDropHandle::new(task) })
    }
}
