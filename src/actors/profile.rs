//! An agent, checked and ready to run.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use crate::{
    harness::Harness,
    machine::{Driver, Site, Workspace},
    orchestration::{Link, goal_tools},
    protocol::{
        Overrides,
        redact::Redactor,
        secrets,
        settings::{Checked, Settings},
    },
    tools::Toolbox,
};

#[derive(Clone)]
pub(crate) struct Profile {
    pub name: String,
    /// Its `env` is the whole environment of the agent.
    pub settings: Settings,
    pub harness: Arc<dyn Harness>,
    pub driver: Arc<dyn Driver>,
    pub toolbox: Arc<Toolbox>,
    /// Files whose every write asks for approval.
    pub protected: Arc<[PathBuf]>,
    pub spares: usize,
    /// Knows the secrets of every agent of the runtime.
    pub redactor: Arc<Redactor>,
    pub link: Link,
    /// Made when a session first needs them.
    pub goal_tools: Arc<OnceLock<Option<Toolbox>>>,
}

impl Profile {
    pub(crate) fn site(&self, data_dir: &Path, place: &str) -> Site {
        let (workspace, protected) = (self.settings.files.dir.clone(), self.protected.clone());
        Site { name: place.into(), data_dir: data_dir.into(), workspace, protected }
    }

    pub(crate) fn workspace(&self, data_dir: &Path, place: &str) -> Workspace {
        Workspace::new(&*self.driver, self.site(data_dir, place))
    }

    /// The agent as one session has it. A tool that has left the agent is left out.
    pub(super) fn with(self: &Arc<Self>, overrides: &Overrides) -> Arc<Self> {
        if *overrides == Overrides::default() {
            return self.clone();
        }
        let Overrides { instructions, model, effort, tools, env } = overrides.clone();
        let mut profile = Self::clone(self);
        let settings = &mut profile.settings;
        settings.instructions = instructions.or(settings.instructions.take());
        settings.model = model.or(settings.model.take());
        settings.effort = effort.or(settings.effort.take());
        // Or the agent's credential could win over the session's.
        let credentials = self.harness.credentials(&self.settings);
        if credentials.iter().any(|name| env.contains_key(*name)) {
            settings.env.retain(|name, _| !credentials.contains(&name.as_str()));
        }
        settings.env.extend(env.into_iter().map(|(name, value)| (name, value.into())));
        profile.redactor = Arc::new(self.redactor.with(secrets(settings)));
        if let Some(names) = tools {
            profile.toolbox = Arc::new(self.toolbox.only(&names));
        }
        Arc::new(profile)
    }

    /// The agent as a session that has a goal has it.
    pub(super) fn with_goal_tools(&self) -> Arc<Self> {
        let (mut profile, Settings { policy, limits, .. }) = (self.clone(), &self.settings);
        let tools = self
            .goal_tools
            .get_or_init(|| Toolbox::new(goal_tools(&self.link), policy, limits.tool_timeout).ok());
        if let Some(tools) = tools {
            profile.toolbox = Arc::new(self.toolbox.with(tools));
            profile.settings.host_tools.extend(tools.tools().map(|tool| tool.name().into()));
        }
        Arc::new(profile)
    }

    /// Whether the harness could enforce this cap.
    pub(crate) fn check_budget(&self, dollars: f64) -> Checked {
        let mut settings = self.settings.clone();
        settings.limits.budget_usd = Some(dollars);
        self.harness.check(&settings)
    }

    pub(super) fn check(self: &Arc<Self>, overrides: &Overrides) -> Checked {
        if let Some(name) = overrides.tools.iter().flatten().find(|name| !self.toolbox.has(name)) {
            return Err(("tools", format!("{name:?} is no host tool of the agent {:?}", self.name)));
        }
        let settings = &self.with(overrides).settings;
        settings.check().and(self.harness.check(settings))
    }
}
