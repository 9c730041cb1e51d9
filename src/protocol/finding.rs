//! What a check of the set-up found.

use serde::Serialize;

/// The result of one check.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What was checked, such as `store` or `agent default`.
    pub subject: String,
    /// How it is.
    pub health: Health,
    /// What was found and, unless all is well, how to mend it.
    pub text: String,
}

impl Finding {
    /// A finding of your own, to list beside the runtime's.
    pub fn new(subject: impl Into<String>, health: Health, text: impl Into<String>) -> Self {
        Self { subject: subject.into(), health, text: text.into() }
    }
}

/// How bad a [`Finding`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Health {
    /// All is well.
    Ok,
    /// It may work, but deserves a look.
    Warning,
    /// It does not work.
    Broken,
}
