//! A short transcript goes in, and the frames come out in brief.

use serde_json::{Value, json};

use super::Claude;
use crate::{
    harness::conformance::open,
    protocol::{
        frame::{Command, Frame, WireId},
        ndjson::Line,
        settings::Settings,
    },
};

const INIT: &str =
    r#"{"type":"system","subtype":"init","session_id":"","capabilities":["msg_lifecycle_v1"]}"#;
const RESULT: &str = r#"{"type":"result","result":"ok"}"#;
const IDLE: &str = r#"{"type":"system","subtype":"session_state_changed","state":"idle"}"#;

/// Prompts 1 to 3 have been written. A line such as `started 2` is a lifecycle frame, and `!` is oversized.
fn transcribe(settings: &Settings, lines: &[&str]) -> (Vec<String>, Vec<Value>) {
    let (_, mut codec, mut out) = open(&Claude, settings);
    for number in 1..=3 {
        codec.encode(Command::Prompt { wire: WireId::from_u128(number), parts: Vec::new() }, &mut out);
    }
    out.bytes.clear();
    for line in lines {
        let lifecycle = line.split_once(' ').and_then(|(state, number)| {
            let uuid = WireId::from_u128(number.parse().ok()?);
            Some(json!({"type": "command_lifecycle", "command_uuid": uuid, "state": state}).to_string())
        });
        let line = lifecycle.as_deref().unwrap_or(line);
        codec.decode(if line == "!" { Line::Oversized } else { Line::Whole(line.as_bytes()) }, &mut out);
    }
    let brief = |frame| match frame {
        Frame::Taken(wire) => format!("taken {}", wire.as_u128()),
        Frame::Dropped(wire) => format!("dropped {}", wire.as_u128()),
        Frame::Finished(run) => {
            let end =
                run.end.map_or_else(|it| format!("{} retryable={}", it.code, it.retryable), |it| it.output);
            let cost = run.cost_usd.map(|cost| format!(" ${cost}")).unwrap_or_default();
            format!("{:?} {end}{cost}", Vec::from_iter(run.answers.iter().map(WireId::as_u128)))
        }
        Frame::Fatal(failure) => format!("fatal {}", failure.code),
        Frame::Said { text, .. } => format!("said {text}"),
        other => format!("{other:?}").split(['(', ' ']).next().unwrap().to_lowercase(),
    };
    let written = serde_json::Deserializer::from_slice(&out.bytes).into_iter().map(Result::unwrap).collect();
    (out.frames.into_iter().map(brief).collect(), written)
}

fn frames(lines: &[&str]) -> Vec<String> {
    transcribe(&Settings::new("claude"), lines).0
}

#[test]
fn results_go_to_the_prompts_that_started_and_not_by_count() {
    let absorbed =
        frames(&["started 1", INIT, "started 2", "completed 2", RESULT, "completed 1", "cancelled 3"]);
    assert_eq!(absorbed, ["taken 1", "taken 2", "[1, 2] ok", "dropped 3"]);
    let merged = frames(&["started 1", INIT, "queued 2", RESULT, "started 2", "started 3", INIT, RESULT]);
    assert_eq!(merged, ["taken 1", "[1] ok", "taken 2", "taken 3", "[2, 3] ok"]);
    let own = frames(&["queued 1", RESULT, "started 9", INIT, "started 1", RESULT]);
    assert_eq!(own, ["unprompted", "[] ok", "unprompted", "taken 1", "[1] ok"]);
}

#[test]
fn going_idle_ends_a_run_only_if_its_result_was_unreadable() {
    let said = r#"{"type":"assistant","message":{"content":[{"type":"novel"},{"type":"text","text":"hi"}]}}"#;
    assert_eq!(frames(&["started 1", INIT, "!", said, IDLE]), ["taken 1", "diagnostic", "said hi"]);
    for lost in ["!", r#"{"type":"result","usage":"none"}"#] {
        assert_eq!(
            frames(&["started 1", INIT, said, lost, IDLE]),
            ["taken 1", "said hi", "diagnostic", "[1] hi"]
        );
    }
}

#[test]
fn half_a_surrogate_pair_is_repaired() {
    assert_eq!(
        frames(&["started 1", r#"{"type":"result","result":"a\ud83d"}"#]),
        ["taken 1", "[1] a\u{fffd}"]
    );
}

#[test]
fn errors_are_classified_by_reason_and_status_and_never_by_subtype() {
    let cases = [
        (json!({"terminal_reason": "api_error", "api_error_status": 403}), "auth retryable=false"),
        (json!({"terminal_reason": "api_error", "api_error_status": 429}), "provider retryable=true"),
        (json!({"terminal_reason": "api_error", "api_error_status": 400}), "provider retryable=false"),
        (json!({"terminal_reason": "max_turns"}), "max_turns retryable=false"),
        (json!({"terminal_reason": "aborted_tools", "is_error": false}), "agent_exited retryable=true"),
        (json!({"terminal_reason": "novel"}), "provider retryable=true"),
    ];
    for (members, expected) in cases {
        let mut result = json!({"type": "result", "subtype": "success", "is_error": true, "errors": []});
        result.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
        assert_eq!(frames(&["started 1", &result.to_string()])[1], format!("[1] {expected}"));
    }
}

#[test]
fn each_run_has_its_own_cost_and_an_unknown_one_is_not_zero() {
    let totals = [1, 3, 6, 6, 2].map(|total| json!({"type": "result", "total_cost_usd": total}).to_string());
    let own = r#"{"type":"result","total_cost_usd":90,"model_usage_since_last_result":{"m":{"costUSD":4}}}"#;
    let mut costs = frames(&Vec::from_iter(totals.iter().map(String::as_str).chain([own, RESULT])));
    costs.retain(|frame| frame != "unprompted");
    assert_eq!(costs, ["[]  $1", "[]  $2", "[]  $3", "[]  $0", "[]  $2", "[]  $4", "[] ok"]);
}

#[test]
fn a_cli_that_is_too_old_or_lacks_the_hosts_tools_is_fatal() {
    assert_eq!(frames(&[r#"{"type":"system","subtype":"init","session_id":""}"#]), ["fatal start_failed"]);
    let settings = Settings { host_tools: vec!["tool".into()], ..Settings::new("claude") };
    let failed = INIT.replace("\"cap", r#""mcp_servers":[{"name":"host","status":"failed"}],"cap"#);
    assert_eq!(transcribe(&settings, &["started 1", &failed]).0, ["taken 1", "fatal start_failed"]);
}

#[test]
fn an_unknown_request_gets_an_error_and_a_cancelled_one_is_withdrawn() {
    let lines = [
        r#"{"type":"control_request","request_id":"a","request":{"subtype":"novel"}}"#,
        r#"{"type":"control_request","request_id":"b","request":7}"#,
        r#"{"type":"control_request","request_id":"c","request":{"subtype":"can_use_tool"}}"#,
        r#"{"type":"control_cancel_request","request_id":"c"}"#,
    ];
    let (frames, written) = transcribe(&Settings::new("claude"), &lines);
    assert_eq!(frames, ["request", "withdrawn"]);
    let answers = written
        .iter()
        .map(|line| format!("{} {}", line["response"]["request_id"], line["response"]["subtype"]));
    assert_eq!(Vec::from_iter(answers), [r#""a" "error""#, r#""b" "error""#]);
}
