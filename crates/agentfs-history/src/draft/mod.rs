//! A draft has two parts in its store: a *layer* with its own files, and *claims* that say how the
//! base had each path when the draft first touched it.
//!
//! What is in the layer shows. Otherwise the base shows, unless a claim *covers* the path or a
//! directory above it. Every change is ordered so that a kill leaves the old view or the new.

mod apply;
mod backend;
mod claims;
mod copy_up;
mod delete;
mod ignores;
mod links;
mod list;
mod nodes;
mod search;
mod store;
mod transfer;
mod view;
mod write;

use std::sync::Arc;

use agentfs_core::{Backend, CallContext, Capabilities, Capability, Result, VirtualPath};
use agentfs_kit::Settings;

use crate::{Access, access::matters, tree::Tree, turns::Turns};
use claims::ClaimsFile;

/// A backend whose changes go to a layer of their own, while its base stays as it is. It is cheap
/// to clone.
///
/// Scratch mounts and read-only mounts pass through. A base that is read-only as a whole can be
/// written, so that each tenant can have a private layer over shared files.
///
/// ```
/// # use agentfs_core::BackendExt;
/// # use agentfs_history::{Draft, Progress};
/// # use agentfs_state::State;
/// # #[tokio::main] async fn main() -> agentfs_core::Result<()> {
/// let base = State::new();
/// let draft = Draft::builder(base.clone(), State::new()).open().await?;
///
/// draft.write_text("/idea.md", "Try it.\n").await?;
/// assert!(!base.exists("/idea.md").await?);
///
/// assert!(draft.apply(Progress::default()).await?.is_complete);
/// assert!(base.exists("/idea.md").await?);
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Draft(Arc<Parts>);

#[derive(Debug)]
struct Parts {
    options: DraftBuilder,
    capabilities: Capabilities,
    /// The mounts whose changes go to the layer.
    drafted: Vec<VirtualPath>,
    /// Those of them that have real files.
    real: Vec<VirtualPath>,
    /// Only then can the layer hold modes, links and empty directories.
    has_real_store: bool,
    claims: ClaimsFile,
    turns: Turns,
}

/// The options of a [`Draft`].
#[derive(Debug)]
#[must_use]
pub struct DraftBuilder {
    base: Arc<dyn Backend>,
    store: Arc<dyn Backend>,
    journal: Option<Arc<dyn Backend>>,
    access: Access,
}

async fn has_real_files(backend: &Arc<dyn Backend>, dir: &VirtualPath) -> Result<bool> {
    let tree = Tree::unfiltered(backend, &CallContext::new());
    let probe = dir.join(".agentfs-probe")?;
    Ok(tree.capabilities().has_real_files_at(dir) && tree.describe_node(&probe).await?.is_some())
}

impl DraftBuilder {
    /// Sets the rules for its diff and its apply.
    pub fn access(self, access: Access) -> Self {
        Self { access, ..self }
    }

    /// Names the journal of a [`History`](crate::History) over the draft, which is erased when the
    /// draft is applied or discarded.
    pub fn journal(self, journal: impl Backend + 'static) -> Self {
        Self { journal: Some(Arc::new(journal)), ..self }
    }

    /// Opens the draft that the store holds. A new one copies nothing, and stores nothing yet.
    pub async fn open(self) -> Result<Draft> {
        let base = self.base.capabilities();
        let store = self.store.capabilities();
        let has_real_store = has_real_files(&self.store, &VirtualPath::root()).await?;
        let mut mounts = base.mounts().to_vec();
        let mut drafted = Vec::new();
        let mut real = Vec::new();
        for mount in &mut mounts {
            // A base that is read-only as a whole can be written through a draft.
            mount.is_read_only &= base.has(Capability::Write);
            if matters(mount, &base) && !mount.is_read_only {
                drafted.push(mount.path.clone());
                if has_real_files(&self.base, &mount.path).await? {
                    real.push(mount.path.clone());
                }
            }
        }
        let has = |capability: &&Capability| match **capability {
            Capability::Write | Capability::Delete => store.has(**capability),
            Capability::EmptyDirectories => has_real_store && !real.is_empty(),
            // A file's copy in the layer is a new one.
            Capability::CreatedTime => false,
            other => base.has(other) && store.has(other),
        };
        let held = Capability::ALL.iter().filter(has).copied();
        let capabilities = held.fold(Capabilities::none(), Capabilities::with).with_mounts(mounts);
        let claims = ClaimsFile::default();
        let turns = Turns::default();
        let parts =
            Parts { options: self, capabilities, drafted, real, has_real_store, claims, turns };
        let draft = Draft(Arc::new(parts));
        match Box::pin(draft.mend()).await {
            // Its calls will tell of an outage.
            Err(error) if error.is_retryable() => agentfs_kit::log_failure(&error),
            mended => mended?,
        }
        Ok(draft)
    }
}

impl Draft {
    /// Starts with the backend that is not to change, and another for this draft alone.
    pub fn builder(base: impl Backend + 'static, store: impl Backend + 'static) -> DraftBuilder {
        let base = Arc::new(base);
        let store = Arc::new(store);
        DraftBuilder { base, store, journal: None, access: Access::default() }
    }

    fn base(&self) -> &Arc<dyn Backend> {
        &self.0.options.base
    }

    fn is_in(&self, mounts: &[VirtualPath], path: &VirtualPath) -> bool {
        self.0.capabilities.mount_of(path).is_some_and(|mount| mounts.contains(&mount.path))
    }

    fn is_drafted(&self, path: &VirtualPath) -> bool {
        self.is_in(&self.0.drafted, path)
    }

    /// Whether anything at or beneath `path` is drafted.
    fn holds_drafted(&self, path: &VirtualPath) -> bool {
        self.is_drafted(path) || self.0.drafted.iter().any(|mount| mount.starts_with(path))
    }

    /// The base's settings for `path`. They hold for its copy in the layer too.
    fn settings_at(&self, path: &VirtualPath) -> Settings {
        Settings::of_mount(&self.0.capabilities, path)
    }

    fn encoding_at(&self, path: &VirtualPath) -> Option<&'static str> {
        agentfs_kit::legacy_encoding(self.0.capabilities.mount_of(path)?)
    }

    /// Whether the store would work a change to `path` out just as the base would.
    fn is_set_like_store(&self, path: &VirtualPath) -> bool {
        let settings = |capabilities: &Capabilities| {
            capabilities
                .mount_of(path)
                .map(|it| (it.max_file_bytes, agentfs_kit::legacy_encoding(it)))
        };
        settings(&self.0.capabilities) == settings(&self.0.options.store.capabilities())
    }

    /// Whether searches skip what a `.gitignore` names, in the mount that holds `path`.
    fn ignores_files_at(&self, path: &VirtualPath) -> bool {
        self.has_real_base(path)
            && self.0.capabilities.mount_of(path).is_some_and(|it| it.ignores_files)
    }

    fn has_real_base(&self, path: &VirtualPath) -> bool {
        self.is_in(&self.0.real, path)
    }

    /// Whether the draft has real files there. Elsewhere it behaves as a store does.
    fn is_real(&self, path: &VirtualPath) -> bool {
        self.0.has_real_store && self.has_real_base(path)
    }
}
