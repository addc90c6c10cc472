//! The stores that a layout keeps beside its files: for history, drafts, and documents' text.

use std::{
    collections::BTreeMap,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use agentfs_composite::{RealFiles, Subtree};
use agentfs_core::{Backend, Result, VirtualPath};
use agentfs_kit::{Settings, unblock};

use crate::{
    Config, Opener, Source,
    config::data_dir,
    invalid, mounts,
    opener::Purpose,
    shield::database_files,
    url::{Url, encode, with_option},
    within,
};

pub(crate) struct Stores<'a> {
    pub(crate) opener: &'a Opener,
    pub(crate) config: &'a Config,
    /// Each mount's [`place`], by its prefix.
    pub(crate) mounts: &'a BTreeMap<String, String>,
    /// The project's part of our data, if the stores are a project's.
    pub(crate) project: Option<&'a Path>,
}

/// Opens a store that only agentfs uses. On a disk, no other account can read its files.
pub(crate) async fn open_private(opener: &Opener, text: &str) -> Result<Source> {
    let url = Url::parse(text)?;
    let is_open_disk = url.scheme == "disk" && !url.has("private");
    mounts::open_url(
        opener,
        &if is_open_disk { with_option(text, "private", "true") } else { text.to_owned() },
    )
    .await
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
        let dir = match self.project {
            Some(dir) => dir.to_owned(),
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
        let is_first = self.opener.purpose != Purpose::Tenant;
        let mut own = unblock(move || {
            let dir = data_dir().ok().filter(|dir| dir.exists());
            // It may have been made under the umask alone.
            if is_first && let Some(dir) = &dir {
                let _ = std::fs::set_permissions(dir, PermissionsExt::from_mode(0o700));
            }
            Ok(Vec::from_iter(dir))
        })
        .await?;
        for url in history.into_iter().chain(&self.config.drafts.store) {
            own.extend(files_of(url).await?);
        }
        Ok(own)
    }

    pub(crate) async fn open(&self, name: &str, url: Option<&String>) -> Result<Arc<dyn Backend>> {
        self.open_source(name, url).await?.backend(None)
    }

    pub(crate) async fn open_source(&self, name: &str, url: Option<&String>) -> Result<Source> {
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
            // A draft's files keep the modes that they will be applied with.
            let source = match name {
                "drafts" => mounts::open_url(opener, &text).await?,
                _ => open_private(opener, &text).await?,
            };
            let backend = source.backend(None)?;
            if url.scheme != "state"
                && self.mounts.values().any(|it| *it == place(&url, &source, &*backend))
            {
                return Err(invalid(
                    "its store is also mounted. Give it a file, a prefix or a namespace of its own",
                ));
            }
            Ok(source)
        };
        open.await.map_err(|error| within(name, error))
    }

    /// The directory of a store for these variables and these mounts, in whatever thread or draft.
    pub(crate) fn top_for_all_threads(&self) -> Result<VirtualPath> {
        let whose = self.mounts.iter().chain(&self.opener.vars);
        VirtualPath::parse(&key(whose.flat_map(|(name, value)| [&name[..], &value[..]])))
    }

    pub(crate) fn part(&self, store: &Arc<dyn Backend>, dir: &str) -> Result<Subtree> {
        let part = Subtree::new(store.clone(), self.top()?.join(dir)?.as_str())?;
        Ok(part.real_files(RealFiles::AsTheyAre))
    }

    /// A store may be shared, but each project, thread and set of variables has its own directory.
    pub(crate) fn top(&self) -> Result<VirtualPath> {
        let project = self.project.and_then(Path::file_name).and_then(|it| it.to_str());
        let whose =
            [project.unwrap_or_default(), self.opener.thread.as_deref().unwrap_or_default()];
        let vars = self.opener.vars.iter().flat_map(|(name, value)| [&name[..], &value[..]]);
        VirtualPath::parse(&key(whose.into_iter().chain(vars)))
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
        agentfs_kit::private::create_dir(&dir).map_err(|error| {
            invalid(format!("{} cannot be made: {}", dir.display(), error.kind()))
                .with_source(error)
        })
    })
    .await
}
