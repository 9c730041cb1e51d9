//! `steerage chat`: a conversation at the terminal, or with the lines of a pipe.

use std::{
    collections::HashSet,
    io::{self, IsTerminal},
    path::Path,
};

use steerage::{Error, Event, EventKind, MAX_QUEUED_MESSAGES, MessageId, Mode};

use crate::{
    approvals::Approvals,
    error::{Exit, INTERRUPTED, TERMINATED, UNANSWERED},
    host::{Host, Target},
    terminal::{self, BAD, BOLD, DIM, Signals},
    view::{Text, View},
};

struct Chat {
    host: Host,
    view: View,
    approvals: Approvals,
    is_typed: bool,
    /// The messages from here that have no outcome yet.
    open: HashSet<MessageId>,
    code: u8,
}

pub(crate) async fn chat(config: Option<&Path>, target: &Target) -> Exit {
    let host = Host::start(config, target).await?;
    let mut signals = Signals::catch()?;
    let mut events = host.session.events(host.session.info().await?.map_or(0, |info| info.last_sequence));
    let (approvals, is_typed) = (Approvals::new(&host.runtime, true), io::stdin().is_terminal());
    let mut chat =
        Chat { host, view: View::new(Text::Stdout), approvals, is_typed, open: HashSet::new(), code: 0 };
    if is_typed {
        chat.view.line(DIM, "Typing during a turn steers it. Ctrl-C interrupts it, and Ctrl-D leaves.");
    }
    chat.offer_prompt();

    let (mut lines, mut is_reading, mut _shutdown) = (terminal::lines(), true, None);
    while is_reading || !chat.open.is_empty() {
        tokio::select! {
            event = events.next() => match event.transpose()? {
                Some(event) => chat.show(&event).await?,
                None => break,
            },
            line = lines.recv(), if is_reading && chat.open.len() < MAX_QUEUED_MESSAGES / 2 => match line {
                Some(line) => chat.take(line).await?,
                None => {
                    is_reading = false;
                    chat.approvals.lose_terminal(&mut chat.view).await?;
                }
            },
            _ = signals.interrupt.recv() => {
                if !is_typed {
                    chat.host.session.cancel().await?;
                    (is_reading, chat.code) = (false, INTERRUPTED);
                } else if !chat.host.session.interrupt().await? && chat.open.is_empty() {
                    break;
                }
            }
            _ = signals.terminate.recv(), if chat.code != TERMINATED => {
                (is_reading, chat.code, _shutdown) = (false, TERMINATED, Some(chat.host.begin_shutdown()));
            }
        }
    }
    chat.view.end_line();
    if let Some(hint) = chat.host.hint().filter(|_| is_typed && target.session.is_none()) {
        terminal::note(DIM, &hint);
    }
    chat.host.runtime.shutdown().await?;
    Ok(chat.code)
}

impl Chat {
    async fn take(&mut self, line: String) -> Result<(), Error> {
        if self.approvals.is_asking() {
            return self.approvals.answer(&line, &mut self.view).await;
        }
        self.view.took_input();
        // Lines from a pipe all come at once, and were written as separate messages.
        let mode = if self.is_typed { Mode::Steer } else { Mode::Queue };
        match self.host.session.send(line).mode(mode).await {
            Ok(message) => _ = self.open.insert(message.id().clone()),
            Err(Error::EmptyMessage) => {}
            Err(error @ (Error::MessageTooLarge | Error::QueueFull)) => {
                self.view.line(BAD, &error.to_string());
                self.note_unanswered();
            }
            Err(error) => return Err(error),
        }
        self.offer_prompt();
        Ok(())
    }

    async fn show(&mut self, event: &Event) -> Result<(), Error> {
        self.view.show(event);
        self.approvals.observe(event, &mut self.view).await?;
        if event.kind.settles().iter().filter(|id| self.open.remove(id)).count() > 0 {
            if !matches!(event.kind, EventKind::TurnCompleted { .. }) {
                self.note_unanswered();
            }
            self.offer_prompt();
        }
        Ok(())
    }

    /// A person has seen what went wrong. A script needs the exit code.
    fn note_unanswered(&mut self) {
        if !self.is_typed {
            self.code = self.code.max(UNANSWERED);
        }
    }

    fn offer_prompt(&mut self) {
        if self.is_typed && self.open.is_empty() {
            self.view.prompt(BOLD, "> ");
        }
    }
}
