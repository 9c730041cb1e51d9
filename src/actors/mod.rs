//! The supervision tree. Actors carry out what `state` decides, and decide nothing themselves.
//!
//! ```text
//! runtime
//! ├── journal       stores what sessions decide, many commits to a sync
//! ├── pool          hands out slots in arrival order, keeps the spares, wakes sessions that are due
//! └── supervisor    one per awake session: arms its deadlines, restarts its children
//!     ├── session   works through the mailbox; never awaits the agent
//!     ├── bridge    tools: the armed turn and its calls
//!     └── machine   the workspace, the keeper and the agent's process
//! ```
//!
//! Any of them may die at any await. What must outlast one is in the store, the [`Hub`] or a [`Seat`].

mod bridge;
mod confinement;
mod files;
mod hub;
mod journal;
mod machine;
mod mailbox;
mod metrics;
mod node;
mod outlet;
mod pool;
mod port;
mod profile;
mod pump;
mod root;
mod running;
mod seat;
mod session;
mod setup;
mod spares;
mod supervisor;
mod tree;
mod upkeep;
mod watchdog;

#[cfg(feature = "testing")]
pub(crate) use self::node::Sabotage;
pub use self::tree::{Role, SessionGauge, Tree};
pub(crate) use self::{
    hub::{Hub, HubSettings},
    mailbox::Letter,
    profile::Profile,
    seat::Seat,
    watchdog::Watchdog,
};
