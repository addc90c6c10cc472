use std::collections::BTreeSet;

use agentfs_core::VirtualPath;

use crate::journal::Class;

/// A wrong guess here loses nothing until the journal is full.
const USUAL: &str = "target build _build dist out obj node_modules __pycache__ .venv venv .tox \
    .mypy_cache .pytest_cache .ruff_cache .cache .gradle .next .nuxt .turbo coverage \
    *.o *.a *.so *.ko *.obj *.pyc *.class *.log";

/// The names of directories, and the endings of files, that a build can make again.
#[derive(Debug)]
pub(super) struct BuildOutput {
    dirs: BTreeSet<String>,
    endings: Vec<String>,
}

impl Default for BuildOutput {
    fn default() -> Self {
        Self::new(USUAL.split_whitespace().map(String::from))
    }
}

impl BuildOutput {
    pub(super) fn new(names: impl Iterator<Item = String>) -> Self {
        let mut output = Self { dirs: BTreeSet::new(), endings: Vec::new() };
        for name in names {
            let name = name.trim_matches('/');
            match name.strip_prefix('*') {
                Some(ending) => output.endings.push(ending.to_owned()),
                None => _ = output.dirs.insert(name.to_owned()),
            }
        }
        output
    }

    pub(super) fn class_of(&self, path: &VirtualPath) -> Class {
        let matches = self.endings.iter().any(|ending| path.as_str().ends_with(ending))
            || path.segments().any(|name| self.dirs.contains(name));
        // A branch may have any name, and a repository is of use only when it is whole.
        let is_output = matches && !path.as_str().contains("/.git/");
        if is_output { Class::Output } else { Class::Source }
    }
}
