//! The real Claude Code, found on the PATH, against the mock model. It needs no key and no network.

#[path = "../common/mod.rs"]
mod common;

mod conversation;
mod isolation;
mod parking;
mod restart;
mod settings;
mod standalone;
mod steering;
mod tools;

use steerage::{
    Agent, Runtime, Session,
    testing::{MockModel, Script},
};

use self::common::Place;

struct Rig {
    place: Place,
    model: MockModel,
}

impl Rig {
    async fn new() -> Self {
        Self { place: Place::new(), model: MockModel::start(Script::new()).await.unwrap() }
    }

    async fn start(&self, agent: Agent) -> (Runtime, Session) {
        self.place.start(self.model.connect(agent)).await
    }

    /// The binary with no config file, as a new user would run it.
    fn steerage(&self, args: &[&str]) -> tokio::process::Command {
        let mut command = self.place.steerage(args);
        command.env("ANTHROPIC_BASE_URL", self.model.url()).env("ANTHROPIC_API_KEY", "a-dummy-key");
        command
    }

    fn last_request(&self) -> serde_json::Value {
        self.model.requests().pop().unwrap().body
    }

    fn offered_tools(&self) -> Vec<String> {
        let tools = self.last_request()["tools"].as_array().cloned().unwrap_or_default();
        tools
            .iter()
            .map(|tool| tool["name"].as_str().unwrap().to_owned())
            .filter(|name| name != "DeferredToolPlaceholder")
            .collect()
    }
}
