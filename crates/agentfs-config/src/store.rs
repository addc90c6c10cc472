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
    error::invalid,
    host::make_private_dir,
    location::{Kind, Location},
    plugins::Plugins,
    schemes::{self, Site},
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
    pub(crate) async fn open(url: &str, plugins: &Plugins, must_exist: bool) -> Result<Self> {
        let mut url = Url::parse(url, None)?;
        if url.has("namespace") || url.has("virtual_mode") {
            return Err(invalid(
                "this URL names a whole store, so it takes no namespace. Choose some with --under",
            ));
        }
        if url.has("read_only") {
            return Err(invalid("this URL names a whole store, so it has no option \"read_only\""));
        }
        url.default_to("max_file_bytes", MAX_FILE_BYTES);
        let no_store = || {
            let added = String::from_iter(plugins.schemes.keys().map(|name| format!("{name}:, ")));
            invalid(format!(
                "a store is one of {added}disk:, sqlite:, postgres:, redis:, s3:, gs: and az:"
            ))
        };
        let location = Location::of(url)?;
        match &location.kind {
            Kind::Disk(dir) if !must_exist => make_private_dir(dir.clone()).await?,
            kind if !kind.is_store() => return Err(no_store()),
            _ => {}
        }
        let max_file_bytes = location.settings.max_file_bytes;
        let source =
            schemes::open(location, Site { must_exist, ..Site::default() }, plugins).await?;
        // Listing a large namespace must not set about indexing it.
        let source = source.for_readers.as_deref().unwrap_or(&source);
        Ok(Self { catalog: source.catalog.clone().ok_or_else(no_store)?, max_file_bytes })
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
}
