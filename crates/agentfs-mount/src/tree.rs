//! The backend by path, with calls that block. Where it has no real files, [`Stored`] stands in.

use std::{
    fs::File,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use agentfs_core::{
    Action, Backend, BackendExt, CallContext, Capabilities, Error, Node, NodeChange, NodeKind,
    Opening, Outcome, TransferOptions, VirtualPath,
};
use fuser::Errno;
use tokio::runtime::Handle;

use crate::{
    failure::{Answer, errno, needs_words},
    inodes::lock,
    stored::Stored,
};

/// Beyond this many, further refusals are not kept until these have been taken.
const MAX_REFUSALS: usize = 100;

/// The way to the backend, from threads that are not the runtime's.
pub(crate) struct Line {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) capabilities: Capabilities,
    runtime: Handle,
    refusals: Mutex<Vec<Error>>,
}

impl Line {
    pub(crate) fn new(backend: Arc<dyn Backend>, runtime: Handle) -> Self {
        Self { capabilities: backend.capabilities(), backend, runtime, refusals: Mutex::default() }
    }

    /// Nobody can be asked for approval in the middle of a system call.
    pub(crate) fn context(&self) -> CallContext {
        CallContext::new().never_ask(true).may_block(true)
    }

    pub(crate) fn block_on<T>(&self, call: impl Future<Output = T>) -> T {
        self.runtime.block_on(call)
    }

    /// Waits for a call whose failure is the program's too.
    pub(crate) fn wait<T>(&self, call: impl Future<Output = Result<T, Error>>) -> Answer<T> {
        self.block_on(call).map_err(|error| self.refuse(error))
    }

    /// Keeps the reason, which a program is not given and often would not show (rule F4).
    pub(crate) fn refuse(&self, error: Error) -> Errno {
        let number = errno(&error);
        let mut refusals = lock(&self.refusals);
        let is_known =
            |known: &Error| known.path() == error.path() && known.message() == error.message();
        if needs_words(&error) && refusals.len() < MAX_REFUSALS && !refusals.iter().any(is_known) {
            agentfs_kit::log_failure(&error);
            refusals.push(error);
        }
        number
    }

    pub(crate) fn take_refusals(&self) -> Vec<Error> {
        std::mem::take(&mut lock(&self.refusals))
    }
}

pub(crate) struct Tree {
    pub(crate) line: Arc<Line>,
    pub(crate) stored: Stored,
}

impl Tree {
    pub(crate) fn new(line: Line) -> Self {
        let line = Arc::new(line);
        Self { stored: Stored::new(line.clone()), line }
    }

    /// Gives `None` where the action is allowed, and there are no real files.
    fn perform(&self, path: &VirtualPath, action: Action) -> Answer<Option<Outcome>> {
        self.line.wait(self.line.backend.perform_on_nodes(path, action, self.line.context()))
    }

    fn node_after(&self, path: &VirtualPath, action: Action) -> Answer<Option<Node>> {
        match self.perform(path, action)? {
            Some(Outcome::Node(node)) => Ok(Some(node)),
            Some(_) => Err(Errno::EIO),
            None => Ok(None),
        }
    }

    pub(crate) fn describe(&self, path: &VirtualPath) -> Answer<Node> {
        if let Some(node) = self.stored.unsaved(path) {
            return Ok(node);
        }
        match self.node_after(path, Action::Describe)? {
            Some(node) => Ok(node),
            None => self.stored.describe(path),
        }
    }

    pub(crate) fn list(&self, dir: &VirtualPath) -> Answer<Vec<(String, Option<Node>)>> {
        // These come first, or a file that was saved in between would be in neither.
        let mut unstored = self.stored.unstored_names(dir);
        let mut children = match self.perform(dir, Action::List)? {
            Some(Outcome::Children(children)) => children,
            Some(_) => return Err(Errno::EIO),
            None => self.stored.list(dir)?,
        };
        for (name, node) in &mut children {
            if unstored.remove(name) {
                *node = None;
            }
        }
        children.extend(unstored.into_iter().map(|name| (name, None)));
        Ok(children)
    }

    pub(crate) fn read_link(&self, path: &VirtualPath) -> Answer<PathBuf> {
        match self.perform(path, Action::ReadLink)? {
            Some(Outcome::Target(target)) => Ok(target),
            _ => self.stored.read_link(path),
        }
    }

    /// Gives `None` for a file that may be opened so, and must be held whole.
    pub(crate) fn open(
        &self,
        path: &VirtualPath,
        opening: Opening,
    ) -> Answer<Option<(File, Node)>> {
        match self.perform(path, Action::Open(opening))? {
            Some(Outcome::Opened(file, node)) => Ok(Some((file, node))),
            _ => Ok(None),
        }
    }

    /// Makes a directory, a link, a pipe or a socket.
    pub(crate) fn make(&self, path: &VirtualPath, action: Action) -> Answer<Node> {
        match (self.node_after(path, action.clone())?, action) {
            (Some(node), _) => Ok(node),
            (None, Action::MakeDir(mode)) => Ok(self.stored.make(path, NodeKind::Dir, mode, None)),
            (None, Action::MakeSpecial(kind, mode)) => Ok(self.stored.make(path, kind, mode, None)),
            (None, Action::MakeLink(to)) => {
                Ok(self.stored.make(path, NodeKind::Link, 0o777, Some(to)))
            }
            // Programs take this to mean that there are no hard links here, and copy instead.
            (None, _) => Err(Errno::EPERM),
        }
    }

    pub(crate) fn change(&self, path: &VirtualPath, change: NodeChange) -> Answer<Node> {
        if self.stored.unsaved(path).is_none()
            && let Some(node) = self.node_after(path, Action::Change(change))?
        {
            return Ok(node);
        }
        self.stored.change(path, change)
    }

    /// Gives a real file that has just been saved the mode and the time that its program gave it.
    /// Says whether it is real.
    pub(crate) fn restore_attributes(&self, path: &VirtualPath, change: NodeChange) -> bool {
        let action = Action::Change(change);
        let changed = self.line.backend.perform_on_nodes(path, action, self.line.context());
        let is_real = matches!(self.line.block_on(changed), Ok(Some(_)));
        if is_real {
            self.stored.forget(path);
        }
        is_real
    }

    pub(crate) fn remove(&self, path: &VirtualPath) -> Answer<()> {
        if self.stored.unsaved(path).is_some() {
            self.stored.forget(path);
            return Ok(());
        }
        match self.perform(path, Action::Remove)? {
            Some(_) => Ok(()),
            None => self.stored.remove(path),
        }
    }

    pub(crate) fn remove_dir(&self, path: &VirtualPath) -> Answer<()> {
        if self.line.capabilities.holds_mount(path) {
            return Err(Errno::EBUSY);
        }
        if self.stored.holds_unstored(path) {
            return Err(Errno::ENOTEMPTY);
        }
        match self.perform(path, Action::RemoveDir)? {
            Some(_) => Ok(()),
            None => self.stored.remove_dir(path),
        }
    }

    /// No move of the backend's holds to the rules what only the mount knows of. So each such thing
    /// is put to them as a removal and as a creation, which without real files change nothing.
    fn check_unstored_may_go(&self, from: &VirtualPath, to: &VirtualPath) -> Answer<()> {
        for (path, is_dir) in self.stored.unstored_at(from) {
            let new_path = path.rebase(from, to).map_err(|_| Errno::ENAMETOOLONG)?;
            let (remove, make) = match is_dir {
                true => (Action::RemoveDir, Action::MakeDir(0o755)),
                false => (Action::Remove, Action::MakeLink(PathBuf::new())),
            };
            self.perform(&path, remove)?;
            self.perform(&new_path, make)?;
        }
        Ok(())
    }

    /// As `rename` does. The kernel has checked that the kinds of the two go together.
    pub(crate) fn rename(
        &self,
        from: &VirtualPath,
        to: &VirtualPath,
        may_replace: bool,
    ) -> Answer<()> {
        let capabilities = &self.line.capabilities;
        if capabilities.holds_mount(from) || capabilities.holds_mount(to) {
            return Err(Errno::EBUSY);
        }
        // `mv` then copies, and keeps what modes and links it can.
        if capabilities.mount_of(from) != capabilities.mount_of(to) {
            return Err(Errno::EXDEV);
        }
        let source = self.describe(from)?;
        let is_dir = source.kind == NodeKind::Dir;
        // A move would merge two directories, where a rename takes only an empty one's place.
        if is_dir && self.describe(to).is_ok() && !self.list(to)?.is_empty() {
            return Err(Errno::ENOTEMPTY);
        }
        let options = TransferOptions::moving().overwrite(may_replace).is_system_call(true);
        let options = options.context(self.line.context());
        let transfer = || {
            self.line.wait(agentfs_kit::transfer(&*self.line.backend, from, to, options)).map(drop)
        };
        match source.host_id {
            Some(_) => transfer(),
            None => {
                self.check_unstored_may_go(from, to)?;
                self.stored.rename(from, to, transfer)
            }
        }
    }
}
