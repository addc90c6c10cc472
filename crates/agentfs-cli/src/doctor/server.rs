//! The checks of a config for `agentfs serve`, whose variables come from each request's token.

use std::collections::BTreeMap;

use agentfs_config::{Config, Opener};
use serde::de::IgnoredAny;

use super::{finding::Finding, layout};

pub(super) fn is_configured(config: &Config) -> bool {
    config.server::<BTreeMap<String, IgnoredAny>>().is_ok_and(|table| !table.is_empty())
}

/// Starts the server without listening. If `--var` has named an identity, its mounts are tried too.
pub(super) async fn examine(opener: &Opener, config: &Config) -> Vec<Finding> {
    // A `--var` most likely names that identity. But the server may need it too, for all identities.
    if start(&Opener::new(), config).await.is_err()
        && let Err(error) = start(opener, config).await
    {
        return vec![layout::failure("server", &error)];
    }
    let variables = match opener.connect(config).await {
        Ok(layout) => layout.variables().clone(),
        Err(error) => return vec![layout::failure("layout", &error)],
    };
    let mut findings = vec![Finding::ok("server", "it can start")];
    if variables.is_empty() {
        findings.extend(layout::examine(opener, config, false).await);
    } else {
        let options: Vec<_> = variables.iter().map(|name| format!("--var {name}=VALUE")).collect();
        let finding = Finding::warning("mounts", "they were not tried, since no identity is named");
        findings.push(finding.remedy(format!("Add {}.", options.join(" "))));
    }
    findings
}

#[cfg(feature = "serve")]
async fn start(opener: &Opener, config: &Config) -> agentfs_core::Result<()> {
    agentfs_server::HttpServer::start(opener.clone(), config.clone()).await.map(drop)
}

#[cfg(not(feature = "serve"))]
async fn start(_: &Opener, _: &Config) -> agentfs_core::Result<()> {
    Err(agentfs_config::MissingFeature("serve").needed_by("[server]"))
}
