//! The host's side of a keeper.

use std::{
    io,
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::Stdio,
};

use futures::FutureExt;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::pipe,
    process::Command,
};

use super::{MARKER, Orders, Report, loader_variables, send_descriptor};
use crate::{machine::Process, protocol::ndjson};

pub(in crate::machine) async fn spawn(orders: Orders) -> io::Result<Process> {
    let (lifeline, keepers_end) = UnixStream::pair()?;
    let (agents_stdin, stdin) = io::pipe()?;
    // A fourth descriptor could be inherited only through `fork`, which is slow in a large host.
    send_descriptor(&lifeline, &agents_stdin)?;
    // On Linux this path still works after a deploy has replaced the file.
    let this_program =
        if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut keeper = Command::new(this_program)
        .arg0("steerage-keeper")
        .env_clear()
        .envs(loader_variables())
        .env(MARKER, "1")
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
        serde_json::from_slice::<Report>(&report).unwrap_or_else(|_| Ok(format!("its keeper: {status}")))
    };
    Ok(Process {
        stdin: Box::new(pipe::Sender::from_owned_fd(stdin.into())?),
        stdout: Box::new(stdout),
        stderr: Box::new(stderr),
        lifeline: Box::new(lifeline),
        exit: exit.boxed(),
    })
}
