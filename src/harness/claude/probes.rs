//! How to ask Claude Code for its version and its login.

use std::{ffi::OsString, path::Path};

use serde_json::Value;

use super::launch;
use crate::{
    harness::Probe,
    protocol::{Health, launch::Opening, settings::Settings, text::head},
};

const TESTED_VERSION: &str = "2.1.358";

pub(super) fn all(settings: &Settings, home: &Path) -> Vec<Probe> {
    let probe = |args: &[&str], judge: fn(&str) -> _| {
        let mut launch = launch::command_line(settings, Opening::bare(home));
        launch.args.truncate(settings.command.len().saturating_sub(1));
        launch.args.extend(args.iter().map(OsString::from));
        Probe { launch, judge: Box::new(judge) }
    };
    vec![probe(&["--version"], judge_version), probe(&["auth", "status"], judge_login)]
}

fn judge_version(output: &str) -> (Health, String) {
    match output.trim().strip_suffix(" (Claude Code)") {
        Some(found) => crate::harness::judge_version("Claude Code", found, TESTED_VERSION),
        None => (
            Health::Broken,
            format!("its version is {:?}, not Claude Code's; check `command`", head(output.trim(), 80)),
        ),
    }
}

fn judge_login(output: &str) -> (Health, String) {
    let status: Value = serde_json::from_str(output).unwrap_or_default();
    match (status["loggedIn"].as_bool(), status["authMethod"].as_str()) {
        (Some(true), method) => {
            (Health::Ok, format!("it has a credential: {:.40}", method.unwrap_or("a login")))
        }
        (Some(false), _) => {
            (Health::Broken, "it has no credential; set ANTHROPIC_API_KEY, or run `claude auth login`".into())
        }
        (None, _) => {
            (Health::Warning, "it does not say whether it has a credential; try `claude auth status`".into())
        }
    }
}
