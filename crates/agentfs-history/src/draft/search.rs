//! Searching both sides, each in its own way, and merging what they find.

use std::collections::BTreeSet;

use agentfs_changes::if_there;
use agentfs_core::{
    Backend, CallContext, Filter, Gaps, GlobOptions, GlobResult, GrepOptions, GrepResult, NodeKind,
    PathFilter, Result, SkipCause, StatOptions, VirtualPath,
};
use agentfs_kit::{CallContextExt, GlobCollector, GrepCollector, Scope};

use super::{
    Draft,
    ignores::Unignored,
    links::Resolved,
    view::{Side, View},
};

/// What a search is about, whatever it looks for.
struct Asked<'a> {
    root: &'a Resolved,
    context: &'a CallContext,
    glob: Option<&'a str>,
    include_ignored: bool,
}

/// Admits the files of the mounts that have this encoding.
#[derive(Debug)]
struct InEncoding(Draft, Option<&'static str>);

impl PathFilter for InEncoding {
    fn admits(&self, path: &VirtualPath) -> bool {
        self.0.encoding_at(path) == self.1
    }

    fn enters(&self, _: &VirtualPath) -> bool {
        true
    }
}

impl View {
    /// The sides to search, each with its context. With several, any may lack the directory.
    async fn legs(&self, asked: Asked<'_>) -> Result<Vec<(Side, CallContext)>> {
        let root = &asked.root.real;
        let mut context = asked.root.context(asked.context);
        if !self.claims.reaches(root) && !self.claims.hides(root) {
            return Ok(vec![(Side::Base, context)]);
        }
        let (side, node) =
            self.find(root).await?.ok_or_else(|| asked.root.missing(&context.filter))?;
        if node.kind != NodeKind::Dir {
            context.set_encoding(context.encoding().or(self.draft.encoding_at(root)));
            return Ok(vec![(side, context)]);
        }
        self.on(side, root).backend.stat(root, StatOptions::new().context(context.clone())).await?;
        let mut own = context.clone();
        let may_ignore = self.draft.0.real.iter().any(|mount| self.draft.ignores_files_at(mount));
        if may_ignore && !asked.include_ignored {
            own.filter = own.filter.and(Unignored::load(self, root, asked.glob, &context).await?);
        }
        let mut legs =
            Vec::from_iter(self.by_encoding(own).into_iter().map(|it| (Side::Layer, it)));
        if !self.claims.hides(root) {
            legs.push((Side::Base, self.uncovered(&context, !asked.include_ignored)));
        }
        Ok(legs)
    }

    /// The layer holds the files of every mount, so it is searched once for each of their encodings.
    fn by_encoding(&self, context: CallContext) -> Vec<CallContext> {
        let mounts = self.draft.0.capabilities.mounts();
        let encodings = BTreeSet::from_iter(mounts.iter().map(agentfs_kit::legacy_encoding));
        let is_mixed = encodings.len() > 1;
        let narrowed = |encoding| {
            let mut context = context.clone();
            context.set_encoding(context.encoding().or(encoding));
            if is_mixed {
                context.filter = context.filter.and(InEncoding(self.draft.clone(), encoding));
            }
            context
        };
        encodings.into_iter().map(narrowed).collect()
    }

    /// Whether the sides cannot tell where their links lead, which may be to the other side.
    fn judges_links(&self) -> bool {
        !self.claims.bases.is_empty()
    }

    /// Drops the links that one side named and that add nothing in the merged tree (rule S7).
    async fn judge_links(&self, gaps: &mut Gaps, scope: &Scope, filter: &Filter, by_name: bool) {
        for skipped in std::mem::take(&mut gaps.skipped) {
            let link = &skipped.path;
            if skipped.cause != SkipCause::Link
                || !self.draft.has_real_base(link)
                || scope.misses_link(link, self.follow(link, filter).await, by_name)
            {
                gaps.skipped.push(skipped);
            }
        }
    }

    /// Where `link` leads in the merged tree, and whether a directory is there.
    async fn follow(
        &self,
        link: &VirtualPath,
        filter: &Filter,
    ) -> Result<(Option<VirtualPath>, bool)> {
        let target = self.resolve(link, true, filter).await?;
        let stat = StatOptions::new().context(self.base.context.clone().filter(filter.clone()));
        let entry = self.draft.stat(&target.real, stat).await?;
        Ok((Some(target.real), entry.is_dir))
    }

    /// Adds one side's files to the others', under the names that were asked for.
    fn gather<T>(
        &self,
        side: Side,
        root: &Resolved,
        mut files: Vec<T>,
        missed: Gaps,
        path_of: impl Fn(&mut T) -> &mut VirtualPath,
        gaps: &mut Gaps,
    ) -> Vec<T> {
        files.retain_mut(|file| {
            let path = path_of(file);
            let shows = side == Side::Layer || !self.claims.hides(path);
            *path = root.as_asked(path);
            shows
        });
        gaps.capped |= missed.capped;
        gaps.timed_out |= missed.timed_out;
        for mut skipped in missed.skipped {
            skipped.path = root.as_asked(&skipped.path);
            gaps.skipped.push(skipped);
        }
        files
    }

    pub(super) async fn glob(&self, root: &Resolved, options: GlobOptions) -> Result<GlobResult> {
        let glob = options.pattern.as_deref();
        let include_ignored = options.include_ignored;
        let legs =
            self.legs(Asked { root, context: &options.context, glob, include_ignored }).await?;
        let merged = options.clone().context(root.context(&options.context));
        let scope = Scope::of_glob(&root.real, &merged)?;
        let mut found = GlobCollector::new(&options);
        let mut files = Vec::new();
        let may_lack = legs.len() > 1;
        for (side, context) in legs {
            // The layer's own disk knows nothing of the base's ignore rules.
            let leg = options
                .clone()
                .context(context)
                .every_link(options.every_link || self.judges_links())
                .include_ignored(include_ignored || side == Side::Layer);
            let part = self.on(side, &root.real).backend.glob(&root.real, leg).await;
            let mut part = if may_lack { if_there(part)?.unwrap_or_default() } else { part? };
            if self.judges_links() && !options.every_link {
                self.judge_links(&mut part.gaps, &scope, &merged.context.filter, true).await;
            }
            found.count(part.unlisted);
            let shown =
                self.gather(side, root, part.files, part.gaps, |it| &mut it.path, found.gaps());
            files.extend(shown);
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
        files.dedup_by(|a, b| a.path == b.path);
        for file in files {
            found.push(file);
        }
        Ok(found.finish())
    }

    pub(super) async fn grep(&self, root: &Resolved, options: GrepOptions) -> Result<GrepResult> {
        let glob = options.glob.as_deref();
        let include_ignored = options.include_ignored;
        let legs =
            self.legs(Asked { root, context: &options.context, glob, include_ignored }).await?;
        let merged = options.clone().context(root.context(&options.context));
        let scope = Scope::of_grep(&root.real, &merged)?;
        let mut found = GrepCollector::new(&options);
        let mut files = Vec::new();
        let may_lack = legs.len() > 1;
        for (side, context) in legs {
            let leg = options
                .clone()
                .context(context)
                .every_link(options.every_link || self.judges_links())
                .include_ignored(include_ignored || side == Side::Layer);
            let part = self.on(side, &root.real).backend.grep(&root.real, leg).await;
            let mut part = if may_lack { if_there(part)?.unwrap_or_default() } else { part? };
            if self.judges_links() && !options.every_link {
                self.judge_links(&mut part.gaps, &scope, &merged.context.filter, false).await;
            }
            let shown =
                self.gather(side, root, part.files, part.gaps, |it| &mut it.path, found.gaps());
            files.extend(shown);
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
        files.dedup_by(|a, b| a.path == b.path);
        for file in files {
            found.push(file);
        }
        Ok(found.finish())
    }
}
