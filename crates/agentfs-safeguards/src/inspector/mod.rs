//! Deciding whether something may be put at a path.

mod repository;

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use agentfs_core::{Bytes, CallContext, Error, NodeKind, Proposal, Proposed, Result, VirtualPath};

use crate::{
    area::Spot,
    autorun::{self, GitFile, git_files, is_dot_git, setting_depth},
    guard::Guard,
    refusals,
    secrets::Suspect,
};

/// What a path is to the safeguards.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Role {
    Plain,
    /// It has the name of a secret, so what the agent puts there is noted as the agent's own.
    Suspect,
    /// A setting of an editor, a shell or an MCP client.
    Setting,
    /// The host runs it, because a setting or a link of the user's leads there.
    Place,
    /// A `.git`. As a file, it names a repository.
    DotGit,
    /// It says where a branch or a tag is, so what the agent puts there is noted as not the user's.
    Refs,
    /// A file of the repository in this directory.
    Git(GitFile, VirtualPath),
}

impl Role {
    /// The refusal, if no content at all may be put there.
    pub(crate) fn closed(&self, path: &VirtualPath) -> Option<Error> {
        match self {
            Self::Setting => Some(refusals::setting(path)),
            Self::Place | Self::Git(GitFile::Hook, _) => Some(refusals::hook(path)),
            _ => None,
        }
    }
}

/// Whether its name alone could give it a role.
pub(crate) fn may_have_role(spot: Spot<'_>) -> bool {
    Suspect::at(spot).is_some()
        || is_dot_git(spot.path)
        || spot.names_commits()
        || is_way_to_repository(spot)
        || !git_files(spot).is_empty()
        || setting_depth(spot.relative).is_some()
}

/// Whether a `.git` file could name something at or beneath it.
fn is_way_to_repository(spot: Spot<'_>) -> bool {
    let is_it =
        |inside: &str| inside.split('/').any(|name| name == "modules" || name == "worktrees");
    // `git init` tries out a link of a random name, to learn whether there can be links.
    let is_trial = |name: &str| name.len() == 7 && name.starts_with('t');
    spot.in_git_dir().is_some_and(is_it) && !is_trial(spot.path.name())
}

/// The decisions for one call.
pub(crate) struct Inspector<'a> {
    pub(crate) guard: &'a Arc<Guard>,
    pub(crate) context: &'a CallContext,
    /// What the call brings besides, as far as it has a role.
    pub(crate) arriving: &'a BTreeSet<VirtualPath>,
    /// The set of changes that is being checked, in the order of its paths. While there is one,
    /// nothing is being made, so nothing is noted as the agent's.
    pub(crate) proposed: &'a [Proposal],
}

impl<'a> Inspector<'a> {
    pub(crate) fn new(guard: &'a Arc<Guard>, context: &'a CallContext) -> Self {
        const NONE: &BTreeSet<VirtualPath> = &BTreeSet::new();
        Self { guard, context, arriving: NONE, proposed: &[] }
    }

    fn is_only_checking(&self) -> bool {
        !self.proposed.is_empty()
    }

    /// A file's bytes, as they will be once the proposed changes are made.
    async fn coming_content(&self, path: &VirtualPath) -> Result<Option<Bytes>> {
        let up_to_it = &self.proposed[..self.proposed.partition_point(|it| it.path <= *path)];
        match up_to_it.last().filter(|it| it.path == *path).map(|it| &it.change) {
            Some(Proposed::File(bytes)) => Ok(Some(bytes.clone())),
            None | Some(Proposed::Mode(_)) => self.guard.content(path, self.context).await,
            Some(_) => Ok(None),
        }
    }

    /// What the host runs near `path`, whatever its name.
    pub(crate) async fn places(&self, path: &VirtualPath) -> Result<Vec<PathBuf>> {
        if !self.guard.spot(path).is_some_and(Spot::blocks_autorun) {
            return Ok(Vec::new());
        }
        self.guard
            .at_spot(path, self.context, |guard, spot| guard.places.around(spot, &guard.git))
            .await
    }

    /// `path` must have no link in it.
    pub(crate) async fn role(&self, path: &VirtualPath) -> Result<Role> {
        let is_of_program = self.context.from_program && self.context.may_block;
        let dir = path.parent().filter(|_| is_of_program);
        // A file is in no repository but those around its directory.
        let places = match dir.as_ref().and_then(|dir| self.guard.spot(dir)) {
            Some(dir) if dir.blocks_autorun() && !self.guard.is_top(path) => {
                self.guard.places.recently_around(dir, &self.guard.git)
            }
            _ => self.places(path).await?.into(),
        };
        if self.guard.spot(path).is_some_and(|spot| autorun::is_in_any(spot, &places)) {
            return Ok(Role::Place);
        }
        self.role_by_name(path).await
    }

    pub(crate) async fn role_by_name(&self, path: &VirtualPath) -> Result<Role> {
        let Some(spot) = self.guard.spot(path) else { return Ok(Role::Plain) };
        for (file, dir) in git_files(spot) {
            let matters = spot.blocks_autorun() || matches!(file, GitFile::Index | GitFile::Config);
            // It is a new `HEAD` that needs judging, since that makes a repository.
            if matters && self.is_repository(&dir).await? != (file == GitFile::Head) {
                return Ok(Role::Git(file, dir));
            }
        }
        Ok(match setting_depth(spot.relative) {
            _ if spot.blocks_autorun() && is_dot_git(path) => Role::DotGit,
            _ if spot.blocks_autorun() && spot.names_commits() => Role::Refs,
            Some(depth) if spot.blocks_autorun() && !self.is_in_own_clone(spot, depth).await? => {
                Role::Setting
            }
            _ if Suspect::at(spot).is_some() => Role::Suspect,
            _ => Role::Plain,
        })
    }

    /// Whether a program may create the file, so that its content can be judged. Git never opens one
    /// that is there, and to let anything else do so would let it empty the file.
    pub(crate) async fn may_check_out(&self, path: &VirtualPath, role: &Role) -> Result<bool> {
        Ok(self.guard.describe(path, self.context).await?.is_none()
            && self.is_committed(path, role).await?)
    }

    pub(crate) async fn is_committed(&self, path: &VirtualPath, role: &Role) -> Result<bool> {
        Ok(matches!(role, Role::Setting | Role::Place)
            && self.context.from_program
            && self
                .guard
                .at_spot(path, self.context, |guard, spot| guard.versions.is_committed(spot))
                .await?)
    }

    /// Whether a program is putting back one of the user's own versions, or has just made the file.
    async fn is_checkout(&self, path: &VirtualPath, role: &Role, bytes: Bytes) -> Result<bool> {
        if bytes.is_empty() && self.may_check_out(path, role).await? {
            return Ok(true);
        }
        let check = move |guard: &Guard, spot: Spot<'_>| {
            let is_users = guard.versions.is_users_version(spot, &bytes);
            if is_users {
                guard.versions.keep_version(spot);
            }
            is_users
        };
        Ok(self.is_committed(path, role).await?
            && self.guard.at_spot(path, self.context, check).await?)
    }

    /// Fails if the file that is there is hidden.
    pub(crate) async fn check_not_hidden(&self, path: &VirtualPath) -> Result<()> {
        if self.guard.spot(path).and_then(Suspect::at).is_none() {
            return Ok(());
        }
        if self.guard.at_spot(path, self.context, |guard, spot| guard.secrets.hides(spot)).await? {
            Err(refusals::secret(path))
        } else {
            Ok(())
        }
    }

    /// Gives the bytes to store at `path`, if `bytes` may go there.
    pub(crate) async fn file(
        &self,
        path: &VirtualPath,
        role: &Role,
        bytes: Bytes,
    ) -> Result<Bytes> {
        self.check_not_hidden(path).await?;
        if let Some(refusal) = role.closed(path)
            && !self.is_checkout(path, role, bytes.clone()).await?
        {
            return Err(refusal);
        }
        if matches!(role, Role::DotGit | Role::Git(..)) {
            self.guard.places.forget_recent();
        }
        let new = bytes.clone();
        match role {
            Role::Suspect | Role::Refs if self.is_only_checking() => {}
            Role::Suspect => {
                let note = move |guard: &Guard, spot: Spot<'_>| guard.secrets.note_made(spot, &new);
                self.guard.at_spot(path, self.context, note).await?;
            }
            Role::Refs => {
                let note =
                    move |guard: &Guard, spot: Spot<'_>| guard.versions.note_refs(spot, &new);
                self.guard.at_spot(path, self.context, note).await?;
            }
            Role::DotGit => self.check_pointer(path, &bytes).await?,
            Role::Git(GitFile::Config, _) => return self.config(path, bytes).await,
            Role::Git(GitFile::Head, dir) => self.check_may_become_repository(dir).await?,
            Role::Git(GitFile::Index, dir) => self.check_index(dir, bytes.clone()).await?,
            Role::Git(GitFile::CommonDir, _) => self.check_common_dir(path, &bytes)?,
            Role::Git(GitFile::WorkTree, _) => self.check_new_or_same(path, &bytes).await?,
            Role::Plain | Role::Setting | Role::Place | Role::Git(GitFile::Hook, _) => {}
        }
        Ok(bytes)
    }

    /// Fails unless a link or a pipe may go to `path`. Through one, anything could be there, or
    /// beneath it.
    pub(crate) async fn link(&self, path: &VirtualPath, role: &Role) -> Result<()> {
        self.check_not_hidden(path).await?;
        let Some(spot) = self.guard.spot(path).filter(|spot| spot.blocks_autorun()) else {
            return if matches!(role, Role::Git(..)) {
                Err(refusals::secret(path))
            } else {
                Ok(())
            };
        };
        let on_host = spot.on_host();
        let is_on_the_way = is_way_to_repository(spot)
            || self.places(path).await?.iter().any(|it| it.starts_with(&on_host));
        match role {
            Role::Plain | Role::Suspect if !is_on_the_way => Ok(()),
            role => Err(role.closed(path).unwrap_or_else(|| refusals::hook(path))),
        }
    }

    /// Fails unless the mode of what is at `path` may change. It would arm a hook that is off.
    pub(crate) async fn mode(&self, path: &VirtualPath, role: &Role) -> Result<()> {
        let Some(refusal) = role.closed(path) else { return Ok(()) };
        let is_dir =
            matches!(self.guard.describe(path, self.context).await?, Some((NodeKind::Dir, _)));
        if is_dir || self.is_committed(path, role).await? { Ok(()) } else { Err(refusal) }
    }
}
