//! How a command fails, and what it exits with.

use std::{io, net::SocketAddr, path::PathBuf};

use steerage::{CallId, SessionId, server::TokenError};

use crate::terminal::{BAD, plain};

/// The turn failed or was cancelled, or a check failed.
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
    #[error(
        "call {0} will give its result later, and only a server can take that; the turn goes on under `steerage serve`"
    )]
    Deferred(CallId),
    #[error(transparent)]
    Token(#[from] TokenError),
    #[error("a token under 16 bytes is too weak to listen on {0}; set a longer STEERAGE_TOKEN, or unset it")]
    WeakToken(SocketAddr),
    #[error("cannot listen on {0}: {1}; set `listen` or --listen to another address")]
    Listen(SocketAddr, io::Error),
    #[error("{} is in use by the server at {}; stop that one or choose another data_dir", .0.display(), .1)]
    Served(PathBuf, String),
    #[error("no server owns {}; start one with `steerage serve`, or name one with --url", .0.display())]
    NoServer(PathBuf),
    #[error("no answer from a Steerage server at {url}: {cause}")]
    Unreachable { url: String, cause: String },
    /// The server's problem document.
    #[error("{detail}")]
    Refused { code: String, detail: String },
}

impl CliError {
    /// The library's code for it, whether it arose here or in a server.
    pub(crate) fn code(&self) -> Option<&str> {
        match self {
            Self::Runtime(error) => Some(error.code()),
            Self::Refused { code, .. } => Some(code),
            _ => None,
        }
    }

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
