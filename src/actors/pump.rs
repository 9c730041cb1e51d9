//! The task that starts one agent process and moves bytes between it and its session.
//!
//! Its last act is to report the exit, so that always follows the last frame.

use std::{
    future::poll_fn,
    io,
    mem::{self, MaybeUninit},
    panic::AssertUnwindSafe,
    pin::{Pin, pin},
    sync::{Arc, OnceLock},
    task::{Poll, ready},
    time::Duration,
};

use futures::{FutureExt, future::maybe_done};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf},
    sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc},
    task::spawn_blocking,
};
use tokio_util::sync::CancellationToken;

use super::{Profile, confinement::Relay, outlet::Outlet};
use crate::{
    harness::{Codec, Output},
    machine::{Mount, Process, Workspace, shim},
    protocol::{
        Failure, FailureCode,
        frame::{Command, Exit, Frame, Request},
        launch::{Doorway, Launch, Opening},
        ndjson::{Framer, Line, MAX_LINE_BYTES},
        settings::{FileSettings, Settings},
    },
    state::Start,
    tools::Door,
};

/// What a pipe holds by default.
const CHUNK_BYTES: usize = 64 << 10;
/// How many chunks the session may be behind. Past that a flood fills the pipe, not the heap.
const CHUNKS_IN_FLIGHT: usize = 4;
const STDERR_TAIL_BYTES: usize = 8 << 10;
/// How long output is read after the exit, in case a stranger was handed the pipe.
const LAST_OUTPUT: Duration = Duration::from_millis(500);

pub(super) struct Pump {
    pub agent: Arc<Profile>,
    pub workspace: Workspace,
    pub outlet: Outlet,
    pub kill: CancellationToken,
    /// For a spare, the project instructions that it was started with.
    pub instructions: OnceLock<Option<String>>,
}

/// Shared by the reading and the writing half, which run in one task.
struct Wire {
    state: Mutex<(Box<dyn Codec>, Output)>,
    has_bytes: Notify,
    credit: Arc<Semaphore>,
    door: Option<Door>,
    _relay: Relay,
    /// What comes in at the door, until the task that reads it takes this.
    knocks: Mutex<Option<mpsc::Receiver<Value>>>,
}

impl Pump {
    pub(super) async fn run(
        self: Arc<Self>,
        start: Start,
        is_spare: bool,
        commands: mpsc::Receiver<Box<Command>>,
    ) {
        let ended = |status: &str| Exit::Ended { status: status.into(), stderr_tail: String::new() };
        let life = async {
            let starting = async {
                self.set_up(is_spare).await.map_err(Exit::SetupFailed)?;
                self.start(start, is_spare).await.map_err(Exit::NotStarted)
            };
            match self.kill.run_until_cancelled(Box::pin(starting)).await {
                Some(Ok((process, wire))) => self.attend(process, &wire, commands).await,
                Some(Err(exit)) => exit,
                None => ended("it was stopped as it started"),
            }
        };
        let exit =
            AssertUnwindSafe(life).catch_unwind().await.unwrap_or_else(|_| ended("its harness panicked"));
        self.outlet.exit(exit);
    }

    pub(super) fn project_instructions(&self) -> io::Result<Option<String>> {
        if self.agent.settings.project_instructions {
            self.workspace.project_instructions()
        } else {
            Ok(None)
        }
    }

    /// This blocks.
    pub(super) fn create_workspace(&self, is_spare: bool) -> io::Result<()> {
        if !is_spare {
            self.workspace.place.claim()?;
        }
        self.workspace.create().map(drop)
    }

    /// This blocks.
    fn prepare(
        &self,
        settings: &Settings,
        start: &Start,
        is_spare: bool,
        door: Option<&Doorway>,
    ) -> io::Result<(Launch, Box<dyn Codec>, Output)> {
        let Self { agent, workspace, .. } = self;
        self.create_workspace(is_spare)?;
        let instructions = self.project_instructions()?;
        let FileSettings { host_dir, skills, .. } = &settings.files;
        let of_host =
            workspace.host_instructions(host_dir.is_some(), skills, !agent.harness.loads_skills())?;
        let added = instructions
            .iter()
            .cloned()
            .chain(of_host)
            .reduce(|first, second| format!("{first}\n\n{second}"));
        let opening = Opening {
            workspace: workspace.root(),
            door,
            home: &workspace.machine.path(Mount::Home),
            host: &workspace.machine.path(Mount::Host),
            is_managed: workspace.is_managed,
            resume: start.resume.as_deref(),
            budget_usd: start.budget_usd,
            project_instructions: added.as_deref(),
        };
        let mut out = Output::default();
        let (launch, codec) = agent.harness.open(settings, opening, &mut out);
        workspace.furnish(&launch)?;
        if is_spare {
            self.instructions.get_or_init(|| instructions);
        }
        Ok((launch, codec, out))
    }

    async fn start(self: &Arc<Self>, start: Start, is_spare: bool) -> Result<(Process, Wire), Failure> {
        let pump = self.clone();
        let needs_door = self.agent.harness.mcp_dialect().uses_door && self.agent.settings.has_host_tools();
        let unopened = |error| {
            Failure::transient(
                FailureCode::StartFailed,
                format!("cannot open the door to the host's tools: {error}"),
            )
        };
        let (door, knocks) =
            if needs_door { Some(Door::open().await.map_err(unopened)?) } else { None }.unzip();
        let doorway = door
            .as_ref()
            .map(|door| shim::doorway(door.address(), door.token(), self.workspace.is_confined))
            .transpose()
            .map_err(unopened)?;
        let (settings, relay) = self.agent.settings_with_relay(&self.workspace).await?;
        let prepare = move || pump.prepare(&settings, &start, is_spare, doorway.as_ref());
        let (launch, codec, out) =
            spawn_blocking(prepare).await.map_err(io::Error::from).flatten().map_err(|error| {
                let root = self.workspace.root().display();
                Failure::transient(
                    FailureCode::Workspace,
                    format!("cannot prepare the workspace {root}: {error}"),
                )
            })?;
        let services =
            door.iter().map(Door::address).chain(relay.iter().map(|(address, _)| *address)).collect();
        let spawning = self.workspace.spawn(launch, services, self.agent.settings.limits.kill_grace);
        let process = spawning.await.map_err(|error| {
            Failure::transient(
                FailureCode::StartFailed,
                format!("its machine cannot start the agent: {error}"),
            )
        })?;
        let credit = Arc::new(Semaphore::new(CHUNKS_IN_FLIGHT));
        Ok((
            process,
            Wire {
                state: Mutex::new((codec, out)),
                has_bytes: Notify::new(),
                credit,
                door,
                _relay: relay,
                knocks: Mutex::new(knocks),
            },
        ))
    }

    async fn attend(&self, process: Process, wire: &Wire, commands: mpsc::Receiver<Box<Command>>) -> Exit {
        let Process { stdin, stdout, stderr, lifeline, exit } = process;
        let mut stderr_tail = Vec::new();
        let ended = {
            let mut output = pin!(maybe_done(async {
                tokio::join!(self.read_frames(stdout, wire), keep_tail(stderr, &mut stderr_tail))
            }));
            let hold_lifeline = async {
                self.kill.cancelled().await;
                drop(lifeline);
            };
            let serve = async {
                tokio::join!(
                    &mut output,
                    self.write_commands(stdin, wire, commands),
                    self.read_door(wire),
                    hold_lifeline
                );
                std::future::pending().await
            };
            let ended = tokio::select! { biased; never = serve => never, ended = exit => ended };
            // No more than a pipe's worth is left, and none of it may be lost to a slow store.
            wire.credit.close();
            let _ = tokio::time::timeout(LAST_OUTPUT, output).await;
            ended
        };
        match ended {
            Ok(status) => {
                Exit::Ended { status, stderr_tail: String::from_utf8_lossy(&stderr_tail).into_owned() }
            }
            Err(cause) => {
                let error = format!("{cause}; install the agent, or set its `command`");
                Exit::NotStarted(Failure::permanent(FailureCode::StartFailed, error))
            }
        }
    }

    async fn read_frames(&self, mut stdout: impl AsyncRead + Unpin, wire: &Wire) {
        let mut framer = Framer::new(MAX_LINE_BYTES);
        let mut is_open = true;
        while is_open {
            let credit = wire.credit.clone().acquire_owned().await.ok();
            is_open = read_chunk(&mut stdout, |chunk| self.decode(chunk, &mut framer, wire)).await;
            self.pass_on(wire, credit);
        }
    }

    async fn read_door(&self, wire: &Wire) {
        let Some(mut knocks) = wire.knocks.lock().take() else { return };
        while let Some(message) = knocks.recv().await {
            let credit = wire.credit.clone().acquire_owned().await.ok();
            self.outlet.frames(vec![Frame::Request(Request::Mcp(message))], credit);
        }
    }

    fn decode(&self, chunk: &[u8], framer: &mut Framer, wire: &Wire) {
        let ((codec, out), raw) = (&mut *wire.state.lock(), self.outlet.raw());
        let on_line = |line: Line<'_>| {
            if let (Some((raw, redactor)), Line::Whole(line)) = (&raw, &line) {
                let mut line = String::from_utf8_lossy(line).into_owned();
                redactor.text(&mut line);
                let _ = raw.send(line.into());
            }
            codec.decode(line, out);
        };
        if chunk.is_empty() { framer.finish(on_line) } else { framer.push(chunk, on_line) }
    }

    fn pass_on(&self, wire: &Wire, credit: Option<OwnedSemaphorePermit>) {
        let (_, out) = &mut *wire.state.lock();
        match out.bytes.len() {
            0 => {}
            1..=MAX_LINE_BYTES => wire.has_bytes.notify_one(),
            // It keeps asking and never reads the answers.
            _ => self.kill.cancel(),
        }
        if !out.frames.is_empty() {
            self.outlet.frames(mem::take(&mut out.frames), credit);
        }
    }

    /// Returns, and so closes the agent's input, when the commands end or the agent has gone.
    async fn write_commands(
        &self,
        mut stdin: impl AsyncWrite + Unpin,
        wire: &Wire,
        mut commands: mpsc::Receiver<Box<Command>>,
    ) {
        loop {
            let bytes = mem::take(&mut wire.state.lock().1.bytes);
            if stdin.write_all(&bytes).await.is_err() {
                return;
            }
            tokio::select! {
                biased;
                command = commands.recv() => match command {
                    Some(command) => self.encode(*command, wire),
                    None => return,
                },
                () = wire.has_bytes.notified() => {}
            }
        }
    }

    fn encode(&self, command: Command, wire: &Wire) {
        match (command, &wire.door) {
            (Command::Mcp(message), Some(door)) => door.reply(message),
            (command, _) => {
                let (codec, out) = &mut *wire.state.lock();
                codec.encode(command, out);
                if !out.frames.is_empty() {
                    self.outlet.frames(mem::take(&mut out.frames), None);
                }
            }
        }
    }
}

pub(super) async fn keep_tail(mut stderr: impl AsyncRead + Unpin, tail: &mut Vec<u8>) {
    let mut keep = |chunk: &[u8]| {
        tail.extend_from_slice(&chunk[chunk.len().saturating_sub(STDERR_TAIL_BYTES)..]);
        tail.drain(..tail.len().saturating_sub(STDERR_TAIL_BYTES));
    };
    while read_chunk(&mut stderr, &mut keep).await {}
}

/// Gives `on_chunk` what there is to read, or nothing at the end, and says whether more may come.
///
/// The buffer is on the stack and only for the moment of the read, so an idle agent costs none.
async fn read_chunk(source: &mut (impl AsyncRead + Unpin), mut on_chunk: impl FnMut(&[u8])) -> bool {
    poll_fn(|context| {
        let mut space = [const { MaybeUninit::uninit() }; CHUNK_BYTES];
        let mut buffer = ReadBuf::uninit(&mut space);
        // A pipe that fails has ended.
        let _ = ready!(Pin::new(&mut *source).poll_read(context, &mut buffer));
        on_chunk(buffer.filled());
        Poll::Ready(!buffer.filled().is_empty())
    })
    .await
}
