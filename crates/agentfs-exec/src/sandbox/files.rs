//! The sandbox's tree, as the file tools see it.
//!
//! The read-only folders answer when a path names them, but are left out of listings and searches
//! from `/`, which would otherwise cover all of `/usr`.

use std::slice;

use agentfs_composite::Composite;
use agentfs_core::{
    Action, Backend, BackendExt, CallContext, Capabilities, DeleteOptions, Deleted, Download,
    DownloadOptions, EditOptions, Edited, Entry, Error, ErrorKind, Executor, GlobOptions,
    GlobResult, GrepOptions, GrepResult, Listing, LsOptions, Mount, Mover, Nodes, Outcome,
    PathFilter, Proposal, ReadOptions, ReadResult, Result, StatOptions, TransferOptions,
    Transferred, Upload, UploadOptions, VirtualPath, WriteOptions, Written, async_trait,
};
use agentfs_disk::Disk;
use agentfs_kit::{Lasting, Outside, Settings, transfer_by_copying};
use agentfs_policy::ReadOnly;

use super::{
    bind::Bind,
    kept::Kept,
    layout::{Layout, WORKSPACE, innermost},
};

#[derive(Debug, Clone)]
pub(super) struct Files {
    /// The scratch, `/tmp` and the workspace.
    own: Composite,
    system: ReadOnly,
    /// Admits what is outside the system folders and the other reserved directories.
    unreserved: Outside,
    /// Admits what is outside the paths that `system` must not show.
    unhidden: Outside,
    home: Option<HomeFiles>,
}

/// The home and the caches.
#[derive(Debug, Clone)]
struct HomeFiles {
    files: Composite,
    tops: Vec<VirtualPath>,
    /// What is mounted for commands, in the home or elsewhere, and is not its own.
    others: Vec<VirtualPath>,
    /// Admits what no pin holds. Nothing is mounted on one here, so the kernel would let it go.
    unpinned: Outside,
}

impl HomeFiles {
    fn new(layout: &Layout, kept: &Kept, base: Disk, settings: Settings) -> Result<Self> {
        let (mut files, mut tops) = (Composite::builder(base), Vec::new());
        let home = Disk::open(&kept.home.source).map(|disk| (&kept.home, disk));
        for opened in [home].into_iter().chain(kept.caches.disks()) {
            let (Bind { at, is_read_only, .. }, disk) = opened?;
            let disk = disk.mounted_at(at.as_str()).with_settings(settings).sync(false);
            files = match is_read_only {
                true => files.mount(at.as_str(), ReadOnly::new(disk)),
                false => files.mount(at.as_str(), disk),
            };
            tops.push(at.clone());
        }
        let others = layout.read_only().map(|bind| &bind.at);
        Ok(Self {
            files: files.build()?,
            tops,
            others: others.chain(layout.moved.iter().map(|(_, at)| at)).cloned().collect(),
            unpinned: Outside::of(kept.pins.iter().map(|pin| pin.at.clone())),
        })
    }

    fn has(&self, path: &VirtualPath) -> bool {
        innermost(&self.tops, path) > innermost(&self.others, path)
    }
}

impl Files {
    pub(super) fn new(workspace: Disk, layout: &Layout, settings: Settings) -> Result<Self> {
        // A link that a command makes is read as the command reads it, so it cannot lead to the
        // host.
        let open =
            |dir, at: &str| Ok::<_, Error>(Disk::open(dir)?.mounted_at(at).with_settings(settings));
        let scratch = open(layout.scratch.root(), "/")?.sync(false);
        let tmp = open(layout.scratch.tmp(), "/tmp")?.sync(false);
        let mut system = Composite::builder(scratch.clone());
        for Bind { source, at, .. } in layout.read_only().filter(|bind| bind.source.is_dir()) {
            system = system.mount(at.as_str(), open(source.clone(), at.as_str())?);
        }
        // Under its host path, the workspace would be held to none of its rules.
        let mut hidden = Layout::where_shown(layout.read_only(), &layout.workspace);
        for host_path in &layout.hidden {
            hidden.extend(Layout::where_shown(layout.read_only(), host_path));
        }
        let mut workspace =
            workspace.mounted_at(VirtualPath::unescape_os(layout.working_dir()).into_owned());
        if layout.linked_mounts().any(|(mount, _)| *mount == WORKSPACE) {
            workspace = workspace.also_mounted_at(WORKSPACE);
        }
        let home = layout
            .kept
            .as_ref()
            .map(|kept| HomeFiles::new(layout, kept, scratch.clone(), settings));
        Ok(Self {
            home: home.transpose()?,
            own: Composite::builder(scratch)
                .mount("/tmp", tmp)
                .mount(WORKSPACE, workspace)
                .build()?,
            system: ReadOnly::new(system.build()?),
            unreserved: Outside::of(layout.reserved()),
            unhidden: Outside::of(hidden),
        })
    }

    /// Chooses the backend that has `path`, and narrows the filter of `context` to suit it.
    fn pick(&self, path: &VirtualPath, context: &mut CallContext) -> Result<&dyn Backend> {
        if let Some(home) = self.home.as_ref().filter(|home| home.has(path)) {
            return Ok(&home.files);
        }
        if self.unreserved.admits(path) {
            // A link leads only within its own mount, so elsewhere it could lead to a mount point.
            if path.segments().next() != Some("workspace") {
                context.narrow(self.unreserved.clone());
            }
            return Ok(&self.own);
        }
        let reaches = |it: &Mount| {
            !it.path.is_root() && (path.starts_with(&it.path) || it.path.starts_with(path))
        };
        if self.system.capabilities().mounts().iter().any(reaches) {
            context.narrow(self.unhidden.clone());
            return Ok(&self.system);
        }
        Err(Error::new(ErrorKind::PermissionDenied, "is a system path that only commands can see")
            .at(path))
    }

    /// As [`pick`](Self::pick), for a change that could take a directory away.
    fn pick_to_remove(
        &self,
        path: &VirtualPath,
        context: &mut CallContext,
    ) -> Result<&dyn Backend> {
        if let Some(home) = self.home.as_ref().filter(|home| home.has(path)) {
            context.narrow(home.unpinned.clone());
        }
        self.pick(path, context)
    }
}

#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl Backend for Files {
    fn capabilities(&self) -> Capabilities {
        let capabilities = self.own.capabilities();
        let mark = |mount: &Mount| {
            let mut mount = mount.clone().is_scratch(mount.path != WORKSPACE);
            let home = self.home.as_ref().filter(|_| mount.is_scratch);
            mount.extensions.set(home.map(|home| Lasting(home.tops.clone())));
            mount
        };
        let mounts: Vec<_> = capabilities.mounts().iter().map(mark).collect();
        capabilities.with_mounts(mounts)
    }

    async fn stat(&self, path: &VirtualPath, mut options: StatOptions) -> Result<Entry> {
        self.pick(path, &mut options.context)?.stat(path, options).await
    }

    async fn ls(&self, path: &VirtualPath, mut options: LsOptions) -> Result<Listing> {
        self.pick(path, &mut options.context)?.ls(path, options).await
    }

    async fn read(&self, path: &VirtualPath, mut options: ReadOptions) -> Result<ReadResult> {
        self.pick(path, &mut options.context)?.read(path, options).await
    }

    async fn write(
        &self,
        path: &VirtualPath,
        text: &str,
        mut options: WriteOptions,
    ) -> Result<Written> {
        self.pick(path, &mut options.context)?.write(path, text, options).await
    }

    async fn edit(&self, path: &VirtualPath, mut options: EditOptions) -> Result<Edited> {
        self.pick(path, &mut options.context)?.edit(path, options).await
    }

    async fn delete(&self, path: &VirtualPath, mut options: DeleteOptions) -> Result<Deleted> {
        // In the scratch, the reserved folders are only empty mount points, and are made again.
        if path.is_root() {
            return self.own.delete(path, options).await;
        }
        self.pick_to_remove(path, &mut options.context)?.delete(path, options).await
    }

    async fn glob(&self, path: &VirtualPath, mut options: GlobOptions) -> Result<GlobResult> {
        self.pick(path, &mut options.context)?.glob(path, options).await
    }

    async fn grep(&self, path: &VirtualPath, mut options: GrepOptions) -> Result<GrepResult> {
        self.pick(path, &mut options.context)?.grep(path, options).await
    }

    async fn upload(&self, files: Vec<Upload>, options: UploadOptions) -> Vec<Result<Written>> {
        let mut answers = Vec::with_capacity(files.len());
        for file in files {
            let mut options = options.clone();
            let answer = match self.pick(&file.path, &mut options.context) {
                Ok(backend) => backend.upload_one(file, options).await,
                Err(error) => Err(error),
            };
            answers.push(answer);
        }
        answers
    }

    async fn download(
        &self,
        paths: &[VirtualPath],
        options: DownloadOptions,
    ) -> Vec<Result<Download>> {
        let mut answers = Vec::with_capacity(paths.len());
        for path in paths {
            let mut options = options.clone();
            let answer = match self.pick(path, &mut options.context) {
                Ok(backend) => backend.download_one(path, options).await,
                Err(error) => Err(error),
            };
            answers.push(answer);
        }
        answers
    }

    async fn check(&self, changes: &[Proposal], context: CallContext) -> Vec<Error> {
        let mut refusals = Vec::new();
        for change in changes {
            let mut context = context.clone();
            match self.pick(&change.path, &mut context) {
                Ok(backend) => {
                    refusals.extend(backend.check(slice::from_ref(change), context).await)
                }
                Err(refusal) => refusals.push(refusal),
            }
        }
        refusals
    }

    fn executor(&self) -> Option<&dyn Executor> {
        None
    }

    fn may_bypass(&self, _: &VirtualPath) -> bool {
        true
    }

    fn nodes(&self) -> Option<&dyn Nodes> {
        Some(self)
    }

    fn mover(&self) -> Option<&dyn Mover> {
        Some(self)
    }
}

#[async_trait]
impl Mover for Files {
    async fn transfer(
        &self,
        source: &VirtualPath,
        destination: &VirtualPath,
        mut options: TransferOptions,
    ) -> Result<Transferred> {
        if !self.unreserved.admits(source) || !self.unreserved.admits(destination) {
            return Box::pin(transfer_by_copying(self, source, destination, options)).await;
        }
        options.context.narrow(self.unreserved.clone());
        self.own.transfer(source, destination, options).await
    }
}

#[async_trait]
impl Nodes for Files {
    async fn perform(
        &self,
        path: &VirtualPath,
        action: Action,
        mut context: CallContext,
    ) -> Result<Option<Outcome>> {
        let backend = match action {
            Action::RemoveDir => self.pick_to_remove(path, &mut context)?,
            _ => self.pick(path, &mut context)?,
        };
        backend.perform_on_nodes(path, action, context).await
    }
}
