//! Writing one batch of a plan's files.

use std::time::UNIX_EPOCH;

use agentfs_core::{
    Bytes, DownloadOptions, Entry, Error, ErrorKind, Node, NodeChange, NodeKind, Precondition,
    Result, TransferOptions, Upload, UploadOptions, VirtualPath, Written,
};

use crate::{
    Content, Fetcher, NewFile, Origin, Request, Seen, State, Task, Tree,
    apply::Run,
    concurrently, implied_mode,
    state::{interim_mode, is_private},
};

type Outcomes = Vec<(VirtualPath, Result<Seen>)>;

/// A file to write, and what is at its path.
struct Pending<'t> {
    path: &'t VirtualPath,
    task: &'t Task,
    old: Seen,
}

impl Pending<'_> {
    fn mode(&self) -> Option<u32> {
        self.task.wanted.mode().or(self.old.state.mode())
    }

    fn interim_mode(&self) -> Option<u32> {
        interim_mode(self.old.node.as_ref()?.host_id.and(self.old.state.mode())?, self.mode())
    }

    /// Whether an upload could not put it there in one step.
    fn needs_streaming(&self, tree: &Tree<'_>, content: &Content) -> bool {
        let Content::Bytes(bytes) = content else { return true };
        self.interim_mode().is_some() || bytes.len() as u64 > tree.upload_limit(self.path)
    }

    fn seen(&self, node: Node) -> Seen {
        let mut seen = Seen::unread(node);
        if let (State::File { id, .. }, Some(wanted)) =
            (&mut seen.state, self.task.wanted.content())
        {
            *id = wanted.clone();
        }
        seen
    }
}

impl Run<'_, '_> {
    /// The batch is in the order of its paths.
    pub(crate) async fn write(&mut self, batch: &[(VirtualPath, Task)]) -> Result<()> {
        let mut held = Vec::new();
        let mut requests = Vec::new();
        for (path, task) in batch {
            let file = self.pending(path, task);
            let outcome = match &task.origin {
                Origin::Here => self.set_attributes(&file, file.old.node.clone(), true).await,
                Origin::Moved(from) => self.move_file(from, &file).await,
                Origin::Held(bytes) => {
                    held.push((file, Content::Bytes(bytes.clone())));
                    continue;
                }
                Origin::Source(..) => {
                    requests.extend(task.request(path));
                    continue;
                }
            };
            self.conclude(vec![(path.clone(), outcome)])?;
        }
        let outcomes = self.put(held).await;
        self.conclude(outcomes)?;

        let task_at = |path: &VirtualPath| {
            batch.binary_search_by(|(own, _)| own.cmp(path)).ok().map(|at| &batch[at])
        };
        let copy = async |request: &Request| {
            let Some((path, task)) = task_at(&request.to) else { return Ok(None) };
            Ok(self.copy_in_place(request, &self.pending(path, task)).await.transpose())
        };
        let copies = concurrently(requests.iter().map(copy).collect()).await?;
        let (mut outcomes, mut uncopied) = (Vec::new(), Vec::new());
        for (request, copy) in requests.into_iter().zip(copies) {
            match copy {
                Some(outcome) => outcomes.push((request.to, outcome)),
                None => uncopied.push(request),
            }
        }
        self.conclude(outcomes)?;

        let mut fetcher = Fetcher::new(self.source, &uncopied);
        while let Some(fetched) = fetcher.next().await {
            let (mut outcomes, mut files) = (Vec::new(), Vec::new());
            for (request, content) in fetched {
                match (content, task_at(&request.to)) {
                    (Ok(content), Some((path, task))) => {
                        files.push((self.pending(path, task), content))
                    }
                    (Err(error), _) => outcomes.push((request.to.clone(), Err(error))),
                    (Ok(_), None) => {}
                }
            }
            outcomes.extend(self.put(files).await);
            self.conclude(outcomes)?;
        }
        Ok(())
    }

    fn pending<'t>(&self, path: &'t VirtualPath, task: &'t Task) -> Pending<'t> {
        // Anything else has been cleared away. If it could not be, the write finds it there.
        let old = if task.keeps_kind() { self.present(path, task) } else { &Seen::NOTHING };
        Pending { path, task, old: old.clone() }
    }

    async fn move_file(&mut self, from: &VirtualPath, file: &Pending<'_>) -> Result<Seen> {
        let tree = self.plan.tree.clone();
        if let Some(source) = self.plan.tasks.get(from) {
            tree.check_unchanged(from, &source.now).await?;
        }
        tree.check_unchanged(file.path, &file.old).await?;
        let options = TransferOptions::moving().overwrite(file.old.node.is_some());
        tree.rename(from, file.path, options).await?;
        self.renames.insert(file.path.clone(), from.clone());
        self.record(from, Seen::NOTHING);
        // Until it has been looked at, it is known only to be there.
        self.record(file.path, file.seen(Node::new(NodeKind::File, 0, UNIX_EPOCH)));
        self.set_attributes(file, tree.describe(file.path).await?, false).await
    }

    async fn copy_in_place(&self, request: &Request, file: &Pending<'_>) -> Result<Option<Seen>> {
        let precondition = Precondition::unchanged(file.old.version().cloned());
        match self.source.copy(request, &precondition).await? {
            Some(version) => {
                self.finish(file, Written::new(version, request.size), &[]).await.map(Some)
            }
            None => Ok(None),
        }
    }

    async fn put(&mut self, files: Vec<(Pending<'_>, Content)>) -> Outcomes {
        let tree = self.plan.tree.clone();
        let (mut outcomes, mut uploads, mut sent) = (Vec::new(), Vec::new(), Vec::new());
        for (file, content) in files {
            match self.stream_or_prepare(&file, content).await {
                Ok(Some(upload)) => {
                    sent.push((file, upload.bytes.clone()));
                    uploads.push(upload);
                }
                Ok(None) => {
                    let found = tree.describe(file.path).await;
                    let found = found.and_then(|it| it.ok_or_else(|| Error::not_found(file.path)));
                    outcomes.push((file.path.clone(), found.map(|node| file.seen(node))));
                }
                Err(error) => outcomes.push((file.path.clone(), Err(error))),
            }
        }
        if uploads.is_empty() {
            return outcomes;
        }
        let context = tree.context_among(uploads.iter().map(|upload| &upload.path));
        let answers = tree.backend.upload(uploads, UploadOptions::new().context(context)).await;
        let mut stored = Vec::new();
        for ((file, bytes), answer) in sent.into_iter().zip(answers) {
            match answer {
                Ok(written) => {
                    // It is recorded at once, so that it is taken back if what follows fails.
                    self.record(file.path, file.seen(node_of(&file, &written)));
                    stored.push((file, bytes, written));
                }
                Err(error) => {
                    if let Some(mode) = file.interim_mode().and(file.old.state.mode()) {
                        let _ = tree.set_mode(file.path, mode).await;
                    }
                    outcomes.push((file.path.clone(), Err(error)));
                }
            }
        }
        let checks = self.read_back(&stored).await;
        let finish = async |((file, bytes, written), check): (
            &(Pending<'_>, Bytes, Written),
            Result<()>,
        )| {
            let outcome = match check {
                Ok(()) => self.finish(file, written.clone(), bytes).await,
                Err(error) => Err(error),
            };
            Ok((file.path.clone(), outcome))
        };
        let finished = concurrently(stored.iter().zip(checks).map(finish).collect()).await;
        outcomes.extend(finished.unwrap_or_default());
        outcomes
    }

    /// Writes a file that an upload cannot take. For any other it gives the upload.
    async fn stream_or_prepare(
        &self,
        file: &Pending<'_>,
        content: Content,
    ) -> Result<Option<Upload>> {
        let tree = &self.plan.tree;
        let mut new = NewFile { content, mode: file.mode(), modified: file.task.modified };
        let mut old = file.old.clone();
        if file.needs_streaming(tree, &new.content) {
            // A large file is known by its time.
            if let (Content::Large(large), None) = (&new.content, new.modified) {
                new.modified = large.metadata().and_then(|it| it.modified()).ok();
            }
            let Some(unsent) = tree.stream("new", file.path, new, &old).await? else {
                return Ok(None);
            };
            new = unsent;
        }
        let bytes = tree.bytes_for(file.path, new.content).await?;
        // Under a quota or a hook only an upload will do.
        if let Some(mode) = file.interim_mode() {
            tree.check_unchanged(file.path, &old).await?;
            old.node = tree.set_mode(file.path, mode).await?;
        }
        let mut upload = Upload::new(file.path.clone(), bytes).is_private(is_private(new.mode));
        upload.modified = new.modified;
        Ok(Some(upload.precondition(tree.precondition(file.path, &old).await?)))
    }

    async fn read_back(&self, stored: &[(Pending<'_>, Bytes, Written)]) -> Vec<Result<()>> {
        if !self.plan.verifies {
            return vec![Ok(()); stored.len()];
        }
        let tree = &self.plan.tree;
        let paths = Vec::from_iter(stored.iter().map(|(file, ..)| file.path.clone()));
        let options = DownloadOptions::new().context(tree.context.clone());
        let copies = tree.backend.download(&paths, options).await.into_iter();
        let compare = copies.zip(stored).map(|(copy, (file, bytes, _))| {
            if copy?.bytes == bytes {
                return Ok(());
            }
            let message = "does not hold what was copied to it";
            Err(Error::new(ErrorKind::PreconditionFailed, message).at(file.path))
        });
        compare.collect()
    }

    /// Gives a file that has been stored its mode, and finds how it looks.
    async fn finish(&self, file: &Pending<'_>, written: Written, bytes: &[u8]) -> Result<Seen> {
        let tree = &self.plan.tree;
        let mut node = node_of(file, &written);
        if tree.has_own_modes(file.path) {
            match tree.describe_node(file.path).await? {
                Some(Some(real)) if real.size == written.size => node = real,
                Some(_) => {}
                // Its mode cannot be seen, so it is set whatever it may be.
                None => {
                    if let Some(mode) = file.mode()
                        && let Some(set) = tree.set_mode(file.path, mode).await?
                    {
                        (node.mode, node.is_implied) = (set.mode, false);
                    }
                    return Ok(file.seen(node));
                }
            }
            node.version = Some(written.version);
        } else if node.is_implied && file.mode() == Some(node.mode) {
            // A script that is given no mode would be executable.
            node.mode = implied_mode(bytes);
        }
        self.set_attributes(file, Some(node), false).await
    }

    /// Gives `node` the wanted mode, and with `sets_time` the wanted time.
    async fn set_attributes(
        &self,
        file: &Pending<'_>,
        node: Option<Node>,
        sets_time: bool,
    ) -> Result<Seen> {
        let node = node.ok_or_else(|| Error::not_found(file.path))?;
        let mut change = NodeChange::default();
        change.mode = file.mode().filter(|mode| *mode != node.mode & !0o6000);
        change.modified = file.task.modified.filter(|time| sets_time && *time != node.modified);
        if change.mode.is_none() && change.modified.is_none() {
            return Ok(file.seen(node));
        }
        if sets_time {
            self.plan.tree.check_unchanged(file.path, &file.old).await?;
        }
        // With the mode, a history records it, and does not take the new time for another writer's.
        let sets_mode = change.mode.is_some();
        change.mode = change.mode.or(node.host_id.and(file.mode()));
        match self.plan.tree.change(file.path, change).await {
            Ok(Some(mut changed)) => {
                // A real file's version moves with its mode, and a stored one's does not.
                if changed.host_id.is_none() {
                    changed.version = changed.version.or(node.version);
                }
                Ok(file.seen(changed))
            }
            // Programs often rewrite a protected file as it was. Only its time is then not kept.
            Err(error) if sets_mode || error.is_retryable() => Err(error),
            _ => Ok(file.seen(node)),
        }
    }
}

/// A file as an upload has left it in a store, which keeps its mode.
fn node_of(file: &Pending<'_>, written: &Written) -> Node {
    let mut node =
        Node::from(&Entry::file(file.path.clone(), written.size, written.version.clone()));
    if let Some(old) = file.old.node.as_ref().filter(|old| !old.is_implied) {
        (node.mode, node.is_implied) = (old.mode, false);
    }
    node
}
