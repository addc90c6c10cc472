//! Making git work in the sandbox, in a worktree too, and as the user (rule J2).

use std::path::{Component, Path, PathBuf};

use agentfs_core::{Result, VirtualPath};
use agentfs_policy::{Mode, Operation, Rule};

use super::{
    certificates,
    parts::{Parts, WORKSPACE},
    untrusted::{is_within, read_small},
    user::{User, absolute, locate, variable},
};
use crate::{glob::escape, location::Location};

/// Where a worktree's repository is mounted.
const REPOSITORY: &str = "/git";
/// What ties a worktree to its repository.
const TIES: &str = "{commondir,gitdir}";
/// The user's own settings that commits depend on. None of them names a program or a secret.
const KEPT_SETTINGS: [&str; 6] =
    ["user.name", "user.email", "init.defaultbranch", "core.autocrlf", "core.eol", "pull.rebase"];
/// What makes a filter, such as Git LFS's. Without them a commit would hold other bytes than the
/// user's does. Their programs run in the sandbox.
const OF_FILTER: [&str; 4] = ["clean", "smudge", "process", "required"];
/// The files that hold for every repository: each one's setting, and its usual place in the home.
const KEPT_FILES: [(&str, &str); 2] = [
    ("core.excludesfile", ".config/git/ignore"),
    ("core.attributesfile", ".config/git/attributes"),
];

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

pub(super) fn git_dir(dot_git: &Path) -> Option<PathBuf> {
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

/// The user's settings. The repository's own are in the sandbox already, and an agent may have
/// written them. Git is asked from within the project, since settings may depend on the directory.
fn user_settings(user: User) -> Vec<(String, String)> {
    let listed = user.git(user.project, &["config", "--list", "--null", "--show-scope"]);
    let fields = Vec::from_iter(listed.iter().flat_map(|listed| listed.split('\0')));
    let own = fields.chunks_exact(2).filter(|pair| matches!(pair[0], "system" | "global"));
    let settings = own.filter_map(|pair| pair[1].split_once('\n'));
    settings.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

/// A setting as lines of a file, if it is one that commands get.
fn as_kept(key: &str, value: &str) -> Option<String> {
    let (section, name) = key.rsplit_once('.')?;
    let heading = match section.strip_prefix("filter.") {
        Some(filter) if OF_FILTER.contains(&name) => format!("filter {}", quoted(filter)),
        _ => KEPT_SETTINGS.contains(&key).then(|| section.to_owned())?,
    };
    Some(format!("[{heading}]\n\t{name} = {}\n", quoted(value)))
}

/// Gives the sandbox's `HOME` the user's name, their filters, and the files that they always ignore.
pub(super) fn introduce_user(user: User, parts: &mut Parts) {
    let settings = user_settings(user);
    let last = |key: &str| settings.iter().rfind(|(it, _)| it == key).map(|(_, value)| value);

    // The files may have another owner than the one that git runs as, and nobody is at an editor.
    let mut config = "[safe]\n\tdirectory = *\n[core]\n\teditor = true\n".to_owned();
    config.extend(settings.iter().filter_map(|(key, value)| as_kept(key, value)));
    parts.home_file(".gitconfig", config);
    // `HUSKY=0` is there to stop its installation. The hooks that the user has installed should run.
    parts.home_file(".config/husky/init.sh", "unset HUSKY\n");
    for (key, name) in KEPT_FILES {
        let file = last(key).map_or_else(|| locate(&format!("~/{name}")), |path| absolute(path));
        // A link of the agent's must not choose which of the host's files is copied.
        let is_safe = |file: &PathBuf| {
            !is_within(file, user.project)
                || file.canonicalize().is_ok_and(|it| it.starts_with(user.project))
        };
        parts.home_file(
            name,
            file.filter(is_safe).and_then(|it| read_small(&it)).unwrap_or_default(),
        );
    }
    if let Some(file) = last("http.sslcainfo").filter(|_| variable("GIT_SSL_CAINFO").is_none()) {
        certificates::show(user, "GIT_SSL_CAINFO", file, parts);
    }
    parts.inherit(&[
        "GIT_AUTHOR_NAME",
        "GIT_AUTHOR_EMAIL",
        "GIT_COMMITTER_NAME",
        "GIT_COMMITTER_EMAIL",
        "EMAIL",
    ]);
}
