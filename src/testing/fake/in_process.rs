//! A local machine on which the agent is a task of this process.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use futures::{
    FutureExt,
    future::{BoxFuture, ready},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{HOME_VARIABLES, PIPE_BYTES, serve};
use crate::{
    machine::{Command, Dir, Driver, Local, Machine, Mount, Process, Site},
    testing::Script,
};

pub(super) struct InProcess {
    pub script: Script,
    pub is_confined: bool,
}

impl Driver for InProcess {
    fn is_confined(&self) -> bool {
        self.is_confined
    }

    fn machine(&self, site: Site) -> Arc<dyn Machine> {
        Arc::new(Stage(Local.machine(site), self.script.clone()))
    }
}

struct Stage(Arc<dyn Machine>, Script);

impl Machine for Stage {
    fn spawn(&self, command: Command) -> BoxFuture<'_, io::Result<Process>> {
        let home = self.path(Mount::Home).into_os_string();
        // What no harness has given its home is `setup`, which really runs.
        if !HOME_VARIABLES.iter().any(|name| command.env.get(*name) == Some(&home)) {
            return self.0.spawn(command);
        }
        let [stdin, stdout, stderr] = [(); 3].map(|()| tokio::io::duplex(PIPE_BYTES));
        let (script, killed) = (self.1.clone().within(self.path(Mount::User)), CancellationToken::new());
        let lifeline = Box::new(killed.clone().drop_guard());
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            killed
                .run_until_cancelled(serve(
                    script,
                    Some(home.into()),
                    &command.args,
                    (stdin.1, stdout.1, stderr.1),
                ))
                .await
        }));
        let exit = task.map(|code| {
            Ok(code.ok().flatten().map_or("killed".into(), |code| format!("exit status: {code}")))
        });
        let (stdin, stdout, stderr) = (Box::new(stdin.0), Box::new(stdout.0), Box::new(stderr.0));
        ready(Ok(Process { stdin, stdout, stderr, lifeline, exit: exit.boxed() })).boxed()
    }

    fn path(&self, mount: Mount) -> PathBuf {
        self.0.path(mount)
    }

    fn create(&self) -> io::Result<()> {
        self.0.create()
    }

    fn open(&self, mount: Mount) -> io::Result<Box<dyn Dir>> {
        self.0.open(mount)
    }

    fn boot(&self) -> String {
        self.0.boot()
    }

    fn resolve(&self, path: &Path) -> Option<PathBuf> {
        self.0.resolve(path)
    }

    fn url(&self, port: u16) -> BoxFuture<'_, io::Result<String>> {
        self.0.url(port)
    }

    fn release(&self) -> io::Result<()> {
        self.0.release()
    }

    fn destroy(&self) -> io::Result<()> {
        self.0.destroy()
    }
}
