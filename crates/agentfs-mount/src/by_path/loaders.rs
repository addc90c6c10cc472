//! The processes that have been given a hidden file's stand-in.
//!
//! Listings leave hidden files out, so that git and `grep -r` pass them by. But a dev server that has
//! loaded a `.env` would then take it for deleted, and start again for ever. So its own listings have it.

use std::{collections::VecDeque, sync::Mutex};

use agentfs_core::VirtualPath;

use crate::lock;

const MAX_KEPT: usize = 1024;

/// Each process with a file that it has loaded, the latest first.
#[derive(Default)]
pub(crate) struct Loaders(Mutex<VecDeque<(u32, VirtualPath)>>);

impl Loaders {
    pub(crate) fn note(&self, thread: u32, path: &VirtualPath) {
        let Some(loaded) = process_of(thread).map(|process| (process, path.clone())) else {
            return;
        };
        let mut all = lock(&self.0);
        all.retain(|other| *other != loaded);
        all.push_front(loaded);
        all.truncate(MAX_KEPT);
    }

    /// The names in `dir` that this thread's process has loaded.
    pub(crate) fn names_in(&self, thread: u32, dir: &VirtualPath) -> Vec<String> {
        let all = lock(&self.0);
        let is_in_dir =
            |path: &VirtualPath| path.relative_to(dir).is_some_and(|it| !it.contains('/'));
        let mut here = all.iter().filter(|(_, path)| is_in_dir(path)).peekable();
        let own = here.peek().and_then(|_| process_of(thread));
        here.filter(|(process, _)| Some(*process) == own)
            .map(|(_, path)| path.name().to_owned())
            .collect()
    }
}

fn process_of(thread: u32) -> Option<u32> {
    let status = std::fs::read(format!("/proc/{thread}/status")).ok()?;
    String::from_utf8_lossy(&status)
        .lines()
        .find_map(|it| it.strip_prefix("Tgid:")?.trim().parse().ok())
}
