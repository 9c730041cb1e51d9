//! Which tool calls run, which ask and which are refused. The same rules hold on every harness.

use std::str::FromStr;

pub(crate) const SHELL: &str = "shell";
pub(crate) const READ: &str = "read";
pub(crate) const EDIT: &str = "edit";
pub(crate) const WEB: &str = "web";
/// The agent asks a person something. Only `deny` can name it, since it always asks.
pub(crate) const QUESTION: &str = "question";
pub(crate) const BUILTIN_TOOLS: [&str; 5] = [SHELL, READ, EDIT, WEB, QUESTION];

/// Whether `name` is neither a built-in tool's nor that of a tool of another MCP server.
pub(crate) fn is_host_tool_name(name: &str) -> bool {
    !BUILTIN_TOOLS.contains(&name) && !name.starts_with("mcp__")
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Policy {
    pub deny: Vec<Rule>,
    pub ask: Vec<Rule>,
    pub allow: Vec<Rule>,
}

/// The stricter is the greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Ruling {
    Allow,
    Ask,
    Deny,
}

impl Ruling {
    /// What the model is told of a call that is denied.
    pub(crate) fn refusal(tool: &str) -> String {
        format!("The tool {tool:?} is denied by policy.")
    }
}

/// What is known of a call besides its tool.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    /// A host tool, or plain file access inside the workspace.
    Safe,
    Unknown,
    /// It may change the files that configure agents, which no rule can allow.
    Protected,
}

impl Policy {
    pub(crate) fn denies(&self, tool: &str) -> bool {
        self.deny.iter().any(|rule| rule.matches(tool, None))
    }

    pub(crate) fn asks_about(&self, tool: &str) -> bool {
        self.ask.iter().any(|rule| rule.matches(tool, None))
    }

    pub(crate) fn rule(&self, tool: &str, command: Option<&str>, reach: Reach) -> Ruling {
        let any = |rules: &[Rule]| rules.iter().any(|rule| rule.matches(tool, command));
        if any(&self.deny) {
            Ruling::Deny
        } else if reach == Reach::Protected || any(&self.ask) {
            Ruling::Ask
        } else if reach == Reach::Safe || any(&self.allow) {
            Ruling::Allow
        } else {
            Ruling::Ask
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Rule {
    /// One tool, or as `mcp__SERVER` all the tools of a server.
    Tool(String),
    /// `shell(PATTERN)`, where `*` stands for any text.
    Command(String),
}

impl Rule {
    fn matches(&self, tool: &str, command: Option<&str>) -> bool {
        match self {
            Self::Tool(name) => match tool.strip_prefix(name) {
                Some(rest) => rest.is_empty() || is_server(name) && rest.starts_with("__"),
                None => false,
            },
            Self::Command(pattern) => {
                tool == SHELL
                    && command.is_some_and(|command| is_simple(command) && fits(pattern, command.trim()))
            }
        }
    }
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(rule: &str) -> Result<Self, String> {
        let Some((tool, rest)) = rule.split_once('(') else { return Ok(Self::Tool(rule.to_owned())) };
        match rest.strip_suffix(')').map(str::trim) {
            _ if tool != SHELL => Err(format!("{rule:?} has a pattern, which only `shell` takes")),
            None | Some("") => Err(format!("{rule:?} is not of the form `shell(cargo test *)`")),
            Some(pattern) if !is_simple(pattern) => Err(format!(
                "{rule:?} can match nothing: a pattern covers one simple command, with no list, pipe, \
                 redirection or substitution"
            )),
            Some(pattern) => Ok(Self::Command(pattern.to_owned())),
        }
    }
}

fn is_server(name: &str) -> bool {
    name.strip_prefix("mcp__").is_some_and(|server| !server.contains("__"))
}

/// Whether a shell would run `command` as one program with arguments. When in doubt, no.
fn is_simple(command: &str) -> bool {
    let (mut quote, mut chars) = (None, command.trim().chars());
    while let Some(char) = chars.next() {
        match (quote, char) {
            (_, '\n' | '\r' | '\0') => return false,
            (Some(open), _) if char == open => quote = None,
            (Some('\''), _) => {}
            (_, '$' | '`') => return false,
            (_, '\\') if matches!(chars.next(), None | Some('\n')) => return false,
            (None, '\'' | '"') => quote = Some(char),
            (None, ';' | '&' | '|' | '<' | '>' | '(' | ')' | '#') => return false,
            _ => {}
        }
    }
    quote.is_none()
}

/// A final ` *` also stands for no more arguments, so `cargo test *` covers `cargo test`.
fn fits(pattern: &str, command: &str) -> bool {
    glob(pattern, command) || pattern.strip_suffix(" *").is_some_and(|bare| glob(bare, command))
}

fn glob(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    between
        .and_then(|text| middle.split('*').try_fold(text, |text, piece| Some(text.split_once(piece)?.1)))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::{Reach::*, Ruling::*, *};

    fn policy(deny: &[&str], ask: &[&str], allow: &[&str]) -> Policy {
        let rules = |texts: &[&str]| texts.iter().map(|text| text.parse().unwrap()).collect();
        Policy { deny: rules(deny), ask: rules(ask), allow: rules(allow) }
    }

    #[test]
    fn deny_beats_ask_and_ask_beats_allow() {
        let policy = policy(&["a"], &["a", "b"], &["a", "b", "c", "edit"]);
        assert_eq!(
            ["a", "b", "c", "d"].map(|tool| policy.rule(tool, None, Unknown)),
            [Deny, Ask, Allow, Ask]
        );
        assert_eq!(["a", "b", "d"].map(|tool| policy.rule(tool, None, Safe)), [Deny, Ask, Allow]);
        assert_eq!(policy.rule("edit", None, Protected), Ask);
    }

    #[test]
    fn a_server_rule_covers_only_that_server() {
        let policy = policy(&[], &[], &["mcp__git", "mcp__db__read", "read"]);
        let tools = ["mcp__git__log", "mcp__github__log", "mcp__db__read", "mcp__db__read__all", "read__x"];
        assert_eq!(tools.map(|tool| policy.rule(tool, None, Unknown)), [Allow, Ask, Allow, Ask, Ask]);
    }

    #[test]
    fn a_pattern_matches_one_simple_command() {
        let policy = policy(&[], &[], &["shell(cargo test *)", "shell(git * --stat)"]);
        let rule = |command| policy.rule(SHELL, Some(command), Unknown);
        for command in
            ["cargo test", " cargo test -p a ", "cargo test 'a; $b'", "cargo test \"a|b\"", "git log --stat"]
        {
            assert_eq!(rule(command), Allow, "{command}");
        }
        let others = [
            "cargo testify",
            "git --stat",
            "X=1 cargo test",
            "cargo test; rm x",
            "cargo test && rm x",
            "cargo test & rm x",
            "cargo test | sh",
            "cargo test > x",
            "cargo test <(rm x)",
            "cargo test $(rm x)",
            "cargo test \"`rm x`\"",
            "cargo test \\'; rm x; \\'",
            "cargo test $'\\''; rm x",
            "cargo test\nrm x",
            "cargo test 'open",
            "git push # --stat",
        ];
        for command in others {
            assert_eq!(rule(command), Ask, "{command}");
        }
    }

    #[test]
    fn a_rule_that_can_match_nothing_is_refused() {
        for rule in ["edit(*.rs)", "shell()", "shell(ls", "shell(a | b)"] {
            assert!(rule.parse::<Rule>().is_err(), "{rule}");
        }
    }
}
