//! What the index says to one search.

use std::{collections::HashSet, sync::Arc};

use agentfs_core::VirtualPath;
use agentfs_kit::{Probe, Sketch, documents::has_extension};

use super::{
    Backlog, LiveIndex,
    known::{Dir, Known},
};

/// What a file must have.
pub(crate) enum Wanted {
    /// All the bits of one of these lists, in its sketch.
    Content(Vec<Vec<u32>>),
    Name(String),
    Extension(&'static [&'static str]),
}

impl Wanted {
    /// Gives `None` if the probe rules nothing out.
    pub(crate) fn content(probe: &Probe) -> Option<Self> {
        let lists = Sketch::bits_for_text(probe);
        lists.iter().all(|bits| !bits.is_empty()).then_some(Self::Content(lists))
    }

    /// Whether a directory has files that a search must look at, besides those with a sketch.
    fn is_in(&self, dir: &Dir) -> bool {
        match self {
            Self::Content(_) => dir.has_unread_files || dir.has_files_without_sketch,
            Self::Name(text) => dir.names.contains(text),
            Self::Extension(all) => dir.extensions.iter().any(|it| has_extension(it, all)),
        }
    }
}

/// When it is dropped, it asks the index to learn what the search had to find out for itself.
pub(crate) struct Guide {
    index: Arc<LiveIndex>,
    wanted: Wanted,
    /// The index's clock when the search began. A directory that was not trusted then is scanned.
    began: u64,
    /// The trusted directories that had something to look at, in them or beneath them.
    leads: HashSet<VirtualPath>,
    /// The directories and files that the index could not answer for.
    unsure: Backlog,
    /// The directories that it has entered in which the index has not read every file.
    with_unread: HashSet<VirtualPath>,
    names_met: usize,
}

impl Guide {
    pub(crate) fn new(index: &Arc<LiveIndex>, wanted: Wanted) -> Self {
        let found = index.with(|state| {
            state.known.catch_up(&index.root);
            (state.known.clock, leads(&state.known, &wanted))
        });
        let (began, leads) = found.unwrap_or_default();
        Self {
            index: index.clone(),
            wanted,
            began,
            leads,
            unsure: Backlog::new(),
            with_unread: HashSet::new(),
            names_met: 0,
        }
    }

    fn trusted<'a>(&self, known: &'a Known, path: &VirtualPath) -> Option<&'a Dir> {
        known.dirs.get(path).filter(|dir| dir.trusted_since.is_some_and(|it| it <= self.began))
    }

    /// Says whether the index can answer for the directory in which the search starts. It can only
    /// if it would hear of any directory above that being replaced.
    pub(crate) fn reaches(&mut self, start: &VirtualPath) -> bool {
        let above = Vec::from_iter(std::iter::successors(start.parent(), VirtualPath::parent));
        let is_trusted = |known: &Known| above.iter().all(|it| self.trusted(known, it).is_some());
        let reaches = self.index.with(|state| is_trusted(&state.known)) == Some(true);
        if !reaches {
            self.unsure.extend(above.into_iter().map(|dir| (dir, Default::default())));
        }
        reaches
    }

    /// Takes out of a directory's names those that cannot lead to a match. A subdirectory's ends in
    /// `/`. Says whether the index reaches those, given whether it has reached this one.
    pub(crate) fn narrow(
        &mut self,
        path: &VirtualPath,
        is_reached: bool,
        names: &mut Vec<String>,
    ) -> bool {
        self.names_met += names.len();
        let narrow = |known: &Known, names: &mut Vec<String>| {
            let dir = self.trusted(known, path)?;
            names.retain(|name| match name.strip_suffix('/') {
                Some(name) => path.join(name).map_or(true, |child| self.must_enter(known, &child)),
                None => self.may_match(known, dir, name),
            });
            Some((dir.has_news, dir.has_unread_files))
        };
        let found = if is_reached {
            self.index.with(|state| narrow(&state.known, names)).flatten()
        } else {
            None
        };
        let (has_news, has_unread_files) = found.unwrap_or((true, true));
        if has_news {
            self.unsure.entry(path.clone()).or_default();
        }
        if (has_news || has_unread_files) && matches!(self.wanted, Wanted::Content(_)) {
            self.with_unread.insert(path.clone());
        }
        found.is_some()
    }

    /// The search is going to open this file, so the index may too.
    pub(crate) fn allow(&mut self, dir: &VirtualPath, name: &str) {
        if self.with_unread.contains(dir) {
            self.unsure.entry(dir.clone()).or_default().insert(name.into());
        }
    }

    fn must_enter(&self, known: &Known, path: &VirtualPath) -> bool {
        self.leads.contains(path) || self.trusted(known, path).is_none()
    }

    fn may_match(&self, known: &Known, dir: &Dir, name: &str) -> bool {
        let Some(file) = dir.files.get(name) else { return true };
        match (&self.wanted, &file.slots) {
            (Wanted::Name(text), _) => name.contains(text),
            (Wanted::Extension(all), _) => has_extension(name, all),
            (Wanted::Content(lists), Some(slots)) if file.is_current => {
                known.sketches.matches(slots, lists)
            }
            (Wanted::Content(_), _) => true,
        }
    }
}

impl Drop for Guide {
    fn drop(&mut self) {
        self.index.ask_for(std::mem::take(&mut self.unsure), self.names_met);
    }
}

/// The directories in which a search may find something, and all those above them.
fn leads(known: &Known, wanted: &Wanted) -> HashSet<VirtualPath> {
    let mut leads = HashSet::new();
    let mut add = |dir: &VirtualPath| {
        let mut next = Some(dir.clone());
        while let Some(dir) = next {
            // The directories above one that is there already are there too.
            if !leads.insert(dir.clone()) {
                break;
            }
            next = dir.parent();
        }
    };
    for (path, dir) in &known.dirs {
        if dir.is_incomplete() || wanted.is_in(dir) {
            add(path);
        }
    }
    if let Wanted::Content(lists) = wanted {
        known.sketches.for_each_match(lists, add);
    }
    leads
}
