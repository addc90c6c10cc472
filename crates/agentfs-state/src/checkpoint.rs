//! How a thread is laid out in a backend. `docs/formats.md` describes the format.
//!
//! Only the head is ever overwritten, and only by compare-and-swap. Everything else has a fresh
//! name and is written before the head that refers to it, so a checkpoint is atomic on any backend.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, OnceLock},
};

use agentfs_core::{
    Backend, BackendExt, DeleteOptions, DownloadOptions, Entry, Error, ErrorKind, Precondition,
    Result, Upload, UploadOptions, Version, VirtualPath,
};
use agentfs_kit::{micros, unblock};
use imbl::OrdMap;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    owner::CLAIM,
    tree::{Changes, File, FileMap},
};

const FORMAT: u32 = 1;
/// At this many segments, the next one replaces them all.
const MAX_SEGMENTS: usize = 64;

/// The file `head.json`, which names the segments that make up the thread, oldest first.
#[derive(Serialize, Deserialize)]
struct Head {
    format: u32,
    segments: Vec<String>,
}

/// The one field of a head that is read first, since a newer format may have changed the rest.
#[derive(Deserialize)]
struct Format {
    format: u32,
}

/// The files that one checkpoint changed. `None` deletes.
type Segment = BTreeMap<VirtualPath, Option<Record>>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Record {
    blob: String,
    /// A record that an older release wrote has none.
    size: Option<u64>,
    version: Version,
    created: Option<i64>,
    modified: Option<i64>,
}

/// A thread as it was last seen in the backend.
#[derive(Clone, Default)]
pub(crate) struct Checkpoint {
    pub(crate) tree: FileMap,
    head: Option<Version>,
    segments: Vec<String>,
    records: OrdMap<VirtualPath, Record>,
}

/// The directory of one thread.
#[derive(Debug, Clone)]
pub(crate) struct Archive {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) dir: VirtualPath,
    /// Whether its trees hold the files' bytes, or only say which blob has them.
    pub(crate) keeps_bytes: bool,
}

impl Archive {
    /// The latest checkpoint. It fetches only what `known` lacks.
    pub(crate) async fn pull(&self, known: &Checkpoint) -> Result<Checkpoint> {
        let mut last_head = None;
        loop {
            let path = self.dir.join("head.json")?;
            let file = match self.backend.download_one(&path, DownloadOptions::new()).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    return Ok(Checkpoint::default());
                }
                file => file.map_err(about_thread)?,
            };
            let version = file.entry.version;
            if version == known.head {
                return Ok(known.clone());
            }
            check_format(parse(&file.bytes)?)?;
            match self.load(parse(&file.bytes)?, known).await {
                Ok(checkpoint) => return Ok(Checkpoint { head: version, ..checkpoint }),
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(about_thread(error));
                }
                Err(error) if version == last_head => return Err(damaged().with_source(error)),
                // A newer checkpoint has cleared away what this head refers to.
                Err(_) => last_head = version,
            }
        }
    }

    /// Deletes the thread, even a damaged one, and says whether there was one.
    pub(crate) async fn remove(&self) -> Result<bool> {
        let head = self.dir.join("head.json")?;
        if let Ok(bytes) = self.backend.read_bytes(head.as_str()).await
            && let Ok(format) = parse(&bytes)
        {
            check_format(format)?;
        }
        // The head goes first, so that nobody loads half a thread.
        let mut parts = vec![head];
        // The file that names the thread's owner stays. That owner may still be running, and its
        // next save would otherwise make a thread that belongs to nobody.
        let claim = self.dir.join(CLAIM)?;
        if self.backend.exists(claim.as_str()).await? {
            let entries = self.backend.list(self.dir.as_str()).await?;
            parts.extend(entries.into_iter().map(|entry| entry.path).filter(|path| *path != claim));
        } else {
            parts.push(self.dir.clone());
        }
        let mut files = 0;
        for path in parts {
            match self.backend.remove(path.as_str()).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                deleted => files += deleted?.files,
            }
        }
        Ok(files > 0)
    }

    async fn load(&self, head: Head, known: &Checkpoint) -> Result<Checkpoint> {
        let (mut records, unread) = match head.segments.strip_prefix(&known.segments[..]) {
            Some(unread) => (known.records.clone(), unread),
            None => (OrdMap::new(), &head.segments[..]),
        };
        let segments = self.fetch("segments", unread.iter()).await?;
        let base = known.records.clone();
        let (records, gone, new) = unblock(move || {
            for bytes in segments {
                apply(&mut records, parse(&bytes)?);
            }
            let gone = base.keys().filter(|path| !records.contains_key(*path));
            let gone: Changes = gone.map(|path| (path.clone(), None)).collect();
            let new = records.iter().filter(|(path, record)| base.get(*path) != Some(record));
            let new: Vec<_> = new.map(|(path, record)| (path.clone(), record.clone())).collect();
            Ok((records, gone, new))
        })
        .await?;
        let files = if self.keeps_bytes {
            self.fetch_files(new).await?
        } else {
            self.files_without_bytes(new).await?
        };

        let base = known.tree.clone();
        let tree = unblock(move || {
            let mut changes = gone;
            changes.extend(files.into_iter().map(|file| (file.entry.path.clone(), Some(file))));
            base.with(&changes).map_err(|error| damaged().with_source(error))
        });
        Ok(Checkpoint { tree: tree.await?, head: None, segments: head.segments, records })
    }

    async fn fetch_files(&self, records: Vec<(VirtualPath, Record)>) -> Result<Vec<Arc<File>>> {
        let blobs = self.fetch("blobs", records.iter().map(|(_, record)| &record.blob)).await?;
        unblock(move || {
            let file = |((path, record), bytes): ((_, Record), agentfs_core::Bytes)| {
                File::new(record.entry(path, bytes.len() as u64), bytes)
            };
            Ok(records.into_iter().zip(blobs).map(file).collect())
        })
        .await
    }

    /// The files without their bytes, so that opening a thread fetches no content.
    async fn files_without_bytes(
        &self,
        records: Vec<(VirtualPath, Record)>,
    ) -> Result<Vec<Arc<File>>> {
        let mut sizes = HashMap::new();
        if records.iter().any(|(_, record)| record.size.is_none()) {
            let blobs = self.backend.list(self.dir.join("blobs")?.as_str()).await?;
            sizes.extend(blobs.into_iter().map(|blob| (blob.path, blob.size)));
        }
        let file = |(path, record): (_, Record)| {
            let blob = self.part("blobs", &record.blob)?;
            let size = record.size.or_else(|| sizes.get(&blob).copied());
            let entry = record.entry(path, size.ok_or_else(|| Error::not_found(&blob))?);
            Ok(File::in_blob(entry, blob, OnceLock::new()))
        };
        records.into_iter().map(file).collect()
    }

    fn fetch<'a>(
        &self,
        folder: &str,
        names: impl Iterator<Item = &'a String>,
    ) -> impl Future<Output = Result<Vec<agentfs_core::Bytes>>> {
        let paths: Result<Vec<_>> = names.map(|name| self.part(folder, name)).collect();
        async {
            let files = self.backend.download(&paths?, DownloadOptions::new()).await;
            files.into_iter().map(|file| Ok(file?.bytes)).collect()
        }
    }

    /// Stores `tree` as the checkpoint after `base`. Gives `None` if `base` is not the latest.
    pub(crate) async fn push(
        &self,
        base: &Checkpoint,
        tree: FileMap,
    ) -> Result<Option<Checkpoint>> {
        let changes = tree.changes_since(&base.tree);
        if changes.is_empty() {
            return Ok(Some(base.clone()));
        }
        let mut segment = Segment::new();
        let mut uploads = Vec::new();
        let mut outdated = Vec::new();
        let mut without_bytes = Changes::new();
        for (path, file) in changes {
            if let Some(old) = base.records.get(&path) {
                outdated.push(self.part("blobs", &old.blob)?);
            }
            let record = file.as_deref().and_then(Record::new);
            if let Some((file, record)) = file.zip(record.as_ref()) {
                let blob = self.part("blobs", &record.blob)?;
                uploads.push(Upload::new(blob.clone(), file.bytes.clone()));
                let named = File::in_blob(file.entry.clone(), blob, file.signature.clone());
                without_bytes.insert(path.clone(), Some(named));
            }
            segment.insert(path, record);
        }
        let tree = if self.keeps_bytes { tree } else { tree.with(&without_bytes)? };
        let mut next = Checkpoint { tree, ..base.clone() };
        apply(&mut next.records, segment.clone());
        if next.segments.len() >= MAX_SEGMENTS {
            segment = next.records.iter().map(|(p, r)| (p.clone(), Some(r.clone()))).collect();
            for name in next.segments.drain(..) {
                outdated.push(self.part("segments", &name)?);
            }
        }
        let name = fresh_name();
        uploads.push(Upload::new(self.part("segments", &name)?, render(&segment)?));
        next.segments.push(name);

        let written: Vec<_> = uploads.iter().map(|upload| upload.path.clone()).collect();
        match self.commit(uploads, base, &next).await {
            Ok(version) => {
                self.delete_parts(outdated).await;
                Ok(Some(Checkpoint { head: Some(version), ..next }))
            }
            Err(error) if error.is_conflict() => {
                self.delete_parts(written).await;
                Ok(None)
            }
            Err(error) => Err(about_thread(error)),
        }
    }

    /// Stores `parts`, and then the head of `next` if the head is still that of `base`.
    async fn commit(
        &self,
        parts: Vec<Upload>,
        base: &Checkpoint,
        next: &Checkpoint,
    ) -> Result<Version> {
        for answer in self.backend.upload(parts, UploadOptions::new()).await {
            answer?;
        }
        let head = render(&Head { format: FORMAT, segments: next.segments.clone() })?;
        let head = Upload::new(self.dir.join("head.json")?, head)
            .precondition(Precondition::unchanged(base.head.clone()));
        Ok(self.backend.upload_one(head, UploadOptions::new()).await?.version)
    }

    /// A part that cannot be deleted only wastes space, until the thread is removed.
    async fn delete_parts(&self, parts: Vec<VirtualPath>) {
        for path in parts {
            let deleted = self.backend.delete(&path, DeleteOptions::new()).await;
            if deleted.is_err_and(|error| error.is_retryable()) {
                break;
            }
        }
    }

    fn part(&self, folder: &str, name: &str) -> Result<VirtualPath> {
        self.dir.join(&format!("{folder}/{name}")).map_err(|error| damaged().with_source(error))
    }
}

impl Record {
    fn entry(self, path: VirtualPath, size: u64) -> Entry {
        let mut entry = Entry::file(path, size, self.version);
        entry.created = self.created.map(micros::to_time);
        entry.modified = self.modified.map(micros::to_time);
        entry
    }

    fn new(file: &File) -> Option<Self> {
        Some(Self {
            blob: fresh_name(),
            size: Some(file.entry.size),
            version: file.entry.version.clone()?,
            created: file.entry.created.map(micros::from_time),
            modified: file.entry.modified.map(micros::from_time),
        })
    }
}

fn apply(records: &mut OrdMap<VirtualPath, Record>, segment: Segment) {
    for (path, record) in segment {
        match record {
            Some(record) => records.insert(path, record),
            None => records.remove(&path),
        };
    }
}

fn check_format(Format { format }: Format) -> Result<()> {
    if format <= FORMAT {
        return Ok(());
    }
    let message = format!(
        "the thread has checkpoint format {format}, and this build reads up to {FORMAT}. Upgrade \
         agentfs"
    );
    Err(Error::new(ErrorKind::Incompatible, message))
}

fn fresh_name() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|error| damaged().with_source(error))
}

fn render(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(|error| damaged().with_source(error))
}

pub(crate) fn damaged() -> Error {
    Error::new(ErrorKind::Incompatible, "the thread's checkpoint is damaged")
}

/// The paths of a checkpoint's parts mean nothing to whoever is using the thread.
pub(crate) fn about_thread(error: Error) -> Error {
    let message = format!("the thread's checkpoint: {}", error.message());
    Error::new(error.kind(), message).with_source(error)
}
