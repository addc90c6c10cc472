use agentfs_core::{Error, ErrorKind, Listing, LsOptions, Result, Skipped, VirtualPath};
use rustix::fs::FileType;

use crate::{Disk, dir, errors::At};

impl Disk {
    pub(crate) fn list_dir(&self, path: &VirtualPath, options: &LsOptions) -> Result<Listing> {
        let filter = &options.context.filter;
        let (place, entry) = self.find(path, filter)?;
        if !entry.is_dir {
            return Err(Error::not_a_directory(path));
        }
        let handle = dir::open_dir(place.dir(), &place.name).at(path)?;
        let is_direct = place.real_path().as_ref() == Some(path);

        let (mut entries, mut skipped) = (Vec::new(), Vec::new());
        for (name, kind) in dir::children(&handle).at(path)? {
            let Some(child) = name.to_str().and_then(|name| path.join(name).ok()) else {
                skipped.push(Skipped::unnameable(path));
                continue;
            };
            let is_plain = matches!(kind, FileType::RegularFile | FileType::Directory);
            let found = if is_plain && (is_direct || filter.is_open()) {
                let stat = dir::stat(&handle, &name).at(&child);
                stat.map(|stat| stat.map(|stat| dir::entry(&child, &stat)))
            } else {
                self.find(&child, filter).map(|(_, entry)| Some(entry))
            };
            match found {
                Ok(entry) => entries.extend(entry),
                // It is hidden, or is a link to something that is.
                Err(error) if !filter.is_open() && error.kind() == ErrorKind::PermissionDenied => {}
                Err(error) => skipped.push(Skipped::because(&child, &error)),
            }
        }
        skipped.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(agentfs_kit::paginate(entries, skipped, options))
    }
}
