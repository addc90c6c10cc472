use std::{collections::BTreeMap, sync::Arc};

use agentfs_composite::{Composite, Subtree};
use agentfs_core::{Backend, Namespace, Result, VirtualPath};
use agentfs_kit::{Settings, namespace_key, unblock};
use agentfs_policy::{
    Approver, Audit, AuditSink, JsonLines, Permissions, Quota, ReadOnly, Tracing,
};
use agentfs_state::{Checkpointer, State};
use agentfs_tools::Tools;

use crate::{
    Config, Source,
    config::data_file,
    invalid, schemes,
    url::{Url, fill},
    within,
};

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

    /// Keeps each `state:` backend between runs, as this thread.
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
        let mut backend = self.open_layout(config).await?;
        // A quota works edits out itself, and must allow as large a file as any mount does.
        let mut settings = Settings::new();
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
            let sink: Arc<dyn AuditSink> = match entry.file.clone() {
                Some(file) => Arc::new(unblock(move || JsonLines::open(file)).await?),
                None => Arc::new(Tracing),
            };
            backend = Arc::new(who.into_iter().fold(Audit::new(backend, sink), Audit::who));
        }
        Ok(Opened {
            tools: Tools::new(backend.clone()).with_options(config.tools.clone()),
            backend,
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
                existed |=
                    Checkpointer::new(self.open_checkpoints(url.text("checkpoints")?).await?)
                        .remove(thread)
                        .await?;
            }
        }
        Ok(existed)
    }

    async fn open_layout(&self, config: &Config) -> Result<Arc<dyn Backend>> {
        let entries = entries(config)?;
        let has_state =
            entries.iter().any(|(_, url)| Url::parse(url).is_ok_and(|url| url.scheme == "state"));
        if self.thread.is_some() && !has_state {
            return Err(invalid(
                "a thread keeps the files of a state: backend, and there is none. Mount one, as \
                 in --mount /large_tool_results/=state:",
            ));
        }
        let mut backends = Vec::new();
        for (prefix, url) in entries {
            let entry = if prefix.is_root() {
                "backend".to_owned()
            } else {
                format!("mount {}", prefix.dir_prefix())
            };
            let source = self.open_at(&prefix, url).await.map_err(|error| within(&entry, error))?;
            backends.push((
                prefix.to_string(),
                source.backend(None).map_err(|error| within(&entry, error))?,
            ));
        }
        let (_, default) = backends.remove(0);
        if backends.is_empty() {
            return Ok(default);
        }
        let composite = backends
            .into_iter()
            .fold(Composite::builder(default), |all, (at, one)| all.mount(at, one));
        Ok(Arc::new(composite.build()?))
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
            "state" => self.open_state(prefix, url, settings).await?,
            _ => schemes::open(url, settings).await?,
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
        url.finish()?;
        if !url.target.trim_matches('/').is_empty() {
            return Err(invalid("state: takes no path"));
        }
        let Some(thread) = &self.thread else { return Ok(schemes::memory(settings)) };
        let mut store = self.open_checkpoints(checkpoints).await?;
        if !prefix.is_root() {
            // Inside the thread's own directory, so that it goes when the thread does.
            let (thread, mount) = (Namespace::new([thread])?, Namespace::new(prefix.segments())?);
            let dir =
                format!("/threads/{}/mounts/{}", namespace_key(&thread), namespace_key(&mount));
            store = Arc::new(Subtree::new(store, &dir)?);
        }
        Ok(Source::whole(Checkpointer::new(store).write_through(thread)?.with_settings(settings)))
    }

    async fn open_checkpoints(&self, url: Option<String>) -> Result<Arc<dyn Backend>> {
        let url = url.map_or_else(|| data_file("threads.db"), Ok)?;
        if Url::parse(&url)?.scheme == "state" {
            return Err(invalid("checkpoints must go to storage that lasts"));
        }
        self.open_boxed(url)
            .await
            .and_then(|source| source.backend(None))
            .map_err(|e| within("checkpoints", e))
    }

    /// Opening a URL can lead to opening another, and a recursive future needs a box.
    fn open_boxed(
        &self,
        url: String,
    ) -> std::pin::Pin<Box<dyn Future<Output = Result<Source>> + Send + '_>> {
        Box::pin(async move { self.open_url(&url).await })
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
