//! How an engine is set up on its host, which decides how a directory is shared with a container.

use std::{fs::Metadata, path::Path};

use agentfs_core::Result;

use super::engine::{Engine, invalid};

pub(super) struct Host {
    is_rootless: bool,
    labelling: Labelling,
}

/// SELinux lets a container use only files with a container's label. Each engine has its own way to
/// ask for that.
enum Labelling {
    None,
    Podman,
    Docker,
}

impl Host {
    /// `arguments` are the user's own for `run`.
    pub(super) async fn of(engine: &Engine, arguments: &[String]) -> Result<Self> {
        // The answer tells the engines apart, since a program named `docker` may be Podman.
        let about = engine.run(&["info", "--format", "{{json .}}"]).await?.unwrap_or_default();
        let labelling = if arguments.iter().any(|argument| argument.contains("label=disable")) {
            Labelling::None
        } else if about.contains("\"selinuxEnabled\":true") {
            Labelling::Podman
        } else if about.contains("name=selinux") {
            Labelling::Docker
        } else {
            Labelling::None
        };
        let is_rootless = about.contains("name=rootless") || about.contains("\"rootless\":true");
        Ok(Self { is_rootless, labelling })
    }

    /// Who owns a host directory, as a container knows them.
    pub(super) fn owner(&self, dir: &Metadata) -> Option<String> {
        // A rootless engine makes its user a container's root.
        if self.is_rootless { Some("0:0".into()) } else { owner_of(dir) }
    }

    /// The argument that shows `host_dir` at `path`. Its label is the shared one, since a private
    /// one would take the directory from any other container that has it.
    pub(super) fn bind(&self, host_dir: &Path, path: &str) -> Result<String> {
        let absolute = std::path::absolute(host_dir).ok();
        let Some(host_dir) = absolute.as_deref().and_then(Path::to_str) else {
            return Err(invalid("the path of a directory to share is not UTF-8".into()));
        };
        // The value of `--mount` is a line of CSV, so each path is quoted.
        let [source, target] = [host_dir, path].map(|text| text.replace('"', "\"\""));
        let mount = format!("--mount=type=bind,\"source={source}\",\"target={target}\"");
        match self.labelling {
            Labelling::None => Ok(mount),
            Labelling::Podman => Ok(format!("{mount},relabel=shared")),
            // Only `--volume` takes a label, and it has no quoting.
            Labelling::Docker if host_dir.contains(':') || path.contains(':') => Err(invalid(
                "under SELinux, Docker cannot share a directory that has ':' in its path".into(),
            )),
            Labelling::Docker => Ok(format!("--volume={host_dir}:{path}:z")),
        }
    }
}

#[cfg(unix)]
fn owner_of(dir: &Metadata) -> Option<String> {
    use std::os::unix::fs::MetadataExt;
    Some(format!("{}:{}", dir.uid(), dir.gid()))
}

#[cfg(not(unix))]
fn owner_of(_: &Metadata) -> Option<String> {
    None
}
