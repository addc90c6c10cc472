//! Real directories for a sandbox's programs, with each change heard before it happens (rules F8 to
//! F13).
//!
//! The sandbox has each directory bound **read-only**, so reads, locks, memory maps and inotify are
//! the kernel's own. A seccomp filter stops each call that would change something, and the guard
//! makes that change itself, through the tree. Whatever gets round the filter meets the read-only
//! mount. So no rule rests on a path that a program could swap after it has been checked.
//!
//! | Module | Job |
//! |---|---|
//! | `filter`, `listener` | which calls are stopped, and the kernel's way to hear and answer them |
//! | `call`, `caller`, `walker`, `place`, `areas` | what a call asks for, and where its paths lead |
//! | `supervisor` | one sandbox's calls, in turn |
//! | `open`, `names`, `attributes` | making each kind of call |
//! | `outside` | opening what is in no guarded directory |
//! | `held`, `writers` | the files that programs have open for writing |
//! | `hidden` | covering what may not be read |

mod areas;
mod attributes;
mod call;
mod caller;
mod child;
mod filter;
mod held;
mod hidden;
mod listener;
mod names;
mod open;
mod outside;
mod place;
mod supervisor;
mod walker;
mod writers;

use std::{
    fmt, io,
    path::PathBuf,
    process::Command,
    sync::{Arc, Mutex},
};

use agentfs_core::{Backend, CallContext, Error, ErrorKind, Result};
use agentfs_kit::{OpenDirs, unblock};
use tokio::runtime::Handle;

use crate::{
    by_path::{blocking::BlockingBackend, tree::Tree},
    lock,
};
use areas::Areas;
pub use areas::{Area, SandboxMount};
use held::HeldFiles;
use hidden::Hidden;
use writers::Writers;

/// Makes the changes that the programs of some sandboxes ask for. It is cheap to clone.
#[derive(Clone)]
pub struct Guard(Arc<Mutex<State>>);

/// One call is served at a time, so nothing that a program does comes between a check and its change.
struct State {
    tree: Tree,
    areas: Areas,
    hidden: Hidden,
    held: HeldFiles,
    writers: Writers,
    /// Those of the call that is being served.
    open_dirs: OpenDirs,
    /// This process's own, which narrows the mode of whatever it makes.
    umask: u32,
}

/// The error number that a program gets.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Errno(i32);

type Answer<T> = Result<T, Errno>;

impl Guard {
    /// Where a sandbox must have the directory for masks, read-only.
    pub const MASKS_AT: &str = "/dev/agentfs-guard";

    /// What a sandbox's shell must run before anything that is not trusted. Until then every call is
    /// let through, since the sandbox is still being made. There is no such file, so the shell ends
    /// unless the guard has heard it and answered.
    pub const BEGIN: &str = ": </dev/agentfs-guard/begin || exit; ";

    /// For a sandbox with no guard, a seccomp filter that only keeps its programs from making mount
    /// namespaces, as the guard does. There is one for x86-64 and for 64-bit Arm.
    pub fn filter_keeping_mounts() -> Option<Vec<u8>> {
        filter::keeping_mounts()
    }

    /// Guards `areas` in sandboxes that have these `mounts`. `masks` is an empty directory of its own.
    /// The runtime must have several threads.
    pub async fn new(
        tree: Arc<dyn Backend>,
        areas: Vec<Area>,
        mounts: Vec<SandboxMount>,
        masks: PathBuf,
    ) -> Result<Self> {
        let open_dirs = OpenDirs::default();
        let blocking = BlockingBackend::new(tree, Handle::current()).for_guard(open_dirs.clone());
        unblock(move || {
            let state = State {
                tree: Tree::new(blocking, &[], Vec::new()),
                areas: Areas::new(areas, mounts),
                hidden: Hidden::new(masks).map_err(no_guard)?,
                held: HeldFiles::default(),
                writers: Writers::default(),
                open_dirs,
                umask: caller::own_umask().map_err(|errno| no_guard(errno.into()))?,
            };
            Ok(Self(Arc::new(Mutex::new(state))))
        })
        .await
    }

    /// Has the guard serve `sandbox` and all that it starts, until the last of them has ended.
    pub fn serve(&self, sandbox: &mut Command) -> io::Result<()> {
        supervisor::start(self.0.clone(), sandbox)
    }

    /// Covers what has become hidden. The guard's calls on the tree then carry the context's trace
    /// id. Call it before a command begins.
    pub async fn refresh(&self, context: &CallContext) -> Result<()> {
        let trace_id = context.trace_id.clone();
        self.with_state(move |state| {
            state.tree.blocking.trace(trace_id);
            state.hidden.refresh(&state.tree, &state.areas).map_err(|errno| {
                let message = "nothing was run, since the files that are hidden cannot be covered";
                Error::new(ErrorKind::Other, message).with_source(io::Error::from(errno))
            })?;
            state.look_at_open_files(false);
            Ok(())
        })
        .await
    }

    /// Accounts for the files that are still open, and gives the reasons for what has been refused.
    /// Call it when a command has ended.
    pub async fn settle(&self) -> Result<Vec<Error>> {
        self.with_state(|state| {
            state.look_at_open_files(true);
            Ok(state.tree.blocking.take_refusals())
        })
        .await
    }

    /// Waits until the call that is being served, if any, has been answered.
    pub async fn wait_for_call(&self) {
        let _ = self.with_state(|_| Ok(())).await;
    }

    async fn with_state<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut State) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let state = self.0.clone();
        unblock(move || work(&mut lock(&state))).await
    }
}

impl State {
    /// A write to an open file is not heard, so such files are looked at every so often instead.
    fn look_at_open_files(&mut self, has_command_ended: bool) {
        self.held.save_changed(&self.tree);
        self.writers.look(&self.tree, &self.areas, self.hidden.views(), has_command_ended);
    }
}

fn no_guard(error: io::Error) -> Error {
    Error::new(ErrorKind::Unsupported, "the guard cannot be used here").with_source(error)
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").finish_non_exhaustive()
    }
}

impl From<rustix::io::Errno> for Errno {
    fn from(errno: rustix::io::Errno) -> Self {
        Self(errno.raw_os_error())
    }
}

impl From<fuser::Errno> for Errno {
    fn from(errno: fuser::Errno) -> Self {
        Self(errno.code())
    }
}

impl From<io::Error> for Errno {
    fn from(error: io::Error) -> Self {
        Self(error.raw_os_error().unwrap_or(libc::EIO))
    }
}

impl From<Errno> for io::Error {
    fn from(Errno(number): Errno) -> Self {
        Self::from_raw_os_error(number)
    }
}
