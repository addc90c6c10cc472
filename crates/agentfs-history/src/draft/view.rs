//! The layer and the base as one tree, for one call.

use std::sync::Arc;

use agentfs_changes::{State, if_there};
use agentfs_composite::{RealFiles, Subtree};
use agentfs_core::{
    Backend, CallContext, Error, ErrorKind, GlobOptions, Node, NodeKind, Result, VirtualPath,
};

use super::{
    Draft,
    claims::{Claims, Phase, Record, Uncovered},
};
use crate::tree::{Tree, walk};

pub(super) struct View {
    pub(super) draft: Draft,
    pub(super) claims: Claims,
    pub(super) base: Tree,
    pub(super) store: Tree,
    /// The layer, with real files if the store has them.
    real_layer: Tree,
    /// The same layer as whole files alone, for where the draft behaves as a store does.
    plain_layer: Tree,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Side {
    Layer,
    Base,
}

/// The store's own paths would mean nothing to the caller.
fn about_store(error: Error) -> Error {
    if error.path().is_none() {
        return error;
    }
    Error::new(error.kind(), format!("the draft's store: {}", error.message())).with_source(error)
}

impl Draft {
    pub(super) async fn view(&self, context: &CallContext) -> Result<View> {
        let store = Tree::unfiltered(&self.0.options.store, context);
        let claims = self.0.claims.load(&store).await.map_err(about_store)?;
        View::new(self, store, claims)
    }

    pub(super) async fn view_to_change(&self, context: &CallContext) -> Result<View> {
        let view = self.view(context).await?;
        if view.claims.phase != Phase::Open {
            let message = "the draft is being applied, and cannot be changed. If that was \
                           interrupted, apply it again";
            return Err(Error::new(ErrorKind::PermissionDenied, message));
        }
        if view.claims.id.is_some() {
            return Ok(view);
        }
        let claims = self.0.claims.begin(&view.store).await.map_err(about_store)?;
        View::new(self, view.store, claims)
    }

    /// Runs a change in its turn, and on a thread of its own.
    pub(super) async fn change<T, F>(
        &self,
        tops: Vec<VirtualPath>,
        context: &CallContext,
        change: impl FnOnce(View, CallContext) -> F + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send,
    {
        let draft = self.clone();
        let with_view = |context: CallContext| async move {
            let view = draft.view_to_change(&context).await?;
            let store = view.store.clone();
            let id = view.claims.id.clone();
            let answer = change(view, context).await?;
            // An apply that begins after this look will see the change.
            let now = draft.0.claims.load(&store).await.map_err(about_store)?;
            if now.id != id || now.phase != Phase::Open {
                let message = "the draft was applied or discarded during this change, which may \
                               be lost. Look, and make it again";
                return Err(Error::new(ErrorKind::OutcomeUnknown, message));
            }
            Ok(answer)
        };
        self.0.turns.run(tops, context, with_view).await
    }
}

impl View {
    fn new(draft: &Draft, store: Tree, claims: Claims) -> Result<Self> {
        let dir = format!("/layers/{}", claims.id.as_deref().unwrap_or("none"));
        let files = Subtree::new(store.backend.clone(), &dir)?;
        let layer =
            |it: Subtree| Tree::unfiltered(&(Arc::new(it) as Arc<dyn Backend>), &store.context);
        let real_layer = layer(files.clone().real_files(RealFiles::AsTheyAre));
        let plain_layer = layer(files.real_files(RealFiles::Hidden));
        let base = Tree::unfiltered(draft.base(), &store.context);
        Ok(Self { draft: draft.clone(), claims, base, store, real_layer, plain_layer })
    }

    pub(super) fn layer(&self, path: &VirtualPath) -> &Tree {
        if self.draft.is_real(path) { &self.real_layer } else { &self.plain_layer }
    }

    pub(super) fn real_layer(&self) -> &Tree {
        &self.real_layer
    }

    pub(super) fn on(&self, side: Side, path: &VirtualPath) -> &Tree {
        match side {
            Side::Layer => self.layer(path),
            Side::Base => &self.base,
        }
    }

    /// `context`, narrowed to what shows of the base.
    pub(super) fn uncovered(
        &self,
        context: &CallContext,
        admits_ignore_files: bool,
    ) -> CallContext {
        let uncovered = Uncovered { claims: self.claims.clone(), admits_ignore_files };
        context.clone().filter(context.filter.clone().and(uncovered))
    }

    pub(super) async fn in_layer(&self, path: &VirtualPath) -> Result<Option<Node>> {
        if !self.claims.reaches(path) {
            return Ok(None);
        }
        self.layer(path).describe(path).await
    }

    pub(super) async fn in_base(&self, path: &VirtualPath) -> Result<Option<Node>> {
        if self.claims.hides(path) {
            return Ok(None);
        }
        let found = self.base.describe(path).await?;
        let is_stores_dir =
            found.as_ref().is_some_and(|it| it.kind == NodeKind::Dir && it.is_implied);
        if is_stores_dir && self.is_emptied(path).await? {
            return Ok(None);
        }
        Ok(found)
    }

    /// A store's directory goes with the last of its files.
    pub(super) async fn is_emptied(&self, dir: &VirtualPath) -> Result<bool> {
        if !self.claims.covers_beneath(dir) || self.draft.0.capabilities.holds_mount(dir) {
            return Ok(false);
        }
        // With a limit of 0, the result is partial as soon as there is one file.
        let any_file =
            GlobOptions::all().limit(0).context(self.uncovered(&self.base.context, false));
        let found = if_there(self.base.backend.glob(dir, any_file).await)?;
        Ok(found.is_none_or(|found| !found.gaps.is_partial()))
    }

    /// `path` must have no links on the way.
    pub(super) async fn find(&self, path: &VirtualPath) -> Result<Option<(Side, Node)>> {
        if self.draft.is_drafted(path)
            && let Some(node) = self.in_layer(path).await?
        {
            return Ok(Some((Side::Layer, node)));
        }
        Ok(self.in_base(path).await?.map(|node| (Side::Base, node)))
    }

    /// As [`find`](Self::find), but it takes the base without asking if the draft has no say.
    pub(super) async fn side_of(&self, path: &VirtualPath) -> Result<Option<Side>> {
        if !self.claims.reaches(path) {
            return Ok(if self.claims.hides(path) { None } else { Some(Side::Base) });
        }
        Ok(self.find(path).await?.map(|(side, _)| side))
    }

    /// All at and beneath `top`, in order.
    pub(super) async fn walk(&self, top: &VirtualPath) -> Result<Vec<(VirtualPath, Side, Node)>> {
        let mut all = Vec::new();
        if self.claims.reaches(top) {
            let own = walk(self.layer(top), top, |_| true).await?.nodes;
            all.extend(own.into_iter().map(|(path, node)| (path, Side::Layer, node)));
        }
        if !self.claims.hides(top) {
            let mut base = walk(&self.base, top, |dir| !self.claims.hides(dir)).await?.nodes;
            base.retain(|(path, _)| !self.claims.hides(path));
            all.extend(base.into_iter().map(|(path, node)| (path, Side::Base, node)));
        }
        all.sort_by(|a, b| a.0.cmp(&b.0));
        all.dedup_by(|a, b| a.0 == b.0);
        Ok(all)
    }

    pub(super) async fn append(&mut self, records: Vec<Record>) -> Result<()> {
        if !records.is_empty() {
            let appended = self.draft.0.claims.append(&self.store, &self.claims, records).await;
            self.claims = appended.map_err(about_store)?;
        }
        Ok(())
    }

    /// Claims paths at which nothing shows.
    pub(super) async fn claim_new(&mut self, paths: &[VirtualPath]) -> Result<()> {
        let unclaimed = paths.iter().filter(|path| !self.claims.covers(path));
        let claim = |path: &VirtualPath| Record::Claim {
            path: path.clone(),
            base: State::Absent,
            covers: true,
        };
        self.append(unclaimed.map(claim).collect()).await
    }

    /// Puts the base's paths out of sight. What has been copied keeps the claim that it has.
    pub(super) async fn cover(&mut self, paths: &[(VirtualPath, Side)]) -> Result<()> {
        let uncovered = paths.iter().filter(|(path, _)| !self.claims.covers(path));
        let claims = uncovered.map(|(path, side)| self.claim_that_covers(path, *side));
        let claims = crate::concurrently(claims.collect()).await?;
        self.append(claims).await
    }

    async fn claim_that_covers(&self, path: &VirtualPath, side: Side) -> Result<Record> {
        let base = if side == Side::Layer
            && let Some(claimed) = self.claims.bases.get(path)
        {
            claimed.clone()
        } else if self.claims.hides(path) {
            State::Absent
        } else {
            self.base.look(path).await?.state
        };
        Ok(Record::Claim { path: path.clone(), base, covers: true })
    }
}
