use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use agentfs_composite::Composite;
use agentfs_core::{Backend, Namespace, Result, VirtualPath};
use agentfs_kit::{Settings, unblock};
use agentfs_policy::{
    Approver, Audit, AuditSink, JsonLines, Permissions, Quota, ReadOnly, Tracing,
};
use agentfs_state::{Checkpointer, State};
use agentfs_tools::Tools;

use crate::{
    Config, Source,
    config::data_file,
    invalid, schemes,
    shield::{database_files, shield},
    url::{Url, expand_home, fill},
    within,
};

/// What a `state:` may hold, unless its URL says otherwise. Offloaded results go there by default.
const STATE_BYTES: u64 = 512 << 20;

/// Opens URLs and configurations, with what belongs to one run: variables, a thread, an approver.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Opener {
    vars: BTreeMap<String, String>,
    thread: Option<String>,
    approver: Option<Arc<dyn Approver>>,
}

/// A configuration, opened.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Opened {
    /// The whole layout, under its policies.
    pub backend: Arc<dyn Backend>,
    /// The tools over it.
    pub tools: Tools,
    /// The size of the largest file that any of its backends takes.
    pub max_file_bytes: u64,
    /// The mounts, `/` included, that are one namespace of a store.
    pub namespaced: Vec<VirtualPath>,
}

/// The backends of a configuration, before any policy.
struct Layout {
    backend: Arc<dyn Backend>,
    own_files: Vec<PathBuf>,
    namespaced: Vec<VirtualPath>,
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

    /// Keeps each `state:` backend between runs, as this thread. Under other variables, the same id
    /// is another thread.
    pub fn thread(self, thread_id: impl Into<String>) -> Self {
        Self { thread: Some(thread_id.into()), ..self }
    }

    /// Sets who answers for `interrupt` rules.
    pub fn approver(self, approver: Arc<dyn Approver>) -> Self {
        Self { approver: Some(approver), ..self }
    }

    /// Opens one URL.
    pub async fn open_url(&self, url: &str) -> Result<Source> {
        self.open_at(&VirtualPath::root(), url).await
    }

    /// Opens every backend of a configuration, and puts its policies around them.
    pub async fn open(&self, config: &Config) -> Result<Opened> {
        let Layout { backend, mut own_files, namespaced } = self.open_layout(config).await?;
        let audit_file = config.audit.as_ref().and_then(|entry| entry.file.as_deref());
        let audit_file = audit_file.map(expand_home).transpose()?;
        own_files.extend(config.file.iter().chain(&audit_file).cloned());
        let mut backend = shield(backend, own_files).await?;
        // A quota works edits out itself, and must allow as large a file as any mount does.
        let mut settings = Settings::new();
        settings.max_file_bytes = 0;
        for (_, url) in entries(config)? {
            settings.max_file_bytes =
                settings.max_file_bytes.max(Url::parse(url)?.settings()?.max_file_bytes);
        }
        for limits in &config.quotas {
            backend = Arc::new(
                Quota::new(backend, limits.clone())
                    .with_settings(settings)
                    .keep_execute(config.keep_execute),
            );
        }
        if config.read_only {
            backend = Arc::new(ReadOnly::new(backend));
        }
        if !config.rules.is_empty() {
            let permissions =
                Permissions::new(backend, config.rules.clone()).keep_execute(config.keep_execute);
            backend = Arc::new(
                self.approver.clone().into_iter().fold(permissions, Permissions::approver),
            );
        }
        if let Some(entry) = &config.audit {
            let who = entry
                .who
                .as_deref()
                .map(|who| fill(who, &self.vars))
                .transpose()
                .map_err(|e| within("audit", e))?;
            let sink: Arc<dyn AuditSink> = match audit_file {
                Some(file) => Arc::new(unblock(move || JsonLines::open(file)).await?),
                None => Arc::new(Tracing),
            };
            backend = Arc::new(who.into_iter().fold(Audit::new(backend, sink), Audit::who));
        }
        Ok(Opened {
            tools: Tools::new(backend.clone()).with_options(config.tool_options()?),
            backend,
            max_file_bytes: settings.max_file_bytes,
            namespaced,
        })
    }

    /// Deletes the thread from every `state:` backend of a configuration. Says whether there was
    /// one.
    pub async fn remove_thread(&self, config: &Config) -> Result<bool> {
        let thread = self.thread.as_deref().ok_or_else(|| invalid("no thread is named"))?;
        let mut existed = false;
        for (_, url) in entries(config)? {
            let mut url = Url::parse(url)?;
            if url.scheme == "state" {
                let store = self.open_checkpoints(url.text("checkpoints")?).await?;
                existed |= self.checkpointer(&store)?.remove(thread).await?;
            }
        }
        Ok(existed)
    }

    async fn open_layout(&self, config: &Config) -> Result<Layout> {
        let entries = entries(config)?;
        let has_state =
            entries.iter().any(|(_, url)| Url::parse(url).is_ok_and(|url| url.scheme == "state"));
        if self.thread.is_some() && !has_state {
            return Err(invalid(
                "a thread keeps the files of a state: backend, and there is none. Mount one, as \
                 in --mount /large_tool_results/=state:",
            ));
        }
        if config.backend_is_implied && config.mounts.is_empty() {
            tracing::warn!(
                "the config file names no backend and no mounts, so every file is in memory. It \
                 replaces the default layout: for /workspace/, add [mounts] with \
                 \"/workspace/\" = \"disk:.\""
            );
        }
        let (mut backends, mut own_files, mut namespaced) = (Vec::new(), Vec::new(), Vec::new());
        for (prefix, url) in entries {
            let entry = if prefix.is_root() {
                "backend".to_owned()
            } else {
                format!("mount {}", prefix.dir_prefix())
            };
            let source = self.open_at(&prefix, url).await.map_err(|error| within(&entry, error))?;
            let backend = source.backend(None).map_err(|error| within(&entry, error))?;
            if !prefix.is_root() && Url::parse(url)?.scheme == "sandbox" {
                tracing::warn!(
                    "{entry}: a sandbox has its directory in a /workspace/ of its own, so that is \
                     now {}workspace/, and only the default backend runs commands. Make sandbox: \
                     the backend, or mount the directory with disk:",
                    prefix.dir_prefix()
                );
            }
            own_files.extend(source.own_files);
            namespaced.extend((!source.namespace.is_empty()).then(|| prefix.clone()));
            backends.push((prefix.to_string(), backend));
        }
        let (_, mut backend) = backends.remove(0);
        if !backends.is_empty() {
            let mut composite = Composite::builder(backend);
            for (prefix, mounted) in backends {
                composite = composite.mount(prefix, mounted);
            }
            backend = Arc::new(composite.build()?);
        }
        Ok(Layout { backend, own_files, namespaced })
    }

    async fn open_at(&self, prefix: &VirtualPath, url: &str) -> Result<Source> {
        let mut url = Url::parse(url)?;
        let (settings, read_only) = (url.settings()?, url.flag("read_only", false)?);
        let templates =
            if schemes::takes_namespace(&url) { url.all("namespace") } else { Vec::new() };
        let namespace: Vec<_> =
            templates.iter().map(|it| fill(it, &self.vars)).collect::<Result<_>>()?;
        if !namespace.is_empty() {
            Namespace::new(&namespace)?;
        }
        let source = match &url.scheme[..] {
            "state" => Box::pin(self.open_state(prefix, url, settings)).await?,
            // The clients' futures are large, and every caller would carry them on its stack.
            _ => Box::pin(schemes::open(url, settings)).await?,
        };
        Ok(Source { namespace, read_only, ..source })
    }

    async fn open_state(
        &self,
        prefix: &VirtualPath,
        mut url: Url,
        settings: Settings,
    ) -> Result<Source> {
        let checkpoints = url.text("checkpoints")?;
        let max_bytes =
            url.number("max_bytes")?.unwrap_or(STATE_BYTES.max(settings.max_file_bytes));
        url.finish()?;
        if !url.target.trim_matches('/').is_empty() {
            return Err(invalid("state: takes no path"));
        }
        let Some(thread) = &self.thread else {
            // Other runs of this layout keep their threads there.
            let own_files = checkpoint_files(checkpoints).await.unwrap_or_default();
            return Ok(Source { own_files, ..schemes::memory(settings, max_bytes) });
        };
        let store = self.open_checkpoints(checkpoints).await?;
        let files = self.checkpointer(&store)?.for_mount(prefix)?.write_through(thread)?;

        let mut own_files = store.own_files.clone();
        let capabilities = store.backend(None)?.capabilities();
        own_files.extend(
            capabilities
                .mounts()
                .iter()
                .filter_map(|it| Some(it.host_dir.as_ref()?.join("threads"))),
        );
        Ok(Source { own_files, ..Source::whole(files.with_settings(settings)) })
    }

    fn checkpointer(&self, store: &Source) -> Result<Checkpointer> {
        let backend = store.backend(None).map_err(|error| within("checkpoints", error))?;
        Ok(Checkpointer::new(backend).owned_by(&self.vars))
    }

    async fn open_checkpoints(&self, url: Option<String>) -> Result<Source> {
        let url = url.map_or_else(|| data_file("threads.db"), Ok)?;
        if Url::parse(&url)?.scheme == "state" {
            return Err(invalid("checkpoints must go to storage that lasts"));
        }
        self.open_boxed(url).await.map_err(|e| within("checkpoints", e))
    }

    /// Opening a URL can lead to opening another, and a recursive future needs a box.
    fn open_boxed(
        &self,
        url: String,
    ) -> std::pin::Pin<Box<dyn Future<Output = Result<Source>> + Send + '_>> {
        Box::pin(async move { self.open_url(&url).await })
    }
}

/// Where on this host a store of checkpoints is, without opening it.
async fn checkpoint_files(url: Option<String>) -> Result<Vec<PathBuf>> {
    let url = Url::parse(&url.map_or_else(|| data_file("threads.db"), Ok)?)?;
    match &url.scheme[..] {
        "sqlite" => database_files(url.path()?).await,
        "disk" => Ok(vec![url.path()?.join("threads")]),
        _ => Ok(Vec::new()),
    }
}

/// The default backend at `/`, and then the mounts, once their prefixes are known to be good.
fn entries(config: &Config) -> Result<Vec<(VirtualPath, &str)>> {
    let trial = config
        .mounts
        .iter()
        .fold(Composite::builder(State::new()), |all, (at, _)| all.mount(at, State::new()));
    trial.build()?;
    let mounts =
        config.mounts.iter().map(|(prefix, url)| Ok((VirtualPath::parse(prefix)?, &url[..])));
    [Ok((VirtualPath::root(), &config.backend[..]))].into_iter().chain(mounts).collect()
}
