//! Moving by a rename, and copying with modes, links and empty directories (rules V1 to V5).
//!
//! The source is first surveyed, which makes every check. Only then is anything changed.

mod carry;
mod spot;
mod survey;

use agentfs_core::{Error, Mover, Result, TransferOptions, Transferred, VirtualPath, async_trait};
use agentfs_kit::{check_apart, visible};
use rustix::fs::FileType;

use crate::{
    Disk, dir,
    errors::At,
    place::{LastLink, Place},
};
use carry::Carrier;
use spot::Spot;
use survey::Survey;

#[async_trait]
impl Mover for Disk {
    async fn transfer(
        &self,
        source: &VirtualPath,
        destination: &VirtualPath,
        options: TransferOptions,
    ) -> Result<Transferred> {
        check_apart(source, destination)?;
        // Taking turns only saves threads, and this call has its own.
        if options.context.may_block {
            return self.transfer_path(source, destination, &options).map(Transferred::new);
        }
        let from = source.clone();
        let asked = options.clone();
        let work = move |disk: &Self, to: &_| disk.transfer_path(&from, to, &asked);
        self.change(destination, &options.context, false, work).await.map(Transferred::new)
    }
}

impl Disk {
    /// Gives how many files went.
    fn transfer_path(
        &self,
        source: &VirtualPath,
        destination: &VirtualPath,
        options: &TransferOptions,
    ) -> Result<u64> {
        let from = self.locate_source(source, options)?;
        let is_dir = from.kind() == Some(FileType::Directory);
        let mut to = self.locate_destination(destination, is_dir, options)?;
        if let Some((from, to)) = from.real_path().zip(to.real_path()) {
            check_apart(&from, &to).map_err(|error| error.at(destination))?;
        }
        if options.is_move && is_other_case_of(&from, &to).at(destination)? {
            to.stat = None;
        }

        let tree = Survey::new(source, destination, options).of(&from, &to)?;
        if !options.dry_run {
            self.make_parents(&mut to).at(destination)?;
            let mut carry = Carrier::new(self, options);
            let carried = carry.run(&tree, Spot::of(&from), Spot::of(&to));
            carried.map_err(|error| carry.explain(error, source, destination))?;
        }
        Ok(tree.files())
    }

    /// A move takes a link itself, and a copy takes what it leads to, as `mv` and `cp` do.
    fn locate_source(&self, path: &VirtualPath, options: &TransferOptions) -> Result<Place> {
        let filter = options.source_context().filter;
        let last_link = if options.is_move { LastLink::Keep } else { LastLink::Follow };
        let place = match options
            .is_system_call
            .then(|| self.locate_quickly(path, &options.context))
            .flatten()
        {
            Some(place) => place,
            None => self.locate_discreetly(path, last_link, &filter)?,
        };
        place.check(path, &filter)?;
        visible(&filter, path, place.stat.as_ref().map(|stat| dir::entry(path, stat)))?;
        Ok(place)
    }

    /// A link to a directory stands for that directory, but not for a program's `rename`. Any other
    /// link is replaced.
    fn locate_destination(
        &self,
        path: &VirtualPath,
        is_dir: bool,
        options: &TransferOptions,
    ) -> Result<Place> {
        let filter = &options.destination_context().filter;
        let found = if options.is_system_call {
            self.locate_quickly(path, &options.context)
        } else {
            let followed = self.locate(path, LastLink::Follow).ok();
            followed.filter(|place| place.kind() == Some(FileType::Directory))
        };
        let place =
            found.map_or_else(|| self.locate_discreetly(path, LastLink::Keep, filter), Ok)?;
        let allows =
            |path: &VirtualPath| if is_dir { filter.enters(path) } else { filter.admits(path) };
        let is_allowed = allows(path) && place.real_path().as_ref().is_some_and(allows);
        if !is_allowed && !filter.is_open() {
            return Err(Error::filtered(path));
        }
        if place.blocked {
            return Err(Error::parent_is_a_file(path));
        }
        Ok(place)
    }
}

/// Whether `to` is only `from` in another case, on a disk that ignores case.
fn is_other_case_of(from: &Place, to: &Place) -> rustix::io::Result<bool> {
    match from.stat.as_ref().zip(to.stat.as_ref()) {
        Some((a, b)) if dir::is_same(a, b) => Ok(!dir::has_exactly(to.dir(), &to.name)?),
        _ => Ok(false),
    }
}
