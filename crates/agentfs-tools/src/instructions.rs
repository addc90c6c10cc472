//! What a model should know of the tree before its first call.

use agentfs_core::Capability;

use crate::{Tools, tool::Tool};

impl Tools {
    /// A few lines for the system prompt: what each mount is, and what commands cannot do.
    pub fn instructions(&self) -> String {
        let mut lines = vec![match &self.options.working_dir {
            Some(dir) => {
                format!("These tools work on one tree of files. A relative path starts at {dir}.")
            }
            None => "These tools work on one tree of files, with absolute paths.".to_owned(),
        }];
        let capabilities = self.backend.capabilities();
        for mount in capabilities.mounts() {
            let subject = match (mount.path.is_root(), capabilities.mounts().len()) {
                (true, 1) => "The tree".to_owned(),
                (true, _) => "Anything not named below".to_owned(),
                (false, _) => mount.path.dir_prefix(),
            };
            let what = match (mount.is_scratch, &mount.host_dir) {
                _ if mount.is_read_only || !capabilities.has(Capability::Write) => "is read-only",
                (true, _) => "is scratch, and is gone when this program stops",
                (_, Some(_)) => "is a directory on disk",
                _ => "is kept between runs",
            };
            lines.push(format!("{subject} {what}."));
        }
        if let Some(executor) = self.backend.executor().filter(|_| self.offers(Tool::Execute)) {
            lines.extend((!executor.has_network()).then(|| NO_NETWORK.to_owned()));
            lines.extend((!executor.keeps_background_jobs()).then(|| NO_JOBS.to_owned()));
        }
        lines.join("\n")
    }
}

pub(crate) const NO_NETWORK: &str = "Commands have no network, so nothing can be downloaded.";
pub(crate) const NO_JOBS: &str = "A background job is killed when its command ends, so start a \
                                  server and use it in one command.";
