//! The note of which sandbox a thread has. Its format is in `docs/formats.md`.

use std::{sync::Arc, time::Duration};

use agentfs_core::{
    Backend, BackendExt, DeleteOptions, DownloadOptions, Error, ErrorKind, Precondition, Result,
    Version, VirtualPath, WriteOptions,
};
use serde_json::{Value, json};

const VERSION: u64 = 1;

#[derive(Debug)]
pub(super) struct Note {
    store: Arc<dyn Backend>,
    file: VirtualPath,
}

pub(super) struct Noted {
    pub(super) id: String,
    /// The lifetime that the sandbox was made with.
    pub(super) lifetime: Duration,
    /// The version of the note itself, so that it is replaced only if it is unchanged.
    pub(super) version: Option<Version>,
}

impl Note {
    pub(super) fn new(store: Arc<dyn Backend>, file: VirtualPath) -> Self {
        Self { store, file }
    }

    pub(super) async fn read(&self) -> Result<Option<Noted>> {
        let file = match self.store.download_one(&self.file, DownloadOptions::new()).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let note: Value = serde_json::from_slice(&file.bytes).unwrap_or_default();
        match (note["version"].as_u64(), note["id"].as_str(), note["lifetime"].as_u64()) {
            (Some(VERSION), Some(id), Some(seconds @ 1..)) => Ok(Some(Noted {
                id: id.to_owned(),
                lifetime: Duration::from_secs(seconds),
                version: file.entry.version,
            })),
            _ => Err(Error::new(
                ErrorKind::Incompatible,
                "the note of the thread's sandbox is damaged, or was written by a newer agentfs",
            )),
        }
    }

    /// Notes `id`, and says whether it did. It does not if the note is no longer at `version`.
    pub(super) async fn write(
        &self,
        id: &str,
        lifetime: Duration,
        version: Option<Version>,
    ) -> Result<bool> {
        let note =
            json!({"version": VERSION, "id": id, "lifetime": lifetime.as_secs()}).to_string();
        let options = WriteOptions::new().precondition(Precondition::unchanged(version));
        match self.store.write(&self.file, &note, options).await {
            Err(error) if error.is_conflict() => Ok(false),
            written => written.map(|_| true),
        }
    }

    pub(super) async fn erase(&self) -> Result<()> {
        self.store.delete(&self.file, DeleteOptions::new()).await.map(drop)
    }
}
