//! The `[tools]` of a config, and the token that their results come back under.

use std::{env, fs};

use reqwest::Url;
use serde_json::json;
use steerage::{
    Finding, Health, Tool,
    server::{Token, UrlTool},
};

use super::{Config, Set, file::ToolTable};
use crate::error::CliError;

pub(crate) fn token_from_env() -> Result<Option<Token>, CliError> {
    let invalid = |error: steerage::server::TokenError| CliError::Config {
        place: "STEERAGE_TOKEN".into(),
        problem: error.to_string(),
    };
    env::var_os("STEERAGE_TOKEN").map(|text| Token::new(&text.to_string_lossy()).map_err(invalid)).transpose()
}

impl Config {
    /// The API token. If none is set or stored, one is made.
    pub(crate) fn token(&self) -> Result<Token, CliError> {
        token_from_env()?.map_or_else(|| Ok(Token::stored_in(self.data_dir()?)?), Ok)
    }

    pub(crate) fn tool_urls(&self) -> impl Iterator<Item = (&str, Url)> {
        self.file.tools.iter().filter_map(|(name, table)| Some((name.as_str(), table.url.parse().ok()?)))
    }

    /// What works, but is probably not meant.
    pub(crate) fn warnings(&self) -> Vec<Finding> {
        let mut warnings = Vec::new();
        for (name, table) in &self.file.tools {
            let mut warn = |text| warnings.push(Finding::new(format!("tool {name}"), Health::Warning, text));
            if self.file.agents.values().all(|agent| !agent.tools.contains(name)) {
                warn("no agent has it; add it to an agent's `tools`");
            }
            if table.secret_env.is_none() {
                warn("its calls are not signed, so its service cannot tell who sent them; set `secret_env`");
            }
        }
        warnings
    }

    /// The tool, and its secret if it has one.
    pub(super) fn tool(
        &self,
        name: &str,
        table: &ToolTable,
        token: &Token,
    ) -> Result<(Tool, Option<String>), CliError> {
        let error =
            |key, problem: &dyn ToString| self.source.error(&["tools", name, key], &problem.to_string());
        let schema = match (&table.schema, &table.schema_file) {
            (Some(_), Some(_)) => return Err(error("schema_file", &"give this or `schema`, not both")),
            (Some(schema), None) => schema.clone().into(),
            (None, None) => json!({"type": "object"}),
            (None, Some(path)) => fs::read_to_string(self.path(path))
                .and_then(|text| Ok(serde_json::from_str(text.trim_start_matches('\u{feff}'))?))
                .map_err(|cause| error("schema_file", &format!("cannot read {}: {cause}", path.display())))?,
        };
        let unset = |variable| {
            error("secret_env", &format!("the variable {variable} is not set; set it to the secret"))
        };
        let secret =
            table.secret_env.as_ref().map(|name| env::var(name).map_err(|_| unset(name))).transpose()?;
        let tool = UrlTool::new(&table.url, token).map_err(|cause| error("url", &cause))?;
        let tool = secret.iter().try_fold(tool, |tool, secret| tool.secret(secret));
        let tool = tool.map_err(|cause| error("secret_env", &cause))?.idempotent(table.idempotent);
        let tool = tool.tool(name, &table.description, schema).map_err(|cause| error("url", &cause))?;
        Ok((tool.set(table.timeout.map(Into::into), Tool::timeout), secret))
    }
}

impl Set for Tool {}
