use std::sync::Arc;

use agentfs_core::{ErrorKind, Filter, GlobOptions, GrepOptions, Result, VirtualPath};
use parking_lot::Mutex;

use crate::Glob;

/// The files that one search covers: those under its root that its glob and its filter both allow.
#[derive(Debug, Clone)]
pub struct Scope {
    root: VirtualPath,
    glob: Option<Glob>,
    filter: Filter,
    /// The last directory found to be reachable: the filter enters it and all above it.
    last_reached: Arc<Mutex<String>>,
}

impl Scope {
    /// Fails if `glob` is not a valid pattern.
    pub fn new(root: &VirtualPath, glob: Option<&str>, filter: &Filter) -> Result<Self> {
        let glob = glob.map(Glob::new).transpose()?;
        let hides_nothing_here = filter.admits_all_under(root)
            && filter.admits(root)
            && root.ancestors().all(|dir| filter.enters(&dir));
        let filter = if hides_nothing_here { Filter::default() } else { filter.clone() };
        Ok(Self { root: root.clone(), glob, filter, last_reached: Arc::default() })
    }

    /// The scope of a `glob` from `root`.
    pub fn of_glob(root: &VirtualPath, options: &GlobOptions) -> Result<Self> {
        let scope = Self::new(root, options.pattern.as_deref(), &options.context.filter)?;
        Ok(scope.skip_dot_names(options.skip_dot_names))
    }

    /// The scope of a `grep` from `root`.
    pub fn of_grep(root: &VirtualPath, options: &GrepOptions) -> Result<Self> {
        let scope = Self::new(root, options.glob.as_deref(), &options.context.filter)?;
        Ok(scope.skip_dot_names(options.skip_dot_names))
    }

    fn skip_dot_names(self, skip: bool) -> Self {
        Self { glob: self.glob.map(|glob| glob.skip_dot_names(skip)), ..self }
    }

    /// Whether every file beneath the root is in scope.
    pub(crate) fn covers_all(&self) -> bool {
        self.glob.is_none() && self.filter.is_open()
    }

    /// Whether a gap at `path` may be reported, which names it.
    pub(crate) fn may_name(&self, path: &VirtualPath) -> bool {
        self.enters(path) && (*path == self.start() || self.filter.admits(path))
    }

    /// The deepest directory known to hold every file in scope. It may not exist.
    pub fn start(&self) -> VirtualPath {
        let dirs = self.glob.as_ref().map(Glob::literal_dirs).unwrap_or_default();
        self.root.join(&dirs.join("/")).unwrap_or_else(|_| self.root.clone())
    }

    /// Whether the file at `path` is in scope. A root that is a file is matched by its name.
    pub fn covers(&self, path: &VirtualPath) -> bool {
        let matches = match (path.relative_to(&self.root), &self.glob) {
            (None, _) => false,
            (Some(_), None) => true,
            (Some(""), Some(glob)) => glob.matches(path.name()),
            (Some(relative), Some(glob)) => glob.matches(relative),
        };
        matches && (self.filter.is_open() || (self.filter.admits(path) && self.reaches(path)))
    }

    /// Whether the filter enters every directory above `path`.
    fn reaches(&self, path: &VirtualPath) -> bool {
        // Files come sorted, so most are in the directory that was last found to be reachable.
        let parent = path.as_str().rsplit_once('/').map_or("", |(parent, _)| parent);
        let mut last = self.last_reached.lock();
        if *last != parent {
            if !path.ancestors().all(|dir| self.filter.enters(&dir)) {
                return false;
            }
            parent.clone_into(&mut last);
        }
        true
    }

    /// Whether a walk should enter `dir`.
    pub fn enters(&self, dir: &VirtualPath) -> bool {
        let Some(relative) = dir.relative_to(&self.root) else { return false };
        self.glob.as_ref().is_none_or(|glob| glob.may_match_under(relative))
            && self.filter.enters(dir)
    }

    /// Whether following `link` would have added to a search (rule S7).
    ///
    /// `target` is the path that it leads to, if that has a name, and whether a directory is there.
    /// A search `by_name` gains from a second name for a file, and a search of content does not.
    pub fn misses_link(
        &self,
        link: &VirtualPath,
        target: Result<(Option<VirtualPath>, bool)>,
        by_name: bool,
    ) -> bool {
        let (real, is_dir) = match target {
            Ok(found) => found,
            Err(error) if error.is_filtered() || error.kind() == ErrorKind::NotFound => {
                return false;
            }
            // It leads out of the root, where nothing may be looked at.
            Err(_) => return self.covers(link),
        };
        if is_dir {
            return self.enters(link) && !real.is_some_and(|real| self.enters(&real));
        }
        self.covers(link) && (by_name || !real.is_some_and(|real| self.covers(&real)))
    }

    /// Whether the glob asks for `name` in so many words, which overrides an ignore rule (K4).
    pub fn asks_for(&self, name: &str) -> bool {
        self.glob.as_ref().is_some_and(|glob| glob.spells(name))
    }

    /// Text that the name of every file in scope contains, for a store to narrow a listing by.
    pub fn required_text(&self) -> Option<&str> {
        self.glob.as_ref()?.required_text()
    }
}
