//! One page of a directory, in memory that does not grow with the directory (rule L1).

use std::collections::BTreeMap;

use agentfs_core::{Entry, Error, Listing, LsOptions, Result, Skipped, VirtualPath};
use rustix::fs::FileType;

use crate::{Disk, dir, errors::At};

/// A child that may be on the page.
enum Child {
    /// It is described only if it ends up there.
    Plain(VirtualPath),
    /// It had to be followed, to tell whether it is a directory and may be seen.
    Followed(Entry),
}

impl Disk {
    pub(crate) fn list_dir(&self, path: &VirtualPath, options: &LsOptions) -> Result<Listing> {
        let filter = &options.context.filter;
        let (place, entry) = self.find(path, filter)?;
        if !entry.is_dir {
            return Err(Error::not_a_directory(path));
        }
        let handle = dir::open_dir(place.dir(), &place.name).at(path)?;
        let is_direct = place.real_path().as_ref() == Some(path) || filter.is_open();
        // One more than the page, to tell whether another follows.
        let wanted = options.limit.map_or(usize::MAX, |limit| limit.max(1).saturating_add(1));
        let after = options.after.as_deref().unwrap_or_default();

        // The first children so far, by listed name.
        let mut first = BTreeMap::<String, Child>::new();
        let mut skipped = Vec::new();
        let mut has_unnameable = false;
        let visit = |name: &std::ffi::OsStr, kind| {
            let name = &*VirtualPath::escape_os(name);
            let last = if first.len() >= wanted { first.last_key_value() } else { None };
            // A directory's listed name has a `/` after it, and so may come after `after` even if
            // its name does not.
            let is_before = name <= after && !after.starts_with(name);
            if is_before || last.is_some_and(|(last, _)| name > last.as_str()) {
                return;
            }
            let Ok(child) = path.join(name) else {
                has_unnameable = true;
                return;
            };
            let (listed, child) = match kind {
                FileType::RegularFile if is_direct && !filter.admits(&child) => return,
                FileType::Directory if is_direct && !filter.enters(&child) => return,
                FileType::RegularFile if is_direct => (name.to_owned(), Child::Plain(child)),
                FileType::Directory if is_direct => (format!("{name}/"), Child::Plain(child)),
                _ => match self.find(&child, filter) {
                    Ok((_, entry)) => (entry.listed_name(), Child::Followed(entry)),
                    // It is hidden, or is a link to something that is.
                    Err(error) if error.is_filtered() => return,
                    Err(error) => {
                        skipped.push(Skipped::because(&child, &error));
                        return;
                    }
                },
            };
            if listed.as_str() > after {
                first.insert(listed, child);
            }
            if first.len() > wanted {
                first.pop_last();
            }
        };
        dir::each_child(&handle, visit).at(path)?;

        // Whether more follows is settled by the names, since a child may go before it is described.
        let mut next = None;
        if first.len() >= wanted {
            first.pop_last();
            next = first.last_key_value().map(|(last, _)| last.clone());
            skipped.retain(|it| Some(it.path.name()) <= next.as_deref());
        }
        if has_unnameable {
            skipped.push(Skipped::unnameable(path));
        }
        let mut entries = Vec::with_capacity(first.len());
        for child in first.into_values() {
            match child {
                Child::Followed(entry) => entries.push(entry),
                Child::Plain(child) => match dir::stat(&handle, dir::name_of(&child)).at(&child) {
                    Ok(stat) => entries.extend(stat.map(|stat| dir::entry(&child, &stat))),
                    Err(error) => skipped.push(Skipped::because(&child, &error)),
                },
            }
        }
        let mut listing = agentfs_kit::paginate(entries, skipped, options);
        listing.next = next;
        Ok(listing)
    }
}
