//! The terminal: its styles, its lines of input and its signals.

use std::{
    borrow::Cow,
    io::{self, BufRead, Read, Write},
};

use anstyle::{AnsiColor, Style};
use rustix::termios::{QueueSelector, tcflush};
use steerage::MAX_MESSAGE_BYTES;
use tabwriter::TabWriter;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::mpsc,
};

use crate::error::CliError;

pub(crate) const DIM: Style = Style::new().dimmed();
pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const TOOL: Style = AnsiColor::Cyan.on_default();
pub(crate) const NOTICE: Style = AnsiColor::Yellow.on_default();
pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();

/// Text that a terminal will only show: control characters, and those that reorder a line, are escaped.
pub(crate) fn plain(text: &str) -> Cow<'_, str> {
    let is_active = |char: char| {
        char.is_control() && !matches!(char, '\n' | '\t')
            || matches!(char, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_active) {
        return text.into();
    }
    let escape =
        |char: char| if is_active(char) { char.escape_default().to_string() } else { char.to_string() };
    text.replace("\r\n", "\n").chars().map(escape).collect()
}

/// Writes progress. Colour is dropped for a pipe and under `NO_COLOR`; a reader that has gone is no error.
pub(crate) fn note(style: Style, text: &str) {
    let _ = write!(anstream::stderr(), "{style}{}{style:#}", plain(text));
}

/// Writes a line to stdout as it is.
pub(crate) fn print(line: &str) -> Result<(), CliError> {
    writeln!(io::stdout(), "{}", line.strip_suffix('\n').unwrap_or(line)).or_else(CliError::unwritten)
}

/// Writes rows to stdout in columns. Each cell stays text, and on its line.
pub(crate) fn print_table<const N: usize>(
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<(), CliError> {
    let mut table = TabWriter::new(Vec::new());
    for row in rows {
        let _ = writeln!(table, "{}", row.map(|cell| plain(&cell).replace(['\n', '\t'], " ")).join("\t"));
    }
    String::from_utf8_lossy(&table.into_inner().unwrap_or_default())
        .lines()
        .map(str::trim_end)
        .try_for_each(print)
}

/// The text of an argument, or for `-` that of stdin, read no further than it takes for a message to be refused.
pub(crate) fn text_or_stdin(argument: &str) -> Result<String, CliError> {
    if argument != "-" {
        return Ok(argument.into());
    }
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

/// The lines of stdin. It is not read until a line is wanted, so a run in the background is not stopped.
#[derive(Default)]
pub(crate) struct Lines(Option<mpsc::Receiver<String>>);

impl Lines {
    pub(crate) async fn next(&mut self) -> Option<String> {
        self.0.get_or_insert_with(read_lines).recv().await
    }

    pub(crate) fn discard_typed(&mut self) {
        let _ = tcflush(io::stdin(), QueueSelector::IFlush);
        while self.0.as_mut().is_some_and(|lines| lines.try_recv().is_ok()) {}
    }
}

/// A line over the limit of a message is cut just past it, so that sending it is refused.
fn read_lines() -> mpsc::Receiver<String> {
    let (sender, lines) = mpsc::channel(16);
    // A thread, because a read of a terminal cannot be cancelled. It ends with the process.
    std::thread::spawn(move || {
        let mut stdin = io::stdin().lock();
        loop {
            let mut line = Vec::new();
            let Ok(1..) = stdin.by_ref().take(MAX_MESSAGE_BYTES as u64 + 2).read_until(b'\n', &mut line)
            else {
                return;
            };
            if !line.ends_with(b"\n") && line.len() > MAX_MESSAGE_BYTES {
                let _ = stdin.skip_until(b'\n');
            }
            if sender
                .blocking_send(String::from_utf8_lossy(&line).trim_end_matches(['\r', '\n']).into())
                .is_err()
            {
                return;
            }
        }
    });
    lines
}

pub(crate) struct Signals {
    pub interrupt: Signal,
    pub terminate: Signal,
}

impl Signals {
    pub(crate) fn catch() -> Result<Self, CliError> {
        let catch = |kind| signal(kind).map_err(CliError::io("catch signals"));
        Ok(Self { interrupt: catch(SignalKind::interrupt())?, terminate: catch(SignalKind::terminate())? })
    }

    pub(crate) async fn any(&mut self) {
        tokio::select! { _ = self.interrupt.recv() => {}, _ = self.terminate.recv() => {} }
    }
}
