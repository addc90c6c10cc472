//! The files that the host runs though their names do not say so, since a setting or a link leads to
//! them. It all blocks.

use std::{
    collections::HashMap,
    env,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use agentfs_core::VirtualPath;
use parking_lot::Mutex;

use super::names::{DIRS, FILES};
use crate::{
    area::{Area, Spot},
    git::{self, Git, MAX_CONFIG_BYTES, Setting, Stamp, read_file, without_dots},
};

/// The last parts of the keys whose values git runs unasked.
const PROGRAMS: [&str; 12] = [
    "askpass",
    "clean",
    "command",
    "driver",
    "editor",
    "external",
    "fsmonitor",
    "helper",
    "pager",
    "process",
    "smudge",
    "textconv",
];
/// As many as git follows, and a few files side by side.
const MAX_FILES: usize = 64;
const MAX_KEPT: usize = 256;
/// A program makes files by the thousand, and a look at every setting for each would cost more than
/// the file does. So a change by the user may take this long to count.
const RECENT_FOR: Duration = Duration::from_millis(10);

/// What has been found, by the directory that it is for.
#[derive(Debug, Default)]
pub(crate) struct Places {
    of_repositories: Mutex<HashMap<PathBuf, Arc<Found>>>,
    of_links: Mutex<HashMap<PathBuf, Vec<PathBuf>>>,
    recent: Mutex<Option<Recent>>,
}

/// The answers for some directories, since a moment ago.
#[derive(Debug)]
struct Recent {
    since: Instant,
    by_dir: ByDir,
}

type ByDir = HashMap<VirtualPath, Arc<[PathBuf]>>;

#[derive(Debug, Default)]
struct Found {
    places: Vec<PathBuf>,
    /// What it was worked out from.
    sources: Vec<(PathBuf, Stamp)>,
}

impl Places {
    /// Those of the area's own repository and settings, as paths of the host.
    pub(crate) fn of_top(&self, area: &Area, git: &Git) -> Vec<PathBuf> {
        let mut places = self
            .of_links
            .lock()
            .entry(area.dir.clone())
            .or_insert_with(|| {
                [&area.dir]
                    .into_iter()
                    .chain(&env::home_dir())
                    .flat_map(|dir| linked_settings(dir))
                    .collect()
            })
            .clone();
        places.extend(
            area.dir
                .ancestors()
                .find_map(|top| self.of_repository(area, top, git))
                .into_iter()
                .flatten(),
        );
        places
    }

    /// The same, and those of each repository on the way to `spot`.
    pub(crate) fn around(&self, spot: Spot<'_>, git: &Git) -> Vec<PathBuf> {
        self.add_to_parents(&mut ByDir::new(), spot, git).to_vec()
    }

    /// As [`around`](Self::around), for a directory, though the answer may be from a moment ago.
    pub(crate) fn recently_around(&self, dir: Spot<'_>, git: &Git) -> Arc<[PathBuf]> {
        let mut recent = self.recent.lock();
        recent.take_if(|recent| recent.since.elapsed() > RECENT_FOR);
        let recent =
            recent.get_or_insert_with(|| Recent { since: Instant::now(), by_dir: HashMap::new() });
        self.add_to_parents(&mut recent.by_dir, dir, git)
    }

    /// A directory has its parent's places, and more only if it is a repository.
    fn add_to_parents(&self, known: &mut ByDir, dir: Spot<'_>, git: &Git) -> Arc<[PathBuf]> {
        if let Some(places) = known.get(dir.path) {
            return places.clone();
        }
        let places = match dir.path.parent().filter(|_| !dir.relative.is_empty()) {
            None => self.of_top(dir.area, git).into(),
            Some(path) => {
                let relative = path.relative_to(&dir.area.top).unwrap_or_default();
                let above = self.add_to_parents(known, Spot { path: &path, relative, ..dir }, git);
                let own = self.of_repository(dir.area, &dir.on_host(), git);
                own.map_or(above.clone(), |own| [&above, &own[..]].concat().into())
            }
        };
        known.entry(dir.path.clone()).or_insert(places).clone()
    }

    /// Call it when the agent has changed which directories are repositories.
    pub(crate) fn forget_recent(&self) {
        *self.recent.lock() = None;
    }

    fn of_repository(&self, area: &Area, top: &Path, git: &Git) -> Option<Vec<PathBuf>> {
        let git_dir = area.git_dir_of(top)?;
        let kept = self.of_repositories.lock().get(top).cloned();
        if let Some(found) =
            kept.filter(|it| it.sources.iter().all(|(path, seen)| Stamp::of(path) == *seen))
        {
            return Some(found.places.clone());
        }
        let found = Arc::new(Found::search(top, &git_dir, git));
        let mut kept = self.of_repositories.lock();
        if kept.len() >= MAX_KEPT {
            kept.clear();
        }
        kept.insert(top.to_owned(), found.clone());
        Some(found.places.clone())
    }
}

impl Found {
    fn search(top: &Path, git_dir: &Path, git: &Git) -> Self {
        let common = git::common_dir(git_dir);
        let mut found = Self::default();
        // A new worktree is told where its repository is only after its `.git` has been made.
        found.add_source(&git_dir.join("commondir"));
        let mut hook_dirs = vec![common.join("hooks")];
        let mut unread = vec![common.join("config"), git_dir.join("config.worktree")];
        unread.extend(users_settings());
        while found.sources.len() < MAX_FILES
            && let Some(file) = unread.pop()
        {
            found.add_source(&file);
            for setting in settings_in(&file, git) {
                match (setting.section(), setting.name()) {
                    ("include" | "includeif", "path") => {
                        let included = from(&file.with_file_name(""), &setting.raw_value);
                        found.add(&included);
                        unread.push(included);
                    }
                    ("core", "hookspath") if !setting.value.is_empty() => {
                        hook_dirs.push(from(top, &setting.raw_value))
                    }
                    (_, name) if PROGRAMS.contains(&name) || name == "sshcommand" => {
                        let words = setting.raw_value.split(|byte| b" \t\"'!".contains(byte));
                        for file in words.map(|word| from(top, word)).filter(|it| it.is_file()) {
                            found.add(&file);
                        }
                    }
                    _ => {}
                }
            }
        }
        for dir in hook_dirs {
            found.add_source(&dir);
            if dir != common.join("hooks") {
                found.add(&dir);
            }
            found.places.extend(targets_of_links_in(&dir));
        }
        found
    }

    /// Under its own name and under the real one, since either could be replaced.
    fn add(&mut self, path: &Path) {
        self.places.push(without_dots(path));
        self.places.extend(path.canonicalize());
    }

    fn add_source(&mut self, path: &Path) {
        self.sources.push((path.to_owned(), Stamp::of(path)));
        self.places.extend(target_of(path));
    }
}

/// Most files have none of the settings that matter here, and then git need not be started.
fn settings_in(file: &Path, git: &Git) -> Vec<Setting> {
    let text = read_file(file, MAX_CONFIG_BYTES).unwrap_or_default();
    let lower = String::from_utf8_lossy(&text).to_ascii_lowercase();
    let may_matter =
        PROGRAMS.iter().chain(&["include", "hookspath"]).any(|word| lower.contains(word));
    if may_matter { git.settings(&text).unwrap_or_default() } else { Vec::new() }
}

fn users_settings() -> impl Iterator<Item = PathBuf> {
    let named = |variable| env::var_os(variable).map(PathBuf::from);
    let in_home = |name| Some(env::home_dir()?.join(name));
    let config_dir = named("XDG_CONFIG_HOME").or_else(|| in_home(".config"));
    let system = named("GIT_CONFIG_SYSTEM").or_else(|| Some("/etc/gitconfig".into()));
    let global = named("GIT_CONFIG_GLOBAL").or_else(|| in_home(".gitconfig"));
    [system, global, config_dir.map(|dir| dir.join("git/config"))].into_iter().flatten()
}

/// A path as git reads it in a setting.
fn from(dir: &Path, value: &[u8]) -> PathBuf {
    match value.strip_prefix(b"~/").zip(env::home_dir()) {
        Some((rest, home)) => home.join(git::path_of(rest)),
        None => dir.join(git::path_of(value)),
    }
}

/// Where a link leads, even if nothing is there yet.
fn target_of(link: &Path) -> Option<PathBuf> {
    let target = link.read_link().ok()?;
    Some(link.canonicalize().unwrap_or_else(|_| without_dots(&link.with_file_name(target))))
}

fn targets_of_links_in(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let children = dir.read_dir().into_iter().flatten().flatten();
    let links = children.filter(|it| it.file_type().is_ok_and(|kind| kind.is_symlink()));
    links.filter_map(|link| target_of(&link.path()))
}

/// Where the settings in `dir` really are, if they are links, as those of a dotfiles project are.
fn linked_settings(dir: &Path) -> Vec<PathBuf> {
    let own = FILES.iter().chain(DIRS).filter_map(|name| target_of(&dir.join(name)));
    let inside = DIRS.iter().flat_map(|name| targets_of_links_in(&dir.join(name)));
    own.chain(inside.filter(|target| target.extension().is_none_or(|it| it != "md"))).collect()
}
