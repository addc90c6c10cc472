//! Only Linux has overlays.

use std::{
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    process::Command,
};

#[derive(Debug, Clone)]
pub(super) enum Overlays {}

impl Overlays {
    pub(super) fn mount(
        _: &Path,
        _: &[(PathBuf, PathBuf)],
        _: &Path,
    ) -> io::Result<(Self, Vec<Option<OwnedFd>>)> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(super) fn refresh(&self) -> Command {
        match *self {}
    }

    pub(super) fn show_to(&self, _: &mut Command) {
        match *self {}
    }
}
