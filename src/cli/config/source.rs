//! The text of a config file, so that every error can name its line and its key.

use std::{ops::Range, path::PathBuf};

use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use crate::error::CliError;

pub(super) struct Source {
    pub path: PathBuf,
    pub text: String,
    pub exists: bool,
}

/// A key's whole dotted name, and where it and its value stand.
struct Entry {
    name: String,
    key: Range<usize>,
    value: Range<usize>,
}

impl Source {
    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T, CliError> {
        toml::from_str(&self.text).map_err(|error| {
            let at = error.span().map(|span| span.start);
            let holds =
                |entry: &Entry| at.is_some_and(|at| entry.key.contains(&at) || entry.value.contains(&at));
            let entry = self.entries().into_iter().filter(holds).max_by_key(|entry| entry.name.len());
            // A line that does not parse may have no key. Its value is left out, as it may be a secret.
            let name = entry.map(|entry| entry.name).or_else(|| self.key_on_line(at?));
            self.error_at(at, name.as_deref(), error.message())
        })
    }

    /// An error about the key with this path, at its line or else at the nearest table's.
    pub(super) fn error(&self, path: &[&str], problem: &str) -> CliError {
        let entries = self.entries();
        let find = |length| entries.iter().find(|entry| entry.name == path[..length].join("."));
        self.error_at(
            (1..=path.len()).rev().find_map(find).map(|entry| entry.key.start),
            Some(&path.join(".")),
            problem,
        )
    }

    fn error_at(&self, offset: Option<usize>, key: Option<&str>, problem: &str) -> CliError {
        let line = offset.map(|offset| format!(":{}", self.line_index(offset) + 1)).unwrap_or_default();
        let problem = key.map_or_else(|| problem.to_owned(), |key| format!("{key}: {problem}"));
        CliError::Config { place: format!("{}{line}", self.path.display()), problem }
    }

    fn line_index(&self, offset: usize) -> usize {
        self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
    }

    fn key_on_line(&self, offset: usize) -> Option<String> {
        Some(self.text.lines().nth(self.line_index(offset))?.split_once('=')?.0.trim().to_owned())
    }

    fn entries(&self) -> Vec<Entry> {
        let mut entries = Vec::new();
        collect(DeTable::parse_recoverable(&self.text).0.get_ref(), "", &mut entries);
        entries
    }
}

fn collect(table: &DeTable<'_>, prefix: &str, entries: &mut Vec<Entry>) {
    for (key, value) in table {
        let name = format!("{prefix}{}", key.get_ref());
        if let DeValue::Table(inner) = value.get_ref() {
            collect(inner, &format!("{name}."), entries);
        }
        entries.push(Entry { name, key: key.span(), value: value.span() });
    }
}
