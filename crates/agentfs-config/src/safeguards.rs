//! Putting a layout's host directories under the safeguards (rules A8 and A9).

use std::sync::Arc;

use agentfs_core::{Backend, Result, VirtualPath};
use agentfs_safeguards::{Allowances, Safeguards};

use crate::{Config, Source, config::data_dir, schemes, url::Url};

/// Packages install their git hooks as they are installed, and would fail if they were refused.
const NO_HOOK_INSTALLS: [&str; 3] =
    ["HUSKY=0", "HUSKY_SKIP_INSTALL=1", "SKIP_INSTALL_SIMPLE_GIT_HOOKS=1"];

/// Takes the options that lift safeguards, and gives all that are lifted for this URL.
pub(crate) fn take_allowances(
    url: &mut Url,
    config: &Config,
    has_namespace: bool,
) -> Result<Allowances> {
    let has_commands = schemes::has_workspace_dir(url);
    if !has_commands && !matches!(&url.scheme[..], "disk" | "shell") {
        return Ok(config.allowances);
    }
    let own = Allowances {
        show_secrets: url.flag("show_secrets", false)?,
        allow_autorun: url.flag("allow_autorun", false)?,
    };
    // A namespace's directory has only what has come through agentfs, and nobody opens it.
    let allowances = if has_namespace { Allowances::ALL } else { own.or(config.allowances) };
    if has_commands && !allowances.allow_autorun {
        for variable in NO_HOOK_INSTALLS {
            url.add_first("env", variable);
        }
    }
    Ok(allowances)
}

/// `sources` are the backends that `backend` is made of, each with its prefix.
pub(crate) fn put_under(
    backend: Arc<dyn Backend>,
    sources: &[(VirtualPath, Source)],
    config: &Config,
) -> Arc<dyn Backend> {
    let mut builder = Safeguards::builder(backend);
    if let Ok(dir) = data_dir() {
        builder = builder.remember_in(dir.join("made"));
    }
    for (prefix, source) in sources {
        builder = builder.allow_at(prefix.clone(), source.allowances);
        for (path, dir) in source.also_shown.iter().filter(|_| prefix.is_root()) {
            builder = builder.also_guard(path.clone(), dir);
        }
    }
    if let Some(mount) = &config.git_mount {
        builder = builder.git_dir(mount.clone());
    }
    builder.build_if_needed()
}
