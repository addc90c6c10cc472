//! The part of a layout that is kept between runs: the home and the caches.

use std::{collections::BTreeSet, io};

use agentfs_core::{Error, ErrorKind, Result, VirtualPath};

use super::{
    bind::Bind,
    caches::{Caches, Placed},
    home::Home,
    home_dir::HomeDir,
    layout::{Layout, spelled},
};

#[derive(Debug)]
pub(super) struct Kept {
    pub(super) home: Bind,
    /// The directories in the home that every sandbox mounts. See [`HomeDir`].
    pub(super) pins: Vec<Bind>,
    pub(super) caches: Caches,
    _dir: HomeDir,
}

fn failed(error: io::Error) -> Error {
    let message = format!("the sandbox's home cannot be set up: {}", error.kind());
    Error::new(ErrorKind::Other, message).with_source(error)
}

impl Kept {
    /// `layout` has all else that is to be shown. `links` are those that lie in the home. It blocks.
    pub(super) fn open(
        layout: &Layout,
        home: &Home,
        at: &VirtualPath,
        caches: &[Placed],
        links: &[(VirtualPath, VirtualPath)],
    ) -> Result<Self> {
        let root = VirtualPath::root();
        let mut points = Vec::from_iter(home.mounts.iter().filter_map(|path| spelled(path)));
        points.extend(layout.read_only().map(|bind| bind.at.clone()));
        points.extend(layout.moved.iter().map(|(_, at)| at.clone()));
        points.extend(caches.iter().map(|cache| cache.at.clone()));
        let inside = points.iter().filter(|point| point.starts_with(at));
        let inside = inside.map(|point| point.rebase(at, &root)).collect::<Result<Vec<_>>>()?;
        let dir = HomeDir::claim(&home.store.join("home"), &pins_for(&inside)).map_err(failed)?;

        let files = home.files.iter().filter_map(|(name, text)| {
            let name = root.join(&VirtualPath::escape_os(name)).ok()?;
            Some((dir.give_file(&name, text), name))
        });
        let links = links.iter().filter_map(|(path, target)| {
            let name = path.rebase(at, &root).ok()?;
            dir.pins().all(|(pin, _)| *pin != name).then(|| (dir.give_link(&name, target), name))
        });
        // What a command has put in the way must not keep the next one from starting.
        for (given, name) in files.chain(links) {
            if let Err(error) = given {
                tracing::warn!("the sandbox's home cannot be given ~{name}: {}", error.kind());
            }
        }

        let pin =
            |(pin, source): (&VirtualPath, _)| Ok(Bind::private(source, pin.rebase(&root, at)?));
        let (bwrap, store) = (&layout.bubblewrap.program, home.store.join("caches"));
        Ok(Self {
            home: Bind::private(dir.dir(), at.clone()),
            pins: dir.pins().map(pin).collect::<Result<_>>()?,
            caches: Caches::open(bwrap, &layout.scratch, &store, caches).map_err(failed)?,
            _dir: dir,
        })
    }

    /// The binds to add to `others`. A pin that one of those is at, or hides, needs none.
    pub(super) fn binds(&self, others: &[Bind]) -> Vec<Bind> {
        let in_home = others.iter().chain(self.caches.binds());
        let in_home = Vec::from_iter(in_home.filter(|it| it.at.starts_with(&self.home.at)));
        let pins =
            self.pins.iter().filter(|pin| !in_home.iter().any(|it| pin.at.starts_with(&it.at)));
        [&self.home].into_iter().chain(pins).chain(self.caches.binds()).cloned().collect()
    }
}

/// The outermost of these mount points, and the directories on the way to them.
fn pins_for(points: &[VirtualPath]) -> BTreeSet<VirtualPath> {
    let outermost = points.iter().filter(|point| !point.ancestors().any(|it| points.contains(&it)));
    let ways = outermost.flat_map(|point| point.ancestors().chain([point.clone()]));
    ways.filter(|dir| !dir.is_root()).collect()
}
