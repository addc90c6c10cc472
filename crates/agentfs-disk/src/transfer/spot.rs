use std::{ffi::OsStr, os::fd::OwnedFd};

use rustix::fs::{FileType, Stat, fstat};

use crate::{dir, place::Place};

/// A name in an open directory.
#[derive(Clone, Copy)]
pub(super) struct Spot<'a> {
    pub(super) dir: &'a OwnedFd,
    pub(super) name: &'a OsStr,
}

impl<'a> Spot<'a> {
    pub(super) fn of(place: &'a Place) -> Self {
        Self { dir: place.dir(), name: &place.name }
    }

    /// Whether two spots that both have `file` are two hard links to it. Otherwise they are one name,
    /// seen twice through a bind mount or in two cases.
    pub(super) fn is_other_link_than(self, other: Self, file: &Stat) -> rustix::io::Result<bool> {
        if file.st_nlink < 2 || dir::kind(file) == FileType::Directory {
            return Ok(false);
        }
        if !dir::is_same(&fstat(self.dir)?, &fstat(other.dir)?) {
            return Ok(true);
        }
        let are_both_there =
            dir::has_exactly(self.dir, self.name)? && dir::has_exactly(other.dir, other.name)?;
        Ok(self.name != other.name && are_both_there)
    }
}
