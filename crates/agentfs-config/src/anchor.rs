//! Making a config file's relative paths start beside the file, wherever the server was started.

use std::path::Path;

use agentfs_core::Result;

use crate::{
    Config, invalid, is_too_wide, schemes,
    url::{Url, anchored},
};

impl Config {
    /// It blocks.
    pub(crate) fn anchored_at(mut self, file: &Path) -> Result<Self> {
        let real = file.canonicalize().ok();
        let dir = real.as_deref().and_then(Path::parent).map(Path::to_owned);
        // A pipe, such as a shell's `<(…)`, is in no directory.
        let Some(dir) =
            dir.filter(|_| file.is_file() && !file.starts_with("/dev/fd") && file != "/dev/stdin")
        else {
            return Ok(self);
        };
        let named = (!self.backend_is_implied).then_some(&mut self.backend);
        let mounts = self.mounts[self.defaults..].iter_mut().map(|(_, url)| url);
        let history = self.history.as_mut().and_then(|entry| entry.store.as_mut());
        let cache = self.documents.as_mut().and_then(|entry| entry.cache.as_mut());
        let stores =
            [named, history, cache, self.drafts.store.as_mut(), self.threads.store.as_mut()];
        for url in stores.into_iter().flatten().chain(mounts) {
            check_is_clear(url, &dir)?;
            *url = anchored(url, &dir);
        }
        Ok(Self { base: Some(dir), ..self })
    }
}

/// Fails if the path in `url` was surely written for some other starting point than `dir`.
fn check_is_clear(url: &str, dir: &Path) -> Result<()> {
    // Whatever else is wrong with it is told as it is opened.
    let Ok(url) = Url::parse(url) else { return Ok(()) };
    let is_dir = matches!(&url.scheme[..], "disk" | "shell") || schemes::has_workspace_dir(&url);
    let written = url.path_as_written().ok().filter(|it| it.is_relative() && !it.starts_with("~"));
    let Some(written) = written.filter(|_| is_dir || url.scheme == "sqlite") else { return Ok(()) };
    let meant = dir.join(&written);
    let why = if is_too_wide(&meant) {
        "is your home directory or holds it"
    } else if !meant.exists() && written.exists() {
        "has nothing there, though the current directory has"
    } else {
        return Ok(());
    };
    Err(invalid(format!(
        "the path {written:?} starts in the config file's directory, and {} {why}. Give the whole \
         path, or move the config file",
        dir.display()
    )))
}
