//! Judging the files of a repository by their content.
//!
//! Together these checks keep one thing true: any directory that the user's git could take for a
//! repository has no hook and no setting that names a program, but for those that the user made.

use std::path::{Path, PathBuf};

use agentfs_core::{Bytes, NodeKind, Result, VirtualPath};
use agentfs_kit::ignores::GitIndex;

use super::Inspector;
use crate::{
    area::Spot,
    autorun::is_dot_git,
    git::{self, MAX_CONFIG_BYTES, first_harmful, read_file, without_dots},
    guard::Guard,
    refusals,
    secrets::{Suspect, restore_logins},
};

impl Inspector<'_> {
    pub(super) async fn is_repository(&self, dir: &VirtualPath) -> Result<bool> {
        let head = dir.join("HEAD")?;
        if self.guard.spot(&head).is_some_and(|spot| spot.in_git_dir().is_some())
            || self.arriving.contains(&head)
        {
            return Ok(true);
        }
        Ok(self
            .guard
            .describe(&head, self.context)
            .await?
            .is_some_and(|(kind, _)| kind != NodeKind::Dir))
    }

    /// Whether a setting at this depth is being checked out in a clone that a command has made. That
    /// must work, and nobody has the clone open, since it is new.
    pub(super) async fn is_in_own_clone(&self, spot: Spot<'_>, depth: usize) -> Result<bool> {
        let mut dir = spot.area.top.clone();
        for name in spot.relative.split('/').take(depth) {
            dir = dir.join(name)?;
            if self.context.from_program
                && self.will_be_fresh(&dir).await?
                && self.checks_out(&dir, spot.path).await?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether a command has made `dir`, or the proposed changes will.
    async fn will_be_fresh(&self, dir: &VirtualPath) -> Result<bool> {
        if self.is_only_checking() {
            self.is_new_or_empty(dir).await
        } else {
            Ok(self.guard.is_fresh(dir))
        }
    }

    /// A worktree does not count, since it has no settings of its own: it is the user's repository.
    async fn checks_out(&self, top: &VirtualPath, file: &VirtualPath) -> Result<bool> {
        let read = async |path: Result<VirtualPath>| self.coming_content(&path.ok()?).await.ok()?;
        let git_dir = match read(top.join(".git")).await {
            Some(pointer) => target_of(self.guard, top, &pointer),
            None => top.join(".git").ok(),
        };
        let Some(git_dir) = git_dir else { return Ok(false) };
        let settings = read(git_dir.join("config")).await.unwrap_or_default();
        if !String::from_utf8_lossy(&settings).contains("[remote ") {
            return Ok(false);
        }
        let tracks_it = |index: Bytes| {
            let index = GitIndex::parse(&index).zip(file.relative_to(top));
            index.is_some_and(|(index, path)| index.tracks(path, false))
        };
        Ok(read(git_dir.join("index.lock")).await.is_some()
            || read(git_dir.join("index")).await.is_none_or(tracks_it))
    }

    /// Looks at what has been put in `dir` while it was no repository.
    pub(crate) async fn check_may_become_repository(&self, dir: &VirtualPath) -> Result<()> {
        for name in ["config", "config.worktree", "commondir", "hooks"] {
            let path = dir.join(name)?;
            match (name, self.guard.describe(&path, self.context).await?) {
                ("hooks", Some((NodeKind::Dir, _))) => {
                    let names = self.guard.names_in(&path, self.context).await?;
                    if !names.iter().all(|name| name.ends_with(".sample")) {
                        return Err(refusals::hook(&path));
                    }
                }
                (_, None | Some((NodeKind::Dir, _))) => {}
                ("config" | "config.worktree", Some((NodeKind::File, 1))) => {
                    if self.guard.may_change_unheard(&path, self.context).await? {
                        return Err(refusals::still_open(&path));
                    }
                    let bytes = self.guard.content(&path, self.context).await?.unwrap_or_default();
                    self.check_settings(&path, Bytes::new(), bytes).await?;
                }
                _ => return Err(refusals::hook(&path)),
            }
        }
        Ok(())
    }

    /// Gives the settings to store, with the logins that the agent was not shown.
    pub(super) async fn config(&self, path: &VirtualPath, new: Bytes) -> Result<Bytes> {
        let old = self.guard.content(path, self.context).await?.unwrap_or_default();
        let new = Bytes::from(restore_logins(&old, &new));
        if old != new && self.guard.spot(path).is_some_and(|spot| spot.blocks_autorun()) {
            self.check_settings(path, old, new.clone()).await?;
        }
        Ok(new)
    }

    async fn check_settings(&self, path: &VirtualPath, old: Bytes, new: Bytes) -> Result<()> {
        let read = move |guard: &Guard| {
            let is_small = new.len() as u64 <= MAX_CONFIG_BYTES;
            Some((
                guard.git.settings(&old).unwrap_or_default(),
                guard.git.settings(Some(&new).filter(|_| is_small)?)?,
            ))
        };
        let Some((old, new)) = self.guard.on_host(self.context, read).await? else {
            return Err(refusals::autorun(
                path,
                "the user's git could not read these settings, to check them",
            ));
        };
        // A submodule's settings name its work tree, which must name them in turn.
        let git_dir = path.parent().unwrap_or_else(VirtualPath::root);
        let mut own_tree = None;
        if let Some(tree) = new.iter().rfind(|it| it.key == "core.worktree").map(|it| &it.value)
            && let Some(dir) = resolve(&git_dir, tree)
            && let Ok(Some(pointer)) = self.coming_content(&dir.join(".git")?).await
            && target_of(self.guard, &dir, &pointer).as_ref() == Some(&git_dir)
        {
            own_tree = Some(tree);
        }
        match first_harmful(&old, &new, |tree| own_tree.is_some_and(|own| own == tree)) {
            None => Ok(()),
            Some(key) => {
                let key = &key[..key.floor_char_boundary(100)];
                let key = String::from_utf8_lossy(&crate::secrets::mask_logins(key.as_bytes()))
                    .into_owned();
                let why =
                    format!("the user's git would obey this change to {key}, outside any sandbox");
                Err(refusals::autorun(path, &why))
            }
        }
    }

    /// A `.git` file may lead only to where git keeps the submodules and worktrees of a repository
    /// around it. Its directory must be new, or files that are there already could turn into hooks.
    pub(super) async fn check_pointer(&self, path: &VirtualPath, bytes: &[u8]) -> Result<()> {
        let dir = path.parent().unwrap_or_else(VirtualPath::root);
        let is_kept_by_git = |target: VirtualPath| {
            let Some(spot) = self.guard.spot(&target) else { return false };
            let holder = target.ancestors().filter(is_dot_git).last().and_then(|it| it.parent());
            let is_around = spot.area.is_git_dir
                || holder.is_some_and(|top| top != dir && dir.starts_with(&top));
            let is_in_place =
                |inside: &str| inside.starts_with("modules/") || inside.starts_with("worktrees/");
            is_around
                && spot.in_git_dir().is_some_and(is_in_place)
                && !target.as_str().contains("/refs/")
        };
        // Git makes the file before it fills it.
        let leads_well =
            bytes.is_empty() || target_of(self.guard, &dir, bytes).is_some_and(is_kept_by_git);
        let is_top = self.guard.spot(&dir).is_none_or(|spot| spot.relative.is_empty());
        if leads_well && !is_top && self.is_new_or_empty(&dir).await? {
            if !self.is_only_checking() {
                self.guard.set_fresh(&dir, true);
            }
            return Ok(());
        }
        match self.guard.content(path, self.context).await {
            Ok(Some(old)) if old == bytes => Ok(()),
            _ => Err(refusals::hook(path)),
        }
    }

    async fn is_new_or_empty(&self, dir: &VirtualPath) -> Result<bool> {
        Ok(self.guard.is_fresh(dir)
            || self.guard.describe(dir, self.context).await?.is_none()
            || self.guard.names_in(dir, self.context).await?.is_empty())
    }

    pub(super) fn check_common_dir(&self, path: &VirtualPath, bytes: &[u8]) -> Result<()> {
        let inside = self.guard.spot(path).and_then(|spot| spot.in_git_dir());
        let is_of_worktree = inside.is_some_and(|it| it.rsplit('/').nth(2) == Some("worktrees"));
        if is_of_worktree && matches!(bytes, b"" | b"../..\n") {
            Ok(())
        } else {
            Err(refusals::hook(path))
        }
    }

    pub(super) async fn check_new_or_same(&self, path: &VirtualPath, bytes: &[u8]) -> Result<()> {
        match self.guard.content(path, self.context).await? {
            Some(old) if !old.is_empty() && old != bytes => Err(refusals::hook(path)),
            _ => Ok(()),
        }
    }

    /// Git can be told that it tracks a file without being shown the file.
    pub(super) async fn check_index(&self, dir: &VirtualPath, bytes: Bytes) -> Result<()> {
        let index = dir.join("index")?;
        let dir = dir.clone();
        let find = move |guard: &Guard| {
            let spot = guard.spot(&dir).filter(|spot| spot.hides_secrets())?;
            let git_dir = spot.on_host();
            let new = git::index_of(&git_dir, &bytes);
            let Some(top) = work_tree(guard, &git_dir) else {
                // No work tree's `.git` can lead to a bare repository that the agent has made.
                let may_have_tree = guard.spot(&dir.join("index").ok()?)?.in_git_dir().is_some();
                return new
                    .paths()
                    .find(|it| may_have_tree && Suspect::of(it).is_some())
                    .map(str::to_owned);
            };
            let area = guard.areas().filter(|area| top.starts_with(&area.dir)).last()?;
            guard.secrets.shown_by(area, &git_dir, &top, &new)
        };
        match self.guard.on_host(self.context, find).await? {
            Some(file) => {
                let refusal = refusals::secret(&index);
                let message = format!("cannot track {file}: {}", refusal.message());
                Err(refusal.reworded(message))
            }
            None => Ok(()),
        }
    }
}

/// The host's directory whose files the index in `git_dir` is about. It blocks.
fn work_tree(guard: &Guard, git_dir: &Path) -> Option<PathBuf> {
    if git_dir.ends_with(".git") {
        return git_dir.parent().map(Path::to_owned);
    }
    let top = match git::named_in(&git_dir.join("gitdir"), "") {
        Some(dot_git) => dot_git.parent()?.to_owned(),
        None => {
            let settings =
                guard.git.settings(&read_file(&git_dir.join("config"), MAX_CONFIG_BYTES)?)?;
            without_dots(
                &git_dir.join(&settings.iter().rfind(|it| it.key == "core.worktree")?.value),
            )
        }
    };
    if guard.areas().any(|area| top.starts_with(&area.dir)) {
        return Some(top);
    }
    // A command has written it, as it sees the tree.
    let in_tree = VirtualPath::parse(&VirtualPath::escape_os(&top)).ok()?;
    Some(guard.spot(&in_tree).map_or_else(|| top.clone(), |spot| spot.on_host()))
}

/// Where the `.git` file in `dir` leads. It may have a mount's path on the host, as commands do.
fn target_of(guard: &Guard, dir: &VirtualPath, pointer: &[u8]) -> Option<VirtualPath> {
    let text = std::str::from_utf8(pointer).ok()?.strip_prefix("gitdir: ")?.trim_end_matches('\n');
    let target = resolve(dir, text)?;
    let in_area = guard.areas().filter_map(|area| {
        let inside = Path::new(text).strip_prefix(&area.dir).ok()?;
        Some((&area.dir, area.top.join(&VirtualPath::escape_os(inside)).ok()?))
    });
    Some(in_area.max().map_or(target, |(_, path)| path))
}

/// A `..` may come only first, where no link can change what it means.
fn resolve(dir: &VirtualPath, text: &str) -> Option<VirtualPath> {
    if text.starts_with('/') {
        return VirtualPath::parse_exact(&VirtualPath::escape_os(text)).ok();
    }
    match text.strip_prefix("../").or((text == "..").then_some("")) {
        Some(rest) => resolve(&dir.parent()?, rest),
        None => dir.join(&VirtualPath::escape_os(text)).ok(),
    }
}
