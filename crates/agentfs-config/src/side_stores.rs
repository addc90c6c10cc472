//! The stores that a layout keeps beside its files: for history, drafts, and documents' text.

use std::{
    collections::BTreeMap,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use agentfs_composite::{RealFiles, Subtree};
use agentfs_core::{Backend, Result};
use agentfs_kit::{Settings, unblock};

use crate::{
    Config, Opener, Source,
    config::data_dir,
    invalid, mounts,
    opener::Purpose,
    shield::database_files,
    url::{Url, encode},
    within,
};

pub(crate) struct Stores<'a> {
    pub(crate) opener: &'a Opener,
    pub(crate) config: &'a Config,
    /// Each mount's [`place`], by its prefix.
    pub(crate) mounts: &'a BTreeMap<String, String>,
}

/// Where on this host a store is, if it is here.
pub(crate) async fn files_of(url: &str) -> Result<Vec<PathBuf>> {
    let url = Url::parse(url)?;
    match &url.scheme[..] {
        "sqlite" => database_files(url.path()?).await,
        "disk" => Ok(vec![url.path()?]),
        _ => Ok(Vec::new()),
    }
}

impl Stores<'_> {
    /// A directory in the user's data, for this project or this very layout.
    fn default_url(&self, name: &str) -> Result<String> {
        // A draft must hold any file that a mount can, and a journal's own files may be larger than
        // a mount's low limit.
        let max_file_bytes =
            mounts::max_file_bytes(self.config)?.max(Settings::new().max_file_bytes);
        // Files that end with the process need no record that outlasts it.
        let is_in_memory = self.mounts.values().all(|place| place.starts_with("state:"));
        let is_trial = matches!(self.opener.purpose, Purpose::Trial(_));
        if is_trial || (is_in_memory && self.opener.thread.is_none()) {
            return Ok(format!("state:?max_file_bytes={max_file_bytes}"));
        }
        let dir = match &self.config.project_data {
            Some(dir) => dir.clone(),
            None => {
                let layout = self.mounts.iter().flat_map(|(prefix, it)| [&prefix[..], &it[..]]);
                data_dir()?.join("layouts").join(key(layout))
            }
        };
        // Two more syncs would double the time of an edit. A draft's files are the only copy.
        let sync = name == "drafts";
        let dir = encode(&dir.join(name).to_string_lossy());
        Ok(format!("disk:{dir}?sync={sync}&max_file_bytes={max_file_bytes}"))
    }

    /// Where on this host the stores are. Other runs use them, whether or not this one does.
    pub(crate) async fn own_files(&self, history: Option<&String>) -> Result<Vec<PathBuf>> {
        let defaults = data_dir().ok().map(|dir| dir.join("layouts"));
        let mut own =
            unblock(move || Ok(Vec::from_iter(defaults.filter(|it| it.exists())))).await?;
        if let Some(dir) = &self.config.project_data {
            own.extend([dir.join("history"), dir.join("drafts")]);
        }
        for url in history.into_iter().chain(&self.config.drafts.store) {
            own.extend(files_of(url).await?);
        }
        Ok(own)
    }

    pub(crate) async fn open(&self, name: &str, url: Option<&String>) -> Result<Arc<dyn Backend>> {
        let open = async {
            let text = match url {
                Some(url) => url.clone(),
                None => self.default_url(name)?,
            };
            // A default store is one identity's own, and must close when that is evicted.
            let opener = if url.is_some() { self.opener } else { &self.opener.unconnected() };
            let url = Url::parse(&text)?;
            if url.scheme == "disk" {
                make_private_dir(url.path()?).await?;
            }
            let source = mounts::open_url(opener, &text).await?;
            let backend = source.backend(None)?;
            if url.scheme != "state"
                && self.mounts.values().any(|it| *it == place(&url, &source, &*backend))
            {
                return Err(invalid(
                    "its store is also mounted. Give it a file, a prefix or a namespace of its own",
                ));
            }
            Ok(backend)
        };
        open.await.map_err(|error| within(name, error))
    }

    /// The part of a store for these variables and these mounts, in whatever thread or draft.
    #[cfg(feature = "documents")]
    pub(crate) fn part_for_all_threads(
        &self,
        store: &Arc<dyn Backend>,
        dir: &str,
    ) -> Result<Subtree> {
        let whose = self.mounts.iter().chain(&self.opener.vars);
        let owner = key(whose.flat_map(|(name, value)| [&name[..], &value[..]]));
        Subtree::new(store.clone(), &format!("/{owner}/{dir}"))
    }

    /// A store may be shared, but each project, thread and set of variables has its own part.
    pub(crate) fn part(&self, store: &Arc<dyn Backend>, dir: &str) -> Result<Subtree> {
        let project = self
            .config
            .project_data
            .as_deref()
            .and_then(Path::file_name)
            .and_then(|it| it.to_str());
        let whose =
            [project.unwrap_or_default(), self.opener.thread.as_deref().unwrap_or_default()];
        let vars = self.opener.vars.iter().flat_map(|(name, value)| [&name[..], &value[..]]);
        let owner = key(whose.into_iter().chain(vars));
        Ok(Subtree::new(store.clone(), &format!("/{owner}/{dir}"))?
            .real_files(RealFiles::AsTheyAre))
    }
}

/// What tells one mount's files from any other's, with no password and no relative path in it.
pub(crate) fn place(url: &Url, source: &Source, backend: &dyn Backend) -> String {
    let capabilities = backend.capabilities();
    let lasting = capabilities.mounts().iter().filter(|mount| !mount.is_scratch);
    let database = if url.scheme == "sqlite" { source.own_files.first() } else { None };
    let host_path = lasting.filter_map(|it| it.host_dir.as_ref()).chain(database).next();
    let place = match host_path.and_then(|path| std::path::absolute(path).ok()) {
        Some(path) if url.scheme != "state" => path.to_string_lossy().into_owned(),
        _ => url.place().to_owned(),
    };
    [place].into_iter().chain(source.namespace.iter().cloned()).collect::<Vec<_>>().join("\0")
}

/// A hash of `parts`. It names stored data, so it must be the same in every release.
pub(crate) fn key<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&(part.len() as u64).to_le_bytes()).update(part.as_bytes());
    }
    hasher.finalize().to_hex()[..32].to_owned()
}

/// Makes a directory that only this user may read, since it may come to hold copies of any of the
/// layout's files, secrets included.
pub(crate) async fn make_private_dir(dir: PathBuf) -> Result<()> {
    unblock(move || {
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir).map_err(|error| {
            invalid(format!("{} cannot be made: {}", dir.display(), error.kind()))
                .with_source(error)
        })
    })
    .await
}
