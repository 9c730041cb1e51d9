//! Rewinds, forks and diffs.

use serde_json::json;
use steerage::{Agent, Error, FileKind, testing::Script};

use crate::{common::*, names, on_disk, text, turn};

fn agents() -> [Agent; 3] {
    [Agent::claude(), Agent::codex(), Agent::acp(["x"])].map(|agent| agent.played_by(Script::new()))
}

#[tokio::test]
async fn a_rewind_takes_back_the_conversation_and_the_files_also_after_a_reseed() {
    for (agent, reseeds) in agents().into_iter().zip([0, 0, 1]) {
        let place = Place::new();
        let (_runtime, session) = place.start(agent).await;
        turn(&session, "KEPT [[write a one]]").await;
        let bad = turn(&session, "UNDONE [[write a two]][[write b new]][[write scratch/c x]]").await;
        turn(&session, "UNDONE too").await;
        session.files().write("user/late", "by the host").await.unwrap();
        assert_eq!(session.rewind(&bad).await.unwrap().unstored, ["user/scratch"]);
        assert_eq!(names(&session, "user").await, ["a"]);
        for reseeds in [reseeds, reseeds + 1] {
            let recalled = ask(&session, "[[recall]]").await;
            assert!(recalled.contains("KEPT") && !recalled.contains("UNDONE"), "{recalled}");
            assert_eq!(payloads(&session, "session.reseeded").await.len(), reseeds);
            session.reseed().await.unwrap();
        }
        assert_eq!(on_disk(&place, "cat a; ls"), "onea\nscratch\n");
        let rewound = checked_log(&session)
            .await
            .into_iter()
            .find(|event| type_of(event) == "session.rewound")
            .unwrap();
        assert_eq!(
            session.files().at(rewound.sequence.unwrap()).read("user/late").await.unwrap(),
            b"by the host"
        );
    }
}

#[tokio::test]
async fn a_rewind_to_the_start_keeps_what_setup_made() {
    let place = Place::new();
    let (_runtime, session) = place.start(fake().setup(["sh", "-c", "echo cloned > repo"])).await;
    let first = turn(&session, "UNDONE [[write a one]]").await;
    assert_eq!(session.diff(&first).await.unwrap().files.len(), 1);
    session.rewind(first).await.unwrap();
    assert_eq!(ask(&session, "[[recall]]").await, r#"["[[recall]]"]"#);
    assert_eq!(on_disk(&place, "ls"), "repo\n");
}

#[tokio::test]
async fn a_rewind_is_refused_while_there_is_work() {
    let place = Place::new();
    let (_runtime, session) = place.start(fake()).await;
    let first = turn(&session, "hi").await;
    assert!(matches!(session.rewind("other").await, Err(Error::UnknownTurn(_))));
    session.pause().await.unwrap();
    send(&session, "[[hang]]").await;
    assert_eq!(session.rewind(&first).await, Err(Error::Busy));
    assert_eq!(session.fork("copy", None).await.err(), Some(Error::Busy));
    session.resume().await.unwrap();
    assert_eq!(session.rewind(&first).await, Err(Error::Busy));
    assert!(matches!(session.fork("s", Some(&first)).await, Err(Error::SessionExists(_))));
    session.fork("copy", Some(&first)).await.unwrap();
}

#[tokio::test]
async fn a_fork_and_its_source_change_independently() {
    for agent in agents() {
        let place = Place::new();
        let (_runtime, session) = place.start(agent).await;
        turn(&session, "SHARED [[write a one]]").await;
        session.rewind(turn(&session, "UNDONE").await).await.unwrap();
        let second = turn(&session, "SOURCE [[write a two]]").await;
        let fork = session.fork("fork", Some(&second)).await.unwrap();
        assert_eq!(text(&fork, "user/a").await, "one");
        turn(&fork, "FORK [[write a three]]").await;
        assert_eq!([text(&session, "user/a").await, text(&fork, "user/a").await], ["two", "three"]);
        assert!(!ask(&session, "[[recall]]").await.contains("FORK"));
        session.erase().await.unwrap();
        for _ in 0..2 {
            let recalled = ask(&fork, "[[recall]]").await;
            assert_eq!(
                ["SHARED", "FORK", "SOURCE", "UNDONE"].map(|word| recalled.contains(word)),
                [true, true, false, false],
                "{recalled}"
            );
            fork.reseed().await.unwrap();
        }
        checked_log(&fork).await;
    }
}

#[tokio::test]
async fn a_diff_shows_what_one_turn_changed() {
    let place = Place::new();
    let (_runtime, session) = place.start(fake()).await;
    session.files().write("user/blob", [0, 255]).await.unwrap();
    turn(&session, "[[write a one\ntwo\n]]").await;
    on_disk(&place, "rm blob");
    let second = turn(&session, "[[write a one\nthree\n]][[write .git/HEAD x]]").await;
    let third = turn(&session, "nothing").await;
    let patch = "--- a/user/a\n+++ b/user/a\n@@ -1,2 +1,2 @@\n one\n-two\n+three\n";
    assert_eq!(
        json!(session.diff(second).await.unwrap().files),
        json!([
            {"path": "user/a", "before": FileKind::File, "after": "file", "patch": patch},
            {"path": "user/blob", "before": "file", "after": null, "patch": null},
        ])
    );
    assert_eq!(session.diff(third).await.unwrap().files, []);
}

#[tokio::test]
async fn nothing_that_a_rewound_turn_left_unstored_comes_into_the_store() {
    let leftovers = [
        "echo secret > .gitignore; mkdir new; echo BAD | tee secret > new/secret",
        "echo BAD > a; touch 1 2 3 4 5 6",
        "yes BAD | head -n 99 > a",
    ];
    for script in leftovers {
        let place = Place::new();
        let (_runtime, session) = place.start(fake().max_files(5).max_file_size(99)).await;
        turn(&session, "[[write a good]]").await;
        on_disk(&place, script);
        session.rewind(turn(&session, "bad").await).await.unwrap();
        assert!(!ask(&session, "[[recall]]").await.contains(NOTE), "{script}");
        assert_eq!(
            (names(&session, "user").await, text(&session, "user/a").await),
            (vec!["a".into()], "good".into())
        );
        assert_eq!(on_disk(&place, "cat a; ls -A; grep -rq BAD scratch"), "gooda\nscratch\n");
    }
}

#[tokio::test]
async fn what_a_rewound_turn_left_running_writes_nothing_afterwards() {
    let place = Place::new();
    let writer = r#"(trap '' TERM; while :; do test -e go && echo x >> log; sleep 0.005; done) >/dev/null & exec "$0" fake "$@""#;
    let (_runtime, session) = place.start(Agent::fake_command(["sh", "-c", writer, process::BINARY])).await;
    let first = turn(&session, "[[write go now]]").await;
    eventually(|| crate::disk(&place).join("user/log").exists()).await;
    session.rewind(first).await.unwrap();
    turn(&session, "hi").await;
    assert_eq!((names(&session, "user").await.len(), on_disk(&place, "ls")), (0, String::new()));
}
