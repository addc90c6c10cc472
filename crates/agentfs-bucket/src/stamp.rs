//! The metadata that we add to an object: its format, and the writes that led to it.
//!
//! An ETag does not say who wrote. Without this history, a writer whose reply was lost could not
//! tell "another writer came first" from "mine applied, and another followed".

use agentfs_core::{Error, ErrorKind, Precondition, Result, Version};
use agentfs_kit::{Fate, Put};

use crate::interface::{Condition, Object, STAMP};

const FORMAT: &str = "1";
/// They take under half of the 2 KB that S3 allows for metadata.
const WRITES_KEPT: usize = 32;
const MAX_METADATA_BYTES: usize = 2000;
/// How many characters of a hash or a version go into a write's name.
const DIGITS: usize = 12;

/// Some services quote an ETag in one answer and not in another.
pub(crate) fn version(etag: &str) -> Version {
    Version::new(etag.trim_matches('"'))
}

pub(crate) fn check_format(object: &Object) -> Result<()> {
    match object.stamp.as_deref().and_then(|stamp| stamp.split(':').next()) {
        None | Some(FORMAT) => Ok(()),
        Some(_) => {
            let message = "was written by a newer agentfs, and was left untouched. Upgrade agentfs";
            Err(Error::new(ErrorKind::Incompatible, message))
        }
    }
}

/// The start of a write's name: what it replaces, and a hyphen. Rival writes have the same one.
fn base(put: &Put) -> String {
    match &put.precondition {
        Precondition::Matches(old) => {
            format!("{:.DIGITS$}-", blake3::hash(old.as_str().as_bytes()).to_hex())
        }
        Precondition::Absent => "new-".to_owned(),
        _ => "any-".to_owned(),
    }
}

/// How a write is listed in a stamp.
fn name(put: &Put) -> String {
    format!("{}{:.DIGITS$}", base(put), put.version)
}

/// The names of the writes in an object's stamp, newest first.
fn writes(object: &Object) -> impl Iterator<Item = &str> {
    let list = object.stamp.as_deref().and_then(|stamp| stamp.split_once(':'));
    list.into_iter().flat_map(|(_, list)| list.split(','))
}

/// Only a conditional write knows what it follows, so only that carries the history on.
pub(crate) fn make(put: &Put, condition: Condition<'_>) -> String {
    let mut stamp = format!("{FORMAT}:{}", name(put));
    if let Condition::Is(old) = condition {
        // The object's own metadata comes first. A shorter history only leaves more fates unknown.
        let room = MAX_METADATA_BYTES.saturating_sub(old.metadata_bytes + STAMP.len());
        for write in writes(old).take(WRITES_KEPT - 1) {
            if stamp.len() + write.len() >= room {
                break;
            }
            stamp.extend([",", write]);
        }
    }
    stamp
}

/// Whether `put` was applied, as far as the stamp of the object that is there now can tell.
pub(crate) fn fate(put: &Put, current: &Object) -> Fate {
    let name = name(put);
    let base = base(put);
    match writes(current).position(|write| write == name) {
        Some(0) => Fate::Applied(version(&current.etag)),
        // Its ETag is not known, but is outdated, and any version that matches nothing will do.
        Some(_) => Fate::Applied(put.version.clone()),
        None if put.precondition != Precondition::Any
            && writes(current).any(|it| it.starts_with(&base)) =>
        {
            Fate::NotApplied
        }
        None => Fate::Unknown,
    }
}
