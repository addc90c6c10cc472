//! Which files are taken for documents, and finding those that a search covers (rules I1 and I5).

use std::time::{Duration, Instant};

use agentfs_core::{
    Backend, Capability, GlobOptions, GlobResult, GrepOptions, Mount, Result, SkipCause, Skipped,
    VirtualPath,
};

use crate::{CallContextExt, Glob, Outside, Scope};

/// A store can find its documents only by listing every file. Up to this many, that costs a search
/// next to nothing.
const MAX_LISTED: usize = 500;
/// How long a search may spend on finding documents that it will only name.
const NAMING_TIME: Duration = Duration::from_millis(300);

/// The extensions of the formats that are read, and of related ones that are not. A search must say
/// when it has passed over one of those.
pub const EXTENSIONS: &[&str] = &[
    "pdf", "docx", "docm", "xlsx", "xlsm", "xls", "ods", "pptx", "pptm", "ipynb", "doc", "ppt",
    "xlsb", "odt", "odp",
];

/// Whether a name ends in a dot and one of these, in any case.
pub fn has_extension(name: &str, extensions: &[&str]) -> bool {
    let extension = name.rsplit_once('.').map(|(_, extension)| extension);
    extension.is_some_and(|own| extensions.iter().any(|it| it.eq_ignore_ascii_case(own)))
}

/// Whether a glob wants a file of this name, as far as its extensions say.
pub fn is_wanted(name: &str, options: &GlobOptions) -> bool {
    options.extensions.is_empty() || has_extension(name, options.extensions)
}

/// Whether the file has a document's name.
pub fn is_document(path: &VirtualPath) -> bool {
    // Office keeps such a file beside each one that is open.
    has_extension(path.name(), EXTENSIONS) && !path.name().starts_with("~$")
}

/// Whether the file has the name of the one kind of document that is also text.
pub fn is_notebook(path: &VirtualPath) -> bool {
    has_extension(path.name(), &["ipynb"])
}

/// The documents that a search from `root` covers, in order, where they are cheap to find. A large
/// store is named among the gaps instead, unless the search's glob asks for documents.
pub async fn find_cheaply(
    backend: &dyn Backend,
    root: &VirtualPath,
    search: &GrepOptions,
) -> Result<GlobResult> {
    let scope = Scope::of_grep(root, search)?;
    let glob = search.glob.as_deref().unwrap_or("*").to_ascii_lowercase();
    let asks_for_documents =
        glob.split(['.', ',', '{', '}']).skip(1).any(|it| EXTENSIONS.contains(&it));
    let mut found = GlobResult::new();
    if !asks_for_documents && !glob.trim_end_matches('}').ends_with(['*', '?', ']']) {
        return Ok(found);
    }
    for (start, is_store, nested) in parts(backend.capabilities().mounts(), root) {
        let mut options = GlobOptions::all()
            .include_ignored(search.include_ignored)
            .context(search.context.clone());
        options.deadline = search.deadline;
        options.context.filter = options.context.filter.and(Outside::of(nested));
        if is_store && !asks_for_documents {
            options = options.limit(MAX_LISTED);
        } else {
            options = options.extensions(EXTENSIONS);
            let below = |glob| Glob::new(glob).ok()?.below(start.relative_to(root)?);
            options.pattern = search.glob.as_deref().and_then(below);
        }
        // The search itself tells of whatever cannot be read.
        let listed =
            if scope.enters(&start) { backend.glob(&start, options).await.ok() } else { None };
        match listed {
            Some(listed) if listed.gaps.capped || listed.gaps.timed_out => {
                found.gaps.skipped.push(Skipped::for_cause(&start, SkipCause::MayHoldDocuments));
            }
            Some(listed) => found.files.extend(listed.files),
            None => {}
        }
    }
    found.files.retain(|file| is_document(&file.path) && scope.covers(&file.path));
    found.files.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(found)
}

/// Splits what is beneath `root` where a store meets a directory or another store. Each part is its
/// top, whether it is a store, and the tops of the parts inside it.
fn parts(mounts: &[Mount], root: &VirtualPath) -> Vec<(VirtualPath, bool, Vec<VirtualPath>)> {
    let is_store = |path: &VirtualPath| {
        let holders = mounts.iter().filter(|mount| path.starts_with(&mount.path));
        holders.max_by_key(|mount| &mount.path).is_none_or(|mount| mount.host_dir.is_none())
    };
    let beneath = mounts.iter().map(|it| &it.path).filter(|it| *it != root && it.starts_with(root));
    let begins_part =
        |top: &&VirtualPath| is_store(top) || top.parent().is_some_and(|it| is_store(&it));
    let tops = Vec::from_iter(beneath.filter(begins_part).chain([root]));
    let part = |top: &&VirtualPath| {
        let nested = tops.iter().filter(|it| *it != top && it.starts_with(top));
        ((*top).clone(), is_store(top), nested.map(|it| (*it).clone()).collect())
    };
    tops.iter().map(part).collect()
}

/// What a search leaves out because `backend` does not show documents as text.
pub async fn passed_over(
    backend: &dyn Backend,
    root: &VirtualPath,
    search: &GrepOptions,
) -> Vec<Skipped> {
    if backend.capabilities().has(Capability::Documents) {
        return Vec::new();
    }
    let mut search = search.clone().deadline(Instant::now() + NAMING_TIME);
    search.context = search.context.never_ask(true);
    let found = find_cheaply(backend, root, &search).await.unwrap_or_default();
    let unread = found.files.iter().filter(|file| !is_notebook(&file.path));
    let unread = unread.map(|file| Skipped::for_cause(&file.path, SkipCause::Document));
    unread.chain(found.gaps.skipped).collect()
}
