//! The repository around a project that is one of its packages (rule J7).

use std::path::{Path, PathBuf};

use agentfs_core::VirtualPath;

use super::{exposed::Exposure, parts::Parts, user::User};
use crate::host::is_too_wide;

/// The system's folders show all that is in them as it is, and `/workspace` is the project's.
const TAKEN: [&str; 2] = ["/usr", "/workspace"];

/// Shows it read-only, and under the safeguards.
pub(super) fn show(user: User, parts: &mut Parts) {
    for dir in find(user).into_iter().flatten() {
        let at = dir.to_str().and_then(|text| VirtualPath::parse_exact(text).ok());
        let is_taken = dir == Path::new("/tmp") || TAKEN.iter().any(|it| dir.starts_with(it));
        let is_shown = parts.view.read_only.iter().any(|(it, _)| dir.starts_with(it));
        if let Some(at) = at.filter(|_| !is_taken && !is_shown && !is_too_wide(&dir)) {
            parts.expose(Exposure::Repository, "git", &dir);
            parts.view.read_only.push((dir, at));
            // It is served, and so may be on another device than the project is.
            parts.env("GIT_DISCOVERY_ACROSS_FILESYSTEM", "1");
        }
    }
}

/// The top of the checkout, and its `.git`, which is elsewhere for a worktree. Git is asked from
/// above the project, where no agent has been.
fn find(user: User) -> Option<Vec<PathBuf>> {
    let above = user.project.parent()?;
    if user.project.join(".git").is_dir() || !above.ancestors().any(|it| it.join(".git").exists()) {
        return None;
    }
    let ask = |option| {
        let answer = user.git(above, &["rev-parse", "--path-format=absolute", option])?;
        Path::new(answer.strip_suffix('\n')?).canonicalize().ok()
    };
    let top = ask("--show-toplevel").filter(|top| !is_too_wide(top))?;
    // A repository that merely lies around the project, as one of dotfiles may, is none of its business.
    let inside = format!("HEAD:{}", user.project.strip_prefix(&top).ok()?.to_str()?);
    user.git(&top, &["rev-parse", "--quiet", "--verify", &inside])?;
    Some(
        [top]
            .into_iter()
            .chain(ask("--git-common-dir").filter(|it| it.ends_with(".git")))
            .collect(),
    )
}
