//! Listing a directory that both sides may have.

use std::collections::BTreeMap;

use agentfs_changes::{Children, if_there};
use agentfs_core::{
    Backend, Entry, Error, Listing, LsOptions, Node, NodeKind, Result, Skipped, StatOptions,
    VirtualPath,
};

use super::{links::Resolved, view::View};

impl View {
    /// The real files in a directory that shows.
    pub(super) async fn children(&self, dir: &VirtualPath) -> Result<Children> {
        let mut named = BTreeMap::<String, Option<Node>>::new();
        let mut unnameable = 0;
        if !self.claims.hides(dir)
            && let Some(base) = if_there(self.base.children(dir).await)?.flatten()
        {
            let shows = |name: &str| dir.join(name).is_ok_and(|path| !self.claims.covers(&path));
            named.extend(base.named.into_iter().filter(|(name, _)| shows(name)));
            unnameable = base.unnameable;
        }
        if self.claims.reaches(dir)
            && let Some(own) = if_there(self.layer(dir).children(dir).await)?.flatten()
        {
            // The way to a mount is the base's to describe.
            let is_own = |name: &str| dir.join(name).is_ok_and(|path| self.draft.is_real(&path));
            named.extend(own.named.into_iter().filter(|(name, _)| is_own(name)));
        }
        Ok(Children { named: named.into_iter().collect(), unnameable })
    }

    /// Both sides are listed whole, since a page of the base may be all covered.
    pub(super) async fn ls(&self, dir: &Resolved, options: LsOptions) -> Result<Listing> {
        let real = &dir.real;
        let context = dir.context(&options.context);
        let side = self.side_of(real).await?.ok_or_else(|| dir.missing(&context.filter))?;
        let may_link_to_draft = self.draft.has_real_base(real) && !self.claims.bases.is_empty();
        if !self.claims.reaches(real) && !may_link_to_draft {
            return self.base.backend.ls(&dir.asked, options).await;
        }
        let stat = StatOptions::new().context(context.clone());
        if !self.on(side, real).backend.stat(real, stat).await?.is_dir {
            return Err(Error::not_a_directory(real));
        }

        let mut entries = Vec::new();
        let mut skipped = Vec::new();
        if self.claims.reaches(real) {
            let own = self.layer(real).backend.ls(real, LsOptions::new().context(context.clone()));
            let own = if_there(own.await)?.unwrap_or_default();
            entries = own.entries;
            skipped = own.skipped;
        }
        if !self.claims.hides(real) {
            let base = LsOptions::new().context(self.uncovered(&context, false));
            let base = if_there(self.base.backend.ls(real, base).await)?.unwrap_or_default();
            skipped.extend(base.skipped);
            for entry in base.entries {
                let may_be_emptied = entry.is_dir && !self.draft.has_real_base(&entry.path);
                if !may_be_emptied || !self.is_emptied(&entry.path).await? {
                    entries.push(entry);
                }
            }
        }
        if may_link_to_draft {
            self.follow_links(real, &context, &mut entries, &mut skipped).await?;
        }
        for entry in &mut entries {
            entry.path = dir.as_asked(&entry.path);
        }
        for skip in &mut skipped {
            skip.path = dir.as_asked(&skip.path);
        }
        Ok(agentfs_kit::paginate(entries, skipped, &options))
    }

    /// Each side has followed its links within itself, which may not be where they lead now.
    async fn follow_links(
        &self,
        dir: &VirtualPath,
        context: &agentfs_core::CallContext,
        entries: &mut Vec<Entry>,
        skipped: &mut Vec<Skipped>,
    ) -> Result<()> {
        let mut links = std::collections::HashSet::new();
        for (name, node) in self.children(dir).await?.named {
            if node.is_some_and(|node| node.kind == NodeKind::Link) {
                links.insert(dir.join(&name)?);
            }
        }
        entries.retain(|entry| !links.contains(&entry.path));
        skipped.retain(|it| !links.contains(&it.path));
        for link in links {
            match self.draft.stat(&link, StatOptions::new().context(context.clone())).await {
                Ok(entry) => entries.push(entry),
                Err(error) if error.is_filtered() => {}
                Err(error) => skipped.push(Skipped::because(&link, &error)),
            }
        }
        Ok(())
    }
}
