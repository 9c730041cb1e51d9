//! What Steerage sends, against Codex's generated schema and ACP's published one.

use std::{os::unix::fs::PermissionsExt, path::PathBuf};

use serde_json::{Value, json};
use steerage::{Agent, Image, McpServer, Overrides};

use crate::{Rig, common::*, everywhere::tool};

fn on_path(program: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap();
    let found = std::env::split_paths(&path).map(|dir| dir.join(program)).find(|it| it.exists());
    found.unwrap_or_else(|| panic!("{program} is not on the PATH"))
}

/// Has a conversation that uses every kind of message, and returns those that were sent.
async fn converse(rig: &Rig, program: &str, agent: impl FnOnce(PathBuf) -> Agent) -> Vec<Value> {
    let log = rig.place.path("sent");
    let spy =
        rig.place.write(program, format!("#!/bin/sh\ntee -a {log:?} | {:?} \"$@\"\n", on_path(program)));
    std::fs::set_permissions(&spy, PermissionsExt::from_mode(0o755)).unwrap();
    let agent = agent(spy).tool(tool("one")).instructions("Be brief.").effort("high");
    let (runtime, session) = rig.start(agent.mcp_server("other", McpServer::stdio(["true"], []))).await;
    let message = session.send(shell("touch a").repeat(3)).image(Image::new("image/png", "x")).await.unwrap();
    let mut events = session.events(0);
    for is_allowed in [true, false] {
        let id = payload(&next_of(&mut events, "session.requiresAction").await)["approvals"][0]["id"].take();
        let decision = if is_allowed { steerage::Decision::allow() } else { steerage::Decision::deny() };
        runtime.decide(id.as_str().unwrap(), decision).await.unwrap();
    }
    next_of(&mut events, "session.requiresAction").await;
    steer(&session, "More.").await;
    session.interrupt().await.unwrap();
    cancellation(&message).await;
    session.configure(Overrides::new().instructions("Be briefer.")).await.unwrap();
    ask(&session, "hi").await;
    std::fs::read_to_string(log).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn read(path: PathBuf) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn check(schema: &Value, value: &Value) {
    jsonschema::validate(schema, value).unwrap_or_else(|error| panic!("{value}: {error}"));
}

fn assert_covers(sent: &[Value], methods: &[&str]) {
    assert_eq!(methods.iter().find(|method| sent.iter().all(|it| it["method"] != **method)), None);
}

#[tokio::test]
async fn what_codex_is_sent_fits_its_schema() {
    let rig = Rig::new().await;
    let mut generate = tokio::process::Command::new("codex");
    generate
        .args(["app-server", "generate-json-schema", "--experimental", "--out"])
        .arg(rig.place.path("schema"));
    assert!(generate.env_clear().envs(rig.place.environment()).output().await.unwrap().status.success());
    let sent = converse(&rig, "codex", |spy| Agent::codex().command([spy])).await;
    let [request, notification, decision] =
        ["ClientRequest", "ClientNotification", "CommandExecutionRequestApprovalResponse"]
            .map(|name| read(rig.place.path(&format!("schema/{name}.json"))));
    for message in &sent {
        match (message.get("method"), message.get("id")) {
            (Some(_), Some(_)) => check(&request, message),
            (Some(_), None) => check(&notification, message),
            (None, _) => check(&decision, &message["result"]),
        }
    }
    assert_covers(
        &sent,
        &[
            "thread/resume",
            "thread/inject_items",
            "turn/steer",
            "turn/interrupt",
            "thread/backgroundTerminals/clean",
        ],
    );
}

#[tokio::test]
async fn what_an_acp_agent_is_sent_fits_the_schema() {
    let rig = Rig::new().await;
    let packages = on_path("claude-agent-acp").canonicalize().unwrap();
    let published = packages
        .ancestors()
        .flat_map(|dir| [dir.join("sdk"), dir.join("node_modules/@agentclientprotocol/sdk")]);
    let schema = read(published.map(|sdk| sdk.join("schema/v1/schema.json")).find(|it| it.exists()).unwrap());
    let sent = converse(&rig, "claude-agent-acp", |spy| Agent::acp([spy])).await;
    let definitions = schema["$defs"].as_object().unwrap();
    // A method that starts with `_` is an extension, which has no schema.
    for message in
        sent.iter().filter(|it| !it["method"].as_str().is_some_and(|method| method.starts_with('_')))
    {
        let is_its = |(name, it): &(&String, &Value)| {
            it["x-method"] == message["method"] && !name.ends_with("Response")
        };
        let (name, value) = match message.get("method") {
            Some(_) => (&**definitions.iter().find(is_its).unwrap().0, &message["params"]),
            None => ("RequestPermissionResponse", &message["result"]),
        };
        assert_eq!(message["jsonrpc"], "2.0");
        check(&json!({"$defs": definitions, "$ref": format!("#/$defs/{name}")}), value);
    }
    assert_covers(
        &sent,
        &[
            "session/resume",
            "session/set_mode",
            "session/set_config_option",
            "session/cancel",
            "_session/steering",
        ],
    );
}

#[tokio::test]
async fn an_agent_of_another_protocol_fails_its_turn_and_says_so() {
    for (agent, expected) in [
        (Agent::acp(["codex", "app-server"]), "does not speak ACP"),
        (Agent::codex().command(["sh", "-c", "exec claude-agent-acp"]), "does not speak Codex's"),
    ] {
        let rig = Rig::new().await;
        let (_runtime, session) = rig.start(agent).await;
        let refused = failure(&send(&session, "hi").await).await;
        assert!(refused.error.contains(expected), "{refused}");
    }
}

#[tokio::test]
async fn doctor_knows_the_versions_of_the_acp_agents() {
    let (rig, acp) = (Rig::new().await, "harness = 'acp'\ncommand =");
    rig.place.write(
        "project/steerage.toml",
        format!("[agents.a]\n{acp} ['opencode', 'acp']\n[agents.b]\n{acp} ['claude-agent-acp']\n"),
    );
    let ran = rig.place.run(&["doctor"]).await;
    assert!(
        ran.stdout.lines().filter(|line| line.starts_with("ok") && line.contains(" agent ")).count() == 2,
        "{ran:?}"
    );
}
