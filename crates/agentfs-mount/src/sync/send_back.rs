//! Sending the copy's changes to the tree: scan, diff, check, and then all or nothing.

use std::collections::HashSet;

use agentfs_changes::{ContentId, OnFailure, Origin, Scan, Seen, State};
use agentfs_core::{Entry, Error, ErrorKind, Node, NodeKind, Result, VirtualPath};
use agentfs_kit::{CallContextExt, with_note};

use super::{
    area::Area,
    canary,
    diff::Diff,
    owner::{self, Owner},
    sides::{Agreed, OWNER, Sides, looks_same},
};

const COPY_HAD_GONE: &str = "is a mount, and its copy had gone or was cleared with the directory \
                             around it. So it is made again, and nothing was deleted";

/// What has been opened to its owner in the copy, each with the mode that it is to have again.
type Opened = Vec<(VirtualPath, u32)>;

impl Sides {
    pub(super) async fn send_back(&mut self) {
        let mut opened = Opened::new();
        let mut outcome = self.send_back_once(&mut opened).await;
        // What has not been parked, such as scratch, is no longer held up by what has.
        if matches!(outcome, Ok(false)) {
            outcome = self.send_back_once(&mut opened).await;
        }
        if let Err(error) = outcome {
            self.tell(error);
            let rest = "They are still in the commands' copy, and the next command tries again.";
            self.report.not_stored = Some(format!("The changes to files were not stored. {rest}"));
        }
        for (path, mode) in opened.into_iter().rev() {
            // If this fails, the next sync takes the wider mode for a program's doing.
            let _ = self.copy.set_mode(&path, mode).await;
        }
    }

    /// Says whether the changes were stored, as opposed to parked.
    async fn send_back_once(&mut self, opened: &mut Opened) -> Result<bool> {
        let mut diff = Diff::new(self);
        let mut gaps = Vec::new();
        for area in self.areas.clone().iter().filter(|area| area.is_ours) {
            let scan = self.scan_copy(area, opened).await?;
            let mut changes = self.changes_in(area, &scan, |agreed| Some(&agreed.copy));
            let lacks_some = changes.values().any(Option::is_none);
            match self.is_intact(area, &scan, lacks_some).await? {
                None => continue,
                Some(false) if lacks_some => {
                    for (path, _) in changes.extract_if(.., |_, now| now.is_none()) {
                        self.agreed.remove(&path);
                    }
                    self.tell(Error::new(ErrorKind::Other, COPY_HAD_GONE).at(&area.top));
                }
                Some(_) => {}
            }
            for (path, file) in
                changes.iter().filter_map(|(path, node)| Some((path, node.as_ref()?)))
            {
                if file.kind == NodeKind::File && file.mode & 0o400 == 0 {
                    self.copy.set_mode(path, file.mode | 0o400).await?;
                    opened.push((path.clone(), file.mode));
                }
            }
            diff.add(self, &scan, changes).await?;
            gaps.extend(scan.gaps);
        }
        diff.find_moves(self).await?;
        diff.compare_content(self).await?;
        self.note_databases(&diff.source);
        diff.find_branch_conflicts(self).await?;
        diff.find_database_conflicts(self).await?;
        let ahead = diff.find_conflicts(self).await?;

        // Anything that is overwritten or deleted may have been moved to where the scan cannot look.
        let destroys = diff.plan.tasks.values().any(|task| task.destroys());
        let has_gaps = !gaps.is_empty();
        for gap in gaps {
            let error = Error::new(ErrorKind::Other, gap.reason).at(&gap.path);
            let error = with_note(error, "What is there cannot be stored, so rename or remove it");
            if destroys {
                diff.plan.failures.insert(gap.path, error);
            } else if !diff.plan.tasks.is_empty() {
                self.tell(error);
            }
        }
        self.add_closed_parents(&mut diff.plan, |agreed| &agreed.tree);
        let whole = diff.plan.tasks.clone();
        if !whole.is_empty() {
            diff.plan.check(&diff.source).await?;
        }
        let take_back = OnFailure::TakeBack(self.tree.context.clone().exempt(VirtualPath::root()));
        let applied = diff.plan.apply(&diff.source, take_back).await;
        self.note_databases(&diff.source);
        let Err(error) = applied else {
            for (path, now) in std::mem::take(&mut diff.touched) {
                self.note_stored(&diff, path, now, &ahead);
            }
            return Ok(true);
        };
        for path in Vec::from_iter(diff.plan.made.keys().cloned()) {
            self.tell(
                Error::new(ErrorKind::Other, "was stored, and could not be taken back").at(&path),
            );
            if let Some(now) = diff.touched.remove(&path) {
                self.note_stored(&diff, path.clone(), now, &HashSet::from([path]));
            }
        }
        if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown) {
            return Err(error);
        }
        if diff.plan.failures.is_empty() {
            self.tell(error);
        }
        self.park(diff, whole, has_gaps).await.map(|()| false)
    }

    /// Notes that the tree has what the copy has `now` at `path`.
    fn note_stored(
        &mut self,
        diff: &Diff,
        path: VirtualPath,
        now: Seen,
        ahead: &HashSet<VirtualPath>,
    ) {
        let task = diff.plan.tasks.get(&path);
        let mut copy = diff.source.identify(&path, now);
        let mut tree = match (diff.plan.made.get(&path), task) {
            (Some(made), _) => made.after.clone(),
            // A store's directory has come with its files.
            (None, Some(task)) if task.wanted.is_dir() && !task.now.is_dir() => {
                Seen::new(State::Absent, Node::from(&Entry::dir(path.clone())))
            }
            // A directory that was to go has stayed, for what the copy does not show.
            (None, Some(task)) if task.wanted.is_absent() => Seen::NOTHING,
            (None, _) => self.agreed_at(&path).tree.clone(),
        };
        if let (State::File { id, .. }, Some(task)) = (&mut tree.state, task) {
            match (&task.origin, &mut copy.state) {
                (Origin::Held(bytes), _) => *id = ContentId::of(bytes),
                (Origin::Moved(_), State::File { id: in_copy, .. }) => *in_copy = id.clone(),
                (Origin::Here, _) => *id = task.now.state.content().unwrap_or(id).clone(),
                (_, in_copy) => *id = in_copy.content().unwrap_or(id).clone(),
            }
        }
        // A file that has not the time that it was given has been written by someone else since.
        let is_overtaken = task.zip(tree.node.as_ref()).is_some_and(|(task, node)| {
            node.host_id.is_some()
                && task.destroys() | task.now.node.is_none()
                && !matches!(task.origin, Origin::Moved(_))
                && task.modified.is_some_and(|time| time != node.modified)
        });
        if ahead.contains(&path) || is_overtaken {
            self.agreed.insert(path, Agreed { tree: Seen::NOTHING, copy, is_behind: true });
        } else {
            self.agree(path, tree, copy);
        }
    }

    /// The copy is ours, so a directory that a program has closed is opened until the sync ends.
    async fn scan_copy(&self, area: &Area, opened: &mut Opened) -> Result<Scan> {
        // No later command could work in a closed top. Its mode is never sent back.
        if let Some(Some(top)) = self.copy.describe_node(&area.top).await?
            && top.mode & OWNER != OWNER
        {
            self.copy.set_mode(&area.top, top.mode | OWNER).await?;
        }
        loop {
            let mut scan = area.scan(&self.copy, usize::MAX).await?;
            let before = opened.len();
            for (dir, node) in scan.nodes.iter().filter(|_| !scan.gaps.is_empty()) {
                let is_closed = node.kind == NodeKind::Dir && node.mode & 0o500 != 0o500;
                if is_closed && self.copy.set_mode(dir, node.mode | OWNER).await.is_ok() {
                    opened.push((dir.clone(), node.mode));
                }
            }
            if opened.len() == before {
                for (path, mode) in opened.iter() {
                    scan.nodes.entry(path.clone()).and_modify(|node| node.mode = *mode);
                }
                return Ok(scan);
            }
        }
    }

    /// Whether what is missing from the copy was deleted by a program, and not just lost. It gives
    /// `None` if the copy is another process's now.
    async fn is_intact(
        &mut self,
        area: &Area,
        scan: &Scan,
        lacks_some: bool,
    ) -> Result<Option<bool>> {
        // In a repository of its own, a `git clean` is meant for this mount.
        let was_swept = lacks_some
            && self.lies_in_a_project(area)
            && !scan.nodes.contains_key(&area.top.join(".git")?)
            && !canary::has_lived(&self.copy, &area.top).await?;
        let Some(token) = &self.token else { return Ok(Some(!was_swept)) };
        // The owner is checked after the scan. Another process marks the directory before it empties
        // it, so a scan that saw it being emptied is always caught here.
        match token.owner(&self.copy, &area.top).await? {
            Owner::We => Ok(Some(!was_swept)),
            Owner::Nobody => {
                token.mark(&self.copy, &area.top).await?;
                // `git clean -x` removes the marker. A file that is as we left it shows that this is
                // still our copy.
                let is_as_left = |(path, now): (_, &Node)| {
                    now.kind == NodeKind::File
                        && looks_same(self.agreed_at(path).copy.node.as_ref(), Some(now))
                };
                Ok(Some(!was_swept && scan.nodes.iter().any(is_as_left)))
            }
            Owner::Another => {
                for own in self.areas.iter_mut().filter(|own| own.top == area.top) {
                    own.is_ours = false;
                }
                let note = "What programs changed there has not been saved";
                self.tell(with_note(owner::taken(), note).at(&area.top));
                Ok(None)
            }
        }
    }
}
