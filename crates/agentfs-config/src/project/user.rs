//! Where the user keeps things, and what their settings say.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use super::untrusted::{is_within, read_small, user_path};
use crate::host::expand_home;

/// The user of one project.
#[derive(Clone, Copy)]
pub(super) struct User<'a> {
    pub(super) project: &'a Path,
}

/// The directories that variables can move, each as it is by default.
const BASES: [(&str, &str); 3] = [
    ("XDG_CACHE_HOME", "~/.cache"),
    ("XDG_CONFIG_HOME", "~/.config"),
    ("XDG_DATA_HOME", "~/.local/share"),
];

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// A path from a variable or a setting, unless it depends on the current directory.
pub(super) fn absolute(written: &str) -> Option<PathBuf> {
    let path = expand_home(written.as_ref()).ok().filter(|path| path.is_absolute())?;
    Some(path.components().collect())
}

/// Where this user has what is by default at `usual`, such as `~/.cache/uv`.
pub(super) fn locate(usual: &str) -> Option<PathBuf> {
    let moved = BASES.iter().find_map(|(name, base)| {
        Some(absolute(&variable(name)?)?.join(Path::new(usual).strip_prefix(base).ok()?))
    });
    moved.or_else(|| absolute(usual))
}

impl User<'_> {
    /// The text of a file of settings, unless the agent could have written it.
    pub(super) fn read(self, file: &Path) -> Option<String> {
        read_small(file).filter(|_| !is_within(file, self.project))
    }

    /// The texts of those of these files that are there. Each is a path as [`locate`] takes it, or
    /// `$NAME` for the variable that names one.
    pub(super) fn read_each(self, files: &[&str]) -> Vec<String> {
        let path = |file: &&str| match file.strip_prefix('$') {
            Some(name) => absolute(&variable(name)?),
            None => locate(file),
        };
        files.iter().filter_map(path).filter_map(|file| self.read(&file)).collect()
    }

    /// What the user's git prints in `dir`, if it succeeds.
    pub(super) fn git(self, dir: &Path, arguments: &[&str]) -> Option<String> {
        let mut programs = user_path().into_iter().map(|dir| dir.join("git"));
        let program = programs.find(|it| it.is_file() && !is_within(it, self.project))?;
        let ran =
            Command::new(program).args(arguments).current_dir(dir).stdin(Stdio::null()).output();
        let ran = ran.ok().filter(|ran| ran.status.success())?;
        Some(String::from_utf8_lossy(&ran.stdout).into_owned())
    }
}
