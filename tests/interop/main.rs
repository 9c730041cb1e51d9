//! The server as other programs see it: curl, schemathesis, a generated client, and the example bots.
//!
//! It needs the real Claude Code, `curl` and `jq`, the packages of `requirements.txt` on the PATH, and an
//! `npm install` in `examples/bot` and `tests/mcp`, with Node 22.

#[path = "../common/mod.rs"]
mod common;

use std::{net::TcpListener, process::Stdio, time::Duration};

use steerage::testing::{MockModel, Script, Step};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

use self::common::{http::*, process::BINARY, *};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const TOOL_SECRET: &str = "whsec_YSBzZWNyZXQgZm9yIHRoZXNlIHRlc3Rz";

/// The example's project, on ports that stay the same through a restart.
struct Rig {
    place: Place,
    model: MockModel,
    ports: [u16; 2],
}

impl Rig {
    async fn new(script: Script) -> Self {
        let ports = [(); 2]
            .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
            .map(|it| it.local_addr().unwrap().port());
        let (place, config) = (Place::new(), include_str!("../../examples/bot/steerage.toml"));
        let config =
            format!("listen = \"127.0.0.1:{}\"\n{}", ports[0], config.replace("9000", &ports[1].to_string()));
        place.write("project/steerage.toml", config);
        Self { place, model: MockModel::start(script).await.unwrap(), ports }
    }

    fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(words[0]);
        command
            .args(&words[1..])
            .current_dir(self.place.path("project"))
            .env_clear()
            .envs(self.place.environment());
        command.envs([("STEERAGE_TOKEN", TOKEN), ("TOOL_SECRET", TOOL_SECRET), ("LANG", "C.UTF-8")]);
        command.envs([("ANTHROPIC_BASE_URL", self.model.url()), ("ANTHROPIC_API_KEY", "a-dummy-key")]);
        command
            .env("STEERAGE_URL", format!("http://127.0.0.1:{}", self.ports[0]))
            .env("PORT", self.ports[1].to_string());
        command.stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    async fn serve(&self) -> (Child, Api) {
        launch(&mut self.command(&[BINARY, "serve"])).await
    }
}

/// Its stdout, if it succeeds.
async fn succeed(command: &mut Command) -> String {
    let output = tokio::time::timeout(Duration::from_mins(5), command.output()).await.unwrap();
    let output =
        output.unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.as_std().get_program()));
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{stdout}{stderr}");
    stdout.into()
}

struct Bot(Child, Lines<BufReader<ChildStdout>>);

impl Bot {
    fn start(rig: &Rig, words: &[&str]) -> Self {
        let mut child = rig.command(words).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self(child, lines)
    }

    async fn tell(&mut self, line: &str) {
        self.0.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).await.unwrap();
    }

    async fn says(&mut self, expected: &str) {
        while !soon(self.1.next_line()).await.unwrap().expect("the bot ended").contains(expected) {}
    }
}

/// The bot's tool answers only a call whose signature the `standardwebhooks` package has verified.
async fn bot_survives_a_restart_of_either_side(words: &[&str]) {
    let rig = Rig::new(Script::new()).await;
    let ((mut server, _), mut bot) = (rig.serve().await, Bot::start(&rig, words));
    bot.tell(r#"[[tool refund {"order": 7}]]"#).await;
    bot.says("Allow refund").await;
    server.kill().await.unwrap();
    bot.tell("yes").await;
    let (_server, api) = rig.serve().await;
    bot.says("Refunded order 7.").await;

    bot.0.kill().await.unwrap();
    api.send("chat", r#"[[tool refund {"order": 8}]]"#).await;
    let mut bot = Bot::start(&rig, words);
    bot.says("8}? yes/no").await;
    bot.tell("yes").await;
    bot.says("Refunded order 8.").await;
}

#[tokio::test]
async fn the_python_bot_survives_a_restart_of_either_side() {
    bot_survives_a_restart_of_either_side(&["python", &format!("{ROOT}/examples/bot/bot.py")]).await;
}

#[tokio::test]
async fn the_typescript_bot_survives_a_restart_of_either_side() {
    let [loader, bot] =
        ["node_modules/tsx/dist/loader.mjs", "bot.ts"].map(|file| format!("{ROOT}/examples/bot/{file}"));
    bot_survives_a_restart_of_either_side(&["node", "--import", &loader, &bot]).await;
}

#[tokio::test]
async fn a_generated_client_holds_a_conversation() {
    let rig = Rig::new(Script::new()).await;
    let (_server, api) = rig.serve().await;
    rig.place.write("project/openapi.json", api.get("/openapi.json").await.to_string());
    let generate = ["generate", "--path=openapi.json", "--meta=none", "--output-path=steerage_client"];
    succeed(rig.command(&["openapi-python-client"]).args(generate)).await;
    rig.place.write("project/generated.py", include_str!("generated.py"));
    succeed(&mut rig.command(&["mypy", "--strict", "--follow-imports=silent", "generated.py"])).await;
    let replies = succeed(&mut rig.command(&["python", "generated.py"])).await;
    assert!(
        replies.starts_with("echo: My name is Ada.\n") && replies.matches("Ada").count() == 2,
        "{replies}"
    );
}

#[tokio::test]
async fn schemathesis_finds_no_server_error_and_no_answer_that_breaks_the_schema() {
    let rig = Rig::new(Script::new()).await;
    rig.place
        .write("project/steerage.toml", "listen = \"127.0.0.1:0\"\n[agents.default]\nharness = \"fake\"\n");
    let (_server, api) = rig.serve().await;
    // Ids that it is likely to try, so that it gets past 404 to answers with every sort of event.
    for (session, text) in
        [("0", "[[think hm]][[say hi]]"), ("0", "[[status 500]]"), ("0", &shell("make")), ("00", "hi")]
    {
        api.send(session, text).await;
    }
    api.first("0", "session.requiresAction").await;
    // A long poll would outlast its patience.
    rig.place.write("project/schemathesis.toml", "[parameters]\n\"query.wait\" = 1\n");
    let checks =
        "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance";
    let examples = std::env::var("SCHEMATHESIS_EXAMPLES").unwrap_or_else(|_| "25".into());
    let mut command =
        rig.command(&["schemathesis", "run", &format!("{}/openapi.json", api.url), "--checks", checks]);
    command.args([
        "--header",
        &format!("Authorization: Bearer {TOKEN}"),
        "--seed=1",
        "--max-examples",
        &examples,
    ]);
    let report =
        succeed(command.args(["--phases=examples,coverage,fuzzing", "--suppress-health-check=all"])).await;
    assert!(report.contains("passed") && !report.contains("FAILURES"), "{report}");
}

/// Runs the README's own lines.
#[tokio::test]
async fn with_curl_and_the_readme_a_turn_is_steered_and_approved_through_a_kill() {
    let script = Script::new()
        .on("Create notes.txt", [Step::call("shell", serde_json::json!({"command": "touch notes.txt"}))]);
    let rig = Rig::new(script).await;
    rig.place.write("project/steerage.toml", format!("listen = \"127.0.0.1:{}\"\n", rig.ports[0]));
    let readme = include_str!("../../README.md").replace("7433", &rig.ports[0].to_string());
    let curl = async |words: &str| {
        let [setup, line] =
            ["api() {", words].map(|it| readme.lines().find(|line| line.contains(it)).unwrap());
        succeed(&mut rig.command(&["bash", "-ec", &format!("{setup}\n{line}")])).await
    };
    let (mut server, api) = rig.serve().await;
    assert!(curl("/messages -d").await.contains(r#""sequence":1"#));
    api.first("s1", "session.requiresAction").await;
    assert!(curl("/steer").await.contains(r#""landed":true"#));
    server.kill().await.unwrap();

    let (_server, api) = rig.serve().await;
    let follow = readme.lines().filter(|line| line.contains("api() {") || line.contains("text/event-stream"));
    let follow = Vec::from_iter(follow).join("\n").replace("{ curl", "{ exec curl").replace(" &", "");
    let mut stream = Bot::start(&rig, &["bash", "-c", &follow]);
    stream.says("session.requiresAction").await;
    assert!(curl(r#""allow": true"#).await.contains("changed"));
    assert!(curl("?wait=").await.contains(r#""state":"completed""#));
    stream.says("turn.completed").await;
    let messages = api.get("/v1/sessions/s1/messages?state=completed").await;
    assert_eq!(messages["messages"].as_array().unwrap().len(), 2);
    assert_eq!(api.first("s1", "request.settled").await["outcome"], "allowed");
}

#[tokio::test]
async fn the_official_mcp_client_starts_a_session_and_waits_on_it() {
    let rig = Rig::new(Script::new()).await;
    let _server = rig.serve().await;
    assert_eq!(
        succeed(&mut rig.command(&["node", &format!("{ROOT}/tests/mcp/client.ts")])).await,
        "11 tools; echo: hi\n"
    );
}

#[tokio::test]
async fn the_official_mcp_client_calls_a_closure_through_the_standalone_bridge() {
    let (rig, tool) = (
        Rig::new(Script::new()).await,
        steerage::wire::BridgedTool::new("add", "Adds", serde_json::json!({"type": "object"})),
    );
    let bridge = steerage::ToolBridge::create([tool]).await.unwrap();
    let record = bridge.arm(async |_| Ok("ran"), 10);
    let words = ["node", &format!("{ROOT}/tests/mcp/bridge.ts"), bridge.mcp_config_path().to_str().unwrap()];
    assert_eq!(succeed(&mut rig.command(&words)).await, "add ran 10 times\n");
    let ran = record.tool_results().iter().filter(|result| result.content == "ran").count();
    assert_eq!((record.tool_uses().len(), record.tool_results().len(), ran), (50, 50, 10));
}
