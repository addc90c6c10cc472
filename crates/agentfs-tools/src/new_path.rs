//! Refusing a path to write that is valid, but is surely not what was meant (rule M6).

use agentfs_core::{ErrorKind, Result, StatOptions, VirtualPath};

use crate::{Tools, arguments::invalid, budget::head};

impl Tools {
    /// Parses the path of a file that may be about to be made.
    pub(crate) async fn new_file_path(&self, text: &str) -> Result<VirtualPath> {
        let path = VirtualPath::parse(text)?;
        let refuse = |why: String| Err(invalid(format!("{:?} {why}", head(text, 200))));
        if text.ends_with(['/', '\\']) && !path.is_root() {
            return refuse(format!(
                "ends in a slash, so it names no file. Directories are made when a file is \
                 written in them, such as {path}/name"
            ));
        }
        if let Some(bare) = unwrapped(text) {
            return refuse(format!("is not a plain path. Did you mean {bare:?}?"));
        }
        if let Some(meant) = self.instead_of_host_path(text, &path).await {
            return refuse(format!(
                "is the host's path for {meant}. Use that, or /.{path} to make such a directory"
            ));
        }
        Ok(path)
    }

    /// The tools' own path for a path of the host, unless the tree really has such a directory.
    async fn instead_of_host_path(&self, text: &str, path: &VirtualPath) -> Option<VirtualPath> {
        let capabilities = self.backend.capabilities();
        let on_host = capabilities.mounts().iter().filter_map(|mount| {
            let dir = VirtualPath::parse(mount.host_dir.as_ref()?.to_str()?).ok()?;
            (!dir.is_root() && text.starts_with(&dir.dir_prefix())).then_some((dir, &mount.path))
        });
        let (dir, mount) = on_host.max()?;
        let found = self.backend.stat(&dir, StatOptions::new().context(self.context())).await;
        let is_missing = found.is_err_and(|error| error.kind() == ErrorKind::NotFound);
        path.rebase(&dir, mount).ok().filter(|_| is_missing)
    }
}

/// The path inside quotes, or in a `file:` URL.
fn unwrapped(text: &str) -> Option<&str> {
    let quoted = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    let in_url = text.strip_prefix("file://").or_else(|| text.strip_prefix("file:"));
    ['"', '\'', '`'].into_iter().find_map(quoted).or(in_url.filter(|_| text.starts_with("file:/")))
}
