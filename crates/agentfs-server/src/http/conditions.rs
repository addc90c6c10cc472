//! ETags and conditional requests, as in RFC 9110, section 13.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use agentfs_core::{Entry, Error, ErrorKind, Precondition, Result, Version, VirtualPath};
use axum::http::{HeaderMap, HeaderName, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// The bytes of a version that are percent-encoded in an ETag.
const IN_TAG: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// A version as an ETag. Commas are encoded, so a list of tags can be split at each comma.
pub(super) fn etag(version: &Version) -> String {
    format!("\"{}\"", utf8_percent_encode(version.as_str(), IN_TAG))
}

/// An HTTP date has whole seconds, and a year from 1970 to 9999.
pub(super) fn last_modified(entry: &Entry) -> Option<SystemTime> {
    const YEAR_10000: u64 = 253_402_300_800;
    let seconds = entry.modified?.duration_since(UNIX_EPOCH).ok()?.as_secs();
    (seconds < YEAR_10000).then(|| UNIX_EPOCH + Duration::from_secs(seconds))
}

/// A request's conditions.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Conditions {
    if_match: Option<Vec<String>>,
    if_none_match: Option<Vec<String>>,
    if_unmodified_since: Option<SystemTime>,
    if_modified_since: Option<SystemTime>,
}

impl Conditions {
    pub(super) fn of(headers: &HeaderMap) -> Self {
        let date = |name| httpdate::parse_http_date(headers.get(name)?.to_str().ok()?).ok();
        Self {
            if_match: tags(headers, header::IF_MATCH),
            if_none_match: tags(headers, header::IF_NONE_MATCH),
            if_unmodified_since: date(header::IF_UNMODIFIED_SINCE),
            if_modified_since: date(header::IF_MODIFIED_SINCE),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// For a read: whether the client has this version already.
    pub(super) fn is_cached(&self, file: &Entry) -> Result<bool> {
        if !self.is_as_expected(Some(file)) {
            return Err(unmet(&file.path));
        }
        Ok(match (&self.if_none_match, self.if_modified_since.zip(last_modified(file))) {
            (Some(_), _) => self.is_known(file),
            (None, Some((since, modified))) => modified <= since,
            (None, None) => false,
        })
    }

    /// For a change: fails unless the conditions hold for `current`. The store then sees to it that
    /// the file is still the one that was judged.
    pub(super) fn pin(&self, path: &VirtualPath, current: Option<&Entry>) -> Result<Precondition> {
        if self.is_empty() {
            return Ok(Precondition::Any);
        }
        if !self.is_as_expected(current) || current.is_some_and(|file| self.is_known(file)) {
            return Err(unmet(path));
        }
        Ok(match current {
            Some(file) => file.version.clone().map_or(Precondition::Any, Precondition::Matches),
            None => Precondition::Absent,
        })
    }

    /// Whether `If-Match` holds, or without that, `If-Unmodified-Since`.
    fn is_as_expected(&self, current: Option<&Entry>) -> bool {
        if let Some(tags) = &self.if_match {
            return current.is_some_and(|file| tags.iter().any(|tag| names(tag, file)));
        }
        let times = self.if_unmodified_since.zip(current.and_then(last_modified));
        times.is_none_or(|(since, modified)| modified <= since)
    }

    /// Whether `If-None-Match` names the file. A weak tag counts, since a proxy that compresses a
    /// response makes our tag weak.
    fn is_known(&self, file: &Entry) -> bool {
        self.if_none_match.iter().flatten().any(|tag| names(tag.trim_start_matches("W/"), file))
    }
}

/// A header that cannot be read gives a tag that matches nothing, and is not passed over.
fn tags(headers: &HeaderMap, name: HeaderName) -> Option<Vec<String>> {
    let lines = headers.get_all(name).into_iter().map(|line| line.to_str().unwrap_or_default());
    let tags: Vec<_> = lines.flat_map(|it| it.split(',')).map(|it| it.trim().to_owned()).collect();
    (!tags.is_empty()).then_some(tags)
}

/// Whether `tag` stands for this version of the file. People often leave its quotes out.
fn names(tag: &str, file: &Entry) -> bool {
    let is_same = |version| etag(version).trim_matches('"') == tag.trim_matches('"');
    tag == "*" || file.version.as_ref().is_some_and(is_same)
}

fn unmet(path: &VirtualPath) -> Error {
    Error::new(ErrorKind::PreconditionFailed, "the request's condition does not hold").at(path)
}
