//! Codex, through `codex app-server`.

mod items;
mod launch;
mod meter;
mod thread;

use std::path::Path;

use self::thread::Thread;
use super::{
    Codec, Harness, McpDialect, Output, Probe, judge_version, refuse, refuse_acp_settings,
    rpc::{RpcCodec, split_native},
};
use crate::protocol::{
    Health,
    content::Whereabouts,
    launch::{Launch, Opening},
    policy::{READ, WEB},
    settings::{Checked, Settings},
    text::head,
};

const TESTED_VERSION: &str = "0.177.4";
const EFFORTS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];

pub(crate) struct Codex;

impl Harness for Codex {
    fn host_variables<'a>(&self, _: &'a Settings) -> Vec<&'a str> {
        vec![launch::BASE_URL, launch::HOME]
    }

    fn credentials<'a>(&self, _: &'a Settings) -> Vec<&'a str> {
        vec![launch::API_KEY]
    }

    fn model_url<'a>(&self, _: &'a Settings) -> Option<(&'a str, &'a str)> {
        Some((launch::BASE_URL, launch::DEFAULT_BASE_URL))
    }

    fn transcript(&self, native: &str) -> Option<Whereabouts> {
        Some(Whereabouts { within: ("sessions", 3), name_ends: format!("{}.jsonl", split_native(native).0) })
    }

    fn mcp_dialect(&self) -> McpDialect {
        McpDialect::DOOR
    }

    fn check(&self, settings: &Settings) -> Checked {
        let has_budget = settings.limits.budget_usd.is_some();
        let is_odd_effort = settings.effort.as_deref().is_some_and(|effort| !EFFORTS.contains(&effort));
        let reads = "reads files only through `shell`; name that instead";
        refuse_acp_settings("Codex", settings)?;
        refuse(
            "Codex",
            [
                ("effort", is_odd_effort, &format!("takes one of: {}", EFFORTS.join(", "))),
                (
                    "budget_usd",
                    has_budget && settings.prices.is_none(),
                    "reports no cost; state the agent's `prices`",
                ),
                (
                    "background_tasks",
                    settings.background_tasks,
                    "cannot report them, so its commands end with their turn",
                ),
                (
                    "ask",
                    settings.policy.asks_about(WEB),
                    "cannot ask before it searches; put `web` in `allow`, or leave it out",
                ),
                ("ask", settings.policy.asks_about(READ), reads),
                ("deny", settings.policy.denies(READ), reads),
            ],
        )
    }

    fn probes(&self, settings: &Settings, home: &Path) -> Vec<Probe> {
        let version = |output: &str| match output.trim().strip_prefix("codex-cli ") {
            Some(found) => judge_version("Codex", found, TESTED_VERSION),
            None => (
                Health::Broken,
                format!("its version is {:?}, not Codex's; check `command`", head(output.trim(), 80)),
            ),
        };
        let login = |output: &str| match output.contains("Not logged in") {
            false => (Health::Ok, "it has a credential: a login".into()),
            true => (Health::Broken, "it has no credential; set OPENAI_API_KEY, or run `codex login`".into()),
        };
        let mut probes = vec![Probe {
            launch: launch::command_line(settings, home, &["--version"]),
            judge: Box::new(version),
        }];
        if [launch::API_KEY, launch::BASE_URL].iter().all(|name| !settings.env.contains_key(*name)) {
            probes.push(Probe {
                launch: launch::command_line(settings, home, &["login", "status"]),
                judge: Box::new(login),
            });
        }
        probes
    }

    fn open(&self, settings: &Settings, opening: Opening<'_>, out: &mut Output) -> (Launch, Box<dyn Codec>) {
        let thread = Thread::open(settings, opening, out);
        (launch::command_line(settings, opening.home, &["app-server"]), Box::new(RpcCodec(thread)))
    }
}
