//! `agentfs doctor`: tries the machine and a layout, and says how to mend what does not work.
//!
//! It tries the real thing wherever it can, since a program that is installed may still be forbidden
//! to run. It opens the layout as any command does, and changes none of the files in it.

mod exposed;
mod finding;
mod layout;
#[cfg(target_os = "linux")]
mod linux;
mod machine;
mod server;

use agentfs_config::{Config, Opener};
use serde_json::json;

use crate::{
    features,
    signals::until_signal,
    status::FAILED,
    terminal::{Terminal, with_last_cause},
};
use finding::{Finding, Verdict};

pub(crate) async fn run(
    opener: &Opener,
    config: anyhow::Result<Config>,
    is_project: bool,
    terminal: Terminal,
) -> anyhow::Result<u8> {
    until_signal(async {
        let mut findings = machine::examine().await;
        match config {
            Ok(config) => findings.extend(examine_config(opener, &config, is_project).await),
            Err(error) => findings.push(Finding::failed("config", with_last_cause(error.as_ref()))),
        }

        let width = findings.iter().map(|it| it.subject.chars().count()).max().unwrap_or(0);
        let lines = findings.iter().flat_map(|finding| finding.lines(width));
        terminal.show(|| json!({"findings": findings}), lines)?;
        let has_failed = findings.iter().any(|it: &Finding| it.verdict == Verdict::Failed);
        Ok(if has_failed { FAILED } else { 0 })
    })
    .await
}

async fn examine_config(opener: &Opener, config: &Config, is_project: bool) -> Vec<Finding> {
    if server::is_configured(config) {
        return server::examine(opener, config).await;
    }
    let mut findings = layout::examine(opener, config, is_project).await;
    if is_project && !cfg!(feature = "documents") {
        let detail = "this build cannot read PDF or Office files as text, nor shrink large images";
        findings
            .push(Finding::warning("documents", detail).remedy(features::how_to_add("documents")));
    }
    findings
}
