//! The words in which we and the scripts tell each other about files.

use agentfs_core::{
    Entry, Error, ErrorKind, Precondition, Result, SkipCause, Skipped, Version, VirtualPath,
};
use agentfs_kit::{Page, micros};

use crate::runner::garbled;

/// A path as the scripts take it. It starts with `.`, so it is never taken for an option.
pub(crate) fn relative(path: &VirtualPath) -> String {
    format!(".{}", path.as_str().trim_end_matches('/'))
}

/// Undoes [`relative`], for a line of a script's that has been [escaped](VirtualPath::escape).
pub(crate) fn parse_path(printed: &str) -> Option<VirtualPath> {
    VirtualPath::parse_exact(printed.strip_prefix('.')?).ok()
}

/// A precondition as the scripts take it. No file meets `never`.
pub(crate) fn expected(precondition: &Precondition) -> String {
    match precondition {
        Precondition::Any => "*".to_owned(),
        Precondition::Absent => "-".to_owned(),
        Precondition::Matches(version) if !version.as_str().contains('\0') => format!("={version}"),
        _ => "never".to_owned(),
    }
}

/// The error that a script names in one word.
pub(crate) fn refusal(word: &str, path: &VirtualPath, precondition: &Precondition) -> Error {
    match word {
        "precondition" => precondition.failure(path),
        "directory" => Error::is_a_directory(path),
        "parent" => Error::parent_is_a_file(path),
        "denied" => Error::permission_denied(path),
        "full" => {
            Error::new(ErrorKind::NoSpace, "could not be written whole: the disk may be full")
        }
        "link" => Error::new(
            ErrorKind::Unsupported,
            "is a link, or lies beyond one, and links are not followed here",
        ),
        _ => garbled(),
    }
    .at(path)
}

/// Reads a line in the form of `ENTRY` in the prelude. The error is why it cannot be shown.
///
/// With `everything`, a link or the like is given as a file.
pub(crate) fn parse_entry(
    line: &[u8],
    dir: &VirtualPath,
    everything: bool,
) -> Result<Entry, Skipped> {
    let parse = || {
        let line = VirtualPath::escape(line);
        let fields: Vec<_> = line.splitn(5, '|').collect();
        let [mode, size, time, version, path] = fields[..] else { return None };
        let path = parse_path(path)?;
        let modified = micros::to_time(time.parse::<i64>().ok()?.saturating_mul(1_000_000));
        // The top bits of a mode are the file's type: 4 is a directory, 8 a file and 10 a link.
        Some(match u32::from_str_radix(mode, 16).ok()? >> 12 {
            0x4 => Ok(Entry::dir(path)),
            kind if kind == 0x8 || everything => {
                Ok(Entry::file(path, size.parse().ok()?, Version::new(version)).modified(modified))
            }
            0xa => Err(Skipped::for_cause(&path, SkipCause::Link)),
            _ => Err(Skipped::new(path, "is a pipe, a socket or a device")),
        })
    };
    match line {
        b"unreadable" => Err(Skipped::new(dir.clone(), "holds something that could not be read")),
        _ => parse().unwrap_or_else(|| Err(Skipped::unnameable(dir))),
    }
}

/// Whether `now` is the same file as `before`, and longer. A version starts with the inode.
pub(crate) fn has_only_grown(before: &Entry, now: &Entry) -> bool {
    let inode = |file: &Entry| Some(file.version.as_ref()?.as_str().split(' ').next()?.to_owned());
    inode(before) == inode(now) && now.size > before.size
}

pub(crate) fn changing() -> Error {
    Error::new(ErrorKind::Unavailable, "changed while it was being read. Try again")
}

/// Escapes whatever is special to `find -name`, or to `grep` with a basic expression.
pub(crate) fn escaped(text: &str, special: &[char]) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if special.contains(&c) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped
}

/// Whether a name in `text` may have other bytes on the remote machine.
pub(crate) fn has_stand_ins(text: &str) -> bool {
    text.contains(|c| VirtualPath::STAND_INS.contains(&c))
}

/// Text for `find -name` or `-path` that matches only itself.
pub(crate) fn literal_pattern(text: &str) -> String {
    escaped(text, &['*', '?', '[', '\\'])
}

/// Reads what a script prints about the files in `dir`: entries, and paths after a `>`.
pub(crate) fn parse_page(answer: &[u8], dir: &VirtualPath, everything: bool) -> Page {
    let mut page = Page::default();
    for line in answer.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
        if let Some(beneath) = line.strip_prefix(b">") {
            page.beneath.extend(parse_path(&VirtualPath::escape(beneath)));
            continue;
        }
        match parse_entry(line, dir, everything) {
            Ok(entry) => page.entries.push(entry),
            Err(skipped) => page.skipped.push(skipped),
        }
    }
    page
}
