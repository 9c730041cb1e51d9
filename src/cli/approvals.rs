//! Asks the person at the terminal about tool calls, one at a time.

use std::{
    collections::VecDeque,
    io::{self, IsTerminal},
};

use steerage::{Approval, Decision, Error, Event, EventKind, Runtime};

use crate::{
    terminal::{BOLD, NOTICE},
    view::View,
};

pub(crate) struct Approvals {
    runtime: Runtime,
    has_terminal: bool,
    /// The first is the one that was asked about.
    pending: VecDeque<Approval>,
}

impl Approvals {
    pub(crate) fn new(runtime: &Runtime, may_read_stdin: bool) -> Self {
        // Nobody could see what they were asked if stderr went elsewhere.
        let has_terminal = may_read_stdin && io::stdin().is_terminal() && io::stderr().is_terminal();
        Self { runtime: runtime.clone(), has_terminal, pending: VecDeque::new() }
    }

    pub(crate) fn has_terminal(&self) -> bool {
        self.has_terminal
    }

    pub(crate) fn is_asking(&self) -> bool {
        !self.pending.is_empty()
    }

    pub(crate) async fn observe(&mut self, event: &Event, view: &mut View) -> Result<(), Error> {
        let asked = self.pending.front().map(|approval| approval.id.clone());
        match &event.kind {
            EventKind::ApprovalRequested { approvals, .. } => self.pending.extend(approvals.iter().cloned()),
            EventKind::ApprovalSettled { approval_id, .. } => self.pending.retain(|it| it.id != *approval_id),
            _ => {}
        }
        if self.pending.front().map(|approval| &approval.id) == asked.as_ref() {
            Ok(())
        } else {
            self.ask(view).await
        }
    }

    /// Only `y` or `yes` allows. Other words go to the agent as the reason.
    pub(crate) async fn answer(&mut self, line: &str, view: &mut View) -> Result<(), Error> {
        view.took_input();
        let decision = match line.trim().to_lowercase().as_str() {
            "y" | "yes" => Decision::allow(),
            "" | "n" | "no" => Decision::deny(),
            _ => Decision::deny().reason(line.trim()),
        };
        self.decide(decision.by("terminal")).await?;
        self.ask(view).await
    }

    pub(crate) async fn lose_terminal(&mut self, view: &mut View) -> Result<(), Error> {
        self.has_terminal = false;
        self.ask(view).await
    }

    async fn ask(&mut self, view: &mut View) -> Result<(), Error> {
        while let Some(Approval { name, input, .. }) = self.pending.front() {
            if self.has_terminal {
                view.line(NOTICE, &format!("The agent asks to use {name} with {input:#}"));
                view.prompt(BOLD, "Allow it? [y/N, or a reason to deny] ");
                break;
            }
            view.line(
                NOTICE,
                &format!(
                    "denied {name}: there is no terminal to ask at; list it under `allow` to let it run"
                ),
            );
            self.decide(Decision::deny().reason("it needs approval, and nobody is there to give it")).await?;
        }
        Ok(())
    }

    async fn decide(&mut self, decision: Decision) -> Result<(), Error> {
        let Some(approval) = self.pending.pop_front() else { return Ok(()) };
        match self.runtime.decide(&approval.id, decision).await {
            Err(Error::ApprovalSettled(..)) => Ok(()),
            decided => decided,
        }
    }
}
