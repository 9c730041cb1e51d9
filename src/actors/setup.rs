//! The agent's `setup` command, which runs under a keeper, once on each new disk, before its first process.

use std::{io, sync::Arc};

use tokio::{task::spawn_blocking, time::timeout};

use super::pump::{Pump, keep_tail};
use crate::{
    machine::Process,
    protocol::{frame::Frame, launch::Launch, settings::Settings, text},
};

const MAX_OUTPUT_BYTES: usize = 1_000;

impl Pump {
    pub(super) async fn set_up(self: &Arc<Self>, is_spare: bool) -> Result<(), String> {
        if self.agent.settings.setup.is_empty() {
            return Ok(());
        }
        let (pump, unusable) = (self.clone(), |error| format!("cannot run setup: {error}"));
        let is_done =
            spawn_blocking(move || pump.create_workspace(is_spare).map(|()| pump.workspace.is_set_up()));
        if is_done.await.map_err(io::Error::from).flatten().map_err(unusable)? {
            return Ok(());
        }
        self.outlet.frames(vec![Frame::Setup { is_done: false }], None);
        Box::pin(self.run_setup()).await.map_err(unusable)??;
        let pump = self.clone();
        spawn_blocking(move || pump.workspace.note_setup())
            .await
            .map_err(io::Error::from)
            .flatten()
            .map_err(unusable)?;
        self.outlet.frames(vec![Frame::Setup { is_done: true }], None);
        Ok(())
    }

    async fn run_setup(&self) -> io::Result<Result<(), String>> {
        let settings = &self.agent.settings;
        let launch = Launch::of(
            &Settings { command: settings.setup.clone(), ..self.agent.settings_without_key(&self.workspace) },
            [""; 0],
        );
        let Process { stdin, stdout, stderr, lifeline: _held, exit } =
            self.workspace.spawn(launch, Vec::new(), settings.limits.kill_grace).await?;
        drop(stdin);
        let (mut out, mut err) = (Vec::new(), Vec::new());
        let running =
            async { tokio::join!(exit, keep_tail(stdout, &mut out), keep_tail(stderr, &mut err)).0 };
        let mut error = match timeout(settings.limits.setup_timeout, running).await {
            Ok(Ok(status)) if status == std::process::ExitStatus::default().to_string() => return Ok(Ok(())),
            Ok(Ok(cause) | Err(cause)) => format!("setup failed ({cause}); try it by hand"),
            Err(_) => format!(
                "setup ran for {} (setup_timeout)",
                humantime::format_duration(settings.limits.setup_timeout)
            ),
        };
        for (heading, bytes) in
            [("stdout", out), ("stderr", err)].iter().filter(|(_, bytes)| !bytes.trim_ascii().is_empty())
        {
            let mut output = String::from_utf8_lossy(bytes).into_owned();
            // Before it is cut, or half a secret could remain.
            self.agent.redactor.text(&mut output);
            error += &format!("\n{heading}: {}", text::tail(output.trim(), MAX_OUTPUT_BYTES));
        }
        Ok(Err(error))
    }
}
