//! Running the binary, and looking at the process table.

use std::{fs, process::Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};

use super::{Place, soon};

pub const BINARY: &str = env!("CARGO_BIN_EXE_steerage");

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Place {
    /// The binary, in the project's directory and with a clean environment.
    pub fn steerage(&self, args: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        command.args(args).current_dir(self.path("project")).env_clear().envs(self.environment());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        command
    }

    pub async fn run(&self, args: &[&str]) -> Ran {
        run(&mut self.steerage(args)).await
    }

    /// The living processes that work in this place: a host, its keepers, its agents and all that they started.
    pub fn processes(&self) -> Vec<Process> {
        let place = self.path("");
        let pids =
            fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let is_here =
            |pid: &u32| fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd.starts_with(&place));
        pids.filter(is_here).filter_map(Process::with_pid).collect()
    }
}

pub async fn run(command: &mut Command) -> Ran {
    finish(command.spawn().unwrap()).await
}

pub async fn finish(child: Child) -> Ran {
    let output = soon(child.wait_with_output()).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

pub fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_raw(child.id().unwrap().try_into().unwrap()).unwrap(), signal).unwrap();
}

#[derive(Debug, Clone, PartialEq)]
pub struct Process {
    pub pid: u32,
    pub parent: u32,
    pub command: String,
    pub environment: String,
}

impl Process {
    /// `None` if it is gone or is a zombie.
    pub fn with_pid(pid: u32) -> Option<Self> {
        let read = |name| {
            fs::read(format!("/proc/{pid}/{name}")).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        };
        let stat = read("stat").ok()?;
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        fields.next().filter(|state| *state != "Z")?;
        let (command, environment) = (read("cmdline").ok()?.replace('\0', " "), read("environ").ok()?);
        Some(Self { pid, parent: fields.next()?.parse().ok()?, command, environment })
    }
}
