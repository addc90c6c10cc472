//! Keeping a database sound while programs on both sides of the mount use it (rule F7).
//!
//! Locks cross the mount, and that is enough for most databases. It is not enough for two cases:
//!
//! - Programs share memory by mapping a file, as SQLite's do in WAL mode. A map in the mount is of
//!   the kernel's copy of the file, so it is not the same memory as a map outside.
//! - A real file is held whole, so its writes arrive only at `close`, and in a new file.
//!
//! There the side that comes first has the database, and the other is refused.

use agentfs_core::{Action, Error, ErrorKind, Opening, Outcome, VirtualPath};
use agentfs_kit::{database, has_writers};

use super::{Files, Handle};
use crate::by_path::failure::Answer;
use crate::{
    live::{
        inodes::{Ino, SharedBuffer},
        locks::{Style, Subject},
    },
    lock,
};

/// Whether programs share memory through a file of this name: SQLite's index of its log, or LMDB's
/// table of readers. Each of them holds a lock on it for as long as it does.
fn is_shared_memory(name: &str) -> bool {
    name.ends_with("-shm") || name == "lock.mdb" || name.ends_with(".mdb-lock")
}

fn is_database(buffer: &SharedBuffer) -> bool {
    lock(buffer).read(0, database::HEADER.len() as u64).is_ok_and(|head| head == database::HEADER)
}

impl Files {
    /// What a lock through `handle` is on, unless such a lock could not keep its promise.
    pub(crate) fn subject_of_lock(&self, ino: Ino, handle: u64, style: Style) -> Answer<Subject> {
        let _paths = self.hold_paths();
        let mut subject = Subject { ino, real: None, guards: vec![ino] };
        let path = self.path(ino).ok().filter(|_| style == Style::Record);
        match (&*self.handle(handle)?, path) {
            (Handle::Real { file, .. }, path) => {
                if let Some(path) = path.filter(|path| is_shared_memory(path.name())) {
                    if !self.locks.claim(ino, handle, file)? {
                        return Err(self.tree.blocking.refuse(database::in_use(&path)));
                    }
                    subject.guards.extend(self.rest_of_database(ino, path.name()));
                }
                subject.real = Some(file.clone());
            }
            (Handle::Held { buffer, .. }, Some(path))
                if !self.tree.is_stored(&path) && is_database(buffer) =>
            {
                self.check_not_overtaken(&path, buffer)?;
            }
            _ => {}
        }
        Ok(subject)
    }

    /// The database and the log that go with the sidecar `name`, if the kernel knows them.
    fn rest_of_database(&self, sidecar: Ino, name: &str) -> Vec<Ino> {
        let inodes = self.inodes();
        let Some((dir, main)) = inodes.parent(sidecar).zip(database::beside(name)) else {
            return Vec::new();
        };
        [main, &format!("{main}-wal")].iter().filter_map(|name| inodes.child(dir, name)).collect()
    }

    /// A journal of its old pages would undo the other program's work, if it were ever rolled back.
    fn check_not_overtaken(&self, path: &VirtualPath, buffer: &SharedBuffer) -> Answer<()> {
        if self.is_current(path, buffer)? {
            return Ok(());
        }
        let message = "is a database that another program has changed meanwhile. Open it again";
        Err(self.tree.blocking.refuse(Error::new(ErrorKind::PreconditionFailed, message).at(path)))
    }

    /// Whether `path` is a sidecar of a real database that is held whole.
    pub(super) fn is_beside_held_database(&self, dir: Ino, path: &VirtualPath) -> bool {
        let main = database::beside(path.name()).and_then(|main| self.buffer_in(dir, main));
        main.is_some_and(|main| !self.tree.is_stored(path) && is_database(&main))
    }

    /// Fails if a file that is about to be held whole for writing is part of a database in use.
    pub(super) fn check_may_hold(&self, path: &VirtualPath, buffer: &SharedBuffer) -> Answer<()> {
        if database::beside(path.name()).is_some() || is_database(buffer) {
            self.check_not_in_use(path)?;
        }
        Ok(())
    }

    /// For a file that the mount would hold whole, so that any writer is a program outside it.
    pub(super) fn check_not_in_use(&self, path: &VirtualPath) -> Answer<()> {
        if !self.tree.is_stored(path)
            && let Ok(Some(Outcome::Opened(file, _))) =
                self.tree.blocking.perform(path, Action::Open(Opening::default().read(true)))
            && has_writers(&file) == Some(true)
        {
            return Err(self.tree.blocking.refuse(database::in_use(path)));
        }
        Ok(())
    }
}
