//! Which of a layout's mounts are one identity's own.

use std::collections::BTreeMap;

use agentfs_core::{Result, VirtualPath};

use crate::{Config, mounts, schemes, url::Url};

pub(crate) fn uses_variable(url: &Url, name: &str) -> bool {
    url.peek("namespace").any(|component| component.contains(&format!("{{{name}}}")))
}

/// The values of `vars`, in the order that the mounts' namespaces have them, such as tenant and user.
pub(crate) fn values_in_order(
    config: &Config,
    vars: &BTreeMap<String, String>,
) -> Result<Vec<String>> {
    let urls: Vec<_> = mounts::entries(config)?
        .into_iter()
        .map(|(_, url)| Url::parse(url))
        .collect::<Result<_>>()?;
    let position = |name: &str| {
        let in_url =
            |url: &Url| url.peek("namespace").position(|it| it.contains(&format!("{{{name}}}")));
        urls.iter().filter_map(in_url).max().unwrap_or(usize::MAX)
    };
    let mut vars = Vec::from_iter(vars);
    vars.sort_by_key(|(name, _)| position(name));
    Ok(vars.into_iter().map(|(_, value)| value.clone()).collect())
}

/// The lasting mounts that an identity with some other value of one of `vars` would have too.
pub(crate) fn shared_mounts(
    config: &Config,
    vars: &BTreeMap<String, String>,
) -> Result<Vec<VirtualPath>> {
    let mut shared = Vec::new();
    for (prefix, url) in mounts::entries(config)? {
        let url = Url::parse(url)?;
        if !schemes::is_each_identitys_own(&url)
            && !vars.keys().all(|name| uses_variable(&url, name))
        {
            shared.push(prefix);
        }
    }
    Ok(shared)
}
