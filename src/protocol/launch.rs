//! What a harness asks a machine to start.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
};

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
}

/// What a harness needs to know of the place where its process will run.
#[derive(Clone, Copy)]
pub(crate) struct Opening<'a> {
    /// A directory of the session's own, outside the workspace, for the agent's transcript and settings.
    pub home: &'a Path,
    /// The workspace is the session's own, and no part of any project around it.
    pub is_managed: bool,
    /// The native session to resume.
    pub resume: Option<&'a str>,
    /// What the process may spend, in dollars.
    pub budget_usd: Option<f64>,
    /// The text of the workspace's `CLAUDE.md` or `AGENTS.md`.
    pub project_instructions: Option<&'a str>,
}
