//! A thread that owns one connection and runs jobs on it in order.

use std::{
    path::Path,
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
};

use futures::FutureExt;
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::oneshot;

use super::store_error;
use crate::{protocol::StoreError, store::Stored};

/// The most jobs that may wait. Each has a caller waiting for it, so only a hung disk gets near this.
const MAX_BACKLOG: usize = 1 << 16;

type Job = Box<dyn FnOnce(&mut Connection) + Send>;

pub(super) struct Worker {
    path: Arc<Path>,
    /// Each waiting job holds a clone, which makes this their count.
    backlog: Arc<()>,
    running: Mutex<Option<(mpsc::Sender<Job>, JoinHandle<()>)>>,
}

impl Worker {
    pub(super) fn spawn(name: &str, mut db: Connection, path: &Path) -> Result<Self, StoreError> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let thread = thread::Builder::new()
            .name(name.into())
            .spawn(move || queue.into_iter().for_each(|job| job(&mut db)))
            .map_err(|error| unavailable(path, &error.to_string()))?;
        Ok(Self { path: path.into(), backlog: Arc::default(), running: Mutex::new(Some((jobs, thread))) })
    }

    pub(super) fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Stored<T> {
        let (reply, answer) = oneshot::channel();
        let place = self.backlog.clone();
        if let Some((jobs, _)) =
            self.running.lock().as_ref().filter(|_| Arc::strong_count(&place) < MAX_BACKLOG)
        {
            let _ = jobs.send(Box::new(move |db| {
                drop(place);
                let _ = reply.send(job(db));
            }));
        }
        let path = self.path.clone();
        answer
            .map(move |answer| match answer {
                Ok(result) => result.map_err(|error| store_error(&path, &error)),
                Err(_) => Err(unavailable(&path, "it is closed, or too far behind")),
            })
            .boxed()
    }

    /// Waits for the jobs that are in line, and closes the connection.
    pub(super) fn stop(&self) {
        let running = self.running.lock().take();
        if let Some((jobs, thread)) = running {
            drop(jobs);
            let _ = thread.join();
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop();
    }
}

fn unavailable(path: &Path, cause: &str) -> StoreError {
    StoreError::Unavailable { place: path.display().to_string(), cause: cause.into() }
}
