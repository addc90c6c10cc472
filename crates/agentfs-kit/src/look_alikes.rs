//! Searching for text as it looks, and not only as it was typed (rule S7).
//!
//! macOS stores `é` as two characters, and word processors put in spaces that do not break and
//! quotes that curl. Nobody who reads the file can tell, so nobody would think to search for those.

use std::collections::BTreeSet;

use agentfs_core::{Backend, GrepOptions, GrepResult, Result, VirtualPath};
use unicode_normalization::{UnicodeNormalization, is_nfc};

use crate::documents;

/// Characters that pass for each other. The first is the one on a keyboard.
const ALIKE: [&str; 3] = [" \u{a0}\u{202f}", "'\u{2019}", "-\u{2011}"];
/// A longer pattern was copied from a file, and as a regex could pass the limit for one.
const MAX_BYTES: usize = 1024;

/// A `grep` for a model or a person. Plain text also matches what looks the same, and the gaps name
/// the documents that `backend` cannot search.
pub async fn grep_as_seen(
    backend: &dyn Backend,
    root: &VirtualPath,
    mut options: GrepOptions,
) -> Result<GrepResult> {
    options.glob = options.glob.as_deref().map(glob_with_look_alikes);
    let search = backend.grep(root, with_look_alikes(options.clone()));
    let (found, unread) =
        futures::future::join(search, documents::passed_over(backend, root, &options)).await;
    let mut found = found?;
    // Its name is all that made a document of a file in which the search has found text.
    let has_match =
        |path: &VirtualPath| found.files.binary_search_by(|it| it.path.cmp(path)).is_ok();
    let unread = Vec::from_iter(unread.into_iter().filter(|it| !has_match(&it.path)));
    found.gaps.skipped.extend(unread);
    Ok(found)
}

fn with_look_alikes(options: GrepOptions) -> GrepOptions {
    let pattern = &options.pattern;
    if options.regex || pattern.len() > MAX_BYTES || pattern.contains('\n') {
        return options;
    }
    let typed = regex_syntax::escape(pattern);
    let mut widened = String::from_iter(pattern.nfc().map(any_spelling));
    if widened == typed {
        return options;
    }
    // Some characters, such as Bengali's U+09DF, are in neither normal form.
    if !is_nfc(pattern) {
        widened = format!("{typed}|{widened}");
    }
    let mut options = options.regex(true);
    options.pattern = widened;
    options
}

/// The regex for one composed character. It is in ASCII if the character is, since a search asks
/// that of its pattern to learn whether a wrong guess of an encoding could hide a match.
fn any_spelling(c: char) -> String {
    let escape = |text: &str| regex_syntax::escape(text);
    if let Some(alike) = ALIKE.iter().find(|alike| alike.contains(c)) {
        return format!("[{}]", String::from_iter(alike.chars().flat_map(char::escape_unicode)));
    }
    let (composed, decomposed) = (c.to_string(), String::from_iter(c.nfd()));
    if composed == decomposed {
        return escape(&composed);
    }
    format!("(?:{}|{})", escape(&composed), escape(&decomposed))
}

/// Widens a glob to the names that are the same but for how their accents are stored.
pub fn glob_with_look_alikes(glob: &str) -> String {
    let (composed, decomposed) = (String::from_iter(glob.nfc()), String::from_iter(glob.nfd()));
    // In braces, a comma would end the alternative, and a decomposed letter would split a class.
    let spellings = Vec::from_iter(BTreeSet::from([glob, &composed, &decomposed]));
    if spellings.len() == 1 || glob.contains([',', '[', '{', '}']) {
        return glob.to_owned();
    }
    format!("{{{}}}", spellings.join(","))
}
