use std::time::{Duration, SystemTime};

use agentfs_core::{
    Backend, DeleteOptions, Entry, ErrorKind, GlobOptions, Precondition, Result, Skipped,
    StatOptions, VirtualPath,
};

/// Options of [`prune`].
#[derive(Debug, Clone)]
#[must_use]
pub struct PruneOptions {
    older_than: Duration,
    dry_run: bool,
}

impl PruneOptions {
    /// Deletes the files that have not changed for this long.
    pub fn older_than(age: Duration) -> Self {
        Self { older_than: age, dry_run: false }
    }

    /// Only says what would be deleted.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }
}

/// What [`prune`] did.
#[derive(Debug, Clone, Default)]
pub struct Pruned {
    /// The files that were deleted, or would be.
    pub files: Vec<Entry>,
    /// What could not be judged or deleted.
    pub skipped: Vec<Skipped>,
}

/// Deletes the old files at or beneath `path`, dot files and ignored files included.
///
/// Each is deleted only if it is still at the version that was seen, so one that is written
/// meanwhile stays. To remove a whole namespace, delete its `/`.
pub async fn prune(
    backend: &dyn Backend,
    path: &VirtualPath,
    options: PruneOptions,
) -> Result<Pruned> {
    let (files, skipped) = match backend.stat(path, StatOptions::new()).await? {
        Entry { is_dir: true, .. } => {
            let found = backend.glob(path, GlobOptions::all()).await?;
            (found.files, found.gaps.skipped)
        }
        file => (vec![file], Vec::new()),
    };
    let now = SystemTime::now();
    let mut pruned = Pruned { files: Vec::new(), skipped };
    for file in files {
        let Some(modified) = file.modified else {
            pruned.skipped.push(Skipped::new(file.path, "has no modification time"));
            continue;
        };
        if !now.duration_since(modified).is_ok_and(|age| age >= options.older_than) {
            continue;
        }
        let unchanged = Precondition::unchanged(file.version.clone());
        let delete = DeleteOptions::new().precondition(unchanged).dry_run(options.dry_run);
        match backend.delete(&file.path, delete).await {
            Ok(_) => pruned.files.push(file),
            Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::PreconditionFailed) => {}
            Err(error) if error.is_retryable() => return Err(error),
            Err(error) => pruned.skipped.push(Skipped::because(&file.path, &error)),
        }
    }
    Ok(pruned)
}
