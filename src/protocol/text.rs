//! Shortening text for people and models to read.

use std::borrow::Cow;

/// At most the first `limit` bytes of `text`, with an ellipsis if more was there.
pub(crate) fn head(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        text.into()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(limit)]).into()
    }
}

/// At most the last `limit` bytes of `text`, with an ellipsis if more was there.
pub(crate) fn tail(text: &str, limit: usize) -> Cow<'_, str> {
    match text.len().checked_sub(limit) {
        None | Some(0) => text.into(),
        Some(start) => format!("…{}", &text[text.ceil_char_boundary(start)..]).into(),
    }
}

/// As much of the start of `text` as takes at most `limit` bytes once JSON has escaped it.
pub(crate) fn head_within_json(text: &str, limit: usize) -> &str {
    let mut bytes = 0;
    let past = text.char_indices().find(|(_, char)| {
        bytes += match char {
            '"' | '\\' | '\n' | '\r' | '\t' => 2,
            ..' ' => 6,
            _ => char.len_utf8(),
        };
        bytes > limit
    });
    past.map_or(text, |(at, _)| &text[..at])
}
