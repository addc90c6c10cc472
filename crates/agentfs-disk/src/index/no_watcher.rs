//! Other systems tell of a change only some time after it, so there no index is ever begun.

use std::{fs::File, os::fd::OwnedFd};

use agentfs_core::VirtualPath;

use super::event::{Event, WatchId};

pub(super) struct Watcher {
    pub(super) max_watches: usize,
}

impl Watcher {
    pub(super) fn new() -> Option<Self> {
        None
    }

    pub(super) fn watch(&self, _: &OwnedFd, _: &VirtualPath) -> Option<(OwnedFd, WatchId)> {
        None
    }

    pub(super) fn watch_links(&mut self, _: &File, _: WatchId, _: &str) {}

    pub(super) fn unwatch(&self, _: WatchId) {}

    pub(super) fn take_events(&mut self) -> Option<Vec<Event>> {
        None
    }
}

pub(super) fn open_local(_: &OwnedFd, _: &VirtualPath) -> Option<OwnedFd> {
    None
}

pub(super) fn is_mounted(_: &File) -> bool {
    false
}
