//! Shows a judge the files that a move or a copy would bring, and then lets the backend make it in
//! its own way (rule V4).

use agentfs_core::{
    Entry, Error, ErrorKind, GlobOptions, Mover, PathFilter, Result, StatOptions, TransferOptions,
    Transferred, VirtualPath, async_trait,
};

use agentfs_kit::{CallContextExt, transfer_by_copying};

use super::JudgedBackend;

/// A file that would come to a path which is judged.
pub(crate) struct Arrival {
    pub(crate) file: Entry,
    pub(crate) to: VirtualPath,
}

/// Keeps a move that is taken to stay in a directory from starting, through a link, outside it.
#[derive(Debug)]
struct Inside(VirtualPath);

impl PathFilter for Inside {
    fn admits_all_under(&self, dir: &VirtualPath) -> bool {
        self.admits(dir)
    }

    fn admits(&self, path: &VirtualPath) -> bool {
        path.starts_with(&self.0)
    }

    fn enters(&self, dir: &VirtualPath) -> bool {
        self.admits(dir) || self.0.starts_with(dir)
    }
}

#[async_trait]
impl Mover for JudgedBackend {
    async fn transfer(
        &self,
        source: &VirtualPath,
        destination: &VirtualPath,
        mut options: TransferOptions,
    ) -> Result<Transferred> {
        let run = |options| agentfs_kit::transfer(&*self.backend, source, destination, options);
        if let Some(dir) = self.judge.dir() {
            if !destination.starts_with(dir) && !dir.starts_with(destination) {
                options.destination_filter =
                    options.destination_filter.and(agentfs_kit::Outside::of([dir.clone()]));
                return run(options).await;
            }
            // What stays in the directory adds nothing to it, even when it is full.
            if options.is_move && source.starts_with(dir) {
                options.source_filter = options.source_filter.and(Inside(dir.clone()));
                return run(options).await;
            }
        }
        let no_writes = options.context.waiting().during(self.writes.write()).await;
        let counted = run(options.clone().dry_run(true)).await?;
        if options.dry_run {
            return Ok(counted);
        }
        let arrivals = self.arrivals(source, destination, &options).await?;
        self.judge.judge_transfer(&*self.backend, destination, &arrivals, &options).await?;

        // A disk's modes and links would not survive the trip through memory.
        let capabilities = self.backend.capabilities();
        let is_on_disk = |path| capabilities.has_real_files_at(path);
        if self.judge.must_store_each() && !(is_on_disk(source) && is_on_disk(destination)) {
            drop(no_writes);
            return Box::pin(transfer_by_copying(self, source, destination, options)).await;
        }
        run(options).await
    }
}

impl JudgedBackend {
    async fn arrivals(
        &self,
        source: &VirtualPath,
        destination: &VirtualPath,
        options: &TransferOptions,
    ) -> Result<Vec<Arrival>> {
        let context = options.source_context();
        let top = match self.backend.stat(source, StatOptions::new().context(context.clone())).await
        {
            // The dry run found something, so it is a link that leads nowhere.
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            top => top?,
        };
        let mut files = vec![top];
        if files[0].is_dir {
            let all = GlobOptions::all().context(context);
            let found = self.backend.glob(source, all).await?;
            if let Some(gap) = found.gaps.skipped.first() {
                let message = format!("{}, so it cannot be checked", gap.reason);
                return Err(Error::new(ErrorKind::Unsupported, message).at(&gap.path));
            }
            files = found.files;
        }
        let mut arrivals = Vec::new();
        for file in files {
            let to = file.path.rebase(source, destination)?;
            if self.is_judged(&to) {
                arrivals.push(Arrival { file, to });
            }
        }
        Ok(arrivals)
    }
}
