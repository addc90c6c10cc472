//! What a project's layout is made of, as it is gathered.

use std::path::PathBuf;

use agentfs_policy::Rule;

use crate::location::{HostView, Location};

pub(super) const WORKSPACE: &str = "/workspace";
/// Where the sandbox has `HOME`.
pub(super) const HOME: &str = "/tmp";

#[derive(Default)]
pub(super) struct Parts {
    pub(super) view: HostView,
    pub(super) mounts: Vec<(&'static str, Location)>,
    pub(super) rules: Vec<Rule>,
    /// Each is a path in the sandbox, and its text.
    pub(super) home_files: Vec<(String, String)>,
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
        self.home_files.push((format!("{HOME}/{name}"), text.into()));
    }
}
