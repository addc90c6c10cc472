//! Reading many paths. In a store, one listing tells what is there, and one call fetches a batch.

use agentfs_changes::{Content, Scan, Seen, State, implied_mode};
use agentfs_core::{DownloadOptions, ErrorKind, NodeKind, Result, VirtualPath};

use crate::{concurrently, tree::Tree, turns::common_top};

const BATCH_FILES: usize = 256;
const BATCH_BYTES: u64 = 8 << 20;
/// For fewer paths, a listing is not worth its request.
const MANY: usize = 16;

type Read = (Seen, Option<Content>);

/// Reads some paths in order, in batches that bound its memory.
pub(crate) struct Batches<'a> {
    tree: &'a Tree,
    rest: &'a [VirtualPath],
    listed: Option<Scan>,
    skips_modes: bool,
    vacant: &'a [VirtualPath],
}

/// All that is in the directory that holds some paths. It gives `None` for real files, and where a
/// listing would cost more than it saves.
pub(crate) async fn scan_around(tree: &Tree, paths: &[VirtualPath]) -> Result<Option<Scan>> {
    if paths.len() < MANY {
        return Ok(None);
    }
    let top = common_top(paths);
    let capabilities = tree.capabilities();
    let mut mounts = capabilities.mounts().iter().filter(|it| it.path.starts_with(&top));
    let is_in_one_store = capabilities
        .mount_of(&top)
        .is_some_and(|own| own.host_dir.is_none() && mounts.all(|mount| mount == own));
    if !is_in_one_store {
        return Ok(None);
    }
    match tree.scan_mount(&top, |_| true, paths.len() * MANY).await {
        Err(error) if error.kind() == ErrorKind::TooLarge => Ok(None),
        scan => Ok(Some(scan?).filter(|scan| scan.gaps.is_empty())),
    }
}

impl<'a> Batches<'a> {
    /// With `skips_modes`, a stored file may be read without its mode, and a directory as nothing.
    /// Real files that are known to be `vacant`, in order, are taken for nothing without a look.
    pub(crate) async fn new(
        tree: &'a Tree,
        paths: &'a [VirtualPath],
        vacant: &'a [VirtualPath],
        skips_modes: bool,
    ) -> Result<Self> {
        let listed = scan_around(tree, paths).await?;
        Ok(Self { tree, rest: paths, listed, skips_modes, vacant })
    }

    pub(crate) async fn next(&mut self) -> Option<Vec<(&'a VirtualPath, Result<Read>)>> {
        let most = &self.rest[..self.rest.len().min(BATCH_FILES)];
        let found = match &self.listed {
            Some(listed) => self.read_listed(most, listed).await,
            None => self.read_each(most).await,
        };
        self.rest = &self.rest[found.len()..];
        if found.is_empty() {
            return None;
        }
        Some(most.iter().zip(found).collect())
    }

    async fn read_one(&self, path: &VirtualPath) -> Result<Read> {
        if self.vacant.binary_search(path).is_ok() {
            return Ok((Seen::NOTHING, None));
        }
        if self.tree.capabilities().has_real_files_at(path) {
            return self.tree.read_real(path).await;
        }
        if self.skips_modes {
            match self.tree.read_whole_file(path).await {
                Err(is_link) if is_link.kind() == ErrorKind::Unsupported => {}
                read => return read,
            }
        }
        self.tree.read(path).await
    }

    async fn read_each(&self, paths: &[VirtualPath]) -> Vec<Result<Read>> {
        let mut found = Vec::new();
        let mut bytes = 0;
        for few in paths.chunks(4) {
            let read = async |path| Ok(self.read_one(path).await);
            let few = concurrently(few.iter().map(read).collect()).await.unwrap_or_default();
            bytes += few.iter().flatten().map(|(seen, _)| seen.size()).sum::<u64>();
            found.extend(few);
            if bytes >= BATCH_BYTES {
                break;
            }
        }
        found
    }

    async fn read_listed(&self, paths: &[VirtualPath], listed: &Scan) -> Vec<Result<Read>> {
        let file_at = |path| listed.nodes.get(path).filter(|node| node.kind == NodeKind::File);
        let mut bytes = 0;
        let mut count = 0;
        while count < paths.len() && bytes < BATCH_BYTES {
            bytes += file_at(&paths[count]).map_or(0, |node| node.size);
            count += 1;
        }
        let paths = &paths[..count];
        let there = Vec::from_iter(paths.iter().filter(|path| file_at(*path).is_some()).cloned());
        let options = DownloadOptions::new().context(self.tree.context.clone());
        let mut files = self.tree.backend.download(&there, options).await.into_iter();
        let mut found = Vec::new();
        for path in paths {
            let Some((node, file)) = file_at(path).and_then(|node| Some((node, files.next()?)))
            else {
                let seen = self.tree.glance(path, listed.nodes.get(path).cloned()).await;
                found.push(seen.map(|seen| (seen, None)));
                continue;
            };
            let mut read = self.tree.as_read(path, file).await;
            if let Ok((Seen { state: State::File { mode, .. }, .. }, content)) = &mut read {
                *mode = match content {
                    _ if listed.may_lack_links => None,
                    Some(Content::Bytes(bytes)) if node.is_implied => Some(implied_mode(bytes)),
                    _ => Some(node.mode),
                };
            }
            found.push(read);
        }
        found
    }
}
