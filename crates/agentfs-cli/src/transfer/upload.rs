use agentfs_config::Opened;
use agentfs_core::{Upload, UploadOptions};
use anyhow::Result;

use super::local::{self, Item, about};
use crate::{
    batches::{batches, stop_if_down},
    progress::Progress,
};

pub(super) async fn run(opened: &Opened, items: &[Item], progress: &Progress) -> Result<()> {
    for batch in batches(items, |item| item.size) {
        let mut uploads = Vec::new();
        for item in batch {
            match local::read(item, opened.max_file_bytes) {
                Ok(bytes) => uploads.push(Upload::new(item.path.clone(), bytes)),
                Err(error) => progress.failed(about(&item.local, error)),
            }
        }
        let answers = opened.backend.upload(uploads, UploadOptions::new()).await;
        stop_if_down(&answers)?;
        for answer in answers {
            match answer {
                Ok(file) => progress.copied(file.size),
                Err(error) => progress.failed(error),
            }
        }
    }
    Ok(())
}
