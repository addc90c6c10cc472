use std::{fmt, path::PathBuf, sync::Arc};

use agentfs_core::{Backend, Result, VirtualPath};
use agentfs_kit::{Namespace, catalog::Catalog};
use agentfs_policy::ReadOnly;
use agentfs_safeguards::{Allowances, Safeguards};
use agentfs_state::State;

use crate::{commands::Machine, invalid};

pub(crate) type Scope = Arc<dyn Fn(&Namespace) -> Result<Arc<dyn Backend>> + Send + Sync>;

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
    /// The same connections, on which a search writes no index.
    pub(crate) for_readers: Option<Arc<Self>>,
    /// Its files, if they are only in memory.
    pub(crate) scratch: Option<State>,
    /// Whether `whole` is a directory that was opened for the URL's namespace.
    pub(crate) is_in_namespace: bool,
    /// The safeguards that its URL lifts. A namespace's directory is a store, and has none.
    pub(crate) allowances: Allowances,
    /// The host directories that it shows besides its own, each with its path in the tree.
    pub(crate) also_shown: Vec<(VirtualPath, PathBuf)>,
    /// The sandbox elsewhere that it is in.
    #[cfg(feature = "exec")]
    pub(crate) hosted: Option<agentfs_remote::Hosted>,
}

impl Source {
    pub(crate) fn whole(backend: impl Backend + 'static) -> Self {
        Self { whole: Some(Arc::new(backend)), ..Self::default() }
    }

    pub(crate) fn scoped<B: Backend + 'static>(
        self,
        scope: impl Fn(&Namespace) -> Result<B> + Send + Sync + 'static,
    ) -> Self {
        Self { scope: Some(Arc::new(move |namespace| Ok(Arc::new(scope(namespace)?)))), ..self }
    }

    #[allow(dead_code, reason = "with no feature on, there is no store")]
    pub(crate) fn listed_by(self, catalog: impl Catalog + 'static) -> Self {
        Self { catalog: Some(Arc::new(catalog)), ..self }
    }

    /// Whether the storage can keep namespaces apart.
    pub fn has_namespaces(&self) -> bool {
        self.scope.is_some()
    }

    /// The backend of the URL's namespace, with the components of `namespace` after its own.
    pub fn backend(&self, namespace: Option<&Namespace>) -> Result<Arc<dyn Backend>> {
        let components =
            [&self.namespace, namespace.map(Namespace::components).unwrap_or_default()].concat();
        let backend = if components.is_empty() {
            self.whole
                .clone()
                .ok_or_else(|| invalid("a namespace is required. Add ?namespace=NAME to the URL"))?
        } else {
            let scope = self
                .scope
                .as_ref()
                .ok_or_else(|| invalid("this kind of backend has no namespaces"))?;
            let files = scope(&Namespace::new(components)?)?;
            Safeguards::builder(files).allow(Allowances::ALL).build_if_needed()
        };
        Ok(if self.read_only { Arc::new(ReadOnly::new(backend)) } else { backend })
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}
