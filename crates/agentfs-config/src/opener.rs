use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use agentfs_core::{Backend, BackendExt, ErrorKind, Result, VirtualPath};
use agentfs_history::{Draft, History};
use agentfs_policy::Approver;
use agentfs_state::State;
use agentfs_tools::{CallOrder, Tools};

use crate::{
    Config, Layout, Source, checks,
    commands::{self, Tree},
    connections::Connections,
    documents,
    history::{self, Recorded},
    identity, invalid,
    mounts::{self, Mounts},
    policies, project, safeguards,
    shield::shield,
    side_stores::Stores,
    thread_list, threads, within,
};

/// Opens URLs and configurations, with what belongs to one run: variables, a thread, an approver.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Opener {
    pub(crate) vars: BTreeMap<String, String>,
    pub(crate) thread: Option<String>,
    pub(crate) draft: Option<String>,
    pub(crate) approver: Option<Arc<dyn Approver>>,
    pub(crate) live_indexes: bool,
    pub(crate) connections: Arc<Connections>,
    pub(crate) purpose: Purpose,
    #[cfg(feature = "exec")]
    pub(crate) transport: Option<Arc<dyn agentfs_remote::Transport>>,
}

/// For whom a configuration is opened.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum Purpose {
    /// The one user of this run.
    #[default]
    Alone,
    /// One of a [`Layout`]'s identities.
    Tenant,
    /// Nobody, to find a layout's faults at the start. What it has to make goes in this directory.
    Trial(PathBuf),
}

/// A configuration, opened.
#[derive(Debug, Clone)]
pub struct Opened {
    /// The whole layout, under its policies.
    pub backend: Arc<dyn Backend>,
    /// The tools over it.
    pub tools: Tools,
    /// The size of the largest file that any of its backends takes.
    pub max_file_bytes: u64,
    /// The mounts, `/` included, that are one namespace of a store.
    pub namespaced: Vec<VirtualPath>,
    /// The lasting mounts that other identities have too. It is empty if no variable is set.
    pub shared: Vec<VirtualPath>,
    /// Its history, if it keeps one. In a draft, that has the draft's own steps.
    pub history: Option<History>,
    /// The draft that it works in, if one was named.
    pub draft: Option<Draft>,
    /// The order of its unfinished tool calls, for a caller that makes several at once.
    pub order: CallOrder,
    /// The mounts whose files are only in memory.
    scratch: Vec<State>,
    /// The sandboxes whose directory is a namespace's.
    own_sandboxes: Vec<Arc<dyn Backend>>,
}

impl Opened {
    /// The most bytes in one tool call: the largest file, with room for JSON's escapes.
    pub fn max_call_bytes(&self) -> u64 {
        self.max_file_bytes.saturating_mul(2).saturating_add(1 << 20)
    }

    /// Whether dropping it may lose files, or end a command's processes.
    pub(crate) fn has_something_to_lose(&self) -> bool {
        self.backend.executor().is_some() || self.scratch.iter().any(|files| !files.is_empty())
    }

    /// Whether the directory of a namespace's sandbox has been deleted, as `store erase` does.
    pub(crate) async fn is_erased(&self) -> bool {
        for sandbox in &self.own_sandboxes {
            // A mount itself is always there, so only a name inside it reaches the disk.
            let found = sandbox.exists("/workspace/any").await;
            if found.is_err_and(|error| error.kind() == ErrorKind::InvalidConfig) {
                return true;
            }
        }
        false
    }
}

impl Opener {
    /// No variables, no thread and no approver.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets what `{name}` stands for in a namespace, and in the audit's `who`.
    pub fn var(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.vars.insert(name.into(), value.into());
        self
    }

    /// Keeps each `state:` backend, and each sandbox that is made elsewhere, between runs, as this
    /// thread. Under other variables, the same id is another thread.
    pub fn thread(self, thread_id: impl Into<String>) -> Self {
        Self { thread: Some(thread_id.into()), ..self }
    }

    /// Has tools and commands work in the draft with this name, while the real files stay as they
    /// are. Under other variables, the same name is another draft.
    pub fn draft(self, name: impl Into<String>) -> Self {
        Self { draft: Some(name.into()), ..self }
    }

    /// Whether a large disk keeps an index in memory, which is worth it in a process that will
    /// search many times. The default is no.
    pub fn live_indexes(self, live_indexes: bool) -> Self {
        Self { live_indexes, ..self }
    }

    /// Sets who answers for `interrupt` rules.
    pub fn approver(self, approver: Arc<dyn Approver>) -> Self {
        Self { approver: Some(approver), ..self }
    }

    /// Sets what the URL `transport:` stands for: the way to a sandbox that the caller has made.
    #[cfg(feature = "exec")]
    pub fn transport(self, transport: Arc<dyn agentfs_remote::Transport>) -> Self {
        Self { transport: Some(transport), ..self }
    }

    /// Opens one URL. A host directory is under the safeguards, for commands too.
    pub async fn open_url(&self, url: &str) -> Result<Source> {
        let mut source = mounts::open_url(&self.unconnected(), url).await?;
        let Some(whole) = source.whole.clone() else { return Ok(source) };
        let config = Config::new(url);
        let backend =
            safeguards::put_under(whole, &[(VirtualPath::root(), source.clone())], &config);
        let tree = Tree {
            audited: backend.clone(),
            backend,
            has_mounts: false,
            own_files: Vec::new(),
            max_file_bytes: mounts::max_file_bytes(&config)?,
            history: None,
            is_draft: false,
            guards_commands: !source.read_only,
        };
        let machine = source.machine.take().map(|machine| *machine);
        source.whole = Some(Box::pin(commands::attach(tree, machine, false)).await?);
        Ok(source)
    }

    /// Opens every backend of a configuration, and puts its policies around them.
    pub async fn open(&self, config: &Config) -> Result<Opened> {
        let config = Box::pin(project::lay_out(config)).await?;
        if self.thread.is_some() && !threads::has_any_use(&config)? && !history::is_on(&config) {
            return Err(invalid(
                "a thread keeps the files of a state: backend, and there is none. Mount one, as \
                 in --mount /large_tool_results/=state:",
            ));
        }
        checks::check_variables_matter(self, &config)?;
        Box::pin(self.unconnected().assemble(&config)).await
    }

    /// Connects to every backend of a configuration, for any number of identities. The variables
    /// and the thread that are set here hold where an identity has none of its own.
    pub async fn connect(&self, config: &Config) -> Result<Layout> {
        let config = Box::pin(project::lay_out(config)).await?;
        Box::pin(Layout::connect(self.unconnected(), config)).await
    }

    /// Deletes the thread from every `state:` backend of a configuration, removes its sandboxes, and
    /// erases its history. Says whether there was one.
    pub async fn remove_thread(&self, config: &Config) -> Result<bool> {
        let config = Box::pin(project::lay_out(config)).await?;
        Box::pin(threads::remove(&self.unconnected(), &config)).await
    }

    /// Connections last as long as what is opened with them, and not as long as an opener does.
    pub(crate) fn unconnected(&self) -> Self {
        Self { connections: Arc::default(), ..self.clone() }
    }

    /// Builds the whole stack, from the mounts up. `config` must name no project.
    pub(crate) async fn assemble(&self, config: &Config) -> Result<Opened> {
        let Mounts { backend, sources, places } = Box::pin(mounts::open(self, config)).await?;
        if self.purpose != Purpose::Tenant {
            checks::check_rules(config, backend.capabilities()).await?;
        }
        thread_list::add(self, config);
        let all = || sources.iter().map(|(_, source)| source);
        let mut own_files = Vec::from_iter(all().flat_map(|source| source.own_files.clone()));
        let Recorded { backend, history, draft, own_files: stores } =
            Box::pin(history::record(self, config, backend, &places)).await?;
        own_files.extend(stores);
        own_files.extend(documents::own_files(config).await.map_err(|e| within("documents", e))?);
        let audit_file = config.audit.as_ref().and_then(|entry| entry.file.as_deref());
        let audit_file = audit_file.map(|file| config.host_path(file)).transpose()?;
        own_files.extend(config.own_files.iter().chain(&audit_file).cloned());
        let backend = shield(backend, own_files.clone(), audit_file.clone()).await?;
        let max_file_bytes = mounts::max_file_bytes(config)?;
        let backend = policies::put_under_quotas(self, config, backend, max_file_bytes);
        let stores = Stores {
            opener: self,
            config,
            mounts: &places,
            project: config.project_data.as_deref(),
        };
        let backend = Box::pin(documents::put_under(&stores, backend)).await?;
        let backend = safeguards::put_under(backend, &sources, config);
        let backend = policies::put_under_rules(self, config, backend);
        let audit = policies::auditor(self, config, audit_file).await?;
        let tree = Tree {
            audited: audit(backend.clone()),
            backend,
            has_mounts: !config.mounts.is_empty(),
            own_files,
            max_file_bytes,
            history: history.clone(),
            is_draft: draft.is_some(),
            guards_commands: !config.keep_execute,
        };
        let machine = all().next().and_then(|source| Some(*source.machine.clone()?));
        let backend =
            audit(Box::pin(commands::attach(tree, machine, config.confine_commands)).await?);
        let tools = Tools::new(backend.clone()).with_options(config.tool_options()?);
        let namespaced =
            sources.iter().filter(|(_, it)| !it.namespace.is_empty() || it.is_in_namespace);
        Ok(Opened {
            tools,
            backend,
            max_file_bytes,
            namespaced: namespaced.map(|(prefix, _)| prefix.clone()).collect(),
            shared: identity::shared_mounts(config, &self.vars)?,
            history,
            draft,
            order: CallOrder::new(),
            scratch: all().filter_map(|source| source.scratch.clone()).collect(),
            own_sandboxes: all()
                .filter(|it| it.is_in_namespace)
                .filter_map(|it| it.whole.clone())
                .collect(),
        })
    }
}
