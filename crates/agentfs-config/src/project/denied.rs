//! Keeping git from taking a tracked file for changed, when a rule hides it.
//!
//! The guard covers such a file with one of the same size, time and mode. Git would still tell the
//! two apart by their inodes, fail to read the cover, and then refuse to `add -A` or `commit -a`.

use std::path::Path;

use agentfs_core::VirtualPath;
use agentfs_kit::ignores::{GitIndex, MAX_INDEX_BYTES};
use agentfs_policy::{Rule, readable};

use super::{git::git_dir, parts::WORKSPACE};

const SETTINGS: &str = "'core.checkstat=minimal' 'core.trustctime=false'";

/// The variable that has git go by size and time alone. That could miss a swap of two like files, so
/// it is given only where it is needed. It blocks.
pub(crate) fn git_variable(project: &Path, rules: &[Rule]) -> Option<(String, String)> {
    let index = git_dir(&project.join(".git")).filter(|_| !rules.is_empty())?.join("index");
    index.metadata().ok().filter(|it| it.is_file() && it.len() <= MAX_INDEX_BYTES)?;
    let index = GitIndex::parse(&std::fs::read(index).ok()?)?;
    let (top, readable) = (VirtualPath::parse(WORKSPACE).ok()?, readable(rules));
    // Git passes over what is in a directory that it cannot enter.
    let is_covered = |path: VirtualPath| {
        !readable.admits(&path) && path.parent().is_some_and(|dir| readable.enters(&dir))
    };
    let mut tracked = index.paths().filter_map(|path| top.join(path).ok());
    tracked.any(is_covered).then(|| ("GIT_CONFIG_PARAMETERS".to_owned(), SETTINGS.to_owned()))
}
