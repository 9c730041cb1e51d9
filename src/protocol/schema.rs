//! JSON Schemas that users give.

use jsonschema::{PatternOptions, Validator};
use serde_json::Value;

/// Compiles a schema for an object. It fetches nothing, and its patterns cannot backtrack.
pub(crate) fn compile_schema(schema: &Value) -> Result<Validator, String> {
    if schema["type"] != "object" {
        return Err("the schema must have the type \"object\"; in Rust, take a struct".into());
    }
    let options = jsonschema::options().offline().with_pattern_options(PatternOptions::regex());
    options.build(schema).map_err(|error| format!("the schema is invalid: {error}"))
}
