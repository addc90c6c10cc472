//! Finding the programs that the user would run in the project, and what they need (rule J4).

use std::{
    collections::BTreeSet,
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
};

use super::{
    layouts::{self, PYTHON_MARKS, has_any, matches},
    parts::Parts,
    untrusted::{is_within, read_small, user_path},
    user::{User, absolute, variable},
};
use crate::host::is_too_wide;

const PLAIN_PATH: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];
/// They choose a toolchain, a language or a time zone, and hold no secret.
const VARIABLES: [&str; 24] = [
    "ASDF_DATA_DIR",
    "CC",
    "CMAKE_GENERATOR",
    "CMAKE_PREFIX_PATH",
    "CONDA_DEFAULT_ENV",
    "CONDA_PREFIX",
    "CXX",
    "GOROOT",
    "JAVA_HOME",
    "LANG",
    "LC_ALL",
    "LC_CTYPE",
    "LOGNAME",
    "NVM_BIN",
    "NVM_DIR",
    "PYENV_ROOT",
    "PYENV_VERSION",
    "RBENV_ROOT",
    "RBENV_VERSION",
    "RUSTUP_TOOLCHAIN",
    "TZ",
    "USER",
    "VIRTUAL_ENV",
    "VOLTA_HOME",
];
const PROXIES: [&str; 6] =
    ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"];
const VIRTUALENVS: [&str; 3] = [".venv", "venv", "env"];
/// Each names a toolchain that need not be on the `PATH`.
const HOMES: [&str; 3] = ["CONDA_PREFIX", "GOROOT", "JAVA_HOME"];
/// It tells asdf and mise which versions to use where a project does not.
const TOOL_VERSIONS: &str = "~/.tool-versions";
/// What CMake reads of a library that is installed in a prefix.
const OF_CMAKE_PREFIX: [&str; 4] = ["include", "lib", "lib64", "share/cmake"];
/// The settings that the system's toolchains keep in `/etc`, and cannot start without.
const IN_ETC: [&str; 12] = [
    "R",
    "groovy",
    "java",
    "java-*",
    "m2.conf",
    "maven/logging",
    "maven/m2.conf",
    "maven/toolchains.xml",
    "mime.types",
    "python3*",
    "terminfo",
    "timezone",
];
const SECRETS_IN_ETC: [&str; 3] = [
    "R/Renviron.site",
    "java-*/management/jmxremote.password",
    "java/*/*/conf/management/jmxremote.password",
];
/// How far above a program its toolchain's top can be, as in `lib/node_modules/@scope/name/bin`.
const MAX_DEPTH: usize = 7;
/// A directory with more than this besides programs is somebody's work.
const MAX_STRAYS: usize = 32;

/// Shows the user's toolchains in the sandbox, hides their credentials, and passes on the variables
/// that they need.
pub(super) fn show(user: User, has_network: bool, parts: &mut Parts) {
    let mut finder = Finder { user, parts, looked_at: BTreeSet::new(), tops: BTreeSet::new() };
    let mut path = user_path();
    for entry in path.iter().filter(|entry| !is_within(entry, user.project)) {
        finder.add_entry(entry);
    }
    for home in HOMES.iter().filter_map(|name| absolute(&variable(name)?)) {
        finder.add_toolchain(&home);
    }
    let virtualenvs = VIRTUALENVS.map(|name| user.project.join(name));
    for python in virtualenvs.iter().chain(&finder.tops.clone()).filter_map(|it| base_python(it)) {
        finder.add_toolchain(&python);
    }
    if let Some(versions) = absolute(TOOL_VERSIONS) {
        parts.programs(user, "version manager", &versions);
    }
    show_system(parts);
    for prefix in variable("CMAKE_PREFIX_PATH").unwrap_or_default().split(':').filter_map(absolute)
    {
        for part in OF_CMAKE_PREFIX {
            parts.programs(user, "CMake", &prefix.join(part));
        }
    }

    path.extend(PLAIN_PATH.map(PathBuf::from));
    let mut distinct = Vec::new();
    for dir in path.iter().filter_map(|dir| dir.to_str()) {
        if !distinct.contains(&dir) {
            distinct.push(dir);
        }
    }
    parts.env("PATH", &distinct.join(":"));
    parts.inherit(&VARIABLES);
    if has_network {
        let has_no_login = |name: &&str| std::env::var(name).is_ok_and(|url| !url.contains('@'));
        parts.inherit(&Vec::from_iter(PROXIES.into_iter().filter(has_no_login)));
    }
}

fn show_system(parts: &mut Parts) {
    let in_etc = |pattern| matches(Path::new("/etc"), pattern);
    for path in IN_ETC.into_iter().flat_map(in_etc) {
        parts.view.programs.push(path);
    }
    parts.view.hidden.extend(SECRETS_IN_ETC.into_iter().flat_map(in_etc));
    for prefix in ["/usr", "/usr/local"] {
        parts.view.hidden.extend(layouts::secrets(Path::new(prefix)));
    }
}

struct Finder<'a> {
    user: User<'a>,
    parts: &'a mut Parts,
    looked_at: BTreeSet<PathBuf>,
    /// The toolchains that have been found.
    tops: BTreeSet<PathBuf>,
}

impl Finder<'_> {
    /// Shows what the programs in one entry of `PATH` need.
    fn add_entry(&mut self, entry: &Path) {
        if PLAIN_PATH.iter().any(|plain| entry == Path::new(plain))
            && !entry.starts_with("/usr/local")
        {
            return;
        }
        self.add_toolchain_around(entry);
        self.add_only_programs(entry);
        // A directory such as `~/.local/bin` is mostly links to what pipx or uv has installed.
        let programs = entry.read_dir().into_iter().flatten().flatten();
        let links = programs.filter(|it| it.file_type().is_ok_and(|kind| kind.is_symlink()));
        let links = links.filter(|link| !is_within(&link.path(), self.user.project));
        let targets = links.filter_map(|link| link.path().canonicalize().ok());
        for dir in BTreeSet::from_iter(targets.filter_map(|it| Some(it.parent()?.to_owned()))) {
            self.add_toolchain_around(&dir);
            if dir.ends_with("bin") {
                self.add_only_programs(&dir);
            }
        }
    }

    fn add_toolchain_around(&mut self, dir: &Path) {
        if dir.canonicalize().is_ok_and(|real| real.starts_with("/nix/store")) {
            self.parts.programs(self.user, "Nix", Path::new("/nix/store"));
            return;
        }
        for top in dir.ancestors().take(MAX_DEPTH) {
            if self.add_toolchain(top) && self.is_shown(dir) {
                return;
            }
        }
    }

    /// Says whether `top` is a toolchain.
    fn add_toolchain(&mut self, top: &Path) -> bool {
        let is_system = top == Path::new("/usr") || top == Path::new("/usr/local");
        if !self.looked_at.insert(top.to_owned()) || is_system || is_too_wide(top) {
            return self.tops.contains(top);
        }
        for layout in layouts::of(top) {
            for part in layout.shown.iter().flat_map(|pattern| matches(top, pattern)) {
                if self.parts.programs(self.user, layout.name, &part)
                    && self.tops.insert(top.to_owned())
                {
                    self.parts.view.hidden.extend(layouts::secrets(top));
                }
            }
        }
        self.tops.contains(top)
    }

    fn is_shown(&self, dir: &Path) -> bool {
        dir.starts_with("/usr") || self.parts.view.programs.iter().any(|it| dir.starts_with(it))
    }

    /// Shows a directory that is in no toolchain, and hides whatever in it is not a program.
    fn add_only_programs(&mut self, dir: &Path) {
        if self.is_shown(dir) {
            return;
        }
        let is_program = |path: &PathBuf| {
            let is_runnable =
                |it: std::fs::Metadata| !it.is_dir() && it.permissions().mode() & 0o111 != 0;
            path.symlink_metadata().is_ok_and(is_runnable)
        };
        let (programs, mut strays): (Vec<_>, Vec<_>) =
            matches(dir, "*").into_iter().partition(is_program);
        strays.retain(|stray| !self.parts.view.programs.iter().any(|it| it.starts_with(stray)));
        if !programs.is_empty()
            && strays.len() <= MAX_STRAYS
            && self.parts.programs(self.user, "PATH", dir)
        {
            self.parts.view.hidden.extend(strays);
        }
    }
}

/// The Python that a virtualenv was made from, which uv and pyenv keep off the `PATH`.
fn base_python(virtualenv: &Path) -> Option<PathBuf> {
    let settings = read_small(&virtualenv.join("pyvenv.cfg"))?;
    let (_, bin) =
        settings.lines().filter_map(|it| it.split_once('=')).find(|it| it.0.trim() == "home")?;
    let prefix = Path::new(bin.trim()).parent().filter(|it| it.is_absolute())?;
    let has_dots = prefix.components().any(|step| step == Component::ParentDir);
    let prefix = if has_dots { prefix.canonicalize().ok()? } else { prefix.to_owned() };
    has_any(&prefix, PYTHON_MARKS).then_some(prefix)
}
