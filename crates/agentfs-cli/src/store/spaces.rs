//! Finding a store's namespaces, and choosing among them.

use std::{collections::HashMap, fmt, sync::Arc};

use agentfs_config::Store;
use agentfs_core::{
    Backend, CallContext, DownloadOptions, Error, ErrorKind, Filter, GlobOptions, GlobResult,
    VirtualPath,
};
use agentfs_kit::{
    Namespace,
    catalog::{self, NAMES, NO_NAMESPACE},
    namespace_key,
};
use anyhow::{Result, anyhow, ensure};

use crate::{args::Choice, batches::BATCH_FILES, progress::Progress, terminal::count_of};

/// Which files of a store are meant.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Name {
    pub(super) key: String,
    /// It is missing for the files in no namespace, and for a hash whose name was never stored.
    pub(super) namespace: Option<Namespace>,
}

impl Name {
    pub(super) fn components(&self) -> Option<&[String]> {
        match &self.namespace {
            Some(namespace) => Some(namespace.components()),
            None => (self.key == NO_NAMESPACE).then_some(&[]),
        }
    }

    /// Says which namespace an error is about.
    pub(super) fn blame(&self, error: Error) -> Error {
        Error::new(error.kind(), format!("{self}: {error}")).with_source(error)
    }
}

/// Components are parted by spaces, so one that is not a plain word is quoted.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain =
            |text: &str| text.chars().all(|it| it.is_alphanumeric() || "-_.@".contains(it));
        let show = |text: &String| if is_plain(text) { text.clone() } else { format!("{text:?}") };
        match self.components() {
            None => write!(f, "(unnamed, {})", self.key),
            Some([]) => f.write_str("(no namespace)"),
            Some(components) => f.write_str(&Vec::from_iter(components.iter().map(show)).join(" ")),
        }
    }
}

/// One namespace of a store.
#[derive(Debug, Clone)]
pub(super) struct Space {
    pub(super) name: Name,
    pub(super) files: Arc<dyn Backend>,
    /// For the files in no namespace, it leaves out the paths that are inside some namespace.
    pub(super) own_paths: Filter,
}

impl Space {
    pub(super) fn of(store: &Store, name: Name) -> agentfs_core::Result<Self> {
        let is_whole = name.key == NO_NAMESPACE;
        let own_paths = if is_whole { store.catalog.own_paths() } else { Filter::default() };
        let files = store.catalog.files(&name.key).map_err(|error| name.blame(error))?;
        Ok(Self { name, files, own_paths })
    }

    /// What cannot be listed counts as a failure.
    pub(super) async fn list(
        &self,
        options: GlobOptions,
        progress: &Progress,
    ) -> Result<GlobResult> {
        let options = options.context(CallContext::new().filter(self.own_paths.clone()));
        let found = self.files.glob(&VirtualPath::root(), options).await;
        let found = found.map_err(|error| self.name.blame(error))?;
        for skipped in &found.gaps.skipped {
            progress.failed(anyhow!("{}: {skipped}", self.name));
        }
        Ok(found)
    }
}

/// The components that the chosen namespaces start with. With none, all files are chosen.
pub(super) struct Under(Option<Namespace>);

impl Under {
    pub(super) fn new(choice: Choice) -> Result<Self> {
        if choice.under.is_empty() {
            return Ok(Self(None));
        }
        let misused = |error| Error::new(ErrorKind::InvalidConfig, format!("--under: {error}"));
        Ok(Self(Some(Namespace::new(choice.under).map_err(misused)?)))
    }

    pub(super) fn is_everything(&self) -> bool {
        self.0.is_none()
    }

    /// `None` means that it cannot be told, since the name is not known.
    pub(super) fn covers(&self, name: &Name) -> Option<bool> {
        match &self.0 {
            Some(prefix) if name.key != namespace_key(prefix) => {
                Some(name.components()?.starts_with(prefix.components()))
            }
            _ => Some(true),
        }
    }

    /// The chosen namespaces, sorted by their components. Some may have no files.
    pub(super) async fn find(&self, store: &Store, progress: &Progress) -> Result<Vec<Space>> {
        self.find_among(store.catalog.keys().await?, store, progress).await
    }

    /// The same, among these keys.
    pub(super) async fn find_among(
        &self,
        mut keys: Vec<String>,
        store: &Store,
        progress: &Progress,
    ) -> Result<Vec<Space>> {
        keys.retain(|key| key != NAMES);
        let mut long_names = long_names(store, &keys).await?;
        let mut spaces = Vec::new();
        let mut unnamed = 0;
        for key in keys {
            if key != NO_NAMESPACE && !catalog::is_key(&key) {
                progress.failed(anyhow!("{key:?} is not the key of a namespace"));
                continue;
            }
            let namespace = long_names.remove(&key).or_else(|| catalog::namespace_of(&key, &key));
            let name = Name { key, namespace };
            match self.covers(&name) {
                Some(true) => spaces.push(Space::of(store, name)?),
                Some(false) => {}
                None => unnamed += 1,
            }
        }
        report_unnamed(unnamed, progress);
        spaces.sort_by(|Space { name: a, .. }, Space { name: b, .. }| {
            (a.components(), &a.key).cmp(&(b.components(), &b.key))
        });
        Ok(spaces)
    }

    /// The same, but components that choose nothing are taken for a mistake.
    pub(super) async fn find_some(&self, store: &Store, progress: &Progress) -> Result<Vec<Space>> {
        let spaces = self.find(store, progress).await?;
        if let Some(prefix) = &self.0 {
            ensure!(!spaces.is_empty(), "no namespace starts with {:?}", prefix.components());
        }
        Ok(spaces)
    }
}

/// It is a failure, since whoever erases or moves a tenant must not think that all is done.
pub(super) fn report_unnamed(count: u64, progress: &Progress) {
    if count > 0 {
        progress.failed(anyhow!(
            "left out: {} whose long name is not stored. The next write to one stores its name, \
             and --under finds it if given all its components",
            count_of(count, "namespace")
        ));
    }
}

/// The namespaces of those keys that are hashes, where the store has their names.
async fn long_names(store: &Store, keys: &[String]) -> Result<HashMap<String, Namespace>> {
    let hashes = keys.iter().filter(|key| catalog::is_hash(key));
    let paths: Vec<_> = hashes.map(|key| VirtualPath::parse(key)).collect::<Result<_, _>>()?;
    let files = store.catalog.files(NAMES)?;
    let mut names = HashMap::new();
    for batch in paths.chunks(BATCH_FILES) {
        for (path, answer) in batch.iter().zip(files.download(batch, DownloadOptions::new()).await)
        {
            let spelling = match answer {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                answer => answer?.bytes,
            };
            let key = path.name();
            if let Some(namespace) = catalog::namespace_of(key, &String::from_utf8_lossy(&spelling))
            {
                names.insert(key.to_owned(), namespace);
            }
        }
    }
    Ok(names)
}
