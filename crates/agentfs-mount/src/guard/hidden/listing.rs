//! Leaving hidden names out of listings, so that `git add -A`, `tar` and `grep -r` pass them by.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsString,
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::ffi::{OsStrExt, OsStringExt},
    },
    path::PathBuf,
};

use agentfs_core::VirtualPath;

use super::mask::{Mask, Why};
use crate::guard::{Answer, Errno, State, caller::Caller, listener::Reply};

const MAX_BYTES: usize = 64 << 10;
/// Where an entry has its own length, and its name.
const LENGTH_AT: usize = 16;
const NAME_AT: usize = 19;

/// The names to leave out, by their directory's path in the sandbox.
#[derive(Default)]
pub(super) struct Unlisted(HashMap<PathBuf, HashSet<Vec<u8>>>);

impl Unlisted {
    pub(super) fn of<'a>(masks: impl Iterator<Item = &'a Mask>) -> Self {
        let mut unlisted = Self::default();
        for target in masks.filter(|mask| mask.why != Why::Altered).flat_map(|mask| &mask.targets) {
            if let Some((dir, name)) = target.parent().zip(target.file_name()) {
                unlisted.0.entry(dir.to_owned()).or_default().insert(name.as_bytes().to_owned());
            }
        }
        unlisted
    }
}

impl State {
    pub(in crate::guard) fn list(
        &self,
        caller: &Caller<'_>,
        dir: i32,
        buffer: u64,
        size: u32,
    ) -> Answer<Reply> {
        let Unlisted(unlisted) = &self.hidden.unlisted;
        let path = || caller.path_of(dir).ok().map(OsString::from_vec).map(PathBuf::from);
        let found = (!unlisted.is_empty()).then(path).flatten();
        let Some((path, names)) = found.and_then(|path| unlisted.get_key_value(&path)) else {
            return Ok(Reply::Continue);
        };
        let in_tree = self.areas.of_sandbox_path(path)?;
        let loaded =
            in_tree.map(|dir| self.tree.loaders.names_in(caller.thread, &dir)).unwrap_or_default();
        let is_loaded = |name: &[u8]| loaded.iter().any(|it| *it == VirtualPath::escape(name));
        let dir = caller.open_file(dir)?;
        let mut entries = vec![0; MAX_BYTES.min(size as usize)];
        let mut shown = Vec::new();
        // An empty answer would mean the end.
        while shown.is_empty()
            && let length @ 1.. = read_entries(&dir, &mut entries)?
        {
            let mut rest = &entries[..length];
            while !rest.is_empty() {
                let (entry, name) = first_entry(rest).ok_or(Errno(libc::EIO))?;
                if !names.contains(name) || is_loaded(name) {
                    shown.extend(entry);
                }
                rest = &rest[entry.len()..];
            }
        }
        caller.check_waiting()?;
        caller.write(buffer, &shown)?;
        Ok(Reply::Value(shown.len() as i64))
    }
}

/// Its bytes, and its name.
fn first_entry(entries: &[u8]) -> Option<(&[u8], &[u8])> {
    let length = u16::from_ne_bytes(*entries.get(LENGTH_AT..)?.first_chunk()?);
    let entry = entries.get(..length.into())?;
    Some((entry, entry.get(NAME_AT..)?.split(|byte| *byte == 0).next()?))
}

#[expect(unsafe_code, reason = "the entries are passed on as the kernel has laid them out")]
fn read_entries(dir: &OwnedFd, buffer: &mut [u8]) -> io::Result<usize> {
    // SAFETY: the kernel writes no more than the buffer's length.
    let length = unsafe {
        libc::syscall(libc::SYS_getdents64, dir.as_raw_fd(), buffer.as_mut_ptr(), buffer.len())
    };
    length.try_into().map_err(|_| io::Error::last_os_error())
}
