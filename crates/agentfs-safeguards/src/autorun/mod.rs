//! What a path means to the programs that the user runs outside the sandbox (rule A9).

mod names;
mod places;
mod versions;

use std::path::PathBuf;

use agentfs_core::VirtualPath;

use crate::{
    area::{Spot, is_one_of},
    git,
};
pub(crate) use names::setting_depth;
pub(crate) use places::Places;
pub(crate) use versions::Versions;

/// The files that make a directory a repository, or that decide what git does there.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum GitFile {
    /// `hooks`, or something in it.
    Hook,
    Config,
    /// With it, git takes any directory for a repository.
    Head,
    /// It says what is tracked, and so what is no secret.
    Index,
    /// A worktree's `commondir`, which leads to its settings and hooks.
    CommonDir,
    /// A worktree's `gitdir`, which says whose index this is.
    WorkTree,
}

/// What `spot` would be to git, and in which directory, if that directory were a repository's.
pub(crate) fn git_files(spot: Spot<'_>) -> Vec<(GitFile, VirtualPath)> {
    let name = spot.path.name();
    let own = match name {
        "HEAD" => Some(GitFile::Head),
        _ if cfg!(target_os = "macos") && is_one_of(name, &["HEAD"]) => Some(GitFile::Head),
        _ if git::is_config_name(name) => Some(GitFile::Config),
        _ if is_one_of(name, &["index"]) => Some(GitFile::Index),
        _ if name.split_once('.').is_some_and(|(stem, _)| is_one_of(stem, &["sharedindex"])) => {
            Some(GitFile::Index)
        }
        _ if is_one_of(name, &["commondir"]) => Some(GitFile::CommonDir),
        _ if is_one_of(name, &["gitdir"]) => Some(GitFile::WorkTree),
        _ => None,
    };
    let has_hooks = spot.relative.split('/').any(|it| is_one_of(it, &["hooks"]));
    if (own.is_none() && !has_hooks) || spot.relative.is_empty() || spot.is_ref() {
        return Vec::new();
    }
    let mut found = Vec::new();
    // `git init` copies its samples there, and nothing runs those.
    if !name.ends_with(".sample") {
        let way = [spot.path.clone()].into_iter().chain(spot.path.ancestors());
        let hooks = way
            .take_while(|dir| *dir != spot.area.top)
            .filter(|dir| is_one_of(dir.name(), &["hooks"]));
        found.extend(hooks.filter_map(|dir| Some((GitFile::Hook, dir.parent()?))));
    }
    found.extend(own.zip(spot.path.parent()));
    found
}

pub(crate) fn is_dot_git(path: &VirtualPath) -> bool {
    is_one_of(path.name(), &[".git"])
}

pub(crate) fn is_in_any(spot: Spot<'_>, places: &[PathBuf]) -> bool {
    !places.is_empty() && {
        let on_host = spot.on_host();
        places.iter().any(|place| on_host.starts_with(place))
    }
}

/// Whether it is a setting or a hook of the project itself. Those must not even be deleted, since
/// some are the user's own safeguards. Any others go with the directory that they are in.
pub(crate) fn is_projects_own(spot: Spot<'_>, places: &[PathBuf]) -> bool {
    let top_name = spot.relative.split('/').next().unwrap_or_default();
    let is_in_own_repository = spot.area.is_git_dir || is_one_of(top_name, &[".git"]);
    let is_control = || {
        let is_of_worktree =
            spot.in_git_dir().is_some_and(|inside| inside.starts_with("worktrees/"));
        !is_of_worktree
            && git_files(spot)
                .iter()
                .any(|(file, _)| matches!(file, GitFile::Hook | GitFile::Config))
    };
    setting_depth(spot.relative) == Some(0)
        || is_in_own_repository && (is_dot_git(spot.path) || is_control())
        || is_in_any(spot, places)
}
