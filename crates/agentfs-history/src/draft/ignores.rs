//! Keeping a build's output in the layer out of searches (rule K4).
//!
//! The layer has neither the base's `.gitignore` files nor its index. So the rules are read from
//! the merged tree, and hide only what is new: any other file might be tracked.

use std::collections::HashMap;

use agentfs_changes::Content;
use agentfs_core::{CallContext, Mount, PathFilter, Result, VirtualPath};
use agentfs_kit::Scope;
use ignore::{
    Match,
    gitignore::{Gitignore, GitignoreBuilder},
};

use super::{Draft, claims::Claims, view::View};

#[derive(Debug)]
pub(super) struct Unignored {
    claims: Claims,
    root: VirtualPath,
    scope: Scope,
    /// By the directory that they are in.
    rules: HashMap<VirtualPath, Gitignore>,
    draft: Draft,
}

impl Unignored {
    pub(super) async fn load(
        view: &View,
        root: &VirtualPath,
        glob: Option<&str>,
        context: &CallContext,
    ) -> Result<Self> {
        let mut this = Self {
            claims: view.claims.clone(),
            root: root.clone(),
            scope: Scope::new(root, glob, &Default::default())?,
            rules: HashMap::new(),
            draft: view.draft.clone(),
        };
        let claimed = view.claims.beneath(root).filter_map(|(path, _)| path.parent());
        let above = std::iter::successors(Some(root.clone()), VirtualPath::parent);
        let mut dirs = std::collections::BTreeSet::from_iter(claimed.chain(above));
        dirs.extend(Vec::from_iter(dirs.iter().flat_map(VirtualPath::ancestors)));
        for dir in dirs.into_iter().filter(|dir| view.draft.ignores_files_at(dir)) {
            let Ok(file) = dir.join(".gitignore") else { continue };
            if this.enters(&dir)
                && context.filter.admits(&file)
                && let Some(side) = view.side_of(&file).await?
                && let (_, Some(Content::Bytes(text))) = view.on(side, &file).read(&file).await?
            {
                let Some(rules) = parse(&text) else { continue };
                this.rules.insert(dir, rules);
            }
        }
        Ok(this)
    }

    fn is_matched(&self, path: &VirtualPath, is_dir: bool, mount: &VirtualPath) -> bool {
        let above = std::iter::successors(path.parent(), VirtualPath::parent);
        for dir in above.take_while(|dir| dir.starts_with(mount)) {
            let rules = self.rules.get(&dir).zip(path.relative_to(&dir));
            match rules.map_or(Match::None, |(rules, relative)| {
                rules.matched(VirtualPath::unescape_os(relative), is_dir)
            }) {
                Match::None => {}
                found => return found.is_ignore(),
            }
            // No rule from above reaches into another repository.
            if dir.join(".git").is_ok_and(|git| self.claims.bases.contains_key(&git)) {
                break;
            }
        }
        false
    }

    fn passes(&self, path: &VirtualPath, is_dir: bool) -> bool {
        // Only a file's own mount has a say, so no rule bars the way to another.
        let capabilities = &self.draft.0.capabilities;
        let Some(Mount { path: mount, .. }) = capabilities.mount_of(path) else { return true };
        if self.root.starts_with(path)
            || !self.draft.ignores_files_at(path)
            || capabilities.holds_mount(path)
        {
            return true;
        }
        let is_new = self.claims.bases.get(path).is_some_and(|base| base.is_absent());
        let above = path
            .ancestors()
            .take_while(|dir| *dir != self.root && dir != mount)
            .map(|dir| (dir, true));
        let is_ignored = |(path, is_dir): (VirtualPath, bool)| {
            let is_hidden =
                path.name() == ".git" || is_new && self.is_matched(&path, is_dir, mount);
            is_hidden && !self.scope.asks_for(path.name())
        };
        ![(path.clone(), is_dir)].into_iter().chain(above).any(is_ignored)
    }
}

/// A rule that matches every name is passed over, since it relies on the files being tracked.
fn parse(text: &[u8]) -> Option<Gitignore> {
    let mut builder = GitignoreBuilder::new(".");
    for line in String::from_utf8_lossy(text).trim_start_matches('\u{feff}').lines() {
        if line.trim_end().contains(|c| !matches!(c, '*' | '/' | '.')) {
            let _ = builder.add_line(None, line);
        }
    }
    builder.build().ok()
}

impl PathFilter for Unignored {
    fn admits(&self, path: &VirtualPath) -> bool {
        self.passes(path, false)
    }

    fn enters(&self, dir: &VirtualPath) -> bool {
        self.passes(dir, true)
    }
}
