//! A scripted agent that speaks the wire of Claude Code, Codex or ACP, in this process or as a program.
//!
//! Either way it is driven by the real harness, so a test of the fake tests all but the CLI.

mod acp;
mod codex;
mod in_process;
mod link;
mod player;
mod relay;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, BufReader};

use self::{in_process::InProcess, link::Link, player::Player};
use super::Script;
use crate::{
    harness::{Codec, Harness, McpDialect, Output, Probe},
    protocol::{
        content::Whereabouts,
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

    /// This agent with all its settings, but with a fake in place of its CLI. Its machine is a local one, with the policy
    /// of the one that it had.
    pub fn played_by(mut self, script: Script) -> Self {
        self.driver = Arc::new(InProcess { script, is_confined: self.driver.is_confined() });
        self.harness = Arc::new(WithoutLogin(self.harness));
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

/// A harness's wire, but nothing of the host's login.
struct WithoutLogin(Arc<dyn Harness>);

impl Harness for WithoutLogin {
    fn host_variables<'a>(&self, _: &'a Settings) -> Vec<&'a str> {
        Vec::new()
    }

    fn credentials<'a>(&self, _: &'a Settings) -> Vec<&'a str> {
        Vec::new()
    }

    fn model_url<'a>(&self, _: &'a Settings) -> Option<(&'a str, &'a str)> {
        None
    }

    fn transcript(&self, native: &str) -> Option<Whereabouts> {
        self.0.transcript(native)
    }

    fn is_scripted(&self) -> bool {
        true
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
