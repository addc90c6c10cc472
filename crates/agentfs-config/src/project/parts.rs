//! What a project's layout is made of, as it is gathered.

use std::path::{Path, PathBuf};

use agentfs_policy::Rule;

use super::{
    exposed::{Exposed, Exposure},
    untrusted::is_within,
    user::User,
};
use crate::{
    host::is_too_wide,
    location::{CacheView, HostView, Location},
};

pub(super) const WORKSPACE: &str = "/workspace";

#[derive(Default)]
pub(super) struct Parts {
    /// Where commands have `HOME`.
    pub(super) home: PathBuf,
    pub(super) view: HostView,
    pub(super) mounts: Vec<(&'static str, Location)>,
    pub(super) rules: Vec<Rule>,
    /// Each is a path from the home, and its text.
    pub(super) home_files: Vec<(String, String)>,
    pub(super) caches: Vec<CacheView>,
    pub(super) exposed: Vec<Exposed>,
}

impl Parts {
    pub(super) fn env(&mut self, name: &str, value: &str) {
        self.view.env.push((name.to_owned(), value.to_owned()));
    }

    /// Passes on those of these variables that are set.
    pub(super) fn inherit(&mut self, names: &[&str]) {
        for name in names {
            if let Ok(value) = std::env::var(name) {
                self.env(name, &value);
            }
        }
    }

    pub(super) fn link(&mut self, path: impl Into<PathBuf>, target: &str) {
        self.view.links.push((path.into(), target.to_owned()));
    }

    pub(super) fn home_file(&mut self, name: &str, text: impl Into<String>) {
        self.home_files.push((name.to_owned(), text.into()));
    }

    /// A file in the home that names registries. It is empty if the user has named none.
    pub(super) fn registry_file(&mut self, name: &str, text: String) {
        if !text.is_empty() {
            self.expose(Exposure::Registries, "", &self.home.join(name));
        }
        self.home_file(name, text);
    }

    pub(super) fn expose(&mut self, exposure: Exposure, name: &str, path: &Path) {
        let is_listed = |it: &Exposed| it.exposure == exposure && path.starts_with(&it.path);
        if !self.exposed.iter().any(is_listed) {
            self.exposed.push(Exposed { exposure, name: name.to_owned(), path: path.to_owned() });
        }
    }

    /// Shows `path` read-only, unless an agent could have chosen where it leads, or that is to the
    /// whole home. Says whether it does.
    pub(super) fn programs(&mut self, user: User, name: &str, path: &Path) -> bool {
        let Ok(real) = path.canonicalize() else { return false };
        // A path that is not UTF-8 cannot be shown.
        let is_text = path.to_str().and(real.to_str()).is_some();
        if !is_text || is_too_wide(&real) || is_within(path, user.project) {
            return false;
        }
        if !real.starts_with("/usr") {
            self.expose(Exposure::ReadOnly, name, &real);
        }
        // Only a directory can be mounted in the home.
        if let Some(name) = path.strip_prefix(&self.home).ok().filter(|_| real.is_file()) {
            self.home_file(&name.to_string_lossy(), user.read(&real).unwrap_or_default());
            return true;
        }
        // Its own scripts may spell its path either way.
        for spelling in [path.to_owned(), real] {
            if !self.view.programs.contains(&spelling) {
                self.view.programs.push(spelling);
            }
        }
        true
    }
}
