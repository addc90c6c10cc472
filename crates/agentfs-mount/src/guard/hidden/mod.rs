//! Keeping programs from what they may not read, by mounting something else over it (rule F10).
//!
//! Such a *mask* goes when the user saves the file anew, and a new file has none. So every directory
//! that could come to hold one is watched, and no call is served while an event is waiting.

mod listing;
mod mask;
mod view;
mod watch;

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    ffi::OsStr,
    fs, io,
    os::{
        fd::OwnedFd,
        unix::{
            ffi::OsStrExt,
            fs::{FileTypeExt, MetadataExt},
        },
    },
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use agentfs_core::{Action, Bytes, VirtualPath};
use agentfs_kit::StandIn;

use super::{
    Answer,
    areas::{Areas, join},
    caller::Caller,
};
use crate::by_path::tree::Tree;
use listing::Unlisted;
use mask::{Mask, MaskFiles, Why};
pub(super) use view::View;
use watch::Watcher;

pub(super) struct Hidden {
    watcher: Watcher,
    files: MaskFiles,
    /// All that is there and is not plain, with its mask if it is hidden just now.
    suspects: BTreeMap<VirtualPath, Option<Mask>>,
    /// The last names of those that have masks.
    names: HashSet<Vec<u8>>,
    unlisted: Unlisted,
    /// Any other socket leads to a program of the user's, outside the sandbox.
    own_sockets: HashSet<(u64, u64)>,
    views: Vec<Weak<View>>,
}

impl Hidden {
    pub(super) fn new(masks: PathBuf) -> io::Result<Self> {
        Ok(Self {
            watcher: Watcher::new()?,
            files: MaskFiles::new(masks)?,
            suspects: BTreeMap::new(),
            names: HashSet::new(),
            unlisted: Unlisted::default(),
            own_sockets: HashSet::new(),
            views: Vec::new(),
        })
    }

    pub(super) fn events(&self) -> Arc<OwnedFd> {
        self.watcher.events()
    }

    pub(super) fn views(&self) -> Vec<Arc<View>> {
        self.views.iter().filter_map(Weak::upgrade).collect()
    }

    /// Covers everything in the caller's sandbox, from now on.
    pub(super) fn add_view(&mut self, caller: &Caller<'_>) -> Answer<Arc<View>> {
        let view = Arc::new(View::of(caller)?);
        if self.watcher.has_begun() {
            view.cover(self.suspects.values().flatten(), &[])?;
        } else {
            view.try_out()?;
        }
        self.views.retain(|view| view.strong_count() > 0);
        self.views.push(Arc::downgrade(&view));
        Ok(view)
    }

    fn mask_on(&self, path: &VirtualPath) -> Option<&Mask> {
        self.suspects.get(path)?.as_ref()
    }

    pub(super) fn is_covered(&self, path: &VirtualPath) -> bool {
        self.mask_on(path).is_some()
    }

    pub(super) fn is_users_socket(&self, path: &VirtualPath) -> bool {
        self.mask_on(path).is_some_and(|it| it.why == Why::Socket)
    }

    /// Gives the device and inode of the mask on `path`, if that can hold a stand-in.
    pub(super) fn fill_mask(
        &self,
        path: &VirtualPath,
        stand_in: &[u8],
    ) -> Answer<Option<(u64, u64)>> {
        let mask = self.mask_on(path).filter(|it| it.is_readable());
        Ok(mask.map(|mask| mask.fill(stand_in).map(|()| mask.id)).transpose()?)
    }

    /// Whether anything that is covered has this last name.
    pub(super) fn has_name(&self, name: &[u8]) -> bool {
        self.names.contains(name)
    }

    /// Whether opening the path `text` may need more than the masks. It goes by names alone, since
    /// nearly every open is of something else.
    pub(super) fn may_name(&self, text: &[u8], areas: &Areas) -> bool {
        let mut names = text.rsplit(|byte| *byte == b'/');
        let last = OsStr::from_bytes(names.clone().next().unwrap_or_default());
        let is_suspect = |area: &super::Area| {
            area.hears_reads || join(&area.top, last).is_ok_and(|path| !area.is_plain(&path, false))
        };
        names.any(|name| self.has_name(name)) || areas.iter().any(is_suspect)
    }

    /// Notes that the guard has just made a file at `path`, and no socket or directory.
    pub(super) fn has_made(&mut self, path: &VirtualPath) {
        self.watcher.own_file = Some(path.clone());
    }

    pub(super) fn own_socket(&mut self, on_host: &Path) {
        self.own_sockets.extend(fs::symlink_metadata(on_host).map(|it| (it.dev(), it.ino())));
    }

    /// Whether a file is hidden depends on its content and on git's index too, which no event tells of.
    pub(super) fn refresh(&mut self, tree: &Tree, areas: &Areas) -> Answer<()> {
        let mut paths = self.watcher.catch_up(areas);
        // Asking about each of these would make a command's start depend on their number.
        let is_settled = |mask: &Option<Mask>| mask.as_ref().is_some_and(|it| it.why == Why::Rule);
        let is_whole = self.watcher.has_heard_all();
        let unsettled = self.suspects.iter().filter(|(_, mask)| !is_whole || !is_settled(mask));
        paths.extend(unsettled.map(|(path, _)| path.clone()));
        self.judge(paths, tree, areas)
    }

    /// A view that cannot be brought up to date serves no more calls, so a failure needs no telling.
    pub(super) fn take_events(&mut self, tree: &Tree, areas: &Areas) {
        let paths = self.watcher.take_events(areas);
        if self.judge(paths, tree, areas).is_err() {
            self.views().iter().for_each(|view| view.give_up());
        }
    }

    fn judge(&mut self, paths: BTreeSet<VirtualPath>, tree: &Tree, areas: &Areas) -> Answer<()> {
        if paths.is_empty() {
            return Ok(());
        }
        let mut dropped = Vec::new();
        let mut has_changed = false;
        for path in &paths {
            let old = self.suspects.remove(path).flatten();
            let found = fs::symlink_metadata(areas.on_host(path)?).ok();
            let hidden = found.as_ref().and_then(|found| self.why_hidden(path, found, tree, areas));
            let (why, stand_in) = hidden.unzip();
            let mask = match (why.zip(found.as_ref()), old) {
                (Some((why, found)), Some(old)) if old.suits(why, found) => Some(old),
                (wanted, old) => {
                    has_changed |= wanted.is_some() || old.is_some();
                    dropped.extend(old);
                    let make = |(why, found)| self.files.make(why, found, areas.in_sandbox(path));
                    wanted.map(make).transpose()?
                }
            };
            if found.is_some() {
                self.suspects.insert(path.clone(), mask);
            }
            if let Some(stand_in) = stand_in.flatten() {
                self.fill_mask(path, &stand_in)?;
            }
        }
        if has_changed {
            let covered = self.suspects.iter().filter(|(_, mask)| mask.is_some());
            self.names =
                covered.map(|(path, _)| VirtualPath::unescape(path.name()).into()).collect();
            self.unlisted = Unlisted::of(self.suspects.values().flatten());
        }
        let masks = || paths.iter().filter_map(|path| self.mask_on(path));
        self.views().iter().try_for_each(|view| view.cover(masks(), &dropped))
    }

    /// With the reason comes the stand-in, if there is one.
    fn why_hidden(
        &self,
        path: &VirtualPath,
        found: &fs::Metadata,
        tree: &Tree,
        areas: &Areas,
    ) -> Option<(Why, Option<Bytes>)> {
        let is_users_socket = found.file_type().is_socket()
            && !self.own_sockets.contains(&(found.dev(), found.ino()));
        let why = match tree.blocking.perform(path, Action::Expose) {
            _ if found.is_dir() && areas.holding(path)?.has_unjudged_in(path) => Why::Rule,
            Ok(Some(_)) => is_users_socket.then_some(Why::Socket)?,
            Ok(None) => Why::Altered,
            Err(refusal) => match refusal.extensions.get() {
                Some(StandIn(bytes)) => return Some((Why::Secret, Some(bytes.clone()))),
                None => Why::Rule,
            },
        };
        Some((why, None))
    }
}
