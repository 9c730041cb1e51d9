//! What a harness asks a machine to start.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
};

use super::settings::Settings;

pub(crate) type Variables = BTreeMap<String, OsString>;

/// One process to start. It has no `Debug`, because it holds credentials.
pub(crate) struct Launch {
    pub program: OsString,
    pub args: Vec<OsString>,
    /// The whole environment: nothing is inherited.
    pub env: Variables,
    /// Each value goes down a pipe of its own, and its variable holds the descriptor's number.
    pub piped: Variables,
    /// Written before the process starts.
    pub files: Vec<(PathBuf, String)>,
    /// Each first path is made a link to the second, if that exists. This is how a login is shared.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// What the agent would load as code from its workspace or a directory above, and cannot be told not to.
    pub hazards: &'static [Hazard],
}

#[derive(serde::Deserialize)]
pub(crate) struct Hazard {
    pub path: PathBuf,
    /// If there are any, a file is harmless unless it holds one of these.
    #[serde(default)]
    pub holding: Vec<String>,
}

impl Launch {
    /// The agent's command with more arguments, in the agent's environment.
    pub(crate) fn of(settings: &Settings, more: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        let mut words = settings.command.iter().cloned().chain(more.into_iter().map(Into::into));
        let program = words.next().unwrap_or_default();
        Self {
            program,
            args: words.collect(),
            env: settings.env.clone(),
            piped: Variables::new(),
            files: Vec::new(),
            links: Vec::new(),
            hazards: &[],
        }
    }
}

/// Where one process finds the host's tools. It has no `Debug`, because it holds a token.
#[derive(Clone)]
pub(crate) struct Doorway {
    pub url: String,
    pub token: String,
    /// A program that leads from its stdio to the door, if it has these variables.
    pub shim: (String, [(&'static str, String); 2]),
}

/// What a harness needs to know of the place where its process will run.
#[derive(Clone, Copy)]
pub(crate) struct Opening<'a> {
    /// The agent's working directory.
    pub workspace: &'a Path,
    /// For a harness that needs one, if the agent has host tools.
    pub door: Option<&'a Doorway>,
    /// A directory of the session's own, outside the workspace, for the agent's transcript and settings.
    pub home: &'a Path,
    /// The host's read-only files.
    pub host: &'a Path,
    /// The workspace is the session's own, and no part of any project around it.
    pub is_managed: bool,
    /// The native session to resume.
    pub resume: Option<&'a str>,
    /// What the process may spend, in dollars.
    pub budget_usd: Option<f64>,
    /// The text of the workspace's `CLAUDE.md` or `AGENTS.md`, and what the agent is told of the host's files.
    pub project_instructions: Option<&'a str>,
}

impl<'a> Opening<'a> {
    /// A new conversation that has only this directory.
    pub(crate) fn bare(home: &'a Path) -> Self {
        Self {
            workspace: home,
            door: None,
            home,
            host: home,
            is_managed: true,
            resume: None,
            budget_usd: None,
            project_instructions: None,
        }
    }

    /// All that is added to the agent's system prompt.
    pub(crate) fn instructions(&self, settings: &Settings) -> Option<String> {
        let parts =
            Vec::from_iter(settings.instructions.as_deref().into_iter().chain(self.project_instructions));
        (!parts.is_empty()).then(|| parts.join("\n\n"))
    }
}
