//! Putting a configuration's policies around its backends.

use std::sync::Arc;

use agentfs_core::{Backend, Result};
use agentfs_kit::Settings;
use agentfs_policy::{Audit, Hooked, Permissions, Quota, ReadOnly, writable};
use agentfs_safeguards::Safeguards;

use crate::{
    apply::Apply,
    context::{Context, Purpose},
    error::within,
    host::data_dir,
    plugins::Layer,
    resolved::Resolved,
    template::Vars,
};

/// Gives what puts a backend under the policies that see a file's bytes: quotas, and above them hooks.
pub(super) fn quotas_and_hooks(context: &Context, config: &Resolved) -> Layer {
    // Each works edits out itself, and must allow as large a file as any mount does.
    let settings = Settings::new().max_file_bytes(config.max_file_bytes());
    // A tenant's other threads, and the other replicas, each have a count of their own.
    let has_other_writers = context.purpose != Purpose::Alone;
    let rules = config.all_rules();
    let quotas = Vec::from_iter(config.quotas.iter().map(|(limits, is_exact)| {
        let limits = limits.clone().exact(is_exact.unwrap_or(has_other_writers));
        if rules.is_empty() { limits } else { limits.counting(writable(&rules)) }
    }));
    let (hooks, keep_execute) = (config.hooks.clone(), config.keep_execute);
    Arc::new(move |mut backend| {
        for limits in &quotas {
            let quota = Quota::new(backend, limits.clone()).with_settings(settings);
            backend = Arc::new(quota.keep_execute(keep_execute));
        }
        for hook in hooks.iter().rev() {
            let hooked = Hooked::new(backend, hook.clone()).with_settings(settings);
            backend = Arc::new(hooked.keep_execute(keep_execute));
        }
        backend
    })
}

/// Rules A8 and A9, for each host directory.
pub(super) fn put_under_safeguards(
    config: &Resolved,
    backend: Arc<dyn Backend>,
) -> Arc<dyn Backend> {
    let git_mount = config.project.as_ref().and_then(|project| project.git_mount.clone());
    Safeguards::builder(backend)
        .apply(data_dir(), |it, dir| it.remember_in(dir.join("made")))
        .apply(&config.mounts, |it, at| it.allow_at(at.prefix.clone(), at.location.allowances))
        .apply(&config.backend().view.read_only, |it, (dir, at)| it.also_guard(at.clone(), dir))
        .apply(git_mount, |it, mount| it.git_dir(mount))
        .build_if_needed()
}

/// The program's own layers, and above them the rules, which no layer can then undo.
pub(super) fn put_under_layers_and_rules(
    context: &Context,
    config: &Resolved,
    backend: Arc<dyn Backend>,
) -> Arc<dyn Backend> {
    let mut backend = config.layers.iter().rfold(backend, |inner, layer| layer(inner));
    if config.read_only {
        backend = Arc::new(ReadOnly::new(backend));
    }
    let rules = config.all_rules();
    if rules.is_empty() {
        return backend;
    }
    let permissions = Permissions::new(backend, rules).keep_execute(config.keep_execute);
    Arc::new(permissions.apply(context.approver.clone(), |it, approver| it.approver(approver)))
}

/// Gives what puts a backend under the configuration's audit, if it has one.
pub(super) async fn auditor(context: &Context, config: &Resolved) -> Result<Layer> {
    let Some(audit) = &config.audit else { return Ok(Arc::new(|backend| backend)) };
    let who = match &audit.who {
        Some(template) => Some(template.fill(&context.vars).map_err(within("audit"))?),
        None if context.purpose == Purpose::Alone || context.vars.is_empty() => None,
        None => Some(describe(&context.vars)),
    };
    let (sink, command_text) = (context.audit_sink(audit.file.clone()).await?, audit.command_text);
    Ok(Arc::new(move |backend| {
        let audited = Audit::new(backend, sink.clone()).command_text(command_text);
        Arc::new(audited.apply(who.as_deref(), |it, who| it.who(who)))
    }))
}

/// Such as `tenant=acme&user=ann`. No value can make it look like another identity's.
fn describe(vars: &Vars) -> String {
    let escape = |value: &str| value.replace('%', "%25").replace('&', "%26");
    Vec::from_iter(vars.iter().map(|(name, value)| format!("{name}={}", escape(value)))).join("&")
}
