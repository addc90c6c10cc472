//! What a model should know of the tree before its first call.

use agentfs_core::Capability;
use agentfs_safeguards::Secrets;

use crate::{Tools, tool_name::Tool};

impl Tools {
    /// A few lines for the system prompt: what each mount is, and what commands cannot do.
    pub fn instructions(&self) -> String {
        let mut lines = vec![match self.working_dir() {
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
            let what = if mount.is_read_only || !capabilities.has(Capability::Write) {
                "is read-only"
            } else if mount.is_scratch {
                "is scratch, and is gone when this program stops"
            } else if mount.host_dir.is_some() {
                "is a directory on disk"
            } else {
                "is kept between runs"
            };
            let secrets = if mount.extensions.get() == Some(&Secrets::Hidden) {
                ", whose secrets such as .env are hidden"
            } else {
                ""
            };
            lines.push(format!("{subject} {what}{secrets}."));
        }
        if self.offers(Tool::Execute)
            && let Some(executor) = self.backend.executor()
        {
            if !executor.has_network() {
                lines.push(NO_NETWORK.to_owned());
            }
            lines.push(if executor.keeps_background_jobs() { JOBS } else { NO_JOBS }.to_owned());
        }
        lines.join("\n")
    }
}

const JOBS: &str =
    "A job started with & keeps running after its command. Send its output to a file.";
pub(crate) const NO_NETWORK: &str = "Commands have no network, so nothing can be downloaded.";
pub(crate) const NO_JOBS: &str = "A background job is killed when its command ends, so start a \
                                  server and use it in one command.";
