//! Reading a path as the model meant it (rules M6 and M13).

use agentfs_core::{ErrorKind, Result, StatOptions, VirtualPath};

use crate::{Tools, arguments::invalid, budget::head};

impl Tools {
    /// Parses a path as the tools do. A relative one starts at the working directory, which is `/`
    /// unless set. A project's path on the host is taken for its path in the tree.
    pub fn path(&self, text: &str) -> Result<VirtualPath> {
        let path = VirtualPath::parse(text)?;
        if let Some(dir) = &self.options.working_dir
            && !text.starts_with(['/', '\\'])
        {
            return path.rebase(&VirtualPath::root(), dir);
        }
        match self.options.aliases.iter().find(|(alias, _)| path.starts_with(alias)) {
            Some((alias, dir)) => path.rebase(alias, dir),
            None => Ok(path),
        }
    }

    /// Where a listing or a search starts.
    pub(crate) fn root(&self, text: Option<String>) -> Result<VirtualPath> {
        self.path(&text.unwrap_or_default())
    }

    /// Where a search starts. A pattern that is absolute is not about the working directory.
    pub(crate) fn search_root(
        &self,
        text: Option<String>,
        pattern: Option<&str>,
    ) -> Result<VirtualPath> {
        match text.filter(|text| !text.is_empty()) {
            None if pattern.is_some_and(|pattern| pattern.starts_with('/')) => {
                Ok(VirtualPath::root())
            }
            text => self.root(text),
        }
    }

    /// Fails if `path` must not be deleted or moved. That is so for the working directory, which an
    /// empty path or a `.` could name by a slip, and under `spare_git` for git's own files.
    pub(crate) fn check_may_go(&self, path: &VirtualPath) -> Result<()> {
        let belongs_to_git =
            path.segments().any(|name| name == ".git") && !path.name().ends_with(".lock");
        if self.options.spare_git && belongs_to_git {
            return Err(invalid("holds the repository's history, and stays where it is").at(path));
        }
        match &self.options.working_dir {
            Some(dir) if dir.starts_with(path) => {
                Err(invalid("is or holds the working directory. Name the things inside it")
                    .at(path))
            }
            _ => Ok(()),
        }
    }

    /// Parses the path of a file that may be about to be made.
    pub(crate) async fn new_file_path(&self, text: &str) -> Result<VirtualPath> {
        let path = self.path(text)?;
        if text.ends_with(['/', '\\']) && !path.is_root() {
            let why = format!(
                "ends in a slash, so it names no file. Directories are made when a file is \
                 written in them, such as {path}/name"
            );
            return refuse(text, &why);
        }
        self.new_path(text).await
    }

    /// Parses a path that may be about to be made, unless it is surely not what was meant.
    pub(crate) async fn new_path(&self, text: &str) -> Result<VirtualPath> {
        let path = self.path(text)?;
        if let Some(bare) = unwrapped(text) {
            return refuse(text, &format!("is not a plain path. Did you mean {bare:?}?"));
        }
        if let Some(meant) = self.instead_of_host_path(text, &path).await {
            let why = format!(
                "is the host's path for {meant}. Use that, or /.{path} to make such a directory"
            );
            return refuse(text, &why);
        }
        Ok(path)
    }

    /// The host directory that holds `path` and is mounted, and the tools' own path for `path`.
    pub(crate) fn mounted_from_host(
        &self,
        path: &VirtualPath,
    ) -> Option<(VirtualPath, VirtualPath)> {
        let capabilities = self.backend.capabilities();
        let on_host = capabilities.mounts().iter().filter_map(|mount| {
            let dir = VirtualPath::parse(mount.host_dir.as_ref()?.to_str()?).ok()?;
            let meant = path.rebase(&dir, &mount.path).ok()?;
            (!dir.is_root()).then_some((dir, meant))
        });
        on_host.max()
    }

    /// The tools' own path for a path of the host, unless the tree really has such a directory.
    async fn instead_of_host_path(&self, text: &str, path: &VirtualPath) -> Option<VirtualPath> {
        let (dir, meant) =
            self.mounted_from_host(path).filter(|(dir, _)| text.starts_with(&dir.dir_prefix()))?;
        let found = self.backend.stat(&dir, StatOptions::new().context(self.context())).await;
        found.is_err_and(|error| error.kind() == ErrorKind::NotFound).then_some(meant)
    }

    /// Where commands find `path`, if they can.
    pub(crate) fn path_for_commands(&self, path: &VirtualPath) -> Option<String> {
        let capabilities = self.backend.capabilities();
        let mount = capabilities.mount_of(path)?;
        let dir = self.backend.executor()?.locate(mount)?;
        Some(format!("{}/{}", dir.trim_end_matches('/'), path.relative_to(&mount.path)?))
    }
}

fn refuse<T>(text: &str, why: &str) -> Result<T> {
    Err(invalid(format!("{:?} {why}", head(text, 200))))
}

/// The path inside quotes, or in a `file:` URL.
fn unwrapped(text: &str) -> Option<&str> {
    let quoted = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    if text.starts_with("file:/") {
        return text.strip_prefix("file://").or_else(|| text.strip_prefix("file:"));
    }
    ['"', '\'', '`'].into_iter().find_map(quoted)
}
