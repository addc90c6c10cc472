use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use agentfs_core::{Backend, Mount, VirtualPath};

use crate::{Allowances, Safeguards, Secrets, area::Area, guard::Guard, ledger::Ledger};

/// The options of [`Safeguards`].
#[derive(Debug)]
#[must_use]
pub struct SafeguardsBuilder {
    backend: Arc<dyn Backend>,
    everywhere: Allowances,
    by_mount: BTreeMap<VirtualPath, Allowances>,
    unlisted: Vec<Mount>,
    git_dirs: Vec<VirtualPath>,
    ledger: Ledger,
}

fn needs_guard(mount: &Mount) -> bool {
    mount.host_dir.is_some() && !mount.is_scratch && mount.extensions.get::<Secrets>().is_none()
}

impl Safeguards {
    /// Starts with a backend. Each of its mounts that is a lasting directory of the host is guarded.
    pub fn builder(backend: impl Backend + 'static) -> SafeguardsBuilder {
        SafeguardsBuilder {
            backend: Arc::new(backend),
            everywhere: Allowances::default(),
            by_mount: BTreeMap::new(),
            unlisted: Vec::new(),
            git_dirs: Vec::new(),
            ledger: Ledger::InMemory,
        }
    }

    /// `backend` under the default safeguards, or as it is if it has no directory that lacks some.
    pub fn by_default(backend: Arc<dyn Backend>) -> Arc<dyn Backend> {
        Self::builder(backend).build_if_needed()
    }
}

impl SafeguardsBuilder {
    /// Lifts safeguards in every mount.
    pub fn allow(self, everywhere: Allowances) -> Self {
        Self { everywhere, ..self }
    }

    /// Lifts safeguards in the mounts at and beneath `top`, as far as the next that is named.
    pub fn allow_at(mut self, top: VirtualPath, allowances: Allowances) -> Self {
        self.by_mount.insert(top, allowances);
        self
    }

    /// Guards a host directory that the backend shows at `path` without listing it as a mount.
    pub fn also_guard(mut self, path: VirtualPath, host_dir: impl Into<PathBuf>) -> Self {
        self.unlisted.push(Mount::new(path).host_dir(host_dir));
        self
    }

    /// Says that a mount is a repository's own directory, though its name may not be `.git`.
    pub fn git_dir(mut self, mount: VirtualPath) -> Self {
        self.git_dirs.push(mount);
        self
    }

    /// Notes in this directory which files the agent has made, as hashes, so that they are no
    /// secrets to it in a later run either. The default is to remember until the process ends.
    pub fn remember_in(self, dir: impl Into<PathBuf>) -> Self {
        Self { ledger: Ledger::In(dir.into()), ..self }
    }

    /// The guarded backend, or the backend itself if it has no directory to guard.
    pub fn build_if_needed(self) -> Arc<dyn Backend> {
        if self.backend.capabilities().mounts().iter().any(needs_guard) {
            Arc::new(self.build())
        } else {
            self.backend
        }
    }

    /// The guarded backend.
    pub fn build(self) -> Safeguards {
        let capabilities = self.backend.capabilities();
        let area = |mount: &Mount| {
            let own = self.by_mount.iter().rfind(|(top, _)| mount.path.starts_with(top));
            let allowances = own.map_or(self.everywhere, |(_, own)| own.or(self.everywhere));
            let dir = mount.host_dir.clone().filter(|_| needs_guard(mount))?;
            let is_git_dir = dir.ends_with(".git") || self.git_dirs.contains(&mount.path);
            Some(Area { top: mount.path.clone(), dir, allowances, is_git_dir })
        };
        let all = capabilities.mounts().iter().chain(&self.unlisted);
        let mut mounts = Vec::from_iter(all.map(|mount| (mount.path.clone(), area(mount))));
        mounts.sort_by(|a, b| a.0.cmp(&b.0));
        Safeguards(Arc::new(Guard::new(self.backend, mounts, self.ledger)))
    }
}
