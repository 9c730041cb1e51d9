//! A message on its way to being accepted.

use std::{marker::PhantomData, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use serde_json::Value;

use super::{Message, Session};
use crate::{
    protocol::{Content, Error, EventKind, Image, MessageId, Mode, Result},
    state::{Command, Receipt},
};

/// A message that is sent when it is awaited. `T` is what that gives.
///
/// # Errors
/// [`Error::EmptyMessage`], [`Error::MessageTooLarge`], [`Error::InvalidMessage`], [`Error::InvalidId`],
/// [`Error::QueueFull`] and [`Error::MessageConflict`], and for a new session [`Error::UnknownAgent`] and
/// [`Error::AgentRequired`]. After any of these nothing is stored.
#[derive(Debug)]
#[must_use = "nothing is sent until this is awaited"]
pub struct Outgoing<T> {
    session: Session,
    id: Option<String>,
    content: Content,
    mode: Mode,
    gives: PhantomData<fn() -> T>,
}

/// Whether a strict steer found a turn in flight.
#[derive(Debug, Clone)]
#[must_use = "a steer that missed was not stored"]
pub enum Steer {
    /// It is stored, and part of that turn.
    Landed(Message),
    /// No turn was in flight. Nothing was stored.
    Missed,
}

impl<T> Outgoing<T> {
    pub(super) fn new(session: Session, text: String) -> Self {
        Self {
            session,
            id: None,
            content: Content { text, ..Content::default() },
            mode: Mode::Queue,
            gives: PhantomData,
        }
    }

    /// Gives the message an id of your own. Sending it again with that id stores nothing, and gives the
    /// same [`Message`].
    pub fn id(self, id: impl AsRef<str>) -> Self {
        Self { id: Some(id.as_ref().to_owned()), ..self }
    }

    /// Adds an image.
    pub fn image(mut self, image: Image) -> Self {
        self.content.images.push(image);
        self
    }

    /// Attaches your own data. It reaches tools and comes back with the outcome; the model never gets it.
    pub fn metadata(mut self, metadata: impl Into<Value>) -> Self {
        self.content.metadata = metadata.into();
        self
    }

    async fn submit(self, strict: bool) -> Result<Option<Message>> {
        let Self { session, id: chosen, content, mode, .. } = self;
        let id = match &chosen {
            Some(id) => id.parse()?,
            None => MessageId::unchecked(format!("message_{:032x}", rand::random::<u128>())),
        };
        content.check()?;
        let content = Arc::new(content);
        let command = Command::Send { id: id.clone(), content: content.clone(), mode, strict };
        let (sequence, is_repeat) = match session.submit(command, chosen.is_some()).await? {
            Receipt::Accepted(sequence) => (sequence, false),
            Receipt::Repeated(sequence) => (sequence, true),
            _ => return Ok(None),
        };
        if is_repeat {
            let first = session.runtime.read(session.log().event(sequence).await)?.ok_or(Error::Erased)?;
            let is_same = matches!(&first.kind, EventKind::MessageAccepted { mode: then, strict: was_strict, content: was, .. }
                if (*then, *was_strict, was.text_as_sent(), &was.images, &was.metadata)
                    == (mode, strict, &content.text, &content.images, &content.metadata));
            if !is_same {
                return Err(Error::MessageConflict(id));
            }
        }
        let metadata = content.metadata.clone();
        Ok(Some(Message { session, id, sequence, is_repeat, metadata }))
    }
}

impl Outgoing<Message> {
    /// Says what the message does if a turn is in flight. By default it waits.
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }
}

impl IntoFuture for Outgoing<Message> {
    type Output = Result<Message>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.submit(false).map(|sent| Ok(sent?.expect("only a strict steer can miss"))).boxed()
    }
}

impl IntoFuture for Outgoing<Steer> {
    type Output = Result<Steer>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let steer = Self { mode: Mode::Steer, ..self };
        steer.submit(true).map(|sent| Ok(sent?.map_or(Steer::Missed, Steer::Landed))).boxed()
    }
}
