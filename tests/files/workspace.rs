//! Files that outlive their disk.

use std::{
    fs,
    sync::{Arc, OnceLock},
};

use serde_json::{Value, json};
use steerage::{Agent, Children, Error, FailureCode, FileKind, Session, Tool, testing::Script};

use crate::{
    common::{family::*, *},
    disk, names, on_disk, stored_bytes, sync, text,
};

#[tokio::test]
async fn files_deletions_and_the_transcript_outlive_the_disk() {
    let place = Place::new();
    let agent = fake().setup(["sh", "-c", "mkdir -p scratch; echo ran >> scratch/setup"]);
    let (runtime, session) = place.start(agent.clone()).await;
    ask(&session, "the nonce is 7431 [[write a/kept one]][[write gone two]]").await;
    on_disk(
        &place,
        "rm gone; printf '#!/bin/sh' > run; chmod +x run; ln -s /etc/passwd link; mkdir empty; touch none; head -c 700000 /dev/urandom > big",
    );
    let report = sync(&session).await;
    assert_eq!(report["changed"], json!(["user/big", "user/empty", "user/link", "user/none", "user/run"]));
    assert_eq!(report["deleted"], json!(["user/gone"]));
    let describe = "find . -printf '%p %y %m %l\\n' | sort; cat scratch/setup a/kept; cksum big";
    let before = on_disk(&place, describe);
    runtime.shutdown().await.unwrap();
    fs::remove_dir_all(disk(&place)).unwrap();

    let (_runtime, session) = place.start(agent).await;
    let recalled = ask(&session, "[[recall]]").await;
    assert!(recalled.contains("7431") && recalled.contains("workspace was lost"), "{recalled}");
    assert_eq!(on_disk(&place, describe), before);
    assert_eq!(payloads(&session, "workspace.reset").await, [json!({"lostTurnId": null})]);
    assert!(payloads(&session, "session.reseeded").await.is_empty());
    assert_eq!(names(&session, "user").await, ["a", "big", "empty", "link", "none", "run"]);
    checked_log(&session).await;
}

#[tokio::test]
async fn a_disk_that_survives_a_crash_is_collected_and_one_that_does_not_names_the_lost_turn() {
    for survives in [true, false] {
        let place = Place::new();
        let (runtime, session) = place.start(fake()).await;
        ask(&session, "[[write old one]]").await;
        let message = send(&session, "[[once write new two]][[say hm]][[once hang]]").await;
        let turn = after(&session, &message, "agent.message.completed").await.turn_id;
        drop((runtime, session, message));
        if !survives {
            fs::remove_dir_all(disk(&place).join("user")).unwrap();
        }
        let (_runtime, session) = place.start(fake()).await;
        let told = ask(&session, "[[recall]]").await.contains(turn.as_ref().unwrap().as_str());
        assert_eq!((names(&session, "user").await.len(), told), (1 + usize::from(survives), !survives));
        assert_eq!(
            payloads(&session, "workspace.reset").await,
            Vec::from_iter((!survives).then(|| json!({"lostTurnId": turn})))
        );
    }
}

#[tokio::test]
async fn a_workspace_that_vanishes_in_mid_turn_fails_that_turn_and_deletes_nothing() {
    for is_made_again in [false, true] {
        let (place, (mut gate, tool)) = (Place::new(), Gate::new());
        let (_runtime, session) = place.start(fake().tool(tool)).await;
        ask(&session, "[[write kept one]]").await;
        let message =
            send(&session, &format!("{GATE}{}", if is_made_again { "[[write new two]]" } else { "" })).await;
        let open = gate.reached().await;
        fs::remove_dir_all(disk(&place).join("user")).unwrap();
        open.send(()).unwrap();
        assert_eq!(failure(&message).await.code, FailureCode::Workspace);
        assert!(ask(&session, "[[recall]]").await.contains("edits of your last turn"));
        assert_eq!(on_disk(&place, "cat kept"), "one");
        checked_log(&session).await;
    }
}

#[tokio::test]
async fn when_both_sides_change_a_file_both_versions_are_kept() {
    let (place, (mut gate, tool)) = (Place::new(), Gate::new());
    let (_runtime, session) = place.start(fake().tool(tool)).await;
    let first = session.files().write("user/plan", "first").await.unwrap();
    let message = send(&session, &format!("{GATE}[[write plan agent's]]")).await;
    let open = gate.reached().await;
    session.files().write("user/plan", "host's").if_match(&first.etag).await.unwrap();
    assert_eq!(
        session.files().write("user/plan", "late").if_match(&first.etag).await,
        Err(Error::FileChanged)
    );
    session.files().write("host/given", "at once").await.unwrap();
    assert_eq!(on_disk(&place, "cat plan ../host/given"), "firstat once");
    open.send(()).unwrap();
    let report = payload(&after(&session, &message, "workspace.synced").await);
    assert_eq!(report["conflicts"], json!([{"path": "user/plan", "keptAs": "user/plan.conflict-1"}]));
    assert!(ask(&session, "[[recall]]").await.contains("plan.conflict-1"));
    assert_eq!(on_disk(&place, "cat plan plan.conflict-1"), "host'sagent's");
}

#[tokio::test]
async fn a_host_tool_sees_what_was_just_written_to_a_hot_path_and_nothing_else() {
    let (place, own) = (Place::new(), Arc::new(OnceLock::<Session>::new()));
    let seen = own.clone();
    let look = Tool::with_schema("look", "Looks", json!({"type": "object"}), move |_: Value, _| {
        let session = seen.get().unwrap().clone();
        async move {
            Ok(format!(
                "{:?} {}",
                names(&session, "user/apps/new").await,
                text(&session, "user/apps/new/app").await
            ))
        }
    });
    let (runtime, session) = place.start(fake().tool(look).hot_paths(["user/apps/*/app"])).await;
    own.set(session.clone()).unwrap();
    let script =
        "[[write apps/new/cold no]][[write apps/new/app one]][[write apps/new/app two]][[tool look {}]]";
    assert_eq!(ask(&session, script).await, r#"tool result: ["app"] two"#);
    runtime.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_barrier_that_fails_is_told_to_the_model() {
    let (place, (mut gate, tool)) = (Place::new(), Gate::new());
    let (_runtime, session) = place.start(fake().tool(tool).hot_paths(["plan"])).await;
    ask(&session, "hi").await;
    fs::remove_dir_all(disk(&place).join("user")).unwrap();
    let message = send(&session, GATE).await;
    gate.pass().await;
    assert!(
        payload(&after(&session, &message, "tool.call.finished").await)["content"]
            .to_string()
            .contains("may not have seen")
    );
}

#[tokio::test]
async fn host_dir_is_given_read_only_and_follows_its_changes() {
    let place = Place::new();
    place.write("given/skills/review/SKILL.md", "description: Reviews");
    let old = place.write("given/old", "1");
    let agent = fake().host_dir(place.path("given")).idle_timeout(millis(0));
    let (runtime, session) = start(
        place
            .builder()
            .agent("default", agent.clone().skills(["review"]))
            .agent("other", agent.skills(["typo"])),
    )
    .await;
    session.files().write("host/own", "2").await.unwrap();
    ask(&session, "hi").await;
    asleep(&runtime, &session).await;
    fs::rename(old, place.path("given/new")).unwrap();
    ask(&session, "hi").await;
    assert_eq!(
        on_disk(&place, "cd ../host; stat -c '%n %a' new own; ls"),
        "new 444\nown 444\nnew\nown\nskills\n"
    );
    let failure = failure(&send(&runtime.session("o").unwrap().agent("other"), "hi").await).await;
    assert!(
        failure.code == FailureCode::Workspace && failure.error.contains("skills/typo/SKILL.md"),
        "{failure}"
    );
}

#[tokio::test]
async fn an_unused_disk_is_removed_only_after_a_good_sync() {
    let place = Place::new();
    let agent = fake().idle_timeout(millis(0)).disk_ttl(millis(1_000)).max_file_size(5);
    let (runtime, session) = place.start(agent).await;
    ask(&session, "[[write a too large]]").await;
    let (kept, other) = (disk(&place), runtime.session("other").unwrap());
    ask(&other, "remember 7431 [[write a small]]").await;
    let updated_at = {
        asleep(&runtime, &other).await;
        other.info().await.unwrap().unwrap().updated_at
    };
    eventually(|| fs::read_dir(place.path("data/sessions")).unwrap().count() == 1).await;
    assert!(kept.join("user/a").exists());
    assert_eq!(other.info().await.unwrap().unwrap().updated_at, updated_at);
    assert!(ask(&other, "[[recall]]").await.contains("7431"));
    assert_eq!(
        (payloads(&other, "workspace.reset").await.len(), payloads(&other, "session.reseeded").await.len()),
        (0, 0)
    );
    assert_eq!(place.find(|path| path.ends_with("user/a")).len(), 2);
}

#[tokio::test]
async fn a_child_and_a_fork_cost_no_storage_and_erasing_frees_what_only_that_session_held() {
    let place = Place::new();
    let (runtime, session) = place.start(fake().children(Children::new())).await;
    let bytes = Vec::from_iter((0..1_000_000).map(|_| rand::random::<u8>()));
    session.files().write("user/big", bytes.clone()).await.unwrap();
    ask(&session, &("[[write fresh one]]".to_owned() + &create("a", "hi") + &wait_for(&child_id("s", "a"))))
        .await;
    assert_eq!(names(&runtime.session(child_id("s", "a")).unwrap(), "user").await, ["big", "fresh"]);
    status_becomes(&session, steerage::Status::Idle).await;
    let fork = session.fork("fork", None).await.unwrap();
    assert!((1_000_000..1_020_000).contains(&stored_bytes(&place)));
    session.files().write("user/more", &bytes[1..]).await.unwrap();
    session.erase().await.unwrap();
    assert!(fork.files().read("user/big").await.unwrap() == bytes && stored_bytes(&place) < 1_020_000);
    fork.erase().await.unwrap();
    assert_eq!(stored_bytes(&place), 0);
}

#[tokio::test]
async fn after_a_thousand_turns_the_stored_transcript_is_under_twice_its_size() {
    let place = Place::new();
    let (_runtime, session) = place.start(Agent::fake(Script::new())).await;
    for nth in 0..1_000 {
        ask(&session, &format!("[[say ok]] {nth:0500}")).await;
    }
    let size =
        place.find(|path| path.extension().is_some_and(|it| it == "jsonl"))[0].metadata().unwrap().len();
    assert!((size..2 * size).contains(&stored_bytes(&place)), "{} for {size}", stored_bytes(&place));
}

#[tokio::test]
async fn no_path_leads_out_and_a_directory_in_place_has_no_stored_files() {
    let place = Place::new();
    let agents = place
        .builder()
        .agent("default", fake().max_file_size(9))
        .agent("dir", fake().workspace(place.path("project")));
    let (runtime, session) = start(agents).await;
    let files = session.files();
    files.write("user/link", "/etc").kind(FileKind::Link).await.unwrap();
    for path in ["user/link/passwd", "user/../home", "/etc/passwd"] {
        assert!(matches!(files.read(path).await, Err(Error::InvalidPath(_))), "{path}");
        assert!(matches!(files.write(path, "x").await, Err(Error::InvalidPath(_))), "{path}");
    }
    assert!(matches!(files.write("user/scratch/a", "x").await, Err(Error::InvalidPath(_))));
    assert_eq!(files.write("user/a", "0123456789").await, Err(Error::FileTooLarge(9)));
    assert_eq!(files.remove("user/a").await, Err(Error::UnknownFile("user/a".into())));
    assert_eq!(
        runtime.session("d").unwrap().agent("dir").files().write("user/a", "x").await,
        Err(Error::NotManaged)
    );
}

#[tokio::test]
async fn files_that_are_put_one_by_one_share_most_of_their_directory_and_stop_at_the_limit() {
    let place = Place::new();
    let (_runtime, session) = place.start(fake().max_files(1_000)).await;
    for nth in 0..1_000 {
        session.files().write(format!("user/file-{nth}"), nth.to_string()).await.unwrap();
    }
    // A whole listing for each would take 27 MB.
    assert!(stored_bytes(&place) < 8_000_000, "{}", stored_bytes(&place));
    assert_eq!(session.files().write("user/more", "").await, Err(Error::WorkspaceFull));
    session.files().write("user/file-7", "longer").await.unwrap();
    ask(&session, "[[write file-8 changed]]").await;
    assert_eq!(
        (names(&session, "user").await.len(), text(&session, "user/file-8").await),
        (1_000, "changed".into())
    );
    assert_eq!(on_disk(&place, "ls | wc -l; cat file-7"), "1000\nlonger");
}

#[tokio::test]
async fn setup_runs_again_in_a_workspace_that_was_replaced() {
    let place = Place::new();
    let setup = ["sh", "-c", "test -d .venv || { mkdir .venv; echo '*' > .venv/.gitignore; }"];
    let (runtime, session) = place.start(fake().setup(setup).idle_timeout(millis(0))).await;
    ask(&session, "hi").await;
    asleep(&runtime, &session).await;
    on_disk(&place, "cd ..; mv user old; mkdir user");
    ask(&session, "hi").await;
    assert_eq!(on_disk(&place, "cat .venv/.gitignore"), "*\n");
}

#[tokio::test]
async fn a_sync_that_takes_too_long_fails_its_turn_and_the_agent_can_still_run() {
    let place = Place::new();
    let agent = fake()
        .max_file_size(u64::MAX)
        .max_workspace_size(u64::MAX)
        .sync_timeout(millis(1_000))
        .idle_timeout(millis(0));
    let (runtime, session) = place.start(agent).await;
    ask(&session, "hi").await;
    asleep(&runtime, &session).await;
    on_disk(&place, "truncate -s 1T huge");
    assert!(failure(&send(&session, "hi").await).await.error.contains("sync_timeout"));
    assert!(ask(&session, "[[write huge small]][[recall]]").await.contains("Remove what is large"));
}
