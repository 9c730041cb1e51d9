//! What every store must do.

use std::sync::Arc;

use serde_json::json;
use uuid::Uuid;

use super::{Cursor, Due, Store};
use crate::protocol::{
    Approval, CallId, Content, Event, EventKind, Image, MessageId, MessageState, Mode, Overrides, RequestId,
    RequestOutcome, SessionId, SessionInfo, Status, StoreError, Timestamp, TurnId, Unmasked,
    record::{Commit, Facts, MessageRecord, SessionRecord},
};

/// Runs each check on a store of its own. `$open` gives one, and whatever must live as long.
macro_rules! conformance {
    ($open:expr) => {
        conformance!(
            $open,
            what_is_committed_reads_back_unchanged,
            a_commit_may_be_repeated_but_not_skipped_and_fails_alone,
            a_load_sees_a_commit_that_nobody_waited_for,
            pages_go_both_ways_and_are_bounded_in_bytes,
            the_queue_comes_back_in_order_of_rank,
            approvals_are_pending_until_they_are_settled,
            sessions_are_due_from_their_time,
            erasing_leaves_only_the_sequence,
            idle_sessions_are_found_by_age
        );
    };
    ($open:expr, $($check:ident),+) => {$(
        #[tokio::test]
        async fn $check() {
            let (store, _kept) = $open;
            $crate::store::conformance::$check(&store).await;
        }
    )+};
}
pub(super) use conformance;

fn id(session: &str) -> SessionId {
    session.parse().unwrap()
}

pub(super) fn commit(session: &str, revision: u64, texts: &[&str]) -> Commit {
    let event = |(sequence, text): (u64, &&str)| {
        let images = vec![Image::new("image/png", [0, 255])];
        let content = Content {
            text: text.to_string(),
            images,
            unmasked: Some(Unmasked(format!("{text}!"))),
            metadata: json!({"n": [u64::MAX, -1, 0.1 + 0.2, 1e-7 / 3.0]}),
        };
        Arc::new(Event {
            id: Some(Uuid::from_u128(rand::random())),
            session_id: id(session),
            sequence: Some(sequence),
            occurred_at: Timestamp::now(),
            turn_id: Some(TurnId::unchecked("t")),
            turn_generation: Some(2),
            kind: EventKind::MessageAccepted {
                message_id: MessageId::unchecked("m"),
                mode: Mode::Steer,
                strict: true,
                content,
            },
        })
    };
    let events = Vec::from_iter((1..).zip(texts).map(event));
    let info = SessionInfo {
        id: id(session),
        agent: "a".into(),
        status: Status::Running,
        last_sequence: events.len() as u64,
        pause_reason: Some("why".into()),
        updated_at: Timestamp::from_unix_millis(5),
        cost_usd: Some(0.1),
        budget_usd: None,
        labels: [("k".into(), "v".into())].into(),
    };
    Commit {
        session: SessionRecord {
            info,
            revision,
            erased_through: 0,
            place: Some("p".into()),
            wake_at: None,
            state: "{}".into(),
        },
        facts: Facts { events, ..Facts::default() },
    }
}

pub(super) async fn put(store: &dyn Store, commit: Commit) {
    assert_eq!(store.commit(vec![Arc::new(commit)]).await, Ok(vec![Ok(())]));
}

pub(super) async fn what_is_committed_reads_back_unchanged(store: &dyn Store) {
    let session = "'; DROP TABLE events; -- 🙂";
    let written = commit(session, 1, &["nul \0 and é", ""]);
    put(store, written.clone()).await;
    assert_eq!(store.load(&id(session)).await.unwrap().unwrap().record, written.session);
    assert_eq!(store.info(&id(session)).await, Ok(Some(written.session.info)));
    let read = store.events(&id(session), Cursor::After(0), 9).await.unwrap().events;
    assert_eq!(Vec::from_iter(read.into_iter().map(Arc::new)), written.facts.events);
    assert_eq!((store.load(&id("other")).await, store.info(&id("other")).await), (Ok(None), Ok(None)));
}

pub(super) async fn a_commit_may_be_repeated_but_not_skipped_and_fails_alone(store: &dyn Store) {
    let group = [
        commit("a", 1, &["x"]),
        commit("a", 1, &["x"]),
        commit("a", 3, &[]),
        commit("b", 2, &["x"]),
        commit("c", 1, &["x"]),
    ];
    let conflict = |session| Err(StoreError::Conflict(id(session)));
    assert_eq!(
        store.commit(group.map(Arc::new).into()).await,
        Ok(vec![Ok(()), Ok(()), conflict("a"), conflict("b"), Ok(())])
    );
    for (session, count) in [("a", 1), ("b", 0), ("c", 1)] {
        assert_eq!(store.events(&id(session), Cursor::After(0), 9).await.unwrap().events.len(), count);
    }
}

pub(super) async fn a_load_sees_a_commit_that_nobody_waited_for(store: &dyn Store) {
    drop(store.commit(vec![Arc::new(commit("a", 1, &["x"]))]));
    assert_eq!(store.load(&id("a")).await.unwrap().unwrap().record.revision, 1);
}

pub(super) async fn pages_go_both_ways_and_are_bounded_in_bytes(store: &dyn Store) {
    put(store, commit("a", 1, &["1", "2", "3", &"4".repeat(super::MAX_PAGE_BYTES), "5"])).await;
    let page = async |from, limit| {
        Vec::from_iter(
            store.events(&id("a"), from, limit).await.unwrap().events.iter().flat_map(|it| it.sequence),
        )
    };
    assert_eq!(page(Cursor::After(1), 2).await, [2, 3]);
    assert_eq!(page(Cursor::After(2), usize::MAX).await, [3, 4]);
    assert_eq!(page(Cursor::Before(4), 2).await, [3, 2]);
    assert!(page(Cursor::After(u64::MAX), 2).await.is_empty());
}

pub(super) async fn the_queue_comes_back_in_order_of_rank(store: &dyn Store) {
    let message = |id: &str, rank| MessageRecord {
        id: MessageId::unchecked(id),
        accepted: 1,
        state: MessageState::Queued,
        rank,
        turn_id: None,
        settled: None,
    };
    let done = MessageRecord {
        state: MessageState::Failed,
        settled: Some(2),
        turn_id: Some(TurnId::unchecked("t")),
        ..message("c", None)
    };
    let mut written = commit("s", 1, &[]);
    written.facts.messages =
        vec![message("a", Some(1)), message("b", Some(-1)), message("c", Some(0)), done.clone()];
    put(store, written).await;
    assert_eq!(
        store.load(&id("s")).await.unwrap().unwrap().queue,
        [message("b", Some(-1)), message("a", Some(1))]
    );
    assert_eq!(store.message(&id("other"), &done.id).await, Ok(None));
    assert_eq!(store.message(&id("s"), &done.id).await, Ok(Some(done)));
}

pub(super) async fn approvals_are_pending_until_they_are_settled(store: &dyn Store) {
    let [z, settled, a] = ["z", "settled", "a"].map(|name| Approval {
        id: RequestId::unchecked(name),
        session_id: id("s"),
        call_id: CallId::unchecked("c"),
        name: "tool".into(),
        input: json!({}),
        expires_at: Timestamp::now(),
    });
    let mut written = commit("s", 1, &[]);
    written.facts.requests_opened = vec![z.clone(), settled.clone(), a.clone()];
    written.facts.requests_settled = vec![(settled.id.clone(), RequestOutcome::Denied)];
    put(store, written).await;
    assert_eq!(store.pending_requests().await, Ok(vec![z, a]));
    assert_eq!(store.request(&settled.id).await.unwrap().unwrap().outcome, Some(RequestOutcome::Denied));
}

pub(super) async fn sessions_are_due_from_their_time(store: &dyn Store) {
    let at = Timestamp::from_unix_millis;
    for (session, wake_at) in [
        ("never", None),
        ("now", Some(5)),
        ("before", Some(0)),
        ("last", Some(9)),
        ("next", Some(7)),
        ("start", Some(i64::MAX)),
    ] {
        let mut written = commit(session, 1, &[]);
        written.session.wake_at = wake_at.map(at);
        put(store, written).await;
    }
    assert_eq!(
        store.due(at(5), false).await,
        Ok(Due { sessions: vec![id("before"), id("now")], next: Some(at(7)) })
    );
    let all = ["before", "now", "next", "last", "start"].map(id).into();
    assert_eq!(store.due(at(9), true).await, Ok(Due { sessions: all, next: None }));
}

pub(super) async fn erasing_leaves_only_the_sequence(store: &dyn Store) {
    let overrides = Overrides::new().model("m").env("K", "v");
    for session in ["s", "other"] {
        let mut written = commit(session, 1, &["x", "y"]);
        written.facts.overrides = Some(Arc::new(overrides.clone()));
        put(store, written).await;
    }
    let mut erasure = commit("s", 2, &[]);
    erasure.facts.erases = true;
    (erasure.session.info.agent, erasure.session.info.last_sequence, erasure.session.erased_through) =
        (String::new(), 2, 2);
    put(store, erasure).await;

    let page = store.events(&id("s"), Cursor::After(0), 9).await.unwrap();
    assert_eq!((page.events, page.erased_through, page.last_sequence), (vec![], 2, 2));
    assert_eq!(
        (store.info(&id("s")).await, store.load(&id("s")).await.unwrap().unwrap().overrides),
        (Ok(None), Overrides::new())
    );
    assert_eq!(store.load(&id("other")).await.unwrap().unwrap().overrides, overrides);
    assert_eq!(store.events(&id("other"), Cursor::After(0), 9).await.unwrap().events.len(), 2);
}

pub(super) async fn idle_sessions_are_found_by_age(store: &dyn Store) {
    let at = Timestamp::from_unix_millis;
    for (session, status, time) in [
        ("b", Status::Idle, 5),
        ("a", Status::Paused, 1),
        ("new", Status::Idle, 6),
        ("kept", Status::RequiresAction, 1),
    ] {
        let mut written = commit(session, 1, &[]);
        (written.session.info.status, written.session.info.updated_at) = (status, at(time));
        put(store, written).await;
    }
    assert_eq!(store.idle_since(at(5), None, 1).await, Ok(vec![id("a")]));
    assert_eq!(store.idle_since(at(5), Some(id("a")), 9).await, Ok(vec![id("b")]));
}
