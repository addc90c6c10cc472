//! Copying a file or a tree between the host and the layout, or mirroring one (rule B2).

use agentfs_changes::{OnFailure, Plan, Scan, State, Task, Tree};
use agentfs_core::{Error, ErrorKind, Node, NodeKind, VirtualPath};
use anyhow::{Result, anyhow};

use crate::{progress::Progress, terminal::count_of};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Way {
    Download,
    Upload,
    Mirror,
}

/// Gives how many files it deleted, which it does only for a mirror.
pub(super) async fn run(
    (source, from): (Tree<'_>, VirtualPath),
    (target, to): (Tree<'_>, VirtualPath),
    way: Way,
    progress: &Progress,
) -> Result<u64> {
    let is_mirror = way == Way::Mirror;
    let (files, there) = futures::try_join!(source.scan(&from), target.scan(&to))?;
    if files.nodes.is_empty() {
        return Err(Error::not_found(&from).into());
    }
    let mut plan = Plan::new(target);
    let gaps = files.gaps.iter().chain(there.gaps.iter().filter(|_| is_mirror));
    for gap in gaps {
        progress.failed(anyhow!("{gap}"));
    }
    let mut spared = 0;
    if is_mirror {
        let capabilities = plan.tree.capabilities().clone();
        let is_own = |path: &_| capabilities.mount_of(path) == capabilities.mount_of(&to);
        plan.delete(&there, |path, node| is_own(path) && is_gone(path, node, &files, &there))
            .await?;
        // What could not be read may only seem to have gone.
        if progress.has_failures() {
            spared = std::mem::take(&mut plan.tasks).values().filter(|it| !it.now.is_dir()).count();
        }
    }
    for path in plan.copy(&source, &files, &there).await? {
        progress.note(format_args!("skipped {path}: a pipe, a socket or a device"));
    }
    for (path, node) in there.nodes.iter().filter(|(path, _)| is_mirror && **path != to) {
        let original = files.nodes.get(&path.rebase(&to, &from)?);
        if let Some(dir) = original.filter(|it| it.kind == NodeKind::Dir && it.kind == node.kind)
            && (dir.mode ^ node.mode) & 0o1757 != 0
        {
            let now = plan.tree.glance(path, Some(node.clone())).await?;
            plan.tasks.insert(path.clone(), Task::new(now, State::Dir { mode: dir.mode & 0o1777 }));
        }
    }
    // A disk could take a larger file, but the tools could then not read it whole.
    for file in Vec::from_iter(plan.tasks.iter().filter_map(|(path, task)| task.request(path))) {
        let limit = plan.tree.upload_limit(&file.to);
        if way != Way::Download && file.size > limit {
            plan.leave(&file.to, Error::too_large(&file.to, file.size, limit));
        }
    }
    let same = if is_mirror { plan.keep_same_files(&source).await? } else { Vec::new() };
    for _ in &same {
        progress.unchanged(0);
    }
    plan.progress = progress.spread(files.nodes.values().map(|node| node.size).sum());
    plan.apply(&source, OnFailure::DeleteNothing).await?;

    let mut deleted = 0;
    for (path, task) in &plan.tasks {
        let is_file = task.now.node.is_some() && !task.now.is_dir();
        let is_made = plan.made.contains_key(path) && !plan.failures.contains_key(path);
        match &task.wanted {
            State::Absent if is_file && is_made => deleted += 1,
            State::Absent if is_file && !plan.failures.contains_key(path) => spared += 1,
            State::File { .. } | State::Link { .. }
                if is_made && same.binary_search(path).is_err() =>
            {
                progress.counted(task.request(path).map_or(0, |file| file.size));
            }
            _ => {}
        }
        deleted += u64::from(is_file && is_made && task.wanted.is_dir());
    }
    for (path, error) in plan.failures {
        let is_link =
            plan.tasks.get(&path).is_some_and(|it| matches!(it.wanted, State::Link { .. }));
        if is_link && error.kind() == ErrorKind::Unsupported {
            progress.note(format_args!("skipped {error}"));
        } else {
            progress.failed(error);
        }
    }
    if spared > 0 {
        let kept = count_of(spared as u64, "file");
        progress.note(format_args!("because of the failures, {kept} to be deleted stayed"));
    }
    Ok(deleted)
}

/// Whether a mirror of `files` has no room for what is at `path`.
fn is_gone(path: &VirtualPath, node: &Node, files: &Scan, there: &Scan) -> bool {
    let original = path.rebase(&there.top, &files.top).ok().and_then(|it| files.nodes.get(&it));
    match original.map(|original| original.kind) {
        None => node.kind != NodeKind::Dir || !node.is_implied,
        Some(kind @ (NodeKind::File | NodeKind::Dir | NodeKind::Link)) => {
            kind != node.kind && *path != there.top
        }
        Some(_) => false,
    }
}
