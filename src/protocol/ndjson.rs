//! Lines of JSON over a byte stream, from a writer that may get either wrong.

use serde::Serialize;

/// The longest line that an agent may write.
pub(crate) const MAX_LINE_BYTES: usize = 64 << 20;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Line<'a> {
    /// A line without its newline.
    Whole(&'a [u8]),
    /// A line over the limit was skipped.
    Oversized,
}

/// Splits chunks into lines. It holds only the start of an unfinished line, up to its limit.
pub(crate) struct Framer {
    limit: usize,
    unfinished: Vec<u8>,
    skipping: bool,
}

impl Framer {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, unfinished: Vec::new(), skipping: false }
    }

    pub(crate) fn push(&mut self, chunk: &[u8], mut on_line: impl FnMut(Line<'_>)) {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', chunk) {
            let piece = &chunk[start..end];
            start = end + 1;
            if self.unfinished.is_empty() && !self.skipping && piece.len() <= self.limit {
                on_line(Line::Whole(piece));
            } else {
                self.keep(piece);
                self.finish(&mut on_line);
            }
        }
        self.keep(&chunk[start..]);
    }

    /// Yields the line that no newline has ended, if there is one.
    pub(crate) fn finish(&mut self, mut on_line: impl FnMut(Line<'_>)) {
        let line = std::mem::take(&mut self.unfinished);
        if std::mem::take(&mut self.skipping) {
            on_line(Line::Oversized);
        } else if !line.is_empty() {
            on_line(Line::Whole(&line));
        }
    }

    fn keep(&mut self, piece: &[u8]) {
        if self.skipping || self.unfinished.len() + piece.len() > self.limit {
            self.skipping = true;
            self.unfinished = Vec::new();
        } else {
            self.unfinished.extend_from_slice(piece);
        }
    }
}

/// Appends `value` and a newline.
pub(crate) fn write_line(out: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(&mut *out, value)
        .expect("our own types have string keys, and a Vec takes any write");
    out.push(b'\n');
}

/// The line with U+FFFD in place of invalid UTF-8 and of each escape that is half a surrogate pair.
///
/// JavaScript writes such an escape when it cuts a string inside an emoji, and `serde_json` refuses it.
pub(crate) fn repair(line: &[u8]) -> String {
    let mut text = String::from_utf8_lossy(line).into_owned();
    let unit_at = |text: &str, at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix("\\u")?;
        u16::from_str_radix(digits, 16).ok()
    };
    let mut at = 0;
    while let Some(found) = text.as_bytes().get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += found;
        match (unit_at(&text, at), unit_at(&text, at + 6)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => at += 12,
            (Some(0xD800..=0xDFFF), _) => text.replace_range(at..at + 6, "\\ufffd"),
            _ => at += 2,
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(input: &[u8], chunk_size: usize) -> Vec<String> {
        let (mut framer, mut seen) = (Framer::new(4), Vec::new());
        let mut note = |line: Line<'_>| match line {
            Line::Whole(bytes) => seen.push(String::from_utf8(bytes.to_vec()).unwrap()),
            Line::Oversized => seen.push("!".into()),
        };
        input.chunks(chunk_size).for_each(|chunk| framer.push(chunk, &mut note));
        framer.finish(note);
        seen
    }

    #[test]
    fn lines_do_not_depend_on_where_chunks_end() {
        let input = b"a\n\n1234\n12345\nb\n123456789\nend";
        for size in 1..=input.len() {
            assert_eq!(lines(input, size), ["a", "", "1234", "!", "b", "!", "end"], "chunks of {size}");
        }
    }

    #[test]
    fn repair_touches_only_what_is_broken() {
        let parse = |line: &[u8]| serde_json::from_str::<String>(&repair(line)).unwrap();
        assert_eq!(parse(br#""a\ud83d""#), "a\u{fffd}");
        assert_eq!(parse(br#""\ude00\ud83d\ud83d\ude00""#), "\u{fffd}\u{fffd}😀");
        assert_eq!(parse(br#""\\ud83d \u00e9""#), "\\ud83d é");
        assert_eq!(parse(b"\"\xff!\""), "\u{fffd}!");
        assert_eq!(repair("\\é\\".as_bytes()), "\\é\\");
    }
}
