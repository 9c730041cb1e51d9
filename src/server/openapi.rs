//! The OpenAPI document, made from the types in the handlers' signatures.

use schemars::{
    JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, transform::RecursiveTransform,
};
use serde_json::{Map, Value, json};

use super::{
    access::{Access, TOKEN_PARAMETER},
    problem::{self, Problem},
    reply::JSON,
    route::Route,
};

const SCHEMAS: &str = "#/components/schemas/";

/// A part of a request or an answer.
pub(super) trait Documented {
    const READS_QUERY: bool = false;

    fn document(_: &mut Operation<'_>) {}
}

pub(super) struct Operation<'a> {
    /// A member that an answer always has may be optional in a request.
    requests: &'a mut SchemaGenerator,
    answers: &'a mut SchemaGenerator,
    parameters: Vec<Value>,
    json: Value,
}

impl Operation<'_> {
    pub(super) fn parameter(&mut self, place: &str, name: &str, mut schema: Value) {
        let description =
            schema.as_object_mut().and_then(|schema| schema.remove("description")).unwrap_or("".into());
        let required = place == "path";
        self.parameters.push(json!({"name": name, "in": place, "required": required, "description": description, "schema": schema}));
    }

    pub(super) fn query<T: JsonSchema>(&mut self) {
        let mut schema = T::json_schema(self.requests);
        tidy(&mut schema);
        for (name, schema) in schema.get("properties").and_then(Value::as_object).into_iter().flatten() {
            self.parameter("query", name, without_null(schema.clone()));
        }
    }

    pub(super) fn body<T: JsonSchema>(&mut self) {
        let required = T::json_schema(self.requests).get("required").is_some();
        let schema = self.requests.subschema_for::<T>();
        self.json["requestBody"] = json!({"required": required, "content": {JSON: {"schema": schema}}});
    }

    pub(super) fn answer<T: JsonSchema>(&mut self, status: u16, media_type: &str, description: &str) {
        let answer = &mut self.json["responses"][status.to_string()];
        answer["description"] = description.into();
        answer["content"][media_type] = json!({"schema": self.answers.subschema_for::<T>()});
    }

    /// Any bytes, as the content of the body or the answer at that JSON pointer.
    pub(super) fn raw(&mut self, place: &str, media_type: &str) {
        let place = place.split('/').skip(1).fold(&mut self.json, |json, name| &mut json[name]);
        place["content"][media_type] = json!({"schema": {"type": "string", "format": "binary"}});
    }

    pub(super) fn empty_answer(&mut self, status: u16, description: &str) {
        self.json["responses"][status.to_string()] = json!({"description": description});
    }

    pub(super) fn refusal(&mut self, status: u16, when: &str) {
        self.answer::<Problem>(status, problem::MEDIA_TYPE, when);
    }

    fn describe(mut self, route: &Route) -> Value {
        for name in route.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}')) {
            if let Some(name) = name.strip_prefix('*') {
                let description = "Like `user/notes.md`, and percent-encoded";
                self.parameter(
                    "path",
                    name,
                    json!({"type": "string", "minLength": 1, "description": description}),
                );
                continue;
            }
            let description =
                "1 to 200 bytes with no control characters, not `.` or `..`, and percent-encoded";
            let schema =
                json!({"type": "string", "minLength": 1, "maxLength": 200, "description": description});
            self.parameter("path", name, schema);
        }
        self.json["security"] = match route.access {
            Access::Anybody => json!([]),
            Access::Reader => json!([{"bearer": []}, {"sessionToken": []}]),
            Access::Nobody | Access::Caller => json!([{"bearer": []}]),
        };
        if route.access != Access::Anybody {
            self.refusal(400, "The request is invalid, and nothing has changed");
            self.refusal(401, "The token is missing, wrong or expired");
            self.refusal(403, "The token is for something else");
            self.refusal(500, "The store is damaged");
        }
        if route.path.contains('{') {
            self.refusal(404, "An id leads nowhere");
        }
        self.refusal(503, "The server is shutting down, or its store has failed; try again");
        (route.document)(&mut self);
        route.refusals.iter().for_each(|(status, when)| self.refusal(*status, when));
        self.json["parameters"] = self.parameters.into();
        self.json
    }
}

pub(super) fn document(routes: &[Route]) -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into())
        .with_transform(RecursiveTransform(tidy));
    let mut requests = settings.clone().for_deserialize().into_generator();
    let mut answers = settings.for_serialize().into_generator();
    let mut paths = json!({});
    for route in routes {
        let json = json!({"operationId": route.name, "summary": route.summary});
        let operation =
            Operation { requests: &mut requests, answers: &mut answers, parameters: Vec::new(), json };
        paths[route.path.replace('*', "")][route.method.as_str().to_lowercase()] = operation.describe(route);
    }
    let mut schemas = answers.take_definitions(true);
    schemas.extend(requests.take_definitions(true));
    name_event_types(&mut schemas);
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Steerage", "version": env!("CARGO_PKG_VERSION"), "description": env!("CARGO_PKG_DESCRIPTION")},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {
            "bearer": {"type": "http", "scheme": "bearer",
                "description": "The API token; where a route says so, also a session's token or a result token"},
            "sessionToken": {"type": "apiKey", "in": "query", "name": TOKEN_PARAMETER,
                "description": "A session's token, for a client that cannot set a header"},
        }},
    })
}

/// Says in JSON's words what the Rust docs say, and makes a choice of words the enum that generators know.
fn tidy(schema: &mut Schema) {
    if let Some(Value::String(text)) = schema.get_mut("description") {
        *text = text.replace("[`", "`").replace("`]", "`").replace("`None`", "null").replace('\n', " ");
    }
    let choices = schema.get("oneOf").and_then(Value::as_array).into_iter().flatten();
    let words: Option<Vec<_>> = choices.map(|choice| choice.get("const").cloned()).collect();
    if let Some(words) = words.filter(|words| !words.is_empty()) {
        schema.remove("oneOf");
        schema.insert("type".into(), "string".into());
        schema.insert("enum".into(), words.into());
    }
}

/// A query cannot say null; it leaves the parameter out.
fn without_null(mut schema: Value) -> Value {
    let Some(members) = schema.as_object_mut() else { return schema };
    members.retain(|name, value| name != "default" || !value.is_null());
    if let Some(Value::Array(choices)) = members.remove("anyOf") {
        members.extend(
            choices
                .iter()
                .take(1)
                .filter_map(Value::as_object)
                .flatten()
                .map(|(name, value)| (name.clone(), value.clone())),
        );
    }
    if let Some(first) = members.get("type").and_then(|types| types.get(0)).cloned() {
        members.insert("type".into(), first);
    }
    schema
}

/// Gives each type of event a whole schema with a name, such as `TurnCompletedEvent`, so that a generated client
/// gets a class for each.
fn name_event_types(schemas: &mut Map<String, Value>) {
    let Some(mut envelope) = schemas.remove("Event") else { return };
    let Some(Value::Array(types)) = envelope.as_object_mut().and_then(|it| it.remove("oneOf")) else {
        return;
    };
    envelope["properties"]["cursor"] = json!({"type": "string", "description": "Its place in the log of all sessions, if it was read from there."});
    let mut mapping = Map::new();
    for mut kind in types {
        let word = kind["properties"]["type"]["const"].as_str().unwrap_or_default().to_owned();
        let capitalized = |part: &str| part[..1].to_uppercase() + &part[1..];
        let name = String::from_iter(word.split(['.', '_']).map(capitalized));
        let mut whole = envelope.clone();
        whole["description"] = kind["description"].take();
        whole["properties"]["type"] = kind["properties"]["type"].take();
        whole["properties"]["payload"] = json!({"$ref": format!("{SCHEMAS}{name}Payload")});
        whole["required"]
            .as_array_mut()
            .into_iter()
            .for_each(|it| it.extend(["type".into(), "payload".into()]));
        schemas.insert(format!("{name}Payload"), kind["properties"]["payload"].take());
        schemas.insert(format!("{name}Event"), whole);
        mapping.insert(word, format!("{SCHEMAS}{name}Event").into());
    }
    let choices = Vec::from_iter(mapping.values().map(|place| json!({"$ref": place})));
    let discriminator = json!({"propertyName": "type", "mapping": mapping});
    schemas.insert(
        "Event".into(),
        json!({"description": envelope["description"], "oneOf": choices, "discriminator": discriminator}),
    );
}

pub(super) fn is_event_type(word: &str) -> bool {
    super::openapi()["components"]["schemas"]["Event"]["discriminator"]["mapping"].get(word).is_some()
}
