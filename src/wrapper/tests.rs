//! The wrapper's decisions, with no process.

use serde_json::{Value, json};

use super::{
    agent,
    exchange::{Exchange, Order},
};
use crate::{
    harness::Output,
    protocol::{
        frame::{Command, Request},
        launch::Variables,
    },
};

fn run(more: Value) -> Value {
    let tools = ["yes", "no"].map(|name| json!({"name": name, "description": "", "inputSchema": {}}));
    let mut run = json!({
        "type": "run", "prompt": "PROMPT", "claudeBin": "claude", "allowedTools": ["yes", "other"], "bridgedTools": tools,
        "unsupportedResultMediaPolicy": "throw",
    });
    run.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    run
}

fn started(more: Value) -> Exchange {
    let mut exchange = Exchange::new();
    assert_eq!(sent(&mut exchange), [json!({"type": "ready"})]);
    exchange.hear_adapter(Some(&run(more).to_string()));
    exchange
}

fn sent(exchange: &mut Exchange) -> Vec<Value> {
    let text = String::from_utf8(exchange.unsent.drain(..).collect()).unwrap();
    text.lines()
        .inspect(|line| assert!(line.len() <= 1 << 20))
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn hear(exchange: &mut Exchange, lines: impl IntoIterator<Item = Value>) -> Vec<Value> {
    lines.into_iter().for_each(|line| _ = exchange.hear_agent(Some(&line.to_string())));
    sent(exchange)
}

fn stream(kind: &str, text: &str) -> Value {
    json!({"type": "stream_event", "event": {"delta": {"type": format!("{kind}_delta"), kind: text}}})
}

fn said(who: &str, kind: &str, texts: &[&str]) -> Value {
    json!({"type": who, "message": {"content": Vec::from_iter(texts.iter().map(|text| json!({"type": kind, kind: text})))}})
}

#[test]
fn the_deltas_of_an_id_add_up_once_and_it_is_sealed_once() {
    let mut of_subagent = said("assistant", "text", &["sub"]);
    of_subagent["parent_tool_use_id"] = "call".into();
    let lines = [
        stream("thinking", "hm"),
        said("assistant", "thinking", &["hm"]),
        stream("text", "a"),
        stream("input_json", "{"),
        said("assistant", "tool_use", &["x"]),
        said("assistant", "text", &["a"]),
        said("user", "text", &["none"]),
        said("assistant", "text", &["b", "c"]),
        stream("text", "d"),
        said("user", "text", &["x"]),
        of_subagent,
    ];
    for (forwards, last) in [(false, ""), (true, " message-3:sub!")] {
        let events = hear(&mut started(json!({"forwardSubagentText": forwards})), lines.clone());
        let brief = |it: &Value| {
            format!("{}:{}{}", it["id"], it["delta"], if it["isComplete"] == true { "!" } else { "" })
                .replace('"', "")
        };
        let expected = format!(
            "thought-0:hm thought-0:! message-0:a message-0:! message-1:bc! message-2:d message-2:!{last}"
        );
        assert_eq!(Vec::from_iter(events.iter().map(brief)).join(" "), expected);
    }
}

#[test]
fn init_retry_and_result_mirror_their_lines() {
    let init = json!({"type": "system", "subtype": "init", "model": "m", "tools": ["t"], "mcp_servers": [{"name": "host", "status": "failed"}]});
    let retry = json!({"type": "system", "subtype": "api_retry", "max_retries": 9, "retry_delay_ms": 1.5, "error_status": null, "error": "e"});
    let result = json!({"type": "result", "is_error": "yes", "result": "r", "session_id": "s", "total_cost_usd": 0.5, "usage": {}, "subtype": "u", "stop_reason": "v"});
    let mut exchange = started(json!({}));
    assert_eq!(
        hear(&mut exchange, [init.clone(), retry, result.clone(), stream("text", "late")]),
        [
            json!({"type": "init", "model": "m", "tools": ["t"], "mcpServerErrors": ["host"], "raw": init}),
            json!({"type": "retry", "attempt": 0, "maxRetries": 9, "retryDelayMs": 1.5, "error": "e"}),
            json!({"type": "result", "isError": false, "resultText": "r", "sessionId": "s", "totalCostUsd": 0.5, "usage": {}, "subtype": "u", "stopReason": "v", "raw": result}),
        ]
    );
    assert!(exchange.is_stopping());
}

#[test]
fn no_event_is_longer_than_an_adapter_reads() {
    let text = "é\u{1}".repeat(400_000);
    let events = hear(
        &mut started(json!({})),
        [
            said("assistant", "text", &[&text]),
            json!({"type": "result", "result": text, "subtype": "success"}),
        ],
    );
    let (deltas, result) = (&events[..events.len() - 2], events.last().unwrap());
    assert!(String::from_iter(deltas.iter().map(|it| it["delta"].as_str().unwrap())) == text);
    assert_eq!(deltas.iter().position(|it| it["isComplete"] == true), Some(deltas.len() - 1));
    assert!(
        result["raw"].is_null()
            && result["subtype"] == "success"
            && text.starts_with(result["resultText"].as_str().unwrap())
    );
}

#[test]
fn what_is_not_understood_is_logged_or_ignored() {
    let (mut exchange, long) = (started(json!({})), "é".repeat(300));
    exchange.take_run().unwrap();
    for line in [
        Some(&*long),
        Some(r#"{"type":"later"}"#),
        Some("null"),
        Some(r#"{"type":"tool_call_response","requestId":"7"}"#),
        None,
        Some(r#"{"type":"run"}"#),
    ] {
        exchange.hear_adapter(line);
    }
    [Some("noise"), Some(r#"{"type":"later"}"#), Some(r#"{"type":"system","subtype":"status"}"#)]
        .into_iter()
        .for_each(|line| _ = exchange.hear_agent(line));
    let events = sent(&mut exchange);
    let kinds =
        Vec::from_iter(events.iter().map(|it| format!("{}/{}", it["level"], it["kind"]).replace('"', "")))
            .join(" ");
    assert_eq!(
        kinds,
        "trace/malformed-command warn/dropped-line error/duplicate-run-command trace/malformed-stream-json trace/malformed-stream-json"
    );
    assert_eq!(events[0]["payload"]["linePreview"], long[..512]);
    assert!(exchange.take_run().is_none() && exchange.take_orders().is_empty() && !exchange.is_stopping());
}

#[test]
fn an_invalid_run_starts_nothing_and_stops_nothing() {
    for more in [
        json!({"prompt": 1}),
        json!({"extraArgs": [{"flag": "--resume", "value": "x"}]}),
        json!({"extraArgs": [{"flag": "--name", "value": "-x"}]}),
        json!({"addDir": ["-x"]}),
        json!({"addDir": [""]}),
        json!({"fallbackModel": ["-x"]}),
        json!({"auth": {"apiKey": "a", "authToken": "b"}}),
    ] {
        let mut exchange = started(more.clone());
        assert!(
            sent(&mut exchange)[0]["type"] == "error"
                && exchange.take_run().is_none()
                && !exchange.is_stopping(),
            "{more}"
        );
    }
}

#[test]
fn calls_overlap_and_their_results_pass_untouched() {
    let mut exchange = started(json!({}));
    let calls = [
        json!({"name": "yes"}),
        json!({"name": "no"}),
        json!({"name": "other"}),
        json!({"name": "yes", "arguments": {"a": 1}}),
    ];
    for (id, params) in
        calls.into_iter().chain([json!({"name": "yes", "arguments": {"a": "x".repeat(1 << 20)}})]).enumerate()
    {
        exchange.hear_request(Request::Mcp(json!({"id": id, "method": "tools/call", "params": params})));
    }
    assert_eq!(
        sent(&mut exchange),
        [
            json!({"type": "tool_call_request", "requestId": "0", "tool": "yes"}),
            json!({"type": "tool_call_request", "requestId": "1", "tool": "yes", "args": {"a": 1}}),
            json!({"type": "log", "level": "warn", "kind": "dropped-call", "message": "a call's input was over 1 MiB"}),
        ]
    );
    let results = json!({"content": [{"type": "image", "data": "", "mimeType": "image/png"}, {"type": "text", "text": "t"}], "more": 1});
    (0..2).for_each(|_| {
        exchange.hear_adapter(Some(
            &json!({"type": "tool_call_response", "requestId": "1", "results": results}).to_string(),
        ))
    });
    exchange.stop();
    let orders = Vec::from_iter(exchange.take_orders().into_iter().map(|order| match order {
        Order::Write(Command::Mcp(answer)) if answer["result"]["isError"] == true => {
            json!([answer["id"], "error"])
        }
        Order::Write(Command::Mcp(answer)) => json!([answer["id"], answer["result"]]),
        Order::Write(other) => json!(other == Command::Interrupt),
        Order::Serve(request) => request["id"].clone(),
    }));
    assert_eq!(json!(orders), json!([1, 2, [4, "error"], [3, results], [0, "error"], true]));
}

#[test]
fn each_member_of_a_run_reaches_the_agent_and_nothing_of_the_hosts_key() {
    let host = Variables::from_iter(
        [
            "ANTHROPIC_API_KEY",
            "ANTHROPIC_AUTH_TOKEN",
            "ANTHROPIC_BASE_URL",
            "AWS_SECRET",
            "DISABLE_TELEMETRY",
        ]
        .map(|name| (name.into(), "HOSTS".into())),
    );
    let open = |more| {
        let mut out = Output::default();
        let (_, launch, _) =
            agent::open(&started(more).take_run().unwrap(), &host, "/home".as_ref(), &mut out);
        (
            launch.args.join(" ".as_ref()).into_string().unwrap(),
            format!("{:?}{:?}", launch.env, launch.piped).replace('"', ""),
            String::from_utf8(out.bytes).unwrap(),
        )
    };
    let (args, env, stdin) = open(json!({"addDir": [], "fallbackModel": [], "disableTelemetry": false}));
    assert!(
        args.ends_with(" --no-session-persistence")
            && args.contains("--tools  --max-turns=1")
            && !args.contains("PROMPT")
            && stdin.contains("PROMPT"),
        "{args}"
    );
    assert!(["HOSTS", "TELEMETRY", "NONESSENTIAL"].iter().all(|word| !env.contains(word)), "{env}");

    assert!(open(json!({})).1.contains("DISABLE_TELEMETRY: HOSTS"));

    let (args, env, stdin) = open(json!({
        "appendSystemPrompt": "SYSTEM", "model": "m", "maxBudgetUsd": 2, "addDir": ["a", "b"], "fallbackModel": ["f", "g"], "forwardSubagentText": true,
        "auth": {"apiKey": "", "authToken": "t", "baseUrl": "u"}, "disableTelemetry": true, "disableErrorReporting": true, "disableNonessentialTraffic": true,
        "mcpToolIdleTimeoutMs": 5, "extraArgs": [{"flag": "--betas", "value": ["x", "y"]}, {"flag": "--prompt-suggestions"}],
    }));
    assert!(
        args.ends_with(
            "--forward-subagent-text --fallback-model f,g --add-dir a b --betas x y --prompt-suggestions"
        ),
        "{args}"
    );
    assert!(
        args.contains("--model=m") && args.contains("--max-budget-usd=2") && stdin.contains("SYSTEM"),
        "{args}"
    );
    for set in [
        "AUTH_TOKEN: t",
        "BASE_URL: u",
        " DISABLE_TELEMETRY: 1",
        " DISABLE_ERROR_REPORTING: 1",
        "NONESSENTIAL_TRAFFIC: 1",
        "TOOL_IDLE_TIMEOUT: 5",
    ] {
        assert!(env.contains(set), "{set} in {env}");
    }
}
