use agentfs_core::{Entry, Error, Filter, Listing, LsOptions, Result, Skipped, VirtualPath};

/// Makes the page that `options` asks for out of a directory's children, in any order (rule L1).
pub fn paginate(mut children: Vec<Entry>, skipped: Vec<Skipped>, options: &LsOptions) -> Listing {
    children.retain(|child| {
        shows(&options.context.filter, child)
            && options.after.as_ref().is_none_or(|after| child.listed_name() > *after)
    });
    children.sort_by_cached_key(Entry::listed_name);
    children.dedup_by(|a, b| a.is_dir == b.is_dir && a.path == b.path);

    let mut listing = Listing::new();
    let limit = options.limit.unwrap_or(usize::MAX).max(1);
    if children.len() > limit {
        children.truncate(limit);
        listing.next = children.last().map(Entry::listed_name);
    }
    listing.entries = children;
    listing.skipped = skipped;
    listing.skipped.sort_by(|a, b| a.path.cmp(&b.path));
    listing.skipped.dedup();
    listing
}

/// Answers a `stat` of `path` from what is there.
///
/// What the filter hides gets the same error as if it were missing (rule A3).
pub fn visible(filter: &Filter, path: &VirtualPath, found: Option<Entry>) -> Result<Entry> {
    match found {
        Some(entry) if path.is_root() || shows(filter, &entry) => Ok(entry),
        _ => {
            filter.check(path)?;
            Err(Error::not_found(path))
        }
    }
}

pub(crate) fn shows(filter: &Filter, entry: &Entry) -> bool {
    if entry.is_dir { filter.enters(&entry.path) } else { filter.admits(&entry.path) }
}
