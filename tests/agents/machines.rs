//! Durable files, rewinds, skills and the sandbox, with the real CLIs.

use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};
use steerage::{Agent, ModelApi, Session, Tool, machine::Sandbox};

use crate::{
    Rig,
    common::{http::*, *},
};

const KEY: &str = "mock-model-dummy-key";

macro_rules! tests {
    ($($name:ident: $check:expr;)+) => {$(
        #[tokio::test]
        async fn $name() {
            $check.await;
        }
    )+};
}

tests! {
    claude_outlives_its_host_and_disk: outlives_its_host_and_disk("harness = 'claude'\nallow = ['shell']");
    codex_outlives_its_host_and_disk: outlives_its_host_and_disk("harness = 'codex'\nallow = ['shell']");
    claude_in_a_sandbox_outlives_its_host_and_disk: outlives_its_host_and_disk("harness = 'claude'\nmachine = 'sandbox'");
    codex_in_a_sandbox_outlives_its_host_and_disk: outlives_its_host_and_disk("harness = 'codex'\nmachine = 'sandbox'");
    claude_rewinds_and_forks: rewinds_and_forks(Agent::claude(), 0);
    codex_rewinds_and_forks: rewinds_and_forks(Agent::codex(), 0);
    opencode_rewinds_and_forks: rewinds_and_forks(crate::opencode(), 1);
    claude_is_confined: is_confined(Agent::claude());
    codex_is_confined: is_confined(Agent::codex());
    opencode_is_confined: is_confined(crate::opencode().model_api(anthropic()));
    claude_agent_acp_is_confined: is_confined(Agent::acp(["claude-agent-acp"]).model_api(anthropic()));
    claude_has_only_the_skills_that_are_named: has_only_the_skills_that_are_named(Agent::claude(), Some(call("Skill", json!({"skill": "host:named"}))));
    codex_has_only_the_skills_that_are_named: has_only_the_skills_that_are_named(Agent::codex(), None);
}

fn anthropic() -> ModelApi {
    ModelApi {
        url: None,
        url_env: Some("ANTHROPIC_BASE_URL".into()),
        key_env: Some("ANTHROPIC_API_KEY".into()),
    }
}

impl Rig {
    fn last_request(&self) -> String {
        self.model.requests().last().unwrap().body.to_string()
    }
}

async fn outlives_its_host_and_disk(config: &str) {
    let rig = Rig::new().await;
    rig.place.write("project/steerage.toml", format!("data_dir = '../data'\n[agents.default]\n{config}"));
    let mut earlier = Vec::new();
    for (nth, expected) in [(1, "1"), (2, "1-2"), (3, "1-2-3")] {
        let mut command = rig.place.steerage(&["serve", "--listen=127.0.0.1:0"]);
        for provider in ["ANTHROPIC", "OPENAI"] {
            command
                .env(format!("{provider}_BASE_URL"), rig.model.url())
                .env(format!("{provider}_API_KEY"), KEY);
        }
        let (mut server, api) = launch(command.env("STEERAGE_TOKEN", TOKEN)).await;
        let answer =
            api.ask("s", &format!("NONCE-{nth} {}", shell(&format!("touch {nth}; ls | paste -sd-")))).await;
        earlier.push(format!("NONCE-{nth}"));
        assert!(
            answer.trim_end().ends_with(expected) && earlier.iter().all(|it| rig.last_request().contains(it)),
            "{answer}"
        );
        assert!(!api.get("/v1/sessions/s/events?limit=1000").await.to_string().contains("session.reseeded"));
        server.kill().await.unwrap();
        eventually(|| rig.place.processes().is_empty()).await;
        std::fs::remove_dir_all(rig.place.path("data/sessions")).unwrap();
    }
}

async fn rewinds_and_forks(agent: Agent, reseeds: usize) {
    let rig = Rig::new().await;
    let (runtime, session) =
        rig.place.start(rig.model.connect(agent).allow(["shell"]).idle_timeout(millis(0))).await;
    let knows = async |session: &Session, files: &str, words: [bool; 4]| {
        let answer = ask(session, &shell("ls | paste -sd-")).await;
        let known = ["KEPT", "ANSWERED", "UNDONE", "FORKED"].map(|word| rig.last_request().contains(word));
        assert!(answer.trim_end().ends_with(files) && known == words, "{answer} {known:?}");
    };
    ask(&session, &format!("KEPT {}[[type 0 ANS]][[say ANSWERED]]", shell("touch one"))).await;
    let bad = send(&session, &format!("UNDONE {}", shell("touch two; rm one"))).await;
    output(&bad).await;
    session.rewind(bad.info().await.unwrap().turn_id.unwrap()).await.unwrap();
    knows(&session, "one", [true, true, false, false]).await;
    assert_eq!(payloads(&session, "session.reseeded").await.len(), reseeds);

    let fork = session.fork("fork", None).await.unwrap();
    ask(&fork, &format!("FORKED {}", shell("touch three"))).await;
    asleep(&runtime, &fork).await;
    let second = fork.fork("second", None).await.unwrap();
    knows(&second, "one-three", [true, true, false, true]).await;
    assert_eq!(payloads(&second, "session.reseeded").await.len(), reseeds);
    session.reseed().await.unwrap();
    knows(&session, "one", [true, true, false, false]).await;
}

async fn is_confined(agent: Agent) {
    let (rig, own) = (Rig::new().await, Arc::new(OnceLock::<Session>::new()));
    let seen = own.clone();
    let look = Tool::with_schema("look", "Looks", json!({"type": "object"}), move |_: Value, _| {
        let files = seen.get().unwrap().files();
        async move { Ok(String::from_utf8_lossy(&files.read("user/out").await?).into_owned()) }
    });
    let agent = rig.model.connect(agent).machine(Sandbox::new()).tool(look).hot_paths(["user/out"]);
    let (runtime, session) = rig.place.start(agent).await;
    own.set(session.clone()).unwrap();
    let secret = rig.place.write("home/secret", "canary");
    let script = format!(
        "(env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline {}; grep -rha dummy-key /agent /tmp; curl -s -m 9 {} && echo REACHED; ls {}) \
         2>/dev/null > /tmp/.all; (grep -ac -e 'mock-model-d[u]' -e 'can[a]ry' -e '^REACHED' -e '^steerage.db' /tmp/.all; pwd) > out",
        secret.display(),
        rig.model.url(),
        rig.place.path("data").display()
    );
    assert_eq!(
        ask(&session, &(shell(&script) + "[[tool look {}]]"))
            .await
            .trim_end()
            .rsplit([' ', '\n'])
            .take(2)
            .collect::<Vec<_>>(),
        ["/user", "0"]
    );
    assert!(
        rig.model
            .requests()
            .iter()
            .all(|request| request.credential.as_ref().is_some_and(|it| it.ends_with(KEY)))
    );
    runtime.shutdown().await.unwrap();
}

async fn has_only_the_skills_that_are_named(agent: Agent, own_tool: Option<String>) {
    let rig = Rig::new().await;
    for name in ["named", "other"] {
        rig.place.write(
            &format!("given/skills/{name}/SKILL.md"),
            format!("---\nname: {name}\ndescription: ABOUT-{name}\n---\nBODY-{name}"),
        );
    }
    let agent = rig.model.connect(agent).host_dir(rig.place.path("given")).skills(["named"]).allow(["shell"]);
    let (_runtime, session) = rig.place.start(agent).await;
    ask(&session, "hi").await;
    assert!(rig.sent().contains("ABOUT-named") && !rig.sent().contains("ABOUT-other"));
    let read = shell("cat $STEERAGE_HOST_DIR/skills/named/SKILL.md");
    ask(&session, &own_tool.unwrap_or(read)).await;
    assert!(rig.sent().contains("BODY-named"));
}
