use agentfs_core::{Filter, Result, VirtualPath};

use crate::Glob;

/// The files that one search covers: those under its root that its glob and its filter both allow.
#[derive(Debug, Clone)]
pub struct Scope {
    root: VirtualPath,
    glob: Option<Glob>,
    filter: Filter,
}

impl Scope {
    /// Fails if `glob` is not a valid pattern.
    pub fn new(root: &VirtualPath, glob: Option<&str>, filter: &Filter) -> Result<Self> {
        let glob = glob.map(Glob::new).transpose()?;
        Ok(Self { root: root.clone(), glob, filter: filter.clone() })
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
        matches
            && (self.filter.is_open()
                || self.filter.admits(path) && path.ancestors().all(|dir| self.filter.enters(&dir)))
    }

    /// Whether a walk should enter `dir`.
    pub fn enters(&self, dir: &VirtualPath) -> bool {
        dir.relative_to(&self.root).is_some_and(|relative| {
            self.glob.as_ref().is_none_or(|glob| glob.may_match_under(relative))
        }) && self.filter.enters(dir)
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
