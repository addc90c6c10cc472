//! Reading a directory's ignore rules (rule K4).
//!
//! Only rules inside the root are read, through handles: the walker of the `ignore` crate opens
//! host paths, and reads the user's global rules too.

use std::{os::fd::OwnedFd, sync::Arc};

use agentfs_core::{Filter, VirtualPath};
use agentfs_kit::ignores::{Ignores, MAX_RULES_BYTES, Rules};

use crate::{Disk, dir, git_dir::read_start, repository::Repository};

/// What holds at the root, before its own rules are added.
pub(crate) fn at_root(disk: &Disk) -> Ignores {
    Ignores::new(Repository::around(disk).map(|repository| Arc::new(repository) as _))
}

/// Adds the rules of `dir`, where `has` says whether a name is present. Says whether it has read a
/// `.gitignore` there.
///
/// A file that `filter` hides is not read, or its content would show in what a search finds.
pub(crate) fn enter(
    ignores: &mut Ignores,
    disk: &Disk,
    handle: &OwnedFd,
    dir: &VirtualPath,
    filter: &Filter,
    has: impl Fn(&str) -> bool,
) -> bool {
    let readable = |name| dir.join(name).is_ok_and(|path| filter.admits(&path));
    let mut text = Vec::new();
    if has(".git") {
        *ignores = Ignores::new(Some(Arc::new(Repository::at(disk, handle, dir))));
        if readable(".git/info/exclude") {
            let info = dir::enter(handle, ".git".as_ref())
                .and_then(|git| dir::enter(git, "info".as_ref()));
            text =
                read_start(info.and_then(|info| dir::open_file(info, "exclude")), MAX_RULES_BYTES);
            text.push(b'\n');
        }
    }
    let reads_own_file = has(".gitignore") && readable(".gitignore");
    if reads_own_file {
        text.extend(read_start(dir::open_file(handle, ".gitignore"), MAX_RULES_BYTES));
    }
    if text.is_empty() {
        return reads_own_file;
    }
    let is_in_repository = ignores.is_in_repository();
    let compile = || Rules::compile(&text, is_in_repository);
    let rules = match &disk.index {
        Some(index) => {
            let key = [&[u8::from(is_in_repository)], &text[..]].concat();
            index.ignore_rules.get_or_parse(&key, text.len(), compile)
        }
        None => Arc::new(compile()),
    };
    ignores.add(dir, rules);
    reads_own_file
}
