//! How a change set is told to a person, and the moves in it.

use std::collections::{HashMap, HashSet, VecDeque};

use agentfs_changes::{Change, ContentId, State, Target};
use agentfs_core::VirtualPath;
use serde::Serialize;

/// What became of one file, link or directory.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct FileChange {
    /// Where it is, or was.
    pub path: VirtualPath,
    /// What happened to it.
    pub kind: ChangeKind,
    /// Where it was before a rename.
    pub old_path: Option<VirtualPath>,
    /// Whether it is a directory. One that only came or went with its files is not listed.
    pub is_dir: bool,
}

/// The kinds of [`FileChange`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    /// Nothing was there before.
    Added,
    /// Nothing is there now.
    Deleted,
    /// Its content, its mode or its kind is another.
    Modified,
    /// It was at another path.
    Renamed,
}

impl FileChange {
    pub(crate) fn new(change: &Change, old_path: Option<&VirtualPath>) -> Self {
        let kind = match (&change.before, &change.after) {
            _ if old_path.is_some() => ChangeKind::Renamed,
            (State::Absent, _) => ChangeKind::Added,
            (_, State::Absent) => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        };
        let shown = if change.after.is_absent() { &change.before } else { &change.after };
        let path = change.path.clone();
        let old_path = old_path.cloned();
        Self { path, kind, old_path, is_dir: shown.is_dir() }
    }
}

/// Maps the index of each new file to the index of a deleted one that had the same content. Paths
/// are in order, so identical files in a directory that was moved keep their own names.
pub(crate) fn exact_renames(changes: &[Change]) -> HashMap<usize, usize> {
    let mut deleted = HashMap::<_, VecDeque<usize>>::new();
    for (index, change) in changes.iter().enumerate() {
        if change.after.is_absent()
            && let Some(id) = change.before.content()
        {
            deleted.entry(id).or_default().push_back(index);
        }
    }
    let mut renames = HashMap::new();
    for (index, change) in changes.iter().enumerate() {
        if change.before.is_absent()
            && let Some(id) = change.after.content()
            && let Some(same_content) = deleted.get_mut(id)
            && let Some(old) = same_content.pop_front()
        {
            renames.insert(index, old);
        }
    }
    renames
}

/// What a move carries from one path to another.
#[derive(PartialEq, Eq, Hash)]
enum Cargo<'a> {
    Content(&'a ContentId),
    Link(&'a Target),
}

impl<'a> Cargo<'a> {
    fn of(state: &'a State) -> Option<Self> {
        match state {
            State::File { id, .. } => Some(Self::Content(id)),
            State::Link { target } => Some(Self::Link(target)),
            _ => None,
        }
    }

    /// What one side of a change has, and the other has not. A file that was emptied or filled is
    /// too common to be taken for a move.
    fn only_in(side: &'a State, other: &'a State) -> Option<Self> {
        let is_empty = side.content().is_some_and(|id| *id == ContentId::of(b""));
        let cargo = Self::of(side).filter(|_| !is_empty || other.is_absent());
        cargo.filter(|cargo| Self::of(other).as_ref() != Some(cargo))
    }
}

/// A file or a link that looks to have been moved.
pub(crate) struct Move<'a> {
    pub(crate) from: &'a VirtualPath,
    pub(crate) to: &'a VirtualPath,
}

/// Unlike [`exact_renames`], it also finds links, and the moves that replaced something.
pub(crate) fn moves(changes: &[Change], may_be_source: impl Fn(&Change) -> bool) -> Vec<Move<'_>> {
    let mut taken = HashMap::<_, VecDeque<_>>::new();
    for change in changes.iter().filter(|change| may_be_source(change)) {
        if let Some(cargo) = Cargo::only_in(&change.before, &change.after) {
            taken.entry(cargo).or_default().push_back(&change.path);
        }
    }
    let mut moves = Vec::new();
    for change in changes {
        let brought = Cargo::only_in(&change.after, &change.before);
        if let Some(from) = brought.and_then(|cargo| taken.get_mut(&cargo)?.pop_front()) {
            moves.push(Move { from, to: &change.path });
        }
    }
    moves
}

/// The sources of the moves that cannot be made, since their destinations are blocked. A source
/// that stays blocks the move to its own path in turn.
pub(crate) fn held_up(
    moves: &[Move<'_>],
    is_blocked: impl Fn(&VirtualPath) -> bool,
) -> HashSet<VirtualPath> {
    let sources: HashMap<_, _> = moves.iter().map(|it| (it.to, it.from)).collect();
    let mut staying = HashSet::new();
    for blocked in moves.iter().filter(|it| is_blocked(it.to)) {
        let mut next = Some(blocked.from);
        while let Some(from) = next
            && staying.insert(from.clone())
        {
            next = sources.get(from).copied();
        }
    }
    staying
}

/// The changes as a person is told of them. A rename is one change, and a directory that only came
/// or went with its files is left out.
pub(crate) fn summarize(changes: &[Change]) -> Vec<FileChange> {
    let renames = exact_renames(changes);
    let renamed_away: HashSet<_> = renames.values().collect();
    let parents: HashSet<_> = changes.iter().filter_map(|change| change.path.parent()).collect();
    let mut summary = Vec::new();
    for (index, change) in changes.iter().enumerate() {
        let told = FileChange::new(change, renames.get(&index).map(|old| &changes[*old].path));
        let goes_with_its_files =
            told.is_dir && told.kind != ChangeKind::Modified && parents.contains(&change.path);
        if !renamed_away.contains(&index) && !goes_with_its_files {
            summary.push(told);
        }
    }
    summary
}

/// Whether `path` is at or beneath one of `tops`. With none, every path is.
pub(crate) fn is_within(path: &VirtualPath, tops: &[VirtualPath]) -> bool {
    tops.is_empty() || tops.iter().any(|top| path.starts_with(top))
}

/// The `.git` that holds `path`, or is it.
pub(crate) fn repository_of(path: &VirtualPath) -> Option<VirtualPath> {
    if !path.as_str().contains("/.git") {
        return None;
    }
    std::iter::once(path.clone()).chain(path.ancestors()).filter(|it| it.name() == ".git").last()
}

/// Sentences about paths. Those that say the same of many paths become one.
#[derive(Debug, Default)]
pub(crate) struct Notes(Vec<(String, Vec<VirtualPath>)>);

impl Notes {
    pub(crate) fn add(&mut self, path: Option<&VirtualPath>, text: &str) {
        match self.0.iter_mut().find(|(known, _)| known == text) {
            Some((_, paths)) => paths.extend(path.cloned()),
            None => self.0.push((text.to_owned(), Vec::from_iter(path.cloned()))),
        }
    }

    pub(crate) fn finish(self) -> Vec<String> {
        const NAMED: usize = 5;
        let sentence = |(text, mut paths): (String, Vec<VirtualPath>)| {
            paths.sort();
            paths.dedup();
            let named = Vec::from_iter(paths.iter().take(NAMED).map(VirtualPath::as_str));
            match paths.len() {
                0 => text,
                1..=NAMED => format!("{}: {text}", named.join(", ")),
                count => format!("{} and {} more: {text}", named.join(", "), count - NAMED),
            }
        };
        self.0.into_iter().map(sentence).collect()
    }
}
