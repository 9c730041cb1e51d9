//! How a command fails, and what it exits with.

use std::io;

use steerage::SessionId;

use crate::terminal::{BAD, plain};

/// The turn failed or was cancelled.
pub(crate) const UNANSWERED: u8 = 1;
/// The command could not be carried out. The argument parser uses this too.
const REFUSED: u8 = 2;
pub(crate) const INTERRUPTED: u8 = 130;
pub(crate) const TERMINATED: u8 = 143;

/// The code to exit with, unless there is an error.
pub(crate) type Exit = Result<u8, CliError>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum CliError {
    #[error(transparent)]
    Runtime(#[from] steerage::Error),
    /// `place` is the file, and the line if it is known.
    #[error("{place}: {problem}")]
    Config { place: String, problem: String },
    #[error("cannot {0}: {1}")]
    Io(&'static str, io::Error),
    #[error("session {0:?} is paused, and keeps its messages: {1}")]
    Paused(SessionId, String),
}

impl CliError {
    pub(crate) fn io(doing: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Io(doing, error)
    }

    /// A reader that has gone away is no error.
    pub(crate) fn unwritten(error: io::Error) -> Result<(), Self> {
        if error.kind() == io::ErrorKind::BrokenPipe {
            Ok(())
        } else {
            Err(Self::Io("write to stdout", error))
        }
    }

    pub(crate) fn report(&self) -> u8 {
        anstream::eprintln!("{BAD}error:{BAD:#} {}", plain(&self.to_string()));
        REFUSED
    }
}
