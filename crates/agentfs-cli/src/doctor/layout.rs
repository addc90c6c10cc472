//! The checks of one layout: that it opens, that each mount answers, and that commands run.

use std::{collections::HashSet, path::Path};

use agentfs_config::{Config, Opener};
use agentfs_core::{
    Backend, Capability, Error, ErrorKind, ExecuteOptions, GlobOptions, LsOptions, Mount,
};

use super::{exposed, finding::Finding};
use crate::{features, terminal::with_last_cause};

const MAX_WATCHES: &str = "/proc/sys/fs/inotify/max_user_watches";
/// Enough to judge the watches by, without walking a whole home directory.
const MAX_FILES_COUNTED: usize = 200_000;

pub(super) async fn examine(opener: &Opener, config: &Config, is_project: bool) -> Vec<Finding> {
    let opened = match opener.open(config).await {
        Ok(opened) => opened,
        Err(error) => return vec![failure("layout", &error)],
    };
    let backend = &*opened.backend;
    let mut findings = Vec::new();
    for mount in backend.capabilities().mounts() {
        findings.push(try_mount(backend, mount).await);
    }
    findings.push(try_command(backend, is_project).await);
    findings.extend(exposed::list(&opened.exposed));
    findings.extend(watches(backend).await);
    findings
}

/// Most errors say what to do. This adds what they cannot know.
pub(super) fn failure(subject: &str, error: &Error) -> Finding {
    let finding = Finding::failed(subject, with_last_cause(error));
    if let Some(advice) = features::advice_for(error) {
        return finding.remedy(advice);
    }
    match error.kind() {
        ErrorKind::Unavailable | ErrorKind::OutcomeUnknown => finding
            .remedy("See that its server is running, and that the URL has its host and port."),
        ErrorKind::PermissionDenied => finding
            .remedy("See that this user may open its files, or that its password or key is right."),
        _ => finding,
    }
}

async fn try_mount(backend: &dyn Backend, mount: &Mount) -> Finding {
    let subject = mount.path.dir_prefix();
    let is_empty = match backend.ls(&mount.path, LsOptions::new().limit(1)).await {
        Ok(listing) => {
            // A listing that has other mounts in it only notes that its own backend has failed.
            if let Some(skipped) = listing.skipped.iter().find(|it| it.path == mount.path) {
                return Finding::failed(&subject, skipped.reason.to_string());
            }
            listing.entries.is_empty()
        }
        Err(error) if error.is_filtered() => return Finding::ok(&subject, "a rule hides it"),
        Err(error) => return failure(&subject, &error),
    };

    let is_read_only = mount.is_read_only || !backend.capabilities().has(Capability::Write);
    let mut detail = match &mount.host_dir {
        _ if mount.is_scratch => "scratch, which is gone when agentfs stops".to_owned(),
        Some(dir) => format!("the directory {}", dir.display()),
        None => "it answers".to_owned(),
    };
    if is_read_only && is_empty && !mount.is_scratch {
        return Finding::warning(&subject, "it is read-only, and has no files").remedy(
            "See that its URL has the right path and namespace. A missing SQLite file is made empty.",
        );
    }
    if is_read_only {
        detail += ", read-only";
    } else if mount.host_dir.as_deref().is_some_and(|dir| !may_write_in(dir)) {
        return Finding::warning(&subject, format!("{detail}, in which this user may not write"))
            .remedy("Change its owner or its mode, or add read_only=true to its URL.");
    }
    Finding::ok(&subject, detail)
}

/// The file that this makes has no name, or loses it at once. A namespace's directory is missing
/// until its first write, so the one above it is tried then.
fn may_write_in(dir: &Path) -> bool {
    let dir = dir.ancestors().find(|dir| dir.exists()).unwrap_or(dir);
    tempfile::tempfile_in(dir).is_ok()
}

async fn try_command(backend: &dyn Backend, is_project: bool) -> Finding {
    let Some(executor) = backend.executor() else {
        if is_project {
            return Finding::failed(
                "commands",
                "the project has no sandbox, so the agent has no execute",
            )
            .remedy("Mend what is said above, or with Docker, add --image NAME.");
        }
        return Finding::ok("commands", "this layout has none. --project DIR has them");
    };
    match executor.execute("true", ExecuteOptions::new()).await {
        Err(error) => failure("commands", &error),
        Ok(ran) if ran.exit_code != 0 => {
            Finding::failed("commands", format!("`true` exited {}: {}", ran.exit_code, ran.output))
        }
        Ok(ran) if !ran.notes.is_empty() => Finding::warning("commands", ran.notes.join(" ")),
        Ok(_) => {
            let network = if executor.has_network() { "the network" } else { "no network" };
            Finding::ok(
                "commands",
                format!("they run in {}, with {network}", executor.working_dir()),
            )
        }
    }
}

/// A disk's index takes an inotify watch for each directory, up to half of the user's. Only Linux has them.
async fn watches(backend: &dyn Backend) -> Option<Finding> {
    let limit: usize = std::fs::read_to_string(MAX_WATCHES).ok()?.trim().parse().ok()?;
    let mut dirs = HashSet::new();
    for mount in backend.capabilities().mounts() {
        if mount.host_dir.is_none() || mount.is_scratch {
            continue;
        }
        let options = GlobOptions::new("**").limit(MAX_FILES_COUNTED);
        // A mount that fails has been reported already.
        let Ok(found) = backend.glob(&mount.path, options).await else { continue };
        dirs.extend(found.files.iter().flat_map(|file| file.path.ancestors()));
    }
    let needed = dirs.len();
    if needed == 0 {
        return None;
    }
    let detail =
        format!("the search index may watch {} directories, and has about {needed}", limit / 2);
    if needed <= limit / 2 {
        return Some(Finding::ok("watches", detail));
    }
    Some(Finding::warning("watches", format!("{detail}, so searches are slower")).remedy(format!(
        "Run `sudo sysctl fs.inotify.max_user_watches={}`, and put that setting in /etc/sysctl.d.",
        (needed * 4).next_power_of_two()
    )))
}
