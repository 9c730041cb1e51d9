//! The wrapper of the [`wire`](crate::wire) protocol, on Claude Code's harness and under a keeper. It stores nothing.

mod agent;
mod exchange;
mod translate;

#[cfg(test)]
mod tests;

use std::{future::pending, io, os::fd::AsFd, pin::pin, thread, time::Duration};

use futures::{
    FutureExt,
    future::{FusedFuture, OptionFuture},
};
use rustix::event::{PollFd, PollFlags, poll};
use tokio::{
    fs::File,
    io::{AsyncReadExt, AsyncWriteExt},
    sync::oneshot,
    time::{Instant, sleep_until, timeout},
};

use self::{
    agent::{Agent, Exit},
    exchange::Exchange,
};
use crate::protocol::{
    ndjson::Framer,
    wire::{WrapperEvent, split},
};

const MAX_COMMAND_BYTES: usize = 256 << 20;
/// Past this, nothing more is read until the adapter has caught up.
const MAX_UNSENT_BYTES: usize = 1 << 20;
const CHUNK_BYTES: usize = 64 << 10;
const EXIT_GRACE: Duration = Duration::from_secs(2);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a result waits for an adapter that is slow to read, and has not asked for a shutdown.
const READ_TIMEOUT: Duration = Duration::from_mins(1);

/// Is the wrapper on this process's stdio, until it has shut down. `stop` begins that, as a signal should.
///
/// Then call [`std::process::exit`]: a read of stdin may still be under way.
///
/// # Errors
/// If it could not start, took over 5 seconds to shut down, or its result was not read within a minute.
pub async fn serve_stdio(stop: impl Future<Output = ()>) -> io::Result<()> {
    let (mut stdin, mut stdout) = (blocking(io::stdin())?, blocking(io::stdout())?);
    let (mut exchange, mut agent) = (Exchange::new(), None::<Agent>);
    let (mut commands, mut chunk) = (Framer::new(MAX_COMMAND_BYTES), Vec::with_capacity(CHUNK_BYTES));
    let (stdout_closed, mut kill_at, mut give_up_at) = (watch_stdout()?, None, None);
    let mut stop = pin!(
        async {
            tokio::select! { () = stop => {}, _ = stdout_closed => {} }
        }
        .fuse()
    );
    loop {
        if let Some(run) = exchange.take_run() {
            agent = Agent::start(&run).await.map_err(|problem| exchange.fail(problem, None)).ok();
        }
        if let Some(agent) = &mut agent {
            agent.tell(exchange.take_orders()).await;
        }
        if exchange.is_stopping() && give_up_at.is_none() {
            (kill_at, give_up_at) =
                (Some(Instant::now() + EXIT_GRACE), Some(Instant::now() + SHUTDOWN_TIMEOUT));
            agent.iter_mut().for_each(Agent::close);
        }
        if let (Some(deadline), None) = (give_up_at, &agent) {
            exchange.emit(WrapperEvent::ShutdownComplete);
            let is_patient = exchange.has_result() && !stop.is_terminated();
            let sending =
                async { stdout.write_all_buf(&mut exchange.unsent).await.and(stdout.flush().await) };
            let patience = async {
                if is_patient {
                    let _ = timeout(READ_TIMEOUT, stop).await;
                }
                sleep_until(deadline).await;
            };
            return tokio::select! {
                biased;
                // An adapter that has gone is no fault.
                _ = sending => Ok(()),
                () = patience => Err(io::Error::new(io::ErrorKind::TimedOut, "the adapter did not read the last events")),
            };
        }
        let has_room = exchange.unsent.len() < MAX_UNSENT_BYTES;
        tokio::select! {
            () = &mut stop => exchange.stop(),
            sent = stdout.write_buf(&mut exchange.unsent), if !exchange.unsent.is_empty() => if sent.is_err() {
                exchange.unsent.clear();
                exchange.stop();
            },
            read = stdin.read_buf(&mut chunk), if !exchange.is_stopping() => {
                split(&mut commands, &chunk, |line| exchange.hear_adapter(line));
                chunk.clear();
                if !matches!(read, Ok(1..)) {
                    exchange.stop();
                }
            }
            Some(heard) = OptionFuture::from(agent.as_mut().map(Agent::listen)), if has_room || exchange.is_stopping() => {
                if let Some(running) = &mut agent {
                    running.pass_on(&mut exchange);
                }
                if let Some(Exit { message, stderr }) = heard {
                    exchange.fail(message, stderr);
                    agent = None;
                }
            }
            () = at(kill_at) => {
                kill_at = None;
                agent.iter_mut().for_each(Agent::kill);
            }
            () = at(give_up_at) => return Err(io::Error::new(io::ErrorKind::TimedOut, "the agent was not gone within 5 seconds")),
        }
    }
}

/// A parent may have left the stream in the mode that does not block, where "not yet" would pass for its end.
fn blocking(stream: impl AsFd) -> io::Result<File> {
    rustix::io::ioctl_fionbio(&stream, false)?;
    Ok(File::from_std(stream.as_fd().try_clone_to_owned()?.into()))
}

async fn at(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => pending().await,
    }
}

/// Fires once nobody can read stdout, though nothing is being written. The thread ends with that, or with the process.
fn watch_stdout() -> io::Result<oneshot::Receiver<()>> {
    let (closed, is_closed) = oneshot::channel();
    thread::Builder::new().spawn(move || {
        let _ =
            rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&io::stdout(), PollFlags::empty())], None));
        closed.send(())
    })?;
    Ok(is_closed)
}
