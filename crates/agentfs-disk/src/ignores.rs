//! The ignore rules in force in one directory (rule K4).
//!
//! Only files inside the root are read, through handles: the walker of the `ignore` crate opens
//! host paths, and reads the user's global rules too.

use std::{io::Read, os::fd::OwnedFd, sync::Arc};

use agentfs_core::{Filter, VirtualPath};
use ignore::{
    Match,
    gitignore::{Gitignore, GitignoreBuilder},
};

use crate::dir;

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Default)]
pub(crate) struct Ignores(Vec<Arc<(VirtualPath, Gitignore)>>);

impl Ignores {
    /// Adds the rules of `dir`, where `has` says that a name may be present.
    ///
    /// A file that `filter` hides is not read, or its content would show in what a search finds.
    pub(crate) fn enter(
        &mut self,
        handle: &OwnedFd,
        dir: &VirtualPath,
        filter: &Filter,
        has: impl Fn(&str) -> bool,
    ) {
        let readable = |name| dir.join(name).is_ok_and(|path| filter.admits(&path));
        let mut text = Vec::new();
        let mut add = |file: rustix::io::Result<std::fs::File>| {
            // Rules that cannot be read hide nothing, which is the safe way to be wrong.
            let _ = file.map(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut text));
            text.push(b'\n');
        };
        if has(".git") && readable(".git/info/exclude") {
            let info = dir::enter(handle, ".git".as_ref())
                .and_then(|git| dir::enter(git, "info".as_ref()));
            add(info.and_then(|info| dir::open_file(info, "exclude")));
        }
        if has(".gitignore") && readable(".gitignore") {
            add(dir::open_file(handle, ".gitignore"));
        }
        if text.is_empty() {
            return;
        }
        let mut builder = GitignoreBuilder::new(".");
        for line in String::from_utf8_lossy(&text).lines() {
            // Git passes over a line that it cannot parse, too.
            let _ = builder.add_line(None, line.trim_start_matches('\u{feff}'));
        }
        self.0.extend(builder.build().ok().map(|rules| Arc::new((dir.clone(), rules))));
    }

    pub(crate) fn hide(&self, path: &VirtualPath, is_dir: bool) -> bool {
        let verdict = self.0.iter().rev().find_map(|level| {
            let (dir, rules) = &**level;
            match rules.matched(path.relative_to(dir)?, is_dir) {
                Match::None => None,
                found => Some(found.is_ignore()),
            }
        });
        path.name() == ".git" || verdict == Some(true)
    }
}
