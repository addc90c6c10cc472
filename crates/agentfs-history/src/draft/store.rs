//! Keeping a change set that could not be applied as a draft (rule F6).

use std::collections::{BTreeMap, BTreeSet};

use agentfs_changes::{OnFailure, Plan, Seen, Source, Task};
use agentfs_core::{CallContext, ErrorKind, Result, VirtualPath};

use super::{Draft, claims::Record, copy_up::Parents};

impl Draft {
    /// Makes a new draft hold `tasks`, whose content is in `source`.
    ///
    /// It takes each task's word for what the base has. So a path that another writer has changed
    /// since is a conflict for [`apply`](Self::apply).
    pub async fn store(
        &self,
        mut tasks: BTreeMap<VirtualPath, Task>,
        source: &dyn Source,
    ) -> Result<()> {
        let mut view = self.view_to_change(&CallContext::new()).await?;
        tasks.retain(|path, _| self.is_drafted(path));
        let claim = |(path, task): (&VirtualPath, &Task)| Record::Claim {
            path: path.clone(),
            base: task.now.state.clone(),
            covers: !(task.now.is_dir() && task.wanted.is_dir()),
        };
        view.append(tasks.iter().map(claim).collect()).await?;

        let mut plans = BTreeMap::new();
        let mut parents = BTreeSet::new();
        for (path, task) in tasks.into_iter().filter(|(_, task)| !task.wanted.is_absent()) {
            if parents.insert(path.parent()) {
                view.make_way(&path, Parents::Make).await?;
            }
            let layer = || Plan::new(view.layer(&path).clone());
            let plan = plans.entry(self.is_real(&path)).or_insert_with(layer);
            plan.tasks.insert(path, Task { now: Seen::NOTHING, ..task });
        }
        for mut plan in plans.into_values() {
            // The layer's directories have the base's modes, so the plan may have to open some.
            for dir in parents.iter().flatten() {
                let now = plan.tree.look(dir).await?;
                if now.state.is_dir() {
                    let wanted =
                        plan.tasks.get(dir).map_or(&now.state, |task| &task.wanted).clone();
                    plan.tasks.insert(dir.clone(), Task::new(now, wanted));
                }
            }
            plan.apply(source, OnFailure::GoOn).await?;
            // A layer that has only files cannot keep a link.
            let mut failures = plan.failures.into_values();
            failures.find(|it| it.kind() != ErrorKind::Unsupported).map_or(Ok(()), Err)?;
        }
        Ok(())
    }
}
