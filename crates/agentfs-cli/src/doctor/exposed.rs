//! The list of what a project's commands have of the host.

use agentfs_config::{Exposed, Exposure};

use super::finding::Finding;

pub(super) fn list(exposed: &[Exposed]) -> Vec<Finding> {
    let mut exposed = Vec::from_iter(exposed);
    exposed.sort_by_key(|it| (it.exposure, &it.path));
    exposed.into_iter().map(describe).collect()
}

fn describe(Exposed { exposure, name, path, .. }: &Exposed) -> Finding {
    let path = path.display();
    match exposure {
        Exposure::Home => Finding::ok("home", format!("commands have their own, kept in {path}")),
        Exposure::Repository => Finding::ok(
            "repository",
            format!("{path}, read-only and without its secrets, so the agent cannot commit"),
        )
        .remedy("To hide it, set repository = false in [project]."),
        Exposure::Cache => {
            Finding::ok("cache", format!("{path} ({name}), which commands cannot change"))
        }
        Exposure::Certificates => Finding::ok("trusted", format!("those in {path} ({name})")),
        Exposure::Registries => Finding::ok("registries", format!("{path}, without logins")),
        _ => Finding::ok("read-only", format!("{path} ({name})")),
    }
}
