use agentfs_changes::{Content, ContentId, Request, Source, concurrently};
use agentfs_core::{Bytes, Error, ErrorKind, Result, VirtualPath, async_trait};

use crate::{journal::Journal, tree::Tree};

/// The places where the content that a change set names may be found.
pub(crate) struct Sources {
    pub(crate) journal: Option<Journal>,
    /// Each is asked for the file at the change's own path.
    pub(crate) trees: Vec<Tree>,
}

impl Sources {
    pub(crate) async fn get(&self, path: &VirtualPath, id: &ContentId) -> Result<Option<Content>> {
        if let Some(journal) = &self.journal
            && let Some(bytes) = journal.content(id).await?
        {
            return Ok(Some(Content::Bytes(bytes)));
        }
        for tree in &self.trees {
            let (seen, content) = tree.read(path).await?;
            if seen.state.content() == Some(id) {
                return Ok(content);
            }
        }
        Ok(None)
    }

    /// Gives nothing for a file that is too large to compare.
    pub(crate) async fn bytes(&self, path: &VirtualPath, id: &ContentId) -> Result<Option<Bytes>> {
        if id.hash().is_none() {
            return Ok(None);
        }
        match self.get(path, id).await? {
            Some(Content::Bytes(bytes)) => Ok(Some(bytes)),
            _ => Ok(None),
        }
    }
}

#[async_trait]
impl Source for Sources {
    /// The sizes are not known beforehand, so it fetches a few at a time until it holds enough.
    async fn fetch(&self, files: &[Request]) -> Vec<Result<Content>> {
        const ENOUGH_BYTES: usize = 8 << 20;
        let get = async |file: &Request| {
            let lost =
                || Error::new(ErrorKind::NotFound, "has content that can no longer be found");
            Ok(self.get(&file.from, &file.id).await.and_then(|found| found.ok_or_else(lost)))
        };
        let (mut contents, mut held) = (Vec::new(), 0);
        for few in files.chunks(4) {
            for content in concurrently(few.iter().map(get).collect()).await.unwrap_or_default() {
                held += if let Ok(Content::Bytes(bytes)) = &content { bytes.len() } else { 0 };
                contents.push(content);
            }
            if held >= ENOUGH_BYTES {
                break;
            }
        }
        contents
    }
}
