//! Modes, links and empty directories in any store (rule P7).

use std::{collections::BTreeMap, io, path::Path};

use agentfs_changes::implied_mode;
use agentfs_core::{
    Action, CallContext, Capability, DeleteOptions, Entry, Error, ErrorKind, Filter, LsOptions,
    Node, NodeKind, Nodes, Outcome, Precondition, Result, SkipCause, Upload, VirtualPath,
    async_trait,
};

use super::{
    StorageBackend,
    records::{ByOwner, RECORDS, Record, is_record, link_content, link_target, owner, record_of},
    walk::{Purpose, Walk},
};
use crate::{Scope, visible};

#[async_trait]
impl Nodes for StorageBackend {
    async fn perform(
        &self,
        path: &VirtualPath,
        action: Action,
        context: CallContext,
    ) -> Result<Option<Outcome>> {
        let filter = &context.filter;
        let outcome = match action {
            Action::Describe => Outcome::Node(self.describe(path, filter).await?),
            Action::List => self.list_nodes(path, filter).await?,
            Action::ListAll(limit) => self.list_all_nodes(path, limit, filter).await?,
            Action::ReadLink => {
                filter.check(path)?;
                let file = self.fetch_small(vec![path.clone()]).await?.pop();
                let target = link_target(&file.ok_or_else(|| Error::not_found(path))?.bytes);
                Outcome::Target(
                    target.ok_or_else(|| system_error(path, io::ErrorKind::InvalidInput))?,
                )
            }
            Action::MakeDir(mode) => Outcome::Node(self.make_dir(path, mode, filter).await?),
            Action::MakeLink(target) => Outcome::Node(self.make_link(path, &target, filter).await?),
            Action::Change(change) if let Some(mode) = change.mode => {
                Outcome::Node(self.set_mode(path, mode, filter).await?)
            }
            Action::Remove => {
                // With a version, it cannot take a directory that has come in the file's place.
                let version = visible(filter, path, self.find(path).await?)?.version;
                let version = version.ok_or_else(|| Error::is_a_directory(path))?;
                let options = DeleteOptions::new().precondition(Precondition::Matches(version));
                self.delete_path(path, &options.context(context)).await.map(|_| Outcome::Done)?
            }
            Action::RemoveDir => self.remove_dir(path, filter).await.map(|()| Outcome::Done)?,
            _ => return Ok(None),
        };
        Ok(Some(outcome))
    }
}

/// A mount gives a program the system's number for it.
fn system_error(path: &VirtualPath, kind: io::ErrorKind) -> Error {
    Error::new(ErrorKind::InvalidInput, kind.to_string())
        .at(path)
        .with_source(io::Error::from(kind))
}

fn children(dir: &VirtualPath, nodes: BTreeMap<VirtualPath, Node>, unnameable: usize) -> Outcome {
    let named = |(path, node): (VirtualPath, Node)| {
        Some((path.relative_to(dir).filter(|name| !name.is_empty())?.to_owned(), Some(node)))
    };
    Outcome::Children { children: nodes.into_iter().filter_map(named).collect(), unnameable }
}

impl StorageBackend {
    /// Gives `entries` what the records at `paths` say of them.
    async fn nodes_of(
        &self,
        entries: &[Entry],
        paths: Vec<VirtualPath>,
    ) -> Result<BTreeMap<VirtualPath, Node>> {
        self.with_records(entries, self.fetch_records(paths).await?).await
    }

    async fn with_records(
        &self,
        entries: &[Entry],
        records: impl IntoIterator<Item = ((VirtualPath, bool), Record)>,
    ) -> Result<BTreeMap<VirtualPath, Node>> {
        let mut nodes = BTreeMap::from_iter(entries.iter().map(|it| (it.path.clone(), it.into())));
        let mut links = Vec::new();
        for ((path, is_dir), record) in records {
            let is_its = |node: &&mut Node| (node.kind == NodeKind::Dir) == is_dir;
            match (nodes.get_mut(&path).filter(is_its), record) {
                (Some(node), Record::Mode(mode)) => (node.mode, node.is_implied) = (mode, false),
                (Some(_), Record::Link) => links.push(path),
                (None, _) => {}
            }
        }
        for file in self.fetch_small(links).await? {
            if let Some(target) = link_target(&file.bytes) {
                nodes.insert(file.entry.path.clone(), link_node(&file.entry, &target));
            }
        }
        Ok(nodes)
    }

    async fn describe(&self, path: &VirtualPath, filter: &Filter) -> Result<Node> {
        let paths = [false, true].into_iter().filter_map(|is_dir| record_of(path, is_dir).ok());
        let (found, records) =
            futures::try_join!(self.find(path), self.fetch_records(paths.collect()))?;
        let entry = visible(filter, path, found)?;
        let mut nodes = self.with_records(&[entry], records).await?;
        nodes.remove(path).ok_or_else(|| Error::not_found(path))
    }

    async fn list_nodes(&self, dir: &VirtualPath, filter: &Filter) -> Result<Outcome> {
        let options = LsOptions::new().context(CallContext::new().filter(filter.clone()));
        let (listing, has_records) =
            futures::try_join!(self.list_children(dir, &options), self.may_have_records())?;
        let mut paths = Vec::new();
        if has_records {
            let dirs = listing.entries.iter().filter(|entry| entry.is_dir);
            paths.extend(dirs.filter_map(|entry| record_of(&entry.path, true).ok()));
            if let Ok(records) = dir.join(RECORDS) {
                let (files, _) =
                    self.raw().files_beneath(&records, usize::MAX, &Filter::default()).await?;
                paths.extend(files.into_iter().map(|file| file.path));
            }
        }
        Ok(children(dir, self.nodes_of(&listing.entries, paths).await?, listing.skipped.len()))
    }

    async fn list_all_nodes(
        &self,
        dir: &VirtualPath,
        limit: usize,
        filter: &Filter,
    ) -> Result<Outcome> {
        let filter = Filter::default().and(ByOwner(filter.clone()));
        let (mut entries, unnameable) = self.raw().files_beneath(dir, limit, &filter).await?;
        let records =
            Vec::from_iter(entries.extract_if(.., |it| is_record(&it.path)).map(|it| it.path));
        let dirs = records.iter().map(owner).filter(|(_, is_dir)| *is_dir);
        entries.extend(dirs.map(|(path, _)| Entry::dir(path)));
        Ok(children(dir, self.nodes_of(&entries, records).await?, unnameable))
    }

    /// Gives also how many keys there are that no path can spell.
    async fn files_beneath(
        &self,
        dir: &VirtualPath,
        limit: usize,
        filter: &Filter,
    ) -> Result<(Vec<Entry>, usize)> {
        let scope = Scope::new(dir, None, filter)?;
        let mut walk =
            Walk::new(self, &scope, Purpose::Glob { limit: Some(limit), is_search: false });
        let (mut files, mut counted, mut unnameable) = (Vec::new(), 0, 0);
        while counted <= limit
            && let Some(page) = walk.next_page().await?
        {
            counted += page.entries.iter().filter(|file| !is_record(&file.path)).count();
            files.extend(page.entries);
            unnameable += page.skipped.iter().filter(|it| it.cause != SkipCause::Link).count();
        }
        Ok((files, unnameable))
    }

    async fn make_dir(&self, dir: &VirtualPath, mode: u32, filter: &Filter) -> Result<Node> {
        self.check_write(dir, 0, &Filter::default())?;
        if !filter.enters(dir) {
            return Err(Error::filtered(dir));
        }
        if self.find(dir).await?.is_some() {
            return Err(Precondition::Absent.failure(dir));
        }
        self.set_record(dir, true, Some(Record::Mode(mode))).await?;
        let mut node = Node::from(&Entry::dir(dir.clone()));
        (node.mode, node.is_implied) = (mode & 0o1777, false);
        Ok(node)
    }

    async fn make_link(&self, path: &VirtualPath, target: &Path, filter: &Filter) -> Result<Node> {
        let content = link_content(target);
        self.check_write(path, 0, filter)?;
        if self.find(path).await?.is_some() {
            return Err(Precondition::Absent.failure(path));
        }
        // The record comes first, since by itself it means nothing.
        self.set_record(path, false, Some(Record::Link)).await?;
        let file = Upload::new(path.clone(), content).precondition(Precondition::Absent);
        let written = match self.store(file).await {
            // Another writer's link may be there now, and the record its own.
            Err(error) if !error.is_conflict() => {
                self.drop_record(path).await;
                return Err(error);
            }
            written => written?,
        };
        Ok(link_node(&Entry::file(path.clone(), written.size, written.version), target))
    }

    async fn set_mode(&self, path: &VirtualPath, mode: u32, filter: &Filter) -> Result<Node> {
        self.require(Capability::Write, path)?;
        let mut node = self.describe(path, filter).await?;
        let is_default = node.kind == NodeKind::File && mode & 0o1777 == 0o644 && {
            // One that is too large to fetch here is taken for no script.
            let file = self.fetch_if_small(path).await.ok().flatten();
            file.is_none_or(|file| implied_mode(&file.bytes) == 0o644)
        };
        if node.kind == NodeKind::Link || is_default && node.is_implied {
            return Ok(node);
        }
        let record = (!is_default).then_some(Record::Mode(mode));
        self.set_record(path, node.kind == NodeKind::Dir, record).await?;
        (node.mode, node.is_implied) = (mode & 0o1777, is_default);
        Ok(node)
    }

    /// It deletes only records, so a file that arrives meanwhile stays, with its directory.
    async fn remove_dir(&self, dir: &VirtualPath, filter: &Filter) -> Result<()> {
        self.require(Capability::Delete, dir)?;
        if !filter.enters(dir) {
            return Err(Error::filtered(dir));
        }
        let (files, unnameable) = self.raw().files_beneath(dir, 0, &Filter::default()).await?;
        if files.is_empty() && unnameable == 0 {
            return self.list_children(dir, &LsOptions::new()).await.map(drop);
        }
        // A kill may have left the record of a file that has gone, which holds nothing up.
        let is_leftover = |file: &Entry| match is_record(&file.path).then(|| owner(&file.path)) {
            Some((owner, is_dir)) => !is_dir || owner == *dir,
            None => false,
        };
        if dir.is_root() || unnameable > 0 || !files.iter().all(is_leftover) {
            return Err(system_error(dir, io::ErrorKind::DirectoryNotEmpty));
        }
        self.send(dir, || self.storage.delete_many(&files)).await.map(drop)
    }
}

fn link_node(file: &Entry, target: &Path) -> Node {
    let mut node = Node::from(file);
    (node.kind, node.mode, node.is_implied) = (NodeKind::Link, 0o777, false);
    node.size = target.as_os_str().len() as u64;
    node
}
