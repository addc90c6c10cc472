//! Following links through the merged tree. A link in the layer may lead to a file in the base, or
//! the reverse, so neither side can be left to follow its own (rules K1 and A4).

use std::{
    collections::VecDeque,
    path::{Component, Path, PathBuf},
};

use agentfs_core::{
    Action, CallContext, Error, ErrorKind, Filter, Mount, NodeKind, Outcome, PathFilter, Result,
    VirtualPath,
};

use super::view::View;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// A path as it was asked for, and with no links in it.
#[derive(Debug, Clone)]
pub(super) struct Resolved {
    pub(super) asked: VirtualPath,
    pub(super) real: VirtualPath,
}

/// Holds what is beneath a real path to a filter under the name that was asked for.
#[derive(Debug)]
struct AsAsked(Resolved, Filter);

#[deny(clippy::missing_trait_methods)]
impl PathFilter for AsAsked {
    fn admits(&self, path: &VirtualPath) -> bool {
        self.1.admits(&self.0.as_asked(path))
    }

    fn enters(&self, dir: &VirtualPath) -> bool {
        self.1.enters(&self.0.as_asked(dir))
    }

    fn admits_all_under(&self, dir: &VirtualPath) -> bool {
        dir.starts_with(&self.0.real) && self.1.admits_all_under(&self.0.as_asked(dir))
    }

    fn admits_unnameable_in(&self, dir: &VirtualPath) -> bool {
        dir.starts_with(&self.0.real) && self.1.admits_unnameable_in(&self.0.as_asked(dir))
    }
}

impl Resolved {
    pub(super) fn as_asked(&self, path: &VirtualPath) -> VirtualPath {
        path.rebase(&self.real, &self.asked).unwrap_or_else(|_| path.clone())
    }

    /// For a call on the real path.
    pub(super) fn context(&self, context: &CallContext) -> CallContext {
        if self.asked == self.real || context.filter.is_open() {
            return context.clone();
        }
        let filter = context.filter.clone();
        context.clone().filter(filter.clone().and(AsAsked(self.clone(), filter)))
    }

    pub(super) fn error(&self, error: Error) -> Error {
        match error.path().map(|path| self.as_asked(path)) {
            Some(path) => error.at(&path),
            None => error,
        }
    }

    pub(super) fn check(&self, filter: &Filter) -> Result<()> {
        filter.check(&self.asked)?;
        filter.check(&self.real).map_err(|error| self.error(error))
    }

    /// What is hidden is denied, whether or not it is there.
    pub(super) fn missing(&self, filter: &Filter) -> Error {
        self.check(filter).err().unwrap_or_else(|| Error::not_found(&self.asked))
    }
}

/// The part of an absolute link's target that is inside `mount`. The link may name the mount as the
/// host sees it, or as commands do.
fn within<'a>(mount: &Mount, target: &'a Path) -> Option<&'a Path> {
    if let Some(host_dir) = &mount.host_dir
        && let Ok(rest) = target.strip_prefix(host_dir)
    {
        return Some(rest);
    }
    if mount.path.is_root() {
        return None;
    }
    target.strip_prefix(mount.path.as_str()).ok()
}

impl View {
    pub(super) async fn resolve(
        &self,
        path: &VirtualPath,
        follow_last: bool,
        filter: &Filter,
    ) -> Result<Resolved> {
        match self.real_path(path, follow_last).await {
            Ok(real) => Ok(Resolved { asked: path.clone(), real }),
            Err(error) => {
                // A hidden path is denied, whatever else is wrong with it.
                filter.check(path)?;
                Err(error)
            }
        }
    }

    pub(super) async fn link_target(&self, path: &VirtualPath) -> Result<Option<PathBuf>> {
        let Some((side, _)) = self.find(path).await?.filter(|(_, it)| it.kind == NodeKind::Link)
        else {
            return Ok(None);
        };
        match self.on(side, path).perform(path, Action::ReadLink).await? {
            Some(Outcome::Target(target)) => Ok(Some(target)),
            _ => Ok(None),
        }
    }

    async fn real_path(&self, path: &VirtualPath, follow_last: bool) -> Result<VirtualPath> {
        let capabilities = &self.draft.0.capabilities;
        if !self.draft.has_real_base(path) {
            return Ok(path.clone());
        }
        let Some(mount) = capabilities.mount_of(path) else { return Ok(path.clone()) };
        // Nothing is found behind a link, so what is found has none on the way.
        if self.find(path).await?.is_some_and(|(_, it)| it.kind != NodeKind::Link || !follow_last) {
            return Ok(path.clone());
        }
        let refuse = |kind, why| Error::new(kind, why).at(path);
        let outside =
            || refuse(ErrorKind::PermissionDenied, "is a link that leads outside the root");
        let inside = path.segments().skip(mount.path.segments().count());
        let mut names: VecDeque<_> =
            inside.map(|it| VirtualPath::unescape_os(it).into_owned()).collect();
        let mut at = mount.path.clone();
        let mut links = 0;
        while let Some(name) = names.pop_front() {
            if name == ".." {
                if at == mount.path {
                    return Err(outside());
                }
                at = at.parent().ok_or_else(outside)?;
                continue;
            }
            let next = at.join(&VirtualPath::escape_os(&name)).ok();
            let next = next
                .filter(|next| capabilities.mount_of(next) == Some(mount))
                .ok_or_else(outside)?;
            let follows = follow_last || !names.is_empty();
            let target = match self.link_target(&next).await? {
                Some(target) if follows => target,
                _ => {
                    at = next;
                    continue;
                }
            };
            links += 1;
            if links > MAX_LINKS {
                return Err(refuse(ErrorKind::NotFound, "not found: its links form a loop"));
            }
            let mut target = target.as_path();
            if target.is_absolute() {
                target = within(mount, target).ok_or_else(outside)?;
                at = mount.path.clone();
            }
            for part in target.components().rev().filter(|part| *part != Component::CurDir) {
                names.push_front(part.as_os_str().to_owned());
            }
        }
        Ok(at)
    }
}
