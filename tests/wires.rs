//! The conformance suite on the fake, on each wire, and the settings that go with each.

mod common;

const FAKE: [&str; 2] = [env!("CARGO_BIN_EXE_steerage"), "fake"];

mod claude {
    steerage::conformance_suite!(steerage::Agent::claude().command(super::FAKE));
}

mod codex {
    steerage::conformance_suite!(steerage::Agent::codex().command(super::FAKE));
}

mod acp_through_the_shim {
    steerage::conformance_suite!(steerage::Agent::acp(super::FAKE.into_iter().chain(["--no-http"])));
}

mod settings {
    use serde_json::json;
    use steerage::{Agent, Error, Prices};

    use super::{FAKE, common::*};

    #[tokio::test]
    async fn a_limit_that_a_harness_cannot_enforce_is_refused_at_start() {
        let (prices, unknown) =
            (Prices { input: 1.0, cached_input: 1.0, output: 1.0 }, || Agent::acp(["my-agent"]));
        for (agent, expected) in [
            (Agent::claude().prices(prices), "prices"),
            (Agent::claude().acp_mode("ask"), "acp_mode"),
            (Agent::codex().budget_usd(1.0), "budget_usd"),
            (Agent::codex().prices(Prices { input: -1.0, ..prices }), "prices"),
            (Agent::codex().require_approval(["web"]), "ask"),
            (Agent::codex().deny(["read"]), "deny"),
            (Agent::acp([""; 0]), "command"),
            (Agent::acp(["opencode", "acp"]).budget_usd(1.0), "budget_usd"),
            (Agent::acp(["opencode", "acp"]).output_schema(json!({"type": "object"})), "output_schema"),
            (unknown().deny(["shell"]), "deny"),
            (Agent::acp(["env", "-i", "opencode", "acp"]).deny(["shell"]), "deny"),
            (Agent::acp(["my-agent", "opencode.json"]).deny(["shell"]), "deny"),
            (unknown().require_approval(["edit"]), "ask"),
            (unknown().builtin_tools(false), "builtin_tools"),
        ] {
            let refusal = Place::new().builder().agent("default", agent).start().await.unwrap_err();
            assert!(matches!(refusal, Error::Config { key, .. } if key == expected), "{refusal}");
        }
        let known = Agent::acp(["npx", "@agentclientprotocol/claude-agent-acp@0.117.1"]).deny(["shell"]);
        Place::new().start(known).await;
    }

    #[tokio::test]
    async fn the_process_count_returns_to_its_baseline_after_fifty_sessions() {
        let place = Place::new();
        let agent =
            Agent::codex().command(["sh", "-c", r#"sleep 600 & exec "$@""#, "sh"].into_iter().chain(FAKE));
        let (runtime, _) =
            start(place.builder().max_active(5).agent("default", agent.idle_timeout(millis(1)))).await;
        let converse = async |nth: u32| ask(&runtime.session(nth.to_string()).unwrap(), "hi").await;
        assert_eq!(futures::future::join_all((0..50).map(converse)).await, ["echo: hi"; 50]);
        eventually(|| place.processes().is_empty()).await;
    }

    #[tokio::test]
    async fn the_config_file_takes_each_harness_and_the_fake_in_process_speaks_it() {
        let place = Place::new();
        let config = format!(
            "[agents.codex]\nharness = 'codex'\ncommand = {FAKE:?}\nprices = {{ input = 1, cached_input = 0.1, output = 8 }}\n\
             [agents.acp]\nharness = 'acp'\ncommand = {FAKE:?}\nacp_meta = {{ a = 1 }}\n\
             model_api = {{ url = 'http://localhost', url_env = 'URL', key_env = 'K' }}\n"
        );
        place.write("project/steerage.toml", config);
        for (name, agent) in [("codex", Agent::codex()), ("acp", Agent::acp(["my-agent"]))] {
            assert_eq!(place.run(&["run", "--agent", name, "hi"]).await.stdout, "echo: hi\n");
            let other = Place::new();
            let (_runtime, session) = other.start(agent.played_by(Default::default())).await;
            assert_eq!(ask(&session, "hi").await, "echo: hi");
        }
    }

    #[tokio::test]
    async fn the_shim_turns_a_lost_host_into_an_error_and_ends_with_its_stdin() {
        let (place, closed) = (Place::new(), tokio::net::TcpSocket::new_v4().unwrap());
        closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let mut shim = place.steerage(&[]);
        let mut shim = shim
            .env("STEERAGE_DOOR", closed.local_addr().unwrap().to_string())
            .stdin(std::process::Stdio::piped())
            .spawn()
            .unwrap();
        use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
        shim.stdin.as_mut().unwrap().write_all(b"{\"id\": 7, \"method\": \"ping\"}\n").await.unwrap();
        let line =
            soon(BufReader::new(shim.stdout.as_mut().unwrap()).lines().next_line()).await.unwrap().unwrap();
        assert!(line.contains("\"id\":7") && line.contains("cannot be reached"), "{line}");
        assert_eq!(process::finish(shim).await.code, Some(0));
    }
}
