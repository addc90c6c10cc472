//! `store copy`.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use agentfs_changes::Seen;
use anyhow::Result;
use futures::TryStreamExt;

use super::{
    reading::{Listed, list, read_all},
    spaces::Space,
    tasks::{AT_ONCE, in_background},
    writing::{Target, is_same_time},
};
use crate::{progress::Progress, terminal::count_of};

struct Run {
    target: Target,
    compare_bytes: bool,
    progress: Progress,
    namespaces: AtomicU64,
    only_in_target: AtomicU64,
}

/// Gives how many of the namespaces have files.
pub(super) async fn run(
    spaces: Vec<Space>,
    target: &Target,
    compare_bytes: bool,
    progress: &Progress,
) -> Result<u64> {
    let run = Arc::new(Run {
        target: target.clone(),
        compare_bytes,
        progress: progress.clone(),
        namespaces: AtomicU64::new(0),
        only_in_target: AtomicU64::new(0),
    });
    let batches = pin!(read_all(spaces, |space| run.clone().choose(space), progress));
    batches
        .try_for_each_concurrent(AT_ONCE, |it| in_background(target.clone().receive(it)))
        .await?;

    let extra = run.only_in_target.load(Relaxed);
    if extra > 0 {
        let files = count_of(extra, "file");
        progress.note(format_args!(
            "the target keeps {files} that these namespaces lack in the source"
        ));
    }
    Ok(run.namespaces.load(Relaxed))
}

impl Run {
    /// The files of a namespace that an earlier run has not copied.
    async fn choose(self: Arc<Self>, space: Space) -> Result<Vec<Listed>> {
        let mut files = list(&space, &self.progress).await?;
        if files.is_empty() {
            return Ok(files);
        }
        self.namespaces.fetch_add(1, Relaxed);
        self.progress.expect(files.iter().map(|(_, seen)| seen.size()).sum());
        let there = match Space::of(&self.target.store, space.name) {
            Ok(there) => list(&there, &self.progress).await?,
            Err(error) => {
                self.progress.failed(error);
                return Ok(Vec::new());
            }
        };

        let mut there = HashMap::<_, _>::from_iter(there);
        let time = |seen: &Seen| seen.node.as_ref().map(|node| node.modified);
        files.retain(|(path, file)| {
            let looks_same = there.remove(path).is_some_and(|copy| {
                file.state.content().is_some()
                    && copy.size() == file.size()
                    && is_same_time(time(&copy), time(file))
                    && file
                        .state
                        .mode()
                        .is_none_or(|mode| copy.node.is_some_and(|it| it.mode == mode))
            });
            // An object's time is not one that we gave it, and may have only whole seconds.
            let is_done =
                looks_same && !self.compare_bytes && self.target.store.catalog.keeps_times();
            if is_done {
                self.progress.unchanged(file.size());
            }
            !is_done
        });
        self.only_in_target
            .fetch_add(there.values().filter(|it| !it.is_dir()).count() as u64, Relaxed);
        Ok(files)
    }
}
