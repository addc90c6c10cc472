//! What the safeguards would refuse of a set of changes.

use std::{collections::BTreeSet, sync::Arc};

use agentfs_core::{CallContext, Error, PathFilter, Proposal, Proposed, Result, VirtualPath};
use agentfs_kit::Provisional;

use crate::{
    filters::{Screen, Use},
    guard::Guard,
    inspector::Inspector,
};

pub(crate) async fn refusals(
    guard: &Arc<Guard>,
    changes: &[Proposal],
    context: &CallContext,
) -> Vec<Error> {
    let is_head =
        |it: &&Proposal| matches!(it.change, Proposed::File(_)) && it.path.name() == "HEAD";
    let heads: BTreeSet<_> = changes.iter().filter(is_head).map(|it| it.path.clone()).collect();
    let inspector = Inspector { guard, context, arriving: &heads, proposed: changes };
    let mut refusals = Vec::new();
    let mut removed = Vec::new();
    for Proposal { path, change } in changes.iter().filter(|it| guard.spot(&it.path).is_some()) {
        match change {
            // A directory is harmless, whatever its name.
            Proposed::Dir | Proposed::RemoveDir => {}
            // A refusal of ours must tell nothing of a file that the caller's own rules hide.
            _ if !context.filter.admits(path) => refusals.push(Error::filtered(path)),
            Proposed::Remove => removed.push(path.clone()),
            _ => {
                refusals.extend(inspect(&inspector, path, change).await.err().map(|it| it.at(path)))
            }
        }
    }
    // Much is allowed by what a repository has committed, which git can tell only from the disk.
    if changes.iter().any(|it| it.path.segments().any(|name| name.ends_with(".git"))) {
        refusals.iter_mut().for_each(|refusal| refusal.extensions.set(Some(Provisional)));
    }
    if let Some(first) = removed.first().cloned() {
        let screened = screen_removals(guard, removed, context).await;
        refusals.extend(screened.unwrap_or_else(|error| vec![error.at(&first)]));
    }
    refusals
}

async fn inspect(inspector: &Inspector<'_>, path: &VirtualPath, change: &Proposed) -> Result<()> {
    let role = inspector.role(path).await?;
    match change {
        Proposed::File(bytes) => inspector.file(path, &role, bytes.clone()).await.map(drop),
        Proposed::Link(_) => inspector.link(path, &role).await,
        Proposed::Mode(_) => {
            inspector.check_not_hidden(path).await?;
            inspector.mode(path, &role).await
        }
        // With no bytes to go by, only what no content could allow is refused.
        _ => {
            inspector.check_not_hidden(path).await?;
            match role.closed(path) {
                Some(refusal) if !inspector.is_committed(path, &role).await? => Err(refusal),
                _ => Ok(()),
            }
        }
    }
}

async fn screen_removals(
    guard: &Arc<Guard>,
    paths: Vec<VirtualPath>,
    context: &CallContext,
) -> Result<Vec<Error>> {
    let screen =
        Screen::new(guard, Use::removal(guard, &VirtualPath::root(), false, context).await?);
    let refusals = move |_: &Guard| {
        paths.iter().for_each(|path| _ = screen.admits(path));
        screen.take_refusals()
    };
    guard.on_host(context, refusals).await
}
