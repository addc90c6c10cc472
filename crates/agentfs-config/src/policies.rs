//! Putting a configuration's quotas, rules and audit around its backends.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use agentfs_core::{Backend, Result};
use agentfs_kit::Settings;
use agentfs_policy::{Audit, Permissions, Quota, ReadOnly, writable};

use crate::{Config, Opener, opener::Purpose, url::fill, within};

pub(crate) fn put_under_quotas(
    opener: &Opener,
    config: &Config,
    mut backend: Arc<dyn Backend>,
    max_file_bytes: u64,
) -> Arc<dyn Backend> {
    // A quota works edits out itself, and must allow as large a file as any mount does.
    let mut settings = Settings::new();
    settings.max_file_bytes = max_file_bytes;
    // A tenant's other threads, and the other replicas, each have a count of their own.
    let has_other_writers = opener.purpose != Purpose::Alone;
    for (limits, is_exact) in &config.quotas {
        let mut limits = limits.clone().exact(is_exact.unwrap_or(has_other_writers));
        if !config.rules.is_empty() {
            limits = limits.counting(writable(&config.rules));
        }
        let quota = Quota::new(backend, limits).with_settings(settings);
        backend = Arc::new(quota.keep_execute(config.keep_execute));
    }
    backend
}

pub(crate) fn put_under_rules(
    opener: &Opener,
    config: &Config,
    mut backend: Arc<dyn Backend>,
) -> Arc<dyn Backend> {
    if config.read_only {
        backend = Arc::new(ReadOnly::new(backend));
    }
    if !config.rules.is_empty() {
        let mut permissions =
            Permissions::new(backend, config.rules.clone()).keep_execute(config.keep_execute);
        if let Some(approver) = &opener.approver {
            permissions = permissions.approver(approver.clone());
        }
        backend = Arc::new(permissions);
    }
    backend
}

/// Gives what puts a backend under the configuration's audit, if it has one.
pub(crate) async fn auditor(
    opener: &Opener,
    config: &Config,
    file: Option<PathBuf>,
) -> Result<impl Fn(Arc<dyn Backend>) -> Arc<dyn Backend> + use<>> {
    let entry = config.audit.clone();
    let who = match entry.as_ref().and_then(|entry| entry.who.as_deref()) {
        Some(template) => Some(fill(template, &opener.vars).map_err(|e| within("audit", e))?),
        None if opener.purpose == Purpose::Alone || opener.vars.is_empty() => None,
        None => Some(describe(&opener.vars)),
    };
    let sink = opener.connections.audit_sink(file).await?;
    Ok(move |backend: Arc<dyn Backend>| -> Arc<dyn Backend> {
        let Some(entry) = &entry else { return backend };
        let audit = Audit::new(backend, sink.clone()).command_text(entry.command_text.0);
        Arc::new(match &who {
            Some(who) => audit.who(&who[..]),
            None => audit,
        })
    })
}

/// Such as `tenant=acme&user=ann`. No value can make it look like another identity's.
fn describe(vars: &BTreeMap<String, String>) -> String {
    let escape = |value: &str| value.replace('%', "%25").replace('&', "%26");
    Vec::from_iter(vars.iter().map(|(name, value)| format!("{name}={}", escape(value)))).join("&")
}
