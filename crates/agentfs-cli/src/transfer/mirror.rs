//! `upload --mirror`: making a directory of the tree the same as one of the host's (rule B2).

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use agentfs_config::Opened;
use agentfs_core::{
    Backend, CallContext, DeleteOptions, DownloadOptions, Entry, ErrorKind, GlobOptions,
    Precondition, VirtualPath,
};
use anyhow::{Result, anyhow, ensure};

use super::{
    local::{self, Item, about},
    upload,
};
use crate::{
    batches::{batches, stop_if_down},
    progress::Progress,
    terminal::count_of,
};

/// Gives how many files it deleted.
pub(super) async fn run(
    opened: &Opened,
    dir: &Path,
    path: &VirtualPath,
    progress: &Progress,
) -> Result<u64> {
    let fs = &*opened.backend;
    let dir = dir.canonicalize().map_err(|error| about(dir, error))?;
    ensure!(dir.is_dir(), "--mirror takes a directory");
    ensure!(!is_inside(&dir, fs, path), "{path} holds the directory itself, so nothing was done");
    let found = local::find(&dir, path, progress)?;
    let mut there = files_under(fs, path, progress).await?;

    let mut changed = Vec::new();
    let mut same_size = Vec::new();
    for item in found.items {
        match there.remove(&item.path) {
            Some(file) if file.size == item.size => same_size.push(item),
            _ => changed.push(item),
        }
    }
    changed.extend(differing(opened, same_size, progress).await?);

    // A link is not copied, but neither is it gone. And another mount is not part of this one.
    let capabilities = fs.capabilities();
    there.retain(|file, _| {
        capabilities.mount_of(file) == capabilities.mount_of(path)
            && !found.skipped.iter().any(|skipped| file.starts_with(skipped))
    });
    let (in_the_way, others) = split_off_in_the_way(there, &changed);
    let mut deleted = delete(fs, path, in_the_way, progress).await?;
    upload::run(opened, &changed, progress).await?;
    deleted += delete(fs, path, others, progress).await?;
    Ok(deleted)
}

/// Whether the host's `dir` is strictly inside `path`, where the mirror would delete it.
fn is_inside(dir: &Path, fs: &dyn Backend, path: &VirtualPath) -> bool {
    let capabilities = fs.capabilities();
    let on_host = capabilities.mount_of(path).and_then(|mount| {
        mount.host_dir.as_ref()?.join(path.relative_to(&mount.path)?).canonicalize().ok()
    });
    on_host.is_some_and(|target| dir.starts_with(&target) && dir != target)
}

async fn files_under(
    fs: &dyn Backend,
    path: &VirtualPath,
    progress: &Progress,
) -> Result<BTreeMap<VirtualPath, Entry>> {
    let found = match fs.glob(path, GlobOptions::all()).await {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(BTreeMap::new()),
        found => found?,
    };
    for skipped in &found.gaps.skipped {
        progress.failed(anyhow!("{skipped}"));
    }
    Ok(found.files.into_iter().map(|file| (file.path.clone(), file)).collect())
}

/// The items whose bytes differ from the tree's. Their times would not tell, since an unpacked or
/// checked-out file may have any time.
async fn differing(opened: &Opened, items: Vec<Item>, progress: &Progress) -> Result<Vec<Item>> {
    let mut same = BTreeSet::new();
    for batch in batches(&items, |item| item.size) {
        let paths: Vec<_> = batch.iter().map(|item| item.path.clone()).collect();
        let answers = opened.backend.download(&paths, DownloadOptions::new()).await;
        stop_if_down(&answers)?;
        for (item, answer) in batch.iter().zip(answers) {
            if let (Ok(ours), Ok(theirs)) = (local::read(item, opened.max_file_bytes), answer)
                && ours == theirs.bytes
            {
                progress.unchanged(item.size);
                same.insert(item.path.clone());
            }
        }
    }
    Ok(items.into_iter().filter(|item| !same.contains(&item.path)).collect())
}

/// A file that has become a directory, or the reverse, must go before the upload. The rest go after.
fn split_off_in_the_way(
    gone: BTreeMap<VirtualPath, Entry>,
    new: &[Item],
) -> (Vec<Entry>, Vec<Entry>) {
    let files: BTreeSet<_> = new.iter().map(|item| &item.path).collect();
    let dirs: BTreeSet<_> = new.iter().flat_map(|item| item.path.ancestors()).collect();
    gone.into_values().partition(|old| {
        dirs.contains(&old.path) || old.path.ancestors().any(|dir| files.contains(&dir))
    })
}

async fn delete(
    fs: &dyn Backend,
    top: &VirtualPath,
    files: Vec<Entry>,
    progress: &Progress,
) -> Result<u64> {
    // What could not be read may only seem gone, and what could not be stored may be a renamed file.
    if progress.has_failures() && !files.is_empty() {
        let kept = count_of(files.len() as u64, "file");
        progress.note(format_args!("because of the failures, {kept} to be deleted stayed"));
        return Ok(0);
    }
    let mut deleted = 0;
    let mut dirs = BTreeSet::new();
    for file in files {
        let unchanged = file.version.map_or(Precondition::Any, Precondition::Matches);
        match fs.delete(&file.path, DeleteOptions::new().precondition(unchanged)).await {
            Ok(_) => deleted += 1,
            Err(error) if error.is_retryable() => return Err(error.into()),
            Err(error) => progress.failed(error),
        }
        dirs.extend(file.path.ancestors().filter(|dir| dir != top && dir.starts_with(top)));
    }
    for dir in dirs {
        // It fails if a file is still there, and an empty directory that stays does no harm.
        let _ = agentfs_kit::delete_empty_dirs(fs, &dir, CallContext::new()).await;
    }
    Ok(deleted)
}
