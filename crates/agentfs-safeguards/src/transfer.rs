//! Moves and copies under the safeguards. Each file is judged as if it were written where it lands.

use std::{collections::BTreeSet, sync::Arc};

use agentfs_core::{
    Bytes, DeleteOptions, Error, Mover, NodeKind, Result, TransferOptions, Transferred, Upload,
    UploadOptions, VirtualPath, async_trait,
};
use agentfs_kit::transfer;

use crate::{
    Safeguards,
    autorun::{GitFile, is_dot_git, setting_depth},
    filters::{Arrivals, Screen, Use},
    inspector::{Inspector, Role},
    refusals,
    secrets::Suspect,
};

/// The two ends of one file's or one tree's way, with no links in them.
#[derive(Clone, Copy)]
struct Way<'a> {
    from: &'a VirtualPath,
    to: &'a VirtualPath,
}

#[async_trait]
impl Mover for Safeguards {
    async fn transfer(
        &self,
        source: &VirtualPath,
        destination: &VirtualPath,
        mut options: TransferOptions,
    ) -> Result<Transferred> {
        let guard = &self.0;
        let is_near = |path| guard.spot(path).is_some() || guard.holds_area(path);
        if !is_near(source) && !is_near(destination) {
            return transfer(&*guard.backend, source, destination, options).await;
        }
        let context = options.context.clone();
        let taking = if options.is_move {
            Use::removal(&self.0, source, true, &context).await?
        } else {
            Use::Read
        };
        let screen = Screen::new(guard, taking);
        options.source_filter = options.source_filter.and(screen.clone());
        let run = async |options| {
            screen.explain(transfer(&*guard.backend, source, destination, options).await)
        };

        let from = &guard.real_path(source, !options.is_move, &context).await;
        let is_dir = matches!(guard.describe(from, &context).await?, Some((NodeKind::Dir, _)));
        let to = &guard.real_path(destination, is_dir && !options.is_system_call, &context).await;
        let way = Way { from, to };
        if is_dir {
            let arrivals = self.arrivals_at(to, &options).await?;
            let mut trial = options.clone().dry_run(true);
            trial.destination_filter = trial.destination_filter.and(arrivals.clone());
            run(trial).await?;
            let paths = std::mem::take(&mut *arrivals.paths.lock());
            Box::pin(self.inspect_tree(way, &paths, arrivals.places.is_some(), &options)).await?;
            let moved = run(options).await;
            guard.places.forget_recent();
            return moved;
        }

        let inspector = Inspector::new(guard, &context);
        let role = inspector.role(to).await?;
        // The backend's own checks come first, so that nothing is read that may not be.
        if role != Role::Plain {
            run(options.clone().dry_run(true)).await?;
        }
        match Box::pin(self.inspect_file(&inspector, way, &role, &options)).await? {
            Some(bytes) if !options.dry_run => self.put_instead(way, bytes, &options).await,
            _ => run(options).await,
        }
    }
}

impl Safeguards {
    async fn arrivals_at(&self, to: &VirtualPath, options: &TransferOptions) -> Result<Arrivals> {
        let is_merge =
            self.0.describe(to, &options.context).await?.is_some() && !options.is_system_call;
        let places = Inspector::new(&self.0, &options.context).places(to).await?;
        Ok(Arrivals {
            guard: self.0.clone(),
            places: (!is_merge).then(|| places.into()),
            paths: Arc::default(),
        })
    }

    async fn inspect_tree(
        &self,
        tree: Way<'_>,
        paths: &BTreeSet<VirtualPath>,
        is_new: bool,
        options: &TransferOptions,
    ) -> Result<()> {
        let at_source = Inspector::new(&self.0, &options.context);
        let inspector = Inspector { arriving: paths, ..at_source };
        // A project that goes whole to a new place takes its own hooks and settings along.
        let is_plain_dir = async |dir: &VirtualPath| {
            let is_gits =
                is_dot_git(dir) || self.0.spot(dir).is_none_or(|spot| spot.in_git_dir().is_some());
            Ok::<_, Error>(!is_gits && at_source.role(dir).await? == Role::Plain)
        };
        let goes_whole = is_new && is_plain_dir(tree.from).await? && is_plain_dir(tree.to).await?;
        for to in paths.iter().filter(|path| path.starts_with(tree.to)) {
            let from = &to.rebase(tree.to, tree.from)?;
            if let Some(dir) =
                to.parent().filter(|_| !is_new && to.name().eq_ignore_ascii_case("HEAD"))
                && at_source.role_by_name(to).await? == Role::Git(GitFile::Head, dir.clone())
            {
                inspector.check_may_become_repository(&dir).await?;
            }
            let mut role = inspector.role(to).await?;
            let was_setting =
                self.0.spot(from).is_some_and(|it| setting_depth(it.relative).is_some());
            if goes_whole
                && ((role == Role::Setting && was_setting)
                    || is_same_kind(&role, &at_source.role_by_name(from).await?))
            {
                role = if self.0.spot(to).and_then(Suspect::at).is_some() {
                    Role::Suspect
                } else {
                    Role::Plain
                };
            }
            if self.inspect_file(&inspector, Way { from, to }, &role, options).await?.is_some() {
                return Err(refusals::secret(to));
            }
        }
        Ok(())
    }

    /// Gives the bytes that must be stored in the place of the source's, if they differ.
    async fn inspect_file(
        &self,
        inspector: &Inspector<'_>,
        Way { from, to }: Way<'_>,
        role: &Role,
        options: &TransferOptions,
    ) -> Result<Option<Bytes>> {
        match self.0.describe(from, &options.context).await? {
            None | Some((NodeKind::Dir, _)) => Ok(None),
            Some((NodeKind::File, _)) if *role == Role::Plain => Ok(None),
            // Its other name would be a way to change it afterwards.
            Some((NodeKind::File, 2..)) if options.is_move && *role != Role::Suspect => {
                Err(refusals::hook(to))
            }
            Some((NodeKind::File, _)) => {
                // Only the bytes that are judged may arrive, so a file that is open stays behind.
                let is_open = *role != Role::Suspect
                    && self.0.may_change_unheard(from, &options.context).await?;
                let bytes = self.0.content(from, &options.context).await?.unwrap_or_default();
                let allowed = inspector.file(to, role, bytes.clone()).await?;
                Ok((is_open || allowed != bytes).then_some(allowed))
            }
            Some(_) => inspector.link(to, role).await.map(|()| None),
        }
    }

    async fn put_instead(
        &self,
        way: Way<'_>,
        bytes: Bytes,
        options: &TransferOptions,
    ) -> Result<Transferred> {
        let upload = UploadOptions::new().context(options.destination_context());
        self.store(Upload::new(way.to.clone(), bytes), upload).await?;
        if options.is_move {
            self.0
                .backend
                .delete(way.from, DeleteOptions::new().context(options.source_context()))
                .await?;
        }
        Ok(Transferred::new(1))
    }
}

fn is_same_kind(a: &Role, b: &Role) -> bool {
    match (a, b) {
        (Role::Git(a, _), Role::Git(b, _)) => a == b,
        _ => a == b,
    }
}
