//! What the targets in `fuzz/` run. Each panics if a property fails.

use std::path::Path;

use serde_json::{Value, json};

use crate::{
    harness::{Acp, Claude, Codex, Harness, Output},
    protocol::{
        frame::{Command, Frame, Grant, Request, WireId},
        launch::Opening,
        ndjson::{self, Framer, Line},
        settings::Settings,
    },
};

/// The lines do not depend on where the chunks end, and repair leaves good JSON as it is.
pub fn framer(bytes: &[u8]) {
    let [limit, chunk_size, input @ ..] = bytes else { return };
    let (limit, mut lines) = (usize::from(*limit), Vec::new());
    let mut keep =
        |line: Line<'_>| lines.push(if let Line::Whole(line) = line { Some(line.to_vec()) } else { None });
    let mut framer = Framer::new(limit);
    input.chunks(usize::from(*chunk_size) + 1).for_each(|chunk| framer.push(chunk, &mut keep));
    framer.finish(keep);

    let mut expected =
        Vec::from_iter(input.split(|byte| *byte == b'\n').map(|it| (it.len() <= limit).then(|| it.to_vec())));
    expected.pop_if(|last| *last == Some(Vec::new()));
    assert_eq!(lines, expected);

    let repaired = ndjson::repair(input);
    if let Ok(value) = serde_json::from_slice::<Value>(input) {
        assert_eq!(serde_json::from_str::<Value>(&repaired).ok(), Some(value));
    }
}

/// Whatever an agent writes, a prompt is settled at most once, and it is sent only whole lines of JSON.
pub fn harnesses(bytes: &[u8]) {
    [&Claude as &dyn Harness, &Codex, &Acp].into_iter().for_each(|it| harness(it, bytes));
}

fn harness(harness: &dyn Harness, bytes: &[u8]) {
    let wire = WireId::from_u128(1);
    let opening = Opening::bare(Path::new("/"));
    let mut out = Output::default();
    let (_, mut codec) = harness.open(&Settings::new("agent"), opening, &mut out);
    codec.encode(Command::Prompt { wire, parts: Vec::new() }, &mut out);
    let mut settled = 0;
    for line in bytes.split(|byte| *byte == b'\n') {
        codec.decode(if line == b"!" { Line::Oversized } else { Line::Whole(line) }, &mut out);
        for frame in std::mem::take(&mut out.frames) {
            match frame {
                Frame::Dropped(_) => settled += 1,
                Frame::Finished(run) => {
                    assert!(run.cost_usd.is_none_or(|cost| cost.is_finite() && cost >= 0.0));
                    settled += run.answers.len();
                }
                Frame::Request(Request::Permission(asked)) => {
                    let verdict = Ok(Grant { answers: vec!["yes".into()], output: None });
                    codec.encode(Command::Permit { call_id: asked.call.id, verdict }, &mut out);
                }
                Frame::Request(Request::Mcp(message)) => {
                    codec.encode(Command::Mcp(json!({"id": message["id"]})), &mut out)
                }
                _ => {}
            }
        }
    }
    assert!(settled <= 1);
    for line in out.bytes.split_inclusive(|byte| *byte == b'\n') {
        assert!(serde_json::from_slice::<serde::de::IgnoredAny>(line).is_ok());
    }
}
