//! Turns steps into a streamed reply of OpenAI's Responses API, with Codex's tools.

use serde_json::{Value, json};

use super::reply::Events;
use crate::testing::{Step, script::native_tool_name};

pub(super) async fn write(events: Events, steps: Vec<Step>, given: Vec<String>) {
    let (id, mut input_tokens) = (new_id("resp"), 100);
    events.send("response.created", json!({"response": {"id": id}})).await;
    for step in &steps {
        let item = match (step, step.deltas(&given)) {
            (Step::Call(name, input), _) => call(name, input),
            (_, Some((deltas, pause))) => {
                let (id, mut text) = (new_id("msg"), String::new());
                let (item, kind, member, part) = match step {
                    Step::Think(_) => ("reasoning", "reasoning_summary_text", "summary", "summary_text"),
                    _ => ("message", "output_text", "content", "output_text"),
                };
                let mut item = json!({"type": item, "id": id, "role": "assistant", member: []});
                events.send("response.output_item.added", json!({"item": item})).await;
                for delta in deltas {
                    text += &delta;
                    let event =
                        json!({"item_id": id, "content_index": 0, "summary_index": 0, "delta": delta});
                    events.send(&format!("response.{kind}.delta"), event).await;
                    if !pause.is_zero() {
                        tokio::time::sleep(pause).await;
                    }
                }
                item[member] = json!([{"type": part, "text": text}]);
                item
            }
            (Step::Tokens(count), _) => {
                input_tokens = *count;
                continue;
            }
            (Step::Sleep(pause), _) => {
                tokio::time::sleep(*pause).await;
                continue;
            }
            _ => std::future::pending().await,
        };
        events.send("response.output_item.done", json!({"item": item})).await;
    }
    let usage = json!({"input_tokens": input_tokens, "output_tokens": 10, "total_tokens": input_tokens.saturating_add(10)});
    events.send("response.completed", json!({"response": {"id": id, "usage": usage}})).await;
}

fn call(name: &str, input: &Value) -> Value {
    let text = |member| input[member].as_str().unwrap_or_default();
    let function = |name: &str, arguments: Value| json!({"type": "function_call", "name": name, "arguments": arguments.to_string()});
    let mut item = match name {
        "shell" => function("exec_command", json!({"cmd": input["command"]})),
        "edit" => {
            let lines = String::from_iter(text("content").lines().map(|line| format!("+{line}\n")));
            let patch = format!("*** Begin Patch\n*** Add File: {}\n{lines}*** End Patch", text("file_path"));
            json!({"type": "custom_tool_call", "name": "apply_patch", "input": patch})
        }
        "question" => {
            let part = |(nth, part): (usize, &Value)| json!({"id": format!("q{nth}"), "header": "Question", "question": part["question"], "options": part["options"]});
            let parts = input["questions"].as_array().into_iter().flatten().enumerate().map(part);
            function("request_user_input", json!({"questions": Vec::from_iter(parts)}))
        }
        _ => {
            let name = native_tool_name(name);
            let (namespace, name) =
                name.rsplit_once("__").map_or((None, &*name), |(space, name)| (Some(space), name));
            let mut item = function(name, input.clone());
            item["namespace"] = namespace.into();
            item
        }
    };
    (item["id"], item["call_id"]) = (new_id("fc").into(), new_id("call").into());
    item
}

fn new_id(prefix: &str) -> String {
    format!("{prefix}_{:016x}", rand::random::<u64>())
}
