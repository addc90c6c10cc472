//! The user's package caches, each under an overlay that takes what commands add.

use std::{
    fs::File,
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use agentfs_core::{Result, VirtualPath};
use agentfs_disk::Disk;
use agentfs_kit::{private, unblock};
use parking_lot::Mutex;

use super::{
    bind::Bind,
    home_dir::{lock_file, relative, take},
    overlays::Overlays,
    scratch::{self, Scratch},
};

/// A refresh takes a process, which a quick run of commands is spared.
const REFRESH_EVERY: Duration = Duration::from_secs(1);

/// A cache that has been given a place.
#[derive(Debug)]
pub(super) struct Placed {
    pub(super) at: VirtualPath,
    /// The user's directory, if it is there and may be shown.
    pub(super) lower: Option<PathBuf>,
    pub(super) works_read_only: bool,
}

#[derive(Debug)]
pub(super) struct Caches {
    shown: Vec<Shown>,
    overlays: Option<Overlays>,
    refreshed: Mutex<Instant>,
    /// Two overlays must not share an upper directory, so each process has a set to itself.
    _locked: File,
}

#[derive(Debug)]
struct Shown {
    bind: Bind,
    /// The root of its overlay, which no path of ours leads to.
    root: Option<OwnedFd>,
}

impl Caches {
    /// What commands add is kept in `store`. It blocks.
    pub(super) fn open(
        bwrap: &Path,
        scratch: &Scratch,
        store: &Path,
        caches: &[Placed],
    ) -> io::Result<Self> {
        let (slot, locked) = claim(store)?;
        let changes = |cache: &Placed| slot.join("at").join(relative(&cache.at));
        let layers = caches.iter().filter_map(|it| Some((it.lower.clone()?, changes(it))));
        let layers = Vec::from_iter(layers);
        let shown_in = scratch.private_dir()?;
        let mounted = (!layers.is_empty()).then(|| Overlays::mount(bwrap, &layers, &shown_in));
        let (overlays, roots) = mounted.and_then(io::Result::ok).unzip();
        let mut roots = roots.into_iter().flatten().enumerate();

        let (mut shown, mut failed) = (Vec::new(), Vec::new());
        for cache in caches {
            let at = cache.at.clone();
            let overlay = cache.lower.as_ref().and_then(|_| roots.next());
            if let Some((number, root @ Some(_))) = overlay {
                let source = shown_in.join(number.to_string());
                private::create_dir(&source)?;
                shown.push(Shown { bind: Bind::private(source, at), root });
                continue;
            }
            failed.extend(cache.lower.as_ref().map(|dir| dir.display().to_string()));
            let bind = match &cache.lower {
                Some(lower) if cache.works_read_only => Bind::read_only(lower.clone(), at),
                _ => {
                    let own = changes(cache).join("alone");
                    private::create_dir(&own)?;
                    Bind::private(own, at)
                }
            };
            shown.push(Shown { bind, root: None });
        }
        if !failed.is_empty() {
            tracing::warn!(
                "no overlay can be mounted on {}, so commands find those caches read-only or empty. \
                 It takes Linux 5.11, and {} on a local disk",
                failed.join(", "),
                store.display()
            );
        }
        let overlays = overlays.filter(|_| shown.iter().any(|it| it.root.is_some()));
        Ok(Self { shown, overlays, refreshed: Mutex::new(Instant::now()), _locked: locked })
    }

    pub(super) fn binds(&self) -> impl Iterator<Item = &Bind> {
        self.shown.iter().map(|it| &it.bind)
    }

    /// Each cache as the tools get it. It blocks.
    pub(super) fn disks(&self) -> impl Iterator<Item = Result<(&Bind, Disk)>> {
        self.shown.iter().map(|Shown { bind, root }| {
            let disk = Disk::open(&bind.source)?;
            let Some(root) = root else { return Ok((bind, disk)) };
            Ok((bind, disk.with_root(root.try_clone().map_err(scratch::failed)?)))
        })
    }

    /// Makes the sources of [`binds`](Self::binds) exist for `bwrap`.
    pub(super) fn show_to(&self, bwrap: &mut Command) {
        if let Some(overlays) = &self.overlays {
            overlays.show_to(bwrap);
        }
    }

    /// Lets the next command find what the user has downloaded meanwhile.
    pub(super) async fn refresh(&self) {
        let Some(overlays) = &self.overlays else { return };
        {
            let mut refreshed = self.refreshed.lock();
            if refreshed.elapsed() < REFRESH_EVERY {
                return;
            }
            *refreshed = Instant::now();
        }
        let mut refresh = overlays.refresh();
        // If it fails, the caches still have all that they had.
        let _ = unblock(move || Ok(refresh.status())).await;
    }
}

/// The first directory in `store` that no process is using, and the lock on it.
fn claim(store: &Path) -> io::Result<(PathBuf, File)> {
    let mut number = 0_u64;
    loop {
        let slot = store.join(number.to_string());
        let lock = lock_file(&slot)?;
        if take(&lock)? {
            return Ok((slot, lock));
        }
        number += 1;
    }
}
