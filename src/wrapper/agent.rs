//! The one Claude Code process of a run.

use std::{collections::VecDeque, ffi::OsString, io, mem, path::Path, sync::Arc, time::Duration};

use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::Instant,
};

use super::{
    CHUNK_BYTES, at,
    exchange::{Exchange, Order},
};
use crate::{
    harness::{Claude, Codec, Harness, Output},
    machine::{Local, Mount, Process, Site, Workspace},
    protocol::{
        frame::{Command, Frame, Part},
        launch::{Launch, Opening, Variables},
        ndjson::{Framer, Line, MAX_LINE_BYTES},
        redact::Redactor,
        secrets,
        settings::Settings,
        text,
        wire::{RunCommand, split},
    },
    runtime::environment,
    tools::{Toolbox, answer_outsider},
};

const AUTH: [&str; 3] = ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL"];
const STDERR_TAIL_BYTES: usize = 4 << 10;
/// How long output is read after the exit, in case a stranger was handed the pipe.
const LAST_OUTPUT: Duration = Duration::from_millis(500);

pub(super) struct Agent {
    process: Process,
    codec: Box<dyn Codec>,
    toolbox: Arc<Toolbox>,
    redactor: Redactor,
    unwritten: VecDeque<u8>,
    is_closing: bool,
    is_stdout_open: bool,
    is_stderr_open: bool,
    lines: Framer,
    chunk: Vec<u8>,
    stderr: Vec<u8>,
    /// How it ended, and until when its output is read.
    ended: Option<(String, Instant)>,
    _home: TempDir,
}

/// What to report if there has been no result.
pub(super) struct Exit {
    pub message: String,
    pub stderr: Option<String>,
}

/// The harness's own launch, with what only a wrapper's run has.
pub(super) fn open(
    run: &RunCommand,
    host: &Variables,
    home: &Path,
    out: &mut Output,
) -> (Settings, Launch, Box<dyn Codec>) {
    let mut settings = Settings::new(&run.claude_bin);
    (settings.builtin_tools, settings.max_turns) = (false, Some(1));
    (settings.model, settings.instructions) = (run.model.clone(), run.append_system_prompt.clone());
    settings.host_tools = run.bridged_tools.iter().map(|tool| tool.name.clone()).collect();
    let auth = run.auth.clone().unwrap_or_default();
    settings.env = stated(AUTH.into_iter().zip([auth.api_key, auth.auth_token, auth.base_url])).collect();
    let inherited = host
        .iter()
        .filter(|(name, _)| !AUTH.contains(&name.as_str()))
        .map(|(name, value)| (name.clone(), value.clone()));
    settings.env = environment::of_agent(&settings, &[], &Claude, &inherited.collect());

    let (mut launch, mut codec) =
        Claude.open(&settings, Opening { budget_usd: run.max_budget_usd, ..Opening::bare(home) }, out);
    // A user's opt-out in the environment holds, unless the run says otherwise.
    let opt_out = |name: &'static str, is_on: Option<bool>| match is_on {
        Some(is_on) => (name, is_on.then(|| "1".to_owned())),
        None => (name, host.get(name).map(|value| value.to_string_lossy().into())),
    };
    let variables = [
        opt_out("DISABLE_TELEMETRY", run.disable_telemetry),
        opt_out("DISABLE_ERROR_REPORTING", run.disable_error_reporting),
        opt_out("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", run.disable_nonessential_traffic),
        ("CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT", run.mcp_tool_idle_timeout_ms.as_ref().map(ToString::to_string)),
    ];
    launch.env.retain(|name, _| variables.iter().all(|(own, _)| own != name));
    launch.env.extend(stated(variables));
    let mut add = |flag: &str, values: &[String]| {
        launch.args.extend([flag].into_iter().chain(values.iter().map(String::as_str)).map(Into::into))
    };
    add("--no-session-persistence", &[]);
    if run.forward_subagent_text == Some(true) {
        add("--forward-subagent-text", &[]);
    }
    if let Some(models @ [_, ..]) = run.fallback_model.as_deref() {
        add("--fallback-model", &[models.join(",")]);
    }
    if let Some(dirs @ [_, ..]) = run.add_dir.as_deref() {
        add("--add-dir", dirs);
    }
    run.extra_args.iter().flatten().for_each(|arg| add(arg.flag(), arg.values()));
    let wire = uuid::Builder::from_random_bytes(rand::random()).into_uuid();
    codec.encode(Command::Prompt { wire, parts: vec![Part::Text(run.prompt.clone())] }, out);
    (settings, launch, codec)
}

fn stated<'a>(
    variables: impl IntoIterator<Item = (&'a str, Option<String>)>,
) -> impl Iterator<Item = (String, OsString)> {
    variables
        .into_iter()
        .filter_map(|(name, value)| Some((name.into(), value.filter(|it| !it.is_empty())?.into())))
}

impl Agent {
    pub(super) async fn start(run: &RunCommand) -> Result<Self, String> {
        let cwd = run.cwd.as_deref().unwrap_or(".");
        let dir = Path::new(cwd)
            .join(".")
            .canonicalize()
            .map_err(|error| format!("cannot use cwd {cwd:.200?}: {error}"))?;
        Self::start_in(run, dir).await.map_err(|error| format!("cannot start claude: {error}"))
    }

    async fn start_in(run: &RunCommand, dir: std::path::PathBuf) -> io::Result<Self> {
        let (home, mut out) =
            (tempfile::Builder::new().prefix("steerage-wrapper-").tempdir()?, Output::default());
        let site = Site {
            name: "run".into(),
            data_dir: home.path().canonicalize()?,
            workspace: Some(dir),
            protected: Arc::default(),
        };
        let workspace = Workspace::new(&Local, site);
        let (settings, launch, codec) =
            open(run, &environment::of_this_process(), &workspace.machine.path(Mount::Home), &mut out);
        workspace.create().and_then(|_| workspace.furnish(&launch))?;
        Ok(Self {
            process: workspace.spawn(launch, Vec::new(), settings.limits.kill_grace).await?,
            codec,
            toolbox: Toolbox::listing(run.bridged_tools.clone()).into(),
            redactor: Redactor::new(secrets(&settings)),
            unwritten: out.bytes.into(),
            is_closing: false,
            is_stdout_open: true,
            is_stderr_open: true,
            lines: Framer::new(MAX_LINE_BYTES),
            chunk: Vec::with_capacity(CHUNK_BYTES),
            stderr: Vec::new(),
            ended: None,
            _home: home,
        })
    }

    pub(super) async fn tell(&mut self, orders: Vec<Order>) {
        let mut out = Output::default();
        for order in orders {
            let command = match order {
                Order::Write(command) => Some(command),
                Order::Serve(request) => {
                    answer_outsider(self.toolbox.clone(), Claude.mcp_dialect(), &request)
                        .await
                        .map(Command::Mcp)
                }
            };
            command.into_iter().for_each(|command| self.codec.encode(command, &mut out));
        }
        self.unwritten.extend(out.bytes);
    }

    /// Its input ends once all has been written.
    pub(super) fn close(&mut self) {
        self.is_closing = true;
    }

    pub(super) fn kill(&mut self) {
        self.process.lifeline = Box::new(());
    }

    /// Moves some bytes. It loses none if it is dropped.
    pub(super) async fn listen(&mut self) -> Option<Exit> {
        let Process { stdin, stdout, stderr, exit, .. } = &mut self.process;
        if self.is_closing && self.unwritten.is_empty() {
            *stdin = Box::new(tokio::io::sink());
        }
        self.stderr.drain(..self.stderr.len().saturating_sub(2 * STDERR_TAIL_BYTES));
        self.stderr.reserve(STDERR_TAIL_BYTES);
        tokio::select! {
            biased;
            written = stdin.write_buf(&mut self.unwritten), if !self.unwritten.is_empty() => if written.is_err() {
                self.unwritten.clear();
            },
            read = stdout.read_buf(&mut self.chunk), if self.is_stdout_open => self.is_stdout_open = matches!(read, Ok(1..)),
            read = stderr.read_buf(&mut self.stderr), if self.is_stderr_open => self.is_stderr_open = matches!(read, Ok(1..)),
            ended = exit, if self.ended.is_none() => {
                let words = ended.map(|status| format!("claude ended with no result ({status})")).unwrap_or_else(|cause| cause);
                self.ended = Some((words, Instant::now() + LAST_OUTPUT));
            }
            () = at(self.ended.as_ref().map(|(_, until)| *until)) => (self.is_stdout_open, self.is_stderr_open) = (false, false),
        }
        let (message, _) = self.ended.take_if(|_| !self.is_stdout_open && !self.is_stderr_open)?;
        let mut stderr = String::from_utf8_lossy(&self.stderr).trim().to_owned();
        self.redactor.text(&mut stderr);
        Some(Exit {
            message,
            stderr: (!stderr.is_empty()).then(|| text::tail(&stderr, STDERR_TAIL_BYTES).into()),
        })
    }

    /// Gives the exchange each line that has been read, and each request that the harness finds in one.
    pub(super) fn pass_on(&mut self, exchange: &mut Exchange) {
        let mut out = Output::default();
        split(&mut self.lines, &self.chunk, |line| {
            if let (true, Some(control)) = (exchange.hear_agent(line), line) {
                self.codec.decode(Line::Whole(control.as_bytes()), &mut out);
            }
            for frame in mem::take(&mut out.frames) {
                match frame {
                    Frame::Request(request) => exchange.hear_request(request),
                    Frame::Fatal(failure) => exchange.fail(failure.error, None),
                    _ => {}
                }
            }
        });
        self.chunk.clear();
        self.unwritten.extend(out.bytes);
    }
}
