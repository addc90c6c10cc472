//! Deciding whether a file is hidden (rule A8). All of it looks at the host's files, and blocks.

mod logins;
mod names;
mod placeholders;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use agentfs_kit::ignores::{GitIndex, MAX_INDEX_BYTES};
use parking_lot::Mutex;

use crate::{
    area::{Area, Spot},
    git::{self, Stamp, read_file},
    ledger::{Entry, Ledger},
};
pub(crate) use logins::{mask_logins, restore_logins};
pub(crate) use names::Suspect;
pub(crate) use placeholders::placeholders;

/// A larger suspect is hidden without a look at it.
const MAX_BYTES: u64 = 64 << 20;
/// How many repositories' indexes are kept.
const MAX_INDEXES: usize = 8;

#[derive(Debug)]
pub(crate) struct Secrets {
    ledger: Arc<Ledger>,
    indexes: Mutex<HashMap<PathBuf, (Stamp, Arc<GitIndex>)>>,
}

impl Secrets {
    pub(crate) fn new(ledger: Arc<Ledger>) -> Self {
        Self { ledger, indexes: Mutex::default() }
    }

    pub(crate) fn hides(&self, spot: Spot<'_>) -> bool {
        Suspect::at(spot)
            .is_some_and(|suspect| self.hides_on_host(spot.area, &spot.on_host(), suspect))
    }

    fn hides_on_host(&self, area: &Area, file: &Path, suspect: Suspect) -> bool {
        // The backend asks again about where a link leads, unless that is outside.
        let mut way = file.ancestors().take_while(|it| *it != area.dir);
        if !file.exists() || file.is_dir() || way.any(Path::is_symlink) {
            return false;
        }
        let is_harmless = read_file(file, MAX_BYTES).is_some_and(|bytes| {
            !suspect.holds_for(&bytes) || self.ledger.has(&entry(area, file, &bytes))
        });
        !is_harmless && !self.is_tracked(file)
    }

    /// Notes that the agent is about to put these bytes at `spot`.
    pub(crate) fn note_made(&self, spot: Spot<'_>, bytes: &[u8]) {
        if Suspect::at(spot).is_some_and(|suspect| suspect.holds_for(bytes)) {
            self.ledger.add(entry(spot.area, &spot.on_host(), bytes));
        }
    }

    /// Whether `spot` is a repository's settings, with a login in them.
    pub(crate) fn has_logins(&self, spot: Spot<'_>) -> bool {
        may_have_logins(spot)
            && (spot.in_git_dir().is_some() || spot.on_host().with_file_name("HEAD").exists())
            && read_file(&spot.on_host(), MAX_BYTES)
                .is_some_and(|bytes| mask_logins(&bytes) != bytes)
    }

    /// Looks at an index that the agent wants to give the work tree at `top`. Gives the first file
    /// that would thereby seem tracked, and so be shown.
    ///
    /// What the agent takes out of the index stays known to it, or it could never be put back.
    pub(crate) fn shown_by(
        &self,
        area: &Area,
        git_dir: &Path,
        top: &Path,
        new: &GitIndex,
    ) -> Option<String> {
        let is_hidden = |path: &&str| {
            Suspect::of(path)
                .is_some_and(|suspect| self.hides_on_host(area, &top.join(path), suspect))
        };
        if let Some(path) = new.paths().find(is_hidden) {
            return Some(path.to_owned());
        }
        let old = self.index(git_dir);
        for path in
            old.paths().filter(|path| Suspect::of(path).is_some() && !new.tracks(path, false))
        {
            let file = top.join(path);
            if file.canonicalize().is_ok_and(|real| real.starts_with(&area.dir))
                && let Some(bytes) = read_file(&file, MAX_BYTES)
            {
                self.ledger.add(entry(area, &file, &bytes));
            }
        }
        None
    }

    fn is_tracked(&self, file: &Path) -> bool {
        let mut repositories =
            file.ancestors().skip(1).filter_map(|top| Some((top, git::dir_of(top)?)));
        repositories.next().is_some_and(|(top, git_dir)| {
            let relative = file.strip_prefix(top).ok().and_then(Path::to_str);
            relative.is_some_and(|path| self.index(&git_dir).tracks(path, false))
        })
    }

    fn index(&self, git_dir: &Path) -> Arc<GitIndex> {
        let file = git_dir.join("index");
        let stamp = Stamp::of(&file);
        if let Some((_, index)) = self.indexes.lock().get(&file).filter(|(seen, _)| *seen == stamp)
        {
            return index.clone();
        }
        let bytes = read_file(&file, MAX_INDEX_BYTES).unwrap_or_default();
        let index = Arc::new(git::index_of(git_dir, &bytes));
        let mut indexes = self.indexes.lock();
        if indexes.len() >= MAX_INDEXES {
            indexes.clear();
        }
        indexes.insert(file, (stamp, index.clone()));
        index
    }
}

/// As far as its name says.
pub(crate) fn may_have_logins(spot: Spot<'_>) -> bool {
    git::is_config_name(spot.path.name()) && spot.hides_secrets()
}

fn entry(area: &Area, file: &Path, bytes: &[u8]) -> Entry {
    Entry::new(&area.dir, &file.file_name().unwrap_or_default().to_string_lossy(), bytes)
}
