//! Opening a configuration's URLs, and joining them into one backend with no policy yet.

use std::{collections::BTreeMap, sync::Arc};

use agentfs_composite::Composite;
use agentfs_core::{Backend, BackendExt, Result, VirtualPath};
use agentfs_kit::{Namespace, catalog, namespace_key};
use agentfs_state::State;

use crate::{
    Config, Opener, Source, invalid,
    opener::Purpose,
    safeguards,
    schemes::{self, Site},
    side_stores, threads,
    url::{Url, fill, refuse_variable},
    within,
};

pub(crate) struct Mounts {
    pub(crate) backend: Arc<dyn Backend>,
    /// The default backend at `/`, and then each mount at its prefix.
    pub(crate) sources: Vec<(VirtualPath, Source)>,
    /// What tells each mount's files from any other's, by its prefix.
    pub(crate) places: BTreeMap<String, String>,
}

/// The default backend at `/`, and then the mounts, once their prefixes are known to be good.
pub(crate) fn entries(config: &Config) -> Result<Vec<(VirtualPath, &str)>> {
    let mut trial = Composite::builder(State::new());
    for (prefix, _) in &config.mounts {
        refuse_variable(prefix).map_err(|error| within(&format!("mount {prefix}"), error))?;
        trial = trial.mount(prefix, State::new());
    }
    trial.build()?;
    let mut entries = vec![(VirtualPath::root(), &config.backend[..])];
    for (prefix, url) in &config.mounts {
        entries.push((VirtualPath::parse(prefix)?, url));
    }
    Ok(entries)
}

/// How an error names the entry at `prefix`.
pub(crate) fn entry_name(prefix: &VirtualPath) -> String {
    if prefix.is_root() { "backend".to_owned() } else { format!("mount {}", prefix.dir_prefix()) }
}

/// The size of the largest file that any mount takes.
pub(crate) fn max_file_bytes(config: &Config) -> Result<u64> {
    let mut largest = 0;
    for (_, url) in entries(config)? {
        largest = largest.max(Url::parse(url)?.settings()?.max_file_bytes);
    }
    Ok(largest)
}

pub(crate) async fn open(opener: &Opener, config: &Config) -> Result<Mounts> {
    // A layout's trial has said it once for all its tenants.
    if opener.purpose != Purpose::Tenant {
        warn_of_surprises(config)?;
    }
    let mut backends = Vec::new();
    let mut sources = Vec::new();
    let mut places = BTreeMap::new();
    for (prefix, url) in entries(config)? {
        let about_entry = |error| within(&entry_name(&prefix), error);
        let source = open_at(opener, config, &prefix, url).await.map_err(about_entry)?;
        let backend = source.backend(None).map_err(about_entry)?;
        places
            .insert(prefix.to_string(), side_stores::place(&Url::parse(url)?, &source, &*backend));
        backends.push((prefix.to_string(), backend));
        sources.push((prefix, source));
    }
    let (_, mut backend) = backends.remove(0);
    for (path, text) in &config.first_files {
        backend.write_text(path.as_str(), text).await?;
    }
    if !backends.is_empty() {
        let mut composite = Composite::builder(backend);
        for (prefix, mounted) in backends {
            composite = composite.mount(prefix, mounted);
        }
        backend = Arc::new(composite.build()?);
    }
    Ok(Mounts { backend, sources, places })
}

fn warn_of_surprises(config: &Config) -> Result<()> {
    for (prefix, url) in entries(config)? {
        if !prefix.is_root() && Url::parse(url).is_ok_and(|url| schemes::has_workspace_dir(&url)) {
            tracing::warn!(
                "{}: a sandbox has its directory in a /workspace/ of its own, so that is now \
                 {}workspace/, and only the default backend runs commands. Make it the \
                 backend, or mount the directory with disk:",
                entry_name(&prefix),
                prefix.dir_prefix()
            );
        }
    }
    Ok(())
}

/// Opens a URL that is no part of a configuration. It is boxed because a `state:` leads back here,
/// for its checkpoints.
pub(crate) fn open_url<'a>(
    opener: &'a Opener,
    url: &'a str,
) -> std::pin::Pin<Box<dyn Future<Output = Result<Source>> + Send + 'a>> {
    Box::pin(async move { open_at(opener, &Config::default(), &VirtualPath::root(), url).await })
}

pub(crate) async fn open_at(
    opener: &Opener,
    config: &Config,
    prefix: &VirtualPath,
    url: &str,
) -> Result<Source> {
    let mut url = Url::parse(url)?;
    url.is_lasting = opener.live_indexes;
    let read_only = url.flag("read_only", false)?;
    let namespace = take_namespace(opener, &mut url)?;
    let allowances = safeguards::take_allowances(&mut url, config, namespace.is_some())?;
    let site = Site { opener, config, prefix, allowances };
    // The clients' futures are large, and every caller would carry them on its stack.
    let mut source = match (&url.scheme[..], &namespace) {
        ("state", _) => Box::pin(threads::open_state(opener, config, prefix, url)).await?,
        ("sandbox" | "docker", Some(namespace)) => {
            let source = Box::pin(open_own_sandbox(site, url, namespace)).await?;
            return Ok(Source { read_only, allowances, ..source });
        }
        ("disk", Some(namespace)) => {
            let source = Box::pin(opener.connections.open(url)).await?;
            if !read_only && !config.read_only {
                record_name(opener, &source, namespace).await?;
            }
            source
        }
        _ => Box::pin(schemes::open_at(site, url)).await?,
    };
    let for_readers = source.for_readers.take();
    if (read_only || config.read_only)
        && let Some(for_readers) = for_readers
    {
        source = Arc::unwrap_or_clone(for_readers);
    }
    let namespace = namespace.map(|it| it.components().to_vec()).unwrap_or_default();
    Ok(Source { namespace, read_only, allowances, ..source })
}

fn take_namespace(opener: &Opener, url: &mut Url) -> Result<Option<Namespace>> {
    let templates = if schemes::takes_namespace(url) { url.all("namespace") } else { Vec::new() };
    if templates.is_empty() {
        return Ok(None);
    }
    if url.has("virtual_mode") {
        return Err(invalid("namespace cannot go with virtual_mode"));
    }
    templates.iter().try_for_each(|template| crate::url::check_one_variable(template))?;
    let components = templates.iter().map(|template| fill(template, &opener.vars));
    Namespace::new(components.collect::<Result<Vec<_>>>()?).map(Some)
}

/// A sandbox whose `/workspace` is the namespace's directory, where `disk:` would have it too.
async fn open_own_sandbox(site: Site<'_>, mut url: Url, namespace: &Namespace) -> Result<Source> {
    let opener = site.opener;
    let mut dir = url.path()?;
    let mut all = Url::parse("disk:.")?;
    all.set_path(&dir)?;
    record_name(opener, &opener.connections.open(all).await?, namespace).await?;
    match &opener.purpose {
        Purpose::Trial(instead) => dir.clone_from(instead),
        _ => dir.push(namespace_key(namespace)),
    }
    side_stores::make_private_dir(dir.clone()).await?;
    url.set_path(&dir)?;
    // An index for each of many tenants would use up the system's watches.
    url.is_lasting &= opener.purpose == Purpose::Alone;
    Ok(Source { is_in_namespace: true, ..schemes::open_at(site, url).await? })
}

/// Notes which namespace a directory's key stands for. A store does this itself as it writes, but a
/// disk knows nothing of namespaces.
async fn record_name(opener: &Opener, disk: &Source, namespace: &Namespace) -> Result<()> {
    match (&opener.purpose, &disk.catalog) {
        (Purpose::Trial(_), _) | (_, None) => Ok(()),
        (_, Some(all)) => catalog::record_name(&*all.files(catalog::NAMES)?, namespace).await,
    }
}
