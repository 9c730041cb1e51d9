//! Processes that are started ahead, so that a new session need not wait for one.
//!
//! A spare has a directory of its own, which becomes the session's that takes it over.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use parking_lot::Mutex;

use super::{Hub, Profile, hub::Phase, pool, running::Running};
use crate::state::Start;

/// By the agent's name, oldest first.
#[derive(Default)]
pub(super) struct Spares(Mutex<HashMap<String, VecDeque<Running>>>);

impl Hub {
    pub(super) fn take_spare(&self, agent: &Profile) -> Option<Running> {
        let spare = self.spares.0.lock().get_mut(&agent.name)?.pop_front()?;
        self.pool.send(pool::Message::SpareTaken);
        Some(spare)
    }

    /// Only a spare that was taken is replaced, so an agent that cannot start is not started again and again.
    pub(super) async fn fill_spares(&self) {
        for agent in self.agents().filter(|_| self.settings.wake_all) {
            let kept = self.spares.0.lock().get(&agent.name).map_or(0, VecDeque::len);
            for _ in kept..agent.spares {
                if let Err(error) = self.add_spare(agent).await {
                    tracing::warn!(agent = agent.name, "cannot make a spare: {error}");
                    break;
                }
            }
        }
    }

    async fn add_spare(&self, agent: &Arc<Profile>) -> std::io::Result<()> {
        let start = Start {
            place: format!("{:032x}", rand::random::<u128>()),
            resume: None,
            budget_usd: agent.settings.limits.budget_usd,
        };
        let workspace = self.workspace(&start.place, agent);
        let workspace =
            tokio::task::spawn_blocking(move || workspace.place.mark_unclaimed().map(|()| workspace))
                .await??;
        let mut spares = self.spares.0.lock();
        // Under the lock, so that none is added after they have been dismissed.
        if self.phase() == Phase::Serving {
            spares.entry(agent.name.clone()).or_default().push_back(Running::start(
                agent.clone(),
                workspace,
                start,
                None,
            ));
        }
        Ok(())
    }

    /// Kills them all. The result can be waited for, or dropped.
    pub(super) fn dismiss_spares(&self) -> impl Future<Output = ()> + use<> {
        let spares = Vec::from_iter(self.spares.0.lock().drain().flat_map(|(_, spares)| spares));
        spares.iter().for_each(Running::kill);
        async {
            for spare in spares {
                spare.ended().await;
            }
        }
    }
}
