//! Reading many paths. In a store, one listing tells which are there, and one call fetches a batch.

use std::collections::BTreeMap;

use agentfs_core::{DownloadOptions, GlobOptions, Result, VirtualPath};

use super::{Content, Seen, Tree, if_there};
use crate::{concurrently, turns::common_top};

const BATCH_FILES: usize = 256;
const BATCH_BYTES: u64 = 8 << 20;
/// For fewer paths, a listing is not worth its request.
const MANY: usize = 16;

/// The size of every file in the directory that holds some paths.
pub(crate) struct Sizes(BTreeMap<VirtualPath, u64>);

impl Sizes {
    /// Whether there is a file at `path`, or beneath it.
    pub(crate) fn reaches(&self, path: &VirtualPath) -> bool {
        let prefix = path.dir_prefix();
        let from = (std::ops::Bound::Included(&prefix[..]), std::ops::Bound::Unbounded);
        let first = self.0.range::<str, _>(from).next();
        self.0.contains_key(path)
            || first.is_some_and(|(file, _)| file.as_str().starts_with(&prefix))
    }
}

type Read = (Seen, Option<Content>);

/// Reads some paths in order, in batches that bound its memory.
pub(crate) struct Batches<'a> {
    tree: &'a Tree,
    rest: &'a [VirtualPath],
    sizes: Option<Sizes>,
}

impl Tree {
    /// Gives `None` for real files, and where a listing would cost more than it saves.
    pub(crate) async fn sizes_around(&self, paths: &[VirtualPath]) -> Result<Option<Sizes>> {
        if paths.len() < MANY {
            return Ok(None);
        }
        let top = common_top(paths);
        let capabilities = self.backend.capabilities();
        let mut mounts = capabilities.mounts().iter().filter(|it| it.path.starts_with(&top));
        let is_in_one_store = capabilities
            .mount_of(&top)
            .is_some_and(|own| own.host_dir.is_none() && mounts.all(|mount| mount == own));
        if !is_in_one_store || paths.contains(&top) {
            return Ok(None);
        }
        let some = GlobOptions::all().limit(paths.len() * MANY).context(self.context.clone());
        let found = if_there(self.backend.glob(&top, some).await)?.unwrap_or_default();
        if found.gaps.is_partial() {
            return Ok(None);
        }
        Ok(Some(Sizes(found.files.into_iter().map(|file| (file.path, file.size)).collect())))
    }

    /// A store's directory may be read as nothing at all.
    pub(crate) async fn batches<'a>(&'a self, paths: &'a [VirtualPath]) -> Result<Batches<'a>> {
        Ok(Batches { tree: self, rest: paths, sizes: self.sizes_around(paths).await? })
    }
}

impl<'a> Batches<'a> {
    pub(crate) async fn next(&mut self) -> Option<Vec<(&'a VirtualPath, Result<Read>)>> {
        let most = &self.rest[..self.rest.len().min(BATCH_FILES)];
        let found = match &self.sizes {
            Some(sizes) => self.read_listed(most, sizes).await,
            None => self.read_each(most).await,
        };
        self.rest = &self.rest[found.len()..];
        if found.is_empty() {
            return None;
        }
        Some(most.iter().zip(found).collect())
    }

    async fn read_each(&self, paths: &[VirtualPath]) -> Vec<Result<Read>> {
        let mut found = Vec::new();
        let mut bytes = 0;
        for few in paths.chunks(4) {
            let read = async |path| Ok(self.tree.read(path).await);
            let few = concurrently(few.iter().map(read).collect()).await.unwrap_or_default();
            bytes +=
                few.iter().flatten().filter_map(|it| Some(it.0.node.as_ref()?.size)).sum::<u64>();
            found.extend(few);
            if bytes >= BATCH_BYTES {
                break;
            }
        }
        found
    }

    async fn read_listed(&self, paths: &[VirtualPath], sizes: &Sizes) -> Vec<Result<Read>> {
        let mut bytes = 0;
        let mut count = 0;
        while count < paths.len() && bytes < BATCH_BYTES {
            bytes += sizes.0.get(&paths[count]).unwrap_or(&0);
            count += 1;
        }
        let paths = &paths[..count];
        let there: Vec<_> = paths.iter().filter(|it| sizes.0.contains_key(*it)).cloned().collect();
        let options = DownloadOptions::new().context(self.tree.context.clone());
        let mut files = self.tree.backend.download(&there, options).await.into_iter();
        let mut found = Vec::new();
        for path in paths {
            let file = if sizes.0.contains_key(path) { files.next() } else { None };
            found.push(match file {
                Some(file) => self.tree.as_read(path, file).await,
                None => Ok((Seen::NOTHING, None)),
            });
        }
        found
    }
}
