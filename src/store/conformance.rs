//! What every store must do.

use std::{ops::Bound, sync::Arc};

use serde_json::json;
use uuid::Uuid;

use super::{Due, Moment, RequestQuery, Seek, SessionQuery, Store};
use crate::protocol::{
    Approval, CallId, Content, Cursor, Day, Event, EventKind, GroupBy, Image, MessageId, MessageState, Mode,
    Overrides, RequestId, RequestOutcome, SessionId, SessionInfo, Spend, Status, StoreError, Timestamp,
    TurnId, Unmasked, Usage,
    content::{Object, Snapshot},
    family::{Dispatch, Recipient},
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
            a_dispatch_enters_an_inbox_once_and_leaves_with_its_readers_commit,
            erasing_leaves_only_the_sequence,
            an_object_lasts_while_a_session_holds_it_or_one_that_links_to_it,
            idle_sessions_are_found_by_age,
            sessions_are_listed_by_status_label_and_prefix,
            the_cursor_over_all_sessions_never_goes_back,
            the_ledger_is_summed_by_group_and_outlives_an_erasure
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

pub(crate) fn commit(session: &str, revision: u64, texts: &[&str]) -> Commit {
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
        status_reason: Some("why".into()),
        queued: 3,
        updated_at: Timestamp::from_unix_millis(5),
        cost_usd: Some(0.1),
        budget_usd: None,
        labels: [("k".into(), "v".into())].into(),
        parent: None,
        ancestors: Vec::new(),
        unfinished_children: 2,
        descendants_cost_usd: Some(0.2),
        goal: None,
    };
    Commit {
        session: SessionRecord {
            info,
            revision,
            erased_through: 0,
            holdings: Default::default(),
            place: Some("p".into()),
            wake_at: None,
            state: "{}".into(),
        },
        facts: Facts { events, ..Facts::default() },
    }
}

pub(crate) async fn put(store: &dyn Store, commit: Commit) {
    assert_eq!(store.commit(vec![Arc::new(commit)]).await, Ok(vec![Ok(())]));
}

pub(super) async fn what_is_committed_reads_back_unchanged(store: &dyn Store) {
    let session = "'; DROP TABLE events; -- 🙂";
    let written = commit(session, 1, &["nul \0 and é", ""]);
    put(store, written.clone()).await;
    assert_eq!(store.load(&id(session)).await.unwrap().unwrap().record, written.session);
    assert_eq!(store.info(&id(session)).await, Ok(Some(written.session.info)));
    let read = store.events(&id(session), Seek::After(0), 9).await.unwrap().events;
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
        assert_eq!(store.events(&id(session), Seek::After(0), 9).await.unwrap().events.len(), count);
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
    assert_eq!(page(Seek::After(1), 2).await, [2, 3]);
    assert_eq!(page(Seek::After(2), usize::MAX).await, [3, 4]);
    assert_eq!(page(Seek::Before(4), 2).await, [3, 2]);
    assert!(page(Seek::After(u64::MAX), 2).await.is_empty());
}

pub(super) async fn the_queue_comes_back_in_order_of_rank(store: &dyn Store) {
    let message = |id: &str, rank| MessageRecord {
        id: MessageId::unchecked(id),
        accepted: id.as_bytes()[0].into(),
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
    let listed = async |state, after| {
        String::from_iter(
            store.messages(&id("s"), state, after, 9).await.unwrap().iter().map(|it| it.id.as_str()),
        )
    };
    assert_eq!([listed(None, 0).await, listed(None, b'a'.into()).await], ["abc", "bc"]);
    assert_eq!(
        [listed(Some(MessageState::Queued), 0).await, listed(Some(MessageState::Failed), 0).await],
        ["ab", "c"]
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
    let all = RequestQuery { limit: 9, ..RequestQuery::default() };
    let pending = async |query| store.pending_requests(query).await.unwrap();
    assert_eq!(
        pending(RequestQuery { session: Some("s".into()), ..all.clone() }).await,
        [z.clone(), a.clone()]
    );
    assert_eq!(pending(RequestQuery { after: Some("settled".into()), ..all.clone() }).await, [a]);
    assert_eq!(pending(RequestQuery { limit: 1, ..all.clone() }).await, [z]);
    assert_eq!(pending(RequestQuery { session: Some("other".into()), ..all.clone() }).await, []);
    assert_eq!(pending(RequestQuery { wants_questions: true, ..all }).await, []);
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
        Ok(Due { sessions: vec![id("before"), id("now")], addressed: vec![], next: Some(at(7)) })
    );
    let all = ["before", "now", "next", "last", "start"].map(id).into();
    assert_eq!(store.due(at(9), true).await, Ok(Due { sessions: all, addressed: vec![], next: None }));
}

pub(super) async fn erasing_leaves_only_the_sequence(store: &dyn Store) {
    let overrides = Overrides::new().model("m").env("K", "v");
    for session in ["s", "other"] {
        let mut written = commit(session, 1, &["x", "y"]);
        written.facts.overrides = Some(Arc::new(overrides.clone()));
        put(store, written).await;
    }
    put(store, erasure("s", 2, 2)).await;

    let page = store.events(&id("s"), Seek::After(0), 9).await.unwrap();
    assert_eq!((page.events, page.erased_through, page.last_sequence), (vec![], 2, 2));
    assert_eq!(
        (store.info(&id("s")).await, store.load(&id("s")).await.unwrap().unwrap().overrides),
        (Ok(None), Overrides::new())
    );
    assert_eq!(store.load(&id("other")).await.unwrap().unwrap().overrides, overrides);
    assert_eq!(store.events(&id("other"), Seek::After(0), 9).await.unwrap().events.len(), 2);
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

fn erasure(session: &str, revision: u64, sequence: u64) -> Commit {
    let mut erasure = commit(session, revision, &[]);
    erasure.facts.erases = true;
    let SessionRecord { info, erased_through, .. } = &mut erasure.session;
    (info.agent, info.labels) = Default::default();
    (info.last_sequence, *erased_through) = (sequence, sequence);
    erasure
}

pub(super) async fn sessions_are_listed_by_status_label_and_prefix(store: &dyn Store) {
    let labels = |pairs: &[(&str, &str)]| {
        pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
    };
    for (session, revision, status, pairs) in [
        ("b%", 1, Status::Idle, &[("k", "old")][..]),
        ("b%", 2, Status::Paused, &[("k", "v"), ("nul\0", "\0")]),
        ("b\u{10ffff}", 1, Status::Idle, &[("k", "v")]),
        ("b", 1, Status::Running, &[]),
        ("a", 1, Status::Paused, &[]),
        ("c", 1, Status::Idle, &[]),
        ("erased", 1, Status::Idle, &[("k", "v")]),
    ] {
        let mut written = commit(session, revision, &[]);
        (written.session.info.status, written.session.info.labels) = (status, labels(pairs));
        put(store, written).await;
    }
    put(store, erasure("erased", 2, 0)).await;
    let all = || SessionQuery { limit: 9, ..SessionQuery::default() };
    for (query, expected) in [
        (all(), "a b b% b\u{10ffff} c"),
        (SessionQuery { after: "b".into(), limit: 2, ..all() }, "b% b\u{10ffff}"),
        (SessionQuery { prefix: "b".into(), ..all() }, "b b% b\u{10ffff}"),
        (SessionQuery { prefix: "b%".into(), ..all() }, "b%"),
        (SessionQuery { status: Some(Status::Paused), ..all() }, "a b%"),
        (SessionQuery { labels: labels(&[("k", "v")]), ..all() }, "b% b\u{10ffff}"),
        (SessionQuery { labels: labels(&[("k", "v"), ("nul\0", "\0")]), ..all() }, "b%"),
        (SessionQuery { labels: labels(&[("k", "v")]), status: Some(Status::Idle), ..all() }, "b\u{10ffff}"),
        (SessionQuery { labels: labels(&[("k", "old")]), ..all() }, ""),
    ] {
        let listed = store.sessions(query.clone()).await.unwrap();
        assert_eq!(Vec::from_iter(listed.iter().map(|it| it.id.as_str())).join(" "), expected, "{query:?}");
    }
}

pub(super) async fn the_cursor_over_all_sessions_never_goes_back(store: &dyn Store) {
    put(store, commit("kept", 1, &["x"])).await;
    put(store, commit("erased", 1, &["x", "y"])).await;
    let page = async |after, types: &[&str], limit| {
        let page =
            store.history(after, types.iter().map(|it| it.to_string()).collect(), limit).await.unwrap();
        let sessions = Vec::from_iter(page.entries.iter().map(|it| it.event.session_id.as_str())).join(" ");
        (sessions, page.has_more, page.cursor)
    };
    let (first, has_more, cursor) = page(Cursor::START, &["message.accepted"], 2).await;
    assert_eq!((&*first, has_more), ("kept erased", true));
    let (rest, has_more, end) = page(cursor, &[], 9).await;
    assert_eq!((&*rest, has_more), ("erased", false));
    assert_eq!(page(Cursor::START, &["message"], 9).await, (String::new(), false, end));
    assert_eq!(page(Cursor(u64::MAX), &[], 9).await.2, end);

    put(store, erasure("erased", 2, 2)).await;
    put(store, commit("new", 1, &["x"])).await;
    put(store, erasure("new", 2, 1)).await;
    let end = page(end, &[], 9).await.2;
    put(store, commit("newer", 1, &["x"])).await;
    assert_eq!([page(end, &[], 9).await.0, page(Cursor::START, &[], 9).await.0], ["newer", "kept newer"]);
}

pub(super) async fn the_ledger_is_summed_by_group_and_outlives_an_erasure(store: &dyn Store) {
    let day = |text: &str| text.parse::<Day>().unwrap();
    for (session, revision, days, cost_usd) in [
        ("a", 1, 0, None),
        ("a", 2, 0, Some(1.0)),
        ("a", 3, 0, None),
        ("b", 1, 1, Some(2.0)),
        ("c", 1, 2, None),
    ] {
        let mut written = commit(session, revision, &[]);
        written.session.info.updated_at = Timestamp::from_unix_millis(days * 86_400_000);
        written.facts.spend = Some(Spend { usage: Usage { output_tokens: 1, ..Usage::default() }, cost_usd });
        put(store, written).await;
    }
    put(store, erasure("b", 2, 0)).await;
    let groups = async |days, by| {
        let report = store.spend(days, by).await.unwrap();
        json!(Vec::from_iter(report.groups.iter().map(|it| (
            &it.key,
            it.spend.usage.output_tokens,
            it.spend.cost_usd
        ))))
    };
    let ever = (Bound::Unbounded, Bound::Unbounded);
    assert_eq!(groups(ever, GroupBy::Agent).await, json!([["a", 5, 3.0]]));
    assert_eq!(groups(ever, GroupBy::Session).await, json!([["b", 1, 2.0], ["a", 3, 1.0], ["c", 1, null]]));
    assert_eq!(groups(ever, GroupBy::Label("k".into())).await, json!([[null, 1, 2.0], ["v", 4, 1.0]]));
    let days = (Bound::Included(day("1970-01-02")), Bound::Excluded(day("1970-01-03")));
    assert_eq!(groups(days, GroupBy::Day).await, json!([["1970-01-02", 1, 2.0]]));
}

pub(super) async fn a_dispatch_enters_an_inbox_once_and_leaves_with_its_readers_commit(store: &dyn Store) {
    let mut child = commit("child", 1, &[]);
    (child.session.info.parent, child.session.info.ancestors) = (Some(id("p")), vec![id("root"), id("p")]);
    put(store, child.clone()).await;
    for (parent, root) in [(Some("p".into()), None), (None, Some("root".into()))] {
        let query = SessionQuery {
            parent,
            root,
            limit: 9,
            labels: child.session.info.labels.clone(),
            ..SessionQuery::default()
        };
        assert_eq!(store.sessions(query).await, Ok(vec![child.session.info.clone()]));
    }

    let mut parent = commit("p", 1, &[]);
    parent.facts.dispatches =
        vec![(Recipient::One(id("child")), Dispatch::Cancel(1)), (Recipient::AllChildren, Dispatch::Erase)];
    put(store, parent.clone()).await;
    put(store, parent).await;
    assert_eq!(store.due(Timestamp::default(), false).await.unwrap().addressed, [id("child")]);
    let inbox = store.inbox(&id("child"), 0, 9).await.unwrap();
    assert!(matches!(inbox[..], [(_, Dispatch::Cancel(1)), (_, Dispatch::Erase)]), "{inbox:?}");
    (child.session.revision, child.facts.inbox_read) = (2, Some(inbox[0].0));
    put(store, child).await;
    assert_eq!(store.inbox(&id("child"), 0, 9).await.unwrap(), inbox[1..]);
}

pub(super) async fn an_object_lasts_while_a_session_holds_it_or_one_that_links_to_it(store: &dyn Store) {
    let object = |links: &[&Arc<Object>], body: &str| {
        Arc::new(Object::new(links.iter().map(|it| it.hash).collect(), body.into()))
    };
    let (leaf, own) = (object(&[], "leaf"), object(&[], "own"));
    let dir = object(&[&leaf, &leaf], "dir");
    let top = object(&[&dir, &own], "top");
    let (mut first, mut second) = (commit("a", 2, &["a"]), commit("b", 1, &[]));
    assert_eq!(store.stage(&id("a"), 0, vec![leaf.clone()]).await, Ok(false));
    put(store, commit("a", 1, &[])).await;
    assert_eq!(store.stage(&id("a"), 0, vec![leaf.clone()]).await, Ok(true));
    let snapshots = vec![(1, Snapshot { user: Some(top.hash), ..Snapshot::default() })];
    (first.facts.objects, first.facts.snapshots) =
        (vec![leaf.clone(), dir.clone(), own.clone(), top.clone()], snapshots.clone());
    second.facts.shared = vec![dir.hash];
    put(store, first).await;
    put(store, second).await;
    assert_eq!(store.snapshots(&id("a"), Moment::Turn(TurnId::unchecked("t"))).await, Ok(snapshots));

    for (mut erasure, left) in [(commit("a", 3, &[]), 2), (commit("b", 2, &[]), 0)] {
        erasure.facts.erases = true;
        put(store, erasure).await;
        while store.sweep().await.unwrap() {}
        for (nth, object) in [&leaf, &dir, &own, &top].into_iter().enumerate() {
            assert_eq!(store.object(object.hash).await.unwrap().as_ref(), (nth < left).then_some(&**object));
        }
        assert_eq!(store.faults().await, Ok(Vec::new()));
    }
}
