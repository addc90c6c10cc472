use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use agentfs_core::{
    Backend, Error, ErrorKind, GlobOptions, Result, StatOptions, VirtualPath, Written, async_trait,
};
use agentfs_kit::Settings;
use tokio::sync::Mutex;

use crate::vetted::{Judge, Pending, Vetted};

/// How long a count of the files is trusted.
const RECOUNT_AFTER: Duration = Duration::from_secs(5);

/// The limits of a [`Quota`]. The default has none.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Limits {
    dir: Option<VirtualPath>,
    max_file_bytes: Option<u64>,
    max_total_bytes: Option<u64>,
    max_files: Option<u64>,
}

impl Limits {
    /// No limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// Applies the limits to one directory, rather than to the whole backend.
    pub fn under(self, dir: VirtualPath) -> Self {
        Self { dir: Some(dir), ..self }
    }

    /// Limits the size of each file.
    pub fn max_file_bytes(self, bytes: u64) -> Self {
        Self { max_file_bytes: Some(bytes), ..self }
    }

    /// Limits the size of all files together.
    pub fn max_total_bytes(self, bytes: u64) -> Self {
        Self { max_total_bytes: Some(bytes), ..self }
    }

    /// Limits the number of files.
    pub fn max_files(self, files: u64) -> Self {
        Self { max_files: Some(files), ..self }
    }
}

/// A backend that refuses a write which would pass its [`Limits`].
///
/// The limit on a file's size is always exact. The totals are exact among the clones of one
/// `Quota`, whose writes take turns. What other processes write is counted within 5 seconds, so
/// together they can overshoot by what they write in that time. A write that grows nothing is
/// always within the totals.
#[derive(Debug, Clone)]
pub struct Quota(Vetted);

agentfs_core::forward_backend!(Quota, |this| this.0);

impl Quota {
    /// Puts `backend` under `limits`.
    pub fn new(backend: impl Backend + 'static, limits: Limits) -> Self {
        let backend: Arc<dyn Backend> = Arc::new(backend);
        let dir = limits.dir.clone().unwrap_or_else(VirtualPath::root);
        Self(Vetted::new(backend.clone(), Meter { backend, dir, limits, usage: Mutex::default() }))
    }

    /// Sets the size limit and the timeout of edits, which are worked out here.
    #[must_use]
    pub fn with_settings(self, settings: Settings) -> Self {
        Self(Vetted { settings, ..self.0 })
    }

    /// Keeps `execute`, although commands bypass the limits.
    #[must_use]
    pub fn keep_execute(self, keep_execute: bool) -> Self {
        Self(Vetted { keep_execute, ..self.0 })
    }
}

#[derive(Debug)]
struct Meter {
    backend: Arc<dyn Backend>,
    dir: VirtualPath,
    limits: Limits,
    usage: Mutex<Option<Usage>>,
}

#[derive(Debug, Clone, Copy)]
struct Usage {
    bytes: u64,
    files: u64,
    counted: Instant,
}

impl Meter {
    async fn count(&self) -> Result<Usage> {
        let files = match self.backend.glob(&self.dir, GlobOptions::all()).await {
            Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                Vec::new()
            }
            found => found?.files,
        };
        let bytes = files.iter().map(|file| file.size).sum();
        Ok(Usage { bytes, files: files.len() as u64, counted: Instant::now() })
    }

    /// The usage after a file of `old` bytes, or none, becomes one of `new` bytes.
    fn after(&self, usage: Usage, old: Option<u64>, new: u64) -> Result<Usage> {
        let bytes = usage.bytes.saturating_sub(old.unwrap_or_default()) + new;
        let files = usage.files + u64::from(old.is_none());
        let totals = [
            (usage.bytes, bytes, self.limits.max_total_bytes, "bytes"),
            (usage.files, files, self.limits.max_files, "files"),
        ];
        for (before, after, limit, unit) in totals {
            if let Some(limit) = limit.filter(|limit| after > before && after > *limit) {
                let message =
                    format!("would pass the quota of {limit} {unit}. Delete something first");
                return Err(Error::new(ErrorKind::NoSpace, message));
            }
        }
        Ok(Usage { bytes, files, ..usage })
    }
}

#[async_trait]
impl Judge for Meter {
    async fn judge(&self, path: &VirtualPath, bytes: &[u8], write: Pending<'_>) -> Result<Written> {
        let size = bytes.len() as u64;

        if let Some(limit) = self.limits.max_file_bytes.filter(|limit| size > *limit) {
            return Err(Error::too_large(path, size, limit));
        }
        if self.limits.max_total_bytes.or(self.limits.max_files).is_none() {
            return write.await;
        }
        let mut slot = self.usage.lock().await;
        let old = match self.backend.stat(path, StatOptions::new()).await {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            file => Some(file?.size),
        };
        // The slot stays empty unless the write succeeds, so any doubt leads to a recount.
        let recent = slot.take().filter(|usage| usage.counted.elapsed() < RECOUNT_AFTER);
        let usage = match recent.map(|usage| self.after(usage, old, size)) {
            Some(Ok(usage)) => usage,
            _ => self.after(self.count().await?, old, size).map_err(|error| error.at(path))?,
        };
        let written = write.await?;
        *slot = Some(usage);
        Ok(written)
    }

    fn dir(&self) -> Option<&VirtualPath> {
        Some(&self.dir)
    }

    async fn deleted(&self) {
        *self.usage.lock().await = None;
    }
}
