//! A repository's `HEAD` and its branches are one thing, though they are many files.
//!
//! If a program switches the branch while a person commits, each changes only files that the other
//! leaves alone. Together they give a state that neither order of the two would.

use std::collections::BTreeSet;

use agentfs_core::{NodeKind, Result, VirtualPath};

use super::{
    conflicts::conflict,
    diff::Diff,
    sides::{Sides, looks_same},
};

/// The `.git` that `path` is in, if it says which branch is where, or which is checked out.
fn repository_of(path: &VirtualPath) -> Option<VirtualPath> {
    let (work_tree, name) = path.as_str().rsplit_once("/.git/")?;
    let counts = matches!(name, "HEAD" | "packed-refs") || name.starts_with("refs/heads/");
    VirtualPath::parse_exact(&format!("{work_tree}/.git")).ok().filter(|_| counts)
}

impl Diff {
    /// Notes a conflict for each repository in which both sides have changed any of those files.
    pub(super) async fn find_branch_conflicts(&mut self, sides: &Sides) -> Result<()> {
        let changed =
            self.plan.tasks.iter().filter(|(_, it)| it.destroys() || it.now.node.is_none());
        for repository in BTreeSet::from_iter(changed.filter_map(|(path, _)| repository_of(path))) {
            let heads = repository.join("refs/heads")?;
            let enters = |dir: &VirtualPath| heads.starts_with(dir) || dir.starts_with(&heads);
            let scan = sides.tree.scan_mount(&repository, enters, usize::MAX).await?;
            let known = sides.agreed.range(repository.clone()..).map(|(path, _)| path);
            let known = known.take_while(|path| path.as_str().starts_with(repository.as_str()));
            for path in BTreeSet::from_iter(known.chain(scan.nodes.keys())) {
                let (then, now) = (&sides.agreed_at(path).tree, scan.nodes.get(path));
                if repository_of(path).as_ref() == Some(&repository)
                    && now.or(then.node.as_ref()).is_some_and(|it| it.kind == NodeKind::File)
                    && !looks_same(then.node.as_ref(), now)
                    && !self.plan.tasks.contains_key(path)
                    && !sides.tree.look(path).await?.state.is(&then.state)
                {
                    self.plan.failures.insert(path.clone(), conflict(path, true));
                }
            }
        }
        Ok(())
    }
}
