//! Carrying a plan out file by file. Every copy is made and checked before any source is deleted,
//! so a failure may leave both, and never neither (rule V3).

use agentfs_core::{
    Backend, Bytes, CallContext, DeleteOptions, DownloadOptions, Error, ErrorKind, PathFilter,
    Precondition, Result, StatOptions, Transferred, Upload, UploadOptions, Version, VirtualPath,
    async_trait,
};
use futures::{StreamExt, stream};

use super::plan::{Plan, Step};
use crate::{traffic::is_outage, with_note};

/// What is held at once is a batch and its copy, or one larger file and its copy (rule U1).
const BATCH_BYTES: u64 = 8 << 20;
const BATCH_FILES: usize = 64;
const DELETES_AT_ONCE: usize = 16;

/// A way to copy files.
#[async_trait]
pub(crate) trait Copier: Sync {
    /// Gives, for each step, the version of its copy.
    async fn copy(&self, plan: &Plan<'_>, steps: &[Step]) -> Vec<Result<Version>>;
}

/// Downloads, uploads, and downloads again to compare.
pub(crate) struct ThroughClient;

#[async_trait]
impl Copier for ThroughClient {
    async fn copy(&self, plan: &Plan<'_>, steps: &[Step]) -> Vec<Result<Version>> {
        let contents = match plan.download_sources(steps).await {
            Ok(contents) => contents,
            Err(error) => return vec![Err(error)],
        };
        let upload = |(step, bytes): (&Step, &Bytes)| {
            Upload::new(step.to.clone(), bytes.clone()).precondition(step.precondition())
        };
        let context = plan.options.destination_context();
        let uploads = steps.iter().zip(&contents).map(upload).collect();
        let written =
            plan.backend.upload(uploads, UploadOptions::new().context(context.clone())).await;
        let mut versions: Vec<_> = written.into_iter().map(|it| Ok(it?.version)).collect();
        if !plan.options.is_move || versions.iter().any(Result::is_err) {
            return versions;
        }
        let paths: Vec<_> = steps.iter().map(|step| step.to.clone()).collect();
        let copies = plan.backend.download(&paths, DownloadOptions::new().context(context)).await;
        for ((version, copy), bytes) in versions.iter_mut().zip(copies).zip(&contents) {
            match copy {
                Ok(copy) if copy.bytes == bytes => {}
                Ok(copy) => *version = Err(differs(&copy.entry.path)),
                Err(error) => *version = Err(error),
            }
        }
        versions
    }
}

pub(crate) fn differs(copy: &VirtualPath) -> Error {
    Error::new(ErrorKind::PreconditionFailed, "does not hold what was copied to it").at(copy)
}

/// Lets a delete take directories, and stops it at any file.
#[derive(Debug)]
struct OnlyDirectories;

impl PathFilter for OnlyDirectories {
    fn admits(&self, _: &VirtualPath) -> bool {
        false
    }

    fn enters(&self, _: &VirtualPath) -> bool {
        true
    }
}

impl Plan<'_> {
    pub(crate) async fn carry_out(&self, copier: &dyn Copier) -> Result<Transferred> {
        self.check_only_files().await?;
        self.check_no_links_in_the_way().await?;
        if !self.options.dry_run {
            self.copy_all(copier).await?;
            if self.options.is_move {
                self.delete_sources().await?;
            }
        }
        Ok(Transferred::new(self.steps.len() as u64))
    }

    async fn download_sources(&self, steps: &[Step]) -> Result<Vec<Bytes>> {
        let paths: Vec<_> = steps.iter().map(|step| step.file.path.clone()).collect();
        let options = DownloadOptions::new().context(self.options.source_context());
        let files = self.backend.download(&paths, options).await;
        files.into_iter().map(|file| Ok(file?.bytes)).collect()
    }

    async fn copy_all(&self, copier: &dyn Copier) -> Result<()> {
        let mut copies = Vec::with_capacity(self.steps.len());
        let mut rest = &self.steps[..];
        while !rest.is_empty() {
            let (batch, later) = rest.split_at(batch_length(rest));
            let mut answers = copier.copy(self, batch).await.into_iter();
            let mut failure = None;
            for step in batch {
                let no_answer = || Error::new(ErrorKind::Other, "was not copied").at(&step.to);
                match answers.next().unwrap_or_else(|| Err(no_answer())) {
                    Ok(version) => copies.push((step, version)),
                    Err(error) => failure = failure.or(Some(error)),
                }
            }
            if let Some(error) = failure {
                let is_all_gone = self.take_back(&copies).await.is_ok_and(|left| left == 0);
                let rest =
                    if is_all_gone { "" } else { ", and part of it is at the destination too" };
                return Err(with_note(error, &format!("The source is as it was{rest}")));
            }
            rest = later;
        }
        Ok(())
    }

    /// Deletes the copies that replaced nothing, so that the call can be made again. Gives how many
    /// are left.
    async fn take_back(&self, copies: &[(&Step, Version)]) -> Result<usize> {
        let mut left = 0;
        for (step, version) in copies {
            // If another call has taken the source, the copy may be all that there is.
            let stat = StatOptions::new().context(self.options.source_context());
            self.backend.stat(&step.file.path, stat).await?;
            if step.replaces.is_some() {
                left += 1;
                continue;
            }
            let delete = DeleteOptions::new()
                .precondition(Precondition::Matches(version.clone()))
                .context(self.options.destination_context());
            self.backend.delete(&step.to, delete).await?;
        }
        if self.source.is_dir && !self.is_merge && !copies.is_empty() {
            delete_empty_dirs(self.backend, self.destination, self.options.destination_context())
                .await?;
        }
        Ok(left)
    }

    /// Each goes only if it is still as it was listed, so a change made since is never lost.
    async fn delete_sources(&self) -> Result<()> {
        let delete = |step: &Step| {
            let delete = DeleteOptions::new()
                .precondition(Precondition::unchanged(step.file.version.clone()))
                .context(self.options.source_context());
            let path = step.file.path.clone();
            async move { self.backend.delete(&path, delete).await }
        };
        let stayed = |error| with_note(error, "It was copied, and is now in both places");
        let deletes = Vec::from_iter(self.steps.iter().map(delete));
        let mut deletes = stream::iter(deletes).buffer_unordered(DELETES_AT_ONCE);
        let mut failure = None;
        while let Some(deleted) = deletes.next().await {
            match deleted {
                // Each of the rest could cost a timeout.
                Err(error) if is_outage(&error) => return Err(stayed(error)),
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    failure = failure.or(Some(error))
                }
                _ => {}
            }
        }
        if let Some(error) = failure {
            return Err(stayed(error));
        }
        if !self.source.is_dir {
            return Ok(());
        }
        match delete_empty_dirs(self.backend, &self.source.path, self.options.source_context())
            .await
        {
            Err(error) if error.is_filtered() => {
                let message = "was moved, but for something that is still there";
                Err(Error::new(ErrorKind::PreconditionFailed, message).at(&self.source.path))
            }
            deleted => deleted,
        }
    }
}

/// Deletes a directory that holds no file, at any depth. A disk keeps such, and a store need not.
pub async fn delete_empty_dirs(
    backend: &dyn Backend,
    dir: &VirtualPath,
    mut context: CallContext,
) -> Result<()> {
    match backend.stat(dir, StatOptions::new().context(context.clone())).await {
        Err(error) if error.kind() == ErrorKind::NotFound || error.is_filtered() => Ok(()),
        Err(error) => Err(error),
        Ok(_) => {
            context.filter = context.filter.and(OnlyDirectories);
            backend.delete(dir, DeleteOptions::new().context(context)).await.map(drop)
        }
    }
}

/// How many of the first steps fit in one batch. A file that is too large for any goes alone.
fn batch_length(steps: &[Step]) -> usize {
    let mut bytes = 0u64;
    let mut length = 0_usize;
    for step in steps.iter().take(BATCH_FILES) {
        bytes = bytes.saturating_add(step.file.size);
        if bytes > BATCH_BYTES {
            break;
        }
        length += 1;
    }
    length.max(1)
}
