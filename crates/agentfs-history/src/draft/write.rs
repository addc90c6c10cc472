//! Writes, edits and uploads. Each path is made the layer's, and the layer then does the rest.

use std::collections::HashSet;

use agentfs_core::{
    BackendExt, CallContext, DownloadOptions, EditOptions, Edited, Error, ErrorKind, Node,
    NodeKind, Precondition, Result, Upload, UploadOptions, VirtualPath, WriteOptions, Written,
};
use agentfs_kit::{
    CallContextExt,
    rewrite::{self, editing},
};

use super::{
    copy_up::Parents,
    links::Resolved,
    view::{Side, View},
};
use crate::{batches::scan_around, concurrently};

/// The new files of one call. They are claimed together.
#[derive(Default)]
struct Fresh {
    files: HashSet<VirtualPath>,
    parents: HashSet<Option<VirtualPath>>,
}

type Found = Option<(Side, Node)>;

impl View {
    async fn find_file(
        &self,
        path: &VirtualPath,
        context: &CallContext,
    ) -> Result<(Resolved, Found)> {
        let target = self.resolve(path, true, &context.filter).await?;
        target.check(&context.filter)?;
        let found = self.find(&target.real).await.map_err(|error| target.error(error))?;
        match found.as_ref().map(|(_, node)| node.kind) {
            None | Some(NodeKind::File) => Ok((target, found)),
            Some(NodeKind::Dir) => Err(Error::is_a_directory(path)),
            Some(_) => {
                let message = "is a pipe, a socket or a device, not a file";
                Err(Error::new(ErrorKind::Unsupported, message).at(path))
            }
        }
    }

    /// Readies the layer for a write to `path`. Gives the precondition as it stands for the layer,
    /// whose versions are not the base's.
    async fn prepare(
        &mut self,
        path: &VirtualPath,
        found: Found,
        precondition: Precondition,
        fresh: &mut Fresh,
    ) -> Result<Precondition> {
        match found {
            // An earlier file of the same call is about to be there.
            None if fresh.files.contains(path) => {}
            Some((Side::Layer, _)) => self.cover(&[(path.clone(), Side::Layer)]).await?,
            Some((Side::Base, _)) if precondition == Precondition::Any => {
                self.copy_up(path).await?;
            }
            Some((Side::Base, _)) => {
                let version = self.base.stat(path).await?.and_then(|file| file.version);
                precondition.check(path, version.as_ref())?;
                if self.copy_up(path).await? {
                    let copy = self.layer(path).stat(path).await?;
                    return Ok(Precondition::unchanged(copy.and_then(|file| file.version)));
                }
            }
            None => {
                precondition.check(path, None)?;
                if path.ancestors().any(|dir| fresh.files.contains(&dir)) {
                    return Err(Error::parent_is_a_file(path));
                }
                if !fresh.parents.contains(&path.parent()) {
                    self.make_way(path, Parents::Make).await?;
                    fresh.parents.insert(path.parent());
                }
                fresh.files.insert(path.clone());
            }
        }
        Ok(precondition)
    }

    async fn claim(&mut self, fresh: Fresh) -> Result<()> {
        self.claim_new(&Vec::from_iter(fresh.files)).await
    }

    pub(super) async fn write(
        mut self,
        path: VirtualPath,
        text: String,
        options: WriteOptions,
    ) -> Result<Written> {
        let (target, found) = self.find_file(&path, &options.context).await?;
        let write = async {
            let real = &target.real;
            let settings = self.draft.settings_at(real);
            settings.check_size(real, text.len() as u64)?;
            let mut fresh = Fresh::default();
            let precondition =
                self.prepare(real, found, options.precondition.clone(), &mut fresh).await?;
            self.claim(fresh).await?;
            let context = target.context(&options.context);
            let options = options.precondition(precondition).context(context);
            let layer = &*self.layer(real).backend;
            if self.draft.is_set_like_store(real) {
                return layer.write(real, &text, options).await;
            }
            rewrite::write_through(layer, real, &text, &options, settings).await
        };
        write.await.map_err(|error| target.error(error))
    }

    pub(super) async fn edit(mut self, path: VirtualPath, options: EditOptions) -> Result<Edited> {
        let (target, found) = self.find_file(&path, &options.context).await?;
        let edit = async {
            let real = &target.real;
            match found {
                None => return Err(Error::not_found(real)),
                Some((Side::Base, _)) => self.try_edit(real, &options).await?,
                Some((Side::Layer, _)) => {}
            }
            let precondition = options.precondition.clone();
            let precondition =
                self.prepare(real, found, precondition, &mut Fresh::default()).await?;
            let context = target.context(&options.context);
            let layer = &*self.layer(real).backend;
            if self.draft.is_set_like_store(real) {
                return layer.edit(real, options.precondition(precondition).context(context)).await;
            }
            let edit = editing(real, options.precondition(precondition));
            let settings = self.draft.settings_at(real);
            let (written, count) = rewrite::through(layer, real, edit, settings, &context).await?;
            Ok(Edited::new(written, count))
        };
        edit.await.map_err(|error| target.error(error))
    }

    /// A copy has a new version, so an edit that is going to miss must not make one.
    async fn try_edit(&self, path: &VirtualPath, options: &EditOptions) -> Result<()> {
        let download = DownloadOptions::new().context(self.base.context.clone());
        let file = self.base.backend.download_one(path, download).await?;
        options.precondition.check(path, file.entry.version.as_ref())?;
        let settings = self.draft.settings_at(path).reading(options.context.encoding());
        agentfs_kit::edit(path, &file.bytes, &options.replacements, &settings).map(drop)
    }

    pub(super) async fn upload(
        mut self,
        files: Vec<Upload>,
        options: UploadOptions,
    ) -> Result<Vec<Result<Written>>> {
        let paths: Vec<_> = files.iter().map(|file| file.path.clone()).collect();
        let in_base = scan_around(&self.base, &paths).await?;
        let find = async |Upload { path, .. }: &Upload| {
            if in_base.as_ref().is_some_and(|base| !base.nodes.contains_key(path))
                && !self.claims.reaches(path)
            {
                let target = Resolved { asked: path.clone(), real: path.clone() };
                return Ok(target.check(&options.context.filter).map(|()| (target, None)));
            }
            Ok(self.find_file(path, &options.context).await)
        };
        let found = concurrently(files.iter().map(find).collect()).await?;
        let mut fresh = Fresh::default();
        let mut ready = Vec::new();
        let mut targets = Vec::<Result<Resolved>>::new();
        for (mut file, found) in files.into_iter().zip(found) {
            let prepare = async {
                let (target, found) = found?;
                self.draft
                    .settings_at(&file.path)
                    .check_size(&file.path, file.bytes.len() as u64)?;
                let precondition = self
                    .prepare(
                        &target.real,
                        found,
                        std::mem::take(&mut file.precondition),
                        &mut fresh,
                    )
                    .await;
                let precondition = precondition.map_err(|error| target.error(error))?;
                ready.push(file.path(target.real.clone()).precondition(precondition));
                Ok(target)
            };
            targets.push(prepare.await);
        }
        self.claim(fresh).await?;
        let mut stored = self.real_layer().backend.upload(ready, options).await.into_iter();
        let mut answers = Vec::with_capacity(targets.len());
        for target in targets {
            match target {
                Ok(target) => {
                    if let Some(written) = stored.next() {
                        answers.push(written.map_err(|error| target.error(error)));
                    }
                }
                Err(refusal) => answers.push(Err(refusal)),
            }
        }
        Ok(answers)
    }
}
