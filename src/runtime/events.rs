//! A session's events as a stream.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};

use super::Session;
use crate::{
    protocol::{Event, Result},
    store::Reader,
};

/// A session's events in order: the stored ones first, then live ones as they are stored.
///
/// Deltas come after their turn's start and before their message's completion. The reader sets the pace:
/// a slow one gets fewer, larger deltas, and neither slows the agent nor costs memory. Of a message that
/// was completed before the stream began there is only the completion.
///
/// The stream ends when the runtime shuts down, and after an error. To go on, open another after the last
/// [`sequence`](Event::sequence) that you saw.
#[must_use = "streams do nothing unless polled"]
pub struct Events(BoxStream<'static, Result<Event>>);

impl Events {
    pub(super) fn new(session: Session, after: u64) -> Self {
        let reader = Reader::new(session.log().clone(), after);
        let events = stream::try_unfold((reader, session), async |(mut reader, session)| {
            let event = session.runtime.read(reader.next().await)?;
            Ok(event.map(|event| (Arc::unwrap_or_clone(event), (reader, session))))
        });
        Self(events.fuse().boxed())
    }

    /// Waits for the next event. Dropping the future loses none.
    pub async fn next(&mut self) -> Option<Result<Event>> {
        self.0.next().await
    }
}

impl Stream for Events {
    type Item = Result<Event>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}
