//! Working a whole patch out in memory.

use std::collections::{BTreeMap, HashMap};

use agentfs_changes::{Origin, Plan, Seen, State, Task, Tree};
use agentfs_core::{
    BackendExt, Bytes, DeleteOptions, Download, DownloadOptions, Error, ErrorKind, Node, NodeKind,
    Precondition, Result, VirtualPath,
};
use agentfs_kit::{CallContextExt, Settings, unblock};

use super::{Operation, hunks, parse::Hunk};
use crate::Tools;

/// Every file is held until the end, to be put back if a write fails (rule U1).
const MAX_BYTES: usize = 128 << 20;

pub(super) struct Edits<'a> {
    tools: &'a Tools,
    tree: Tree<'static>,
    files: BTreeMap<VirtualPath, File>,
    /// The name that the patch has for each file, by the file's path without links.
    names: HashMap<VirtualPath, VirtualPath>,
    bytes: usize,
}

/// A path that the patch names.
#[derive(Default)]
struct File {
    before: Option<Download>,
    after: Option<Bytes>,
    /// Where the file was before the patch moved it here.
    came_from: Option<VirtualPath>,
    /// The patch has taken away the file that was here, and put another in its place.
    is_replaced: bool,
}

fn updates_link(link: &VirtualPath, verb: &str) -> Error {
    let message =
        format!("is a link, which one patch cannot both {verb} and update. Use two patches");
    Error::new(ErrorKind::InvalidInput, message).at(link)
}

impl<'a> Edits<'a> {
    pub(super) fn new(tools: &'a Tools) -> Self {
        let tree = Tree::new(tools.backend.clone(), tools.context());
        Self { tools, tree, files: BTreeMap::new(), names: HashMap::new(), bytes: 0 }
    }

    /// Applies an operation to the files as the earlier ones left them, and says what it does.
    pub(super) async fn add(&mut self, operation: Operation) -> Result<String> {
        match operation {
            Operation::Add { path, text } => {
                let path = self.tools.new_file_path(&path).await?;
                self.vacant(&path).await?.after = Some(text.into());
                Ok(self.tools.unless_scratch(&path, format!("Added {path}.")))
            }
            Operation::Delete { path } => {
                let path = self.tools.path(&path)?;
                self.delete(&path).await?;
                Ok(format!("Deleted {path}."))
            }
            Operation::Update { path, move_to, hunks } => {
                let path = self.tools.path(&path)?;
                let updated = self.update(&path, hunks).await?;
                let Some(to) = move_to else {
                    return Ok(match updated {
                        Some(notes) => {
                            self.tools.unless_scratch(&path, format!("Updated {path}.{notes}"))
                        }
                        None => format!("Nothing changed in {path}."),
                    });
                };
                let to = self.tools.new_file_path(&to).await?;
                self.rename(&path, &to).await?;
                let notes = updated.unwrap_or_default();
                Ok(self
                    .tools
                    .unless_scratch(&to, format!("Updated {path}, and moved it to {to}.{notes}")))
            }
        }
    }

    /// Fails if the patch has named the same file by another path. Each path is planned apart, so
    /// what is done to the one would undo what is done to the other.
    async fn check_one_name(&mut self, path: &VirtualPath) -> Result<()> {
        if self.files.contains_key(path) {
            return Ok(());
        }
        let unasking = Tree::new(self.tools.backend.clone(), self.tools.context().never_ask(true));
        let real = unasking.resolve(path, true).await.unwrap_or_else(|_| path.clone());
        let Some(other) = self.names.insert(real, path.clone()) else { return Ok(()) };
        let message = format!(
            "is the same file as {other}, by way of a link. Use only one of the two in a patch"
        );
        Err(Error::new(ErrorKind::InvalidInput, message).at(path))
    }

    async fn delete(&mut self, path: &VirtualPath) -> Result<()> {
        let file = self.file(path).await?;
        file.came_from = None;
        let bytes = file.after.take().ok_or_else(|| Error::not_found(path))?;
        let is_updated =
            !file.is_replaced && file.before.as_ref().is_some_and(|it| it.bytes != bytes);
        if is_updated && self.is_link(path).await? {
            return Err(updates_link(path, "delete"));
        }
        Ok(())
    }

    /// The file as the patch has left it so far. It is downloaded when it is first named.
    async fn file(&mut self, path: &VirtualPath) -> Result<&mut File> {
        self.check_one_name(path).await?;
        if !self.files.contains_key(path) {
            let options = DownloadOptions::new().context(self.tools.context());
            let before = match self.tools.backend.download_one(path, options).await {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                file => Some(file?),
            };
            let after = before.as_ref().map(|file| file.bytes.clone());
            self.bytes += after.as_ref().map_or(0, Bytes::len);
            if self.bytes > MAX_BYTES {
                let message = "takes the patch's files past 128 MiB in all. Split the patch";
                return Err(Error::new(ErrorKind::TooLarge, message).at(path));
            }
            self.files.insert(path.clone(), File { before, after, ..File::default() });
        }
        Ok(self.files.entry(path.clone()).or_default())
    }

    /// A path where nothing may be. It is not read, since a new file needs no right to read.
    async fn vacant(&mut self, path: &VirtualPath) -> Result<&mut File> {
        self.check_one_name(path).await?;
        let is_taken = match self.files.get(path) {
            Some(file) => file.after.is_some(),
            // A link that leads nowhere is not found, and a write would go through it.
            None => self.tools.find(path).await?.is_some() || self.is_link(path).await?,
        };
        // Deleting a file and adding it again is a rewrite.
        if !is_taken && self.files.contains_key(path) {
            self.tools.check_fresh(path).await?;
        }
        if is_taken {
            let message = "already exists. Update it, or delete it earlier in the patch";
            return Err(Error::new(ErrorKind::AlreadyExists, message).at(path));
        }
        let file = self.files.entry(path.clone()).or_default();
        file.is_replaced = file.before.is_some();
        Ok(file)
    }

    /// Gives what the model should know of the change, or `None` if it changes nothing.
    async fn update(&mut self, path: &VirtualPath, hunks: Vec<Hunk>) -> Result<Option<String>> {
        let settings = Settings::of_mount(&self.tools.backend.capabilities(), path);
        let file = self.file(path).await?;
        let bytes = file.after.clone().ok_or_else(|| Error::not_found(path))?;
        if hunks.is_empty() {
            return Ok(None);
        }
        let path = path.clone();
        let patch = move || {
            let mut notes = String::new();
            let choose = |text: &str| hunks::splices(text, &hunks, &mut notes);
            let after = agentfs_kit::splice(&path, &bytes, &settings, choose)?;
            Ok((after != bytes).then_some((after, notes)))
        };
        let Some((after, notes)) = unblock(patch).await? else { return Ok(None) };
        file.after = Some(after.into());
        Ok(Some(notes))
    }

    async fn rename(&mut self, from: &VirtualPath, to: &VirtualPath) -> Result<()> {
        if from == to {
            return Ok(());
        }
        agentfs_kit::check_lasts(&*self.tools.backend, from, to)?;
        let file = self.file(from).await?;
        let after = file.after.take();
        let came_from = file.came_from.take().unwrap_or(from.clone());
        let file = self.vacant(to).await?;
        file.after = after;
        file.came_from = Some(came_from);
        Ok(())
    }

    /// Whether `path` is itself a link. As with any name, one that the rules hide is not there.
    async fn is_link(&self, path: &VirtualPath) -> Result<bool> {
        let node = self.tree.describe_node(path).await?.flatten();
        Ok(node.is_some_and(|node| node.kind == NodeKind::Link))
    }

    /// The task that removes `file`, which knows its mode, or its target, in case it must come back.
    async fn removal(&self, file: Download) -> Result<Task> {
        let path = &file.entry.path;
        let unchanged = Precondition::unchanged(file.entry.version.clone());
        let options = DeleteOptions::new().dry_run(true).precondition(unchanged);
        self.tools.backend.delete(path, options.context(self.tools.context())).await?;
        let mut now = self.tree.glance(path, self.tree.describe(path).await?).await?;
        if let Some(node) = &mut now.node {
            node.version = file.entry.version;
        }
        Ok(Task { old: Some(file.bytes), ..Task::new(now, State::Absent) })
    }

    /// Gives also the old and the new path of each file that is moved.
    pub(super) async fn into_plan(
        mut self,
    ) -> Result<(Plan<'static>, Vec<(VirtualPath, VirtualPath)>)> {
        let mut plan = Plan::new(self.tree.clone());
        let mut moves = Vec::new();
        for (path, file) in std::mem::take(&mut self.files) {
            moves.extend(file.came_from.map(|from| (from, path.clone())));
            let task = match (file.before, file.after) {
                (Some(old), None) => self.removal(old).await?,
                // A write would go through the link, and replace a file that the patch does not name.
                (Some(old), Some(new)) if file.is_replaced && self.is_link(&path).await? => {
                    Task::write(self.removal(old).await?.now, new, None)
                }
                (Some(old), Some(new)) if old.bytes != new => {
                    let now = Seen::unread(Node::from(&old.entry));
                    Task { old: Some(old.bytes), ..Task::write(now, new, None) }
                }
                (None, Some(new)) => Task::write(Seen::NOTHING, new, None),
                _ => continue,
            };
            plan.tasks.insert(path, task);
        }
        let mut renames = Vec::new();
        for (from, to) in moves {
            let Some(source) = plan.tasks.get(&from).filter(|it| it.wanted.is_absent()).cloned()
            else {
                continue;
            };
            let Some(task) = plan.tasks.get_mut(&to).filter(|it| it.now.node.is_none()) else {
                continue;
            };
            let is_same =
                matches!(&task.origin, Origin::Held(new) if Some(new) == source.old.as_ref());
            // In its new place, a relative link may lead to another file.
            if !is_same && source.now.kind() == Some(NodeKind::Link) {
                return Err(updates_link(&from, "move"));
            }
            if let State::File { mode, .. } = &mut task.wanted {
                *mode = source.now.state.mode();
            }
            if is_same && !to.starts_with(&from) && self.tools.backend.mover().is_some() {
                task.origin = Origin::Moved(from.clone());
            }
            renames.push((from, to));
        }
        Ok((plan, renames))
    }
}
