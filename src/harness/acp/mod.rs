//! Any agent that speaks version 1 of the Agent Client Protocol. It is driven by its capabilities, never by its name.

mod calls;
mod known;
mod session;
mod setup;

use std::path::Path;

use self::{known::Known, session::Session};
use super::{Codec, Harness, McpDialect, Output, Probe, judge_version, refuse, rpc::RpcCodec};
use crate::protocol::{
    Health,
    launch::{Launch, Opening},
    policy::BUILTIN_TOOLS,
    settings::{Checked, Settings},
};

/// Holds a directory of the session's own, for an agent's wrapper to keep its state in.
const HOME: &str = "STEERAGE_AGENT_HOME";

pub(crate) struct Acp;

impl Harness for Acp {
    fn host_variables<'a>(&self, settings: &'a Settings) -> Vec<&'a str> {
        let known =
            Known::of(settings).into_iter().flat_map(|known| &known.host_variables).map(String::as_str);
        settings
            .model_api
            .iter()
            .filter_map(|api| api.url_env.as_deref())
            .chain(known.map(|name| name as &str))
            .collect()
    }

    fn credentials<'a>(&self, settings: &'a Settings) -> Vec<&'a str> {
        match settings.model_api.as_ref().and_then(|api| api.key_env.as_deref()) {
            Some(name) => vec![name],
            None => Known::of(settings)
                .into_iter()
                .flat_map(|known| &known.credentials)
                .map(String::as_str)
                .collect(),
        }
    }

    fn model_url<'a>(&self, settings: &'a Settings) -> Option<(&'a str, &'a str)> {
        let api = settings.model_api.as_ref().filter(|api| api.key_env.is_some())?;
        Some((api.url_env.as_deref()?, api.url.as_deref().unwrap_or_default()))
    }

    fn mcp_dialect(&self) -> McpDialect {
        McpDialect::DOOR
    }

    fn check(&self, settings: &Settings) -> Checked {
        let (is_unknown, policy) = (Known::of(settings).is_none(), &settings.policy);
        let others = Vec::from_iter(settings.mcp_servers.keys().map(|name| format!("mcp__{name}")));
        let own_tools = || BUILTIN_TOOLS.into_iter().chain(others.iter().map(String::as_str));
        let (unable, unasked) = (
            "cannot enforce this; leave it out",
            "cannot make this agent ask before it uses its own tools; leave those out",
        );
        let is_lost_url =
            settings.model_api.as_ref().is_some_and(|api| api.url.is_some() && api.url_env.is_none());
        refuse(
            "ACP",
            [
                (
                    "budget_usd",
                    settings.limits.budget_usd.is_some(),
                    "agents need not report their cost, so no cap can be enforced",
                ),
                (
                    "prices",
                    settings.prices.is_some(),
                    "agents do not report all their tokens; leave this out",
                ),
                ("max_turns", settings.max_turns.is_some(), unable),
                ("output_schema", settings.output_schema.is_some(), unable),
                ("background_tasks", settings.background_tasks, "cannot report them; leave this out"),
                ("builtin_tools", is_unknown && !settings.builtin_tools, unasked),
                ("deny", is_unknown && own_tools().any(|tool| policy.denies(tool)), unasked),
                ("ask", is_unknown && own_tools().any(|tool| policy.asks_about(tool)), unasked),
                (
                    "model_api",
                    is_lost_url,
                    "needs `url_env` too, the variable that the agent reads the URL from",
                ),
            ],
        )
    }

    fn probes(&self, settings: &Settings, home: &Path) -> Vec<Probe> {
        let mut launch = command_line(settings, home);
        launch.args.push("--version".into());
        let known = Known::of(settings);
        let judge = move |output: &str| {
            match known {
            Some(known) => judge_version(&known.program, output.split_whitespace().last().unwrap_or_default(), &known.version),
            None => (Health::Warning, "it is no ACP agent that is tested, so the policy holds only for the calls that it asks about".into()),
        }
        };
        vec![Probe { launch, judge: Box::new(judge) }]
    }

    fn open(&self, settings: &Settings, opening: Opening<'_>, out: &mut Output) -> (Launch, Box<dyn Codec>) {
        (command_line(settings, opening.home), Box::new(RpcCodec(Session::open(settings, opening, out))))
    }
}

fn command_line(settings: &Settings, home: &Path) -> Launch {
    let mut launch = Launch::of(settings, [""; 0]);
    launch.env.insert(HOME.into(), home.into());
    if let Some(api) = &settings.model_api {
        launch.env.extend(api.url_env.clone().zip(api.url.clone().map(Into::into)));
    }
    Known::of(settings).into_iter().for_each(|known| known.apply(settings, home, &mut launch));
    launch
}
