//! Opening a whole store, for its operator.

use std::sync::Arc;

use agentfs_core::{Result, VirtualPath};
use agentfs_kit::{
    Namespace,
    catalog::{self, Catalog, NO_NAMESPACE},
    namespace_key,
};
use agentfs_state::Checkpointer;

use crate::{
    invalid, schemes,
    side_stores::make_private_dir,
    thread_list::{self, Listed},
    url::Url,
};

/// Whatever limit its files were written under, they must all be read.
const MAX_FILE_BYTES: u64 = 2 << 30;

/// Every namespace at one URL.
#[derive(Debug, Clone)]
pub struct Store {
    /// Its namespaces.
    pub catalog: Arc<dyn Catalog>,
    /// The size of the largest file that it takes.
    pub max_file_bytes: u64,
}

impl Store {
    /// Opens a store that is there, and creates nothing if it is not.
    pub async fn open(url: &str) -> Result<Self> {
        let mut url = parse(url)?;
        url.must_exist = true;
        Self::at(url).await
    }

    /// Opens a store, and creates it if need be.
    pub async fn create(url: &str) -> Result<Self> {
        let url = parse(url)?;
        if url.scheme == "disk" {
            make_private_dir(url.path()?).await?;
        }
        Self::at(url).await
    }

    /// Deletes the threads that `namespace` lists, if it is such a list. Gives what to purge.
    pub async fn erase_threads_listed_in(
        &self,
        namespace: &Namespace,
    ) -> Result<Vec<(String, VirtualPath)>> {
        let mut erased = Vec::new();
        if !thread_list::is_list(namespace) {
            return Ok(erased);
        }
        let list = self.catalog.files(&namespace_key(namespace))?;
        for Listed { variables, thread } in thread_list::read(&*list, None).await? {
            let threads = Checkpointer::new(self.catalog.files(NO_NAMESPACE)?).owned_by(&variables);
            let dir = threads.never_adopting().dir_of(&thread).await?;
            erased.extend(catalog::erase(&*self.catalog, NO_NAMESPACE, &dir).await?);
        }
        Ok(erased)
    }

    async fn at(mut url: Url) -> Result<Self> {
        let max_file_bytes = url.number("max_file_bytes")?.unwrap_or(MAX_FILE_BYTES);
        url.add("max_file_bytes", max_file_bytes.to_string());
        let source = Box::pin(schemes::open(url)).await?;
        // Listing a large namespace must not set about indexing it.
        let source = source.for_readers.as_deref().unwrap_or(&source);
        Ok(Self { catalog: source.catalog.clone().ok_or_else(no_store)?, max_file_bytes })
    }
}

fn parse(text: &str) -> Result<Url> {
    let url = Url::parse(text)?;
    if !schemes::is_store(&url) {
        return Err(no_store());
    }
    if url.has("namespace") || url.has("virtual_mode") {
        return Err(invalid(
            "this URL names a whole store, so it takes no namespace. Choose some with --under",
        ));
    }
    Ok(url)
}

fn no_store() -> agentfs_core::Error {
    invalid("a store is one of disk:, sqlite:, postgres:, redis:, s3:, gs: and az:")
}
