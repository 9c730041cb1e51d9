//! What is kept, what is reported, and what is left out.

use serde_json::json;

use crate::{common::*, disk, names, on_disk, sync, text};

#[tokio::test]
async fn odd_names_and_changes_of_kind_are_kept() {
    let place = Place::new();
    let (runtime, session) = place.start(fake().idle_timeout(millis(0))).await;
    ask(&session, "[[write file a]][[write dir/in b]]").await;
    on_disk(
        &place,
        r#"rm -r file dir; mkdir file; echo c > file/in; echo d > dir; echo e > "$(printf 'a\nb\377')"; mkdir ro; touch ro/f"#,
    );
    assert_eq!(sync(&session).await["deleted"], json!(["user/dir/in", "user/file"]));
    asleep(&runtime, &session).await;
    std::fs::remove_dir_all(disk(&place)).unwrap();
    ask(&session, "hi").await;
    assert_eq!(on_disk(&place, r#"cat file/in dir "$(printf 'a\nb\377')""#), "c\nd\ne\n");
}

#[tokio::test]
async fn what_cannot_be_stored_is_reported_once_and_keeps_its_stored_version() {
    let place = Place::new();
    let (_runtime, session) = place.start(fake().max_file_size(10)).await;
    ask(&session, "[[write grows small]][[write fifo plain]]").await;
    on_disk(
        &place,
        "echo far too large > grows; rm fifo; mkfifo fifo; mkdir -p $(yes d/ | head -n 70 | tr -d '\\n')",
    );
    let report = sync(&session).await;
    let reasons = report["skipped"].to_string();
    assert!(
        ["max_file_size", "neither a file", "64 levels"].iter().all(|it| reasons.contains(it))
            && report["deleted"] == json!([]),
        "{report}"
    );
    assert_eq!([text(&session, "user/grows").await, text(&session, "user/fifo").await], ["small", "plain"]);
    assert!(ask(&session, "[[recall]]").await.contains("could not be stored"));
    assert_eq!(payloads(&session, "workspace.synced").await.len(), 2);

    session.files().write("user/grows", "host's").await.unwrap();
    ask(&session, "hi").await;
    assert_eq!(on_disk(&place, "cat grows grows.conflict-1"), "host'sfar too large\n");
}

#[tokio::test]
async fn a_workspace_past_a_limit_keeps_its_stored_version_until_it_is_within_it() {
    for (agent, grow) in
        [(fake().max_files(3), "touch 1 2 3 4"), (fake().max_workspace_size(99), "seq 99 > 1")]
    {
        let place = Place::new();
        let (_runtime, session) = place.start(agent).await;
        ask(&session, "[[write old a]]").await;
        on_disk(&place, &format!("rm old; {grow}"));
        assert!(
            sync(&session).await["skipped"][0]["reason"]
                .to_string()
                .contains("max_files, max_workspace_size")
        );
        assert_eq!(names(&session, "user").await, ["old"]);
        on_disk(&place, "rm *; touch new");
        sync(&session).await;
        assert_eq!(names(&session, "user").await, ["new"]);
    }
}

#[tokio::test]
async fn only_what_git_ignores_and_does_not_track_is_left_out() {
    for (version, format) in [(2, "sha1"), (4, "sha1"), (3, "sha256")] {
        let place = Place::new();
        let (_runtime, session) = place.start(fake()).await;
        ask(&session, "[[write early.log a]]").await;
        on_disk(
            &place,
            &format!(
                r"git init -q --object-format={format}; printf '\357\273\277*.log\r\n!keep.log\r\nbuild/\r\nHEAD\r\n' > .gitignore
              mkdir -p build/deep sub scratch; touch new.log keep.log build/out build/deep/tracked build/deep/out sub/a.tmp sub/b scratch/x
              echo '*.tmp' > sub/.gitignore; echo more >> early.log
              git add -N sub/b; git add -f build/deep/tracked; git update-index --index-version {version}"
            ),
        );
        let expected =
            [".git", ".gitignore", "build/deep/tracked", "early.log", "keep.log", "sub/.gitignore", "sub/b"];
        assert_eq!(
            sync(&session).await["changed"],
            json!(expected.map(|path| format!("user/{path}"))),
            "{version}"
        );
        assert!(text(&session, "user/.git/HEAD").await.starts_with("ref:"));
    }
}

#[tokio::test]
async fn a_rewrite_of_the_same_size_right_after_a_sync_is_seen() {
    let place = Place::new();
    let (_runtime, session) = place.start(fake()).await;
    for nth in 10..60 {
        ask(&session, &format!("[[write a {nth}]]")).await;
        assert_eq!(text(&session, "user/a").await, nth.to_string());
    }
}
