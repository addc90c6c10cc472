//! A SQLite database and its sidecars are one thing, which only one side may be using (rule F7).
//!
//! No lock reaches from the copy to the tree. And even a query may move a database's log into it and
//! delete the log, which would lose all that a program on the other side went on to commit.

use std::collections::{BTreeMap, BTreeSet};

use agentfs_changes::Tree;
use agentfs_core::{Error, ErrorKind, Node, Opening, Result, VirtualPath};
use agentfs_kit::{database, has_writers};

use super::{
    conflicts::conflict,
    diff::Diff,
    sides::{Hashing, Sides, looks_same},
};

/// The database that `path` would be part of.
fn database_of(path: &VirtualPath) -> VirtualPath {
    let main = database::beside(path.name()).zip(path.parent());
    main.and_then(|(name, dir)| dir.join(name).ok()).unwrap_or_else(|| path.clone())
}

fn files_of(main: &VirtualPath) -> Vec<VirtualPath> {
    let sidecar = |suffix| VirtualPath::parse_exact(&format!("{main}{suffix}")).ok();
    database::SIDECARS.into_iter().filter_map(sidecar).chain([main.clone()]).collect()
}

/// Whether `main` is a real file, and is open for writing.
async fn is_in_use(side: &Tree<'_>, main: &VirtualPath) -> bool {
    let opened = side.open(main, Opening::default().read(true)).await;
    opened.ok().flatten().is_some_and(|(file, _)| has_writers(&file) == Some(true))
}

impl Diff {
    /// Fails the changes to each database that is in use in the tree, or has changed there.
    pub(super) async fn find_database_conflicts(&mut self, sides: &Sides) -> Result<()> {
        for main in BTreeSet::from_iter(self.plan.tasks.keys().map(database_of)) {
            if !sides.databases.contains(&main) {
                continue;
            }
            let files = files_of(&main);
            let mut is_changed = false;
            // The index is made anew from the log, and a mere reader writes to it.
            for path in files.iter().filter(|path| !path.name().ends_with("-shm")) {
                let then = &sides.agreed_at(path).tree;
                is_changed |=
                    !looks_same(then.node.as_ref(), sides.tree.describe(path).await?.as_ref())
                        && !sides.tree.look(path).await?.state.is(&then.state);
            }
            let is_in_use = is_in_use(&sides.tree, &main).await;
            for path in files.into_iter().filter(|path| self.plan.tasks.contains_key(path)) {
                if is_in_use {
                    self.plan.failures.insert(path.clone(), database::in_use(&path));
                } else if is_changed {
                    self.plan.failures.insert(path.clone(), conflict(&path, true));
                }
            }
        }
        Ok(())
    }
}

impl Sides {
    /// Notes which of the files that `source` has given are databases.
    pub(super) fn note_databases(&mut self, source: &Hashing) {
        self.databases.extend(source.take_databases());
    }

    /// Takes out of the tree's `changes` the files of each database that a job has open in the copy.
    pub(super) async fn spare_open_databases(
        &mut self,
        changes: &mut BTreeMap<VirtualPath, Option<Node>>,
    ) {
        for main in BTreeSet::from_iter(changes.keys().map(database_of)) {
            if self.databases.contains(&main) && is_in_use(&self.copy, &main).await {
                for path in files_of(&main) {
                    changes.remove(&path);
                }
                let message = "it is a database that a background job has open. Stop the job first";
                let error = Error::new(ErrorKind::PreconditionFailed, message).at(&main);
                self.report.stale.push((main, error));
            }
        }
    }
}
