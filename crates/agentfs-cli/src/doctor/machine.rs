//! The checks that hold for any layout. None of them fails, since a layout may not need what is missing.

use super::finding::Finding;
#[cfg(target_os = "linux")]
use super::linux as system;
use crate::features;

pub(super) async fn examine() -> Vec<Finding> {
    let mut findings = vec![build()];
    findings.extend(system::examine().await);
    findings
}

/// It gives the binary's whole path, which a desktop client needs, since that has another `PATH`.
fn build() -> Finding {
    let mut detail = format!("version {}", env!("CARGO_PKG_VERSION"));
    if let Ok(path) = std::env::current_exe() {
        detail += &format!(" at {}", path.display());
    }
    let absent = features::absent();
    if !absent.is_empty() {
        detail += &format!(", built without {}", absent.join(", "));
    }
    Finding::ok("agentfs", detail)
}

#[cfg(not(target_os = "linux"))]
mod system {
    use super::Finding;

    pub(super) async fn examine() -> Vec<Finding> {
        let finding = Finding::warning("system", "the sandbox, FUSE and a disk's index need Linux");
        vec![
            finding
                .remedy("To run a project's commands here, install Docker and add --image NAME."),
        ]
    }
}
