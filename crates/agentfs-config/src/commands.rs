//! Putting a layout's commands above its mounts and its policies (rules X6 and X7).

use std::{path::PathBuf, sync::Arc};

use agentfs_core::{Backend, Result};
#[cfg(feature = "exec")]
use {
    crate::apply::Apply,
    agentfs_exec::{HostCopy, OneTree, Sandbox, Way},
    agentfs_remote::Remote,
};

use crate::error::invalid;

/// A default backend that can show its commands the other mounts, with its URL's options for that.
#[cfg(feature = "exec")]
#[derive(Clone)]
pub(crate) struct Machine {
    pub(crate) place: Place,
    pub(crate) mounts: Option<MountsOption>,
    pub(crate) max_sync_bytes: Option<u64>,
}

#[cfg(not(feature = "exec"))]
#[derive(Clone)]
pub(crate) enum Machine {}

#[cfg(feature = "exec")]
#[derive(Clone)]
pub(crate) enum Place {
    Sandbox(Sandbox),
    /// A machine of the user's, to which files go only if that has been asked for.
    Remote(Remote),
    /// A sandbox elsewhere, and the mount that is shared with it, if one is.
    Hosted(Remote, Option<agentfs_core::VirtualPath>),
    /// A container that has been given a copy of every mount, so that commands can be confined.
    #[cfg_attr(not(feature = "docker"), expect(dead_code, reason = "no container can be made"))]
    Container(Remote, HostCopy),
}

/// The URL's option `mounts`, which says how commands are shown the other mounts.
#[cfg(feature = "exec")]
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum MountsOption {
    Auto,
    By(Way),
    Off,
}

/// A layout under its policies, and what its commands need to know of it.
#[cfg_attr(not(feature = "exec"), expect(dead_code, reason = "nothing can run commands"))]
pub(crate) struct Guarded {
    pub(crate) backend: Arc<dyn Backend>,
    /// The same under its audit, which is the way that commands take.
    pub(crate) audited: Arc<dyn Backend>,
    pub(crate) has_mounts: bool,
    pub(crate) own_files: Vec<PathBuf>,
    pub(crate) max_file_bytes: u64,
    pub(crate) history: Option<agentfs_history::History>,
    pub(crate) is_draft: bool,
    pub(crate) prefers_guard: bool,
    /// The user has not said that commands may go round the safeguards and our own files.
    pub(crate) guards_commands: bool,
    #[cfg(feature = "exec")]
    pub(crate) parking: Option<Arc<dyn agentfs_exec::Parking>>,
}

/// Gives the tree's unaudited backend, with the commands that it is to have.
pub(crate) async fn attach(
    tree: Guarded,
    machine: Option<Box<Machine>>,
    confine: bool,
) -> Result<Arc<dyn Backend>> {
    match machine {
        #[cfg(feature = "exec")]
        Some(machine) => machine.attach(tree, confine).await,
        _ if confine => Err(invalid(
            "confine_commands needs a backend whose commands can be confined, such as sandbox:",
        )),
        _ => Ok(tree.backend),
    }
}

#[cfg(feature = "exec")]
impl Machine {
    async fn attach(self, tree: Guarded, confine: bool) -> Result<Arc<dyn Backend>> {
        let is_guarded = |sandbox: &Sandbox| {
            let own = sandbox.capabilities();
            let mut lasting = own.mounts().iter().filter(|mount| !mount.is_scratch);
            tree.guards_commands
                && tree.backend.executor().is_some()
                && lasting.any(|it| !tree.backend.may_bypass(&it.path))
        };
        let is_asked_for = confine;
        let confine = match &self.place {
            // A command that is not confined would change a draft's real files.
            Place::Sandbox(sandbox) => {
                confine
                    || is_guarded(sandbox)
                    || (tree.is_draft && self.mounts != Some(MountsOption::Off))
            }
            Place::Container(..) => true,
            Place::Remote(_) | Place::Hosted(..) => confine,
        };
        let needs_asking = matches!(self.place, Place::Remote(_)) && !confine;
        let mounts = self.mounts.unwrap_or(if needs_asking {
            MountsOption::Off
        } else {
            MountsOption::Auto
        });
        if is_asked_for && mounts == MountsOption::Off {
            return Err(invalid("confine_commands cannot go with mounts=off"));
        }
        let shows_mounts =
            tree.has_mounts && mounts != MountsOption::Off && tree.backend.executor().is_some();
        if !confine && !shows_mounts {
            return Ok(tree.backend);
        }
        let mut builder = OneTree::builder(tree.audited)
            .confine(confine)
            .prefers_guard(tree.prefers_guard)
            .shows_mounts(mounts != MountsOption::Off)
            .max_file_bytes(tree.max_file_bytes)
            .apply(self.max_sync_bytes, |it, bytes| it.max_sync_bytes(bytes))
            .apply(tree.parking, |it, parking| it.parking(parking))
            .apply(tree.own_files, |it, file| it.hide(file));
        if let MountsOption::By(way) = mounts {
            builder = builder.way(way);
        }
        let started = match self.place {
            Place::Sandbox(sandbox) => Box::pin(builder.in_sandbox(&sandbox)).await,
            Place::Remote(remote) | Place::Hosted(remote, None) => builder.on_remote(&remote).await,
            Place::Hosted(remote, Some(mount)) => {
                builder.already_shared(mount).on_remote(&remote).await
            }
            Place::Container(remote, copy) => builder.in_container(&remote, copy).await,
        };
        match started {
            Ok(commands) => {
                let commands = commands.with_files(tree.backend);
                Ok(match &tree.history {
                    Some(history) => history.with_commands(commands, confine),
                    None => Arc::new(commands),
                })
            }
            // Nobody has asked for the mounts, and the tool's description will say what is seen.
            Err(error) if !confine && self.mounts.is_none() => {
                tracing::warn!("{error}. So commands see none of the mounts");
                Ok(tree.backend)
            }
            Err(error) => Err(error),
        }
    }
}
