//! The real agents against the mock model. It needs `claude`, `codex`, `opencode` and `claude-agent-acp` on the
//! PATH, and no key or network.

#[path = "../common/mod.rs"]
mod common;

mod codex_only;
mod everywhere;
mod family;
mod machines;
mod opencode_only;
mod schemas;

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

    /// The agent works in the directory `project`.
    async fn start(&self, agent: Agent) -> (Runtime, Session) {
        self.place.start(self.model.connect(agent).workspace(self.place.path("project"))).await
    }

    /// All that the model has been sent.
    fn sent(&self) -> String {
        self.model.requests().iter().map(|request| request.body.to_string()).collect()
    }
}

fn opencode() -> Agent {
    Agent::acp(["opencode", "acp"]).model("anthropic/claude-sonnet-4-5")
}

mod claude {
    steerage::conformance_suite!(super::Agent::claude());
}

mod codex {
    steerage::conformance_suite!(super::Agent::codex());
}

mod opencode {
    steerage::conformance_suite!(super::opencode());
}

mod claude_agent_acp {
    steerage::conformance_suite!(super::Agent::acp(["claude-agent-acp"]));
}
