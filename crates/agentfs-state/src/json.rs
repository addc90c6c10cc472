//! The `files` JSON of Deep Agents' state.

use std::{sync::Arc, time::SystemTime};

use agentfs_core::{Error, ErrorKind, Precondition, Result, VirtualPath};
use agentfs_kit::{Put, Settings, micros};
use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::tree::{Changes, File};

#[derive(Deserialize)]
struct FileData {
    content: Content,
    encoding: Option<String>,
    created_at: Option<String>,
    modified_at: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "content that is a string or a list of lines")]
enum Content {
    Whole(String),
    Lines(Vec<String>),
}

fn invalid(why: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidInput, why.to_string())
}

pub(crate) fn parse(files: &Value, settings: &Settings) -> Result<Changes> {
    let files =
        files.as_object().ok_or_else(|| invalid("files must be an object keyed by path"))?;
    let mut changes = Changes::new();
    for (key, data) in files {
        let path = VirtualPath::parse(key)?;
        let file = if data.is_null() {
            None
        } else {
            Some(parse_file(&path, data, settings).map_err(|error| error.at(&path))?)
        };
        if changes.insert(path.clone(), file).is_some() {
            return Err(invalid("is given twice, in two spellings").at(&path));
        }
    }
    Ok(changes)
}

fn parse_file(path: &VirtualPath, data: &Value, settings: &Settings) -> Result<Arc<File>> {
    let data = FileData::deserialize(data).map_err(invalid)?;
    let text = match data.content {
        Content::Whole(text) => text,
        Content::Lines(lines) => lines.join("\n"),
    };
    let bytes = match data.encoding.as_deref() {
        None | Some("utf-8") => text.into_bytes(),
        Some("base64") => STANDARD.decode(text).map_err(|e| invalid(format!("bad base64: {e}")))?,
        Some(other) => return Err(invalid(format!("encoding {other:?} is not utf-8 or base64"))),
    };
    settings.check_size(path, bytes.len() as u64)?;
    let put = Put::new(path.clone(), bytes.into(), Precondition::Any);
    let modified = parse_time(data.modified_at)?.unwrap_or(put.time);
    let created = parse_time(data.created_at)?.unwrap_or(modified);
    Ok(File::new(put.entry().modified(modified).created(created), put.bytes))
}

/// A time with no offset is taken as UTC.
fn parse_time(text: Option<String>) -> Result<Option<SystemTime>> {
    let Some(text) = text.filter(|text| !text.is_empty()) else { return Ok(None) };
    let time = text.parse().or_else(|_| TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?));
    time.map(|time| Some(micros::to_time(time.as_microsecond())))
        .map_err(|_| invalid(format!("{text:?} is not an ISO 8601 time")))
}

pub(crate) fn render(changes: &Changes) -> Value {
    let render = |file: &Arc<File>| {
        let mut data = match std::str::from_utf8(&file.bytes) {
            Ok(text) => json!({"content": text, "encoding": "utf-8"}),
            Err(_) => json!({"content": STANDARD.encode(&file.bytes), "encoding": "base64"}),
        };
        for (key, time) in
            [("created_at", file.entry.created), ("modified_at", file.entry.modified)]
        {
            if let Some(time) =
                time.and_then(|time| Timestamp::from_microsecond(micros::from_time(time)).ok())
            {
                data[key] = time.display_with_offset(jiff::tz::Offset::UTC).to_string().into();
            }
        }
        data
    };
    changes.iter().map(|(path, file)| (path.as_str(), file.as_ref().map(render))).collect()
}
