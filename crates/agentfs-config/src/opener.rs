//! The way in: opening a URL, a configuration or a whole store.

use std::sync::Arc;

use agentfs_core::Result;
use agentfs_kit::unblock;
use agentfs_policy::Approver;

use crate::{
    config::Config,
    context::Context,
    erase::{self, Erasure},
    layout::{Layout, Tenancy},
    location::Location,
    opened::Opened,
    plugins::Plugins,
    resolved::Resolved,
    source::Source,
    stack::{self, checks},
    store::Store,
    template::Vars,
};

/// Opens URLs and configurations, with what belongs to one run: variables, a thread, an approver.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Opener(Context);

impl Opener {
    /// No variables, no thread, no approver and no plug-ins.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets what `{name}` stands for in a namespace, and in the audit's `who`.
    pub fn var(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.vars.insert(name.into(), value.into());
        self
    }

    /// Keeps each `state:` backend, and each sandbox that is made elsewhere, between runs, as this
    /// thread. Under other variables, the same id is another thread.
    pub fn thread(self, thread_id: impl Into<String>) -> Self {
        Self(Context { thread: Some(thread_id.into()), ..self.0 })
    }

    /// Has tools and commands work in the draft with this name, while the real files stay as they
    /// are. Under other variables, the same name is another draft.
    pub fn draft(self, name: impl Into<String>) -> Self {
        Self(Context { draft: Some(name.into()), ..self.0 })
    }

    /// Whether a large disk keeps an index in memory, which is worth it in a process that will
    /// search many times. The default is no.
    pub fn live_indexes(self, live_indexes: bool) -> Self {
        Self(Context { live_indexes, ..self.0 })
    }

    /// Sets who answers for `interrupt` rules.
    pub fn approver(self, approver: Arc<dyn Approver>) -> Self {
        Self(Context { approver: Some(approver), ..self.0 })
    }

    /// Sets the schemes, layers and hooks that a configuration may name besides agentfs's own.
    pub fn plugins(self, plugins: Plugins) -> Self {
        Self(Context { plugins, ..self.0 })
    }

    /// Opens one URL. A host directory is under the safeguards, for commands too.
    pub async fn open_url(&self, url: &str) -> Result<Source> {
        let config = Resolved::of_backend(Location::parse(url, None)?);
        stack::guard_alone(&self.context()?, &config).await
    }

    /// Opens every backend of a configuration, and puts its policies around them.
    pub async fn open(&self, config: &Config) -> Result<Opened> {
        let (context, config) = (self.context()?, self.resolve(config).await?);
        checks::check_identity_matters(&context, &config)?;
        Box::pin(stack::assemble(&context, &config)).await
    }

    /// Connects to every backend of a configuration, for any number of identities. The variables
    /// and the thread that are set here hold where an identity has none of its own.
    pub async fn connect(&self, config: &Config) -> Result<Layout> {
        Box::pin(Layout::connect(self.context()?, self.resolve(config).await?)).await
    }

    /// Fails if identities would all change one mount, unless `shared` in `[server]` lists it. A
    /// [`Layout`] checks this as it binds, so call it only to learn sooner.
    pub async fn check_sharing(&self, config: &Config) -> Result<()> {
        let config = self.resolve(config).await?;
        unblock(move || Tenancy::of(&config, &Vars::new())?.check_sharing()).await
    }

    /// Deletes the thread from every `state:` backend of a configuration, removes its sandboxes, and
    /// erases its history. Says whether there was one.
    pub async fn remove_thread(&self, config: &Config) -> Result<bool> {
        let config = self.resolve(config).await?;
        Box::pin(erase::remove_thread(&self.context()?, &config)).await
    }

    /// Finds what is only these variables': their namespaces, threads, history, drafts and the text
    /// of their documents. A mount whose namespace lacks any of the variables is shared.
    pub async fn find_erasure(&self, config: &Config) -> Result<Erasure> {
        Box::pin(Erasure::find(self.context()?, self.resolve(config).await?)).await
    }

    /// Opens a whole store that is there, and creates nothing if it is not.
    pub async fn open_store(&self, url: &str) -> Result<Store> {
        Store::open(url, &self.context()?.plugins, true).await
    }

    /// Opens a whole store, and creates it if need be.
    pub async fn create_store(&self, url: &str) -> Result<Store> {
        Store::open(url, &self.context()?.plugins, false).await
    }

    fn context(&self) -> Result<Context> {
        self.0.plugins.check().map(|()| self.0.unconnected())
    }

    async fn resolve(&self, config: &Config) -> Result<Arc<Resolved>> {
        Box::pin(Resolved::of(config.clone(), self.0.plugins.clone())).await.map(Arc::new)
    }
}
