//! Waits, goals and families over HTTP, and at the command line.

use serde_json::{Value, json};

use crate::common::{family::*, http::*, *};

#[tokio::test]
async fn a_wait_gives_the_outcome_and_refuses_bad_input() {
    let place = Place::new();
    let Served { api, task: _task, .. } = place.serve(fake()).await;
    api.send("s", "hi").await;
    let wait =
        |id, after| json!({"targets": [{"sessionId": id, "afterSequence": after}], "waitFor": "completion"});
    assert_eq!(api.ok("POST /v1/wait", wait("s", 0)).await["changed"][0]["events"][0]["text"], "echo: hi");
    assert_eq!(api.refusal("POST /v1/wait", wait("s", -1)).await, "400 invalid_body");
    assert_eq!(api.refusal("POST /v1/wait", wait("nobody", 0)).await, "404 unknown_session");
    assert_eq!(api.refusal("POST /v1/wait", json!({"targets": []})).await, "400 invalid_wait");
    assert_eq!(api.refusal("PATCH /v1/sessions/s/goal", json!({"status": "active"})).await, "409 no_goal");
    assert_eq!(api.refusal("GET /v1/sessions/s/goal", Value::Null).await, "404 no_goal");
    assert_eq!(api.refusal("PUT /v1/sessions/new/goal", json!({"text": ""})).await, "400 invalid_goal");
    assert_eq!(api.refusal("GET /v1/sessions/new", Value::Null).await, "404 unknown_session");
}

#[tokio::test]
async fn ls_draws_families_and_goal_sets_pauses_resumes_and_clears() {
    let place = Place::new();
    place.write(
        "project/steerage.toml",
        "[agents.default]\nharness = 'fake'\nchildren = {}\nsetup = 'true'\n",
    );
    let (_server, api) =
        launch(place.steerage(&["serve", "--listen=127.0.0.1:0"]).env("STEERAGE_TOKEN", TOKEN)).await;
    let run =
        async |args: &[&str]| process::run(place.steerage(args).env("STEERAGE_TOKEN", TOKEN)).await.stdout;
    let middle = child_id("s", "a");
    api.ask("s", &(create("a", &create("b", "[[hang]]")) + &wait_for(&middle))).await;
    let listed = run(&["ls"]).await;
    let names =
        Vec::from_iter(listed.lines().skip(1).map(|line| line.split(" default").next().unwrap().trim_end()));
    assert_eq!(names, ["s", &format!("└─ {middle}"), &format!("   └─ {}", child_id(&middle, "b"))]);

    for (words, expected) in [
        (&["[[hang]]"][..], "active: [[hang]]"),
        (&["--pause"], "paused (requested): [[hang]]"),
        (&["--resume"], "active: [[hang]]"),
        (&[], "active: [[hang]]"),
        (&["--clear"], "cleared"),
    ] {
        assert_eq!(run(&[&["goal", "g"], words].concat()).await.trim_end(), expected);
    }
}
