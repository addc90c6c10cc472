//! Keeping the changes that the tree has not taken, so that nothing is dropped.

use std::collections::{BTreeMap, HashSet};

use agentfs_changes::{Content, Fetcher, Origin, Seen, Source, Task};
use agentfs_core::{Error, ErrorKind, Proposal, Proposed, Result, VirtualPath};

use super::{
    conflicts::conflict,
    diff::Diff,
    sides::{Agreed, Sides},
};

/// Whether it is a policy's word on the content or the place, which applying the draft must not
/// overrule. A conflict or a full quota is found again then.
fn is_forbidden(failure: &Error) -> bool {
    !failure.is_conflict() && !matches!(failure.kind(), ErrorKind::NoSpace | ErrorKind::NotFound)
}

fn harmless_name(path: &VirtualPath) -> Result<VirtualPath> {
    // A name has at most 255 bytes.
    let name = &path.name()[..path.name().floor_char_boundary(247)];
    path.parent().unwrap_or_else(VirtualPath::root).join(&format!("{name}.refused"))
}

impl Sides {
    /// Parks `whole`, which is all that `diff` was to do. The copy then gives way to the tree.
    pub(super) async fn park(
        &mut self,
        diff: Diff,
        mut whole: BTreeMap<VirtualPath, Task>,
        has_gaps: bool,
    ) -> Result<()> {
        let Diff { mut plan, touched, source } = diff;
        let capabilities = self.tree.capabilities().clone();
        let scratch_at = |path: &VirtualPath| {
            let lasts = capabilities.mounts().iter().any(|mount| !mount.is_scratch);
            capabilities.mount_of(path).filter(|mount| mount.is_scratch && lasts)
        };
        let refused_scratch = Vec::from_iter(plan.failures.keys().filter_map(scratch_at));
        // Whatever is overwritten or deleted may have been moved to where the draft cannot follow.
        let may_lack_files = has_gaps || !refused_scratch.is_empty();
        whole.retain(|path, _| touched.contains_key(path) && scratch_at(path).is_none());
        for (path, task) in &mut whole {
            if task.wanted.content().is_some() && !matches!(task.origin, Origin::Held(_)) {
                task.origin = Origin::Source(path.clone(), touched.get(path).map_or(0, Seen::size));
            }
        }
        plan.doubts.extend(self.judge_every_file(&whole, &source).await);
        plan.doubts.retain(|path, doubt| is_forbidden(doubt) && !plan.restored.contains_key(path));
        for (path, doubt) in std::mem::take(&mut plan.doubts) {
            plan.failures.entry(path).or_insert(doubt);
        }
        let destroying = whole.iter().filter(|(_, task)| may_lack_files && task.destroys());
        let destroying = HashSet::<_>::from_iter(destroying.map(|(path, _)| path.clone()));

        let mut tasks = BTreeMap::new();
        for (path, task) in whole {
            let is_refused = |it: &VirtualPath| {
                destroying.contains(it) || plan.failures.get(it).is_some_and(is_forbidden)
            };
            match [path.clone()].into_iter().chain(path.ancestors()).filter(is_refused).last() {
                None => drop(tasks.insert(path, task)),
                Some(_) if task.wanted.is_absent() => {}
                Some(top) => {
                    let path = path.rebase(&top, &harmless_name(&top)?)?;
                    tasks.insert(path, Task { now: Seen::NOTHING, ..task });
                }
            }
        }
        for (path, failure) in plan.failures {
            let is_unseen = failure.kind() == ErrorKind::AlreadyExists;
            self.tell(if is_unseen { conflict(&path, false) } else { failure });
        }

        let mut sentence = "So none of the changes to files were stored.".to_owned();
        if !tasks.is_empty() {
            // Otherwise refused commands could fill the disk that the quotas are there to protect.
            let bytes = self.parked_bytes + touched.values().map(Seen::size).sum::<u64>();
            if bytes > self.max_bytes {
                let message = "there is no room to keep more refused changes. Undo the cause";
                return Err(Error::new(ErrorKind::NoSpace, message));
            }
            let place = self.parking.park(tasks, &source).await?;
            self.parked_bytes = bytes;
            sentence += &format!(" They are in {place}.");
        }
        sentence += " To store them, run the command again without the cause.";
        self.report.not_stored = Some(sentence);
        for (path, copy) in touched {
            if scratch_at(&path).is_none_or(|mount| refused_scratch.contains(&mount)) {
                self.agreed.insert(path, Agreed { tree: Seen::NOTHING, copy, is_behind: true });
            }
        }
        Ok(())
    }

    /// The refusals of the files that the tree has not been shown, since the run stopped before them.
    async fn judge_every_file(
        &self,
        tasks: &BTreeMap<VirtualPath, Task>,
        source: &dyn Source,
    ) -> Vec<(VirtualPath, Error)> {
        let requests = Vec::from_iter(tasks.iter().filter_map(|(path, task)| task.request(path)));
        let (mut fetcher, mut refusals) = (Fetcher::new(source, &requests), Vec::new());
        while let Some(batch) = fetcher.next().await {
            let proposals = Vec::from_iter(batch.into_iter().map(|(file, content)| {
                let change = match content {
                    Ok(Content::Bytes(bytes)) => Proposed::File(bytes),
                    _ => Proposed::LargeFile(file.size),
                };
                Proposal { path: file.to.clone(), change }
            }));
            refusals.extend(self.tree.backend.check(&proposals, self.tree.context.clone()).await);
        }
        refusals.into_iter().filter_map(|error| Some((error.path()?.clone(), error))).collect()
    }
}
