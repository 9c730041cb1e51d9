//! The one task outside the tree. It starts the root again if it dies, and kills any actor that is stuck.
//!
//! It reads pulses and sends no messages, so it costs idle sessions next to nothing.

use std::sync::Arc;

use tokio::time::{MissedTickBehavior, interval};
use tokio_util::task::AbortOnDropHandle;

use super::{Hub, Role, node::Node, root::Root};

/// Counting looks, not time, means that a host which was suspended finds nobody stuck.
const LOOKS_PER_TIMEOUT: u32 = 4;

/// Owns the tree. Dropping it closes the runtime.
pub(crate) struct Watchdog {
    hub: Arc<Hub>,
    _task: AbortOnDropHandle<()>,
}

impl Watchdog {
    pub(crate) async fn start(hub: Arc<Hub>) -> Self {
        let root = plant(&hub, 0).await;
        Self { _task: AbortOnDropHandle::new(tokio::spawn(watch(hub.clone(), root))), hub }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.hub.close();
    }
}

async fn plant(hub: &Arc<Hub>, restarts: u32) -> Arc<Node> {
    let node = Node::new(Role::Runtime, None, restarts);
    let (shared, own) = (hub.clone(), node.clone());
    if let Err(error) = node.spawn(None, |myself| Root::new(shared, own, myself)).await {
        tracing::error!("the runtime actor did not start: {error}");
    }
    *hub.tree.lock() = Some(node.clone());
    if hub.is_closed() {
        node.kill("was shut down");
    }
    node
}

async fn watch(hub: Arc<Hub>, mut root: Arc<Node>) {
    let mut looks = interval(hub.settings.handler_timeout / LOOKS_PER_TIMEOUT);
    looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            _ = looks.tick() => kill_stuck(&root),
            () = root.ended() => {
                root.bury().await;
                if hub.is_closed() {
                    return;
                }
                tracing::error!("the runtime actor failed; every session restarts from the store");
                // A root that fails at once must not make this spin.
                tokio::time::sleep(looks.period().min(std::time::Duration::from_millis(100))).await;
                root = plant(&hub, root.restarts + 1).await;
            }
        }
    }
}

fn kill_stuck(node: &Node) {
    if node.look() >= LOOKS_PER_TIMEOUT {
        node.kill("was stuck in a handler");
    }
    node.children().iter().for_each(|child| kill_stuck(child));
}
