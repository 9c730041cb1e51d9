use futures::StreamExt;
use serde_json::json;
use steerage::{Agent, FailureCode, Image};

use crate::{Rig, common::*};

/// A PNG of one transparent pixel.
pub(crate) const PIXEL: &[u8] =
    b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\x06\0\0\0\x1f\x15\xc4\x89\
    \0\0\0\nIDATx\x9cc\0\x01\0\0\x05\0\x01\r\n-\xb4\0\0\0\0IEND\xaeB`\x82";

#[tokio::test]
async fn doctor_knows_the_version_and_whether_there_is_a_credential() {
    let rig = Rig::new().await;
    let ran = process::run(&mut rig.steerage(&["doctor"])).await;
    assert!(
        ran.code == Some(0) && ran.stdout.contains("Claude Code 2.") && ran.stdout.contains("api_key"),
        "{ran:?}"
    );
    let ran = rig.place.run(&["doctor"]).await;
    assert!(ran.code == Some(1) && ran.stdout.contains("set ANTHROPIC_API_KEY"), "{ran:?}");
    assert!(rig.model.requests().is_empty());
}

#[tokio::test]
async fn model_effort_and_instructions_reach_the_request_and_change_on_resume() {
    let rig = Rig::new().await;
    let (runtime, session) =
        rig.start(Agent::claude().model("claude-sonnet-4-6").effort("low").instructions("Be terse.")).await;
    ask(&session, "hi").await;
    let request = rig.last_request();
    assert_eq!(
        (&request["model"], &request["output_config"]["effort"]),
        (&json!("claude-sonnet-4-6"), &json!("low"))
    );
    assert!(request["system"].to_string().contains("Be terse."));
    runtime.shutdown().await.unwrap();

    let (_runtime, session) = rig.start(Agent::claude().instructions("Be wordy.")).await;
    assert_eq!(ask(&session, "[[recall]]").await, r#"["hi","[[recall]]"]"#);
    let request = rig.last_request().to_string();
    assert!(request.contains("Be wordy.") && !request.contains("Be terse."));
}

#[tokio::test]
async fn project_instructions_are_plain_text_and_can_be_turned_off() {
    for file in ["CLAUDE.md", "AGENTS.md"] {
        for is_on in [true, false] {
            let rig = Rig::new().await;
            rig.place.write(&format!("project/{file}"), "Use tabs. @imported.md");
            rig.place.write("project/imported.md", "the imported text");
            let agent = Agent::claude().workspace(rig.place.path("project")).project_instructions(is_on);
            ask(&rig.start(agent).await.1, "hi").await;
            let request = rig.last_request().to_string();
            assert_eq!(request.matches("Use tabs.").count(), usize::from(is_on), "{file}");
            assert!(!request.contains("the imported text"));
        }
    }
}

#[tokio::test]
async fn max_turns_fails_the_turn() {
    let rig = Rig::new().await;
    let (_runtime, session) = rig.start(Agent::claude().max_turns(2)).await;
    let failure = failure(&send(&session, &shell("pwd").repeat(3)).await).await;
    assert_eq!((failure.code, failure.retryable), (FailureCode::MaxTurns, false));
    assert_eq!(ask(&session, "[[say next]]").await, "next");
}

#[tokio::test]
async fn an_output_schema_gives_a_result_or_a_failure() {
    let rig = Rig::new().await;
    let schema =
        json!({"type": "object", "properties": {"score": {"type": "integer"}}, "required": ["score"]});
    let (_runtime, session) = rig.start(Agent::claude().builtin_tools(false).output_schema(schema)).await;
    let reply =
        soon(send(&session, &call("StructuredOutput", json!({"score": 3}))).await.reply()).await.unwrap();
    assert_eq!(reply.result, Some(json!({"score": 3})));
    assert_eq!(failure(&send(&session, "[[say prose]]").await).await.code, FailureCode::InvalidOutput);
    assert!(payloads(&session, "tool.call.started").await.is_empty());
}

#[tokio::test]
async fn images_reach_the_model() {
    let rig = Rig::new().await;
    let (_runtime, session) = rig.start(Agent::claude()).await;
    let image = Image::new("image/png", PIXEL);
    assert_eq!(output(&session.send("[[say a dot]]").image(image.clone()).await.unwrap()).await, "a dot");
    assert!(rig.last_request()["messages"].to_string().contains(&image.data));
}

#[tokio::test]
async fn raw_frames_are_there_for_those_who_ask() {
    let rig = Rig::new().await;
    let (_runtime, session) = rig.start(Agent::claude()).await;
    let mut results =
        session.raw_frames().filter(|line| std::future::ready(line.contains(r#""type":"result""#)));
    ask(&session, "[[say raw]]").await;
    assert!(soon(results.next()).await.unwrap().contains(r#""result":"raw""#));
}
