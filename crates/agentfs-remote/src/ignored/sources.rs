//! Fetching the files that decide what git ignores. One that cannot be read hides nothing, which is
//! the safe way to be wrong.

use std::{collections::HashMap, fmt, sync::Arc};

use agentfs_core::{Bytes, Entry, Filter, Result, Version, VirtualPath};
use agentfs_kit::{
    Get, Storage,
    ignores::{GitIndex, Ignores, MAX_INDEX_BYTES, MAX_RULES_BYTES, Rules, Tracker},
    unblock,
};
use quick_cache::sync::Cache;

use crate::storage::RemoteStorage;

/// The files that earlier searches fetched, by path and version.
pub(crate) struct SourceCache {
    rules: Cache<(VirtualPath, Version), Bytes>,
    indexes: Cache<(VirtualPath, Version), Arc<GitIndex>>,
}

impl Default for SourceCache {
    fn default() -> Self {
        Self { rules: Cache::new(512), indexes: Cache::new(8) }
    }
}

/// What `survey.sh` found for one directory: its `.git`, `.git/index`, `.git/info/exclude` and
/// `.gitignore`.
#[derive(Debug, Default)]
pub(super) struct GitFiles {
    git: Option<Entry>,
    index: Option<Entry>,
    exclude: Option<Entry>,
    gitignore: Option<Entry>,
}

/// Groups the files by the directory that they govern. A file of rules that `filter` hides is left
/// out, or its content would show in what a search finds.
pub(super) fn by_directory(entries: Vec<Entry>, filter: &Filter) -> HashMap<VirtualPath, GitFiles> {
    let mut dirs = HashMap::<_, GitFiles>::new();
    for entry in entries {
        let is_readable =
            !entry.is_dir && entry.size <= MAX_RULES_BYTES && filter.admits(&entry.path);
        let Some(parent) = entry.path.parent() else { continue };
        match entry.path.name() {
            ".git" => dirs.entry(parent).or_default().git = Some(entry),
            ".gitignore" if is_readable => dirs.entry(parent).or_default().gitignore = Some(entry),
            "index" => {
                let Some(dir) = parent.parent() else { continue };
                dirs.entry(dir).or_default().index = Some(entry);
            }
            "exclude" if is_readable => {
                let Some(dir) = parent.parent().and_then(|git| git.parent()) else { continue };
                dirs.entry(dir).or_default().exclude = Some(entry);
            }
            _ => {}
        }
    }
    dirs
}

struct Repository {
    top: VirtualPath,
    index: Arc<GitIndex>,
}

impl Tracker for Repository {
    fn tracks(&self, path: &VirtualPath, is_dir: bool) -> bool {
        path.relative_to(&self.top)
            .is_some_and(|relative| self.index.tracks(VirtualPath::unescape(relative), is_dir))
    }
}

/// The rules and repositories that one search has fetched, by directory.
#[derive(Default)]
pub(super) struct Sources {
    rules: HashMap<VirtualPath, Vec<u8>>,
    repositories: HashMap<VirtualPath, Arc<Repository>>,
}

impl Sources {
    pub(super) fn repositories(&self) -> impl Iterator<Item = &VirtualPath> {
        self.repositories.keys()
    }

    /// The rules that hold in `dir`, given those from above it. A repository inherits none.
    pub(super) fn enter(&self, inherited: Ignores, dir: &VirtualPath) -> Ignores {
        let own = self.repositories.get(dir).map(|it| Ignores::new(Some(it.clone())));
        let mut ignores = own.unwrap_or(inherited);
        if let Some(text) = self.rules.get(dir) {
            ignores.add(dir, Arc::new(Rules::compile(text, ignores.is_in_repository())));
        }
        ignores
    }

    pub(super) async fn fetch(
        &mut self,
        storage: &RemoteStorage,
        cache: &SourceCache,
        dirs: Vec<(VirtualPath, GitFiles)>,
    ) -> Result<()> {
        let wanted =
            dirs.iter().flat_map(|(_, it)| [&it.exclude, &it.gitignore, &it.git]).flatten();
        let texts = cache.texts(storage, wanted.filter(|it| !it.is_dir).collect()).await?;
        let text = |file: &Option<Entry>| file.as_ref().and_then(|it| texts.get(&it.path));
        for (dir, found) in &dirs {
            let parts: Vec<_> =
                [&found.exclude, &found.gitignore].into_iter().filter_map(text).collect();
            if !parts.is_empty() {
                let parts: Vec<_> = parts.into_iter().map(|part| &part[..]).collect();
                self.rules.insert(dir.clone(), parts.join(&b'\n'));
            }
            if found.git.is_some() {
                let index = match text(&found.git) {
                    Some(pointer) => index_pointed_at(storage, dir, pointer).await?,
                    None => found.index.clone(),
                };
                let index = cache.index(storage, index).await?;
                self.repositories
                    .insert(dir.clone(), Arc::new(Repository { top: dir.clone(), index }));
            }
        }
        Ok(())
    }
}

/// The index of a submodule or a worktree, whose `.git` is a file, if it is inside the root.
async fn index_pointed_at(
    storage: &RemoteStorage,
    dir: &VirtualPath,
    pointer: &[u8],
) -> Result<Option<Entry>> {
    let resolve = || {
        let target = std::str::from_utf8(pointer).ok()?.strip_prefix("gitdir:")?.trim();
        let (from, way) = if target.starts_with('/') {
            let root = storage.runner.root.trim_end_matches('/');
            (VirtualPath::root(), target.strip_prefix(root)?.strip_prefix('/')?)
        } else {
            (dir.clone(), target)
        };
        way.split('/').chain(["index"]).try_fold(from, |path, step| match step {
            "" | "." => Some(path),
            ".." => path.parent(),
            name => path.join(&VirtualPath::escape_os(name)).ok(),
        })
    };
    match resolve() {
        Some(path) => Ok(storage.head(&path).await.ok().flatten()),
        None => Ok(None),
    }
}

fn key(file: &Entry) -> Option<(VirtualPath, Version)> {
    Some((file.path.clone(), file.version.clone()?))
}

impl SourceCache {
    async fn texts(
        &self,
        storage: &RemoteStorage,
        files: Vec<&Entry>,
    ) -> Result<HashMap<VirtualPath, Bytes>> {
        let mut texts = HashMap::new();
        let mut gets = Vec::new();
        for file in files {
            if let Some(text) = key(file).and_then(|key| self.rules.get(&key)) {
                texts.insert(file.path.clone(), text);
            } else {
                gets.push(Get::new(file.path.clone(), MAX_RULES_BYTES));
            }
        }
        for gets in gets.chunks(storage.features().batch_files) {
            for file in storage.get_many(gets).await?.into_iter().flatten().flatten() {
                if let Some(key) = key(&file.entry) {
                    self.rules.insert(key, file.bytes.clone());
                }
                texts.insert(file.entry.path, file.bytes);
            }
        }
        Ok(texts)
    }

    async fn index(&self, storage: &RemoteStorage, file: Option<Entry>) -> Result<Arc<GitIndex>> {
        let Some(file) = file else { return Ok(Arc::default()) };
        if let Some(index) = key(&file).and_then(|key| self.indexes.get(&key)) {
            return Ok(index);
        }
        let get = async |path| -> Result<_> {
            let answers = storage.get_many(&[Get::new(path, MAX_INDEX_BYTES)]).await?;
            Ok(answers.into_iter().flatten().flatten().next())
        };
        let git_dir = file.path.parent().unwrap_or_else(VirtualPath::root);
        let Some(file) = get(file.path).await? else { return Ok(Arc::default()) };
        let key = key(&file.entry);
        let own = unblock(move || Ok(GitIndex::parse(&file.bytes).unwrap_or_default())).await?;
        let shared = match own.shared_name() {
            Some(name) => get(git_dir.join(name)?).await?.map(|it| it.bytes.into()),
            None => None,
        };
        let index = unblock(move || Ok(Arc::new(own.with_shared(|_| shared)))).await?;
        if let Some(key) = key {
            self.indexes.insert(key, index.clone());
        }
        Ok(index)
    }
}

agentfs_kit::debug_only!(SourceCache {});

impl fmt::Debug for Sources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sources").field("rules", &self.rules.keys()).finish_non_exhaustive()
    }
}
