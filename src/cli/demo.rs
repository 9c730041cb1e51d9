//! `steerage demo`: a support bot has a bad day, and loses nothing.
//!
//! Only the agent is scripted. It is a real process under a real keeper, and all that is shown is read
//! from the log and the tree.

use std::{env, path::Path, process::Stdio, time::Duration};

use serde_json::{Value, json};
use steerage::{
    Agent, EventKind, Events, Message, Role, Runtime, Session, Tool,
    testing::{Fault, Script, Step, inject},
};
use tokio::{io::AsyncReadExt, process::Command};

use crate::{
    error::{CliError, Exit},
    terminal::{BOLD, DIM, NOTICE},
    view::{Text, View},
};

const SESSION: &str = "support:ada";
const LAST_MESSAGES: [&str; 2] = ["Sum up my case.", "Thanks, bye!"];

pub(crate) fn script() -> Script {
    let say = |text: &str| Step::Type(Duration::from_millis(25), text.into());
    Script::new()
        .on("Hello", [say("Hello, Ada. How can I help?")])
        .on("Sundays", [say("Yes, we are open every day.")])
        .on("order 7", [Step::call("lookup", json!({"order": 7})), say("Order 7 has shipped.")])
        .on(
            "order 8",
            [Step::call("lookup", json!({"order": 8})), say("Order 8 has shipped, and comes on Friday.")],
        )
        .on("refund", [say("Let me think about"), Step::Freeze])
        .on("still there", [say("Yes, sorry. I am back.")])
        .on("address", [say("It goes to 12 Analytical Row, London, as you asked.")])
        .on("Sum up", [say("You asked about order 8, which has shipped and comes on Friday.")])
        .on("bye", [say("Goodbye, Ada.")])
}

async fn start(data_dir: &Path) -> Result<(Runtime, Session), CliError> {
    let lookup =
        Tool::with_schema("lookup", "Finds an order", json!({"type": "object"}), async |input: Value, _| {
            tokio::time::sleep(Duration::from_millis(200)).await;
            Ok(format!("order {}: shipped", input["order"]))
        });
    let agent = Agent::fake_command([this_program()?, "demo-agent".into()])
        .tool(lookup)
        .stall_timeout(Duration::from_secs(1))
        .kill_grace(Duration::from_millis(300));
    let runtime = Runtime::builder(data_dir).agent("support", agent).start().await?;
    Ok((runtime.clone(), runtime.session(SESSION)?))
}

fn this_program() -> Result<std::path::PathBuf, CliError> {
    env::current_exe().map_err(CliError::io("find this program"))
}

struct Stage {
    runtime: Runtime,
    session: Session,
    events: Events,
    view: View,
    /// The last sequence that was shown.
    seen: u64,
}

pub(crate) async fn tell() -> Exit {
    let dir = tempfile::tempdir().map_err(CliError::io("make a temporary store"))?;
    let mut stage = Stage::open(dir.path(), 0).await?;

    scene("1. Messages queue, and each is stored before it is acknowledged");
    let [_, second] = stage.send(["Hello!", "Are you open on Sundays?"]).await?;
    stage.draw_tree();
    stage.show_outcome(&second).await?;

    scene("2. A steer joins the running turn, here during a call to a Rust tool");
    let [order] = stage.send(["Where is order 7?"]).await?;
    stage.show_until(|event| matches!(event, EventKind::ToolCallStarted { .. })).await?;
    say(BOLD, "> Sorry, order 8. (a steer)");
    let _ = stage.session.steer("Sorry, order 8.").await?;
    stage.show_outcome(&order).await?;

    scene("3. The agent wedges, so the supervisor ends its turn and the queue moves on");
    let [_, behind] = stage.send(["Can I get a refund?", "Are you still there?"]).await?;
    stage.show_until(|event| matches!(event, EventKind::AgentMessageCompleted { .. })).await?;
    stage.draw_tree();
    stage.show_outcome(&behind).await?;

    scene("4. An actor is killed in mid-turn, and restarts from the store");
    let [address] = stage.send(["Which address is it going to?"]).await?;
    stage.show_until(|event| matches!(event, EventKind::AgentMessageDelta { .. })).await?;
    inject(&stage.runtime, Role::Bridge, Some(&stage.session), Fault::Kill);
    stage.show_outcome(&address).await?;
    stage.draw_tree();
    stage.runtime.shutdown().await?;

    scene("5. The host is killed in mid-turn, and the next one carries on");
    LAST_MESSAGES.iter().for_each(|text| say(BOLD, &format!("> {text}")));
    kill_a_host(dir.path()).await?;
    let mut stage = Stage::open(dir.path(), stage.seen).await?;
    if let Some(last) = stage.session.message(LAST_MESSAGES[1]).await? {
        stage.show_outcome(&last).await?;
    }

    let log = stage.session.history(0, usize::MAX).await?;
    let accepted = log.iter().filter(|event| matches!(event.kind, EventKind::MessageAccepted { .. })).count();
    let outcomes: usize = log.iter().map(|event| event.kind.settles().len()).sum();
    scene(&format!("{accepted} messages accepted, {outcomes} outcomes, {} events in the log", log.len()));
    say(DIM, r#"With Claude Code installed, try: steerage run "What is in this directory?""#);
    stage.runtime.shutdown().await?;
    Ok((accepted != outcomes).into())
}

/// Starts a host, and sends it SIGKILL when it says that its agent is answering.
async fn kill_a_host(data_dir: &Path) -> Result<(), CliError> {
    let mut command = Command::new(this_program()?);
    command.arg("demo-host").arg(data_dir).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    let killed = async {
        let mut host = command.spawn()?;
        host.stdout.take().ok_or(std::io::ErrorKind::BrokenPipe)?.read_u8().await?;
        say(NOTICE, &format!("kill -9 {}", host.id().unwrap_or_default()));
        host.kill().await
    };
    killed.await.map_err(CliError::io("run a second host"))
}

pub(crate) async fn be_doomed_host(data_dir: &Path) -> Exit {
    let (_runtime, session) = start(data_dir).await?;
    let mut events = session.events(session.info().await?.map_or(0, |info| info.last_sequence));
    for text in LAST_MESSAGES {
        session.send(text).id(text).await?;
    }
    while !matches!(
        events.next().await.transpose()?.map(|it| it.kind),
        None | Some(EventKind::AgentMessageDelta { .. })
    ) {}
    say(DIM, "answering");
    // If the demo dies first, its end of this pipe closes.
    let _ = tokio::io::stdin().read_u8().await;
    Ok(0)
}

impl Stage {
    async fn open(data_dir: &Path, seen: u64) -> Result<Self, CliError> {
        let (runtime, session) = start(data_dir).await?;
        Ok(Self { events: session.events(seen), runtime, session, view: View::new(Text::Together), seen })
    }

    async fn send<const N: usize>(&self, texts: [&str; N]) -> Result<[Message; N], CliError> {
        let mut sent = Vec::new();
        for text in texts {
            say(BOLD, &format!("> {text}"));
            sent.push(self.session.send(text).await?);
        }
        Ok(std::array::from_fn(|nth| sent[nth].clone()))
    }

    async fn show_until(&mut self, is_last: impl Fn(&EventKind) -> bool) -> Result<(), CliError> {
        while let Some(event) = self.events.next().await.transpose()? {
            self.view.show(&event);
            self.seen = event.sequence.unwrap_or(self.seen);
            if is_last(&event.kind) {
                break;
            }
        }
        Ok(())
    }

    async fn show_outcome(&mut self, message: &Message) -> Result<(), CliError> {
        self.show_until(|event| event.settles().contains(message.id())).await
    }

    fn draw_tree(&self) {
        self.runtime.tree().to_string().lines().for_each(|line| say(DIM, &format!("    {line}")));
    }
}

fn scene(title: &str) {
    say(BOLD.underline(), &format!("\n{title}"));
}

fn say(style: anstyle::Style, text: &str) {
    View::new(Text::Together).line(style, text);
}
