//! A child's notice, with a crash after each commit on its way.

use steerage::{
    Role,
    testing::{Fault, inject},
};

use crate::{
    child,
    common::{family::*, *},
    input_kinds, lead, nth,
};

const WORK: &str = "[[once tool gate {}]][[say the answer]]";

async fn assert_is_delivered_once(session: &steerage::Session) {
    assert!(nth(session, 2, "turn.completed").await["output"].as_str().unwrap().contains("the answer"));
    ask(session, "[[say anything else would have come by now]]").await;
    assert_eq!(input_kinds(session).await, ["child_terminal_result"]);
    checked_log(session).await;
}

#[tokio::test]
async fn a_crash_at_every_commit_between_a_childs_outcome_and_its_parents_turn_delivers_the_notice_once() {
    for commits in 0.. {
        let (place, (mut gate, tool)) = (Place::new(), Gate::new());
        let agent = lead().tool(tool);
        let (runtime, session) = place.start(agent.clone()).await;
        ask(&session, &create("a", WORK)).await;
        let open = gate.reached().await;

        // The store takes that many more commits, and then none.
        let db = rusqlite::Connection::open(place.path("data/steerage.db")).unwrap();
        let count = |sql: &str| db.query_row(sql, [], |row| row.get::<_, u32>(0)).unwrap();
        let stored = "SELECT sum(revision) FROM sessions";
        let last = count(stored) + commits;
        db.execute_batch(&format!("CREATE TRIGGER crash BEFORE UPDATE ON sessions WHEN ({stored}) >= {last} BEGIN SELECT raise(FAIL, 'crash'); END")).unwrap();
        open.send(()).unwrap();
        let is_done =
            || count("SELECT count(*) FROM events WHERE kind LIKE '%turn.completed%finalAnswer%'") > 0;
        eventually(|| {
            count(stored) >= last
                || is_done()
                || !runtime.is_awake(session.id())
                || !runtime.is_awake(child(&runtime, "a").id())
        })
        .await;
        drop((runtime, session));
        let was_done = is_done();
        db.execute_batch("DROP TRIGGER crash").unwrap();
        drop(db);

        assert_is_delivered_once(&place.start(agent).await.1).await;
        if was_done {
            return assert!(commits >= 4, "{commits}");
        }
    }
}

#[tokio::test]
async fn the_death_of_any_actor_as_a_child_finishes_delivers_the_notice_once() {
    for (role, owner) in [
        (Role::Journal, ""),
        (Role::Pool, ""),
        (Role::Runtime, ""),
        (Role::Session, "s"),
        (Role::Session, &child_id("s", "a")),
    ] {
        let (place, (mut gate, tool)) = (Place::new(), Gate::new());
        let (runtime, session) = place.start(lead().tool(tool)).await;
        ask(&session, &create("a", WORK)).await;
        gate.pass().await;
        crate::first(&child(&runtime, "a"), "tool.call.finished").await;
        inject(&runtime, role, runtime.session(owner).ok().as_ref(), Fault::Kill);
        assert_is_delivered_once(&session).await;
    }
}
