//! The log of all sessions, on one cursor.

use std::sync::Arc;

use futures::{Stream, TryStreamExt, stream};

use super::Runtime;
use crate::protocol::{Cursor, Entry, Error, History, Result};

const PAGE_EVENTS: usize = 256;

impl Runtime {
    /// The end of the log of all sessions, from where [`events`](Self::events) gives only what is new.
    pub async fn cursor(&self) -> Result<Cursor> {
        Ok(self.read(self.hub.store.history(Cursor(u64::MAX), Arc::default(), 0).await)?.cursor)
    }

    /// A page of the stored events of all sessions: at most `limit`, and fewer if they pass a megabyte. If
    /// `types` names any, such as `turn.completed`, there are only those.
    ///
    /// # Errors
    /// [`Error::InvalidCursor`] for a cursor past the end of the log, which must be another store's.
    pub async fn history(&self, after: Cursor, types: &[String], limit: usize) -> Result<History> {
        let page = self.read(self.hub.store.history(after, types.into(), limit).await)?;
        if page.cursor < after { Err(Error::InvalidCursor) } else { Ok(page) }
    }

    /// The events of [`history`](Self::history), and then those to come, as they are stored. There are no deltas.
    ///
    /// The reader sets the pace. The stream ends when the runtime shuts down, and after an error.
    pub fn events(
        &self,
        after: Cursor,
        types: Vec<String>,
    ) -> impl Stream<Item = Result<Entry>> + Send + Unpin + use<> {
        let pages = stream::try_unfold((self.clone(), after, types), async |(runtime, after, types)| {
            let page = runtime.next_page(after, &types).await?;
            let entries = |page: History| {
                (stream::iter(page.entries.into_iter().map(Ok)), (runtime, page.cursor, types))
            };
            Ok::<_, Error>(page.map(entries))
        });
        Box::pin(pages.try_flatten())
    }

    async fn next_page(&self, mut after: Cursor, types: &[String]) -> Result<Option<History>> {
        loop {
            let stored = self.hub.stored.notified();
            let page = match self.history(after, types, PAGE_EVENTS).await {
                Err(Error::ShutDown) => return Ok(None),
                page => page?,
            };
            if !page.entries.is_empty() {
                return Ok(Some(page));
            }
            after = page.cursor;
            if !page.has_more {
                stored.await;
            }
        }
    }
}
