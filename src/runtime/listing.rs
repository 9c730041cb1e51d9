//! Listings, which are narrowed by their methods and read when they are awaited.

use futures::{FutureExt, future::BoxFuture};

use super::Runtime;
use crate::{
    protocol::{Approval, Error, Result, SessionInfo, Status, check_labels},
    store::{RequestQuery, SessionQuery},
};

/// A page of sessions, in order of id. For the next one, ask for those [`after`](Self::after) its last.
#[derive(Debug, Clone)]
#[must_use = "nothing is read until this is awaited"]
pub struct Sessions {
    runtime: Runtime,
    query: SessionQuery,
}

impl Sessions {
    pub(super) fn new(runtime: Runtime) -> Self {
        Self { runtime, query: SessionQuery { limit: 100, ..SessionQuery::default() } }
    }

    /// Only those with this status.
    pub fn status(mut self, status: impl Into<Option<Status>>) -> Self {
        self.query.status = status.into();
        self
    }

    /// Only those with this label, and with any others that are named.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.query.labels.insert(key.into(), value.into());
        self
    }

    /// Only the children of this session.
    pub fn parent(mut self, id: impl AsRef<str>) -> Self {
        self.query.parent = Some(id.as_ref().into());
        self
    }

    /// Only those whose id starts so.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.query.prefix = prefix.into();
        self
    }

    /// Only those whose id comes after this one.
    pub fn after(mut self, id: impl AsRef<str>) -> Self {
        self.query.after = id.as_ref().into();
        self
    }

    /// At most this many. The default is 100.
    pub fn limit(mut self, limit: usize) -> Self {
        self.query.limit = limit;
        self
    }
}

impl IntoFuture for Sessions {
    type Output = Result<Vec<SessionInfo>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { runtime, query } = self;
        async move {
            check_labels(&query.labels)?;
            runtime.read(runtime.hub.store.sessions(query).await)
        }
        .boxed()
    }
}

/// The approvals or the questions that are pending, oldest first.
#[derive(Debug, Clone)]
#[must_use = "nothing is read until this is awaited"]
pub struct Pending<T> {
    runtime: Runtime,
    query: RequestQuery,
    convert: fn(Approval) -> Option<T>,
}

impl<T> Pending<T> {
    pub(super) fn new(runtime: Runtime, wants_questions: bool, convert: fn(Approval) -> Option<T>) -> Self {
        Self {
            runtime,
            convert,
            query: RequestQuery { wants_questions, limit: usize::MAX, session: None, after: None },
        }
    }

    /// Only those of this session.
    pub fn session(mut self, id: impl AsRef<str>) -> Self {
        self.query.session = Some(id.as_ref().into());
        self
    }

    /// Only those raised after the one with this id. If that is unknown or erased, it is [`Error::InvalidCursor`].
    pub fn after(mut self, id: impl AsRef<str>) -> Self {
        self.query.after = Some(id.as_ref().into());
        self
    }

    /// At most this many. By default there is no limit.
    pub fn limit(mut self, limit: usize) -> Self {
        self.query.limit = limit;
        self
    }
}

impl<T: 'static> IntoFuture for Pending<T> {
    type Output = Result<Vec<T>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { runtime, query, convert } = self;
        async move {
            if let Some(after) = &query.after {
                let known = runtime.hub.store.request(&after.parse().map_err(|_| Error::InvalidCursor)?);
                runtime.read(known.await)?.ok_or(Error::InvalidCursor)?;
            }
            let pending = runtime.read(runtime.hub.store.pending_requests(query).await)?;
            Ok(pending.into_iter().filter_map(convert).collect())
        }
        .boxed()
    }
}
