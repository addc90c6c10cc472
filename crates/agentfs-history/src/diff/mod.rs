//! A change set as a patch that `git apply` takes (rule H4).

mod hunks;
mod patch;
mod similar;

use std::collections::HashSet;

use agentfs_changes::{Change, State};
use agentfs_core::{Bytes, Result, VirtualPath};
use serde::{Serialize, Serializer};

use crate::{
    Access, FileChange, Progress,
    change::{Notes, exact_renames, is_within, repository_of, summarize},
    sources::Sources,
};
use patch::{Section, Side};

/// Once a patch is this long, the remaining files are only named.
const MAX_PATCH_BYTES: usize = 256 << 20;

/// Which paths a diff is about, and how it names them.
#[derive(Debug, Clone)]
#[must_use]
pub struct DiffOptions {
    pub(crate) paths: Vec<VirtualPath>,
    working_dir: VirtualPath,
    pub(crate) progress: Progress,
}

impl Default for DiffOptions {
    fn default() -> Self {
        Self { paths: Vec::new(), working_dir: VirtualPath::root(), progress: Progress::default() }
    }
}

impl DiffOptions {
    /// Every path, named from `/`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only what is at or beneath these. With just one directory, names start from there.
    pub fn paths(self, paths: impl IntoIterator<Item = VirtualPath>) -> Self {
        Self { paths: paths.into_iter().collect(), ..self }
    }

    /// Where names start otherwise. With no paths, it is also all that the diff is about.
    pub fn working_dir(self, working_dir: VirtualPath) -> Self {
        Self { working_dir, ..self }
    }

    /// Sets who hears how far it has come.
    pub fn progress(self, progress: Progress) -> Self {
        Self { progress, ..self }
    }

    fn root(&self, changes: &[Change]) -> VirtualPath {
        match &self.paths[..] {
            [dir] if changes.iter().any(|it| it.path != *dir) => dir.clone(),
            paths if paths.iter().all(|path| path.starts_with(&self.working_dir)) => {
                self.working_dir.clone()
            }
            _ => VirtualPath::root(),
        }
    }
}

/// What has changed, line by line.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Diff {
    /// The directory in which `git apply` takes the patch.
    pub root: VirtualPath,
    /// The files and links that differ, in order.
    pub files: Vec<FileDiff>,
    /// The patch, with each file's own bytes. In JSON, those that are not UTF-8 are U+FFFD.
    ///
    /// It starts by naming what a patch cannot hold, such as binary files and empty directories.
    #[serde(serialize_with = "as_text")]
    pub patch: Vec<u8>,
    /// What it leaves out, or may have wrong, a sentence each.
    pub notes: Vec<String>,
}

fn as_text<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&String::from_utf8_lossy(bytes))
}

/// One file of a [`Diff`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct FileDiff {
    /// What became of it.
    #[serde(flatten)]
    pub change: FileChange,
    /// How many lines it has gained.
    pub added: u64,
    /// How many lines it has lost.
    pub removed: u64,
    /// Whether the patch only names it, because it is binary or its content cannot be had.
    pub is_only_named: bool,
}

pub(crate) async fn render(
    mut changes: Vec<Change>,
    sources: &Sources,
    options: &DiffOptions,
    access: &Access,
    mut notes: Notes,
) -> Result<Diff> {
    changes.retain(|it| it.differs() && is_within(&it.path, &options.paths));
    changes.retain(|it| access.shows(&it.path));
    let root = options.root(&changes);
    changes.retain(|change| {
        if !change.path.starts_with(&root) {
            if !change.involves_dir() {
                notes.add(Some(&change.path), &format!("not shown, being outside {root}"));
            }
            return false;
        }
        // Git refuses a whole patch that has such a path.
        let repository = repository_of(&change.path).filter(|it| !root.starts_with(it));
        if let Some(repository) = &repository {
            notes.add(Some(repository), "a repository's own files have changed, and are not shown");
        }
        repository.is_none() && change.path != root
    });

    let mut writer = Writer { root, sources, named: Vec::new(), sections: Vec::new() };
    writer.name_what_git_lacks(&changes);
    for change in &mut changes {
        for state in [&mut change.before, &mut change.after] {
            if matches!(state, State::Dir { .. } | State::Special) {
                *state = State::Absent;
            }
        }
    }
    changes.retain(Change::differs);
    let mut renames = exact_renames(&changes);
    similar::add_renames(&changes, sources, &mut renames).await?;
    let renamed_away: HashSet<_> = renames.values().collect();

    let mut files = Vec::new();
    for (index, change) in changes.iter().enumerate() {
        options.progress.tell(index, changes.len());
        if !renamed_away.contains(&index) {
            let source = renames.get(&index).map(|old| &changes[*old]);
            files.push(writer.add(source, change, &mut notes).await?);
        }
    }
    let Writer { root, named, sections, .. } = writer;
    Ok(Diff { root, files, patch: [named, sections].concat(), notes: notes.finish() })
}

struct Writer<'a> {
    root: VirtualPath,
    sources: &'a Sources,
    /// Lines that come before the first header, where git passes over them.
    named: Vec<u8>,
    sections: Vec<u8>,
}

/// Git's own test.
fn is_binary(bytes: &[u8]) -> bool {
    bytes.iter().take(8000).any(|byte| *byte == 0)
}

impl Writer<'_> {
    fn relative<'a>(&self, path: &'a VirtualPath) -> &'a str {
        path.relative_to(&self.root).unwrap_or_default()
    }

    fn name(&mut self, line: String) {
        self.named.extend(line.bytes().chain([b'\n']));
    }

    fn name_what_git_lacks(&mut self, changes: &[Change]) {
        let listed: HashSet<_> = summarize(changes).into_iter().map(|it| it.path).collect();
        for Change { path, before, after } in changes.iter().filter(|it| listed.contains(&it.path))
        {
            let name = self.relative(path);
            match (before, after) {
                (State::Absent, State::Dir { .. }) => self.name(format!("Directory {name}/ made")),
                (State::Dir { .. }, State::Absent) => {
                    self.name(format!("Directory {name}/ removed"))
                }
                (State::Dir { mode: old }, State::Dir { mode: new }) => {
                    self.name(format!("Mode of {name}/ changed from {old:o} to {new:o}"));
                }
                // Git knows only whether the owner may run a file.
                (State::File { mode: Some(old), .. }, State::File { mode: Some(new), .. })
                    if old != new && (old ^ new) & 0o100 == 0 =>
                {
                    self.name(format!("Mode of {name} changed from {old:o} to {new:o}"));
                }
                (_, State::Special) | (State::Special, _) => {
                    self.name(format!("Pipe or socket {name} changed"));
                }
                _ => {}
            }
        }
    }

    /// Gives `None` if the content cannot be had.
    async fn content(&self, path: &VirtualPath, state: &State) -> Result<Option<Bytes>> {
        match state {
            State::File { .. } if self.sections.len() > MAX_PATCH_BYTES => Ok(None),
            State::File { id, .. } => self.sources.bytes(path, id).await,
            State::Link { target } => Ok(Some(target.bytes().into())),
            _ => Ok(Some(Bytes::new())),
        }
    }

    async fn add(
        &mut self,
        renamed_from: Option<&Change>,
        change: &Change,
        notes: &mut Notes,
    ) -> Result<FileDiff> {
        let Change { path: old_path, before, .. } = renamed_from.unwrap_or(change);
        let Change { path, after, .. } = change;
        let told = FileChange::new(change, renamed_from.map(|old| &old.path));
        let mut file = FileDiff { change: told, added: 0, removed: 0, is_only_named: false };
        let old_name = self.relative(old_path);
        let name = self.relative(path);

        // The content is the same on both sides, so it need not be fetched.
        let contents = if before.content().is_some() && before.content() == after.content() {
            Some(Default::default())
        } else {
            self.content(old_path, before).await?.zip(self.content(path, after).await?)
        };
        let Some((old, new)) = contents.clone().filter(|(a, b)| !is_binary(a) && !is_binary(b))
        else {
            let side = |prefix, name, state: &State| match state {
                State::Absent => "/dev/null".to_owned(),
                _ => format!("{prefix}/{name}"),
            };
            let what = if contents.is_some() { "Binary files" } else { "Files" };
            let old = side("a", old_name, before);
            let new = side("b", name, after);
            self.name(format!("{what} {old} and {new} differ"));
            let why = if contents.is_some() { "binary" } else { "too large or not kept" };
            notes.add(Some(path), &format!("only named, being {why}"));
            file.is_only_named = true;
            return Ok(file);
        };
        let old = Side::of(old_name, before, &old);
        let new = Side::of(name, after, &new);
        for section in Section::between(old, new) {
            let (added, removed) = section.write(&mut self.sections);
            file.added += added;
            file.removed += removed;
        }
        Ok(file)
    }
}
