//! The wire, member by member.

use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

use super::*;

#[test]
fn every_member_of_every_command_and_event_reads_and_writes_back() {
    let tool = json!({"name": "t", "description": "d", "inputSchema": {"type": "object"}});
    let commands = [
        json!({"type": "run", "prompt": "a\nb", "claudeBin": "c", "allowedTools": [], "bridgedTools": [], "unsupportedResultMediaPolicy": "p"}),
        json!({
            "type": "run", "prompt": "", "claudeBin": "c", "allowedTools": ["t"], "bridgedTools": [tool], "unsupportedResultMediaPolicy": "p",
            "appendSystemPrompt": "s", "model": "m", "cwd": "/", "addDir": ["d"], "maxBudgetUsd": 0.5, "fallbackModel": ["f"],
            "auth": {"apiKey": "k", "authToken": "t", "baseUrl": "u"}, "disableTelemetry": true, "disableErrorReporting": false,
            "disableNonessentialTraffic": true, "forwardSubagentText": true, "mcpToolIdleTimeoutMs": 5,
            "extraArgs": [{"flag": "--effort", "value": "e"}, {"flag": "--betas", "value": ["b"]}, {"flag": "--prompt-suggestions"}],
        }),
        json!({"type": "tool_call_response", "requestId": "0", "results": {"content": []}}),
        json!({"type": "tool_call_response", "requestId": "0", "results": {
            "content": [{"type": "image", "data": "AA==", "mimeType": "image/png"}, {"type": "text", "text": "t"}], "isError": true,
        }}),
        json!({"type": "shutdown"}),
    ];
    let mut events = vec![
        json!({"type": "ready"}),
        json!({"type": "init"}),
        json!({"type": "init", "model": "m", "tools": ["t"], "mcpServerErrors": ["host"], "raw": {"a": 1}}),
        json!({"type": "message_delta", "id": "message-0", "delta": "a"}),
        json!({"type": "thought_delta", "id": "thought-0", "delta": "", "isComplete": true}),
        json!({"type": "tool_call_request", "requestId": "0", "tool": "t"}),
        json!({"type": "tool_call_request", "requestId": "0", "tool": "t", "args": {"a": 1}}),
        json!({"type": "retry", "attempt": 0}),
        json!({"type": "retry", "attempt": 1, "maxRetries": 9, "retryDelayMs": 500, "errorStatus": 529, "error": "e"}),
        json!({"type": "result", "isError": true}),
        json!({
            "type": "result", "isError": false, "resultText": "r", "sessionId": "s", "totalCostUsd": 0.1, "usage": {"a": 1},
            "subtype": "success", "stopReason": "end_turn", "raw": {},
        }),
        json!({"type": "error", "message": "m"}),
        json!({"type": "error", "message": "m", "detail": "d"}),
        json!({"type": "log", "level": "info", "kind": "k", "message": "m", "payload": [1]}),
        json!({"type": "shutdown_complete"}),
    ];
    events.extend(
        ["trace", "debug", "warn", "error"]
            .map(|level| json!({"type": "log", "level": level, "kind": "k", "message": "m"})),
    );
    let check = |mut json: Value, encode: fn(Value) -> String| {
        let expected = json.clone();
        json["later"] = true.into();
        let line = encode(json);
        assert_eq!((line.find('\n'), line.contains(' ')), (Some(line.len() - 1), false));
        assert_eq!(serde_json::from_str::<Value>(&line).unwrap(), expected);
    };
    commands.into_iter().for_each(|json| {
        check(json, |json| serde_json::from_value::<WrapperCommand>(json).unwrap().encode())
    });
    events
        .into_iter()
        .for_each(|json| check(json, |json| serde_json::from_value::<WrapperEvent>(json).unwrap().encode()));
    assert_eq!(
        serde_json::from_value::<WrapperEvent>(json!({"type": "later"})).unwrap(),
        WrapperEvent::Unknown
    );
}

#[test]
fn a_bad_extra_argument_cannot_be_made() {
    let is_made = |flag: &str, value: Value| {
        serde_json::from_value::<ExtraArg>(json!({"flag": flag, "value": value})).is_ok()
    };
    let values = [
        json!("a"),
        json!(["a"]),
        Value::Null,
        json!(""),
        json!("-a"),
        json!([]),
        json!(["a", "-b"]),
        json!([""]),
        json!(1),
    ];
    let suiting = |flag| Vec::from_iter((0..values.len()).filter(|nth| is_made(flag, values[*nth].clone())));
    assert_eq!(["--effort", "--agent", "--json-schema", "--name"].map(suiting), [[0]; 4]);
    assert_eq!(
        ["--betas", "--prompt-suggestions", "--resume", "--name=a"].map(suiting),
        [vec![1], vec![0, 2], vec![], vec![]]
    );
}

fn read<'a>(cap: u64, chunks: impl IntoIterator<Item = &'a [u8]>) -> (Vec<String>, u64) {
    let mut lines = Vec::new();
    let mut reader = LineReader::with_max_line_bytes(|line| lines.push(line.to_owned()), cap).unwrap();
    chunks.into_iter().for_each(|chunk| reader.push(chunk));
    (0..2).for_each(|_| reader.end());
    reader.push(b"late\n");
    let dropped = reader.dropped();
    (lines, dropped)
}

#[test]
fn the_reader_keeps_each_of_its_rules() {
    let input = b"1234\n12345\n123\r\n1234\r\n\n\r\n \na\rb\na\r\r\n\xff\n\xef\xbb\xbfa\n\xc3\xa9\nlast";
    assert_eq!(
        read(4, [&input[..]]),
        (["1234", "123", " ", "a\rb", "a\r", "a", "é"].map(String::from).into(), 3)
    );
    assert_eq!(
        [0, 1, (1 << 53) - 1, 1 << 53].map(|cap| LineReader::with_max_line_bytes(|_| "ignored", cap).is_ok()),
        [false, true, true, false]
    );
    let mut sizes = Vec::new();
    let mut reader = LineReader::new(|line| sizes.push(line.len()));
    [1_048_577, 1_048_576].into_iter().for_each(|size| reader.push(("x".repeat(size) + "\n").as_bytes()));
    assert_eq!(sizes, [1_048_576]);
}

proptest! {
    #![proptest_config(Config { cases: 2_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn lines_never_depend_on_chunking(
        pieces in vec(prop::sample::select(vec![&b"\n"[..], b"\n", b"\r", b"a", b" ", b"\xff", "😀".as_bytes(), "\u{feff}".as_bytes()]), 0..60),
        mut cuts in vec(0..120_usize, 0..40),
        cap in 1..12_u64,
    ) {
        let input = pieces.concat();
        cuts.retain(|cut| *cut < input.len());
        cuts.extend([0, input.len()]);
        cuts.sort_unstable();
        prop_assert_eq!(read(cap, cuts.windows(2).map(|ends| &input[ends[0]..ends[1]])), read(cap, [&input[..]]));
    }
}
