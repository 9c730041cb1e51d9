//! `steerage run`: one message, one reply.

use std::{
    io::{self, IsTerminal, Read, Write},
    path::Path,
    time::Duration,
};

use steerage::{EventKind, MAX_MESSAGE_BYTES, Message};
use tokio::time::{Instant, interval_at};

use crate::{
    error::{CliError, Exit, INTERRUPTED, TERMINATED, UNANSWERED},
    host::{Host, Target},
    requests::Requests,
    terminal::{self, DIM, Lines, Signals},
    view::{Text, View},
};

const SPIN: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: Target,
    /// Print every event to stdout as a line of JSON, in place of the reply
    #[arg(long)]
    json: bool,
    /// The message, or `-` to read it from stdin
    prompt: String,
}

pub(crate) async fn run(config: Option<&Path>, args: Args) -> Exit {
    let prompt = if args.prompt == "-" { read_stdin()? } else { args.prompt.clone() };
    let host = Host::start(config, &args.target).await?;
    let signals = Signals::catch()?;
    let message = host.session.send(prompt).await?;
    host.refuse_to_wait_if_paused().await?;
    // In a pipe, stdout is the reply and nothing else, so text that comes before a tool call stays out.
    let text = if io::stdout().is_terminal() && !args.json { Text::Stdout } else { Text::Hidden };
    let mut view = View::new(text);
    let code = follow(&host, &message, &args, &mut view, signals).await;
    let code = view.finish().and(code)?;
    if code == 0 && text != Text::Stdout && !args.json {
        let reply = message.reply().await?;
        print(&reply.result.map_or(reply.output, |result| result.to_string()))?;
    }
    if let Some(hint) =
        host.hint().filter(|_| args.target.session.is_none() && !args.json && io::stderr().is_terminal())
    {
        terminal::note(DIM, &hint);
    }
    if code != INTERRUPTED {
        host.runtime.shutdown().await?;
    }
    Ok(code)
}

/// Shows events up to the message's outcome. Work left by an earlier run comes first, and is shown too.
async fn follow(host: &Host, message: &Message, args: &Args, view: &mut View, mut signals: Signals) -> Exit {
    let mut events = host.session.events(message.sequence() - 1);
    let (mut requests, mut lines) =
        (Requests::of(&host.runtime, &host.session, args.prompt != "-").await?, Lines::default());
    requests.ask(view, &mut lines).await?;
    let (began, mut unanswered, mut _shutdown) = (Instant::now(), UNANSWERED, None);
    let mut spin = interval_at(began + SPIN, SPIN);
    loop {
        tokio::select! {
            event = events.next() => {
                let Some(event) = event.transpose()? else { return Ok(unanswered) };
                if args.json {
                    view.end_line();
                    print(&serde_json::json!(event).to_string())?;
                } else {
                    view.show(&event);
                }
                requests.observe(&event, view, &mut lines).await?;
                if let EventKind::Paused { .. } = event.kind {
                    host.refuse_to_wait_if_paused().await?;
                }
                if event.kind.settles().contains(message.id()) {
                    return Ok(if matches!(event.kind, EventKind::TurnCompleted { .. }) { 0 } else { unanswered });
                }
            }
            line = lines.next(), if requests.is_asking() => match line {
                Some(line) => {
                    requests.answer(&line, view).await?;
                    requests.ask(view, &mut lines).await?;
                }
                None => requests.lose_terminal(view, &mut lines).await?,
            },
            _ = signals.interrupt.recv() => {
                if std::mem::replace(&mut unanswered, INTERRUPTED) == INTERRUPTED {
                    return Ok(INTERRUPTED);
                }
                host.session.cancel().await?;
            }
            _ = signals.terminate.recv(), if unanswered == UNANSWERED => {
                (unanswered, _shutdown) = (TERMINATED, Some(host.begin_shutdown()));
            }
            _ = spin.tick(), if !args.json => view.spin(began.elapsed()),
        }
    }
}

/// Reads no more than it takes for the message to be refused.
fn read_stdin() -> Result<String, CliError> {
    let mut bytes = Vec::new();
    io::stdin()
        .take(MAX_MESSAGE_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(CliError::io("read stdin"))?;
    if bytes.len() > MAX_MESSAGE_BYTES {
        return Err(steerage::Error::MessageTooLarge.into());
    }
    String::from_utf8(bytes)
        .map_err(io::Error::other)
        .map_err(CliError::io("read stdin, which must be UTF-8"))
}

fn print(line: &str) -> Result<(), CliError> {
    writeln!(io::stdout(), "{}", line.strip_suffix('\n').unwrap_or(line)).or_else(CliError::unwritten)
}
