//! What a search passes over because git ignores it (rule K4).
//!
//! This is the rule alone. A disk and a remote each fetch the files that it is made from.

mod git_index;

use std::sync::Arc;

use agentfs_core::VirtualPath;
use ignore::{
    Match,
    gitignore::{Gitignore, GitignoreBuilder},
};

pub use git_index::GitIndex;

use crate::Scope;

/// The most that is read of a file of rules.
pub const MAX_RULES_BYTES: u64 = 1 << 20;
/// The most that is read of an index, which is enough for a million files.
pub const MAX_INDEX_BYTES: u64 = 128 << 20;

/// A git repository.
pub trait Tracker: Send + Sync {
    /// Whether it tracks the file at `path`, or for a directory, anything in it.
    fn tracks(&self, path: &VirtualPath, is_dir: bool) -> bool;
}

/// The rules of one directory.
#[derive(Debug)]
pub struct Rules(Gitignore);

impl Rules {
    /// `text` is the directory's `.git/info/exclude`, and then its `.gitignore`.
    pub fn compile(text: &[u8], is_in_repository: bool) -> Self {
        let mut builder = GitignoreBuilder::new(".");
        for line in String::from_utf8_lossy(text).lines() {
            let line = line.trim_start_matches('\u{feff}');
            if is_in_repository || !is_catch_all(line) {
                // Git passes over a line that it cannot parse, too.
                let _ = builder.add_line(None, line);
            }
        }
        Self(builder.build().unwrap_or_else(|_| Gitignore::empty()))
    }
}

/// Whether a rule is about every name, as `/*` is. Packagers put such a rule above a few exceptions,
/// and rely on the files being tracked.
fn is_catch_all(line: &str) -> bool {
    let line = line.trim_end();
    line.trim_start_matches('/') == "*.*" || line.chars().all(|c| matches!(c, '*' | '/'))
}

/// The rules in force in one directory.
#[derive(Clone)]
pub struct Ignores {
    /// The rules of each directory on the way down, since the top of the repository.
    levels: Vec<(VirtualPath, Arc<Rules>)>,
    repository: Option<Arc<dyn Tracker>>,
    /// The directory is ignored, and is searched only for the files that are tracked all the same.
    only_tracked: bool,
}

impl Ignores {
    /// What holds at the root, or at the top of a repository, which no rule from above reaches.
    pub fn new(repository: Option<Arc<dyn Tracker>>) -> Self {
        Self { levels: Vec::new(), repository, only_tracked: false }
    }

    /// Whether the directory is in a repository.
    pub fn is_in_repository(&self) -> bool {
        self.repository.is_some()
    }

    /// Adds the directory's own rules.
    pub fn add(&mut self, dir: &VirtualPath, rules: Arc<Rules>) {
        self.levels.push((dir.clone(), rules));
    }

    /// Whether a search passes over this child of the directory.
    pub fn hides(&self, child: &VirtualPath, is_dir: bool, scope: &Scope) -> bool {
        self.ignores(child, is_dir) && !scope.asks_for(child.name())
    }

    /// What holds on the way into a child that is not hidden. If it is ignored and the search has
    /// asked for it by name, nothing does.
    pub fn inside(&self, child: &VirtualPath, scope: &Scope) -> Option<Self> {
        let only_tracked = self.rules_match(child, true);
        let is_asked_for = (only_tracked || child.name() == ".git") && scope.asks_for(child.name());
        (!is_asked_for).then(|| Self { only_tracked, ..self.clone() })
    }

    /// What holds in a child that is on the way to where a search starts. If it is ignored, nothing
    /// does.
    pub fn on_the_way(self, child: &VirtualPath) -> Option<Self> {
        let is_ignored = child.name() == ".git" || self.rules_match(child, true);
        (!is_ignored).then_some(self)
    }

    fn ignores(&self, path: &VirtualPath, is_dir: bool) -> bool {
        let is_tracked = || self.repository.as_ref().is_some_and(|it| it.tracks(path, is_dir));
        path.name() == ".git" || self.rules_match(path, is_dir) && !is_tracked()
    }

    fn rules_match(&self, path: &VirtualPath, is_dir: bool) -> bool {
        if self.only_tracked {
            return true;
        }
        for (dir, rules) in self.levels.iter().rev() {
            let relative = path.relative_to(dir).map(VirtualPath::unescape_os);
            match relative.map(|relative| rules.0.matched(relative, is_dir)) {
                Some(Match::None) | None => {}
                Some(found) => return found.is_ignore(),
            }
        }
        false
    }
}

crate::debug_only!(Ignores { levels });
