//! Files, diffs, rewinds and forks, over HTTP and with the binary.

use std::{
    ffi::OsStr,
    fs,
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
    },
};

use serde_json::{Value, json};

use crate::{
    commands::{project, refuses, says, serve},
    common::{http::*, *},
};

#[tokio::test]
async fn a_file_has_an_etag_and_is_never_rendered() {
    let place = Place::new();
    let Served { api, runtime: _runtime, task: _task } = place.serve(fake().max_file_size(3 << 20)).await;
    let request = |method: &str, path: &str| api.request(&format!("{method} /v1/sessions/s/files/{path}"));
    let (status, stored) =
        answer(request("PUT", "user/a%0A%FF/x.html").header("if-none-match", "*").body("<script>")).await;
    assert_eq!((status, &stored["size"]), (200, &json!(8)));
    let entry = &api.get("/v1/sessions/s/files/user").await["entries"][0];
    assert_eq!((&entry["encodedName"], &entry["kind"]), (&json!("a%0A%FF"), &json!("directory")));

    let path = "user/a%0A%FF/x.html";
    let got = request("GET", path).send().await.unwrap();
    let header = |name| got.headers()[name].to_str().unwrap().to_owned();
    let (etag, inert) = (
        header("etag"),
        ["content-type", "content-disposition", "x-content-type-options", "content-security-policy"]
            .map(header),
    );
    assert_eq!(inert, ["application/octet-stream", "attachment", "nosniff", "sandbox"]);
    assert_eq!(got.text().await.unwrap(), "<script>");
    assert_eq!(request("GET", path).header("if-none-match", &etag).send().await.unwrap().status(), 304);
    let large = Vec::from_iter((0..3_u32 << 20).map(|nth| (nth % 251) as u8));
    assert_eq!(answer(request("PUT", path).header("if-match", &etag).body(large.clone())).await.0, 200);
    assert!(request("GET", path).send().await.unwrap().bytes().await.unwrap() == large);

    for (request, expected) in [
        (request("PUT", path).header("if-match", &etag), "412 file_changed"),
        (request("PUT", path).header("if-none-match", "*"), "412 file_changed"),
        (request("DELETE", path).header("if-match", &etag), "412 file_changed"),
        (request("PUT", path).body(vec![0; (3 << 20) + 1]), "413 file_too_large"),
        (request("PUT", "user/a%0A%FF"), "400 invalid_path"),
        (request("GET", "user%2F..%2Fhome"), "400 invalid_path"),
        (request("GET", "%2Fetc%2Fpasswd"), "400 invalid_path"),
        (request("GET", "user/none"), "404 unknown_file"),
        (request("GET", "user?at=1"), "400 invalid_cursor"),
    ] {
        assert_eq!(refusal(answer(request).await), expected);
    }
    assert_eq!(answer(request("DELETE", "user/a%0A%FF")).await.0, 200);
    assert_eq!(api.get("/v1/sessions/s/files/user").await, json!({"entries": []}));
}

#[tokio::test]
async fn an_operator_copies_files_sees_a_turns_changes_and_undoes_them() {
    let place = project("");
    let (_server, api) = serve(&place, &[]).await;
    let run = place.write("project/tree/bin/run", "#!/bin/sh\n");
    fs::set_permissions(run, PermissionsExt::from_mode(0o755)).unwrap();
    let tree = place.path("project/tree");
    fs::write(tree.join(OsStr::from_bytes(b"odd \n%\xff")), vec![7; 2 << 20])
        .and(symlink("/etc", tree.join("link")))
        .and(fs::create_dir(tree.join("empty")))
        .unwrap();
    assert!(says(&place, &["cp", "tree", "a:b:user"]).await.starts_with("copied 3 files"));
    says(&place, &["cp", "a:b:user/tree", "back"]).await;
    let describe = |dir| {
        std::process::Command::new("sh")
            .args(["-c", "find . -printf '%p %y %m %l %s\\n' | sort"])
            .current_dir(place.path(dir))
            .output()
            .unwrap()
    };
    assert_eq!(describe("project/back").stdout, describe("project/tree").stdout);
    refuses(&place, &["cp", "a:b:user/../../../../tree", "x"], "`..`").await;
    refuses(&place, &["cp", "tree", "elsewhere"], "SESSION:user").await;

    api.ask("a:b", "[[write notes one\n]]").await;
    api.ask("a:b", "[[write notes two\u{1b}[2J\n]]").await;
    let diff = says(&place, &["diff", "a:b"]).await;
    assert!(diff.contains("-one\n+two") && !diff.contains('\u{1b}'), "{diff}");
    assert_eq!(
        says(&place, &["cp", "-r", "a:b:user/tree/bin/run", "a:b:user/tree/link", "-"]).await,
        "#!/bin/sh\n/etc"
    );
    says(&place, &["fork", "a:b", "copy"]).await;
    says(&place, &["rewind", "a:b"]).await;
    for (session, expected) in [("a:b", "one"), ("copy", "two")] {
        says(&place, &["cp", &format!("{session}:user/notes"), "."]).await;
        assert!(fs::read_to_string(place.path("project/notes")).unwrap().starts_with(expected));
    }
    says(&place, &["rewind", "a:b"]).await;
    refuses(&place, &["cp", "a:b:user/notes", "."], "no stored file").await;
    refuses(&place, &["diff", "a:b"], "no turn").await;
    refuses(&place, &["fork", "a:b", "copy"], "exists already").await;
    assert_eq!(says(&place, &["preview", "a:b", "5173"]).await, "http://localhost:5173/\n");

    let turn = api.first("a:b", "session.rewound").await["beforeTurnId"].take();
    api.send("a:b", "[[hang]]").await;
    assert_eq!(api.refusal("POST /v1/sessions/a:b/rewind", json!({"beforeTurnId": turn})).await, "409 busy");
    assert_eq!(api.refusal("GET /v1/sessions/a:b/turns/x/diff", Value::Null).await, "404 unknown_turn");
}
