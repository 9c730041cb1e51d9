//! Finds what the user wrote among all that an agent puts in a request.

use serde_json::Value;

/// What Claude Code puts before a message that it takes into a running turn.
const STEER_LABEL: &str = "The user sent a new message while you were working:\n";
/// How text that an agent adds by itself begins.
const OWN_TEXT: [&str; 5] = [
    "<system-reminder>",
    "[Request interrupted by user",
    "[Image: source:",
    "<environment_context>",
    "<turn_aborted>",
];

#[derive(Default)]
pub(super) struct History {
    /// The user's texts, oldest first.
    pub given: Vec<String>,
    pub calls_since_prompt: usize,
    pub last_result: String,
}

impl History {
    pub(super) fn read(request: &Value) -> Self {
        let mut history = Self::default();
        let messages =
            ["messages", "input"].into_iter().filter_map(|name| request[name].as_array()).flatten();
        for message in messages.filter(|it| it["role"] != "assistant" && it["type"] != "reasoning") {
            if message["type"].as_str().is_some_and(|kind| kind.ends_with("_call_output")) {
                history.calls_since_prompt += 1;
                history.last_result = text_of(&message["output"]);
            }
            let content = &message["content"];
            for block in content.as_array().map_or(std::slice::from_ref(content), Vec::as_slice) {
                history.read_block(block, message["role"] == "user");
            }
        }
        history
    }

    fn read_block(&mut self, block: &Value, is_from_user: bool) {
        let (text, known) = (text_of(block), self.given.len());
        let steers = text.split(STEER_LABEL).skip(1).filter_map(|rest| rest.split("\n\n").next());
        self.given.extend(steers.map(str::to_owned));
        if block["type"] == "tool_result" {
            self.calls_since_prompt += 1;
            self.last_result = text;
        } else if is_from_user
            && self.given.len() == known
            && !OWN_TEXT.iter().any(|own| text.starts_with(own))
        {
            self.given.extend(Some(text.trim().to_owned()).filter(|text| !text.is_empty()));
        }
        if self.given.len() > known {
            self.calls_since_prompt = 0;
        }
    }
}

fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(blocks) => Vec::from_iter(blocks.iter().map(text_of)).join("\n"),
        Value::Object(block) => block.get("text").or(block.get("content")).map(text_of).unwrap_or_default(),
        _ => String::new(),
    }
}
