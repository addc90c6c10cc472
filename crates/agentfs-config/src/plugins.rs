//! Other people's backends, layers and hooks, by the names that a configuration has for them.

use std::{collections::BTreeMap, fmt, sync::Arc};

use agentfs_core::{Backend, Result, VirtualPath, async_trait};
use agentfs_kit::Settings;
use agentfs_policy::WriteHook;

use crate::{
    error::invalid,
    location::{Kind, Location},
    source::Source,
    url::{Url, is_scheme},
};

/// Opens the URLs of one scheme.
#[async_trait]
pub trait Scheme: Send + Sync {
    /// Takes its own options from `url`, and connects. Any option that it leaves is an error.
    ///
    /// The options that every backend has, such as `namespace` and `read_only`, are taken already.
    /// A layout calls this once for all the mounts and tenants whose URLs differ only in those two.
    async fn open(&self, url: &mut Url, settings: Settings) -> Result<Source>;
}

pub(crate) type Layer = Arc<dyn Fn(Arc<dyn Backend>) -> Arc<dyn Backend> + Send + Sync>;

/// What a program adds to agentfs. Give it to [`Opener::plugins`](crate::Opener::plugins), or to
/// `agentfs_cli::main` for the whole command. Of two with one name, the later holds.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Plugins {
    pub(crate) schemes: Registry<Arc<dyn Scheme>>,
    pub(crate) layers: Registry<Layer>,
    pub(crate) hooks: Registry<SharedHook>,
    #[cfg(feature = "exec")]
    pub(crate) transport: Option<Arc<dyn agentfs_remote::Transport>>,
}

impl Plugins {
    /// Nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Has `scheme` open the URLs that start with `name:`, wherever a store's URL may be given.
    pub fn scheme(mut self, name: &str, scheme: impl Scheme + 'static) -> Self {
        self.schemes.0.insert(name.to_ascii_lowercase(), Arc::new(scheme));
        self
    }

    /// Adds a wrapper that a config file can name in `layers`. `wrap` is called for each identity.
    pub fn layer<B: Backend + 'static>(
        mut self,
        name: &str,
        wrap: impl Fn(Arc<dyn Backend>) -> B + Send + Sync + 'static,
    ) -> Self {
        self.layers.0.insert(name.to_owned(), Arc::new(move |inner| Arc::new(wrap(inner))));
        self
    }

    /// Adds a check on new content that a config file can name in `hooks`.
    pub fn hook(mut self, name: &str, hook: impl WriteHook + 'static) -> Self {
        self.hooks.0.insert(name.to_owned(), SharedHook(Arc::new(hook)));
        self
    }

    /// Sets what the URL `transport:` stands for: the way to a sandbox that the caller has made.
    #[cfg(feature = "exec")]
    pub fn transport(self, transport: Arc<dyn agentfs_remote::Transport>) -> Self {
        Self { transport: Some(transport), ..self }
    }

    /// Fails on a scheme that no URL would ever reach.
    pub(crate) fn check(&self) -> Result<()> {
        let is_free = |name: &str| {
            let location = Location::parse(&format!("{name}:"), None);
            is_scheme(name) && location.is_ok_and(|it| it.kind == Kind::Plugin)
        };
        let Some(name) = self.schemes.names().find(|name| !is_free(name)) else { return Ok(()) };
        Err(invalid(format!(
            "the scheme {name:?} cannot be added. A name has only letters, digits, + and _, and is \
             not one of agentfs's own"
        )))
    }
}

#[derive(Clone)]
pub(crate) struct Registry<T>(BTreeMap<String, T>);

impl<T: Clone> Registry<T> {
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub(crate) fn get(&self, name: &str) -> Option<T> {
        self.0.get(name).cloned()
    }

    /// To go on without one would drop a check that the file asks for.
    pub(crate) fn named(&self, what: &str, names: &[String]) -> Result<Vec<T>> {
        let missing =
            |name| invalid(format!("this program has no {what} {name:?}. It has {self:?}"));
        names.iter().map(|name| self.get(name).ok_or_else(|| missing(name))).collect()
    }
}

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> fmt::Debug for Registry<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.keys().fmt(f)
    }
}

/// One hook for every identity.
#[derive(Debug, Clone)]
pub(crate) struct SharedHook(Arc<dyn WriteHook>);

#[async_trait]
impl WriteHook for SharedHook {
    async fn check(&self, path: &VirtualPath, bytes: &[u8]) -> Result<(), String> {
        self.0.check(path, bytes).await
    }
}
