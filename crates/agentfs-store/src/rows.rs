//! What the two databases share: the shape of their rows, and what they declare.

use std::collections::HashMap;

use agentfs_core::{
    Capabilities, Capability, Download, Entry, Error, ErrorKind, Result, Tally, Version,
    VirtualPath,
};
use agentfs_kit::{Ends, Features, Get, Page, RECORDS, Scan, Traffic, micros};

/// Path, size, version, created and modified.
pub(crate) type EntryRow = (String, i64, String, i64, i64);
/// The same, and the bytes unless the file is too large.
pub(crate) type FileRow = (String, i64, String, i64, i64, Option<Vec<u8>>);
/// An entry, the file's first and last bytes, and its signature.
pub(crate) type EndsRow =
    (String, i64, String, i64, i64, Option<Vec<u8>>, Vec<u8>, Option<Vec<u8>>);

/// A file's appended bytes are kept in one row for each this many, by where they begin.
pub(crate) const APPEND_BLOCK: i64 = 4096;

pub(crate) fn features(traffic: Traffic) -> Features {
    let capabilities =
        Capabilities::standard().with(Capability::CreatedTime).with(Capability::AtomicTree);
    let features = Features::new()
        .capabilities(capabilities)
        .sorted(true)
        .signatures(true)
        .tally_skips_records(true);
    features.batch_deletes(usize::MAX).traffic(traffic)
}

fn entry((path, size, version, created, modified): EntryRow) -> Result<Entry> {
    let path = VirtualPath::parse_exact(&path).map_err(|error| {
        Error::new(ErrorKind::Incompatible, "the database holds an invalid path").with_source(error)
    })?;
    Ok(Entry::file(path, size.unsigned_abs(), Version::new(version))
        .created(micros::to_time(created))
        .modified(micros::to_time(modified)))
}

pub(crate) fn page(rows: Vec<EntryRow>, scan: &Scan) -> Result<Page> {
    let is_full = rows.len() >= scan.limit;
    let next = if is_full { rows.last().map(|(path, ..)| path.clone()) } else { None };
    Ok(Page::new(rows.into_iter().map(entry).collect::<Result<_>>()?, next))
}

/// `rows` has the first file in or under each child.
pub(crate) fn children(rows: Vec<EntryRow>, scan: &Scan) -> Result<Page> {
    let mut page = Page::default();
    for row in rows {
        page.push_child(scan, entry(row)?);
    }
    Ok(page)
}

pub(crate) fn ends(row: EndsRow) -> Result<Ends> {
    let (path, size, version, created, modified, first, last, signature) = row;
    let entry = entry((path, size, version, created, modified))?;
    Ok(Ends::new(entry, first.unwrap_or_default(), last, signature))
}

/// What the path of every record has in it.
pub(crate) fn in_records() -> String {
    format!("/{RECORDS}/")
}

pub(crate) fn tally((files, bytes): (i64, i64)) -> Tally {
    Tally::new(files.unsigned_abs(), bytes.unsigned_abs())
}

/// The paths of the files among `entries`. A database keeps no directories.
pub(crate) fn file_paths(entries: &[Entry]) -> impl Iterator<Item = &str> {
    entries.iter().filter(|entry| !entry.is_dir).map(|file| file.path.as_str())
}

/// Answers each of `gets` from rows that came in any order.
pub(crate) fn downloads(rows: Vec<FileRow>, gets: &[Get]) -> Result<Vec<Result<Option<Download>>>> {
    let mut files = HashMap::with_capacity(rows.len());
    for (path, size, version, created, modified, bytes) in rows {
        let entry = entry((path, size, version, created, modified))?;
        files.insert(entry.path.clone(), Download::new(entry, bytes.unwrap_or_default().into()));
    }
    Ok(gets.iter().map(|get| Ok(files.get(&get.path).cloned())).collect())
}

pub(crate) fn max_bytes(gets: &[Get]) -> i64 {
    count(gets.iter().map(|get| get.max_bytes).max().unwrap_or_default())
}

pub(crate) fn count(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// The answer to a batch of one.
pub(crate) fn only<T>(mut answers: Vec<Result<T>>) -> Result<T> {
    answers
        .pop()
        .unwrap_or_else(|| Err(Error::new(ErrorKind::Other, "the database gave no answer")))
}
