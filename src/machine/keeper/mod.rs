//! The keeper: the process between the host and an agent, which leaves nothing of the agent behind.
//!
//! It is the host's own executable, started again with [`MARKER`] set and taken over before `main`. Its
//! stdin is the *lifeline*, a socket whose other end only the host holds. Down it come the agent's stdin
//! and the [`Orders`]. When the lifeline closes or the agent exits, the keeper ends every descendant, sends
//! its [`Report`] and exits. It holds the session's lock throughout, so two agents never share a session.
#![expect(unsafe_code, reason = "it runs before `main`, and between `fork` and `exec`")]

mod descendants;
mod spawn;
mod watch;

#[cfg(all(feature = "sandbox", target_os = "linux"))]
pub(super) mod gate;

use std::{
    ffi::OsString,
    fs::{File, TryLockError},
    io::{self, BufRead, BufReader, IoSlice, IoSliceMut, Write},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    path::PathBuf,
    process::Command,
    time::Duration,
};

use rustix::{
    io::FdFlags,
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
        SendFlags,
    },
    process::Pid,
};
use serde::{Deserialize, Serialize};

pub(super) use self::spawn::spawn;
use self::{descendants::Descendants, watch::Watch};
use super::shim;
use crate::protocol::launch::Variables;

pub(super) const MARKER: &str = "STEERAGE_KEEPER";
/// Long enough for a program to remove its lock files, short enough to do nothing else.
const MAX_TERM_GRACE: Duration = Duration::from_millis(250);
const LOCK_RETRY: Duration = Duration::from_millis(5);

#[derive(Serialize, Deserialize)]
pub(super) struct Orders {
    program: OsString,
    args: Vec<OsString>,
    env: Variables,
    piped: Variables,
    cwd: OsString,
    lock: OsString,
    /// The time between SIGTERM and SIGKILL.
    term_grace: Duration,
}

impl Orders {
    pub(super) fn new(command: super::Command, cwd: PathBuf, lock: PathBuf) -> Self {
        let super::Command { program, args, env, piped, kill_grace, .. } = command;
        Self {
            program,
            args,
            env,
            piped,
            cwd: cwd.into(),
            lock: lock.into(),
            term_grace: kill_grace.min(MAX_TERM_GRACE),
        }
    }
}

/// This program may need these to load at all.
pub(super) fn loader_variables() -> impl Iterator<Item = (String, OsString)> {
    let names = ["LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "DYLD_FALLBACK_LIBRARY_PATH"];
    names.into_iter().filter_map(|name| Some((name.into(), std::env::var_os(name)?)))
}

/// How the agent ended, or why it never ran.
pub(super) type Report = Result<String, String>;

// SAFETY: the loader calls each entry of this section as a C function before `main`. Priority 101 is after
// the standard library's own set-up and before the program's constructors.
#[used]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array.00101"))]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
static BEFORE_MAIN: extern "C" fn() = take_over_if_asked;

extern "C" fn take_over_if_asked() {
    #[cfg(all(feature = "sandbox", target_os = "linux"))]
    if let Some(socket) = std::env::var_os(gate::MARKER) {
        end(gate::serve(&socket).inspect_err(|error| _ = writeln!(io::stderr(), "{error}")).is_err().into());
    }
    let served = if std::env::var_os(MARKER).is_some() {
        io::stdin().as_fd().try_clone_to_owned().and_then(|lifeline| serve(&lifeline.into()))
    } else if std::env::var_os(shim::ADDRESS).is_some() {
        shim::serve()
    } else {
        return;
    };
    if let Err(error) = &served {
        let _ = writeln!(io::stderr(), "the keeper failed: {error}; {MARKER} is not for users to set");
    }
    end(served.is_err().into())
}

fn end(code: i32) -> ! {
    // SAFETY: `_exit` has no preconditions. `exit` would run destructors of a program that never began.
    unsafe { libc::_exit(code) }
}

fn serve(lifeline: &UnixStream) -> io::Result<()> {
    let watch = Watch::new(lifeline)?;
    // Out of the terminal's reach: Ctrl-C is for the host to interpret.
    rustix::process::setsid()?;
    #[cfg(target_os = "linux")]
    {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        rustix::thread::set_name(c"steerage-keeper")?;
    }
    let agents_stdin = receive_descriptor(lifeline)?;
    let mut line = String::new();
    BufReader::new(lifeline).read_line(&mut line)?;
    let orders: Orders = serde_json::from_str(&line)?;

    let lock = File::options().create(true).append(true).open(&orders.lock)?;
    while let Err(error) = lock.try_lock() {
        match error {
            TryLockError::WouldBlock if watch.is_told_to_stop(Some(LOCK_RETRY)) => return Ok(()),
            TryLockError::WouldBlock => {}
            TryLockError::Error(error) => return Err(error),
        }
    }

    let report: Report = match spawn_agent(&orders, agents_stdin) {
        Ok(agent) => {
            let mut descendants = Descendants::of(agent);
            while descendants.agent_is_alive() && !watch.is_told_to_stop(None) {}
            Ok(descendants.end(&watch, orders.term_grace))
        }
        Err(error) => Err(format!("cannot start {:?}: {error}", orders.program)),
    };
    // If the host is dead, nobody needs it.
    let _ = { lifeline }.write_all(&serde_json::to_vec(&report)?);
    Ok(())
}

fn send_descriptor(socket: &UnixStream, descriptor: &impl AsFd) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let descriptors = [descriptor.as_fd()];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    rustix::net::sendmsg(socket, &[IoSlice::new(b"\n")], &mut control, SendFlags::empty())?;
    Ok(())
}

pub(super) fn receive_descriptor(socket: impl AsFd) -> io::Result<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::empty())?;
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    let descriptor = descriptor.ok_or(io::ErrorKind::UnexpectedEof)?;
    rustix::io::fcntl_setfd(&descriptor, FdFlags::CLOEXEC)?;
    Ok(descriptor)
}

fn spawn_agent(orders: &Orders, stdin: OwnedFd) -> io::Result<Pid> {
    let mut command = Command::new(&orders.program);
    // A group of its own, so that its `kill 0` spares the keeper.
    command
        .args(&orders.args)
        .env_clear()
        .envs(&orders.env)
        .current_dir(&orders.cwd)
        .stdin(stdin)
        .process_group(0);
    let mut inherited = Vec::new();
    for (name, value) in &orders.piped {
        let (reader, mut writer) = io::pipe()?;
        // Nobody reads yet, so a value too large for the pipe must be an error and not a hang.
        rustix::io::ioctl_fionbio(&writer, true)?;
        writer.write_all(value.as_encoded_bytes())?;
        rustix::io::fcntl_setfd(&reader, FdFlags::empty())?;
        command.env(name, reader.as_raw_fd().to_string());
        inherited.push(reader);
    }
    // The agent at least does not outlive a keeper that is itself killed.
    #[cfg(target_os = "linux")]
    // SAFETY: the closure makes one system call, and the keeper has one thread.
    unsafe {
        command.pre_exec(|| {
            Ok(rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?)
        });
    }
    Ok(Pid::from_child(&command.spawn()?))
}
