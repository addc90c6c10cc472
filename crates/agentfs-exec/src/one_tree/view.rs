//! What must be done before and after each command, for the way that its files are served.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use agentfs_core::{Backend, CallContext, Error, ErrorKind, Execution, Result};
use agentfs_kit::{background, log_failure, with_note};
use agentfs_mount::{SyncReport, Synced};

use tokio::runtime::Handle;

use super::{
    far_nodes::FarNodes,
    host_copy::HostCopy,
    turns::{Turn, Turns},
};
use crate::sandbox::{Setup, WORKSPACE};

/// The exit code of a command that succeeded, and whose changes were not stored.
const NOT_STORED: i32 = 125;

/// How commands reach the files that they cannot be given as they are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Way {
    /// Commands read a directory by themselves, and each change goes through the tree as it is made.
    /// The other mounts are shown by FUSE, or else by sync.
    Guard,
    /// Each system call goes through the tree as it is made.
    Fuse,
    /// Commands work on a copy, and their changes go through the tree when they end.
    Sync,
}

#[derive(Debug)]
pub(super) enum View {
    /// Every mount is a host directory, and is given as it is.
    Direct,
    #[cfg(target_os = "linux")]
    Mounted(agentfs_mount::Mounted),
    Copied(Copied),
}

#[derive(Debug)]
pub(super) struct Copied {
    synced: Synced,
    place: Place,
    /// The last sync is started when this is dropped, which may be on a thread that has no runtime.
    runtime: Handle,
    /// The notes for the next reply, such as refusals.
    untold: Arc<Mutex<Vec<String>>>,
}

/// Where a copy is.
#[derive(Debug, Clone)]
pub(super) enum Place {
    /// It goes with this sandbox's scratch.
    Scratch(#[expect(dead_code, reason = "it keeps the scratch")] Arc<Setup>),
    /// It is on another machine, where other processes may need their turns.
    Remote(Arc<FarNodes>, Option<Arc<Turns>>),
    /// It is on this machine, and shared with a container.
    Host(#[expect(dead_code, reason = "it keeps the directory")] HostCopy),
}

impl Place {
    fn turns(&self) -> Option<&Arc<Turns>> {
        match self {
            Self::Remote(_, turns) => turns.as_ref(),
            Self::Scratch(_) | Self::Host(_) => None,
        }
    }
}

pub(super) fn note(refusal: &Error) -> String {
    format!("Refused: {refusal}")
}

/// What a reply must tell of a sync, and whether the copy's changes were stored.
fn notes_of(synced: Result<SyncReport>) -> (Vec<String>, bool) {
    match synced {
        Ok(report) => {
            let is_stored = report.not_stored.is_none();
            (report.refusals.iter().map(note).chain(report.not_stored).collect(), is_stored)
        }
        Err(error) => (vec![note(&error)], false),
    }
}

impl View {
    pub(super) fn copied(synced: Synced, place: Place) -> Self {
        Self::Copied(Copied { synced, place, runtime: Handle::current(), untold: Arc::default() })
    }

    pub(super) fn way(&self) -> Option<Way> {
        match self {
            Self::Direct => None,
            #[cfg(target_os = "linux")]
            Self::Mounted(_) => Some(Way::Fuse),
            Self::Copied(_) => Some(Way::Sync),
        }
    }

    /// The tree as everyone but commands must use it.
    pub(super) fn for_tools(&self, tree: Arc<dyn Backend>) -> Arc<dyn Backend> {
        if let Self::Copied(copied) = self { copied.synced.noting_appends(tree) } else { tree }
    }

    pub(super) async fn wait_for_rename(&self) {
        #[cfg(target_os = "linux")]
        if let Self::Mounted(mounted) = self {
            mounted.wait_for_rename().await;
        }
    }

    /// Runs a command so that it sees every change before it, and its own are in the tree after it.
    pub(super) async fn around(
        &self,
        context: &CallContext,
        command: impl Future<Output = Result<Execution>>,
    ) -> Result<Execution> {
        match self {
            Self::Direct => command.await,
            #[cfg(target_os = "linux")]
            Self::Mounted(mounted) => {
                mounted.refresh(context).await?;
                let mut ran = command.await?;
                mounted.settle().await?;
                ran.notes.extend(mounted.take_refusals().iter().map(note));
                Ok(ran)
            }
            Self::Copied(copied) => copied.around(context, command).await,
        }
    }
}

fn lock(notes: &Mutex<Vec<String>>) -> MutexGuard<'_, Vec<String>> {
    notes.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Copied {
    async fn around(
        &self,
        context: &CallContext,
        command: impl Future<Output = Result<Execution>>,
    ) -> Result<Execution> {
        let turn = match self.place.turns() {
            Some(turns) => Some(turns.wait().await?),
            None => None,
        };
        self.bring_in(context, turn.clone()).await?;
        let mut unfinished = Unfinished { copied: Some(self), context, turn: turn.clone() };
        let ran = command.await;
        unfinished.copied = None;
        let is_stored = self.send_back(context, turn).await;
        let mut ran = ran?;
        if !is_stored && ran.exit_code == 0 {
            ran.exit_code = NOT_STORED;
        }
        for note in std::mem::take(&mut *lock(&self.untold)) {
            if !ran.notes.contains(&note) {
                ran.notes.push(note);
            }
        }
        Ok(ran)
    }

    async fn bring_in(&self, context: &CallContext, turn: Option<Arc<Turn>>) -> Result<()> {
        let synced = self.synced.clone();
        let context = context.clone();
        // A sync goes on if it is dropped, and must keep the turn until it has ended.
        let report = background::see_through(Default::default(), async move {
            let report = synced.bring_in(&context).await;
            drop(turn);
            report
        });
        let mut report = report.await?;
        if let Place::Remote(nodes, _) = &self.place {
            nodes.flush().await?;
        }
        let stale = std::mem::take(&mut report.stale);
        let (notes, _) = notes_of(Ok(report));
        lock(&self.untold).extend(notes.iter().map(|note| format!("Before this command: {note}")));
        for (dir, error) in stale {
            if dir == WORKSPACE && error.kind() == ErrorKind::TooLarge {
                return Err(with_note(
                    error,
                    "Nothing was run. It takes FUSE, or a higher max_sync_bytes",
                ));
            }
            log_failure(&error);
            let message = error.message();
            lock(&self.untold).push(format!("Commands do not see {dir} as it is now: {message}"));
        }
        Ok(())
    }

    /// Says whether the changes were stored. It runs to its end, and its notes are kept, even if it is dropped.
    fn send_back(
        &self,
        context: &CallContext,
        turn: Option<Arc<Turn>>,
    ) -> impl Future<Output = bool> + use<> {
        let synced = self.synced.clone();
        let untold = self.untold.clone();
        let context = context.clone();
        background::see_through(Default::default(), async move {
            let (notes, is_stored) = notes_of(synced.send_back(&context).await);
            lock(&untold).extend(notes);
            drop(turn);
            is_stored
        })
    }
}

/// Sends a command's changes back if its call is dropped, since a cancelled command has still made
/// them. Setting `copied` to `None` disarms it.
struct Unfinished<'a> {
    copied: Option<&'a Copied>,
    context: &'a CallContext,
    turn: Option<Arc<Turn>>,
}

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        if let Some(copied) = self.copied {
            let sent = copied.send_back(self.context, self.turn.take());
            background::spawn(async move { _ = sent.await });
        }
    }
}

/// Jobs in the background may have made changes since the last command.
impl Drop for Copied {
    fn drop(&mut self) {
        let synced = self.synced.clone();
        let place = self.place.clone();
        let _runtime = self.runtime.enter();
        background::spawn(async move {
            let _turn = match place.turns().filter(|turns| turns.has_had_one()) {
                Some(turns) => match turns.take().await {
                    // The copy is another process's now.
                    Ok(None) => return,
                    turn => turn.ok(),
                },
                None => None,
            };
            for note in notes_of(synced.close().await).0 {
                tracing::warn!("as agentfs stopped: {note}");
            }
            drop(place);
        });
    }
}
