//! Erasing one identity from every store of a layout (rule N9).

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
};

use agentfs_core::{BackendExt, ErrorKind, GlobOptions, Result, VirtualPath};
use agentfs_kit::{
    Namespace,
    catalog::{self, Catalog, NO_NAMESPACE},
    namespace_key, unblock,
};

use crate::{
    Config, Opener, Source,
    config::data_dir,
    documents, history, identity, invalid, mounts,
    opener::Purpose,
    project, schemes,
    side_stores::Stores,
    thread_list, threads,
    url::{Url, encode, with_option},
};

/// All that one identity has in a layout, found and not yet deleted.
#[derive(Debug)]
pub struct Erasure {
    opener: Opener,
    config: Config,
    threads: BTreeSet<String>,
    parts: Vec<Part>,
    shared: Vec<VirtualPath>,
}

/// A directory in one namespace of a store.
#[derive(Debug)]
struct Part {
    what: String,
    store: Source,
    dir: VirtualPath,
}

impl Opener {
    /// Finds what is only these variables': their namespaces, threads, history, drafts and the text
    /// of their documents. A mount whose namespace lacks any of the variables is shared.
    pub async fn find_erasure(&self, config: &Config) -> Result<Erasure> {
        if self.vars.is_empty() || self.thread.is_some() || self.draft.is_some() {
            return Err(invalid(
                "an identity is erased by its variables alone, as in --var user=ann",
            ));
        }
        let config = Box::pin(project::lay_out(config)).await?;
        // The user named "wiki" must not erase the namespace of that name.
        let (checked, vars) = (config.clone(), self.vars.clone());
        unblock(move || checked.admit(&vars)).await?;
        // A tenant adopts no thread that is not its own already.
        let opener = Self { purpose: Purpose::Tenant, ..self.unconnected() };
        let shared = identity::shared_mounts(&config, &self.vars)?;
        let mut erasure =
            Erasure { opener, config, threads: BTreeSet::new(), parts: Vec::new(), shared };
        Box::pin(erasure.find_mounts()).await?;
        let list = Box::pin(erasure.find_threads()).await?;
        Box::pin(erasure.find_records()).await?;
        // It goes last, so that an erase which is cut short can be made again.
        erasure.parts.push(list);
        Ok(erasure)
    }
}

impl Erasure {
    async fn find_mounts(&mut self) -> Result<()> {
        for (prefix, text) in mounts::entries(&self.config)? {
            let url = Url::parse(text)?;
            if self.shared.contains(&prefix) || schemes::is_each_identitys_own(&url) {
                continue;
            }
            // A sandbox has its namespace's directory where a disk would.
            let mut text = text.to_owned();
            if schemes::has_workspace_dir(&url) {
                let disk = format!("disk:{}", encode(&url.path()?.to_string_lossy()));
                text =
                    url.peek("namespace").fold(disk, |url, it| with_option(&url, "namespace", it));
            }
            let store = mounts::open_url(&self.opener, &text).await?;
            self.parts.push(Part { what: prefix.dir_prefix(), store, dir: VirtualPath::root() });
        }
        Ok(())
    }

    /// Gives the list of threads itself.
    async fn find_threads(&mut self) -> Result<Part> {
        let (list, dir) = thread_list::locate(&self.opener, &self.config).await?;
        let listed = thread_list::read(&*list.backend(None)?, Some(&dir)).await?;
        self.threads.extend(listed.into_iter().map(|it| it.thread));
        self.threads.insert(threads::DEFAULT_THREAD.to_owned());
        let stores = threads::all_stores(&self.opener, &self.config).await?;
        for store in &stores {
            self.threads.extend(threads::checkpointer(&self.opener, store)?.thread_ids().await?);
        }
        for store in stores {
            let checkpointer = threads::checkpointer(&self.opener, &store)?;
            for thread in &self.threads {
                let dir = checkpointer.dir_of(thread).await?;
                self.parts.push(Part { what: "threads".to_owned(), store: store.clone(), dir });
            }
        }
        Ok(Part { what: "threads".to_owned(), store: list, dir })
    }

    async fn find_records(&mut self) -> Result<()> {
        let Self { opener, config, threads, parts, .. } = self;
        let places = mounts::open(opener, config).await?.places;
        for thread in threads.iter().cloned().map(Some).chain([None]) {
            let opener = Opener { thread, ..opener.clone() };
            for (what, store, dir) in history::parts(&opener, config, &places).await? {
                parts.push(Part { what: what.to_owned(), store, dir });
            }
        }
        if let Some(url) = documents::cache_url(config) {
            let stores =
                Stores { opener, config, mounts: &places, project: config.project_data.as_deref() };
            let store = stores.open_source("documents", Some(&url)).await?;
            parts.push(Part {
                what: "documents".to_owned(),
                store,
                dir: stores.top_for_all_threads()?,
            });
        }
        Ok(())
    }

    /// How many files each of its mounts has, and each kind of its records.
    pub async fn count(&self) -> Result<Vec<(String, u64)>> {
        let mut counts: Vec<(String, u64)> = Vec::new();
        for Part { what, store, dir } in &self.parts {
            let files =
                match store.backend(None)?.glob(dir, GlobOptions::all().only_totals(true)).await {
                    Err(error) if error.kind() == ErrorKind::NotFound => 0,
                    found => found?.totals().files,
                };
            match counts.iter_mut().find(|(own, _)| own == what) {
                Some((_, count)) => *count += files,
                None => counts.push((what.clone(), files)),
            }
        }
        Ok(counts)
    }

    /// The mounts that it leaves as they are, since other identities have them too.
    pub fn shared(&self) -> &[VirtualPath] {
        &self.shared
    }

    /// Deletes it all, and has each store give up the bytes. Gives a sentence on each place where
    /// some may remain.
    pub async fn carry_out(self) -> Result<Vec<String>> {
        for thread in &self.threads {
            let opener = self.opener.clone().thread(thread);
            Box::pin(threads::remove_sandboxes(&opener, &self.config)).await?;
        }
        // Purging may rewrite a whole database, so each is purged once.
        let mut purges: Vec<(Arc<dyn Catalog>, Vec<_>)> = Vec::new();
        for Part { store, dir, .. } in &self.parts {
            let Some(catalog) = &store.catalog else {
                // It keeps nothing of a file that has been deleted, or has no way to be told.
                match store.backend(None)?.remove(dir.as_str()).await {
                    Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                    _ => continue,
                }
            };
            let key = Namespace::new(&store.namespace)
                .map_or(NO_NAMESPACE.to_owned(), |it| namespace_key(&it));
            let erased = catalog::erase(&**catalog, &key, dir).await?;
            match purges.iter_mut().find(|(own, _)| Arc::ptr_eq(own, catalog)) {
                Some((_, all)) => all.extend(erased),
                None => purges.push((catalog.clone(), erased)),
            }
        }
        let mut remains = BTreeSet::new();
        for (catalog, erased) in purges {
            remains.extend(catalog.purge(&erased).await?);
        }
        remains.extend(self.in_other_layouts().await?);
        remains.extend(self.in_unnamed_threads().await?);
        if self.config.audit.is_some() {
            remains.insert(
                "The audit log still has this identity's name, and the paths that it used."
                    .to_owned(),
            );
        }
        Ok(remains.into_iter().collect())
    }

    /// A default history is kept by its layout's mounts. One for other mounts may be from before this
    /// config was changed, or it may be another application's, so it is named and left.
    async fn in_other_layouts(&self) -> Result<Vec<String>> {
        let mut tops = Vec::new();
        for thread in self.threads.iter().cloned().map(Some).chain([None]) {
            let opener = &Opener { thread, ..self.opener.clone() };
            let stores =
                Stores { opener, config: &self.config, mounts: &BTreeMap::new(), project: None };
            tops.push(stores.top()?);
        }
        unblock(move || {
            let layouts = data_dir().ok().and_then(|dir| dir.join("layouts").read_dir().ok());
            let stores = layouts
                .into_iter()
                .flatten()
                .flatten()
                .flat_map(|layout| ["history", "drafts"].map(|name| layout.path().join(name)));
            let dirs = stores.flat_map(|store| tops.iter().map(move |top| store.join(top.name())));
            let sentence = |dir: PathBuf| {
                format!(
                    "{} has records of these variables under other mounts. Delete it if it is \
                     this identity's.",
                    dir.display()
                )
            };
            Ok(dirs.filter(|dir| dir.exists()).map(sentence).collect())
        })
        .await
    }

    /// A thread with a long id is stored under a hash, and only the list says whose it is.
    async fn in_unnamed_threads(&self) -> Result<Option<String>> {
        for store in threads::all_stores(&self.opener, &self.config).await? {
            let dirs = match store.backend(None)?.list("/threads").await {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                dirs => dirs?,
            };
            if dirs.iter().any(|dir| blake3::Hash::from_hex(dir.path.name()).is_ok()) {
                let sentence = "Some threads have ids of over 50 bytes. If one is this identity's, \
                                and only release 2de5156 or an earlier one has opened it, delete \
                                it with `forget`.";
                return Ok(Some(sentence.to_owned()));
            }
        }
        Ok(None)
    }
}
