//! The real files that programs may have open for writing.
//!
//! Neither a write nor a close is heard. So for as long as a program has such a file open, the tree
//! is told every so often that it will be written.

use std::{
    collections::{BTreeMap, HashSet},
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

#[derive(Default)]
pub(super) struct Writers(BTreeMap<VirtualPath, Written>);

#[derive(Clone, Copy)]
struct Written {
    /// Its device and inode.
    id: Option<(u64, u64)>,
    has_outlasted_a_command: bool,
}

impl Writers {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn add(&mut self, path: VirtualPath, id: Option<(u64, u64)>) {
        self.0.entry(path).or_insert(Written { id, has_outlasted_a_command: false }).id = id;
    }

    pub(super) fn add_name(&mut self, original: &VirtualPath, name: VirtualPath) {
        if let Some(written) = self.0.get(original) {
            self.add(name, written.id);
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
        if self.is_empty() {
            return;
        }
        // Only the sandboxes count: a dev server of the user's may have its database open too.
        let processes = views.iter().flat_map(|view| view.processes());
        let open: HashSet<_> = processes.flat_map(|process| written_by(&process)).collect();
        self.0.retain(|path, written| {
            // It may have been deleted and left its inode to another, or be mapped only to be read.
            let id_now = || if_written_anywhere(&areas.on_host(path).ok()?);
            written.id.is_some_and(|id| open.contains(&id) && id_now() == Some(id))
        });
        for (path, written) in &mut self.0 {
            written.has_outlasted_a_command |= has_command_ended;
            let mut context = tree.blocking.context();
            context.extensions.set(written.has_outlasted_a_command.then_some(StaysOpen));
            let told = tree.blocking.backend.perform_on_nodes(path, Action::WillWrite, context);
            // It cannot be stopped now, so a failure is only kept among the refusals.
            let _ = tree.blocking.wait(told);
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
    fs::symlink_metadata(file).ok().map(id_of)
}

fn id_of(file: fs::Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

/// The files that the process with this directory in `/proc` can write to.
fn written_by(process: &Path) -> impl Iterator<Item = (u64, u64)> + use<> {
    let descriptors = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
    // The mode of such a link says how its file is open.
    let writing = descriptors.filter(|link| link.metadata().is_ok_and(|it| it.mode() & 0o200 != 0));
    let open = writing.filter_map(|link| fs::metadata(link.path()).ok());
    let maps = fs::read(process.join("maps")).unwrap_or_default();
    let mapped = Vec::from_iter(String::from_utf8_lossy(&maps).lines().filter_map(shared_map));
    open.map(id_of).chain(mapped)
}

/// From a line such as `7f00-7f10 rw-s 00000000 fe:00 1234 /path`.
fn shared_map(line: &str) -> Option<(u64, u64)> {
    let mut fields = line.split(' ');
    fields.nth(1).filter(|access| access.ends_with('s'))?;
    let (major, minor) = fields.nth(1)?.split_once(':')?;
    let [major, minor] = [major, minor].map(|number| u32::from_str_radix(number, 16).ok());
    Some((makedev(major?, minor?), fields.next()?.parse().ok()?))
}
