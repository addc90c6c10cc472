//! The files whose content the tree must judge, such as git's settings. A program writes to a file in
//! memory instead, which is saved through the tree when it has been closed (rule F3).

use std::{
    collections::BTreeMap,
    fs::File,
    io::{Read, Seek, Write},
    os::fd::OwnedFd,
    time::SystemTime,
};

use agentfs_core::{Error, Mount, NodeChange, NodeKind, Proposal, Proposed, VirtualPath};
use agentfs_kit::has_writers;
use rustix::fs::{self, MemfdFlags, Mode, OFlags, Stat};

use super::{Answer, open::reopen, place::identity};
use crate::by_path::{buffer::Buffer, tree::Tree};

const MAX_BYTES: u64 = Mount::DEFAULT_MAX_FILE_BYTES;

#[derive(Default)]
pub(super) struct HeldFiles(BTreeMap<VirtualPath, Held>);

struct Held {
    /// What programs have open. This handle only reads, so that it does not count as a writer.
    file: File,
    /// The same, as it was last saved.
    saved: Buffer,
    /// What was last offered to the tree, if the tree did not take it.
    refused: Option<Vec<u8>>,
    /// It was made empty, and nothing has been saved in it since.
    is_new: bool,
}

pub(super) fn in_memory(bytes: &[u8], mode: u32) -> Answer<File> {
    let mut file = File::from(fs::memfd_create("agentfs", MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    fs::fchmod(&file, Mode::from_raw_mode(mode & 0o777))?;
    Ok(file)
}

impl HeldFiles {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn open_again(&self, path: &VirtualPath, flags: OFlags) -> Option<Answer<OwnedFd>> {
        self.0.get(path).map(|held| reopen(&held.file, flags))
    }

    /// A file that is created is saved at once, empty, since no `stat` of it would be heard. That
    /// waits if it could not be removed again, should its content be refused.
    pub(super) fn open(
        &mut self,
        tree: &Tree,
        path: &VirtualPath,
        flags: OFlags,
        create: Option<u32>,
    ) -> Answer<OwnedFd> {
        let (mut saved, mode) = match create {
            Some(mode) => {
                tree.stored.make(path, NodeKind::File, mode);
                let mut empty = Buffer::empty(None);
                if may_remove(tree, path) {
                    empty.save(tree, path).inspect_err(|_| tree.stored.forget(path))?;
                }
                (empty, mode)
            }
            None => (Buffer::load(tree, path, SystemTime::now())?, tree.describe(path)?.mode),
        };
        let file = in_memory(&saved.read(0, MAX_BYTES)?, mode | 0o600)?;
        let (theirs, file) = (reopen(&file, flags)?, reopen(&file, OFlags::RDONLY)?.into());
        self.0.insert(path.clone(), Held { file, saved, refused: None, is_new: create.is_some() });
        Ok(theirs)
    }

    /// The path of the held file that a program has open.
    pub(super) fn path_of(&self, open: &Stat) -> Option<VirtualPath> {
        let is_it =
            |held: &Held| fs::fstat(&held.file).is_ok_and(|it| identity(&it) == identity(open));
        self.0.iter().find(|(_, held)| is_it(held)).map(|(path, _)| path.clone())
    }

    pub(super) fn save_closed(&mut self, tree: &Tree) {
        self.0.retain(|path, held| {
            if has_writers(&held.file) == Some(true) {
                return true;
            }
            held.save(tree, path);
            if held.refused.is_some() && held.is_new {
                let _ = tree.remove(path);
            } else if held.saved.base.is_none() {
                let _ = held.saved.save(tree, path);
            }
            tree.stored.forget_unsaved(path);
            false
        });
    }

    /// Saves those that are still open too. One that has only been emptied is about to be filled.
    pub(super) fn save_changed(&mut self, tree: &Tree) {
        self.save_closed(tree);
        for (path, held) in &mut self.0 {
            if held.file.metadata().is_ok_and(|file| file.len() > 0) {
                held.save(tree, path);
            }
        }
    }

    /// Sets the attributes of any file. On a disk that makes a new version, which is no other writer's.
    pub(super) fn change(
        &mut self,
        tree: &Tree,
        path: &VirtualPath,
        change: NodeChange,
    ) -> Answer<()> {
        let mut held = self.0.get_mut(path);
        if let Some(held) = &mut held {
            held.save(tree, path);
        }
        tree.change(path, change)?;
        if let Some(held) = held {
            held.saved.base = tree.stored.version(path)?;
        }
        Ok(())
    }

    pub(super) fn forget(&mut self, path: &VirtualPath) {
        self.0.remove(path);
    }

    pub(super) fn rename(&mut self, tree: &Tree, from: &VirtualPath, to: &VirtualPath) {
        self.forget(to);
        let moved = Vec::from_iter(self.0.extract_if(.., |path, _| path.starts_with(from)));
        for (path, mut held) in moved {
            if let Ok(path) = path.rebase(from, to) {
                held.saved.base = tree.stored.version(&path).unwrap_or_default();
                self.0.insert(path, held);
            }
        }
    }
}

fn may_remove(tree: &Tree, path: &VirtualPath) -> bool {
    let removal = [Proposal { path: path.clone(), change: Proposed::Remove }];
    let blocking = &tree.blocking;
    blocking.block_on(blocking.backend.check(&removal, blocking.context())).is_empty()
}

impl Held {
    /// No program hears of a failure here, so it is only kept among the refusals.
    fn save(&mut self, tree: &Tree, path: &VirtualPath) {
        let mut bytes = Vec::new();
        let read = self
            .file
            .rewind()
            .and_then(|()| (&self.file).take(MAX_BYTES + 1).read_to_end(&mut bytes));
        let (Ok(size), Ok(old)) = (read, self.saved.read(0, MAX_BYTES)) else { return };
        if *self.refused.as_ref().unwrap_or(&old) == bytes {
            return;
        }
        let saved = match bytes.strip_prefix(&old[..]) {
            _ if size as u64 > MAX_BYTES => {
                Err(tree.blocking.refuse(Error::too_large(path, size as u64, MAX_BYTES)).into())
            }
            Some(added) => self.put(tree, path, None, added),
            None => self.put(tree, path, Some(0), &bytes),
        };
        self.is_new &= saved.is_err();
        self.refused = saved.is_err().then_some(bytes);
    }

    /// With no offset it appends, and then goes after what another writer has added meanwhile.
    fn put(
        &mut self,
        tree: &Tree,
        path: &VirtualPath,
        offset: Option<u64>,
        bytes: &[u8],
    ) -> Answer<()> {
        if offset.is_some() {
            self.saved.resize(0)?;
        }
        self.saved.write(offset, bytes)?;
        self.saved.save(tree, path)?;
        Ok(())
    }
}
