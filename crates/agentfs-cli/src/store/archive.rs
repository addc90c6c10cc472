//! The tar file of `store export`, as docs/formats.md describes it.

use std::{
    collections::HashMap,
    io::{self, Read, Write},
    path::Path,
    time::SystemTime,
};

use agentfs_changes::{ContentId, State, Target};
use agentfs_core::{Error, ErrorKind, VirtualPath};
use agentfs_kit::{
    Namespace,
    catalog::{self, NAMES, NO_NAMESPACE},
    micros,
};
use anyhow::{Result, anyhow, bail, ensure};
use serde_json::{Value, json};

use super::{reading::File, spaces::Name};
use crate::progress::Progress;

/// Format 1 is the same, with no modes, links or directories.
const FORMAT: u64 = 2;
const FIRST_ENTRY: &str = "agentfs-export.json";
/// A tar file that is cut between two entries looks whole, so the last one counts the others.
const LAST_ENTRY: &str = "agentfs-export-end.json";
/// The directory of the files that are in no namespace.
const NO_NAMESPACE_DIR: &str = "=none";
/// A note is an entry that is no user's file: the first, the last, or a namespace's long name.
const MAX_NOTE_BYTES: u64 = 64 << 10;

pub(super) struct Writer<W: Write> {
    tar: tar::Builder<W>,
    last_key: Option<String>,
    namespaces: u64,
    files: u64,
}

impl<W: Write> Writer<W> {
    pub(super) fn new(out: W) -> io::Result<Self> {
        let mut writer =
            Self { tar: tar::Builder::new(out), last_key: None, namespaces: 0, files: 0 };
        writer.note(FIRST_ENTRY, json!({"format": FORMAT}).to_string().as_bytes())?;
        Ok(writer)
    }

    /// A namespace's files must come together.
    pub(super) fn add(&mut self, name: &Name, file: &File) -> io::Result<()> {
        if self.last_key.as_ref() != Some(&name.key) {
            self.last_key = Some(name.key.clone());
            self.namespaces += 1;
            if let Some(spelling) = name.namespace.as_ref().and_then(catalog::name_file) {
                self.note(&format!("{NAMES}{}", spelling.path), &spelling.bytes)?;
            }
        }
        let dir = if name.key == NO_NAMESPACE { NO_NAMESPACE_DIR } else { &name.key };
        let path = format!("{dir}{}", file.path);
        let mode = file.state.mode().filter(|mode| *mode != 0o644 || file.state.is_dir());
        let mode = mode.map(|mode| format!(" mode:{mode:o}")).unwrap_or_default();
        let mut fields = vec![("path", path.clone()), ("comment", checksum(&file.bytes) + &mode)];
        let kind = match &file.state {
            State::Dir { .. } => tar::EntryType::Directory,
            State::Link { target } => {
                fields.push(("linkpath", VirtualPath::escape(&target.bytes()).into_owned()));
                tar::EntryType::Symlink
            }
            _ => tar::EntryType::Regular,
        };
        fields.extend(file.modified.map(|time| ("mtime", spell_time(time))));
        fields.extend(file.created.map(|time| ("ctime", spell_time(time))));
        self.tar.append_pax_extensions(fields.iter().map(|(key, text)| (*key, text.as_bytes())))?;
        self.files += 1;
        self.entry(&path, kind, &file.bytes, file.modified)
    }

    /// Gives how many namespaces were written.
    pub(super) fn finish(mut self) -> io::Result<u64> {
        self.note(LAST_ENTRY, json!({"files": self.files}).to_string().as_bytes())?;
        self.tar.into_inner()?.flush()?;
        Ok(self.namespaces)
    }

    /// It has no time, so two exports of the same files are the same bytes.
    fn note(&mut self, path: &str, bytes: &[u8]) -> io::Result<()> {
        self.entry(path, tar::EntryType::Regular, bytes, None)
    }

    fn entry(
        &mut self,
        path: &str,
        kind: tar::EntryType,
        bytes: &[u8],
        modified: Option<SystemTime>,
    ) -> io::Result<()> {
        let mut header = tar::Header::new_ustar();
        // The header has room for 100 bytes of it. The whole is in the PAX field.
        for (place, byte) in header.as_old_mut().name.iter_mut().zip(path.bytes()) {
            *place = byte;
        }
        header.set_entry_type(kind);
        header.set_size(bytes.len() as u64);
        header.set_mode(if kind.is_dir() { 0o700 } else { 0o600 });
        header.set_uid(0);
        header.set_gid(0);
        let seconds = modified.map_or(0, micros::from_time) / 1_000_000;
        header.set_mtime(seconds.try_into().unwrap_or(0));
        header.set_cksum();
        self.tar.append(&header, bytes)
    }
}

pub(super) fn is_export(input: impl Read) -> bool {
    Reader::new(&mut tar::Archive::new(input)).is_ok()
}

pub(super) struct Reader<'a, R: Read> {
    entries: tar::Entries<'a, R>,
    long_names: HashMap<String, Namespace>,
    files: u64,
}

impl<'a, R: Read> Reader<'a, R> {
    /// Fails unless it is an export in a format that we know.
    pub(super) fn new(tar: &'a mut tar::Archive<R>) -> Result<Self> {
        let mut entries = tar.entries()?;
        let first = entries.next().and_then(Result::ok);
        let first = first.filter(|entry| *entry.path_bytes() == *FIRST_ENTRY.as_bytes());
        let format = first.and_then(|entry| read_json(entry)["format"].as_u64());
        let refuse = |why: String| Err(Error::new(ErrorKind::Incompatible, why).into());
        match format {
            Some(1..=FORMAT) => Ok(Self { entries, long_names: HashMap::new(), files: 0 }),
            Some(other) => refuse(format!(
                "the export has format {other}, and this agentfs reads {FORMAT}. Upgrade it"
            )),
            None => refuse(
                "this is not a file that `store export` wrote. If it is compressed, unpack it into \
                 `store import URL -`"
                    .into(),
            ),
        }
    }

    /// Gives `None` at the end. One file's damage counts as a failure, and the tar's is an error.
    pub(super) fn next_file(
        &mut self,
        max_bytes: u64,
        progress: &Progress,
    ) -> Result<Option<(Name, File)>> {
        loop {
            let entry = self.entries.next().ok_or_else(|| damaged("it has no end"))?;
            let mut entry = entry.map_err(damaged)?;
            let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            if path == LAST_ENTRY {
                let is_whole = read_json(entry)["files"] == self.files;
                return if is_whole { Ok(None) } else { Err(damaged("some files are missing")) };
            }
            if let Some((NAMES, key)) = path.split_once('/') {
                let mut spelling = String::new();
                entry.take(MAX_NOTE_BYTES).read_to_string(&mut spelling).map_err(damaged)?;
                let namespace = catalog::namespace_of(key, &spelling);
                let namespace = namespace.ok_or_else(|| damaged("a name is not its key's"))?;
                self.long_names.insert(key.to_owned(), namespace);
                continue;
            }
            self.files += 1;
            match self.read_file(&path, &mut entry, max_bytes) {
                Ok(file) => return Ok(Some(file)),
                Err(error) => progress.failed(anyhow!("{path:?} in the export: {error}")),
            }
        }
    }

    fn read_file(
        &self,
        path: &str,
        entry: &mut tar::Entry<'_, R>,
        max_bytes: u64,
    ) -> Result<(Name, File)> {
        let (dir, path) = path.split_at(path.find('/').unwrap_or_default());
        let key = match dir {
            NO_NAMESPACE_DIR => NO_NAMESPACE,
            key if catalog::is_key(key) => key,
            _ => bail!("it is in no namespace's directory"),
        };
        let namespace =
            self.long_names.get(key).cloned().or_else(|| catalog::namespace_of(key, key));
        let path = VirtualPath::parse_exact(path)?;
        if entry.size() > max_bytes {
            bail!(Error::too_large(&path, entry.size(), max_bytes));
        }

        let mut fields = HashMap::new();
        for field in entry.pax_extensions()?.into_iter().flatten() {
            let field = field?;
            fields.insert(field.key()?.to_owned(), field.value()?.to_owned());
        }
        let time = |name| fields.get(name).map(|text| read_time(text)).transpose();
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes)?;
        let comment = fields.get("comment").map_or("", String::as_str);
        let (sum, mode) = comment.split_once(" mode:").unzip();
        ensure!(sum.unwrap_or(comment) == checksum(&bytes), "its bytes are damaged");
        let mode = mode.map(|mode| u32::from_str_radix(mode, 8)).transpose()?;
        let state = match (entry.header().entry_type(), fields.get("linkpath")) {
            (tar::EntryType::Directory, _) => State::Dir { mode: mode.unwrap_or(0o755) },
            (tar::EntryType::Symlink, Some(target)) => {
                State::Link { target: Target::new(Path::new(&VirtualPath::unescape_os(target))) }
            }
            _ => State::File { id: ContentId::unknown(), mode },
        };
        let (created, modified) = (time("ctime")?, time("mtime")?);
        let file = File { path, state, bytes: bytes.into(), created, modified };
        Ok((Name { key: key.to_owned(), namespace }, file))
    }
}

fn damaged(why: impl std::fmt::Display) -> anyhow::Error {
    let message = format!(
        "the export is damaged or cut short ({why}). The whole files before that were imported"
    );
    Error::new(ErrorKind::Incompatible, message).into()
}

fn read_json(entry: impl Read) -> Value {
    serde_json::from_reader(entry.take(MAX_NOTE_BYTES)).unwrap_or_default()
}

fn checksum(bytes: &[u8]) -> String {
    format!("blake3:{}", blake3::hash(bytes))
}

/// Seconds since 1970, to six places.
fn spell_time(time: SystemTime) -> String {
    let micros = micros::from_time(time);
    let sign = if micros < 0 { "-" } else { "" };
    let span = micros.unsigned_abs();
    format!("{sign}{}.{:06}", span / 1_000_000, span % 1_000_000)
}

fn read_time(text: &str) -> Result<SystemTime> {
    let parts = text.split_once('.').filter(|(_, fraction)| fraction.len() == 6);
    let micros = parts.and_then(|(seconds, fraction)| format!("{seconds}{fraction}").parse().ok());
    micros.map(micros::to_time).ok_or_else(|| anyhow!("its time is damaged"))
}
