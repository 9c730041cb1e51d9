//! `steerage run`: one message, one reply.

use std::{
    io::{self, IsTerminal},
    path::Path,
    time::Duration,
};

use futures::StreamExt;
use steerage::{EventKind, Mode};
use tokio::time::{Instant, interval_at};

use crate::{
    awaited::Awaited,
    error::{Exit, INTERRUPTED, TERMINATED, UNANSWERED},
    host::{Host, Receipt, Target},
    requests::Requests,
    terminal::{self, DIM, Lines, Signals, print},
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
    let prompt = terminal::text_or_stdin(&args.prompt)?;
    let host = Host::start(config, &args.target).await?;
    let signals = Signals::catch()?;
    let message = host.send(&prompt, Mode::Queue).await?;
    host.refuse_to_wait_if_paused().await?;
    // In a pipe, stdout is the reply and nothing else, so text that comes before a tool call stays out.
    let text = if io::stdout().is_terminal() && !args.json { Text::Stdout } else { Text::Hidden };
    let mut view = View::new(text);
    let code = follow(&host, &message, &args, &mut view, signals).await;
    let code = view.finish().and(code)?;
    if let Some(hint) =
        host.hint().filter(|_| args.target.session.is_none() && !args.json && io::stderr().is_terminal())
    {
        terminal::note(DIM, &hint);
    }
    if code != INTERRUPTED {
        host.shutdown().await?;
    }
    Ok(code)
}

/// Shows events up to the last outcome that the message leads to. Work left by an earlier run comes first, and is shown too.
async fn follow(host: &Host, message: &Receipt, args: &Args, view: &mut View, mut signals: Signals) -> Exit {
    let mut events = host.events(message.sequence - 1);
    let (mut requests, mut lines) = (Requests::of(host, args.prompt != "-").await?, Lines::default());
    requests.own(&message.message_id);
    requests.ask(view, &mut lines).await?;
    let (began, mut unanswered, mut _shutdown) = (Instant::now(), UNANSWERED, None);
    let mut awaited = Awaited::new(&message.message_id);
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
                host.refuse_to_wait_after(&event).await?;
                if let EventKind::InputPending { message_id, .. } = &event.kind {
                    requests.own(message_id);
                }
                if let Some(outcome) = awaited.observe(event, host).await? {
                    let EventKind::TurnCompleted { output, result, .. } = outcome else {
                        return Ok(unanswered);
                    };
                    if !args.json && !io::stdout().is_terminal() {
                        print(&result.map_or(output, |result| result.to_string()))?;
                    }
                    return Ok(0);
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
                host.cancel([&message.message_id]).await?;
                if awaited.has_outcome() {
                    return Ok(INTERRUPTED);
                }
            }
            _ = signals.terminate.recv(), if unanswered == UNANSWERED => {
                (unanswered, _shutdown) = (TERMINATED, host.begin_shutdown());
            }
            _ = spin.tick() => {
                requests.look_below(view, &mut lines).await?;
                if !args.json {
                    view.spin(began.elapsed());
                }
            }
        }
    }
}
