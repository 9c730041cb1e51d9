//! A scripted agent that speaks the wire of Claude Code, Codex or ACP, in this process or as a program.
//!
//! Either way it is driven by the real harness, so a test of the fake tests all but the CLI.

mod acp;
mod codex;
mod link;
mod player;
mod relay;

use std::{
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, BufReader};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use self::{link::Link, player::Player};
use super::Script;
use crate::{
    harness::{Codec, Harness, McpDialect, Output, Probe},
    machine::{Process, Spawner, Workspace},
    protocol::{
        launch::{Launch, Opening},
        settings::{Checked, Settings},
    },
    runtime::Agent,
};

const HOME_VARIABLES: [&str; 3] = ["STEERAGE_AGENT_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME"];
const PIPE_BYTES: usize = 64 << 10;

impl Agent {
    /// An agent that plays `script` in this process. It needs no CLI, key or network.
    pub fn fake(script: Script) -> Self {
        Self::claude().played_by(script)
    }

    /// This agent with all its settings, but with a fake in place of its CLI.
    pub fn played_by(mut self, script: Script) -> Self {
        (self.harness, self.spawner) = (Arc::new(WithoutLogin(self.harness)), Arc::new(InProcess(script)));
        self
    }

    /// A fake in a process of its own, under a keeper. `command` is `steerage fake`, or a program of yours
    /// that calls [`serve_stdio`].
    pub fn fake_command(command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        let mut agent = Self::claude().command(command);
        agent.harness = Arc::new(WithoutLogin(agent.harness));
        agent
    }
}

/// Plays `script` on this process's stdio, on whichever wire the host speaks, and returns the code to exit with.
///
/// Pass that to [`std::process::exit`]: a read of stdin may still be under way.
pub async fn serve_stdio(script: Script) -> u8 {
    let (home, args) =
        (HOME_VARIABLES.iter().find_map(std::env::var_os), Vec::from_iter(std::env::args_os()));
    serve(
        script,
        home.map(PathBuf::from),
        &args,
        (tokio::io::stdin(), tokio::io::stdout(), tokio::io::stderr()),
    )
    .await
}

/// The first line shows which wire the host speaks.
async fn serve(
    script: Script,
    home: Option<PathBuf>,
    args: &[OsString],
    (stdin, stdout, stderr): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin, impl AsyncWrite + Unpin),
) -> u8 {
    let (mut stdin, mut first) = (BufReader::new(stdin), Vec::new());
    let _ = stdin.read_until(b'\n', &mut first).await;
    let (greeting, stdin) =
        (serde_json::from_slice::<Value>(&first).unwrap_or_default(), AsyncReadExt::chain(&first[..], stdin));
    if greeting["method"].is_null() {
        return play(script, home, args, (stdin, stdout, stderr)).await;
    }
    let face: Box<dyn relay::Face> = match greeting["params"].get("protocolVersion") {
        Some(_) => Box::new(acp::Acp::new(args.iter().all(|arg| arg != "--no-http"))),
        None => Box::new(codex::Codex::default()),
    };
    relay::serve(face, script, home.unwrap_or_else(std::env::temp_dir), (stdin, stdout, stderr)).await
}

/// Plays on Claude Code's wire.
async fn play(
    script: Script,
    home: Option<PathBuf>,
    args: &[OsString],
    (stdin, stdout, stderr): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin, impl AsyncWrite + Unpin),
) -> u8 {
    let flag = |name| args.iter().find_map(|arg| arg.to_str()?.strip_prefix(name));
    let (resume, budget_usd) =
        (flag("--resume="), flag("--max-budget-usd=").and_then(|dollars| dollars.parse().ok()));
    let (link, lines) = Link::new();
    let work = async move {
        let mut player = Player::new(&link, script, home, budget_usd, stderr);
        tokio::select! { code = player.run(resume) => code, never = link.listen(stdin) => match never {} }
    };
    tokio::join!(work, link::write(lines, stdout)).0
}

struct InProcess(Script);

impl Spawner for InProcess {
    fn spawn<'a>(
        &'a self,
        launch: Launch,
        _: &'a Workspace,
        _: Duration,
    ) -> BoxFuture<'a, io::Result<Process>> {
        let [stdin, stdout, stderr] = [(); 3].map(|()| tokio::io::duplex(PIPE_BYTES));
        let (script, killed) = (self.0.clone(), CancellationToken::new());
        let lifeline = Box::new(killed.clone().drop_guard());
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let home = HOME_VARIABLES.iter().find_map(|name| launch.env.get(*name)).map(PathBuf::from);
            killed.run_until_cancelled(serve(script, home, &launch.args, (stdin.1, stdout.1, stderr.1))).await
        }));
        let exit = task.map(|code| {
            Ok(code.ok().flatten().map_or("killed".into(), |code| format!("exit status: {code}")))
        });
        let (stdin, stdout, stderr) = (Box::new(stdin.0), Box::new(stdout.0), Box::new(stderr.0));
        std::future::ready(Ok(Process { stdin, stdout, stderr, lifeline, exit: exit.boxed() })).boxed()
    }
}

/// A harness's wire, but nothing of the host's login.
struct WithoutLogin(Arc<dyn Harness>);

impl Harness for WithoutLogin {
    fn host_variables<'a>(&self, _: &'a Settings) -> Vec<&'a str> {
        Vec::new()
    }

    fn credentials<'a>(&self, _: &'a Settings) -> Vec<&'a str> {
        Vec::new()
    }

    fn mcp_dialect(&self) -> McpDialect {
        self.0.mcp_dialect()
    }

    fn check(&self, settings: &Settings) -> Checked {
        self.0.check(settings)
    }

    fn probes(&self, _: &Settings, _: &Path) -> Vec<Probe> {
        Vec::new()
    }

    fn open(&self, settings: &Settings, opening: Opening<'_>, out: &mut Output) -> (Launch, Box<dyn Codec>) {
        let (launch, codec) = self.0.open(settings, opening, out);
        (Launch { links: Vec::new(), ..launch }, codec)
    }
}
