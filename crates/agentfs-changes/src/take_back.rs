//! Saving what a plan replaces, and putting it back if the plan fails (rule V9).

use std::collections::HashMap;

use agentfs_core::{CallContext, Result, VirtualPath};

use crate::{
    ContentId, Fetcher, OnFailure, Origin, Plan, Settled, State, Task, Tree, apply::Run,
    saved::Restorer,
};

impl<'a> Run<'_, 'a> {
    fn tree_with(&self, context: &CallContext) -> Tree<'a> {
        let mut tree = self.plan.tree.clone();
        tree.context = context.clone();
        tree
    }

    /// Keeps the content that these tasks are about to overwrite or remove.
    pub(crate) async fn save(&mut self, batch: &[(VirtualPath, Task)]) -> Result<()> {
        let OnFailure::TakeBack(context) = &self.on_failure else { return Ok(()) };
        let tree = self.tree_with(context);
        let mut requests = Vec::new();
        for (path, task) in batch.iter().filter(|(_, task)| task.destroys()) {
            // A file that is tried again may have its new content already.
            if self.saved.has(path) {
                continue;
            }
            match &task.old {
                Some(bytes) => self.saved.share(path, bytes),
                None => requests.extend(task.request_for_old(path)),
            }
        }
        let mut fetcher = Fetcher::new(&tree, &requests);
        while let Some(fetched) = fetcher.next().await {
            for (file, content) in fetched {
                match content {
                    Ok(content) => self.saved.keep(&tree, &file.from, content).await?,
                    Err(error) if error.is_retryable() => return Err(error),
                    // A file that may not be read may still be replaced. One that has changed fails
                    // its own precondition.
                    Err(_) => {}
                }
            }
        }
        Ok(())
    }

    /// Applies the reverse of what has been made. Whatever another writer has changed since stays.
    pub(crate) async fn take_back(&mut self, mut context: CallContext) {
        context.extensions.set(Some(Settled::TakenBack));
        let tree = self.tree_with(&context);
        let mut reverse = Plan::new(tree.clone());
        let arrivals: HashMap<_, _> = self.renames.iter().map(|(to, from)| (from, to)).collect();
        for (path, made) in &self.plan.made {
            let forward = self.plan.tasks.get(path);
            if let Some(Task { origin: Origin::Source(from, _), .. }) = forward
                && !self.source.still_has(from).await
            {
                continue;
            }
            let mut task = Task::new(made.after.clone(), made.before.state.clone());
            if let Some(to) = arrivals.get(path) {
                // A link that was renamed goes back in the same way.
                task.wanted = State::File { id: ContentId::unknown(), mode: task.wanted.mode() };
                task.origin = Origin::Moved((*to).clone());
            } else if task.wanted.content().is_some() && forward.is_none_or(Task::destroys) {
                task.origin = Origin::Source(path.clone(), made.before.size());
            }
            task.modified = made.before.node.as_ref().map(|node| node.modified);
            reverse.tasks.insert(path.clone(), task);
        }
        let restorer = Restorer(&self.saved, tree);
        // What it could not do stays in `made`, which is all that the caller needs.
        let _ = reverse.apply(&restorer, OnFailure::GoOn).await;
        for (path, task) in reverse.tasks {
            let is_back = match reverse.made.remove(&path) {
                _ if reverse.failures.contains_key(&path) => None,
                Some(made) => Some(made.after),
                None => (task.now.is_dir() || task.now.node.is_none() && task.wanted.is_absent())
                    .then_some(task.now),
            };
            if let Some(now) = is_back {
                self.plan.made.remove(&path);
                self.plan.restored.insert(path, now);
            }
        }
    }
}
