//! One path of a rule, read as its author meant it (rule A1).

use std::borrow::Cow;

use agentfs_core::{Error, ErrorKind, Result, VirtualPath};
use agentfs_kit::Glob;
use unicode_normalization::UnicodeNormalization;

#[derive(Debug, Clone)]
pub(crate) struct Pattern {
    pub(crate) text: String,
    /// The path that it spells out before its first wildcard.
    pub(crate) stem: VirtualPath,
    glob: Glob,
    /// It ignores case and Unicode form, as many disks do, and as whoever typed it may have.
    is_folded: bool,
}

pub(crate) fn fold(text: &str) -> Cow<'_, str> {
    if !text.is_ascii() {
        Cow::Owned(text.nfc().flat_map(char::to_lowercase).collect())
    } else if text.bytes().any(|byte| byte.is_ascii_uppercase()) {
        Cow::Owned(text.to_ascii_lowercase())
    } else {
        Cow::Borrowed(text)
    }
}

impl Pattern {
    /// One that `stops` calls errs towards covering more, and one that allows them towards less.
    pub(crate) fn parse(text: &str, stops: bool) -> Result<Self> {
        let invalid =
            |why: &str| Error::new(ErrorKind::InvalidConfig, format!("the path {text:?} {why}"));
        if let Some(why) = fault_in(text) {
            return Err(invalid(why));
        }
        let is_plain = |name: &&str| !name.contains(['*', '?', '[', '{', '\\']);
        let names_a_directory = text.rsplit('/').next().as_ref().is_some_and(is_plain);
        let whole = if stops || names_a_directory { format!("{text}/**") } else { text.to_owned() };
        // In lower case, a negated class would leave out more than it says.
        let is_folded = stops && !text.contains("[!") && !text.contains("[^");
        let glob =
            Glob::for_rule(&if is_folded { fold(&whole) } else { Cow::Borrowed(&whole[..]) })
                .map_err(|error| {
                    Error::new(ErrorKind::InvalidConfig, error.message().to_owned())
                })?;
        let stem = Vec::from_iter(text.split('/').take_while(is_plain)).join("/");
        let stem = VirtualPath::parse(&stem).unwrap_or_else(|_| VirtualPath::root());
        Ok(Self { text: text.to_owned(), stem, glob, is_folded })
    }

    pub(crate) fn passes(&self, test: fn(&Glob, &str) -> bool, path: &VirtualPath) -> bool {
        let relative = path.as_str().trim_start_matches('/');
        if self.is_folded { test(&self.glob, &fold(relative)) } else { test(&self.glob, relative) }
    }
}

/// A way of typing a path that would make it match nothing.
fn fault_in(text: &str) -> Option<&'static str> {
    let has_stray_space =
        text.split('/').any(|name| name != name.trim()) || text.contains(['\u{a0}', '\u{200b}']);
    let mut escaped = text.split('\\').skip(1);
    let has_list = text.match_indices(',').any(|(at, _)| {
        let (before, after) = text.split_at(at);
        after[1..].trim_start().starts_with('/')
            && before.matches('{').count() == before.matches('}').count()
    });
    if text.starts_with('~') || text.starts_with("/~/") {
        Some("has a '~'. Give it as the agent sees it, such as /workspace/secrets")
    } else if !text.trim_start().starts_with('/') {
        Some("must start with /, or with /**/ for a name at any depth")
    } else if has_list {
        Some("looks like a list. Give each path in quotes of its own")
    } else if has_stray_space {
        Some(
            "has a space at the end or the start of a name, or an invisible one. Write [ ] if one is meant",
        )
    } else if escaped.any(|rest| {
        rest.starts_with(char::is_alphanumeric) || rest.starts_with("**") || rest.starts_with('.')
    }) {
        Some("has a backslash between its names. Write / there")
    } else {
        None
    }
}
