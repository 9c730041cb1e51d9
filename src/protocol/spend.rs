//! The ledger: what was spent, by whom and when.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Error, Result, Timestamp, Usage};

/// Tokens, and what they cost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Spend {
    /// The tokens.
    pub usage: Usage,
    /// The sum of the costs that agents reported, or `None` if they reported none.
    pub cost_usd: Option<f64>,
}

impl Spend {
    pub(crate) fn add(&mut self, more: Self) {
        self.usage += more.usage;
        add_cost(&mut self.cost_usd, more.cost_usd);
    }
}

/// An unknown cost adds nothing, and a sum of only unknown ones stays unknown.
pub(crate) fn add_cost(total: &mut Option<f64>, more: Option<f64>) {
    *total = more.map(|more| more + total.unwrap_or(0.0)).or(*total);
}

/// What was spent in a period, in all and by group.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SpendReport {
    /// Of all groups, also those that are left out.
    #[serde(flatten)]
    pub total: Spend,
    /// At most 1,000: the latest days, or else the dearest groups, first.
    pub groups: Vec<SpendGroup>,
}

/// One row of a [`SpendReport`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SpendGroup {
    /// The agent, the day, the session or the label's value. `None` for the sessions without that label.
    pub key: Option<String>,
    /// What the group spent.
    #[serde(flatten)]
    pub spend: Spend,
}

/// How to group a [`SpendReport`]. As text it is `agent`, `day`, `session` or `label:KEY`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupBy {
    /// By the agent's name.
    #[default]
    Agent,
    /// By the day in UTC, such as `2027-01-04`.
    Day,
    /// By the session's id.
    Session,
    /// By the value that each session now has for this label.
    Label(String),
}

impl FromStr for GroupBy {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "agent" => Ok(Self::Agent),
            "day" => Ok(Self::Day),
            "session" => Ok(Self::Session),
            _ => {
                text.strip_prefix("label:").map(|key| Self::Label(key.into())).ok_or_else(|| Error::Config {
                    agent: None,
                    key: "by",
                    problem: "use agent, day, session or label:KEY".into(),
                })
            }
        }
    }
}

/// A day in UTC. As text it is like `2027-01-04`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Day(pub(crate) i64);

impl Day {
    const MILLIS: i64 = 86_400_000;
}

impl From<Timestamp> for Day {
    fn from(time: Timestamp) -> Self {
        Self(time.unix_millis() / Self::MILLIS)
    }
}

impl FromStr for Day {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let problem = || format!("{text:.30?} is no day since 1970; write one such as 2027-01-04");
        let midnight =
            humantime::parse_rfc3339(&format!("{text}T00:00:00Z")).ok().filter(|_| text.len() == 10);
        let midnight =
            midnight.ok_or_else(|| Error::Config { agent: None, key: "day", problem: problem() })?;
        Ok(Timestamp::from(midnight).into())
    }
}

impl fmt::Display for Day {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.10}", Timestamp::from_unix_millis(self.0.saturating_mul(Self::MILLIS)).to_string())
    }
}
