//! The ignore rules in force in one directory (rule K4).
//!
//! Only rules inside the root are read, through handles: the walker of the `ignore` crate opens
//! host paths, and reads the user's global rules too.

use std::{os::fd::OwnedFd, sync::Arc};

use agentfs_core::{Filter, VirtualPath};
use ignore::{
    Match,
    gitignore::{Gitignore, GitignoreBuilder},
};

use crate::{
    Disk, dir,
    repository::{Repository, read_start},
};

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub(crate) struct Ignores {
    /// The rules of each directory on the way down, since the top of the repository.
    levels: Vec<Arc<(VirtualPath, Gitignore)>>,
    repository: Option<Arc<Repository>>,
    /// The directory is ignored, and is searched only for the files that are tracked all the same.
    only_tracked: bool,
}

/// Whether a rule is about every name, as `/*` is. Packagers put such a rule above a few exceptions,
/// and rely on the files being tracked.
fn is_catch_all(line: &str) -> bool {
    let line = line.trim_end();
    line.trim_start_matches('/') == "*.*" || line.chars().all(|c| matches!(c, '*' | '/'))
}

impl Ignores {
    /// What holds at the root, before its own rules are added.
    pub(crate) fn new(disk: &Disk) -> Self {
        Self {
            levels: Vec::new(),
            repository: Repository::around(disk).map(Arc::new),
            only_tracked: false,
        }
    }

    /// Adds the rules of `dir`, where `has` says whether a name is present.
    ///
    /// A file that `filter` hides is not read, or its content would show in what a search finds.
    pub(crate) fn enter(
        &mut self,
        disk: &Disk,
        handle: &OwnedFd,
        dir: &VirtualPath,
        filter: &Filter,
        has: impl Fn(&str) -> bool,
    ) {
        let readable = |name| dir.join(name).is_ok_and(|path| filter.admits(&path));
        let mut text = Vec::new();
        if has(".git") {
            // No rule from above reaches into another repository.
            let repository = Some(Arc::new(Repository::at(disk, handle, dir)));
            *self = Self { levels: Vec::new(), repository, only_tracked: false };
            if readable(".git/info/exclude") {
                let info = dir::enter(handle, ".git".as_ref())
                    .and_then(|git| dir::enter(git, "info".as_ref()));
                text = read_start(
                    info.and_then(|info| dir::open_file(info, "exclude")),
                    MAX_FILE_BYTES,
                );
                text.push(b'\n');
            }
        }
        if has(".gitignore") && readable(".gitignore") {
            text.extend(read_start(dir::open_file(handle, ".gitignore"), MAX_FILE_BYTES));
        }
        if text.is_empty() {
            return;
        }
        let mut builder = GitignoreBuilder::new(".");
        for line in String::from_utf8_lossy(&text).lines() {
            let line = line.trim_start_matches('\u{feff}');
            if self.repository.is_some() || !is_catch_all(line) {
                // Git passes over a line that it cannot parse, too.
                let _ = builder.add_line(None, line);
            }
        }
        self.levels.extend(builder.build().ok().map(|rules| Arc::new((dir.clone(), rules))));
    }

    pub(crate) fn hide(&self, path: &VirtualPath, is_dir: bool) -> bool {
        let is_tracked = || self.repository.as_ref().is_some_and(|it| it.tracks(path, is_dir));
        path.name() == ".git" || self.rules_match(path, is_dir) && !is_tracked()
    }

    /// What holds on the way into `dir`, which is not hidden.
    pub(crate) fn for_child(&self, dir: &VirtualPath) -> Self {
        Self { only_tracked: self.rules_match(dir, true), ..self.clone() }
    }

    /// Whether the directory is ignored, though it holds tracked files.
    pub(crate) fn is_only_tracked(&self) -> bool {
        self.only_tracked
    }

    fn rules_match(&self, path: &VirtualPath, is_dir: bool) -> bool {
        let verdict = || {
            self.levels.iter().rev().find_map(|level| {
                let (dir, rules) = &**level;
                match rules.matched(path.relative_to(dir)?, is_dir) {
                    Match::None => None,
                    found => Some(found.is_ignore()),
                }
            })
        };
        self.only_tracked || verdict() == Some(true)
    }
}
