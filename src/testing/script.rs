//! What a fake agent or a mock model does with a message.

use std::{path::PathBuf, time::Duration};

use serde_json::Value;

/// Chooses the steps for each message.
///
/// A message that holds directives, such as `[[say Hello]]`, plays those; each [`Step`] gives its own.
/// Any other plays the first rule whose text it contains, and with no such rule it is answered `echo: `
/// and its text. If the last step is a call, the answer is `tool result: ` and the result. A steer that is
/// taken after a call replaces the rest of the steps with its own.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Script {
    rules: Vec<(String, Vec<Step>)>,
    /// The working directory, if it is not that of this process.
    pub(super) dir: PathBuf,
}

/// One thing that a scripted agent does.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Step {
    /// `[[say TEXT]]`: a message.
    Say(String),
    /// `[[think TEXT]]`: a thought.
    Think(String),
    /// `[[type MS TEXT]]`: a message, word by word with this pause after each.
    Type(Duration, String),
    /// `[[flood N]]`: a message of this many 20-byte deltas, at full speed.
    Flood(usize),
    /// `[[tool NAME JSON]]`: a call to a host tool, or to `shell`, `read`, `edit`, `web` or `question` with
    /// the input of Claude's `Bash`, `Read`, `Write`, `WebFetch` or `AskUserQuestion`. The fake asks leave for
    /// those, and then runs nothing.
    Call(String, Value),
    /// `[[recall]]`: a message that lists, as JSON, every text that the agent has been given.
    Recall,
    /// `[[sleep MS]]`: a pause.
    Sleep(Duration),
    /// `[[hang]]`: silence until it is interrupted.
    Hang,
    /// `[[status CODE]]`: the model's API answers with this HTTP error.
    Status(u16),
    /// `[[limited SECONDS]]`: the model's API answers 429, and names this long a wait.
    Limited(u64),
    /// `[[tokens N]]`: the reply reports this many input tokens. Only the mock.
    Tokens(u64),
    /// `[[once STEP]]`: the step, but only the first time that this text is played.
    Once(Box<Step>),
    /// `[[write PATH TEXT]]`: writes a file in the working directory, with no call. Only the fake.
    Write(PathBuf, String),
    /// `[[freeze]]`: silence, and deafness to interrupts. Only the fake.
    Freeze,
    /// `[[exit CODE]]`: the process exits in mid-turn. Only the fake.
    Exit(u8),
    /// `[[stdout TEXT]]`: a raw line, be it noise or a frame of your own. Only the fake.
    Stdout(String),
    /// `[[stderr TEXT]]`: a line on stderr. Only the fake.
    Stderr(String),
    /// `[[unprompted TEXT]]`: after this turn, one that nobody asked for. It plays the rule for this text,
    /// or else says it. Only the fake.
    Unprompted(String),
    /// `[[background MS]]`: a background task, which ends after this long. Only the fake.
    Background(Duration),
}

impl Script {
    /// A script with no rules.
    pub fn new() -> Self {
        Self::default()
    }

    /// Plays `steps` for a message that contains `text`.
    pub fn on(mut self, text: impl Into<String>, steps: impl IntoIterator<Item = Step>) -> Self {
        self.rules.push((text.into(), steps.into_iter().collect()));
        self
    }

    pub(super) fn within(self, dir: PathBuf) -> Self {
        Self { dir, ..self }
    }

    pub(super) fn steps(&self, message: &str) -> Vec<Step> {
        let directives = directives(message);
        match self.rule(message) {
            _ if !directives.is_empty() => directives,
            Some(steps) => steps,
            None => vec![Step::Say(format!("echo: {message}"))],
        }
    }

    pub(super) fn rule(&self, message: &str) -> Option<Vec<Step>> {
        self.rules.iter().find(|(text, _)| message.contains(text)).map(|(_, steps)| steps.clone())
    }
}

impl Step {
    /// A message.
    pub fn say(text: impl Into<String>) -> Self {
        Self::Say(text.into())
    }

    /// A tool call.
    pub fn call(tool: impl Into<String>, input: Value) -> Self {
        Self::Call(tool.into(), input)
    }

    /// The deltas of a step that writes text, and the pause after each.
    pub(super) fn deltas(
        &self,
        given: &[String],
    ) -> Option<(Box<dyn Iterator<Item = String> + Send + '_>, Duration)> {
        let whole = |text: String| Some((Box::new([text].into_iter()) as _, Duration::ZERO));
        match self {
            Self::Say(text) | Self::Think(text) => whole(text.clone()),
            Self::Recall => whole(Value::from(given).to_string()),
            Self::Type(pause, text) => Some((Box::new(text.split_inclusive(' ').map(str::to_owned)), *pause)),
            Self::Flood(count) => {
                Some((Box::new((0..*count).map(|nth| format!("{nth:019} "))), Duration::ZERO))
            }
            _ => None,
        }
    }
}

/// The name under which Claude Code knows a tool.
pub(super) fn native_tool_name(name: &str) -> String {
    match name {
        "shell" => "Bash".into(),
        "read" => "Read".into(),
        "edit" => "Write".into(),
        "web" => "WebFetch".into(),
        "question" => "AskUserQuestion".into(),
        _ if name.starts_with("mcp__") || name.starts_with(char::is_uppercase) => name.into(),
        _ => format!("mcp__host__{name}"),
    }
}

fn directives(mut text: &str) -> Vec<Step> {
    let mut steps = Vec::new();
    while let Some((_, rest)) = text.split_once("[[") {
        text = rest;
        if let Some((step, rest)) = directive(rest, true) {
            steps.push(step);
            text = rest;
        }
    }
    steps
}

/// Reads one directive from after its `[[`, and returns the text after it too.
fn directive(text: &str, may_nest: bool) -> Option<(Step, &str)> {
    let (name, text) = text.split_at(text.find(|char: char| !char.is_ascii_lowercase())?);
    let text = text.strip_prefix(' ').unwrap_or(text);
    if name == "once" && may_nest {
        return directive(text, false).map(|(step, rest)| (Step::Once(Box::new(step)), rest));
    }
    if name == "tool" {
        // The input may hold `]]` itself, so JSON decides where it ends.
        let (tool, text) = text.split_once(' ')?;
        let mut values = serde_json::Deserializer::from_str(text).into_iter();
        let input = values.next()?.ok()?;
        return Some((Step::call(tool, input), text[values.byte_offset()..].strip_prefix("]]")?));
    }
    let (argument, rest) = text.split_once("]]")?;
    let millis = |text: &str| text.parse().ok().map(Duration::from_millis);
    let step = match name {
        "say" => Step::say(argument),
        "think" => Step::Think(argument.into()),
        "type" => argument
            .split_once(' ')
            .and_then(|(pause, text)| Some(Step::Type(millis(pause)?, text.into())))?,
        "flood" => Step::Flood(argument.parse().ok()?),
        "recall" => Step::Recall,
        "sleep" => Step::Sleep(millis(argument)?),
        "hang" => Step::Hang,
        "status" => Step::Status(argument.parse().ok()?),
        "limited" => Step::Limited(argument.parse().ok()?),
        "tokens" => Step::Tokens(argument.parse().ok()?),
        "background" => Step::Background(millis(argument)?),
        "write" => argument.split_once(' ').map(|(path, text)| Step::Write(path.into(), text.into()))?,
        "freeze" => Step::Freeze,
        "exit" => Step::Exit(argument.parse().ok()?),
        "stdout" => Step::Stdout(argument.into()),
        "stderr" => Step::Stderr(argument.into()),
        "unprompted" => Step::Unprompted(argument.into()),
        _ => return None,
    };
    Some((step, rest))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn directives_come_before_rules_and_rules_before_the_echo() {
        let script = Script::new().on("order", [Step::Hang]);
        assert_eq!(
            script.steps(r#"order [[tool t {"a": [[1]]}]] [[wiki]] [[once exit 3]][[say é]]"#),
            [Step::call("t", json!({"a": [[1]]})), Step::Once(Box::new(Step::Exit(3))), Step::say("é")]
        );
        assert_eq!(script.steps("my order [[sleep soon]]"), [Step::Hang]);
        assert_eq!(script.steps("hi [["), [Step::say("echo: hi [[")]);
    }
}
