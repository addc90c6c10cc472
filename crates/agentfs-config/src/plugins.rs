//! Other people's backends, layers and hooks, by the names that a configuration has for them.

use std::{collections::BTreeMap, sync::Arc};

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
#[derive(Clone, Default)]
#[must_use]
pub struct Plugins {
    pub(crate) schemes: BTreeMap<String, Arc<dyn Scheme>>,
    pub(crate) layers: BTreeMap<String, Layer>,
    pub(crate) hooks: BTreeMap<String, SharedHook>,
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
        self.schemes.insert(name.to_ascii_lowercase(), Arc::new(scheme));
        self
    }

    /// Adds a wrapper that a config file can name in `layers`. `wrap` is called for each identity.
    pub fn layer<B: Backend + 'static>(
        mut self,
        name: &str,
        wrap: impl Fn(Arc<dyn Backend>) -> B + Send + Sync + 'static,
    ) -> Self {
        self.layers.insert(name.to_owned(), Arc::new(move |inner| Arc::new(wrap(inner))));
        self
    }

    /// Adds a check on new content that a config file can name in `hooks`.
    pub fn hook(mut self, name: &str, hook: impl WriteHook + 'static) -> Self {
        self.hooks.insert(name.to_owned(), SharedHook(Arc::new(hook)));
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
        let Some(name) = self.schemes.keys().find(|name| !is_free(name)) else { return Ok(()) };
        Err(invalid(format!(
            "the scheme {name:?} cannot be added. A name has only letters, digits, + and _, and is \
             not one of agentfs's own"
        )))
    }
}

agentfs_kit::debug_only!(Plugins {});

/// The hooks or layers that a file names. To go on without one would drop a check that it asks for.
pub(crate) fn named<T: Clone>(
    what: &str,
    all: &BTreeMap<String, T>,
    names: &[String],
) -> Result<Vec<T>> {
    let missing =
        |name| invalid(format!("this program has no {what} {name:?}. It has {:?}", all.keys()));
    names.iter().map(|name| all.get(name).cloned().ok_or_else(|| missing(name))).collect()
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
