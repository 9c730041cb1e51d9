//! The Codex and ACP harnesses, with the test as the agent.

use serde_json::{Value, json};

use super::{Acp, Codec, Codex, Harness, Output, conformance::open};
use crate::protocol::{
    frame::{Command, Frame, Grant, Part, Permission, Request, WireId},
    ndjson::Line,
    settings::Settings,
};

struct Rig(Box<dyn Codec>, Output);

impl Rig {
    /// Ready, once these have answered its first requests.
    fn new(harness: &dyn Harness, results: &[Value]) -> Self {
        let (_, codec, out) = open(harness, &Settings::new("agent"));
        let mut rig = Self(codec, out);
        (1..).zip(results).for_each(|(id, result)| rig.hear(json!({"id": id, "result": result})));
        rig.sent();
        rig
    }

    fn codex() -> Self {
        let mut rig = Self::new(
            &Codex,
            &[json!({"userAgent": "x"}), json!({}), json!({"account": {}}), json!({"thread": {"id": "t"}})],
        );
        assert_eq!(rig.story(), ["Ready"]);
        rig
    }

    fn acp(steers: bool) -> Self {
        let greeting = json!({"protocolVersion": 1, "_meta": {"steering": {"supported": steers}}});
        let mut rig = Self::new(&Acp, &[greeting, json!({"sessionId": "s"})]);
        assert_eq!(rig.story(), ["Ready"]);
        rig
    }

    fn hear(&mut self, message: Value) {
        self.0.decode(Line::Whole(message.to_string().as_bytes()), &mut self.1);
    }

    fn notify(&mut self, method: &str, params: Value) {
        self.hear(json!({"method": method, "params": params}));
    }

    fn command(&mut self, command: Command) {
        self.0.encode(command, &mut self.1);
    }

    fn prompt(&mut self, number: u128) {
        self.command(Command::Prompt {
            wire: WireId::from_u128(number),
            parts: vec![Part::Text(number.to_string())],
        });
    }

    fn sent(&mut self) -> Vec<Value> {
        serde_json::Deserializer::from_slice(&std::mem::take(&mut self.1.bytes))
            .into_iter()
            .map(Result::unwrap)
            .collect()
    }

    fn methods(&mut self) -> Vec<Value> {
        self.sent().into_iter().map(|mut message| message["method"].take()).collect()
    }

    fn story(&mut self) -> Vec<String> {
        let brief = |frame| match frame {
            Frame::Taken(wire) => Some(format!("taken {}", wire.as_u128())),
            Frame::Dropped(wire) => Some(format!("dropped {}", wire.as_u128())),
            Frame::Finished(run) => {
                let answers = Vec::from_iter(run.answers.iter().map(WireId::as_u128));
                Some(format!("finished {answers:?} {} {:?}", run.usage.input_tokens, run.cost_usd))
            }
            Frame::Request(Request::Permission(it)) => Some(format!("{} {:?}", it.call.name, it.command)),
            Frame::Native(_) | Frame::Progress => None,
            other => Some(format!("{other:?}")),
        };
        self.1.frames.drain(..).filter_map(brief).collect()
    }

    fn start_turn(&mut self, number: u128) {
        self.notify("turn/started", json!({"turn": {"id": number.to_string()}}));
        let echo = json!({"type": "userMessage", "clientId": WireId::from_u128(number)});
        self.notify("item/started", json!({"turnId": number.to_string(), "item": echo}));
    }

    fn end_turn(&mut self, number: u128, status: &str) {
        self.notify("turn/completed", json!({"turn": {"id": number.to_string(), "status": status}}));
    }
}

#[test]
fn a_steer_that_codex_rejects_after_the_turns_end_is_delivered_once() {
    let mut rig = Rig::codex();
    rig.prompt(1);
    rig.start_turn(1);
    rig.prompt(2);
    rig.end_turn(1, "completed");
    rig.hear(json!({"id": 6, "error": {"code": -32600, "message": "no active turn to steer"}}));
    rig.start_turn(2);
    rig.end_turn(2, "completed");
    assert_eq!(rig.methods(), ["turn/start", "turn/steer", "turn/start"]);
    assert_eq!(rig.story(), ["taken 1", "finished [1] 0 None", "taken 2", "finished [2] 0 None"]);
}

#[test]
fn no_turn_is_started_while_one_runs_and_an_interrupt_waits_for_the_real_one() {
    let mut rig = Rig::codex();
    rig.prompt(1);
    rig.prompt(2);
    rig.hear(json!({"id": 5, "result": {"turn": {"id": "fresh"}}}));
    rig.command(Command::Interrupt);
    assert_eq!(rig.methods(), ["turn/start"]);
    rig.start_turn(1);
    assert_eq!(
        rig.sent(),
        [
            json!({"jsonrpc": "2.0", "id": 6, "method": "turn/interrupt", "params": {"threadId": "t", "turnId": "1"}})
        ]
    );
    rig.end_turn(1, "interrupted");
    assert_eq!(rig.story(), ["dropped 2", "taken 1", "finished [1] 0 None"]);
}

#[test]
fn usage_is_each_turns_own_despite_a_repeat_and_a_replay_and_its_cost_is_unknown() {
    let mut rig = Rig::codex();
    let report = |rig: &mut Rig, turn: u128, total: u64| {
        let usage = json!({"total": {"inputTokens": total}, "last": {"inputTokens": 1}});
        rig.notify("thread/tokenUsage/updated", json!({"turnId": turn.to_string(), "tokenUsage": usage}));
    };
    report(&mut rig, 0, 1_000);
    for (turn, totals) in [(1, [1_100, 1_100]), (2, [1_300, 1_600])] {
        rig.prompt(turn);
        rig.start_turn(turn);
        totals.into_iter().for_each(|total| report(&mut rig, turn, total));
        rig.end_turn(turn, "completed");
    }
    assert_eq!(rig.story(), ["taken 1", "finished [1] 100 None", "taken 2", "finished [2] 500 None"]);
}

#[test]
fn a_command_is_matched_by_patterns_only_in_a_real_shell_in_the_workspace() {
    let mut rig = Rig::codex();
    rig.prompt(1);
    rig.start_turn(1);
    for (id, (command, cwd)) in
        [("/bin/bash -c 'ls a'", "/home"), ("./bash -c 'ls a'", "/home"), ("/bin/bash -c ls", "/etc")]
            .iter()
            .enumerate()
    {
        rig.hear(json!({"id": id, "method": "item/commandExecution/requestApproval", "params": {"command": command, "cwd": cwd}}));
    }
    assert_eq!(
        rig.story()[1..],
        [r#"shell Some("ls a")"#, r#"shell Some("./bash -c 'ls a'")"#, "shell None"]
    );
}

#[test]
fn an_unknown_request_is_refused_and_an_unknown_notification_reported() {
    for mut rig in [Rig::codex(), Rig::acp(false)] {
        rig.hear(json!({"id": 0, "method": "new/request"}));
        rig.notify("new/notification", json!({}));
        assert_eq!(rig.sent()[0]["error"]["code"], -32601);
        assert!(
            matches!(&rig.story()[..], [only] if only.contains("Diagnostic") && only.contains("new/notification"))
        );
    }
}

#[test]
fn an_acp_agent_of_another_version_is_refused() {
    assert!(Rig::new(&Acp, &[json!({"protocolVersion": 2})]).story()[0].contains("speaks version 2 of ACP"));
}

#[test]
fn an_acp_agent_never_has_two_prompts_open() {
    let mut rig = Rig::acp(false);
    (1..=3).for_each(|number| rig.prompt(number));
    assert_eq!(rig.methods(), ["session/prompt"]);
    for id in [3, 4] {
        rig.hear(json!({"id": id, "result": {"stopReason": "end_turn"}}));
    }
    assert_eq!(
        rig.story(),
        ["taken 1", "finished [1] 0 None", "taken 2", "taken 3", "finished [2, 3] 0 None"]
    );
}

#[test]
fn an_injected_steer_that_a_stop_overtakes_is_given_again() {
    let mut rig = Rig::acp(true);
    (1..=2).for_each(|number| rig.prompt(number));
    rig.hear(json!({"id": 4, "result": {"outcome": "injected"}}));
    rig.command(Command::Yield);
    rig.hear(json!({"id": 3, "result": {"stopReason": "cancelled"}}));
    assert_eq!(rig.methods(), ["session/prompt", "_session/steering", "session/cancel", "session/prompt"]);
    assert_eq!(rig.story(), ["taken 1", "finished [1] 0 None", "taken 2"]);
}

impl Rig {
    fn update(&mut self, session: &str, update: Value) {
        self.notify("session/update", json!({"sessionId": session, "update": update}));
    }

    /// What the host is asked, once it has allowed that; `None` if the agent is answered unasked.
    fn asks(&mut self, call: Value) -> Option<Permission> {
        self.hear(json!({"id": 9, "method": "session/request_permission", "params": {"sessionId": "s", "toolCall": call}}));
        let Some(Frame::Request(Request::Permission(asked))) = self.1.frames.pop() else { return None };
        self.command(Command::Permit { call_id: asked.call.id.clone(), verdict: Ok(Grant::default()) });
        Some(asked)
    }
}

#[test]
fn an_acp_call_is_ruled_on_by_all_that_it_would_do() {
    let mut rig = Rig::acp(false);
    rig.prompt(1);
    let shell = |id: &str, input: Value| json!({"toolCallId": id, "kind": "execute", "title": "rm x", "rawInput": input});
    assert_eq!(rig.asks(shell("a", json!({"command": "ls"}))).unwrap().command.unwrap(), "ls");
    assert_eq!(rig.asks(shell("a", json!({"command": "ls"}))), None);
    assert_eq!(rig.asks(shell("a", json!({"command": "rm x"}))).unwrap().command.unwrap(), "rm x");
    for (id, dir) in [("b", "/etc"), ("c", "../etc")] {
        assert_eq!(rig.asks(shell(id, json!({"command": "ls", "workdir": dir}))).unwrap().command, None);
    }
    assert_eq!(rig.asks(shell("d", Value::Null)).unwrap().call.input["title"], "rm x");
    let search = |id: &str, pattern: &str| json!({"toolCallId": id, "kind": "search", "rawInput": {"pattern": pattern}});
    assert_eq!(rig.asks(search("e", "hi")).unwrap().paths, [std::path::Path::new(".")]);
    assert!(rig.asks(search("f", "/etc/*")).unwrap().paths.is_empty());
}

#[test]
fn an_acp_calls_patches_add_up_to_one_call_and_another_sessions_are_ignored() {
    let mut rig = Rig::acp(false);
    rig.prompt(1);
    rig.story();
    rig.update("other", json!({"sessionUpdate": "agent_message_chunk", "content": {"text": "foreign"}}));
    rig.update("s", json!({"sessionUpdate": "tool_call", "toolCallId": "a", "title": "x"}));
    let early = json!([{"content": {"text": "early"}}]);
    rig.update(
        "s",
        json!({"sessionUpdate": "tool_call_update", "toolCallId": "a", "kind": "execute", "content": early}),
    );
    for _ in 0..2 {
        rig.update(
            "s",
            json!({"sessionUpdate": "tool_call_update", "toolCallId": "a", "status": "completed"}),
        );
    }
    let story = rig.story();
    assert!(
        matches!(&story[..], [start, end] if start.contains("shell") && end.contains("early")),
        "{story:?}"
    );
}

#[test]
fn only_end_turn_completes_an_acp_run() {
    for result in [json!({"stopReason": "error"}), Value::Null] {
        let mut rig = Rig::acp(false);
        rig.prompt(1);
        rig.hear(json!({"id": 3, "result": result}));
        assert!(matches!(rig.1.frames.last(), Some(Frame::Finished(run)) if run.end.is_err()));
    }
}

#[test]
fn a_steer_that_is_confirmed_after_its_runs_answer_is_not_given_again() {
    let mut rig = Rig::acp(true);
    (1..=2).for_each(|number| rig.prompt(number));
    rig.hear(json!({"id": 3, "result": {"stopReason": "end_turn"}}));
    rig.hear(json!({"id": 4, "result": {"outcome": "injected"}}));
    assert_eq!(rig.methods(), ["session/prompt", "_session/steering"]);
    assert_eq!(rig.story(), ["taken 1", "taken 2", "finished [1, 2] 0 None"]);
}
