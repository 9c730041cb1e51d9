//! Who calls a session tool, and which sessions they may reach.

use std::sync::{Arc, OnceLock, Weak};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

use super::{
    Port, Wait, WaitResult,
    wait::{self, Source, Waited},
};
use crate::{
    protocol::{Error, Result, SessionId, SessionInfo, family::OwnInput},
    state::{Command, Kin, Receipt},
    store::Selection,
    tools::{Tool, ToolCall, ToolError, ToolOutput},
};

/// Leads tools to a runtime that is made after them, and that owns them.
#[derive(Clone, Default)]
pub(crate) struct Link {
    port: Arc<OnceLock<Weak<dyn Port>>>,
    is_outside: bool,
}

impl Link {
    pub(crate) fn connect(&self, port: Weak<dyn Port>) {
        self.port.get_or_init(|| port);
    }

    /// For tools that a holder of the API token calls.
    pub(crate) fn outside(&self) -> Self {
        Self { is_outside: true, ..self.clone() }
    }

    pub(super) fn tool<I, O, F>(&self, name: &str, description: &str, run: fn(Caller, I) -> F) -> Tool
    where
        I: DeserializeOwned + JsonSchema + 'static,
        O: Into<ToolOutput>,
        F: Future<Output = Result<O, ToolError>> + Send + 'static,
    {
        let link = self.clone();
        Tool::new(name, description, move |input, call| {
            let port = link.port.get().and_then(Weak::upgrade).ok_or(Error::ShutDown);
            let running =
                port.map(|port| run(Caller { port, call: (!link.is_outside).then_some(call) }, input));
            async { running?.await }
        })
    }
}

pub(crate) struct Caller {
    pub(super) port: Arc<dyn Port>,
    /// From the bridge, never from the model. `None` for the host, which may reach every session.
    pub(super) call: Option<ToolCall>,
}

impl Caller {
    pub(crate) fn host(port: Arc<dyn Port>) -> Self {
        Self { port, call: None }
    }

    pub(super) fn id(&self) -> Option<&SessionId> {
        self.call.as_ref().map(|call| &call.session_id)
    }

    pub(super) async fn own_info(&self) -> Result<Option<SessionInfo>> {
        let Some(id) = self.id() else { return Ok(None) };
        self.port.store().info(id).await?.map(Some).ok_or(Error::Erased)
    }

    /// A session of another family looks exactly like a missing one.
    pub(super) async fn find(&self, id: &SessionId) -> Result<SessionInfo> {
        let (own, found) = (self.own_info().await?, self.port.store().info(id).await?);
        let is_kin = |info: &SessionInfo| own.as_ref().is_none_or(|own| own.root() == info.root());
        found.filter(is_kin).ok_or_else(|| Error::UnknownSession(id.clone()))
    }

    pub(super) async fn find_to_control(&self, id: &SessionId) -> Result<(), ToolError> {
        let info = self.find(id).await?;
        if self.id().is_some_and(|own| !info.ancestors.contains(own)) {
            return Err(
                "You may control only the sessions below your own. Use session_send_message to ask it."
                    .into(),
            );
        }
        Ok(())
    }

    /// Gives what the session answers, or else what the model is told.
    pub(super) async fn submit(&self, id: &SessionId, command: Command) -> Result<Receipt, ToolError> {
        match self.port.submit(id, command).await? {
            Receipt::Refused(words) => Err(words.into()),
            receipt => Ok(receipt),
        }
    }

    /// The inputs that wait for the caller, and the hops of a message that it sends.
    pub(super) async fn peek(&self) -> Result<(Vec<OwnInput>, u32)> {
        let Some(id) = self.id() else { return Ok(Default::default()) };
        match self.port.submit(id, Command::Kin(Kin::Peek)).await? {
            Receipt::Own { inputs, hops } => Ok((inputs, hops)),
            _ => Err(Error::Erased),
        }
    }

    pub(crate) async fn wait(&self, request: &Wait) -> Result<WaitResult> {
        let Waited { result, inputs_seen, read } =
            wait::wait(self, request, self.id(), self.port.closed()).await?;
        if let Some(call) = self.call.as_ref().filter(|_| inputs_seen > 0 || !read.is_empty()) {
            let waited = Kin::Waited { turn_id: call.turn_id.clone(), inputs_seen, read };
            self.port.submit(&call.session_id, Command::Kin(waited)).await?;
        }
        Ok(result)
    }
}

impl Source for Caller {
    const MAY_LOSE_WAKES: bool = false;

    async fn authorize(&self, session: &SessionId) -> Result<()> {
        self.find(session).await.map(drop)
    }

    fn subscribe(&self, session: &SessionId, bell: &Arc<Notify>) -> Option<impl Send + use<>> {
        let log = self.port.log(session);
        (*log).as_ref().feed.watch(bell);
        Some(log)
    }

    async fn read(
        &self,
        session: &SessionId,
        after: u64,
        types: &'static [&'static str],
        limit: usize,
    ) -> Result<Selection> {
        Ok((*self.port.log(session)).as_ref().select(after, types, limit).await?)
    }

    async fn own_inputs(&self) -> Result<Vec<OwnInput>> {
        Ok(self.peek().await?.0)
    }
}
