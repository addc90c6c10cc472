//! Modes, owners and times, for a program.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use agentfs_core::NodeChange;
use rustix::{
    fs::{self, Access, AtFlags, FileType, Mode},
    process::{getegid, geteuid},
};

use super::{
    Answer, Errno, State,
    call::{Path, Precision},
    caller::Caller,
    listener::Reply,
    place::by_handle,
};

impl State {
    /// It never continues, for the reason that an `open` for writing does not.
    pub(super) fn set_mode(&mut self, caller: &Caller<'_>, path: Path, mode: u32) -> Answer<Reply> {
        let place = self.walker(caller).locate(path)?.existing()?;
        if place.kind().ok_or(Errno(libc::ENOENT))? == FileType::Symlink {
            return Err(Errno(libc::EOPNOTSUPP));
        }
        let mut change = NodeChange::default();
        change.mode = Some(mode);
        match place.path.clone().or_else(|| self.held.path_of(place.found.as_ref()?)) {
            Some(path) => self.held.change(&self.tree, &path, change)?,
            // A file must not come to run as whoever runs agentfs.
            None => {
                fs::chmod(by_handle(&place.open_handle()?), Mode::from_raw_mode(mode & 0o1777))?
            }
        }
        Ok(Reply::DONE)
    }

    /// A sandbox has only one user and one group, so there is nothing to change.
    pub(super) fn set_owner(
        &mut self,
        caller: &Caller<'_>,
        path: Path,
        user: u32,
        group: u32,
    ) -> Answer<Reply> {
        let place = self.walker(caller).locate(path)?.existing()?;
        let is_own = |id, own| id == own || id == u32::MAX;
        match place.found {
            _ if place.path.is_none() => Ok(Reply::Continue),
            None => Err(Errno(libc::ENOENT)),
            _ if is_own(user, geteuid().as_raw()) && is_own(group, getegid().as_raw()) => {
                Ok(Reply::DONE)
            }
            _ => Err(Errno(libc::EINVAL)),
        }
    }

    pub(super) fn set_times(
        &mut self,
        caller: &Caller<'_>,
        path: Path,
        times: u64,
        precision: Precision,
    ) -> Answer<Reply> {
        let place = self.walker(caller).locate(path)?.existing()?;
        let Some(path) = place.path.or_else(|| self.held.path_of(place.found.as_ref()?)) else {
            return Ok(Reply::Continue);
        };
        let mut change = NodeChange::default();
        [change.accessed, change.modified] = read_times(caller, times, precision)?;
        self.held.change(&self.tree, &path, change)?;
        Ok(Reply::DONE)
    }

    /// The sandbox's own mount would say that nothing can be written. As under FUSE, this goes by the
    /// mode, and whether the rules allow a change is found out by making it.
    pub(super) fn access(&mut self, caller: &Caller<'_>, path: Path, wanted: u32) -> Answer<Reply> {
        let place = self.walker(caller).locate(path)?.existing()?;
        let Some(path) = &place.path else { return Ok(Reply::Continue) };
        if self.hidden.is_covered(path) {
            self.tree.describe(path)?;
        }
        let wanted = Access::from_bits(wanted).ok_or(Errno(libc::EINVAL))?;
        if place.kind() != Some(FileType::Symlink) {
            fs::accessat(fs::CWD, self.areas.on_host(path)?, wanted, AtFlags::empty())?;
        }
        Ok(Reply::DONE)
    }
}

/// When a file was last read and last changed, where each is to be set.
fn read_times(
    caller: &Caller<'_>,
    address: u64,
    precision: Precision,
) -> Answer<[Option<SystemTime>; 2]> {
    let now = Some(SystemTime::now());
    if address == 0 {
        return Ok([now, now]);
    }
    let mut words = [[0; 8]; 4];
    let count = if matches!(precision, Precision::Seconds) { 2 } else { 4 };
    caller.read(address, words[..count].as_flattened_mut())?;
    let [a, b, c, d] = words.map(i64::from_ne_bytes);
    let pairs = match precision {
        Precision::Seconds => [(a, 0), (b, 0)],
        Precision::Micros => [(a, b.saturating_mul(1000)), (c, d.saturating_mul(1000))],
        Precision::Nanos => [(a, b), (c, d)],
    };
    let [accessed, modified] = pairs.map(|(seconds, nanos)| match nanos {
        libc::UTIME_OMIT => Ok(None),
        libc::UTIME_NOW => Ok(now),
        _ => time(seconds, nanos).map(Some).ok_or(Errno(libc::EINVAL)),
    });
    Ok([accessed?, modified?])
}

fn time(seconds: i64, nanos: i64) -> Option<SystemTime> {
    let nanos = Duration::from_nanos(nanos.try_into().ok().filter(|it| *it < 1_000_000_000)?);
    let whole = Duration::from_secs(seconds.unsigned_abs());
    let time =
        if seconds < 0 { UNIX_EPOCH.checked_sub(whole) } else { UNIX_EPOCH.checked_add(whole) };
    time?.checked_add(nanos)
}
