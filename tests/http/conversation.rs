//! The routes, used as they are meant to be.

use serde_json::{Value, json};

use crate::common::*;

fn ids(page: &Value, list: &str) -> String {
    Vec::from_iter(page[list].as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap())).join(" ")
}

#[tokio::test]
async fn a_message_is_stored_once_and_gives_its_outcome() {
    let place = Place::new();
    let served = place.serve(fake()).await;
    let (api, line) = (&served.api, "POST /v1/sessions/s/messages");
    let body = json!({"text": "hi", "id": "m", "metadata": {"thread": 7}});
    let receipt = json!({"sessionId": "s", "messageId": "m", "sequence": 1});
    assert_eq!(api.call(line, body.clone()).await, (202, receipt.clone()));
    assert_eq!(api.call(line, body).await, (200, receipt));
    assert_eq!(api.refusal(line, json!({"text": "other", "id": "m"})).await, "409 message_conflict");
    assert_eq!(api.refusal(line, json!({"text": "hi", "agent": "other"})).await, "409 agent_mismatch");
    let done = api.outcome("/v1/sessions/s/messages/m").await;
    assert_eq!(
        [&done["state"], &done["output"], &done["metadata"]],
        [&json!("completed"), &json!("echo: hi"), &json!({"thread": 7})]
    );
    let failed = api.outcome(&api.send("s", "[[status 500]]").await).await;
    assert_eq!(
        [&failed["state"], &failed["failure"]["code"], &failed["output"]],
        [&json!("failed"), &json!("provider"), &Value::Null]
    );
}

#[tokio::test]
async fn a_turn_is_steered_and_interrupted_and_a_queued_message_withdrawn() {
    let (place, (mut gate, tool)) = (Place::new(), Gate::new());
    let served = place.serve(fake().tool(tool)).await;
    let api = &served.api;
    assert_eq!(api.ok("POST /v1/sessions/s/steer", json!({"text": "early"})).await, json!({"landed": false}));
    let first = api.send("s", GATE).await;
    let _call = gate.reached().await;
    let steer = api.ok("POST /v1/sessions/s/steer", json!({"text": "more", "id": "steer"})).await;
    assert_eq!(steer, json!({"landed": true, "messageId": "steer"}));
    for id in ["a", "b", "c"] {
        api.ok("POST /v1/sessions/s/messages", json!({"text": id, "id": id})).await;
    }
    assert_eq!(api.get(&format!("{first}?wait=1")).await["state"], "running");
    assert_eq!(api.refusal(&format!("DELETE {first}"), Value::Null).await, "409 not_queued");
    assert_eq!(api.ok("DELETE /v1/sessions/s/messages/b", Value::Null).await["state"], "cancelled");
    let page = api.get("/v1/sessions/s/messages?state=queued&limit=1").await;
    let rest = api.get(&format!("/v1/sessions/s/messages?state=queued&after={}", page["next"])).await;
    assert_eq!(
        (ids(&page, "messages"), ids(&rest, "messages"), &rest["next"]),
        ("a".into(), "c".into(), &Value::Null)
    );
    assert_eq!(api.get("/v1/sessions/s").await["queued"], 2);

    assert_eq!(api.ok("POST /v1/sessions/s/interrupt", json!({"turnId": "another"})).await["changed"], false);
    assert_eq!(api.ok("POST /v1/sessions/s/interrupt", Value::Null).await["changed"], true);
    assert_eq!(api.outcome("/v1/sessions/s/messages/steer").await["reason"], "interrupted");
    assert_eq!(api.outcome("/v1/sessions/s/messages/c").await["output"], "echo: c");
}

#[tokio::test]
async fn approvals_and_questions_are_listed_and_answered_once() {
    let place = Place::new();
    let served = place.serve(fake()).await;
    let api = &served.api;
    let question = call("question", json!({"questions": [{"question": "Which?"}]}));
    let (asks, wonders) = (api.send("a", &shell("make")).await, api.send("q", &question).await);
    api.first("a", "session.requiresAction").await;
    api.first("q", "session.humanInput.requested").await;
    let (approval, question) = (
        ids(&api.get("/v1/approvals").await, "approvals"),
        ids(&api.get("/v1/questions").await, "questions"),
    );
    assert_eq!(ids(&api.get("/v1/approvals?session=q").await, "approvals"), "");
    assert!(api.get("/v1/sessions/a").await["statusReason"].as_str().unwrap().contains(&approval));

    let (approve, answer) =
        (format!("POST /v1/approvals/{approval}"), format!("POST /v1/questions/{question}"));
    assert_eq!(api.refusal(&approve, json!({})).await, "400 invalid_body");
    assert_eq!(api.refusal(&answer, json!({"answers": []})).await, "400 invalid_answer");
    api.ok(&approve, json!({"allow": true, "by": "ops"})).await;
    api.ok(&answer, json!({"answers": ["This"]})).await;
    assert_eq!(api.refusal(&approve, json!({"allow": false})).await, "409 request_settled");
    assert_eq!(api.first("a", "request.settled").await["by"], "ops");
    for message in [asks, wonders] {
        assert_eq!(api.outcome(&message).await["state"], "completed");
    }
}

#[tokio::test]
async fn sessions_are_configured_listed_paused_and_erased() {
    let place = Place::new();
    let served = place.serve(fake()).await;
    let api = &served.api;
    for id in ["t:1", "t:2", "t:3", "u"] {
        let made = api
            .ok(&format!("PUT /v1/sessions/{id}"), json!({"model": "m", "env": {"A_KEY": "write-only"}}))
            .await;
        assert!(made["status"] == "idle" && !made.to_string().contains("write-only"));
    }
    api.ok("PATCH /v1/sessions/t:2", json!({"labels": {"team": "a=b"}, "budgetUsd": 2})).await;
    assert_eq!(
        api.refusal("PATCH /v1/sessions/t:2", json!({"labels": {}, "budgetUsd": -1})).await,
        "400 invalid_config"
    );
    let lifted = api.ok("PATCH /v1/sessions/t:2", json!({"budgetUsd": null})).await;
    assert_eq!([&lifted["budgetUsd"], &lifted["labels"]], [&Value::Null, &json!({"team": "a=b"})]);
    api.ok("POST /v1/sessions/t:3/pause", json!({})).await;
    for (query, expected, next) in [
        ("prefix=t:&limit=2", "t:1 t:2", json!("t:2")),
        ("prefix=t:&after=t:2&status=", "t:3", Value::Null),
        ("label=team%3Da%3Db", "t:2", Value::Null),
        ("status=paused", "t:3", Value::Null),
    ] {
        let page = api.get(&format!("/v1/sessions?{query}")).await;
        assert_eq!((&*ids(&page, "sessions"), &page["next"]), (expected, &next));
    }
    let held = api.send("t:3", "hi").await;
    api.ok("POST /v1/sessions/t:3/resume", json!({})).await;
    assert_eq!(api.outcome(&held).await["output"], "echo: hi");
    assert_eq!(api.ok("POST /v1/sessions/t:3/reseed", json!({})).await["changed"], true);
    api.ok("DELETE /v1/sessions/t:3", Value::Null).await;
    assert_eq!(api.refusal("GET /v1/sessions/t:3", Value::Null).await, "404 unknown_session");
    assert_eq!(api.refusal(&format!("GET {held}"), Value::Null).await, "404 unknown_message");
    assert_eq!(api.get("/v1/usage?by=session").await["groups"][0]["key"], "t:3");
}

#[tokio::test]
async fn any_valid_id_works_on_every_route() {
    let place = Place::new();
    let served = place.serve(fake()).await;
    let api = &served.api;
    for id in [
        "a/b",
        "../../x",
        "...",
        "%2F",
        "a b+c?d#e&f=g",
        "日本語 🙂",
        "\\",
        " ",
        "messages",
        &"é".repeat(100),
    ] {
        let encoded = String::from_iter(id.bytes().map(|byte| format!("%{byte:02X}")));
        let session = format!("/v1/sessions/{encoded}");
        assert_eq!(api.ok(&format!("PUT {session}"), json!({})).await["id"], id);
        api.ok(&format!("POST {session}/messages"), json!({"text": "hi", "id": id})).await;
        assert_eq!(api.outcome(&format!("{session}/messages/{encoded}")).await["id"], id);
        api.ok(&format!("POST {session}/steer"), json!({"text": "hi"})).await;
        for action in ["interrupt", "pause", "resume", "cancel", "reseed"] {
            api.ok(&format!("POST {session}/{action}"), json!({})).await;
        }
        api.ok(&format!("PATCH {session}"), json!({})).await;
        let reader =
            api.with_token(api.ok(&format!("POST {session}/tokens"), json!({})).await["token"].as_str());
        assert_eq!(
            reader.stream(&format!("{session}/events"), None).await.next().await.unwrap()["sessionId"],
            id
        );
        assert_eq!(ids(&reader.get(&format!("{session}/messages")).await, "messages"), id);
        assert_eq!(ids(&api.get(&format!("/v1/sessions?prefix={encoded}")).await, "sessions"), id);
        api.ok(&format!("DELETE {session}"), Value::Null).await;
    }
}

#[tokio::test]
async fn metrics_usage_and_the_tree_tell_what_happened_and_name_no_session() {
    let (place, (mut gate, tool)) = (Place::new(), Gate::new());
    let served = place.serve(fake().tool(tool)).await;
    let api = &served.api;
    api.ask("private", "hi").await;
    api.outcome(&api.send("private", "[[status 500]]").await).await;
    for text in [GATE, "queued"] {
        api.send("private", text).await;
    }
    let _call = gate.reached().await;
    let metrics = api.request("GET /metrics").send().await.unwrap().text().await.unwrap();
    for line in [
        "steerage_queue_depth 1.0",
        "steerage_slots_used 1.0",
        r#"steerage_sessions{status="running"} 1"#,
        r#"steerage_messages_total{agent="default"} 4"#,
        r#"steerage_turns_total{agent="default",outcome="failed",code="provider"} 1"#,
        r#"steerage_turn_seconds_count{agent="default"} 2"#,
        r#"steerage_actor_restarts_total{role="session"} 0"#,
        "steerage_commit_failures_total 0",
        "# EOF",
    ] {
        assert!(metrics.lines().any(|it| it == line), "no {line} in {metrics}");
    }
    assert!(!metrics.contains("private"));
    let (usage, session) = (api.get("/v1/usage").await, api.get("/v1/sessions/private").await);
    assert!(
        usage["costUsd"].as_f64() > Some(0.0)
            && usage["costUsd"] == session["costUsd"]
            && session["awake"] == true
    );
    assert!(metrics.contains(&format!(r#"steerage_cost_usd_total{{agent="default"}} {}"#, usage["costUsd"])));
    assert_eq!(api.get("/v1/usage?to=2001-01-01").await["costUsd"], Value::Null);
    assert_eq!(api.get("/v1/tree").await["children"][2]["session"]["id"], "private");
}
