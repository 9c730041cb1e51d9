//! The agents that are tested, with the switches that make them ask and keep the user's settings out.
//!
//! ACP has no standard way to do either. The table is `known.json`, and nothing else names an agent.

use std::{ffi::OsStr, path::Path, sync::LazyLock};

use serde::Deserialize;
use serde_json::Value;

use crate::{
    harness::rpc::take,
    protocol::{
        launch::{Hazard, Launch},
        settings::Settings,
    },
};

const RUNNERS: [&str; 3] = ["npx", "bunx", "pnpx"];

static TABLE: LazyLock<Vec<Known>> =
    LazyLock::new(|| serde_json::from_str(include_str!("known.json")).expect("the table is valid"));

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Known {
    /// The program that `command` starts, or the package that it has a runner start.
    pub program: String,
    pub version: String,
    pub credentials: Vec<String>,
    pub host_variables: Vec<String>,
    pub mode: Option<String>,
    /// It may ask about a call before it has reported the call's input.
    #[serde(default)]
    pub asks_early: bool,
    #[serde(default)]
    hazards: Vec<Hazard>,
    /// Variables that are set to the session's own directory.
    dirs: Vec<String>,
    /// Where the agent looks for its login in that directory, and where that is in the user's.
    login: (String, String),
    /// `env`, in which JSON stands for its text, and the session's `meta`.
    switches: Value,
    without_builtins: Value,
}

impl Known {
    pub(super) fn of(settings: &Settings) -> Option<&'static Self> {
        let mut words =
            settings.command.iter().filter(|word| !word.as_encoded_bytes().starts_with(b"-")).map(|word| {
                let name = Path::new(word).file_name().and_then(OsStr::to_str).unwrap_or_default();
                name.split_once('@').map_or(name, |(package, _)| package)
            });
        // Any other wrapper may drop the variables that hold the switches.
        let program = words
            .next()
            .and_then(|first| if RUNNERS.contains(&first) { words.next() } else { Some(first) })?;
        TABLE.iter().find(|known| program.strip_suffix("-ai").unwrap_or(program) == known.program)
    }

    pub(super) fn apply(&'static self, settings: &Settings, home: &Path, launch: &mut Launch) {
        launch.hazards = &self.hazards;
        launch.links.extend(
            launch
                .env
                .get("HOME")
                .map(|user| (home.join(&self.login.0), Path::new(user).join(&self.login.1))),
        );
        launch.env.extend(self.dirs.iter().map(|name| (name.clone(), home.into())));
        let Value::Object(switches) = take(&mut self.switches(settings), "env") else { return };
        for (name, mut value) in switches {
            // What the agent's `env` says is added to a switch that is JSON, and replaces any other.
            match launch.env.get(&name).map(|own| serde_json::from_slice(own.as_encoded_bytes())) {
                Some(Ok(own @ Value::Object(_))) => merge(&mut value, &own),
                Some(_) => continue,
                None => {}
            }
            launch.env.insert(name, value.as_str().map_or_else(|| value.to_string(), Into::into).into());
        }
    }

    fn switches(&self, settings: &Settings) -> Value {
        let mut switches = self.switches.clone();
        if !settings.builtin_tools {
            merge(&mut switches, &self.without_builtins);
        }
        switches
    }
}

/// The `_meta` of the session: the table's, with the agent's `acp_meta` on top.
pub(super) fn meta(settings: &Settings) -> Value {
    let mut meta =
        Known::of(settings).map(|known| take(&mut known.switches(settings), "meta")).unwrap_or_default();
    settings.acp_meta.iter().for_each(|own| merge(&mut meta, own));
    meta
}

fn merge(base: &mut Value, more: &Value) {
    match (base, more) {
        (Value::Object(base), Value::Object(more)) => {
            more.iter().for_each(|(name, value)| merge(base.entry(name).or_insert(Value::Null), value));
        }
        (base, more) => *base = more.clone(),
    }
}
