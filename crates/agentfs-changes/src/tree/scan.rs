//! Finding all that is beneath a path, without reading any file.

use std::{collections::BTreeMap, ops::Bound};

use agentfs_core::{
    Action, Capabilities, Entry, Error, ErrorKind, GlobOptions, Node, NodeKind, Outcome, Result,
    Skipped, VirtualPath,
};

use super::{Tree, if_there, is_forbidden};

/// All that is at and beneath a path.
#[derive(Debug)]
pub struct Scan {
    /// The path.
    pub top: VirtualPath,
    /// A directory comes before what it holds.
    pub nodes: BTreeMap<VirtualPath, Node>,
    /// The directories that hold more than could be listed.
    pub gaps: Vec<Skipped>,
    /// Some of it came from a backend that shows only files, and may have links besides.
    pub may_lack_links: bool,
}

/// What a directory holds.
#[derive(Debug)]
pub struct Children {
    /// One with no node must be asked about by itself.
    pub named: Vec<(String, Option<Node>)>,
    /// How many more there are, which no path can spell.
    pub unnameable: usize,
}

impl Scan {
    /// A scan that has found nothing at `top`.
    pub fn empty(top: &VirtualPath) -> Self {
        Self { top: top.clone(), nodes: BTreeMap::new(), gaps: Vec::new(), may_lack_links: false }
    }

    /// A scan of one file, which the tools have found.
    pub fn of_file(file: &Entry) -> Self {
        Self { nodes: [(file.path.clone(), file.into())].into(), ..Self::empty(&file.path) }
    }

    /// Whether `dir` is a directory with nothing in it.
    pub fn is_empty_dir(&self, dir: &VirtualPath) -> bool {
        let prefix = dir.dir_prefix();
        let mut after =
            self.nodes.range::<str, _>((Bound::Excluded(&prefix[..]), Bound::Unbounded));
        self.nodes.get(dir).is_some_and(|node| node.kind == NodeKind::Dir)
            && after.next().is_none_or(|(path, _)| !path.starts_with(dir))
    }

    /// Whether something may be at `path` without having been seen.
    pub fn may_hide(&self, path: &VirtualPath) -> bool {
        self.gaps.iter().any(|gap| path.starts_with(&gap.path))
    }

    /// Adds an entry, and the directories between it and the top that are there only for it.
    fn add_with_parents(&mut self, path: VirtualPath, node: Node) {
        for dir in path.ancestors().take_while(|dir| dir.starts_with(&self.top)) {
            if self.nodes.contains_key(&dir) {
                break;
            }
            self.nodes.insert(dir.clone(), Node::from(&Entry::dir(dir)));
        }
        self.nodes.insert(path, node);
    }
}

impl Tree<'_> {
    /// Gives `None` where there are only files.
    pub async fn children(&self, dir: &VirtualPath) -> Result<Option<Children>> {
        self.list(dir, Action::List).await
    }

    async fn list(&self, dir: &VirtualPath, action: Action) -> Result<Option<Children>> {
        match self.perform(dir, action).await? {
            Some(Outcome::Children { children, unnameable }) => {
                Ok(Some(Children { named: children, unnameable }))
            }
            _ => Ok(None),
        }
    }

    /// All that is at and beneath `top`, in every mount. No link is followed.
    pub async fn scan(&self, top: &VirtualPath) -> Result<Scan> {
        let mut scan = self.scan_mount(top, |_| true, usize::MAX).await?;
        for mount in other_mounts(self.capabilities(), top) {
            let part = self.scan_mount(mount, |_| true, usize::MAX).await?;
            scan.gaps.extend(part.gaps);
            scan.may_lack_links |= part.may_lack_links;
            for (path, node) in part.nodes {
                scan.add_with_parents(path, node);
            }
        }
        Ok(scan)
    }

    /// The same in one mount, less the directories for which `enters` says no. It fails if there
    /// are more than `limit` entries.
    pub async fn scan_mount(
        &self,
        top: &VirtualPath,
        enters: impl Fn(&VirtualPath) -> bool,
        limit: usize,
    ) -> Result<Scan> {
        match self.describe(top).await? {
            Some(node) => self.scan_from(top, node, enters, limit).await,
            None => Ok(Scan::empty(top)),
        }
    }

    /// As [`scan_mount`](Self::scan_mount), for a `top` that is known to be `node`.
    pub async fn scan_from(
        &self,
        top: &VirtualPath,
        node: Node,
        enters: impl Fn(&VirtualPath) -> bool,
        limit: usize,
    ) -> Result<Scan> {
        let mut scan = Scan::empty(top);
        if node.kind != NodeKind::Dir {
            scan.nodes.insert(top.clone(), node);
            return Ok(scan);
        }
        let capabilities = self.capabilities();
        let others = other_mounts(capabilities, top);
        let is_wanted = |dir: &VirtualPath| !others.contains(&dir) && enters(dir);
        let mut pending = Vec::from_iter(is_wanted(top).then(|| (top.clone(), node)));
        while let Some((dir, node)) = pending.pop() {
            // A store gives all that is beneath a directory in one call.
            let is_flat = node.host_id.is_none() && !capabilities.has_real_files_at(&dir);
            scan.nodes.insert(dir.clone(), node);
            let (found, is_flat) = self.look_inside(&dir, is_flat, limit, &mut scan).await?;
            for (path, node) in found {
                if is_flat {
                    let own = (node.kind == NodeKind::Dir).then(|| path.clone());
                    let mut dirs = own.into_iter().chain(path.ancestors());
                    if dirs.all(|it| !it.starts_with(&dir) || is_wanted(&it)) {
                        scan.add_with_parents(path, node);
                    }
                } else if node.kind != NodeKind::Dir {
                    scan.nodes.insert(path, node);
                } else if is_wanted(&path) {
                    pending.push((path, node));
                }
            }
            if scan.nodes.len() > limit {
                let message = format!("holds over {limit} files");
                return Err(Error::new(ErrorKind::TooLarge, message).at(top));
            }
        }
        Ok(scan)
    }

    /// Gives the children of `dir`, or all that is beneath it, and says whether it is all.
    async fn look_inside(
        &self,
        dir: &VirtualPath,
        is_flat: bool,
        limit: usize,
        scan: &mut Scan,
    ) -> Result<(Vec<(VirtualPath, Node)>, bool)> {
        let action = if is_flat { Action::ListAll(limit) } else { Action::List };
        let children = match self.list(dir, action).await {
            Err(error) if is_forbidden(&error) => {
                scan.gaps.push(Skipped::because(dir, &error));
                return Ok((Vec::new(), false));
            }
            Err(error) => return if_there::<()>(Err(error)).map(|_| (Vec::new(), false)),
            Ok(Some(children)) => children,
            Ok(None) => return Ok((self.files_beneath(dir, limit, scan).await?, true)),
        };
        if children.unnameable > 0 {
            scan.gaps.push(Skipped::unnameable(dir));
        }
        let mut found = Vec::with_capacity(children.named.len());
        for (name, mut node) in children.named {
            let path = dir.join(&name)?;
            if node.is_none() {
                match self.describe(&path).await {
                    Err(error) if is_forbidden(&error) => {
                        scan.gaps.push(Skipped::because(&path, &error))
                    }
                    described => node = described?,
                }
            }
            found.extend(node.map(|node| (path, node)));
        }
        Ok((found, is_flat))
    }

    async fn files_beneath(
        &self,
        dir: &VirtualPath,
        limit: usize,
        scan: &mut Scan,
    ) -> Result<Vec<(VirtualPath, Node)>> {
        let mut all = GlobOptions::all().context(self.context.clone());
        // One more than the limit, to tell a full directory from one that is too full.
        all.limit = limit.checked_add(1);
        let found = if_there(self.backend.glob(dir, all).await)?.unwrap_or_default();
        if found.gaps.timed_out {
            scan.gaps.push(Skipped::new(dir.clone(), "took too long to list"));
        }
        scan.gaps.extend(found.gaps.skipped);
        scan.may_lack_links = true;
        Ok(found.files.iter().map(|file| (file.path.clone(), Node::from(file))).collect())
    }
}

fn other_mounts<'c>(capabilities: &'c Capabilities, top: &VirtualPath) -> Vec<&'c VirtualPath> {
    let all = capabilities.mounts().iter().map(|mount| &mount.path);
    all.filter(|mount| mount.starts_with(top) && *mount != top).collect()
}
