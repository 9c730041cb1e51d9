//! What a keeper waits for: its lifeline, a signal to stop, and its children.

use std::{
    io::{self, Read},
    os::unix::net::UnixStream,
    sync::Arc,
    time::Duration,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM};

pub(super) struct Watch<'a> {
    lifeline: &'a UnixStream,
    stop_signals: UnixStream,
    child_signals: UnixStream,
}

impl<'a> Watch<'a> {
    pub(super) fn new(lifeline: &'a UnixStream) -> io::Result<Self> {
        // A write to a dead host must only fail. Ignoring the signal would be inherited by the agent, and a
        // handler that writes to a pipe could raise it again, for ever.
        signal_hook::flag::register(SIGPIPE, Arc::default())?;
        let stop_signals = signal_pipe(&[SIGTERM, SIGINT, SIGHUP, SIGQUIT])?;
        Ok(Self { lifeline, stop_signals, child_signals: signal_pipe(&[SIGCHLD])? })
    }

    /// Waits until it is told to stop, a child changes or the time is up.
    pub(super) fn is_told_to_stop(&self, timeout: Option<Duration>) -> bool {
        let mut sources = [&self.child_signals, self.lifeline, &self.stop_signals].map(readable);
        self.wait(&mut sources, timeout);
        sources[1..].iter().any(|source| !source.revents().is_empty())
    }

    pub(super) fn wait_for_child(&self, timeout: Duration) {
        self.wait(&mut [readable(&self.child_signals)], Some(timeout));
    }

    fn wait(&self, sources: &mut [PollFd<'_>], timeout: Option<Duration>) {
        // A signal interrupts the wait. Every caller looks again, so that needs no handling.
        let _ = poll(sources, timeout.and_then(|timeout| Timespec::try_from(timeout).ok()).as_ref());
        let _ = (&self.child_signals).read(&mut [0; 256]);
    }
}

fn readable(socket: &UnixStream) -> PollFd<'_> {
    PollFd::new(socket, PollFlags::IN)
}

fn signal_pipe(signals: &[i32]) -> io::Result<UnixStream> {
    let (reader, writer) = UnixStream::pair()?;
    reader.set_nonblocking(true)?;
    for &signal in signals {
        signal_hook::low_level::pipe::register(signal, writer.try_clone()?)?;
    }
    Ok(reader)
}
