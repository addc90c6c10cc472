use std::path::Path;

use agentfs_core::{Backend, DownloadOptions, Entry, GlobOptions, StatOptions, VirtualPath};
use anyhow::{Result, anyhow};

use super::local::{self, Item, about};
use crate::{
    batches::{batches, stop_if_down},
    progress::Progress,
};

pub(super) async fn run(
    fs: &dyn Backend,
    path: &VirtualPath,
    local: &Path,
    progress: &Progress,
) -> Result<()> {
    let items = find(fs, path, local, progress).await?;
    progress.expect(items.iter().map(|item| item.size).sum());
    for batch in batches(&items, |item| item.size) {
        let paths: Vec<_> = batch.iter().map(|item| item.path.clone()).collect();
        let answers = fs.download(&paths, DownloadOptions::new()).await;
        stop_if_down(&answers)?;
        for (item, answer) in batch.iter().zip(answers) {
            match answer {
                Ok(file) => match local::write(&item.local, &file.bytes) {
                    Ok(()) => progress.copied(file.bytes.len() as u64),
                    Err(error) => progress.failed(about(&item.local, error)),
                },
                Err(error) => progress.failed(error),
            }
        }
    }
    Ok(())
}

async fn find(
    fs: &dyn Backend,
    path: &VirtualPath,
    local: &Path,
    progress: &Progress,
) -> Result<Vec<Item>> {
    let top = fs.stat(path, StatOptions::new()).await?;
    if !top.is_dir {
        let is_dir = local.is_dir() || local.as_os_str().as_encoded_bytes().ends_with(b"/");
        let local = if is_dir { local.join(path.name()) } else { local.to_owned() };
        return Ok(vec![Item { local, path: top.path, size: top.size }]);
    }
    let found = fs.glob(path, GlobOptions::all()).await?;
    for skipped in &found.gaps.skipped {
        progress.failed(anyhow!("{skipped}"));
    }
    std::fs::create_dir_all(local).map_err(|error| about(local, error))?;
    let item = |file: Entry| {
        let local = local.join(file.path.relative_to(path)?);
        Some(Item { local, path: file.path, size: file.size })
    };
    Ok(found.files.into_iter().filter_map(item).collect())
}
