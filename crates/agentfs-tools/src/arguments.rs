//! A tool's arguments: their schema, and reading them as models really send them.

use agentfs_core::{Error, ErrorKind, Result};
use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::budget::head;

/// A schema in the subset that every provider accepts: no references, formats or nullable types.
pub(crate) fn schema<T: JsonSchema>() -> Value {
    let simplify = RecursiveTransform(|schema: &mut Schema| {
        for keyword in ["format", "title", "$schema"] {
            schema.remove(keyword);
        }
        if let Some(Value::Array(types)) = schema.get("type") {
            let only = types.first().cloned().unwrap_or_default();
            schema.insert("type".to_owned(), only);
        }
        if let Some(Value::String(text)) = schema.get_mut("description") {
            *text = text.replace('\n', " ");
        }
    });
    let settings = SchemaSettings::draft07().with(|it| it.inline_subschemas = true);
    settings.with_transform(simplify).into_generator().into_root_schema_for::<T>().to_value()
}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message.into())
}

pub(crate) fn parse<T: DeserializeOwned + JsonSchema>(arguments: Value) -> Result<T> {
    let mut arguments = match arguments {
        Value::Null => Map::new(),
        Value::Object(arguments) => arguments,
        // OpenAI's API hands them over as a string.
        Value::String(text) => serde_json::from_str(&text)
            .map_err(|error| invalid(format!("the arguments are not a JSON object: {error}")))?,
        _ => return Err(invalid("the arguments must be a JSON object")),
    };
    let schema = schema::<T>();
    let known = schema["properties"].as_object().cloned().unwrap_or_default();
    if let Some(unknown) = arguments.keys().find(|name| !known.contains_key(*name)) {
        let known = known.keys().cloned().collect::<Vec<_>>().join(", ");
        return Err(invalid(format!(
            "there is no argument {:?}. The arguments are {known}",
            head(unknown, 100)
        )));
    }
    arguments.retain(|_, value| !value.is_null());
    for (name, value) in &mut arguments {
        // A number, a flag or a list often arrives in quotes.
        if known[name]["type"] != "string"
            && let Some(Ok(unquoted)) = value.as_str().map(serde_json::from_str)
        {
            *value = unquoted;
        }
        if value.is_f64()
            && let Some(Ok(whole)) = value.to_string().strip_suffix(".0").map(str::parse::<i64>)
        {
            *value = whole.into();
        }
    }
    serde_path_to_error::deserialize(Value::Object(arguments))
        .map_err(|error| invalid(format!("bad arguments: {}", head(&error.to_string(), 300))))
}
