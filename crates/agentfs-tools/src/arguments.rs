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

/// For text that goes into a text file.
pub(crate) fn check_no_nul(text: &str) -> Result<()> {
    let why = "the new text has a NUL character, which would make the file binary. In source code, \
               write it as an escape";
    if text.contains('\0') { Err(invalid(why)) } else { Ok(()) }
}

/// Each of our argument names, with the names that other agents' tools use for the same thing.
const ALIASES: [(&str, &[&str]); 14] = [
    ("file_path", &["path", "file", "filename", "filePath", "absolute_path", "target_file"]),
    ("path", &["file_path", "dir", "directory", "dir_path"]),
    ("content", &["contents", "file_text", "text"]),
    ("old_string", &["old_str", "oldString", "old_text", "oldText"]),
    ("new_string", &["new_str", "newString", "new_text", "newText"]),
    ("replace_all", &["replaceAll"]),
    ("glob", &["include"]),
    ("max_count", &["head_limit"]),
    ("ignore_case", &["-i", "case_insensitive"]),
    ("context", &["-C"]),
    ("command", &["cmd"]),
    ("source", &["src", "from", "old_path", "source_path"]),
    ("destination", &["dest", "dst", "to", "target", "new_path", "destination_path"]),
    ("patch", &["input", "patchText"]),
];

/// The value of an argument, under its own name or another's.
pub(crate) fn lookup<'a>(arguments: &'a Value, name: &str) -> Option<&'a Value> {
    let aliases = ALIASES.iter().filter(|(ours, _)| *ours == name).flat_map(|(_, theirs)| *theirs);
    let mut values = [&name].into_iter().chain(aliases).map(|name| &arguments[name]);
    values.find(|value| !value.is_null())
}

pub(crate) fn parse<T: DeserializeOwned>(arguments: Value, schema: &Value) -> Result<T> {
    let arguments = match arguments {
        Value::Null => Map::new(),
        Value::Object(arguments) => arguments,
        // OpenAI's API hands them over as a string.
        Value::String(text) => serde_json::from_str(&text)
            .map_err(|error| invalid(format!("the arguments are not a JSON object: {error}")))?,
        _ => return Err(invalid("the arguments must be a JSON object")),
    };
    serde_json::from_value(conform_fields(arguments, schema, "")?)
        .map_err(|error| invalid("a number in the arguments is too large").with_source(error))
}

/// Brings an object to its schema, or says what is wrong with it. Its names start with `prefix`.
fn conform_fields(given: Map<String, Value>, schema: &Value, prefix: &str) -> Result<Value> {
    let known = &schema["properties"];
    let mut fields = Map::new();
    for (name, value) in given {
        let aliased = ALIASES.iter().filter(|(_, theirs)| theirs.contains(&&name[..]));
        let mut names = [&name[..]].into_iter().chain(aliased.map(|(ours, _)| *ours));
        let Some(ours) = names.find(|name| known.get(name).is_some()) else {
            let all: Vec<_> = known.as_object().into_iter().flat_map(Map::keys).cloned().collect();
            let name = head(&format!("{prefix}{name}"), 100);
            let all = all.join(", ");
            return Err(invalid(format!("there is no argument {name:?}. The arguments are {all}")));
        };
        if !value.is_null() {
            let value = conform(value, &known[ours], &format!("{prefix}{ours}"))?;
            if fields.get(ours).is_some_and(|other| *other != value) {
                return Err(invalid(format!("{prefix}{ours} is given twice, under two names")));
            }
            fields.insert(ours.to_owned(), value);
        }
    }
    let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    for name in required {
        if !fields.contains_key(name) {
            return Err(invalid(format!("the argument {prefix}{name} is missing")));
        }
    }
    Ok(fields.into())
}

/// Brings one value to its schema, or says what is wrong with it. `name` is for that message.
fn conform(mut value: Value, schema: &Value, name: &str) -> Result<Value> {
    let kind = schema["type"].as_str().unwrap_or_default();
    // A number, a flag, a list or one of its items often arrives in quotes.
    if kind != "string"
        && let Some(Ok(unquoted)) = value.as_str().map(serde_json::from_str)
    {
        value = unquoted;
    }
    let wanted = |what: &str| Err(invalid(format!("{name} must be {what}")));
    match (kind, value) {
        ("string", Value::String(text)) => match schema["enum"].as_array() {
            Some(choices) if !choices.iter().any(|choice| *choice == text) => {
                let choices: Vec<_> = choices.iter().filter_map(Value::as_str).collect();
                wanted(&format!("one of {}", choices.join(", ")))
            }
            _ => Ok(text.into()),
        },
        ("string", _) => wanted("a string"),
        ("boolean", flag @ Value::Bool(_)) => Ok(flag),
        ("boolean", _) => wanted("true or false"),
        ("integer", number) => match whole(&number) {
            Some(..0) if schema["minimum"] == 0 => wanted("0 or more"),
            Some(number) => Ok(number.into()),
            None => wanted("a whole number"),
        },
        ("object", Value::Object(fields)) => conform_fields(fields, schema, &format!("{name}.")),
        ("object", _) => wanted("an object"),
        ("array", Value::Array(items)) => {
            let item = |(n, item)| conform(item, &schema["items"], &format!("{name}[{n}]"));
            items.into_iter().enumerate().map(item).collect()
        }
        ("array", only @ Value::Object(_)) => conform(vec![only].into(), schema, name),
        ("array", _) => wanted("a list"),
        (_, value) => Ok(value),
    }
}

/// `5.0` is 5, and a number too large for 64 bits is as good as the largest that fits.
fn whole(number: &Value) -> Option<i64> {
    number.as_i64().or_else(|| number.as_f64().filter(|it| it.fract() == 0.0).map(|it| it as i64))
}
