//! The whole stack for one identity, from the mounts up.

pub(crate) mod checks;
mod documents;
mod history;
#[cfg(feature = "exec")]
mod parking;
mod policies;
mod shield;

use agentfs_core::Result;
use agentfs_tools::{CallOrder, Tools};

use crate::{
    commands::{self, Guarded},
    context::{Context, Purpose},
    mounts::{self, Mounts},
    opened::Opened,
    resolved::Resolved,
    side_stores::{self, SideStores},
    source::Source,
    thread_list,
};
use history::Recorded;

pub(crate) async fn assemble(context: &Context, config: &Resolved) -> Result<Opened> {
    let Mounts { backend, sources, places } = Box::pin(mounts::open_all(context, config)).await?;
    let is_first = context.purpose != Purpose::Tenant;
    if is_first {
        checks::check_rules(config, backend.capabilities()).await?;
    }
    thread_list::add(context, config);
    let stores = SideStores::new(context, config, &places);
    let machine = sources.first().and_then(|source| source.machine.clone());
    #[cfg(feature = "exec")]
    let parking = machine
        .is_some()
        .then(|| std::sync::Arc::new(parking::InDrafts::new(stores, backend.clone())) as _);
    let gates = policies::quotas_and_hooks(context, config);
    let audit = policies::auditor(context, config).await?;
    let access = history::access(config, [gates.clone(), audit.clone()])?;
    let Recorded { backend, history, draft } =
        Box::pin(history::record(stores, backend, access)).await?;

    let log = config.audit.as_ref().and_then(|audit| audit.file.clone());
    let mut own_files = Vec::from_iter(sources.iter().flat_map(|source| source.own_files.clone()));
    own_files.extend(shield::own_data(is_first).await?);
    own_files.extend(side_stores::own_files(context, config).await?);
    own_files.extend(config.own_files.iter().chain(&log).cloned());
    own_files.sort();
    own_files.dedup();
    let backend = shield::put_under(backend, own_files.clone(), log).await?;

    let backend = Box::pin(documents::put_under(stores, gates(backend))).await?;
    let backend = policies::put_under_safeguards(config, backend);
    let backend = policies::put_under_layers_and_rules(context, config, backend);
    let tree = Guarded {
        audited: audit(backend.clone()),
        backend,
        has_mounts: config.mounts.len() > 1,
        own_files,
        max_file_bytes: config.max_file_bytes(),
        history: history.clone(),
        is_draft: draft.is_some(),
        // A program's own layer may change what is read, and know nothing of the guard.
        prefers_guard: config.project.is_some() && config.layers.is_empty(),
        guards_commands: !config.keep_execute,
        #[cfg(feature = "exec")]
        parking,
    };
    let backend = audit(Box::pin(commands::attach(tree, machine, config.confine_commands)).await?);

    let namespaced =
        config.mounts.iter().zip(&sources).filter(|(it, _)| !it.location.namespace.is_empty());
    let sandboxes = namespaced.clone().filter(|(it, _)| it.location.kind.workspace().is_some());
    Ok(Opened {
        tools: Tools::new(backend.clone()).with_options(config.tools.clone()),
        backend,
        max_file_bytes: config.max_file_bytes(),
        namespaced: namespaced.map(|(mount, _)| mount.prefix.clone()).collect(),
        shared: config.shared_mounts(&context.vars),
        history,
        draft,
        order: CallOrder::new(),
        exposed: config.project.iter().flat_map(|project| project.exposed.clone()).collect(),
        scratch: sources.iter().filter_map(|source| source.scratch.clone()).collect(),
        own_sandboxes: sandboxes.filter_map(|(_, source)| source.whole.clone()).collect(),
    })
}

/// The default backend under nothing but the safeguards, which bind its commands too.
pub(crate) async fn guard_alone(context: &Context, config: &Resolved) -> Result<Source> {
    let mut source = Box::pin(mounts::open(context, config, &config.mounts[0])).await?;
    let Some(whole) = source.whole.take() else { return Ok(source) };
    let backend = policies::put_under_safeguards(config, whole);
    let tree = Guarded {
        audited: backend.clone(),
        backend,
        has_mounts: false,
        own_files: Vec::new(),
        max_file_bytes: config.max_file_bytes(),
        history: None,
        is_draft: false,
        prefers_guard: false,
        guards_commands: !source.read_only,
        #[cfg(feature = "exec")]
        parking: None,
    };
    source.whole = Some(Box::pin(commands::attach(tree, source.machine.take(), false)).await?);
    Ok(source)
}
