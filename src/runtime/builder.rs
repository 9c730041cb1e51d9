//! Setting up and starting a runtime.

use std::{
    ffi::OsString,
    fmt,
    path::{self, PathBuf},
    sync::Arc,
    time::Duration,
};

use super::{Agent, Runtime, check, diagnosis, environment};
use crate::{
    actors::{Hub, HubSettings, Profile, Watchdog},
    machine::{Place, resolve},
    orchestration::Link,
    protocol::{Error, Finding, Result, launch::Variables, redact::Redactor, secrets},
    store::Sqlite,
};

/// The settings of a [`Runtime`] that has not started.
#[derive(Clone)]
#[must_use]
pub struct Builder {
    settings: HubSettings,
    agents: Vec<(String, Agent)>,
    host_environment: Option<Variables>,
    secrets: Vec<String>,
}

impl Builder {
    pub(super) fn new(data_dir: PathBuf) -> Self {
        let settings = HubSettings {
            data_dir,
            max_active: 16,
            drain_timeout: Duration::from_secs(25),
            handler_timeout: Duration::from_secs(10),
            retention: None,
            wake_all: true,
        };
        Self { settings, agents: Vec::new(), host_environment: None, secrets: Vec::new() }
    }

    /// Adds an agent. With none, there is one [`Agent::claude`] called `default`.
    ///
    /// A new session gets the agent that it names, else the only one, else the one called `default`.
    pub fn agent(mut self, name: impl Into<String>, agent: Agent) -> Self {
        self.agents.push((name.into(), agent));
        self
    }

    /// Keeps the data somewhere else.
    pub fn data_dir(mut self, data_dir: impl Into<PathBuf>) -> Self {
        self.settings.data_dir = data_dir.into();
        self
    }

    /// How many agent processes may run at once. Further sessions wait in order. The default is 16.
    pub fn max_active(mut self, processes: usize) -> Self {
        self.settings.max_active = processes;
        self
    }

    /// How long [`Runtime::shutdown`] lets running turns go on. The default is 25 seconds.
    pub fn drain_timeout(mut self, timeout: Duration) -> Self {
        self.settings.drain_timeout = timeout;
        self
    }

    /// How long an actor may stay in one handler before it is replaced. The default is 10 seconds.
    pub fn handler_timeout(mut self, timeout: Duration) -> Self {
        self.settings.handler_timeout = timeout;
        self
    }

    /// Erases each session once it has been idle for this long. By default all are kept.
    pub fn retention(mut self, span: Duration) -> Self {
        self.settings.retention = Some(span);
        self
    }

    /// Whether the unfinished work of all sessions goes on by itself, as it does by default. If not, only
    /// sessions that this program uses are woken, and there are no spares, no retention and no `disk_ttl`.
    pub fn wake_all(mut self, wake_all: bool) -> Self {
        self.settings.wake_all = wake_all;
        self
    }

    /// Stands in for this process's environment as the source of what agents inherit.
    pub fn host_environment(
        mut self,
        variables: impl IntoIterator<Item = (impl Into<String>, impl Into<OsString>)>,
    ) -> Self {
        self.host_environment =
            Some(variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect());
        self
    }

    /// Masks this value in events, as the agents' own secrets are.
    pub fn secret(mut self, value: impl Into<String>) -> Self {
        self.secrets.push(value.into());
        self
    }

    /// Checks each agent's program, version and login, and reads the whole store. It changes nothing, calls no
    /// model, and works while a runtime owns the data directory.
    ///
    /// # Errors
    /// [`Error::Config`] or [`Error::DataDir`], as for [`start`](Self::start).
    pub async fn diagnose(self) -> Result<Vec<Finding>> {
        let (settings, agents) = tokio::task::spawn_blocking(|| self.checked(&Link::default()))
            .await
            .map_err(|_| Error::ShutDown)??;
        Ok(diagnosis::run(settings.data_dir, &agents).await)
    }

    /// Checks the settings, takes the data directory, and picks up unfinished work.
    ///
    /// # Errors
    /// [`Error::Config`] for a setting, [`Error::DataDir`] or [`Error::DataDirInUse`] for the directory,
    /// and [`Error::Store`] for a store that cannot be read.
    ///
    /// # Panics
    /// Outside a Tokio runtime that has I/O and time enabled.
    pub async fn start(self) -> Result<Runtime> {
        let opened = tokio::task::spawn_blocking(|| self.open()).await.map_err(|_| Error::ShutDown)?;
        let hub = Arc::new(opened?);
        for agent in hub.agents() {
            let refusal =
                |problem| Error::Config { agent: Some(agent.name.clone()), key: "machine", problem };
            diagnosis::check_machine(agent).await.map_err(refusal)?;
        }
        hub.link.connect(Arc::<Hub>::downgrade(&hub));
        Ok(Runtime { _tree: Arc::new(Watchdog::start(hub.clone()).await), hub })
    }

    fn checked(self, link: &Link) -> Result<(HubSettings, Vec<Profile>)> {
        let Self { mut settings, mut agents, host_environment, secrets: more_secrets } = self;
        check::runtime(&settings, &agents)?;
        let unusable = |cause| Error::DataDir { path: settings.data_dir.clone(), cause };
        let absolute = path::absolute(&settings.data_dir).map_err(|error| unusable(error.to_string()))?;
        settings.data_dir = resolve(&absolute).ok_or_else(|| unusable("the path leads nowhere".into()))?;
        if agents.is_empty() {
            agents.push(("default".into(), Agent::claude()));
        }
        let host = host_environment.unwrap_or_else(environment::of_this_process);
        let profile = |(name, agent)| check::agent(name, agent, &settings.data_dir, &host, link);
        let mut agents = agents.into_iter().map(profile).collect::<Result<Vec<_>>>()?;
        check::families(&agents)?;
        let redactor = Arc::new(Redactor::new(
            agents.iter().flat_map(|agent| secrets(&agent.settings)).chain(more_secrets),
        ));
        agents.iter_mut().for_each(|agent| agent.redactor = redactor.clone());
        Ok((settings, agents))
    }

    fn open(self) -> Result<Hub> {
        let link = Link::default();
        let (settings, agents) = self.checked(&link)?;
        let store = Arc::new(Sqlite::open(&settings.data_dir)?);
        if let Err(error) = Place::remove_unclaimed(&settings.data_dir) {
            tracing::warn!("cannot remove the directories of earlier spares: {error}");
        }
        Ok(Hub::new(settings, store, agents, link))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("settings", &self.settings)
            .field("agents", &self.agents)
            .finish_non_exhaustive()
    }
}
