//! Bytes to lines of text.

use std::fmt;

use crate::protocol::ndjson::{Framer, Line};

/// The longest line that an adapter reads.
pub const DEFAULT_MAX_LINE_BYTES: usize = 1 << 20;
/// The largest integer that JavaScript holds exactly.
const MAX_CAP: u64 = (1 << 53) - 1;

/// Frames bytes into lines, wherever the chunks end. It parses nothing, and never fails.
///
/// One CR before the LF and one leading BOM are removed, and an empty line is skipped. A line that is over the cap, its CR
/// included, or that is not UTF-8, is dropped whole.
pub struct LineReader<F> {
    /// `None` once it has ended.
    framer: Option<Framer>,
    on_line: F,
    dropped: u64,
}

/// A cap that is not from 1 to 2⁵³ − 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("a line's cap must be from 1 to {MAX_CAP} bytes, and not {0}")]
pub struct LineCapOutOfRange(u64);

impl<F: FnMut(&str) -> T, T> LineReader<F> {
    /// With a cap of [`DEFAULT_MAX_LINE_BYTES`]. What `on_line` returns is ignored.
    pub fn new(on_line: F) -> Self {
        Self { framer: Some(Framer::new(DEFAULT_MAX_LINE_BYTES)), on_line, dropped: 0 }
    }

    /// With a cap of your own.
    pub fn with_max_line_bytes(on_line: F, cap: u64) -> Result<Self, LineCapOutOfRange> {
        let framer = (1..=MAX_CAP).contains(&cap).then(|| Framer::new(cap.try_into().unwrap_or(usize::MAX)));
        Ok(Self { framer: Some(framer.ok_or(LineCapOutOfRange(cap))?), on_line, dropped: 0 })
    }

    /// Delivers each line that the chunk completes, in order.
    pub fn push(&mut self, chunk: &[u8]) {
        let Some(framer) = &mut self.framer else { return };
        split(framer, chunk, |line| match line {
            Some(line) => drop((self.on_line)(line)),
            None => self.dropped += 1,
        });
    }

    /// Discards a last line that has no LF. Later chunks are ignored.
    pub fn end(&mut self) {
        self.framer = None;
    }

    /// How many lines it has dropped.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }
}

impl<F> fmt::Debug for LineReader<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LineReader").field("dropped", &self.dropped).finish_non_exhaustive()
    }
}

/// `None` stands for a line that is dropped.
pub(crate) fn split(framer: &mut Framer, chunk: &[u8], mut on_line: impl FnMut(Option<&str>)) {
    framer.push(chunk, |line| match line {
        Line::Whole(b"" | b"\r") => {}
        Line::Whole(bytes) => {
            let text = str::from_utf8(bytes.strip_suffix(b"\r").unwrap_or(bytes)).ok();
            on_line(text.map(|text| text.strip_prefix('\u{feff}').unwrap_or(text)));
        }
        Line::Oversized => on_line(None),
    });
}
