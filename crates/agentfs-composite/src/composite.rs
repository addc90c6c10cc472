use std::sync::Arc;

use agentfs_core::{
    Backend, CallContext, Capabilities, Capability, DeleteOptions, Deleted, Download,
    DownloadOptions, EditOptions, Edited, Entry, Error, ErrorKind, Executor, Filter, GlobOptions,
    GlobResult, GrepOptions, GrepResult, Listing, LsOptions, Mover, Nodes, Proposal, Proposed,
    ReadOptions, ReadResult, Result, StatOptions, TransferOptions, Transferred, Upload,
    UploadOptions, VirtualPath, WriteOptions, Written, async_trait,
};
use agentfs_kit::{paginate, transfer_by_copying, visible};
use futures::future::join_all;

use crate::{
    junction::{Unshadowed, or_empty},
    shifted::Shifted,
};

/// A default backend with others mounted in it. It is cheap to clone.
#[derive(Debug, Clone)]
pub struct Composite {
    /// Sorted by prefix, so the default is first and a nested mount follows the one it is in.
    pub(crate) routes: Arc<[Shifted]>,
}

/// Collects the mounts of a [`Composite`].
#[derive(Debug)]
#[must_use]
pub struct CompositeBuilder {
    default: Arc<dyn Backend>,
    mounts: Vec<(String, Arc<dyn Backend>)>,
}

impl CompositeBuilder {
    /// Sends the paths under `prefix` to `backend`, which sees them without the prefix.
    pub fn mount(mut self, prefix: impl Into<String>, backend: impl Backend + 'static) -> Self {
        self.mounts.push((prefix.into(), Arc::new(backend)));
        self
    }

    /// Fails if a prefix is relative, repeated or `/`.
    pub fn build(self) -> Result<Composite> {
        let route =
            |outer, backend| Shifted { backend, outer, inner: VirtualPath::root(), guard: None };
        let mut routes = vec![route(VirtualPath::root(), self.default)];
        for (prefix, backend) in self.mounts {
            let invalid = |why: &str| {
                Error::new(ErrorKind::InvalidConfig, format!("mount {prefix:?}: {why}"))
            };
            let outer = VirtualPath::parse(&prefix).map_err(|error| invalid(error.message()))?;
            if !prefix.starts_with('/') {
                return Err(invalid("the prefix must start with /"));
            }
            if outer.is_root() {
                return Err(invalid("/ belongs to the default backend"));
            }
            if routes.iter().any(|route| route.outer == outer) {
                return Err(invalid("the prefix is given twice"));
            }
            routes.push(route(outer, backend));
        }
        routes.sort_by(|a, b| a.outer.cmp(&b.outer));
        let prefixes: Vec<_> = routes.iter().map(|route| route.outer.clone()).collect();
        for route in &mut routes {
            let beneath =
                prefixes.iter().filter(|it| **it != route.outer && it.starts_with(&route.outer));
            let beneath: Arc<[_]> = beneath.cloned().collect();
            let has_links = route.backend.capabilities().has_real_files();
            if has_links && !beneath.is_empty() {
                route.guard = Some(Unshadowed(beneath));
            }
        }
        Ok(Composite { routes: routes.into() })
    }
}

impl Composite {
    /// Starts with the backend for every path that no mount takes. It alone decides `execute`.
    pub fn builder(default: impl Backend + 'static) -> CompositeBuilder {
        CompositeBuilder { default: Arc::new(default), mounts: Vec::new() }
    }

    /// The index of the innermost mount that holds `path`.
    fn route_index(&self, path: &VirtualPath) -> usize {
        self.routes.iter().rposition(|route| path.starts_with(&route.outer)).unwrap_or_default()
    }

    pub(crate) fn route(&self, path: &VirtualPath) -> &Shifted {
        &self.routes[self.route_index(path)]
    }

    /// The mounts strictly beneath `dir`, at any depth.
    pub(crate) fn beneath(&self, dir: &VirtualPath) -> impl Iterator<Item = &Shifted> {
        self.routes.iter().filter(move |route| route.outer != *dir && route.outer.starts_with(dir))
    }

    /// For each mount beneath `dir`, the child of `dir` that is that mount or holds it.
    pub(crate) fn children_towards_mounts(
        &self,
        dir: &VirtualPath,
    ) -> impl Iterator<Item = VirtualPath> {
        self.beneath(dir).map(move |route| {
            let above = route.outer.ancestors().take_while(|above| above != dir).last();
            above.unwrap_or_else(|| route.outer.clone())
        })
    }

    /// Whether `path` is on the way to a mount, and so a directory whatever its own backend says.
    pub(crate) fn is_junction(&self, path: &VirtualPath) -> bool {
        self.beneath(path).next().is_some()
    }

    /// `filter`, less what the mounts beneath `dir` hide.
    pub(crate) fn unshadowed(&self, dir: &VirtualPath, filter: &Filter) -> Filter {
        let mounts: Arc<[_]> = self.beneath(dir).map(|route| route.outer.clone()).collect();
        if mounts.is_empty() { filter.clone() } else { filter.clone().and(Unshadowed(mounts)) }
    }

    /// Whether `path` is a mount's root or a junction. Either is always a directory.
    fn is_root_or_junction(&self, path: &VirtualPath) -> bool {
        self.is_junction(path) || self.route(path).outer == *path
    }

    /// A backend never hides its own root, so a filter that hides a mount is applied here.
    pub(crate) fn check_root(&self, path: &VirtualPath, filter: &Filter) -> Result<()> {
        if self.is_root_or_junction(path) {
            visible(filter, path, Some(Entry::dir(path.clone())))?;
        }
        Ok(())
    }

    /// The index of the route for a call that needs a file, which a junction cannot be.
    fn route_file(&self, path: &VirtualPath, filter: &Filter) -> Result<usize> {
        if self.is_junction(path) {
            filter.check(path)?;
            return Err(Error::is_a_directory(path));
        }
        Ok(self.route_index(path))
    }

    /// Sends each backend its share of a batch, and puts the answers back in order.
    async fn scatter<'a, I, T, F: Future<Output = Vec<Result<T>>>>(
        &'a self,
        items: Vec<I>,
        route_of: impl Fn(&I) -> Result<usize>,
        send: impl Fn(&'a Shifted, Vec<I>) -> F,
    ) -> Vec<Result<T>> {
        let indexes: Vec<_> = items.iter().map(route_of).collect();
        let mut shares: Vec<Vec<I>> = self.routes.iter().map(|_| Vec::new()).collect();
        for (item, index) in items.into_iter().zip(&indexes) {
            if let Ok(index) = index {
                shares[*index].push(item);
            }
        }
        let sent = self.routes.iter().zip(shares).map(|(route, share)| {
            let sent = (!share.is_empty()).then(|| send(route, share));
            async move {
                match sent {
                    Some(sent) => sent.await.into_iter(),
                    None => Vec::new().into_iter(),
                }
            }
        });
        let mut answers_by_route = join_all(sent.collect::<Vec<_>>()).await;
        let mut answers = Vec::with_capacity(indexes.len());
        for index in indexes {
            match index {
                Ok(index) => answers.extend(answers_by_route[index].next()),
                Err(refusal) => answers.push(Err(refusal)),
            }
        }
        answers
    }
}

#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl Backend for Composite {
    /// A promise holds if every backend makes it. Something can be done if any backend can do it.
    fn capabilities(&self) -> Capabilities {
        use Capability::{Delete, Documents, EmptyDirectories, Write};
        let each: Vec<_> = self.routes.iter().map(Backend::capabilities).collect();
        let holds = |capability: &Capability| match capability {
            Write | Delete | Documents | EmptyDirectories => {
                each.iter().any(|one| one.has(*capability))
            }
            _ => each.iter().all(|one| one.has(*capability)),
        };
        let mounts = each.iter().enumerate().flat_map(|(index, one)| {
            let shown = one.mounts().iter().filter(move |it| self.route_index(&it.path) == index);
            shown.map(|it| it.clone().is_read_only(it.is_read_only || !one.has(Write)))
        });
        let held = Capability::ALL.iter().copied().filter(holds);
        held.fold(Capabilities::none(), Capabilities::with).with_mounts(mounts)
    }

    async fn stat(&self, path: &VirtualPath, options: StatOptions) -> Result<Entry> {
        if self.is_root_or_junction(path) {
            return visible(&options.context.filter, path, Some(Entry::dir(path.clone())));
        }
        self.route(path).stat(path, options).await
    }

    async fn ls(&self, path: &VirtualPath, options: LsOptions) -> Result<Listing> {
        self.check_root(path, &options.context.filter)?;
        if !self.is_junction(path) {
            return self.route(path).ls(path, options).await;
        }
        let mut own = options.clone();
        own.context.filter = self.unshadowed(path, &options.context.filter);
        let Listing { mut entries, skipped, next, occupied, .. } =
            or_empty(self.route(path).ls(path, own).await)?;
        entries.extend(self.children_towards_mounts(path).map(Entry::dir));
        let mut listing = paginate(entries, skipped, &options);
        listing.next = listing.next.or(next);
        listing.occupied = occupied;
        Ok(listing)
    }

    async fn read(&self, path: &VirtualPath, options: ReadOptions) -> Result<ReadResult> {
        self.routes[self.route_file(path, &options.context.filter)?].read(path, options).await
    }

    async fn write(
        &self,
        path: &VirtualPath,
        text: &str,
        options: WriteOptions,
    ) -> Result<Written> {
        self.routes[self.route_file(path, &options.context.filter)?]
            .write(path, text, options)
            .await
    }

    async fn edit(&self, path: &VirtualPath, options: EditOptions) -> Result<Edited> {
        self.routes[self.route_file(path, &options.context.filter)?].edit(path, options).await
    }

    async fn delete(&self, path: &VirtualPath, options: DeleteOptions) -> Result<Deleted> {
        self.check_root(path, &options.context.filter)?;
        if self.is_junction(path) {
            self.delete_across(path, options).await
        } else {
            self.route(path).delete(path, options).await
        }
    }

    async fn glob(&self, path: &VirtualPath, options: GlobOptions) -> Result<GlobResult> {
        self.check_root(path, &options.context.filter)?;
        if self.is_junction(path) {
            self.glob_across(path, options).await
        } else {
            self.route(path).glob(path, options).await
        }
    }

    async fn grep(&self, path: &VirtualPath, options: GrepOptions) -> Result<GrepResult> {
        self.check_root(path, &options.context.filter)?;
        if self.is_junction(path) {
            self.grep_across(path, options).await
        } else {
            self.route(path).grep(path, options).await
        }
    }

    async fn upload(&self, files: Vec<Upload>, options: UploadOptions) -> Vec<Result<Written>> {
        let route_of = |file: &Upload| self.route_file(&file.path, &options.context.filter);
        self.scatter(files, route_of, |route, files| route.upload(files, options.clone())).await
    }

    async fn download(
        &self,
        paths: &[VirtualPath],
        options: DownloadOptions,
    ) -> Vec<Result<Download>> {
        let options = &options;
        let route_of = |path: &VirtualPath| self.route_file(path, &options.context.filter);
        self.scatter(paths.to_vec(), route_of, |route, paths| async move {
            route.download(&paths, options.clone()).await
        })
        .await
    }

    async fn check(&self, changes: &[Proposal], context: CallContext) -> Vec<Error> {
        let mut refusals = Vec::new();
        let mut shares = vec![Vec::new(); self.routes.len()];
        for proposal in changes {
            match proposal.change {
                // A junction is a directory already, whatever its own backend has there.
                Proposed::Dir if self.is_junction(&proposal.path) => {}
                Proposed::Mode(_) | Proposed::RemoveDir => {
                    shares[self.route_index(&proposal.path)].push(proposal.clone())
                }
                _ => match self.route_file(&proposal.path, &context.filter) {
                    Ok(index) => shares[index].push(proposal.clone()),
                    Err(refusal) => refusals.push(refusal),
                },
            }
        }
        for (route, share) in self.routes.iter().zip(shares).filter(|(_, it)| !it.is_empty()) {
            refusals.extend(route.check(&share, context.clone()).await);
        }
        refusals
    }

    fn executor(&self) -> Option<&dyn Executor> {
        self.routes[0].backend.executor()
    }

    fn may_bypass(&self, dir: &VirtualPath) -> bool {
        self.route(dir).may_bypass(dir)
    }

    fn nodes(&self) -> Option<&dyn Nodes> {
        Some(self)
    }

    fn mover(&self) -> Option<&dyn Mover> {
        Some(self)
    }
}

#[async_trait]
impl Mover for Composite {
    async fn transfer(
        &self,
        source: &VirtualPath,
        destination: &VirtualPath,
        options: TransferOptions,
    ) -> Result<Transferred> {
        let is_within_one = self.route_index(source) == self.route_index(destination)
            && !self.is_junction(source)
            && !self.is_junction(destination);
        if is_within_one {
            return self.route(source).transfer(source, destination, options).await;
        }
        Box::pin(transfer_by_copying(self, source, destination, options)).await
    }
}
