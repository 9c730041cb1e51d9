//! The wait over a log in memory, with a bus that drops everything.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{
    Wait, WaitFor, WaitResult,
    envelope::{Found, bound},
    summary::{clamp, summarize},
    wait::{Source, wait},
};
use crate::{
    protocol::{Error, Event, InputKind, Result, SessionId, Usage, family::OwnInput},
    store::Selection,
};

/// Sessions are named by their index, and all have the same log.
#[derive(Default)]
struct Deaf {
    log: Mutex<Vec<Arc<Event>>>,
    inputs: Vec<OwnInput>,
    is_refusing: Mutex<bool>,
    cannot_subscribe: bool,
    subscriptions: Arc<()>,
}

impl Source for Deaf {
    const MAY_LOSE_WAKES: bool = true;

    async fn authorize(&self, session: &SessionId) -> Result<()> {
        if *self.is_refusing.lock() { Err(Error::UnknownSession(session.clone())) } else { Ok(()) }
    }

    fn subscribe(&self, _: &SessionId, _: &Arc<Notify>) -> Option<impl Send + use<>> {
        (!self.cannot_subscribe).then(|| self.subscriptions.clone())
    }

    /// It looks at only a few, so that every wait must page.
    async fn read(
        &self,
        _: &SessionId,
        after: u64,
        types: &'static [&'static str],
        _: usize,
    ) -> Result<Selection> {
        let log = self.log.lock();
        let page = Vec::from_iter(log.iter().skip(after as usize).take(7).cloned());
        let through = after + page.len() as u64;
        let events = page.into_iter().filter(|event| types.contains(&&*event.kind.name())).collect();
        Ok(Selection { events, through, has_more: through < log.len() as u64 })
    }

    async fn own_inputs(&self) -> Result<Vec<OwnInput>> {
        Ok(self.inputs.clone())
    }
}

impl Deaf {
    fn add(&self, kind: u8, text: &str) {
        let completed = |more: Value| {
            let mut payload = json!({"messageIds": [], "output": text, "usage": Usage::default()});
            more.as_object().into_iter().flatten().for_each(|(name, value)| payload[name] = value.clone());
            ("turn.completed", payload)
        };
        let (name, payload) = match kind {
            0 => completed(json!({})),
            1 => completed(json!({"result": {"text": text}})),
            2 => (
                "turn.failed",
                json!({"messageIds": [], "code": "provider", "error": text, "retryable": true}),
            ),
            3 => completed(json!({"segmentLimit": "max_turns"})),
            4 => completed(json!({"maintenance": true})),
            5 => ("agent.message.completed", json!({"id": "m", "text": text})),
            _ => ("agent.diagnostic", json!({"text": text})),
        };
        let mut log = self.log.lock();
        let event = json!({"sessionId": "0", "sequence": log.len() + 1, "occurredAt": "2027-01-01T00:00:00Z", "type": name, "payload": payload});
        log.push(Arc::new(serde_json::from_value(event).unwrap()));
    }

    async fn wait(&self, request: Wait) -> Result<WaitResult> {
        Ok(wait(self, &request, Some(&SessionId::unchecked("own")), &CancellationToken::new()).await?.result)
    }
}

fn on_first() -> Wait {
    Wait::new().target("0", 0)
}

#[tokio::test(start_paused = true)]
async fn with_no_wake_at_all_an_event_is_found_within_a_second() {
    for cannot_subscribe in [false, true] {
        let source = Deaf { cannot_subscribe, ..Deaf::default() };
        let later = async {
            tokio::time::sleep(Duration::from_millis(2_500)).await;
            source.add(0, "done");
        };
        let result = tokio::join!(source.wait(on_first()), later).0.unwrap();
        assert_eq!(
            (result.waited_ms, result.timed_out, result.live_fanout),
            (3_000, false, !cannot_subscribe)
        );
        assert_eq!(result.changed[0].events[0].text.as_deref(), Some("done"));
        assert_eq!(Arc::strong_count(&source.subscriptions), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_fresh_waking_input_ends_the_wait_and_all_are_reported() {
    let input = |kind, is_fresh| OwnInput { kind, sequence: 1, is_fresh };
    let stale = vec![input(InputKind::ChildTerminalResult, false), input(InputKind::ChildProgress, true)];
    let result = Deaf { inputs: stale.clone(), ..Deaf::default() }.wait(on_first()).await.unwrap();
    assert_eq!(
        (
            result.timed_out,
            result.waited_ms,
            result.own_pending_updates,
            result.own_pending_immediate_updates
        ),
        (true, 45_000, 2, 1)
    );
    assert_eq!(json!(result.own_pending_update_kinds), json!(["child_progress", "child_terminal_result"]));
    assert_eq!(result.own_pending_deferred_update_kinds, [InputKind::ChildProgress]);
    let inputs = [stale, vec![input(InputKind::AgentMessage, true)]].concat();
    assert_eq!(
        Deaf { inputs, ..Deaf::default() }.wait(on_first()).await.map(|it| (it.timed_out, it.waited_ms)),
        Ok((false, 0))
    );
}

#[tokio::test(start_paused = true)]
async fn authority_is_checked_again_after_a_sleep_and_an_abort_reports_nothing() {
    let source = Deaf::default();
    let revoke = async {
        *source.is_refusing.lock() = true;
        source.add(0, "secret");
    };
    assert!(matches!(tokio::join!(biased; source.wait(on_first()), revoke).0, Err(Error::UnknownSession(_))));

    let (source, abort, request) = (Deaf::default(), CancellationToken::new(), on_first());
    let result = tokio::join!(biased; wait(&source, &request, None, &abort), async { abort.cancel() })
        .0
        .unwrap()
        .result;
    assert!(result.aborted && !result.timed_out && result.changed.is_empty());
    assert_eq!(Arc::strong_count(&source.subscriptions), 1);
}

#[tokio::test]
async fn a_bad_request_is_refused() {
    let many = (0..17).fold(Wait::new(), |wait, nth| wait.target(nth.to_string(), 0));
    for request in [
        Wait::new(),
        many,
        on_first().target("0", 5),
        on_first().max_wait_seconds(0),
        on_first().max_wait_seconds(51),
    ] {
        assert!(matches!(Deaf::default().wait(request).await, Err(Error::InvalidWait(_))));
    }
}

#[test]
fn a_summary_has_the_status_the_text_the_failure_and_the_result() {
    let source = Deaf::default();
    [(1, "a".into()), (2, "e".repeat(600)), (1, "r".repeat(5_000))]
        .iter()
        .for_each(|(kind, text): &(u8, String)| source.add(*kind, text));
    let [small, failed, large] = [0, 1, 2].map(|nth| json!(summarize(&source.log.lock()[nth], 2_000)));
    assert_eq!(
        [&small["status"], &small["text"], &small["failure"], &small["result"]],
        [&json!("completed"), &json!("a"), &Value::Null, &json!({"text": "a"})]
    );
    let error =
        format!("{}…[100 chars omitted; session_events has all of it]{}", "e".repeat(350), "e".repeat(150));
    assert_eq!(
        failed["failure"],
        json!({"error": error, "code": "provider", "retryable": true, "recovery": null})
    );
    assert!(failed["status"] == "failed" && failed["text"].is_null() && failed.get("result").is_none());
    assert!(large["result"].as_str().unwrap().starts_with(r#"{"text":"rrr"#));
}

fn text() -> impl Strategy<Value = String> {
    ("[a\"\n\u{1}é日🙂]{0,4}", prop_oneof![0..4_usize, 0..1_200_usize])
        .prop_map(|(piece, times)| piece.repeat(times))
}

proptest! {
    #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn clamping_keeps_whole_characters_from_both_ends_and_counts_the_rest(text in text(), chars in 0..300_usize) {
        let all = Vec::from_iter(text.chars());
        let expected = all.len().checked_sub(chars).filter(|omitted| *omitted > 0).map(|omitted| {
            let (head, tail) = (String::from_iter(&all[..chars * 7 / 10]), String::from_iter(&all[chars * 7 / 10 + omitted..]));
            format!("{head}…[{omitted} chars omitted; session_events has all of it]{tail}")
        });
        prop_assert_eq!(clamp(&text, chars), expected);
    }

    #[test]
    fn bytes_is_exact_and_within_the_bound(events in vec((0..6_u8, text()), 1..8), targets in 1..=16_usize, max_bytes in 0..40_000_usize) {
        let source = Deaf::default();
        events.iter().for_each(|(kind, text)| source.add(*kind, text));
        let found = |nth| Found { session_id: SessionId::unchecked(format!("{nth:0200}")), after_sequence: 0, events: source.log.lock().clone(), has_more: false };
        let result = bound(WaitResult::default(), &Vec::from_iter((0..targets).map(found)), max_bytes);
        prop_assert_eq!((result.bytes, result.max_bytes), (result.to_string().len(), max_bytes.max(8_192)));
        prop_assert!(result.bytes <= result.max_bytes);
        for target in &result.changed {
            prop_assert_eq!((target.latest_sequence, target.has_more), (target.events.len() as u64, target.events.len() < events.len()));
            prop_assert!(result.truncated || !target.has_more);
        }
    }

    #[test]
    fn following_the_cursor_gives_each_match_once(events in vec((0..8_u8, text()), 0..50), targets in 1..5_usize, is_for_completion: bool) {
        let source = Deaf::default();
        events.iter().for_each(|(kind, text)| source.add(*kind, text));
        let (wait_for, kinds) = if is_for_completion { (WaitFor::Completion, 0..3) } else { (WaitFor::Change, 0..6) };
        let expected = Vec::from_iter((1..).zip(&events).filter(|(_, (kind, _))| kinds.contains(kind)).map(|(sequence, _)| sequence));
        let (mut cursors, mut given) = (vec![0; targets], vec![Vec::new(); targets]);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        loop {
            let request = cursors.iter().enumerate().fold(Wait::new(), |wait, (nth, cursor)| wait.target(nth.to_string(), *cursor));
            let result = runtime.block_on(source.wait(request.wait_for(wait_for))).unwrap();
            for target in &result.changed {
                let nth: usize = target.session_id.as_str().parse().unwrap();
                cursors[nth] = target.latest_sequence;
                given[nth].extend(target.events.iter().map(|event| event.sequence));
                prop_assert_eq!(target.has_more, given[nth].len() < expected.len());
            }
            if result.timed_out {
                break;
            }
        }
        prop_assert_eq!(given, vec![expected; targets]);
    }
}
