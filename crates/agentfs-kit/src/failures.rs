//! Getting the cause of a failure to the log, since a reply to a model leaves it out (rule P5).

use std::error::Error as _;

use agentfs_core::{Error, ErrorKind, Skipped, VirtualPath};

/// Emits a failure with its causes as a `tracing` warning, with the target `agentfs`.
///
/// Call it where an error is turned into words. One that is the caller's own doing, such as a
/// missing file or an edit that does not match, is not logged.
pub fn log_failure(error: &Error) {
    use ErrorKind::{
        Incompatible, InvalidConfig, NoSpace, Other, OutcomeUnknown, PermissionDenied, Unavailable,
        Unsupported,
    };
    let is_trouble = match error.kind() {
        Unavailable | OutcomeUnknown | Incompatible | InvalidConfig | Other => true,
        // With no source, it was one of our own rules or quotas that refused.
        PermissionDenied | NoSpace | Unsupported => {
            error.source().is_some() && !error.is_filtered()
        }
        _ => false,
    };
    if is_trouble {
        tracing::warn!(target: "agentfs", "{}", with_causes(error));
    }
}

/// Logs a failure that a listing or a search goes on after, and gives the gap that it leaves.
pub fn skip(path: &VirtualPath, error: &Error) -> Skipped {
    log_failure(error);
    Skipped::because(path, error)
}

/// The same error, with one more sentence, such as what became of the rest of the call.
pub fn with_note(error: Error, note: &str) -> Error {
    let stop = if error.message().ends_with('?') { "" } else { "." };
    let mut noted = Error::new(error.kind(), format!("{}{stop} {note}", error.message()));
    if let Some(path) = error.path() {
        noted = noted.at(path);
    }
    // An error with a source is logged as the storage's own.
    if error.source().is_some() && !error.is_filtered() { noted.with_source(error) } else { noted }
}

fn with_causes(error: &Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| (*cause).source()) {
        let words: Vec<_> = cause.to_string().split_whitespace().map(without_secrets).collect();
        let cause = words.join(" ");
        // Many errors repeat their source in their own message.
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// A driver's error may quote a URL, with a password before its host or a signature in its query.
fn without_secrets(word: &str) -> String {
    let Some((scheme, rest)) = word.split_once("://") else { return word.to_owned() };
    let rest = rest.split('?').next().unwrap_or_default();
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let host = authority.rsplit('@').next().unwrap_or_default();
    format!("{scheme}://{host}{path}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn p5_a_cause_is_logged_without_the_secrets_in_its_urls() {
        let cause = "GET https://ann:hush@host:1/a@b?sig=hush failed:\n refused";
        let error = Error::new(ErrorKind::Unavailable, "down").with_source(cause);
        assert_eq!(with_causes(&error), "down: GET https://host:1/a@b failed: refused");
    }
}
