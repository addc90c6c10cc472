//! Moving and copying in the best way that the store has (rule V3).

use std::collections::BTreeMap;

use agentfs_changes::{Content, Request, Source, Tree};
use agentfs_core::{
    Capability, Entry, Error, ErrorKind, Filter, Mover, Node, Precondition, Result,
    TransferOptions, Transferred, Version, VirtualPath, async_trait,
};

use super::{StorageBackend, records::ByOwner};
use crate::{Put, Transfer, TransferredFile, traffic::is_outage, transfer::Prepared};

#[async_trait]
impl Mover for StorageBackend {
    /// A directory's records are carried as the files that they are.
    async fn transfer(
        &self,
        source: &VirtualPath,
        destination: &VirtualPath,
        options: TransferOptions,
    ) -> Result<Transferred> {
        self.require(Capability::Write, destination)?;
        if let Some(record) = [source, destination].into_iter().find(|path| self.hides(path)) {
            self.check_write(record, 0, &Filter::default())?;
        }
        let (raw, asked) = (self.raw(), options.clone());
        let options = if self.keeps_records { by_owner(options) } else { options };
        let (prepared, has_records) = futures::try_join!(
            Prepared::new(&raw, source, destination, &options),
            self.may_have_records()
        )?;
        self.check_parents(destination).await?;
        // The store would carry links too, whose new paths have not been held to the rules.
        if !options.destination_context().filter.admits_all_under(destination) {
            prepared.check_no_unseen_links().await?;
        }
        // What is overwritten may be a link, or have a mode, which the raw files do not show.
        if has_records && !prepared.there.nodes.is_empty() && !options.is_system_call {
            let whole = Box::pin(Prepared::new(self, source, destination, &asked)).await?;
            if !options.is_move {
                let content = whole.source.clone();
                return Box::pin(whole.carry_out(&content)).await;
            }
        }
        let listed = prepared.entries().count() as u64;
        let records = prepared.entries().filter(|(path, _)| self.hides(path)).count() as u64;
        if options.dry_run {
            return Ok(Transferred::new(listed - records));
        }
        let has_own_record = has_records && !prepared.top.is_dir;
        let record = if has_own_record { self.record(source).await? } else { None };
        let replaced = if record.is_some() { self.record(destination).await? } else { None };
        if record.is_some() {
            self.set_record(destination, false, record).await?;
        }
        let carry = async {
            if let Some(files) = self.transfer_at_once(&prepared).await? {
                return Ok(files);
            }
            let content = InStore(&raw, prepared.source.clone(), prepared.files.nodes.clone());
            Ok::<_, Error>(prepared.carry_out(&content).await?.files)
        };
        let files = match Box::pin(carry).await {
            Err(error) if record.is_some() && !is_outage(&error) => {
                return self.set_record(destination, false, replaced).await.and(Err(error));
            }
            files => files?,
        };
        if has_own_record && options.is_move {
            self.drop_record(if record.is_some() { source } else { destination }).await;
        }
        Ok(Transferred::new(files.saturating_sub(records)))
    }
}

fn by_owner(mut options: TransferOptions) -> TransferOptions {
    let by_owner = |filter: Filter| {
        if filter.is_open() { filter } else { Filter::default().and(ByOwner(filter)) }
    };
    options.source_filter = by_owner(options.source_filter);
    options.destination_filter = by_owner(options.destination_filter);
    options.context.filter = by_owner(options.context.filter);
    options
}

impl StorageBackend {
    /// A store with atomic trees checks this for itself.
    async fn check_parents(&self, path: &VirtualPath) -> Result<()> {
        if !self.features.capabilities.has(Capability::AtomicTree) {
            for parent in path.ancestors() {
                if self.head(&parent).await?.is_some() && !self.is_dir(&parent).await? {
                    return Err(Error::parent_is_a_file(path));
                }
            }
        }
        Ok(())
    }

    async fn transfer_at_once(&self, prepared: &Prepared<'_>) -> Result<Option<u64>> {
        let request = request(prepared)?;
        let lost = match self.send(&request.destination, || self.storage.transfer(&request)).await {
            Err(lost) if lost.kind() == ErrorKind::OutcomeUnknown => lost,
            answer => return answer,
        };
        // It was all or nothing, so one file tells.
        let Some(first) = request.files.first() else { return Err(lost) };
        match self.head(&first.to).await {
            Ok(Some(file)) if file.version.as_ref() == Some(&first.version) => {
                Ok(Some(request.files.len() as u64))
            }
            _ => Err(lost),
        }
    }
}

/// A store as the source of a copy within itself, and the files as they were listed.
struct InStore<'a>(&'a StorageBackend, Tree<'a>, BTreeMap<VirtualPath, Node>);

#[async_trait]
impl Source for InStore<'_> {
    async fn fetch(&self, files: &[Request]) -> Vec<Result<Content>> {
        self.1.fetch(files).await
    }

    async fn copy(&self, file: &Request, precondition: &Precondition) -> Result<Option<Version>> {
        let listed = self.2.get(&file.from).and_then(|node| node.version.clone());
        let Some(version) = listed else { return Ok(None) };
        let from = Entry::file(file.from.clone(), file.size, version);
        let copy = || self.0.storage.copy(&from, &file.to, precondition);
        match self.0.send(&file.to, copy).await? {
            Some(copy) if copy.size != file.size => {
                let message = "does not hold what was copied to it";
                Err(Error::new(ErrorKind::PreconditionFailed, message).at(&file.to))
            }
            copy => Ok(copy.and_then(|copy| copy.version)),
        }
    }

    async fn still_has(&self, from: &VirtualPath) -> bool {
        self.1.still_has(from).await
    }
}

fn request(prepared: &Prepared<'_>) -> Result<Transfer> {
    let Prepared { options, top, there, .. } = prepared;
    let mut files = Vec::new();
    for (path, node) in prepared.entries() {
        let mut from = Entry::dir(path.clone()).modified(node.modified);
        (from.is_dir, from.size, from.version) = (false, node.size, node.version.clone());
        let to = path.rebase(&top.path, &there.top)?;
        files.push(TransferredFile { from, to, version: Put::fresh_version() });
    }
    let hides_nothing = options.source_context().filter.admits_all_under(&top.path);
    Ok(Transfer {
        source: top.clone(),
        destination: there.top.clone(),
        files,
        is_move: options.is_move,
        overwrite: options.overwrite,
        // A move has been refused already if anything in the source is hidden.
        is_whole: options.is_move || !top.is_dir || hides_nothing,
        time: Put::now(),
    })
}
