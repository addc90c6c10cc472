//! What a URL opens.

use std::{path::PathBuf, sync::Arc};

use agentfs_core::{Backend, Result};
use agentfs_kit::{
    Namespace, Settings, Storage, StorageBackend,
    catalog::{Catalog, NO_NAMESPACE},
    namespace_key,
};
use agentfs_policy::ReadOnly;
use agentfs_safeguards::{Allowances, Safeguards};
use agentfs_state::State;

use crate::{commands::Machine, directories::Directories, error::invalid};

type Scope = Arc<dyn Fn(&Namespace) -> Result<Arc<dyn Backend>> + Send + Sync>;

/// What a URL opens: one set of connections, from which the backend of any namespace is cheap.
#[derive(Clone, Default)]
pub struct Source {
    /// The files that are in no namespace, where there can be such.
    pub(crate) whole: Option<Arc<dyn Backend>>,
    pub(crate) scope: Option<Scope>,
    /// The components that the URL gives.
    pub(crate) namespace: Vec<String>,
    pub(crate) read_only: bool,
    /// The host paths in which it keeps its data, other than a directory that it shows as it is.
    pub(crate) own_files: Vec<PathBuf>,
    /// Where it runs commands, if they can be shown other mounts there.
    pub(crate) machine: Option<Box<Machine>>,
    /// Every namespace at once, if it is a store.
    pub(crate) catalog: Option<Arc<dyn Catalog>>,
    /// It is told only the keys of namespaces, so someone else must store their names.
    pub(crate) knows_only_keys: bool,
    /// The same connections, on which a search writes no index.
    pub(crate) for_readers: Option<Arc<Self>>,
    /// Its files, if they are only in memory.
    pub(crate) scratch: Option<State>,
    /// The sandbox elsewhere that it is in.
    #[cfg(feature = "exec")]
    pub(crate) hosted: Option<agentfs_remote::Hosted>,
}

impl Source {
    /// The store that the kit's adapter makes of `storage`. Each namespace is a directory at its top.
    pub fn from_storage(storage: impl Storage, settings: Settings) -> Self {
        Self::from_backend(StorageBackend::new(storage).with_settings(settings))
    }

    /// A store in which each namespace is a directory at the top of `backend`.
    pub fn from_backend(backend: impl Backend + 'static) -> Self {
        let remains = "agentfs cannot tell whether this store keeps the bytes of deleted files.";
        Self::from_catalog(Directories { top: Arc::new(backend), remains: Some(remains) })
    }

    /// A store that keeps namespaces apart in a way of its own, such as a column or a table for each.
    pub fn from_catalog(catalog: impl Catalog + 'static) -> Self {
        let catalog: Arc<dyn Catalog> = Arc::new(catalog);
        Self {
            whole: catalog.files(NO_NAMESPACE).ok(),
            catalog: Some(catalog.clone()),
            scope: Some(Arc::new(move |namespace| catalog.files(&namespace_key(namespace)))),
            knows_only_keys: true,
            ..Self::default()
        }
    }

    /// Keeps the file or directory in which the store has its data out of the agent's reach, should
    /// some mount of this host hold it.
    #[must_use]
    pub fn own_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.own_files.push(path.into());
        self
    }

    /// One with no namespaces.
    pub(crate) fn whole(backend: impl Backend + 'static) -> Self {
        Self { whole: Some(Arc::new(backend)), ..Self::default() }
    }

    pub(crate) fn scoped<B: Backend + 'static>(
        self,
        scope: impl Fn(&Namespace) -> Result<B> + Send + Sync + 'static,
    ) -> Self {
        Self { scope: Some(Arc::new(move |namespace| Ok(Arc::new(scope(namespace)?)))), ..self }
    }

    /// One of our own stores, which has a way of its own to `scope` a namespace.
    #[allow(dead_code, reason = "with no feature on, there is no store")]
    pub(crate) fn from_store<S: Catalog + Clone + 'static, B: Backend + 'static>(
        store: S,
        scope: fn(&S, &Namespace) -> Result<B>,
    ) -> Self {
        let listed = Self { knows_only_keys: false, ..Self::from_catalog(store.clone()) };
        listed.scoped(move |namespace| scope(&store, namespace))
    }

    /// The backend of the URL's namespace, with the components of `namespace` after its own.
    pub fn backend(&self, namespace: Option<&Namespace>) -> Result<Arc<dyn Backend>> {
        let components =
            [&self.namespace, namespace.map(Namespace::components).unwrap_or_default()].concat();
        let backend = if components.is_empty() {
            let required = || invalid("a namespace is required. Add ?namespace=NAME to the URL");
            self.whole.clone().ok_or_else(required)?
        } else {
            let has_none = || invalid("this kind of backend has no namespaces");
            let files = self.scope.as_ref().ok_or_else(has_none)?(&Namespace::new(components)?)?;
            Safeguards::builder(files).allow(Allowances::ALL).build_if_needed()
        };
        Ok(if self.read_only { Arc::new(ReadOnly::new(backend)) } else { backend })
    }
}

agentfs_kit::debug_only!(Source { namespace });
