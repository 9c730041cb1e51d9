//! Ending all that an agent started.
//!
//! A subreaper adopts every orphan below it, so killing its children until it has none kills the whole
//! tree. Only children are signalled, because the pid of an unreaped child cannot have been reused.

use std::{
    collections::HashSet,
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    time::{Duration, Instant},
};

use rustix::{
    io::Errno,
    process::{Pid, Signal, WaitOptions},
};

use super::watch::Watch;

/// Adoption sends no signal, so the children are listed again this often.
const RESCAN: Duration = Duration::from_millis(20);

pub(super) struct Descendants {
    agent: Pid,
    status: Option<ExitStatus>,
}

impl Descendants {
    pub(super) fn of(agent: Pid) -> Self {
        Self { agent, status: None }
    }

    pub(super) fn agent_is_alive(&mut self) -> bool {
        self.reap();
        self.status.is_none()
    }

    /// Sends each process SIGTERM, and SIGKILL once `grace` is over. Returns how the agent ended.
    pub(super) fn end(mut self, watch: &Watch<'_>, grace: Duration) -> String {
        let (began, mut warned) = (Instant::now(), HashSet::new());
        while self.reap() {
            for child in self.children() {
                if began.elapsed() >= grace {
                    let _ = rustix::process::kill_process(child, Signal::KILL);
                } else if warned.insert(child) {
                    let _ = rustix::process::kill_process(child, Signal::TERM);
                }
            }
            watch.wait_for_child(RESCAN);
        }
        // With no subreaper, the agent's process group is all that can be found.
        #[cfg(not(target_os = "linux"))]
        let _ = rustix::process::kill_process_group(self.agent, Signal::KILL);
        self.status.map(|status| status.to_string()).unwrap_or_default()
    }

    /// Collects the dead, and says whether any child is left.
    fn reap(&mut self) -> bool {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.agent => {
                    self.status.get_or_insert(ExitStatus::from_raw(status.as_raw()));
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    #[cfg(target_os = "linux")]
    fn children(&self) -> Vec<Pid> {
        let me = std::process::id().to_string();
        let child = |entry: std::fs::DirEntry| {
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
            // The name in brackets may hold any bytes. After it come the state and the parent.
            let stat = std::fs::read(entry.path().join("stat")).ok()?;
            let parent = stat.rsplit(|byte| *byte == b')').next()?.split(|byte| *byte == b' ').nth(2)?;
            (parent == me.as_bytes()).then_some(pid)
        };
        let listed = std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(child);
        listed.chain(self.status.is_none().then_some(self.agent)).collect()
    }

    #[cfg(not(target_os = "linux"))]
    fn children(&self) -> Vec<Pid> {
        self.status.is_none().then_some(self.agent).into_iter().collect()
    }
}
