//! Carrying bytes through the open handles of real files.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    os::unix::fs::FileExt,
};

use agentfs_core::{
    Action, Error, ErrorKind, NodeChange, Opening, Outcome, Precondition, Result, VirtualPath,
};
use rustix::fs::{OFlags, fcntl_setfl};

use super::{
    carry::Carrier,
    content::BATCH_BYTES,
    pairs::{Fingerprint, Side},
    survey::Item,
};
use crate::conflict;

pub(super) fn not_copied(path: &VirtualPath, error: io::Error) -> Error {
    let message = format!("could not be copied: {}", error.kind());
    Error::new(ErrorKind::Other, message).at(path).with_source(error)
}

/// Puts `bytes` in the place of the first `old_size`, and keeps what a job appends meanwhile.
pub(super) fn replace_start(mut file: &File, old_size: u64, bytes: &[u8]) -> io::Result<()> {
    let growth = bytes.get(old_size as usize..).unwrap_or_default();
    let end = if growth.is_empty() {
        file.metadata()?.len()
    } else {
        // An append takes the room in one step, so a job's lines are wholly before it or after it.
        fcntl_setfl(file, OFlags::APPEND)?;
        file.write_all(growth)?;
        fcntl_setfl(file, OFlags::empty())?;
        file.stream_position()? - growth.len() as u64
    };
    let mut theirs = vec![0; end.saturating_sub(old_size) as usize];
    file.read_exact_at(&mut theirs, old_size)?;
    file.write_all_at(&[bytes, &theirs].concat(), 0)?;
    if (bytes.len() as u64) < old_size {
        file.set_len((bytes.len() + theirs.len()) as u64)?;
    }
    Ok(())
}

impl Carrier<'_> {
    /// Copies from one real file to another, where that is quicker or the only way. Says whether it
    /// did. Only a new file of the copy may be seen half written, so any other goes by a rename.
    pub(super) fn stream(&mut self, path: &VirtualPath, item: &Item) -> Result<bool> {
        let is_new_in_copy = self.from == Side::Tree && self.in_target(path).is_none();
        if item.inode().is_none() || (!is_new_in_copy && item.size <= BATCH_BYTES) {
            return Ok(false);
        }
        // A wrapper may show something else than the real file has.
        let read = Action::Open(Opening::default().read(true));
        let Some(Outcome::Opened(source, _)) = self.source.perform(path, read)? else {
            return Ok(false);
        };
        let first_name = match path.parent() {
            Some(dir) if !is_new_in_copy => {
                dir.join(&format!(".agentfs-{:016x}", fastrand::u64(..)))?
            }
            _ => path.clone(),
        };
        let create = Action::Open(Opening::default().write(true).create(0o600));
        let target = match self.target.perform(&first_name, create) {
            Ok(Some(Outcome::Opened(target, _))) => target,
            Ok(_) => return Ok(false),
            Err(error) => return Err(error.at(path)),
        };
        let filled = fill(source, target, item.size).map_err(|error| not_copied(path, error));
        let done = filled.and_then(|content| {
            let mut change = NodeChange::default();
            change.mode = item.mode;
            change.modified = item.modified;
            let filled = self.act(&first_name, Action::Change(change))?;
            if is_new_in_copy {
                self.agree(path, item, filled, content);
                return Ok(());
            }
            self.put_in_place(path, item, &first_name, filled)
        });
        if done.is_err() {
            let _ = self.target.perform(&first_name, Action::Remove);
        }
        done.map(|()| true)
    }

    /// Renames the temporary file `first_name` to `path`, unless another writer has changed that.
    fn put_in_place(
        &mut self,
        path: &VirtualPath,
        item: &Item,
        first_name: &VirtualPath,
        filled: Option<Item>,
    ) -> Result<()> {
        let renamed = self.unchanged(path).and_then(|unchanged| {
            let may_replace = unchanged != Precondition::Absent;
            self.rename(first_name, path, may_replace)
        });
        match renamed {
            Err(error) if error.is_conflict() && self.from == Side::Copy => {
                let told = conflict::keep_beside(path, self.why_conflict(path), |beside| {
                    self.rename(first_name, beside, false)
                })?;
                self.target.keep_refusal(told);
                self.pairs.take_back(path, Some(item.clone()));
            }
            renamed => {
                renamed?;
                // The rename has given it a new change time. Anything more is another writer's.
                let is_ours = |now: &Item| filled.as_ref().is_some_and(|it| it.stamp == now.stamp);
                let in_target = self.act(path, Action::Describe)?.filter(is_ours).or(filled);
                self.agree(path, item, in_target, None);
            }
        }
        Ok(())
    }
}

/// Gives a fingerprint of the bytes, unless there are too many to hold.
fn fill(mut source: File, mut target: File, size: u64) -> io::Result<Option<Fingerprint>> {
    if size > BATCH_BYTES {
        return io::copy(&mut source, &mut target).map(|_| None);
    }
    let mut bytes = Vec::with_capacity(size as usize);
    source.read_to_end(&mut bytes)?;
    target.write_all(&bytes).map(|()| Some(Fingerprint::of(&bytes)))
}
