//! `steerage chat`: a conversation at the terminal, or with the lines of a pipe.

use std::{
    collections::HashSet,
    io::{self, IsTerminal},
    path::Path,
    time::Duration,
};

use futures::StreamExt;
use steerage::{Event, EventKind, MAX_QUEUED_MESSAGES, MessageId, Mode, Status};

use crate::{
    error::{CliError, Exit, INTERRUPTED, TERMINATED, UNANSWERED},
    host::{Host, Target},
    requests::Requests,
    terminal::{self, BAD, BOLD, DIM, Lines, Signals},
    view::{Text, View},
};

const LOOK_BELOW: Duration = Duration::from_secs(1);

struct Chat<'a> {
    host: &'a Host,
    view: View,
    lines: Lines,
    requests: Requests<'a>,
    is_typed: bool,
    /// The messages from here that have no outcome yet.
    open: HashSet<MessageId>,
    code: u8,
}

pub(crate) async fn chat(config: Option<&Path>, target: &Target) -> Exit {
    let host = &Host::start(config, target).await?;
    let mut signals = Signals::catch()?;
    let mut events = host.events(host.info().await?.map_or(0, |info| info.last_sequence));
    let (requests, is_typed) = (Requests::of(host, true).await?, io::stdin().is_terminal());
    let (view, lines) = (View::new(Text::Stdout), Lines::default());
    let mut chat = Chat { host, view, lines, requests, is_typed, open: HashSet::new(), code: 0 };
    if is_typed {
        chat.view.line(DIM, "Typing during a turn steers it. Ctrl-C interrupts it, and Ctrl-D leaves.");
    }
    chat.requests.ask(&mut chat.view, &mut chat.lines).await?;
    chat.offer_prompt();

    let (mut is_reading, mut _shutdown) = (true, None);
    let mut look_below = tokio::time::interval(LOOK_BELOW);
    while is_reading || !chat.open.is_empty() {
        tokio::select! {
                    event = events.next() => match event.transpose()? {
                        Some(event) => chat.show(&event).await?,
                        None => break,
                    },
                    line = chat.lines.next(), if is_reading && chat.open.len() < MAX_QUEUED_MESSAGES / 2 => match line {
                        Some(line) => chat.take(line).await?,
                        None => {
                            is_reading = false;
                            chat.requests.lose_terminal(&mut chat.view, &mut chat.lines).await?;
                        }
                    },
        _ = look_below.tick() => chat.requests.look_below(&mut chat.view, &mut chat.lines).await?,
                    _ = signals.interrupt.recv() => {
                        if !is_typed {
                            host.cancel(&chat.open).await?;
                            (is_reading, chat.code) = (false, INTERRUPTED);
                        } else if !host.interrupt().await? && chat.open.is_empty() {
                            break;
                        }
                    }
                    _ = signals.terminate.recv(), if chat.code != TERMINATED => {
                        (is_reading, chat.code, _shutdown) = (false, TERMINATED, host.begin_shutdown());
                    }
                }
    }
    chat.view.finish()?;
    if let Some(hint) = host.hint().filter(|_| is_typed && target.session.is_none()) {
        terminal::note(DIM, &hint);
    }
    host.shutdown().await?;
    Ok(chat.code)
}

impl Chat<'_> {
    async fn take(&mut self, line: String) -> Result<(), CliError> {
        self.view.took_input();
        if !self.requests.is_asking() || !self.requests.answer(&line, &mut self.view).await? {
            self.send(line).await?;
        }
        self.requests.ask(&mut self.view, &mut self.lines).await?;
        self.offer_prompt();
        Ok(())
    }

    async fn send(&mut self, line: String) -> Result<(), CliError> {
        // Lines from a pipe all come at once, and were written as separate messages.
        let mode = if self.is_typed { Mode::Steer } else { Mode::Queue };
        match self.host.send(&line, mode).await {
            Ok(message) => {
                // The echo of what was typed is scattered through the agent's text.
                if self.is_typed && !self.open.is_empty() {
                    self.view.line(BOLD, &format!("↳ steering: {line}"));
                }
                self.requests.own(&message.message_id);
                self.open.insert(message.message_id);
                self.host.refuse_to_wait_if_paused().await
            }
            Err(error) if error.code() == Some("empty_message") => Ok(()),
            Err(error) if matches!(error.code(), Some("message_too_large" | "queue_full")) => {
                self.view.line(BAD, &error.to_string());
                self.note_unanswered();
                Ok(())
            }
            Err(error) => Err(error),
        }
    }

    async fn show(&mut self, event: &Event) -> Result<(), CliError> {
        self.view.show(event);
        self.requests.observe(event, &mut self.view, &mut self.lines).await?;
        let settled = event.kind.settles().iter().filter(|id| self.open.remove(id)).count();
        if !self.open.is_empty() {
            self.host.refuse_to_wait_after(event).await?;
        }
        match event.kind {
            EventKind::StatusChanged { status: Status::Idle, .. } => self.offer_prompt(),
            EventKind::TurnCompleted { .. } => {}
            _ if settled > 0 => self.note_unanswered(),
            _ => {}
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
        if self.is_typed && self.open.is_empty() && !self.requests.is_asking() {
            self.view.prompt(BOLD, "> ");
        }
    }
}
