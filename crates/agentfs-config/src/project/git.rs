//! Making git work in the sandbox, in a worktree too, and as the user (rule J2).

use std::{
    path::{Component, Path, PathBuf},
    process::{Command, Stdio},
};

use agentfs_core::{Result, VirtualPath};
use agentfs_policy::{Mode, Operation, Rule};

use super::{
    parts::{Parts, WORKSPACE},
    untrusted::{is_within, read_small, user_path},
};
use crate::{glob::escape, host::expand_home, location::Location};

/// Where a worktree's repository is mounted.
const REPOSITORY: &str = "/git";
/// What ties a worktree to its repository.
const TIES: &str = "{commondir,gitdir}";
/// The user's own settings that commits depend on. None of them names a program or a secret.
const KEPT_SETTINGS: [&str; 6] =
    ["user.name", "user.email", "init.defaultbranch", "core.autocrlf", "core.eol", "pull.rebase"];

/// Adds the rules that spare the repository's other worktrees, and the mount that a worktree needs.
/// Gives that mount, if there is one.
pub(super) fn protect(project: &Path, parts: &mut Parts) -> Result<Option<VirtualPath>> {
    let worktree = Worktree::of(project);
    // The globs of what an agent may not write.
    let mut closed =
        of_worktrees(&format!("{WORKSPACE}/.git"), &project.join(".git"), project, None);
    if let Some(worktree) = &worktree {
        worktree.mount(project, parts, &mut closed)?;
    }
    if !closed.is_empty() {
        parts.rules.push(Rule::new([Operation::Write], closed, Mode::Deny)?);
    }
    worktree.map(|_| REPOSITORY.parse()).transpose()
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for step in path.components() {
        match step {
            Component::ParentDir => _ = plain.pop(),
            step => plain.push(step),
        }
    }
    plain
}

/// The globs to close to writing in the repository `dir`, which the tools see at `glob`. Git would
/// prune the other worktrees, since commands cannot see them. So what those have is closed,
/// except for the logs, which `git gc` must be able to shorten.
fn of_worktrees(
    glob: &str,
    dir: &Path,
    project: &Path,
    own_worktree: Option<&Path>,
) -> Vec<String> {
    let mut closed = Vec::new();
    // Commands do see one that is inside the project, and may well have added it.
    let is_users = |worktree: &PathBuf| {
        own_worktree == Some(worktree)
            || !dot_git_of(worktree).is_some_and(|dot_git| dot_git.starts_with(project))
    };
    for worktree in children(&dir.join("worktrees")).filter(is_users) {
        let name = |path: &Path| escape(&path.file_name().unwrap_or_default().to_string_lossy());
        let glob = format!("{glob}/worktrees/{}", name(&worktree));
        closed.push(format!("{glob}/{TIES}"));
        let theirs = children(&worktree)
            .filter(|it| own_worktree != Some(&worktree) && !it.ends_with("logs"));
        closed.extend(theirs.map(|child| format!("{glob}/{}/**", name(&child))));
    }
    closed
}

fn children(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    dir.read_dir().into_iter().flatten().flatten().map(|child| child.path())
}

/// Where a `.git` that is a file points, as it is written.
fn pointer(dot_git: &Path) -> Option<PathBuf> {
    Some(read_small(dot_git)?.strip_prefix("gitdir:")?.trim().into())
}

fn git_dir(dot_git: &Path) -> Option<PathBuf> {
    let pointed = pointer(dot_git).and_then(|dir| Some(dot_git.parent()?.join(dir)));
    pointed.as_deref().unwrap_or(dot_git).canonicalize().ok()
}

/// The `.git` that a directory in a repository's `worktrees` names as its own.
fn dot_git_of(worktree: &Path) -> Option<PathBuf> {
    worktree.join(read_small(&worktree.join("gitdir"))?.trim()).canonicalize().ok()
}

/// A project whose repository is elsewhere.
struct Worktree {
    /// The repository's directory, which all its worktrees share.
    common: PathBuf,
    /// This one's directory in `common/worktrees`.
    own: PathBuf,
    /// Where git will look for that, which may be by way of a link.
    expected_at: PathBuf,
}

impl Worktree {
    /// The repository must name the project in turn, or a `.git` could ask for anybody's.
    fn of(project: &Path) -> Option<Self> {
        let dot_git = project.join(".git");
        let pointer = pointer(&dot_git)?;
        let own = git_dir(&dot_git)?;
        let common = own.parent().filter(|it| it.ends_with("worktrees"))?.parent()?.to_owned();
        let named = dot_git_of(&own)?;

        if named != dot_git || common.starts_with(project) {
            return None;
        }
        let expected_at = without_dots(&project.join(pointer));
        Some(Self { common, own, expected_at })
    }

    fn mount(&self, project: &Path, parts: &mut Parts, closed: &mut Vec<String>) -> Result<()> {
        let mut repository = Location::disk(&self.common);
        repository.url.default_to("gitignore", false);
        parts.mounts.push((REPOSITORY, repository));
        // A bare repository may hold the project, in a directory that is closed further down.
        if !project.starts_with(&self.common) {
            parts.view.moved.push((REPOSITORY, self.common.clone()));
        }
        if let Some(worktrees) = self.expected_at.parent() {
            parts.link(worktrees, &format!("{REPOSITORY}/worktrees"));
        }
        closed.extend(of_worktrees(REPOSITORY, &self.common, project, Some(&self.own)));
        // These are the main checkout's.
        closed.push(format!("{REPOSITORY}/{{HEAD,index}}"));

        // A bare repository may hold its worktrees. Here they would be under none of the rules.
        for worktree in children(&self.common.join("worktrees")) {
            let dot_git = dot_git_of(&worktree);
            let inside =
                dot_git.as_deref().and_then(|it| it.parent()?.strip_prefix(&self.common).ok());
            if let Some(inside) = inside {
                let glob = format!("{REPOSITORY}/{}/**", escape(&inside.to_string_lossy()));
                parts.rules.push(Rule::new(
                    [Operation::Read, Operation::Write],
                    [glob],
                    Mode::Deny,
                )?);
            }
        }
        Ok(())
    }
}

/// Git is asked from within the project, since the user's settings may depend on the directory.
fn user_settings(project: &Path) -> Option<String> {
    let mut programs = user_path().into_iter().map(|dir| dir.join("git"));
    let mut git = Command::new(programs.find(|it| it.is_file() && !is_within(it, project))?);
    git.args(["config", "--list", "--null", "--show-scope"])
        .current_dir(project)
        .stdin(Stdio::null());
    Some(String::from_utf8_lossy(&git.output().ok()?.stdout).into_owned())
}

/// Gives the sandbox's `HOME` the user's name, and the files that they always ignore.
pub(super) fn introduce_user(project: &Path, parts: &mut Parts) {
    let listed = user_settings(project).unwrap_or_default();

    // The files may have another owner than the one that git runs as, and nobody is at an editor.
    let mut config = "[safe]\n\tdirectory = *\n[core]\n\teditor = true\n".to_owned();
    let config_dir = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from);
    let config_dir = config_dir.or_else(|| Some(dirs::home_dir()?.join(".config")));
    let mut ignored = config_dir.map(|dir| dir.join("git/ignore"));
    let mut fields = listed.split('\0');
    while let (Some(scope), Some(setting)) = (fields.next(), fields.next()) {
        // The repository's own are in the sandbox already, and an agent may have written them.
        if !matches!(scope, "system" | "global") {
            continue;
        }
        let Some((key, value)) = setting.split_once('\n') else { continue };
        if key == "core.excludesfile" {
            ignored = expand_home(value.as_ref()).ok().filter(|it| it.is_absolute());
        }
        if KEPT_SETTINGS.contains(&key)
            && let Some((section, name)) = key.split_once('.')
        {
            let value = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            config += &format!("[{section}]\n\t{name} = \"{value}\"\n");
        }
    }
    parts.home_file(".gitconfig", config);
    // `HUSKY=0` is there to stop its installation. The hooks that the user has installed should run.
    parts.home_file(".config/husky/init.sh", "unset HUSKY\n");
    if let Some(patterns) = ignored.and_then(|file| read_small(&file)) {
        parts.home_file(".config/git/ignore", patterns);
    }
    parts.inherit(&[
        "GIT_AUTHOR_NAME",
        "GIT_AUTHOR_EMAIL",
        "GIT_COMMITTER_NAME",
        "GIT_COMMITTER_EMAIL",
        "EMAIL",
    ]);
}
