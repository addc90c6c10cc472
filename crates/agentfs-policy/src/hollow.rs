//! Hiding a directory that exists only for the sake of denied files, since showing it would give
//! them away (rule A3). Such a directory is called hollow.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use agentfs_core::{
    Action, Backend, BackendExt, CallContext, Entry, Error, GlobOptions, Listing, LsOptions, Node,
    NodeKind, Outcome, PathFilter, Result, Skipped, VirtualPath,
};
use futures::{StreamExt, stream};

use crate::{Mode, rules::Access};

/// How long one call may spend looking inside directories.
const LOOK_TIME: Duration = Duration::from_secs(10);
const LOOKS_AT_ONCE: usize = 16;

/// One call's view of the names in a backend.
pub(crate) struct Names<'a> {
    backend: &'a dyn Backend,
    /// The right to read, with no approval needed.
    access: Access,
    /// The call's context, which the rules have not narrowed.
    context: &'a CallContext,
    deadline: Instant,
}

impl<'a> Names<'a> {
    pub(crate) fn new(backend: &'a dyn Backend, access: Access, context: &'a CallContext) -> Self {
        let access = access.approve(&VirtualPath::root());
        Self { backend, access, context, deadline: Instant::now() + LOOK_TIME }
    }

    /// The call's context, narrowed to the names that may be seen.
    pub(crate) fn narrowed(&self) -> CallContext {
        self.context.clone().filter(self.context.filter.clone().and(self.access.clone()))
    }

    /// Answers for a hollow directory as if it were not there.
    pub(crate) async fn check_not_hollow(&self, dir: &VirtualPath) -> Result<()> {
        match self.is_hollow(dir).await? {
            Some(false) => Ok(()),
            Some(true) if self.access.stopped_by(Mode::Deny, dir).is_some() => {
                Err(Error::filtered(dir))
            }
            Some(true) => Err(Error::not_found(dir)),
            None => {
                Err(Error::busy("could not be checked against the rules in time", Duration::ZERO)
                    .at(dir))
            }
        }
    }

    pub(crate) async fn ls(&self, dir: &VirtualPath, options: LsOptions) -> Result<Listing> {
        let mut page = options.clone().context(self.narrowed());
        if self.access.admits_all_under(dir) {
            return self.backend.ls(dir, page).await;
        }
        // Paging happens here, or a page could end at the name of a hollow directory. It takes one
        // more than the page to tell whether another follows.
        page.limit = options.limit.map(|limit| limit.max(1).saturating_add(1));
        let mut entries = Vec::new();
        let mut skipped = Vec::new();
        loop {
            let mut listing = self.backend.ls(dir, page.clone()).await?;
            skipped.append(&mut listing.skipped);
            page.after = listing.next.take();
            if !self.keep_visible(listing, &mut entries).await? {
                let reason =
                    "holds directories that could not be checked against the rules in time";
                skipped.push(Skipped::new(dir.clone(), reason));
            }
            if page.after.is_none() || page.limit.is_some_and(|wanted| entries.len() >= wanted) {
                break;
            }
        }
        if entries.is_empty() {
            self.check_not_hollow(dir).await?;
        }
        Ok(agentfs_kit::paginate(entries, skipped, &options))
    }

    /// Takes an action that only looks at names.
    pub(crate) async fn look(&self, path: &VirtualPath, action: Action) -> Result<Option<Outcome>> {
        let mut outcome = self.backend.perform_on_nodes(path, action, self.narrowed()).await?;
        // A directory that was made is shown as it is. A program looks at them by the thousand.
        let may_be_hollow = || {
            !self.access.admits_all_under(path)
                && self.backend.capabilities().mount_of(path).is_none_or(|it| it.host_dir.is_none())
        };
        match &mut outcome {
            Some(Outcome::Node(node))
                if node.kind == NodeKind::Dir && node.is_implied && may_be_hollow() =>
            {
                self.check_not_hollow(path).await?;
            }
            Some(Outcome::Children { children, .. }) if may_be_hollow() => {
                let is_certain = |node: &Node| node.kind != NodeKind::Dir || !node.is_implied;
                let is_doubtful = |node: &Option<Node>| !node.as_ref().is_some_and(is_certain);
                let mut doubtful = Listing::new();
                for (name, _) in children.iter().filter(|(_, node)| is_doubtful(node)) {
                    doubtful.entries.extend(path.join(name).map(Entry::dir));
                }
                let mut shown = Vec::new();
                self.keep_visible(doubtful, &mut shown).await?;
                let shown: HashSet<_> = shown.iter().map(|dir| dir.path.name()).collect();
                children.retain(|(name, node)| !is_doubtful(node) || shown.contains(&name[..]));
                let is_made = async || {
                    let own =
                        self.backend.perform_on_nodes(path, Action::Describe, self.narrowed());
                    matches!(own.await, Ok(Some(Outcome::Node(node))) if !node.is_implied)
                };
                if children.is_empty() && !is_made().await {
                    self.check_not_hollow(path).await?;
                }
            }
            _ => {}
        }
        Ok(outcome)
    }

    /// Adds the entries that are known not to be hollow, and says whether all could be decided.
    async fn keep_visible(&self, listing: Listing, kept: &mut Vec<Entry>) -> Result<bool> {
        let occupied: HashSet<_> = listing.occupied.into_iter().collect();
        let (doubtful, certain): (Vec<_>, Vec<_>) = listing
            .entries
            .into_iter()
            .partition(|entry| entry.is_dir && !occupied.contains(entry.path.name()));
        kept.extend(certain);
        let looks =
            doubtful.into_iter().map(|dir| async { (self.is_hollow(&dir.path).await, dir) });
        let mut looks = stream::iter(Vec::from_iter(looks)).buffer_unordered(LOOKS_AT_ONCE);
        let mut is_complete = true;
        while let Some((is_hollow, dir)) = looks.next().await {
            match is_hollow? {
                Some(true) => {}
                Some(false) => kept.push(dir),
                None => is_complete = false,
            }
        }
        Ok(is_complete)
    }

    /// Gives `None` if time ran out.
    async fn is_hollow(&self, dir: &VirtualPath) -> Result<Option<bool>> {
        if self.access.admits_all_under(dir) || self.backend.capabilities().holds_mount(dir) {
            return Ok(Some(false));
        }
        Ok(match self.holds_anything(dir, self.narrowed()).await? {
            Some(true) => Some(false),
            // One that is simply empty gives nothing away.
            Some(false) => self.holds_anything(dir, self.context.clone()).await?,
            None => None,
        })
    }

    /// Whether `context` lets any file be seen beneath `dir`. Gives `None` if time ran out.
    async fn holds_anything(
        &self,
        dir: &VirtualPath,
        context: CallContext,
    ) -> Result<Option<bool>> {
        if Instant::now() >= self.deadline {
            return Ok(None);
        }
        // With a limit of 0, the result is capped as soon as there is one file.
        let any_file = GlobOptions::all().limit(0).deadline(self.deadline).context(context);
        match self.backend.glob(dir, any_file).await {
            Ok(found) if found.gaps.capped || !found.gaps.skipped.is_empty() => Ok(Some(true)),
            Ok(found) if found.gaps.timed_out => Ok(None),
            Ok(_) => Ok(Some(false)),
            Err(error) if error.is_retryable() => Err(error),
            // It cannot be looked into, so it cannot be the rules that leave it empty.
            Err(_) => Ok(Some(true)),
        }
    }
}
