use agentfs_core::{Bytes, Result, VirtualPath};

use crate::{
    journal::Journal,
    state::ContentId,
    tree::{Content, Tree},
};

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
