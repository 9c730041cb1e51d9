//! An agent, checked and ready to run.

use std::{path::PathBuf, sync::Arc};

use crate::{
    harness::Harness,
    machine::{Spawner, WorkspaceKind},
    protocol::settings::Settings,
    tools::Toolbox,
};

pub(crate) struct Profile {
    pub name: String,
    /// Its `env` is the whole environment of the agent.
    pub settings: Settings,
    pub harness: Arc<dyn Harness>,
    pub spawner: Arc<dyn Spawner>,
    pub toolbox: Arc<Toolbox>,
    pub workspace: WorkspaceKind,
    /// Files whose every write asks for approval.
    pub protected: Arc<[PathBuf]>,
}
