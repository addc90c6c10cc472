//! Moves and copies among real files, with their modes, links and empty directories (rule V5).

use std::collections::HashSet;

use agentfs_changes::Seen;
use agentfs_core::{
    Error, ErrorKind, Mover, NodeKind, Result, TransferOptions, Transferred, VirtualPath,
    async_trait,
};
use agentfs_kit::{check_apart, check_may_replace, transfer_by_copying};

use super::{
    Draft,
    copy_up::Parents,
    links::Resolved,
    view::{Side, View},
};
use crate::access::passes;

/// One file, link or directory that is to be moved or copied.
struct Item {
    from: VirtualPath,
    side: Side,
    kind: NodeKind,
    to: VirtualPath,
    replaces: bool,
}

#[async_trait]
impl Mover for Draft {
    async fn transfer(
        &self,
        source: &VirtualPath,
        destination: &VirtualPath,
        options: TransferOptions,
    ) -> Result<Transferred> {
        if !self.holds_drafted(source) && !self.holds_drafted(destination) {
            return agentfs_kit::transfer(&**self.base(), source, destination, options).await;
        }
        let capabilities = &self.0.capabilities;
        let is_within_one = capabilities.mount_of(source) == capabilities.mount_of(destination)
            && !capabilities.holds_mount(source)
            && !capabilities.holds_mount(destination);
        if !is_within_one || !self.is_real(source) {
            return Box::pin(transfer_by_copying(self, source, destination, options)).await;
        }
        check_apart(source, destination)?;
        let from = source.clone();
        let to = destination.clone();
        let context = options.context.clone();
        let transfer = move |view: View, context| view.transfer(from, to, options.context(context));
        self.change(vec![destination.clone(), source.clone()], &context, transfer).await
    }
}

impl View {
    async fn transfer(
        mut self,
        source: VirtualPath,
        destination: VirtualPath,
        options: TransferOptions,
    ) -> Result<Transferred> {
        let from =
            self.resolve(&source, !options.is_move, &options.source_context().filter).await?;
        let to = self.resolve_destination(&destination, &options).await?;
        check_apart(&from.real, &to.real).map_err(|error| error.at(&destination))?;
        let items = self.plan(&from, &to, &options).await?;
        if !options.dry_run {
            self.make_way(&to.real, Parents::Make).await?;
            for item in items.iter().filter(|item| item.replaces) {
                self.copy_up(&item.to).await?;
            }
            let new = items.iter().filter(|item| !item.replaces).map(|item| item.to.clone());
            self.claim_new(&Vec::from_iter(new)).await?;
            if options.is_move {
                self.move_all(&items, &options).await?;
            } else {
                self.copy_all(&items).await?;
            }
        }
        Ok(Transferred::new(items.iter().filter(|item| item.kind != NodeKind::Dir).count() as u64))
    }

    /// A link to a directory stands for that directory, but not for a program's `rename`.
    async fn resolve_destination(
        &self,
        path: &VirtualPath,
        options: &TransferOptions,
    ) -> Result<Resolved> {
        let filter = options.destination_context().filter;
        if !options.is_system_call
            && let Ok(followed) = self.resolve(path, true, &filter).await
            && self.find(&followed.real).await?.is_some_and(|(_, node)| node.kind == NodeKind::Dir)
        {
            return Ok(followed);
        }
        self.resolve(path, false, &filter).await
    }

    /// Makes every check. The source itself is the first item.
    async fn plan(
        &self,
        from: &Resolved,
        to: &Resolved,
        options: &TransferOptions,
    ) -> Result<Vec<Item>> {
        let taken = from.context(&options.source_context()).filter;
        let written = to.context(&options.destination_context()).filter;
        // The paths as they were asked for hold no mount, but a link may lead to one that does.
        let capabilities = &self.draft.0.capabilities;
        if options.is_move && capabilities.holds_mount(&from.real) {
            return Err(Error::transfers_protected_files(&from.asked));
        }
        let mut items = Vec::<Item>::new();
        // The directories above something that a copy leaves out.
        let mut hiding = HashSet::new();
        // If nothing is at the destination itself, there is no need to look beneath it.
        let mut is_merge = true;
        for (path, side, node) in self.walk(&from.real).await? {
            let is_top = path == from.real;
            let is_dir = node.kind == NodeKind::Dir;
            let is_reached = path
                .ancestors()
                .take_while(|dir| dir.starts_with(&from.real))
                .all(|dir| taken.enters(&dir));
            let may_take = passes(&taken, &path, is_dir) && is_reached;
            if !may_take {
                if is_top {
                    return Err(Error::filtered(&from.asked));
                }
                if options.is_move {
                    return Err(Error::transfers_protected_files(&from.asked));
                }
                hiding.extend(path.ancestors());
                continue;
            }
            let new_path = path.rebase(&from.real, &to.real).map_err(|_| {
                let message = "would have too long a path at the destination";
                Error::new(ErrorKind::InvalidPath, message).at(&from.as_asked(&path))
            })?;
            let leaves_mount = capabilities.mount_of(&new_path) != capabilities.mount_of(&to.real);
            if leaves_mount || !passes(&written, &new_path, is_dir) {
                if is_top {
                    return Err(Error::filtered(&to.asked));
                }
                return Err(Error::transfers_protected_files(&to.asked));
            }
            let old = if is_merge { self.find(&new_path).await? } else { None };
            if is_top && old.is_none() {
                is_merge = false;
            }
            if let Some((_, old)) = &old {
                let shown = to.as_asked(&new_path);
                check_may_replace(&shown, is_dir, old.kind == NodeKind::Dir, options.overwrite)?;
                if node.kind == NodeKind::Link
                    && old.kind == NodeKind::File
                    && !options.is_system_call
                {
                    return Err(Error::new(
                        ErrorKind::Unsupported,
                        "is a file, which a link cannot replace",
                    )
                    .at(&shown));
                }
            }
            items.push(Item {
                from: path,
                side,
                kind: node.kind,
                to: new_path,
                replaces: old.is_some(),
            });
        }
        // The copy of a directory with nothing but hidden files would give them away.
        let shown = items.iter().filter(|item| !hiding.contains(&item.from));
        let holding: HashSet<_> = shown.flat_map(|item| item.from.ancestors()).collect();
        items.retain(|item| !hiding.contains(&item.from) || holding.contains(&item.from));
        if items.is_empty() {
            return Err(from.missing(&taken));
        }
        self.check_parents(&to.real).await.map_err(|error| to.error(error))?;
        Ok(items)
    }

    /// The source is first made the layer's alone, which changes nothing that shows. The move
    /// itself is then one rename.
    async fn move_all(&mut self, items: &[Item], options: &TransferOptions) -> Result<()> {
        let mut covered = Vec::new();
        for item in items.iter().rev() {
            let is_copied = matches!(item.kind, NodeKind::File | NodeKind::Dir | NodeKind::Link);
            if is_copied && item.side == Side::Base {
                self.copy_up(&item.from).await?;
            }
            covered.push((item.from.clone(), if is_copied { Side::Layer } else { item.side }));
        }
        self.cover(&covered).await?;
        let Item { from, to, .. } = &items[0];
        let layer = self.layer(from);
        let moving = TransferOptions::moving().overwrite(options.overwrite);
        let moving = moving.is_system_call(options.is_system_call).context(layer.context.clone());
        agentfs_kit::transfer(&*layer.backend, from, to, moving).await.map(drop)
    }

    async fn copy_all(&self, items: &[Item]) -> Result<()> {
        for item in items.iter().filter(|item| !item.replaces || item.kind != NodeKind::Dir) {
            let (source, content) = self.on(item.side, &item.from).read(&item.from).await?;
            let layer = self.layer(&item.to);
            let mut old = if item.replaces { layer.look(&item.to).await? } else { Seen::NOTHING };
            if item.replaces && (old.state.content().is_none() || source.state.content().is_none())
            {
                layer.remove(&item.to, &old).await?;
                old = Seen::NOTHING;
            }
            self.put(&item.to, &source, content, &old, false).await?;
        }
        Ok(())
    }
}
