//! Runs an agent on this host, under a keeper.

use std::{
    io::{self, IoSlice},
    mem::MaybeUninit,
    os::{fd::AsFd, fd::OwnedFd, unix::net::UnixStream},
    process::Stdio,
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::pipe,
    process::Command,
};

use super::{Process, Spawner, Workspace, keeper};
use crate::protocol::{launch::Launch, ndjson};

/// Long enough for a program to remove its lock files, short enough to do nothing else.
const MAX_TERM_GRACE: Duration = Duration::from_millis(250);
/// This program may need these to load at all.
const LOADER_VARIABLES: [&str; 3] = ["LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "DYLD_FALLBACK_LIBRARY_PATH"];

pub(crate) struct Local;

impl Spawner for Local {
    fn spawn<'a>(
        &'a self,
        launch: Launch,
        workspace: &'a Workspace,
        kill_grace: Duration,
    ) -> BoxFuture<'a, io::Result<Process>> {
        let Launch { program, args, env, piped, .. } = launch;
        let orders = keeper::Orders {
            program,
            args,
            env,
            piped,
            cwd: workspace.root().into(),
            lock: workspace.place.lock().into(),
            term_grace: kill_grace.min(MAX_TERM_GRACE),
        };
        spawn(orders).boxed()
    }
}

async fn spawn(orders: keeper::Orders) -> io::Result<Process> {
    let (lifeline, keepers_end) = UnixStream::pair()?;
    let (agents_stdin, stdin) = io::pipe()?;
    send_descriptor(&lifeline, &agents_stdin)?;
    // On Linux this path still works after a deploy has replaced the file.
    let this_program =
        if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut keeper = Command::new(this_program)
        .arg0("steerage-keeper")
        .env_clear()
        .envs(LOADER_VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
        .env(keeper::MARKER, "1")
        .stdin(OwnedFd::from(keepers_end))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let (stdout, stderr) = keeper.stdout.take().zip(keeper.stderr.take()).ok_or(io::ErrorKind::BrokenPipe)?;

    lifeline.set_nonblocking(true)?;
    let (mut reports, mut lifeline) = tokio::net::UnixStream::from_std(lifeline)?.into_split();
    let mut line = Vec::new();
    ndjson::write_line(&mut line, &orders);
    lifeline.write_all(&line).await?;

    let exit = async move {
        let mut report = Vec::new();
        let _ = reports.read_to_end(&mut report).await;
        let status = keeper.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
        serde_json::from_slice::<keeper::Report>(&report)
            .unwrap_or_else(|_| Ok(format!("its keeper: {status}")))
    };
    Ok(Process {
        stdin: Box::new(pipe::Sender::from_owned_fd(stdin.into())?),
        stdout: Box::new(stdout),
        stderr: Box::new(stderr),
        lifeline: Box::new(lifeline),
        exit: exit.boxed(),
    })
}

/// A fourth descriptor could be inherited only through `fork`, which is slow in a large host.
fn send_descriptor(socket: &UnixStream, descriptor: &impl AsFd) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let descriptors = [descriptor.as_fd()];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    rustix::net::sendmsg(socket, &[IoSlice::new(b"\n")], &mut control, SendFlags::empty())?;
    Ok(())
}
