//! Searches that cover several backends (rules C2 and C3).

use agentfs_core::{
    Backend, CallContext, ErrorKind, Gaps, GlobOptions, GlobResult, GrepOptions, GrepResult,
    Result, VirtualPath,
};
use agentfs_kit::{Glob, GlobCollector, GrepCollector, skip};
use futures::future::join_all;

use crate::{Composite, junction::or_empty, shifted::Shifted};

/// One backend's share of a search.
struct Leg<'a> {
    route: &'a Shifted,
    start: &'a VirtualPath,
    glob: Option<String>,
    context: CallContext,
}

impl Composite {
    pub(crate) async fn glob_across(
        &self,
        root: &VirtualPath,
        options: GlobOptions,
    ) -> Result<GlobResult> {
        let mut found = GlobCollector::new(&options);
        let legs =
            self.legs(root, options.pattern.as_deref(), options.skip_dot_names, &options.context)?;
        let answers = join_all(legs.iter().map(|leg| {
            let mut options = options.clone().context(leg.context.clone());
            options.pattern.clone_from(&leg.glob);
            leg.route.glob(leg.start, options)
        }));
        let answers = answers.await;
        for part in answers.iter().flatten() {
            found.count(part.unlisted);
        }
        let parts = answers.into_iter().map(|part| part.map(|it| (it.files, it.gaps)));
        let files = gather(root, &legs, parts, |file| &file.path, found.gaps())?;
        for file in files {
            found.push(file);
        }
        Ok(found.finish())
    }

    pub(crate) async fn grep_across(
        &self,
        root: &VirtualPath,
        options: GrepOptions,
    ) -> Result<GrepResult> {
        let mut found = GrepCollector::new(&options);
        let legs =
            self.legs(root, options.glob.as_deref(), options.skip_dot_names, &options.context)?;
        let answers = join_all(legs.iter().map(|leg| {
            let mut options = options.clone().context(leg.context.clone());
            options.glob.clone_from(&leg.glob);
            leg.route.grep(leg.start, options)
        }));
        let parts = answers.await.into_iter().map(|part| part.map(|it| (it.files, it.gaps)));
        let files = gather(root, &legs, parts, |file| &file.path, found.gaps())?;
        for file in files {
            found.push(file);
        }
        Ok(found.finish())
    }

    /// The backend that owns `root`, and each mount beneath it in which something could match.
    fn legs<'a>(
        &'a self,
        root: &'a VirtualPath,
        glob: Option<&str>,
        skip_dot_names: bool,
        context: &CallContext,
    ) -> Result<Vec<Leg<'a>>> {
        let glob = glob.map(Glob::new).transpose()?.map(|it| it.skip_dot_names(skip_dot_names));
        let mounts = self.beneath(root).map(|route| (route, &route.outer)).filter(|(_, start)| {
            context.filter.enters(start) && start.ancestors().all(|dir| context.filter.enters(&dir))
        });
        let mut legs = Vec::new();
        for (route, start) in std::iter::once((self.route(root), root)).chain(mounts) {
            let mut own_glob = None;
            if let Some(glob) = &glob {
                own_glob = start.relative_to(root).and_then(|dir| glob.below(dir));
                if own_glob.is_none() {
                    continue;
                }
            }
            let context = context.clone().filter(self.unshadowed(start, &context.filter));
            legs.push(Leg { route, start, glob: own_glob, context });
        }
        Ok(legs)
    }
}

/// Puts the files that the legs found in order, and adds up their gaps.
///
/// A mount that fails makes a wider search partial. It fails only a search of its own paths.
fn gather<T>(
    root: &VirtualPath,
    legs: &[Leg<'_>],
    parts: impl Iterator<Item = Result<(Vec<T>, Gaps)>>,
    path_of: impl Fn(&T) -> &VirtualPath,
    gaps: &mut Gaps,
) -> Result<Vec<T>> {
    let mut files = Vec::new();
    for (leg, part) in legs.iter().zip(parts) {
        let (found, missed) = match part {
            part if leg.start == root => or_empty(part)?,
            Err(error) if error.kind() != ErrorKind::InvalidInput => {
                gaps.skipped.push(skip(leg.start, &error));
                continue;
            }
            part => part?,
        };
        files.extend(found);
        gaps.capped |= missed.capped;
        gaps.timed_out |= missed.timed_out;
        gaps.skipped.extend(missed.skipped);
    }
    files.sort_by(|a, b| path_of(a).cmp(path_of(b)));
    Ok(files)
}
