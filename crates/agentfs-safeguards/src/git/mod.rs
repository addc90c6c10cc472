//! Looking at a repository on the host. Every call here blocks.

mod settings;

use std::{
    fs,
    io::Write,
    path::{Component, Path, PathBuf},
    process::{Command, Stdio},
    time::SystemTime,
};

use agentfs_core::VirtualPath;
use agentfs_kit::ignores::{GitIndex, MAX_INDEX_BYTES};

pub(crate) use settings::{Setting, first_harmful};

pub(crate) const MAX_CONFIG_BYTES: u64 = 1 << 20;
pub(crate) const MAX_REFS_BYTES: u64 = 64 << 20;
/// Where a repository has its branches and tags.
pub(crate) const REFS: [&str; 4] = ["packed-refs", "refs/heads", "refs/remotes", "refs/tags"];
/// A client may start us with next to no `PATH`.
const USUAL_DIRS: [&str; 3] = ["/usr/bin", "/usr/local/bin", "/opt/homebrew/bin"];

/// The host's own git, which alone can say what it would make of a file of settings.
#[derive(Debug, Clone)]
pub(crate) struct Git {
    /// Where the agent could have put a program of that name.
    distrusted: Vec<PathBuf>,
}

impl Git {
    pub(crate) fn outside(distrusted: Vec<PathBuf>) -> Self {
        Self { distrusted }
    }

    fn program(&self) -> Option<PathBuf> {
        let is_distrusted = |path: &Path| {
            let mut real = path.ancestors().filter_map(|above| above.canonicalize().ok());
            real.any(|real| {
                self.distrusted.iter().any(|dir| dir.parent().is_some() && real.starts_with(dir))
            })
        };
        let path = std::env::var_os("PATH").unwrap_or_default();
        let dirs = std::env::split_paths(&path).chain(USUAL_DIRS.map(PathBuf::from));
        let mut programs = dirs.filter(|dir| dir.is_absolute()).map(|dir| dir.join("git"));
        programs.find(|program| program.is_file() && !is_distrusted(program))
    }

    /// The settings in one file's text, without those of the files that it includes. Gives `None`
    /// if git is missing, or refuses the text.
    pub(crate) fn settings(&self, text: &[u8]) -> Option<Vec<Setting>> {
        if text.is_empty() {
            return Some(Vec::new());
        }
        let listed =
            self.run(&["config", "--file", "-", "--no-includes", "--list", "--null"], text)?;
        Some(
            listed
                .split(|byte| *byte == 0)
                .filter(|it| !it.is_empty())
                .map(Setting::parse)
                .collect(),
        )
    }

    /// Runs a command that only reads a repository's objects. Whatever could make one commit pass for
    /// another is turned off, since the agent may have written it.
    pub(crate) fn ask(&self, repository: &Path, command: &[&str], input: &[u8]) -> Option<String> {
        let options = [
            "--git-dir",
            repository.to_str()?,
            "--no-replace-objects",
            "-c",
            "core.commitGraph=false",
        ];
        let output = self.run(&[&options, command].concat(), input)?;
        Some(String::from_utf8_lossy(&output).into_owned())
    }

    fn run(&self, arguments: &[&str], input: &[u8]) -> Option<Vec<u8>> {
        let mut git = Command::new(self.program()?);
        git.args(arguments).env_clear().current_dir("/");
        git.env("GIT_GRAFT_FILE", "/nonexistent")
            .env("GIT_NO_LAZY_FETCH", "1")
            .env("GIT_ALLOW_PROTOCOL", "");
        let mut git =
            git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
        let mut stdin = git.stdin.take()?;
        let output = std::thread::scope(|threads| {
            std::thread::Builder::new().spawn_scoped(threads, move || stdin.write_all(input)).ok();
            git.wait_with_output()
        });
        Some(output.ok().filter(|output| output.status.success())?.stdout)
    }
}

/// What changes when a file does.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Stamp(Option<(u64, Option<SystemTime>, Option<SystemTime>)>);

impl Stamp {
    pub(crate) fn of(path: &Path) -> Self {
        Self(path.metadata().ok().map(|it| (it.len(), it.modified().ok(), it.created().ok())))
    }
}

pub(crate) fn is_config_name(name: &str) -> bool {
    name.eq_ignore_ascii_case("config") || name.eq_ignore_ascii_case("config.worktree")
}

/// The bytes of a regular file. A pipe or a device in its place would never end.
pub(crate) fn read_file(path: &Path, max_bytes: u64) -> Option<Vec<u8>> {
    path.metadata().ok().filter(|file| file.is_file() && file.len() <= max_bytes)?;
    fs::read(path).ok()
}

/// What git would take for tracked, if the index in `git_dir` held `bytes`. It blocks.
pub(crate) fn index_of(git_dir: &Path, bytes: &[u8]) -> GitIndex {
    let own = GitIndex::parse(bytes).unwrap_or_default();
    own.with_shared(|name| read_file(&git_dir.join(name), MAX_INDEX_BYTES))
}

/// The path that a file of one line names, after `prefix`, from the directory that the file is in.
pub(crate) fn named_in(file: &Path, prefix: &str) -> Option<PathBuf> {
    let text = read_file(file, MAX_CONFIG_BYTES)?;
    let named = path_of(text.strip_prefix(prefix.as_bytes())?.trim_ascii());
    Some(without_dots(&file.with_file_name(named)))
}

/// The host's path that git means by these bytes.
pub(crate) fn path_of(bytes: &[u8]) -> PathBuf {
    VirtualPath::unescape_os(&VirtualPath::escape(bytes)).into_owned().into()
}

/// Where the repository of the work tree at `top` keeps its index, if `top` is such a tree.
pub(crate) fn dir_of(top: &Path) -> Option<PathBuf> {
    let dot_git = top.join(".git");
    if dot_git.metadata().ok()?.is_dir() { Some(dot_git) } else { named_in(&dot_git, "gitdir:") }
}

/// Where a repository keeps what its worktrees share.
pub(crate) fn common_dir(git_dir: &Path) -> PathBuf {
    named_in(&git_dir.join("commondir"), "").unwrap_or_else(|| git_dir.to_owned())
}

pub(crate) fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for step in path.components() {
        match step {
            Component::ParentDir => _ = plain.pop(),
            step => plain.push(step),
        }
    }
    plain
}
