//! Erasing one thread, or one identity from every store of a layout (rule N9).

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use agentfs_core::{BackendExt, ErrorKind, GlobOptions, Result, VirtualPath};
use agentfs_history::History;
use agentfs_kit::{
    Namespace,
    catalog::{self, Catalog, NO_NAMESPACE},
    namespace_key, unblock,
};
use agentfs_state::State;

use crate::{
    context::{Context, Purpose},
    error::invalid,
    host::data_dir,
    layout::Tenancy,
    location::Location,
    mounts::{self, Places},
    resolved::{Mount, Resolved},
    side_stores::SideStores,
    source::Source,
    template::Vars,
    thread_list::{self, ThreadList},
    threads,
};

/// Deletes the context's thread and its history. Says whether there was one.
pub(crate) async fn remove_thread(context: &Context, config: &Resolved) -> Result<bool> {
    let thread = context.thread.as_deref().ok_or_else(|| invalid("no thread is named"))?;
    remove_sandboxes(context, config).await?;
    let mut existed = false;
    for store in config.thread_stores() {
        let store = threads::open_store(context, store).await?;
        existed |= threads::checkpointer(context, &store)?.remove(thread).await?;
    }
    // A thread that wrote only to other mounts has a history and no files.
    if config.keeps_history() {
        // A project's history is found without its layout, which would begin the thread again.
        let places = match config.history_home {
            Some(_) => Places::new(),
            None => Box::pin(mounts::open_all(context, config)).await?.places,
        };
        let stores = SideStores::new(context, config, &places).of_real_files();
        let journal = stores.part(&stores.history().await?, "history")?;
        let history = History::builder(State::new(), journal).build();
        // One that cannot be read must still be erased.
        existed |= !history.log(1).await.is_ok_and(|steps| steps.is_empty());
        history.erase().await?;
    }
    Ok(existed)
}

/// Removes the sandboxes that the context's thread has had made.
async fn remove_sandboxes(context: &Context, config: &Resolved) -> Result<()> {
    for mount in config.mounts.iter().filter(|it| it.location.kind.makes_sandbox()) {
        let _source = Box::pin(mounts::open(context, config, mount)).await?;
        #[cfg(feature = "exec")]
        if let Some(sandbox) = _source.hosted {
            sandbox.forget().await?;
        }
    }
    Ok(())
}

/// All that one identity has in a layout, found and not yet deleted.
#[derive(Debug)]
pub struct Erasure {
    context: Context,
    config: Arc<Resolved>,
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

impl Erasure {
    pub(crate) async fn find(context: Context, config: Arc<Resolved>) -> Result<Self> {
        if context.vars.is_empty() || context.thread.is_some() || context.draft.is_some() {
            return Err(invalid(
                "an identity is erased by its variables alone, as in --var user=ann",
            ));
        }
        // The user named "wiki" must not erase the namespace of that name.
        let (checked, vars) = (config.clone(), context.vars.clone());
        unblock(move || Tenancy::of(&checked, &Vars::new())?.admit(&vars)).await?;
        // A tenant adopts no thread that is not its own already.
        let context = Context { purpose: Purpose::Tenant, ..context };
        let shared = config.shared_mounts(&context.vars);
        let mut erasure =
            Self { context, config, threads: BTreeSet::new(), parts: Vec::new(), shared };
        Box::pin(erasure.find_mounts()).await?;
        let (store, dir) = Box::pin(erasure.find_threads()).await?;
        Box::pin(erasure.find_records()).await?;
        // The list goes last, so that an erase which is cut short can be made again.
        erasure.add("threads", store, dir);
        Ok(erasure)
    }

    fn add(&mut self, what: &str, store: Source, dir: VirtualPath) {
        self.parts.push(Part { what: what.to_owned(), store, dir });
    }

    /// The identity in each of its threads, and in none.
    fn contexts(&self) -> Vec<Context> {
        let threads = self.threads.iter().cloned().map(Some).chain([None]);
        threads.map(|thread| Context { thread, ..self.context.clone() }).collect()
    }

    async fn find_mounts(&mut self) -> Result<()> {
        for Mount { prefix, location } in &self.config.clone().mounts {
            if self.shared.contains(prefix) || location.kind.is_each_identitys_own() {
                continue;
            }
            // A sandbox has its namespace's directory where a disk would.
            let namespace = location.namespace.clone();
            let disk =
                location.kind.workspace().map(|dir| Location { namespace, ..Location::disk(dir) });
            let location = disk.as_ref().unwrap_or(location);
            let store = self.context.open(location, self.context.site()).await?;
            self.add(&prefix.dir_prefix(), store, VirtualPath::root());
        }
        Ok(())
    }

    /// Gives where the list of threads itself is.
    async fn find_threads(&mut self) -> Result<(Source, VirtualPath)> {
        let context = &self.context.clone();
        let (list, dir) = ThreadList::of(&self.config, &context.vars).open(context).await?;
        let listed = thread_list::read(&*list.backend(None)?, Some(&dir)).await?;
        self.threads.extend(listed.into_iter().map(|it| it.thread));
        self.threads.insert(threads::DEFAULT_THREAD.to_owned());
        let stores = self.thread_stores().await?;
        for store in &stores {
            self.threads.extend(threads::checkpointer(context, store)?.thread_ids().await?);
        }
        for store in stores {
            let checkpointer = threads::checkpointer(context, &store)?;
            for thread in self.threads.clone() {
                self.add("threads", store.clone(), checkpointer.dir_of(&thread).await?);
            }
        }
        Ok((list, dir))
    }

    async fn thread_stores(&self) -> Result<Vec<Source>> {
        let mut stores = Vec::new();
        for store in self.config.thread_stores() {
            stores.push(threads::open_store(&self.context, store).await?);
        }
        Ok(stores)
    }

    async fn find_records(&mut self) -> Result<()> {
        let (context, config) = (&self.context.clone(), &*self.config.clone());
        let places = mounts::open_all(context, config).await?.places;
        for context in &self.contexts() {
            let stores = SideStores::new(context, config, &places);
            // Drafts may be in the history's store.
            let journals = config.stores.history.as_ref();
            if journals.is_none() || config.drafts_store() != journals {
                self.add("drafts", stores.drafts().await?, stores.top()?);
            }
            // It may have been on at some time.
            for project in BTreeSet::from([stores.project, stores.of_real_files().project]) {
                let stores = SideStores { project, ..stores };
                self.add("history", stores.history().await?, stores.top()?);
            }
        }
        if let cache @ Some(_) = config.documents_cache() {
            let stores = SideStores::new(context, config, &places);
            let store = stores.open("documents", cache).await?;
            self.add("documents", store, stores.top_for_all_threads()?);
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
        for context in self.contexts().iter().filter(|it| it.thread.is_some()) {
            remove_sandboxes(context, &self.config).await?;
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
        for context in &self.contexts() {
            let places = &Places::new();
            tops.push(SideStores { context, config: &self.config, places, project: None }.top()?);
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
        for store in self.thread_stores().await? {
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
