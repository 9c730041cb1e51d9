//! What one session changes of its agent.

use std::{collections::BTreeMap, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Error, Result, settings::check_budget};

const MAX_OVERRIDE_BYTES: usize = 1 << 20;
const MAX_LABELS: usize = 32;
const MAX_LABEL_BYTES: usize = 256;

/// The caller's own tags on a session. The model never gets them.
pub type Labels = BTreeMap<String, String>;

/// Settings of one session that stand in for its agent's. Together they may hold 1 MiB.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Overrides {
    /// Replaces the agent's instructions.
    pub(crate) instructions: Option<String>,
    /// Replaces the agent's model.
    pub(crate) model: Option<String>,
    /// Replaces the agent's effort.
    pub(crate) effort: Option<String>,
    /// Offers only these of the agent's host tools.
    pub(crate) tools: Option<Vec<String>>,
    /// Variables on top of the agent's. They can never be read back.
    pub(crate) env: BTreeMap<String, String>,
}

impl Overrides {
    /// None: the session is as its agent.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces the agent's instructions.
    pub fn instructions(self, text: impl Into<String>) -> Self {
        Self { instructions: Some(text.into()), ..self }
    }

    /// Replaces the agent's model.
    pub fn model(self, model: impl Into<String>) -> Self {
        Self { model: Some(model.into()), ..self }
    }

    /// Replaces the agent's effort.
    pub fn effort(self, effort: impl Into<String>) -> Self {
        Self { effort: Some(effort.into()), ..self }
    }

    /// Offers only these of the agent's host tools.
    pub fn tools(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { tools: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Sets a variable on top of the agent's. It is stored, and can never be read back.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    pub(crate) fn check_size(&self) -> Result<()> {
        let texts = [&self.instructions, &self.model, &self.effort].into_iter().flatten();
        let texts = texts.chain(self.tools.iter().flatten()).chain(self.env.keys()).chain(self.env.values());
        let fits = texts.map(String::len).sum::<usize>() <= MAX_OVERRIDE_BYTES;
        require(fits, "overrides", "hold more than 1 MiB; put long text in a file in the workspace".into())
    }

    /// The names of the settings that differ.
    pub(crate) fn changes_from(&self, before: &Self) -> Vec<&'static str> {
        let differences = [
            ("instructions", self.instructions != before.instructions),
            ("model", self.model != before.model),
            ("effort", self.effort != before.effort),
            ("tools", self.tools != before.tools),
            ("env", self.env != before.env),
        ];
        differences.into_iter().filter_map(|(name, differs)| differs.then_some(name)).collect()
    }
}

impl fmt::Debug for Overrides {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Overrides").field(&self.changes_from(&Self::default())).finish()
    }
}

/// A change to a session's labels, its budget or both. What is left out stays as it is.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[must_use]
pub struct Amendment {
    /// Replaces all the labels: at most 32, with no key or value over 256 bytes.
    pub(crate) labels: Option<Labels>,
    /// A cap on the session's whole cost in place of its agent's. Null takes that away.
    #[serde(deserialize_with = "present")]
    #[schemars(range(min = 0))]
    pub(crate) budget_usd: Option<Option<f64>>,
}

impl Amendment {
    /// Replaces the labels.
    pub fn labels(self, labels: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        Self {
            labels: Some(labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect()),
            ..self
        }
    }

    /// Gives the session a cap in place of its agent's, or with `None` takes that away.
    pub fn budget_usd(self, dollars: impl Into<Option<f64>>) -> Self {
        Self { budget_usd: Some(dollars.into()), ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.labels.iter().try_for_each(check_labels)?;
        check_budget(self.budget_usd.flatten()).map_err(|(key, problem)| Error::Config {
            agent: None,
            key,
            problem,
        })
    }
}

/// Tells a null from a member that is left out.
fn present<'de, D: Deserializer<'de>>(member: D) -> Result<Option<Option<f64>>, D::Error> {
    Option::deserialize(member).map(Some)
}

pub(crate) fn check_labels(labels: &Labels) -> Result<()> {
    let fits = |(key, value): (&String, &String)| {
        !key.is_empty() && !key.contains('=') && key.len().max(value.len()) <= MAX_LABEL_BYTES
    };
    let rule = format!(
        "may be at most {MAX_LABELS}, each with a key that holds no `=`, and no part over {MAX_LABEL_BYTES} bytes"
    );
    require(labels.len() <= MAX_LABELS && labels.iter().all(fits), "labels", rule)
}

fn require(holds: bool, key: &'static str, problem: String) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Config { agent: None, key, problem }) }
}
