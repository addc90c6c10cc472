//! Reading a path as the model meant it (rules M6 and M13).

use agentfs_core::{ErrorKind, Result, StatOptions, VirtualPath};
use agentfs_kit::CallContextExt;

use unicode_normalization::UnicodeNormalization;

use crate::{Tools, arguments::invalid, budget::head};

impl Tools {
    /// Where relative paths start, unless that is `/`.
    pub(crate) fn working_dir(&self) -> Option<&VirtualPath> {
        self.options.working_dir.as_ref().or(self.workspace.as_ref()).filter(|dir| !dir.is_root())
    }

    /// Parses a path as the tools do. A relative one starts at the working directory. A project's
    /// path on the host is taken for its path in the tree.
    pub fn path(&self, text: &str) -> Result<VirtualPath> {
        let path = VirtualPath::parse(text)?;
        if let Some(dir) = self.working_dir()
            && !text.starts_with(['/', '\\'])
        {
            return path.rebase(&VirtualPath::root(), dir);
        }
        match self.options.aliases.iter().find(|(alias, _)| path.starts_with(alias)) {
            Some((alias, dir)) => path.rebase(alias, dir),
            None => Ok(path),
        }
    }

    /// Where a listing starts.
    pub(crate) fn root(&self, text: Option<String>) -> Result<VirtualPath> {
        self.path(&text.unwrap_or_default())
    }

    /// Where a search for files like `pattern` starts. With no `path` that is everywhere, unless the
    /// pattern is a relative path, or a working directory has been set.
    pub fn search_root(&self, path: Option<String>, pattern: Option<&str>) -> Result<VirtualPath> {
        let pattern = pattern.unwrap_or_default();
        let is_anywhere = !pattern.contains('/') || pattern.starts_with("**/");
        match path.filter(|path| !path.is_empty()) {
            None if pattern.starts_with('/')
                || (is_anywhere && self.options.working_dir.is_none()) =>
            {
                Ok(VirtualPath::root())
            }
            path => self.root(path),
        }
    }

    /// Fails if `path` must not be deleted or moved. That is so for the working directory, which an
    /// empty path or a `.` could name by a slip.
    pub(crate) fn check_may_go(&self, path: &VirtualPath) -> Result<()> {
        match self.working_dir() {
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
        if let Some(twin) = self.look_alike_of(&path).await {
            let why =
                format!("looks the same as {twin}, whose accents are stored differently. Use that");
            return refuse(text, &why);
        }
        self.new_path(text).await
    }

    /// The file whose path is `path` in the other Unicode form, unless `path` is there too.
    async fn look_alike_of(&self, path: &VirtualPath) -> Option<VirtualPath> {
        let forms =
            [String::from_iter(path.as_str().nfc()), String::from_iter(path.as_str().nfd())];
        let twin = VirtualPath::parse(forms.iter().find(|form| *form != path.as_str())?).ok()?;
        let is_there = async |path| {
            let options = StatOptions::new().context(self.context().never_ask(true));
            self.backend.stat(path, options).await.is_ok()
        };
        (is_there(&twin).await && !is_there(path).await).then_some(twin)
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
