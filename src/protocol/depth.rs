//! The limit on how deeply JSON in an event may nest.

use serde_json::Value;

/// JSON nested much deeper could be stored but not read back.
pub(crate) const MAX_JSON_DEPTH: usize = 100;

/// The value, or its JSON text if it is too deep for an event.
pub(crate) fn storable(value: Value) -> Value {
    if nests_deeper(&value, MAX_JSON_DEPTH) { value.to_string().into() } else { value }
}

pub(crate) fn nests_deeper(value: &Value, levels: usize) -> bool {
    let is_too_deep = |inner| levels == 0 || nests_deeper(inner, levels - 1);
    match value {
        Value::Array(items) => items.iter().any(is_too_deep),
        Value::Object(members) => members.values().any(is_too_deep),
        _ => false,
    }
}
