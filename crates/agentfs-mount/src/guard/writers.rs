//! The real files that programs may have open for writing.
//!
//! Neither a write nor a close is heard. So for as long as a program has such a file open, the tree
//! is told every so often that it will be written.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::Path,
    sync::Arc,
};

use agentfs_core::{Action, BackendExt, VirtualPath};
use agentfs_kit::{StaysOpen, has_writers};
use rustix::fs::{Mode, OFlags, makedev};

use super::{areas::Areas, hidden::View};
use crate::by_path::tree::Tree;

/// Each with whether it has outlasted a command.
#[derive(Default)]
pub(super) struct Writers(BTreeMap<VirtualPath, bool>);

/// The paths of some files, by device and inode.
type Sought = HashMap<(u64, u64), Vec<VirtualPath>>;

impl Writers {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn add(&mut self, path: VirtualPath) {
        self.0.entry(path).or_default();
    }

    pub(super) fn add_name(&mut self, original: &VirtualPath, name: VirtualPath) {
        if self.0.contains_key(original) {
            self.add(name);
        }
    }

    pub(super) fn rename(&mut self, from: &VirtualPath, to: &VirtualPath) {
        let prefix = from.dir_prefix();
        let after = (std::ops::Bound::Excluded(&prefix[..]), std::ops::Bound::Unbounded);
        let beneath = self.0.range::<str, _>(after).map(|(path, _)| path);
        let beneath = beneath.take_while(|path| path.as_str().starts_with(&prefix));
        for path in Vec::from_iter(beneath.chain([from]).cloned()) {
            let moved = self.0.remove(&path);
            self.0.extend(path.rebase(from, to).ok().zip(moved));
        }
    }

    /// Forgets those that have been closed, and tells the tree of the rest.
    pub(super) fn look(
        &mut self,
        tree: &Tree,
        areas: &Areas,
        views: Vec<Arc<View>>,
        has_command_ended: bool,
    ) {
        let mut known = std::mem::take(&mut self.0);
        let mut sought = Sought::new();
        for path in known.keys() {
            if let Some(id) = areas.on_host(path).ok().and_then(|file| if_written_anywhere(&file)) {
                sought.entry(id).or_default().push(path.clone());
            }
        }
        // The writer may be the user's own program, as a dev server is of its database.
        let mut open = Vec::new();
        for process in views.iter().flat_map(|view| view.processes()) {
            if sought.is_empty() {
                break;
            }
            open.extend(written_by(&process).filter_map(|id| sought.remove(&id)).flatten());
        }
        for path in open {
            let stays_open = known.remove(&path) == Some(true) || has_command_ended;
            let mut context = tree.blocking.context();
            context.extensions.set(stays_open.then_some(StaysOpen));
            let told = tree.blocking.backend.perform_on_nodes(&path, Action::WillWrite, context);
            // It cannot be stopped now, so a failure is only kept among the refusals.
            let _ = tree.blocking.wait(told);
            self.0.insert(path, stays_open);
        }
    }
}

/// The device and inode of a file, unless it is sure that nobody has it open for writing.
fn if_written_anywhere(file: &Path) -> Option<(u64, u64)> {
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let opened = rustix::fs::open(file, flags, Mode::empty()).map(File::from);
    if opened.is_ok_and(|file| has_writers(&file) == Some(false)) {
        return None;
    }
    fs::symlink_metadata(file).ok().map(|file| (file.dev(), file.ino()))
}

/// The files that the process with this directory in `/proc` can write to.
fn written_by(process: &Path) -> impl Iterator<Item = (u64, u64)> {
    let descriptors = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
    // The mode of such a link says how its file is open.
    let writing = descriptors.filter(|link| link.metadata().is_ok_and(|it| it.mode() & 0o200 != 0));
    let open = writing.filter_map(|link| fs::metadata(link.path()).ok());
    let maps = fs::read(process.join("maps")).unwrap_or_default();
    let mapped = Vec::from_iter(String::from_utf8_lossy(&maps).lines().filter_map(shared_map));
    open.map(|file| (file.dev(), file.ino())).chain(mapped)
}

/// From a line such as `7f00-7f10 rw-s 00000000 fe:00 1234 /path`.
fn shared_map(line: &str) -> Option<(u64, u64)> {
    let mut fields = line.split(' ');
    fields.nth(1).filter(|access| access.ends_with('s'))?;
    let (major, minor) = fields.nth(1)?.split_once(':')?;
    let [major, minor] = [major, minor].map(|number| u32::from_str_radix(number, 16).ok());
    Some((makedev(major?, minor?), fields.next()?.parse().ok()?))
}
