//! Searches that cover several backends (rules C2 and C3).

use agentfs_core::{
    Backend, CallContext, ErrorKind, Gaps, GlobOptions, GlobResult, GrepOptions, GrepResult,
    Result, Skipped, VirtualPath,
};
use agentfs_kit::{Glob, GlobCollector, GrepCollector};
use futures::future::join_all;

use crate::{Composite, composite::or_empty, shifted::Shifted};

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
        let legs = self.legs(root, options.pattern.as_deref(), &options.context)?;
        let answers = join_all(legs.iter().map(|leg| {
            let mut options = options.clone().context(leg.context.clone());
            options.pattern.clone_from(&leg.glob);
            leg.route.glob(leg.start, options)
        }));
        let mut files = Vec::new();
        for (leg, answer) in legs.iter().zip(answers.await) {
            let part = leg.tolerate(root, answer, found.gaps())?;
            files.extend(part.files);
            add_gaps(found.gaps(), part.gaps);
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
        files.into_iter().for_each(|file| found.push(file));
        Ok(found.finish())
    }

    pub(crate) async fn grep_across(
        &self,
        root: &VirtualPath,
        options: GrepOptions,
    ) -> Result<GrepResult> {
        let mut found = GrepCollector::new(&options);
        let legs = self.legs(root, options.glob.as_deref(), &options.context)?;
        let answers = join_all(legs.iter().map(|leg| {
            let mut options = options.clone().context(leg.context.clone());
            options.glob.clone_from(&leg.glob);
            leg.route.grep(leg.start, options)
        }));
        let mut files = Vec::new();
        for (leg, answer) in legs.iter().zip(answers.await) {
            let part = leg.tolerate(root, answer, found.gaps())?;
            files.extend(part.files);
            add_gaps(found.gaps(), part.gaps);
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
        files.into_iter().for_each(|file| found.push(file));
        Ok(found.finish())
    }

    /// The backend that owns `root`, and each mount beneath it in which something could match.
    fn legs<'a>(
        &'a self,
        root: &'a VirtualPath,
        glob: Option<&str>,
        context: &CallContext,
    ) -> Result<Vec<Leg<'a>>> {
        let glob = glob.map(Glob::new).transpose()?;
        let mounts = self.beneath(root).map(|route| (route, &route.outer)).filter(|(_, start)| {
            context.filter.enters(start) && start.ancestors().all(|dir| context.filter.enters(&dir))
        });
        let legs =
            [(self.route(root), root)].into_iter().chain(mounts).filter_map(|(route, start)| {
                let glob = match &glob {
                    Some(glob) => Some(glob.below(start.relative_to(root)?)?),
                    None => None,
                };
                let context = context.clone().filter(self.unshadowed(start, &context.filter));
                Some(Leg { route, start, glob, context })
            });
        Ok(legs.collect())
    }
}

impl Leg<'_> {
    /// A mount that fails makes a wider search partial. It fails only a search of its own paths.
    fn tolerate<T: Default>(
        &self,
        root: &VirtualPath,
        answer: Result<T>,
        gaps: &mut Gaps,
    ) -> Result<T> {
        match answer {
            answer if self.start == root => or_empty(answer),
            Err(error) if error.kind() != ErrorKind::InvalidInput => {
                gaps.skipped.push(Skipped::because(self.start, &error));
                Ok(T::default())
            }
            answer => answer,
        }
    }
}

fn add_gaps(all: &mut Gaps, part: Gaps) {
    all.capped |= part.capped;
    all.timed_out |= part.timed_out;
    all.skipped.extend(part.skipped);
}
