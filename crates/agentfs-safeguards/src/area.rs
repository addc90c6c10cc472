//! The host directories under guard, and paths as they lie within those.

use std::path::{Path, PathBuf};

use agentfs_core::VirtualPath;

use crate::{Allowances, git};

/// Where package managers unpack other people's files, which are public and which nobody opens as a
/// project.
const DEPENDENCIES: [&str; 6] =
    ["node_modules", "site-packages", "dist-packages", "bower_components", ".pnpm-store", "vendor"];

/// A host directory, and where the tree shows it.
#[derive(Debug)]
pub(crate) struct Area {
    pub(crate) top: VirtualPath,
    pub(crate) dir: PathBuf,
    pub(crate) allowances: Allowances,
    /// It is a repository's own directory, as is mounted for a worktree.
    pub(crate) is_git_dir: bool,
}

impl Area {
    pub(crate) fn is_guarded(&self) -> bool {
        self.allowances != Allowances::ALL
    }

    /// As [`git::dir_of`], though a command may have written the `.git` file as it sees the tree.
    pub(crate) fn git_dir_of(&self, top: &Path) -> Option<PathBuf> {
        let named = git::dir_of(top)?;
        match named.strip_prefix(self.top.as_str()) {
            Ok(inside) if !named.exists() => Some(self.dir.join(inside)),
            _ => Some(named),
        }
    }
}

/// A path within an [`Area`].
#[derive(Clone, Copy)]
pub(crate) struct Spot<'a> {
    pub(crate) area: &'a Area,
    pub(crate) path: &'a VirtualPath,
    /// From the area's top, with no `/` at either end.
    pub(crate) relative: &'a str,
}

impl<'a> Spot<'a> {
    pub(crate) fn on_host(self) -> PathBuf {
        self.area.dir.join(VirtualPath::unescape_os(self.relative))
    }

    pub(crate) fn hides_secrets(self) -> bool {
        !self.area.allowances.show_secrets
    }

    pub(crate) fn blocks_autorun(self) -> bool {
        !self.area.allowances.allow_autorun
    }

    /// The part of the path inside the outermost of git's own directories, if it is in one.
    pub(crate) fn in_git_dir(self) -> Option<&'a str> {
        if self.area.is_git_dir {
            return Some(self.relative);
        }
        let mut rest = self.relative;
        loop {
            let (name, inside) = rest.split_once('/')?;
            if name.eq_ignore_ascii_case(".git") {
                return Some(inside);
            }
            rest = inside;
        }
    }

    /// Whether it says which commit a branch or a tag is at.
    pub(crate) fn names_commits(self) -> bool {
        let is_log = |inside: &str| inside.starts_with("logs/");
        self.in_git_dir().is_some_and(|inside| !is_log(inside) && !inside.ends_with(".lock"))
            && (self.is_ref() || self.path.name() == "packed-refs")
    }

    /// Whether it is a branch, a tag or the log of one. Those may have any name.
    pub(crate) fn is_ref(self) -> bool {
        self.in_git_dir().is_some()
            && ["/refs/heads/", "/refs/tags/", "/refs/remotes/"]
                .iter()
                .any(|it| self.path.as_str().contains(it))
    }
}

/// Whether the relative `dir` is a package that has been installed, or is inside one.
pub(crate) fn is_package(dir: &str) -> bool {
    dir.split('/').rev().skip(1).any(|name| DEPENDENCIES.contains(&name))
}

/// Whether `name` is one of `names`. Many disks ignore case.
pub(crate) fn is_one_of(name: &str, names: &[&str]) -> bool {
    names.iter().any(|it| it.eq_ignore_ascii_case(name))
}
