//! A session's past turns, and its machine.

use std::io;

use super::Session;
use crate::protocol::{Diff, Error, Result, Rewound, TurnId};

impl Session {
    /// What a turn changed in the files. For one that has not ended, it is what has been stored so far.
    ///
    /// # Errors
    /// [`Error::UnknownTurn`], or [`Error::NotManaged`].
    pub async fn diff(&self, turn: impl AsRef<str>) -> Result<Diff> {
        let (hub, turn, (owner, _)) =
            (&self.runtime.hub, turn.as_ref().parse()?, self.files().owner().await?);
        let (start, before, after) = hub.snapshots(self.id(), &turn).await?;
        let has_ended =
            self.log().event(start).await?.is_some_and(|event| event.kind.turn_ending().is_some());
        let after =
            after.map_or(if has_ended { before.user } else { owner.holdings.user }, |after| after.user);
        hub.in_vault((self.id(), owner.era), move |vault| vault.diff([before.user, after])).await
    }

    /// Goes back to before a turn: the agent forgets that turn and all after it, and `/user` is as it was then. The log
    /// keeps everything, and the files as they were until now are [`at`](crate::Files::at) its `session.rewound` event.
    ///
    /// # Errors
    /// [`Error::Busy`] while it has a turn, a queued message or an unfinished child; [`Error::UnknownTurn`].
    pub async fn rewind(&self, before_turn: impl AsRef<str>) -> Result<Rewound> {
        self.runtime.hub.rewind(&self.seat, before_turn.as_ref().parse()?).await
    }

    /// Makes a new session that has this one's agent, overrides, labels and budget, and its conversation and files as they
    /// were before a turn or, with `None`, as they are now.
    ///
    /// # Errors
    /// [`Error::SessionExists`], [`Error::UnknownTurn`], or with no turn [`Error::Busy`].
    pub async fn fork(&self, id: impl AsRef<str>, before_turn: Option<&TurnId>) -> Result<Session> {
        let copy = self.runtime.session(id)?;
        self.runtime.hub.fork(&self.seat, &copy.seat, before_turn.cloned()).await.map(|()| copy)
    }

    /// A URL at which a browser on this host reaches a server that the agent has started. For a sandbox it is a secret,
    /// and works until the agent's process ends.
    ///
    /// # Errors
    /// [`Error::Machine`] if a sandbox has no process.
    pub async fn preview(&self, port: u16) -> Result<String> {
        let (hub, unavailable) =
            (&self.runtime.hub, |cause| Error::Machine(format!("there can be no preview: {cause}")));
        let (owner, agent) = hub.file_owner(self.id()).await?;
        let asleep = || unavailable("its agent has no process; send it a message first".into());
        let (place, agent) = owner.place.zip(agent).ok_or_else(asleep)?;
        let url = hub.workspace(&place, agent).machine.url(port).await;
        url.map_err(|error| {
            if error.kind() == io::ErrorKind::NotConnected {
                asleep()
            } else {
                unavailable(error.to_string())
            }
        })
    }
}
