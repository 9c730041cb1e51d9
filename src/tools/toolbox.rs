//! An agent's host tools, checked once at start.

use std::{sync::Arc, time::Duration};

use jsonschema::Validator;

use super::Tool;
use crate::protocol::{
    frame::Call,
    policy::{Policy, Reach, Ruling, is_host_tool_name},
    schema::compile_schema,
    settings::{ToolTraits, is_plain_name},
    text,
    wire::BridgedTool,
};

/// Model APIs take 64 bytes, and agents add a prefix of 11.
const MAX_NAME_BYTES: usize = 53;

pub(crate) struct Toolbox {
    /// In the order in which they were declared.
    tools: Vec<Arc<Checked>>,
}

pub(super) struct Checked {
    pub tool: Tool,
    pub timeout: Duration,
    pub ruling: Ruling,
    validator: Validator,
}

impl Toolbox {
    pub(crate) fn new(tools: Vec<Tool>, policy: &Policy, default_timeout: Duration) -> Result<Self, String> {
        match tools.iter().find(|tool| !is_host_tool_name(&tool.name)) {
            Some(Tool { name, .. }) => Err(format!("the name {name:?} is reserved; choose another")),
            None => Self::checked(tools, policy, default_timeout),
        }
    }

    /// Tools that a turn's executor runs. With no policy, no name is reserved.
    pub(super) fn declared(
        tools: impl IntoIterator<Item = BridgedTool>,
        timeout: Duration,
    ) -> Result<Self, String> {
        Self::checked(
            tools.into_iter().map(|tool| Tool::declared(tool).timeout(timeout)).collect(),
            &Policy::default(),
            timeout,
        )
    }

    /// Tools to list as they are, whose calls go elsewhere.
    pub(crate) fn listing(tools: Vec<BridgedTool>) -> Self {
        let unchecked = |tool| {
            let validator = jsonschema::validator_for(&true.into()).ok()?;
            Some(Arc::new(Checked {
                tool: Tool::declared(tool),
                timeout: Duration::MAX,
                ruling: Ruling::Deny,
                validator,
            }))
        };
        Self { tools: tools.into_iter().filter_map(unchecked).collect() }
    }

    fn checked(tools: Vec<Tool>, policy: &Policy, default_timeout: Duration) -> Result<Self, String> {
        let mut toolbox = Self { tools: Vec::new() };
        for tool in tools {
            let name = &tool.name;
            if !is_plain_name(name) || name.len() > MAX_NAME_BYTES {
                return Err(format!(
                    "{name:?} is no tool name; use 1 to 53 ASCII letters, digits, `_` and `-`"
                ));
            }
            if toolbox.has(name) {
                return Err(format!("the name {name:?} is taken; choose another"));
            }
            if tool.timeout.is_some_and(|timeout| timeout < Duration::from_millis(1)) {
                return Err(format!("tool {name:?}: its timeout must be at least 1ms"));
            }
            let validator =
                compile_schema(&tool.schema).map_err(|problem| format!("tool {name:?}: {problem}"))?;
            let shared =
                tool.ruled_as.map_or(Ruling::Allow, |(builtin, reach)| policy.rule(builtin, None, reach));
            let (timeout, ruling) =
                (tool.timeout.unwrap_or(default_timeout), policy.rule(name, None, Reach::Safe).max(shared));
            toolbox.tools.push(Arc::new(Checked { tool, timeout, ruling, validator }));
        }
        Ok(toolbox)
    }

    pub(crate) fn only(&self, names: &[String]) -> Self {
        Self {
            tools: self.tools.iter().filter(|checked| names.contains(&checked.tool.name)).cloned().collect(),
        }
    }

    /// Its own tools, and those of `more` that it lacks.
    pub(crate) fn with(&self, more: &Self) -> Self {
        let lacking = more.tools.iter().filter(|checked| !self.has(&checked.tool.name));
        Self { tools: self.tools.iter().chain(lacking).cloned().collect() }
    }

    pub(crate) fn traits(&self, are_listed_once: bool) -> ToolTraits {
        let names = |has_it: fn(&Tool) -> bool| {
            let allowed = self.tools.iter().filter(|checked| checked.ruling != Ruling::Deny);
            allowed.filter(|checked| has_it(&checked.tool)).map(|checked| checked.tool.name.clone()).collect()
        };
        ToolTraits {
            are_listed_once,
            deferrable: names(|tool| tool.is_deferrable),
            idempotent: names(|tool| tool.is_idempotent),
        }
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.tools().any(|tool| tool.name == name)
    }

    pub(crate) fn tools(&self) -> impl Iterator<Item = &Tool> {
        self.tools.iter().map(|checked| &checked.tool)
    }

    /// The tool that `call` may go on to, or what the model is told in its place.
    pub(super) fn vet(&self, call: &Call) -> Result<&Checked, String> {
        let name = &call.name;
        let checked = self.tools.iter().find(|checked| checked.tool.name == *name);
        let checked = checked.ok_or_else(|| format!("There is no tool named {name:?}."))?;
        if checked.ruling == Ruling::Deny {
            return Err(Ruling::refusal(name));
        }
        checked.validator.validate(&call.input).map_err(|error| {
            let problem = error.to_string();
            format!(
                "The input breaks the schema at \"{}\": {}{}",
                error.instance_path(),
                text::tail(&problem, 1_000),
                checked.tool.advice.map(|advice| format!("; {advice}")).unwrap_or_default()
            )
        })?;
        Ok(checked)
    }
}
