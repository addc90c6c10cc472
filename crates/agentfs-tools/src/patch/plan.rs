//! Working a whole patch out in memory.

use std::collections::{BTreeMap, HashMap};

use agentfs_core::{
    BackendExt, Bytes, DeleteOptions, Download, DownloadOptions, Error, ErrorKind, Precondition,
    Result, VirtualPath,
};
use agentfs_kit::{Settings, unblock};

use super::{
    Operation,
    commit::Step,
    hunks,
    parse::Hunk,
    real_form::{is_link, without_links},
};
use crate::Tools;

/// Every file is held until the end, to be put back if a write fails (rule U1).
const MAX_BYTES: usize = 128 << 20;

pub(super) struct Plan<'a> {
    tools: &'a Tools,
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

impl<'a> Plan<'a> {
    pub(super) fn new(tools: &'a Tools) -> Self {
        Self { tools, files: BTreeMap::new(), names: HashMap::new(), bytes: 0 }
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
        let real = without_links(self.tools, path).await;
        let Some(other) = self.names.insert(real, path.clone()) else { return Ok(()) };
        let message = format!(
            "is the same file as {other}, by way of a link. Use only one of the two in a patch"
        );
        Err(Error::new(ErrorKind::InvalidInput, message).at(path))
    }

    async fn delete(&mut self, path: &VirtualPath) -> Result<()> {
        let tools = self.tools;
        let file = self.file(path).await?;
        file.came_from = None;
        let bytes = file.after.take().ok_or_else(|| Error::not_found(path))?;
        let is_updated =
            !file.is_replaced && file.before.as_ref().is_some_and(|it| it.bytes != bytes);
        if is_updated && is_link(tools, path).await? {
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
            None => self.tools.find(path).await?.is_some() || is_link(self.tools, path).await?,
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

    /// What must be done, in an order that keeps the most: deletes come last, unless one is in the
    /// way of a new directory.
    pub(super) async fn into_steps(mut self) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        // A real move keeps what bytes do not hold, such as a mode.
        for to in Vec::from_iter(self.files.keys().cloned()) {
            let Some(from) = self.files[&to].came_from.clone() else { continue };
            let is_new = self.files[&to].before.is_none();
            if !is_new || to.starts_with(&from) {
                continue;
            }
            let Some(source) = self.files.get_mut(&from) else { continue };
            if source.after.is_some() {
                continue;
            }
            if let Some(file) = source.before.take() {
                let after = self.files.remove(&to).and_then(|file| file.after).unwrap_or_default();
                // In its new place, a relative link may lead to another file.
                if after != file.bytes && is_link(self.tools, &from).await? {
                    return Err(updates_link(&from, "move"));
                }
                steps.push(Step::Move { file, to, after });
            }
        }
        let mut deletes = Vec::new();
        for (path, File { mut before, after, is_replaced, .. }) in self.files {
            // A write would go through the link, and replace a file that the patch does not name.
            if is_replaced && is_link(self.tools, &path).await? {
                deletes.extend(before.take());
            }
            match (before, after) {
                (Some(file), None) => deletes.push(file),
                (Some(file), Some(after)) if file.bytes == after => {}
                (before, Some(after)) => steps.push(Step::Write { path, before, after }),
                (None, None) => {}
            }
        }
        for file in deletes {
            let options = DeleteOptions::new()
                .dry_run(true)
                .precondition(Precondition::unchanged(file.entry.version.clone()))
                .context(self.tools.context());
            self.tools.backend.delete(&file.entry.path, options).await?;
            let is_in_the_way = steps.iter().any(|step| step.path().starts_with(&file.entry.path));
            steps.insert(if is_in_the_way { 0 } else { steps.len() }, Step::Delete { file });
        }
        Ok(steps)
    }
}
