//! A Claude lead hands work to a Codex child, ends its turn, and is woken by the result.
//!
//! It needs `claude` and `codex` on the PATH. With `--mock` they talk to a scripted model, and need no key.

use serde_json::json;
use steerage::{
    Agent, Children, EventKind, Runtime, Status,
    testing::{MockModel, Script, Step},
};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut lead = Agent::claude()
        .instructions("Hand all writing to a child with the agent `poet`, end your turn, and judge its result when it comes.")
        .children(Children::new().agents(["poet"]));
    let mut poet = Agent::codex();

    let model = MockModel::start(script()).await?;
    if std::env::args().any(|arg| arg == "--mock") {
        (lead, poet) = (model.connect(lead), model.connect(poet));
    }

    let dir = tempfile::tempdir()?;
    let runtime = Runtime::builder(dir.path()).agent("lead", lead).agent("poet", poet).start().await?;
    let session = runtime.session("demo")?.agent("lead");
    let mut events = session.events(0);
    session.send("I need a line of verse about queues.").await?;
    while let Some(event) = events.next().await {
        let event = event?;
        match &event.kind {
            EventKind::InputPending { kind, source: Some(child), .. } => println!("[{kind} from {child}]"),
            EventKind::AgentMessageCompleted { text, .. } => println!("lead: {text}"),
            EventKind::TurnFailed { failure, .. } => return Err(failure.clone().into()),
            EventKind::StatusChanged { status: Status::Idle, .. } => {
                let info = session.info().await?;
                if info
                    .is_some_and(|it| it.unfinished_children == 0 && Some(it.last_sequence) == event.sequence)
                {
                    break;
                }
            }
            _ => {}
        }
    }
    Ok(runtime.shutdown().await?)
}

fn script() -> Script {
    let hand_over =
        Step::call("session_create", json!({"agent": "poet", "initialMessage": "Write one line."}));
    Script::new()
        .on("verse about", [hand_over, Step::say("The poet has it.")])
        .on("one line", [Step::say("First in, first out, and none forgotten.")])
        .on("none forgotten", [Step::say("That will do: First in, first out, and none forgotten.")])
}
