//! Making the copy the same as the tree, as far as it can be.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Seek, Write},
    os::unix::fs::FileExt,
};

use agentfs_changes::{Content, Fetcher, Made, OnFailure, Origin, Plan, Seen, State, Task};
use agentfs_core::{Error, ErrorKind, NodeChange, NodeKind, Opening, Result, VirtualPath};
use agentfs_kit::with_note;
use rustix::fs::{OFlags, fcntl_setfl};

use super::{
    area::Area,
    canary,
    sides::{Hashing, Sides, looks_same},
};
use crate::git;

const MAX_FILES: usize = 200_000;

impl Sides {
    pub(super) async fn bring_in(&mut self) {
        for index in 0..self.areas.len() {
            if let Err(error) = self.bring_in_area(index).await {
                self.report.stale.push((self.areas[index].top.clone(), error));
            }
        }
        self.mark_hidden_files().await;
    }

    /// On another machine every mount may, since it is copied into the directory where commands start.
    pub(super) fn lies_in_a_project(&self, area: &Area) -> bool {
        self.token.is_some() || area.top.ancestors().next().is_some()
    }

    async fn bring_in_area(&mut self, index: usize) -> Result<()> {
        let area = self.areas[index].clone();
        if !area.is_ours {
            if let Some(token) = &self.token {
                token.claim(&self.copy, &area.top).await?;
            }
            if self.lies_in_a_project(&area) {
                canary::plant(&self.copy, &area.top).await?;
            }
            self.areas[index].is_ours = true;
            self.agreed.retain(|path, _| !area.carries(path));
        }
        let bytes = self.max_bytes;
        let too_much = || {
            let message = format!(
                "holds over {bytes} bytes or {MAX_FILES} files, which is too much to copy for commands"
            );
            Error::new(ErrorKind::TooLarge, message).at(&area.top)
        };
        let mut scan = match area.scan(&self.tree, MAX_FILES).await {
            Err(error) if error.kind() == ErrorKind::TooLarge => return Err(too_much()),
            scan => scan?,
        };
        let files = scan.nodes.values().filter(|node| node.kind == NodeKind::File);
        if files.map(|file| file.size).sum::<u64>() > bytes {
            return Err(too_much());
        }
        if std::mem::replace(&mut self.areas[index].gaps, scan.gaps.len()) < scan.gaps.len() {
            for gap in &scan.gaps {
                let error = Error::new(ErrorKind::Other, gap.reason.clone()).at(&gap.path);
                self.tell(with_note(error, "Commands do not see that"));
            }
        }
        git::add_needed_dirs(&mut scan);

        let mut plan = Plan::new(self.copy.clone());
        let mut in_tree = BTreeMap::new();
        let mut changes = self.changes_in(&area, &scan, |it| (!it.is_behind).then_some(&it.tree));
        self.spare_open_databases(&mut changes).await;
        for (path, node) in changes {
            let seen = self.tree.glance(&path, node).await?;
            plan.tasks.extend(
                task_for(&path, &seen, &self.agreed_at(&path).copy).map(|it| (path.clone(), it)),
            );
            in_tree.insert(path, seen);
        }
        self.add_closed_parents(&mut plan, |agreed| &agreed.copy);
        let source = Hashing::new(&self.tree);
        overwrite_in_place(&mut plan, &source).await;
        let outcome = plan.apply(&source, OnFailure::GoOn).await;
        self.note_databases(&source);

        for (path, seen) in in_tree {
            let in_copy = match (plan.failures.remove(&path), plan.made.remove(&path)) {
                // A job has changed the copy, which is sent back first. Or the next scan will tell.
                (Some(error), _)
                    if error.is_conflict()
                        || error.is_retryable()
                        || error.kind() == ErrorKind::NotFound =>
                {
                    continue;
                }
                (Some(error), _) => {
                    if !error.is_filtered() {
                        self.tell(with_note(error, "Commands do not see it"));
                    }
                    // What it was before must not be edited, and sent back over what it is now.
                    let _ = self.copy.remove(&path, &self.agreed_at(&path).copy).await;
                    Seen::NOTHING
                }
                (None, Some(made)) => {
                    self.let_script_run(&path, &seen, made.after, &source).await?
                }
                (None, None) if outcome.is_err() => continue,
                (None, None) if seen.node.is_none() => Seen::NOTHING,
                (None, None) => self.agreed_at(&path).copy.clone(),
            };
            let (seen, in_copy) = (source.identify(&path, seen), source.identify(&path, in_copy));
            self.agree(path, seen, in_copy);
        }
        outcome
    }

    /// A stored file that has been given no mode is executable if it starts with `#!`.
    async fn let_script_run(
        &self,
        path: &VirtualPath,
        in_tree: &Seen,
        in_copy: Seen,
        source: &Hashing,
    ) -> Result<Seen> {
        if in_tree.state.mode().is_none()
            && source.given(path).is_some_and(|given| given.is_script)
            && let Some(mut node) = self.copy.set_mode(path, 0o755).await?
        {
            node.version = in_copy.version().filter(|_| node.host_id.is_none()).cloned();
            return Ok(Seen::unread(node));
        }
        Ok(in_copy)
    }
}

/// What must be done, if anything, for the copy to go from `now` to what is `in_tree`.
fn task_for(path: &VirtualPath, in_tree: &Seen, now: &Seen) -> Option<Task> {
    let mut task = Task::new(now.clone(), in_tree.state.clone());
    match (&mut task.wanted, &in_tree.node) {
        (State::File { mode, .. }, Some(node)) => {
            *mode = Some(node.mode & 0o1777);
            task.origin = Origin::Source(path.clone(), node.size);
            task.modified = Some(node.modified);
        }
        (State::Absent, Some(_)) if now.is_dir() => return None,
        (State::Absent, Some(node)) => task.wanted = State::Dir { mode: node.mode },
        (wanted, node) if *wanted == now.state && node.is_some() == now.node.is_some() => {
            return None;
        }
        _ => {}
    }
    Some(task)
}

/// Writes the copy's files where they lie, since a job may have one open as its log. What cannot be
/// written so, such as a running program or a hard link, is left to the plan.
async fn overwrite_in_place(plan: &mut Plan<'_>, source: &Hashing) {
    let is_plain = |task: &Task| {
        task.now
            .node
            .as_ref()
            .is_some_and(|it| it.kind == NodeKind::File && it.host_id.is_some() && it.links == 1)
    };
    let plain = plan.tasks.iter().filter(|(_, task)| is_plain(task));
    let requests = Vec::from_iter(plain.filter_map(|(path, task)| task.request(path)));
    let mut fetcher = Fetcher::new(source, &requests);
    while let Some(batch) = fetcher.next().await {
        for (file, content) in batch {
            let (path, opening) = (&file.to, Opening::default().read(true).write(true));
            if let (Ok(Content::Bytes(bytes)), Some(task)) = (content, plan.tasks.get(path))
                && let Ok(Some((old, node))) = plan.tree.open(path, opening).await
                && looks_same(task.now.node.as_ref(), Some(&node))
                && replace_start(&old, node.size, &bytes).is_ok()
            {
                let mut change = NodeChange::default();
                (change.mode, change.modified) = (task.wanted.mode(), task.modified);
                let mut node = plan.tree.change(path, change).await.ok().flatten().unwrap_or(node);
                // If a job has added to it already, it must still show as changed.
                node.size = bytes.len() as u64;
                plan.made.insert(
                    path.clone(),
                    Made { before: task.now.clone(), after: Seen::unread(node) },
                );
                plan.tasks.remove(path);
            }
        }
    }
}

/// Puts `bytes` in the place of the first `old_size`, and keeps what a job appends meanwhile.
fn replace_start(mut file: &File, old_size: u64, bytes: &[u8]) -> io::Result<()> {
    let growth = bytes.get(old_size as usize..).unwrap_or_default();
    let end = if growth.is_empty() {
        file.metadata()?.len()
    } else {
        // An append takes the room in one step, so a job's lines are wholly before it or after it.
        fcntl_setfl(file, OFlags::APPEND)?;
        file.write_all(growth)?;
        fcntl_setfl(file, OFlags::empty())?;
        file.stream_position()? - growth.len() as u64
    };
    let mut theirs = vec![0; end.saturating_sub(old_size) as usize];
    file.read_exact_at(&mut theirs, old_size)?;
    file.write_all_at(&[bytes, &theirs].concat(), 0)?;
    if (bytes.len() as u64) < old_size {
        file.set_len((bytes.len() + theirs.len()) as u64)?;
    }
    Ok(())
}
