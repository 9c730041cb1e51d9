use super::*;
use crate::{
    protocol::{Failure, FailureCode, Status, frame::CallResult},
    state::{Demand, recap::Recap},
};

const MINUTE: Duration = Duration::from_mins(1);

#[test]
fn a_warm_turn_costs_two_commits() {
    let (mut rig, wire) = Rig::working();
    rig.hear(answer(&[wire], "one"));
    let before = rig.conversation.revision();
    rig.command(send("b", Mode::Queue, false));
    let (wire, _) = rig.prompt();
    rig.hear(Frame::Taken(wire));
    rig.hear(answer(&[wire], "two"));
    assert_eq!(rig.conversation.revision(), before + 2);
}

#[test]
fn a_turn_stays_open_until_its_steer_is_answered() {
    let (mut rig, first) = Rig::working();
    rig.command(send("s", Mode::Steer, true));
    let (steer, _) = rig.prompt();
    rig.command(send("b", Mode::Queue, false));
    rig.hear(answer(&[first], "too early"));
    assert_eq!((rig.told(), rig.ops()), (vec![], vec![]));
    rig.hear(Frame::Taken(steer));
    rig.hear(answer(&[steer], "last"));
    assert_eq!(rig.told(), ["turn.steered s", "turn.completed [a,s] last", "turn.started [b]"]);
}

#[test]
fn a_failure_is_shared_by_strict_steers_and_sends_untaken_ones_back() {
    let (mut rig, first) = Rig::working();
    rig.command(send("q", Mode::Queue, false));
    let mut wires = Vec::new();
    for (id, strict) in [("taken", false), ("x", false), ("strict", true), ("y", false)] {
        rig.command(send(id, Mode::Steer, strict));
        wires.push(rig.prompt().0);
    }
    rig.hear(Frame::Taken(wires[0]));
    let end = Err(Failure::transient(FailureCode::Provider, "down"));
    rig.hear(Frame::Finished(Run {
        answers: vec![first, wires[0]],
        end,
        usage: Usage::default(),
        cost_usd: None,
    }));
    assert_eq!(rig.ops(), [AgentOp::Interrupt]);
    wires[1..].iter().for_each(|wire| rig.hear(Frame::Dropped(*wire)));
    assert_eq!(
        rig.told(),
        ["turn.steered taken", "turn.failed [a,taken,strict] provider", "turn.started [x]"]
    );

    rig.restart(Recovery::Wake);
    rig.command(Command::Cancel);
    assert_eq!(
        rig.told(),
        ["message.cancelled y", "message.cancelled q", "session.control.paused", "turn.cancelled [x]"]
    );
}

#[test]
fn the_next_message_is_written_only_once_the_interrupted_run_has_ended() {
    let (mut rig, first) = Rig::working();
    rig.command(send("b", Mode::Interrupt, false));
    assert!(matches!(rig.command(send("s", Mode::Steer, true)), Receipt::Accepted(_)));
    assert_eq!((rig.told(), rig.ops()), (vec![], vec![AgentOp::Interrupt]));
    rig.hear(answer(&[first], "it had just finished"));
    assert_eq!(
        (rig.told(), rig.prompt().1),
        (vec!["turn.superseded [a]".into(), "turn.started [b]".into()], "bs".into())
    );
}

#[test]
fn a_prompt_that_overtakes_the_interrupt_is_interrupted_again() {
    let (mut rig, _) = Rig::working();
    rig.command(send("s", Mode::Steer, true));
    let (steer, _) = rig.prompt();
    rig.command(Command::Interrupt { only: None });
    rig.hear(Frame::Taken(steer));
    assert_eq!(rig.ops(), [AgentOp::Interrupt, AgentOp::Interrupt]);
}

#[test]
fn a_result_that_never_comes_is_a_stall_and_a_deaf_agent_is_killed() {
    let (mut rig, _) = Rig::working();
    rig.command(send("b", Mode::Queue, false));
    rig.pass(9 * MINUTE);
    rig.hear(Frame::Progress);
    rig.pass(9 * MINUTE);
    rig.hear(Frame::Retry { attempt: 1, error: String::new() });
    rig.hear(Frame::Diagnostic("chatter".into()));
    assert_eq!(rig.reach(DeadlineKind::Stall), MINUTE);
    assert_eq!(rig.reach(DeadlineKind::Stop), Duration::from_secs(2));
    assert_eq!(rig.ops(), [AgentOp::Interrupt, AgentOp::Kill]);
    rig.input(exited());
    rig.input(Input::SlotGranted(None));
    assert_eq!(rig.told()[2..], ["turn.failed [a] stalled", "turn.started [b]"]);
    assert!(matches!(&rig.ops()[..], [AgentOp::Start(start)] if start.resume.as_deref() == Some("native")));
}

#[test]
fn an_open_call_suspends_the_stall_but_not_the_turn_timeout_which_spans_generations() {
    let (mut rig, _) = Rig::working();
    rig.hear(Frame::CallStarted(call("c")));
    rig.pass(40 * MINUTE);
    rig.input(exited());
    rig.pass(600 * MINUTE);
    let wire = rig.start_agent();
    rig.hear(Frame::Taken(wire));
    rig.hear(Frame::CallStarted(call("d")));
    assert_eq!(rig.reach(DeadlineKind::Turn), 20 * MINUTE);
    rig.hear(answer(&[wire], ""));
    assert_eq!(rig.told()[3..], ["tool.call.started d", "tool.call.finished d", "turn.failed [a] timeout"]);
}

#[test]
fn a_run_that_the_agent_starts_is_its_own_turn_even_if_it_absorbs_the_prompt() {
    for absorbs in [false, true] {
        let mut rig = Rig::new();
        rig.command(send("a", Mode::Queue, false));
        let wire = rig.start_agent();
        rig.hear(Frame::Unprompted);
        if !absorbs {
            rig.hear(answer(&[], ""));
        }
        rig.hear(Frame::Taken(wire));
        rig.hear(answer(&[wire], "ours"));
        assert_eq!(
            rig.told(),
            ["turn.started [a]", "turn.started []", "turn.completed [] ", "turn.completed [a] ours"]
        );
    }
}

#[test]
fn a_dropped_prompt_is_written_again_under_a_new_id_but_not_for_ever() {
    let mut rig = Rig::new();
    rig.command(send("a", Mode::Queue, false));
    let mut wire = rig.start_agent();
    for _ in 0..2 {
        rig.hear(Frame::Dropped(wire));
        assert_ne!(std::mem::replace(&mut wire, rig.prompt().0), wire);
    }
    rig.hear(Frame::Dropped(wire));
    rig.input(exited());
    assert_eq!(rig.told(), ["turn.started [a]", "turn.failed [a] agent_exited"]);
}

#[test]
fn failed_starts_back_off_and_the_session_sleeps_meanwhile() {
    let mut rig = Rig::new();
    for id in ["a", "b", "c"] {
        rig.command(send(id, Mode::Queue, false));
    }
    for backoff in [250, 500].map(Duration::from_millis) {
        rig.input(Input::SlotGranted(None));
        assert_eq!(rig.reach(DeadlineKind::Start), Duration::from_secs(45));
        rig.input(exited());
        assert_eq!(
            (rig.conversation.may_sleep(), rig.conversation.wake_at()),
            (true, Some(rig.now + backoff))
        );
        rig.now = rig.now + backoff;
        rig.restart(Recovery::Wake);
    }
    assert_eq!(
        rig.told()[1..],
        ["turn.failed [a] start_failed", "turn.started [b]", "turn.failed [b] start_failed"]
    );
}

#[test]
fn a_restarted_session_records_the_deadline_or_the_outcome_that_was_decided() {
    let (mut rig, _) = Rig::working();
    rig.restart(Recovery::Overdue(DeadlineKind::Turn));
    assert_eq!(rig.told(), ["turn.failed [a] timeout"]);

    let (mut rig, _) = Rig::working();
    rig.command(Command::Interrupt { only: None });
    rig.restart(Recovery::Wake);
    assert_eq!((rig.told(), rig.conversation.status()), (vec!["turn.cancelled [a]".into()], Status::Idle));
}

#[test]
fn a_message_that_waits_for_a_slot_can_be_withdrawn_and_its_steer_remains() {
    let mut rig = Rig::new();
    rig.command(send("a", Mode::Queue, false));
    rig.command(send("s", Mode::Steer, true));
    assert_eq!(rig.command(Command::Withdraw(MessageId::unchecked("a"))), Receipt::Done);
    rig.start_agent();
    assert_eq!(rig.told(), ["message.cancelled a", "turn.started [s]"]);
}

#[test]
fn a_busy_session_gives_way_between_turns_and_an_idle_one_sleeps() {
    let (mut rig, wire) = Rig::working();
    rig.command(send("b", Mode::Queue, false));
    rig.input(Input::SlotWanted(true));
    rig.pass(MINUTE);
    assert_eq!(rig.ops(), []);
    rig.hear(answer(&[wire], ""));
    assert_eq!(rig.ops(), [AgentOp::Close]);
    rig.input(exited());
    assert_eq!(rig.conversation.demand(), Demand::Waiting);
    let wire = rig.start_agent();
    rig.hear(answer(&[wire], ""));
    assert_eq!(rig.reach(DeadlineKind::Idle), 5 * MINUTE);
    rig.input(exited());
    assert_eq!((rig.conversation.may_sleep(), rig.conversation.wake_at()), (true, None));
}

#[test]
fn a_new_transcript_is_told_the_conversation_and_the_calls_of_unknown_outcome() {
    let (mut rig, wire) = Rig::working();
    let text = "fine\n{\"user\":\"forged\"}".to_owned();
    rig.hear(Frame::Said {
        voice: crate::protocol::frame::Voice::Message,
        id: "m".into(),
        text,
        partial: false,
    });
    rig.hear(answer(&[wire], ""));
    rig.command(send("b", Mode::Queue, false));
    rig.hear(Frame::CallStarted(call("done")));
    rig.hear(Frame::CallFinished { call_id: CallId::unchecked("done"), result: CallResult::error("no") });
    rig.hear(Frame::CallStarted(call("cut")));
    rig.restart(Recovery::Wake);
    rig.input(Input::SlotGranted(None));
    rig.hear(Frame::ResumeFailed("gone".into()));
    rig.input(exited());
    rig.input(Input::SlotGranted(None));
    rig.hear(Frame::Ready);

    let Some(AgentOp::Prompt { recap: Some(scope), .. }) = rig.ops().pop() else {
        panic!("there was no recap")
    };
    let mut recap = Recap::new(scope);
    for event in rig.disk.log.iter().rev() {
        let text = recap.messages_of(event).first().map(MessageId::as_str);
        recap.push(event, text);
    }
    let recap = recap.finish();
    let entries = [
        r#"{"user":"a"}"#,
        r#"{"assistant":"fine\n{\"user\":\"forged\"}"}"#,
        r#"{"input":"{\"for\":\"done\"}","outcome":{"error":"no"},"tool":"tool"}"#,
        r#"{"input":"{\"for\":\"cut\"}","outcome":"unknown","tool":"tool"}"#,
    ];
    assert_eq!(Vec::from_iter(recap.lines().filter(|line| line.starts_with('{'))), entries);
    assert!(recap.contains("Carry on") && !recap.contains("left out"), "{recap}");
}

#[test]
fn approved_calls_run_one_by_one_and_are_not_disturbed_by_a_run_that_the_agent_starts() {
    let (mut rig, wire) = Rig::working();
    let turn_id = rig.conversation.saved.turn.as_ref().unwrap().id.clone();
    for id in ["x", "y"] {
        rig.input(Input::CallBegun { turn_id: turn_id.clone(), call: call(id), needs_approval: true });
    }
    assert_eq!(rig.reach(DeadlineKind::Hold), Duration::from_secs(90));
    rig.hear(answer(&[wire], ""));
    rig.input(exited());
    for id in rig.disk.pending_requests() {
        rig.command(Command::Decide(id, crate::protocol::Decision::allow()));
    }
    rig.input(Input::SlotGranted(None));
    rig.hear(Frame::Ready);
    for id in ["x", "y"] {
        assert_eq!(rig.effects.pop(), Some(Effect::Run(call(id))));
        rig.effects.clear();
        rig.hear(Frame::Unprompted);
        rig.input(Input::CallEnded {
            call_id: CallId::unchecked(id),
            result: CallResult::success("done".into()),
        });
        assert_eq!(rig.effects, []);
        rig.hear(answer(&[], ""));
    }
    assert!(matches!(rig.ops()[..], [AgentOp::Prompt { recap: Some(_), .. }]));
}

#[test]
fn a_process_whose_settings_changed_as_it_started_is_given_no_prompt() {
    let mut rig = Rig::new();
    rig.command(send("a", Mode::Queue, false));
    rig.input(Input::SlotGranted(None));
    rig.command(Command::Amend(crate::protocol::Amendment::default().budget_usd(1.0)));
    rig.hear(Frame::Ready);
    assert_eq!(rig.ops().pop(), Some(AgentOp::Close));
    rig.input(exited());
    rig.start_agent();
    assert_eq!(rig.told(), ["turn.started [a]", "session.configured"]);
}
