//! Opening a configuration's mounts, and joining them into one backend with no policy yet.

use std::{collections::BTreeMap, sync::Arc};

use agentfs_composite::Composite;
use agentfs_core::{Backend, BackendExt, Result};
use agentfs_safeguards::Allowances;

use crate::{
    apply::Apply,
    context::{Context, Purpose},
    error::within,
    location::{Kind, Location},
    resolved::{Mount, Resolved},
    schemes::Site,
    source::Source,
    threads,
};

/// What tells each mount's files from any other's, by its prefix. See [`place`].
pub(crate) type Places = BTreeMap<String, String>;

pub(crate) struct Mounts {
    pub(crate) backend: Arc<dyn Backend>,
    /// One for each of the configuration's mounts.
    pub(crate) sources: Vec<Source>,
    pub(crate) places: Places,
}

pub(crate) async fn open_all(context: &Context, config: &Resolved) -> Result<Mounts> {
    let (mut backends, mut sources, mut places) = (Vec::new(), Vec::new(), Places::new());
    for mount @ Mount { prefix, location } in &config.mounts {
        // A layout's trial has said it once for all its tenants.
        let is_first = context.purpose != Purpose::Tenant;
        if is_first && !prefix.is_root() && location.kind.workspace().is_some() {
            tracing::warn!(
                "{}: a sandbox has its directory in a /workspace/ of its own, so that is now \
                 {prefix}/workspace/, and only the default backend runs commands. Make it the \
                 backend, or mount the directory with disk:",
                mount.name()
            );
        }
        let source = Box::pin(open(context, config, mount)).await.map_err(within(mount.name()))?;
        let backend = source.backend(None).map_err(within(mount.name()))?;
        places.insert(prefix.to_string(), place(location, &source, &*backend));
        backends.push((prefix.to_string(), backend));
        sources.push(source);
    }
    let (_, mut backend) = backends.remove(0);
    for (path, text) in config.project.iter().flat_map(|project| &project.home_files) {
        backend.write_text(path, text).await?;
    }
    if !backends.is_empty() {
        let composite = Composite::builder(backend);
        backend =
            Arc::new(composite.apply(backends, |it, (at, files)| it.mount(at, files)).build()?);
    }
    Ok(Mounts { backend, sources, places })
}

pub(crate) async fn open(context: &Context, config: &Resolved, mount: &Mount) -> Result<Source> {
    let Mount { prefix, location } = mount;
    let store = config.thread_store(location);
    let mut site =
        Site { prefix: Some(prefix.clone()), only_reads: config.read_only, ..context.site() };
    if matches!(location.kind, Kind::Container(_)) && prefix.is_root() && confines(context, config)
    {
        // The copy ends with this process, so no later run could use the container.
        site.copied = Some(config.mounts.iter().map(|mount| mount.prefix.clone()).collect());
    } else if location.kind.makes_sandbox() {
        site.notes = threads::open_sandbox_notes(context, store).await?;
    }
    let source = context.open(location, site).await?;
    match (&location.kind, &context.thread) {
        (Kind::State, Some(thread)) => {
            let kept = threads::open(context, store, prefix, thread, location.settings).await?;
            Ok(Source { read_only: source.read_only, ..kept })
        }
        // Other runs of this layout keep their threads there.
        (Kind::State, None) => {
            Ok(Source { own_files: threads::own_files(store).await.unwrap_or_default(), ..source })
        }
        _ => Ok(source),
    }
}

/// Whether the commands of a container that is the default backend are to be confined.
fn confines(context: &Context, config: &Resolved) -> bool {
    // Any of these decides about `execute` by itself: it removes it, or has been told to keep it.
    let is_decided = !config.all_rules().is_empty()
        || !config.quotas.is_empty()
        || !config.hooks.is_empty()
        || config.read_only
        || config.keep_execute;
    let is_guarded = config.backend().allowances != Allowances::ALL || !config.layers.is_empty();
    config.confine_commands || context.draft.is_some() || (is_guarded && !is_decided)
}

/// What tells one mount's files from any other's, with no relative path in it.
pub(crate) fn place(location: &Location, source: &Source, backend: &dyn Backend) -> String {
    let capabilities = backend.capabilities();
    let lasting = capabilities.mounts().iter().filter(|mount| !mount.is_scratch);
    let is_database = matches!(location.kind, Kind::Sqlite(_) | Kind::Plugin);
    let database = source.own_files.first().filter(|_| is_database);
    let host_path = lasting.filter_map(|it| it.host_dir.as_ref()).chain(database).next();
    let place = match (host_path.and_then(|path| std::path::absolute(path).ok()), &location.kind) {
        (None, _) | (_, Kind::State) => location.place.clone(),
        (Some(path), Kind::Plugin) => format!("{}\0{}", path.display(), location.place),
        (Some(path), _) => path.to_string_lossy().into_owned(),
    };
    Vec::from_iter([place].into_iter().chain(source.namespace.iter().cloned())).join("\0")
}
