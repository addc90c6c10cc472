//! Finding the programs that the user would run in the project, and what they need (rule J4).

use std::{
    collections::BTreeSet,
    path::{Component, Path, PathBuf},
};

use super::{
    cargo,
    parts::Parts,
    untrusted::{is_within, read_small, user_path},
};
use crate::host::is_too_wide;

const PLAIN_PATH: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];
/// They choose a toolchain, a language or a time zone, and hold no secret.
const VARIABLES: [&str; 19] = [
    "ASDF_DATA_DIR",
    "CONDA_DEFAULT_ENV",
    "CONDA_PREFIX",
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
];
const PROXIES: [&str; 6] =
    ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"];
/// Where a toolchain keeps tokens, or URLs that may have one in them.
const CREDENTIALS: [&str; 16] = [
    ".condarc",
    ".git/config",
    ".mambarc",
    ".netrc",
    ".npmrc",
    "conda-meta/history",
    "conda-meta/state",
    "condarc",
    "condarc.d",
    "credentials",
    "credentials.toml",
    "etc/npmrc",
    "pip.conf",
    "pkgs/cache",
    "pkgs/urls",
    "pkgs/urls.txt",
];
/// Where a version manager, or conda, keeps further toolchains.
const INNER: [&str; 3] = ["envs", "versions", "installs"];
const VIRTUALENVS: [&str; 3] = [".venv", "venv", "env"];

/// Shows the user's toolchains in the sandbox, hides their credentials, and passes on the variables
/// that they need.
pub(super) fn show(project: &Path, has_network: bool, parts: &mut Parts) {
    let mut path = user_path();
    let mut dirs = BTreeSet::new();
    for entry in path.iter().filter(|entry| !is_within(entry, project)) {
        dirs.extend(toolchains_of(entry));
    }
    for virtualenv in VIRTUALENVS.map(|name| project.join(name)).iter().chain(&dirs.clone()) {
        dirs.extend(base_python(virtualenv));
    }
    dirs.extend(cargo::show(has_network, parts));

    for dir in &dirs {
        let Ok(real) = dir.canonicalize() else { continue };
        if is_too_wide(&real) || is_within(dir, project) {
            continue;
        }
        // A path that is not UTF-8 cannot be shown, so it is passed over.
        let is_text = |path: &PathBuf| path.to_str().is_some();
        parts.view.hidden.extend(credentials(&real, 2).into_iter().filter(is_text));
        // Its own scripts may spell its path either way.
        parts.view.programs.extend(BTreeSet::from([dir.clone(), real]).into_iter().filter(is_text));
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

/// The directories that the programs in one entry of `PATH` need.
fn toolchains_of(entry: &Path) -> Vec<PathBuf> {
    if PLAIN_PATH.iter().any(|plain| entry == Path::new(plain)) && !entry.starts_with("/usr/local")
    {
        return Vec::new();
    }
    let mut dirs = vec![prefix_of(entry).unwrap_or_else(|| entry.to_owned())];
    // A directory such as `~/.local/bin` is mostly links to what pipx or uv has installed.
    let programs = entry.read_dir().into_iter().flatten().flatten();
    for link in programs.filter(|it| it.file_type().is_ok_and(|kind| kind.is_symlink())) {
        let program = link.path().canonicalize().ok();
        dirs.extend(program.and_then(|program| prefix_of(program.parent()?)));
    }
    dirs
}

/// The directory above `bin`, if that is one toolchain's and not a place for all sorts.
fn prefix_of(bin: &Path) -> Option<PathBuf> {
    if bin.canonicalize().is_ok_and(|real| real.starts_with("/nix/store")) {
        return Some("/nix/store".into());
    }
    let prefix = bin.parent()?;
    let is_prefix = match bin.file_name()?.to_str()? {
        "shims" | "condabin" => true,
        "bin" => ["lib", "libexec", "pkg/tool"].iter().any(|dir| prefix.join(dir).is_dir()),
        _ => false,
    };
    // A checkout with a `bin` and a `lib` is somebody's work, and `.local` holds every program's data.
    let is_checkout = prefix.join(".git").exists()
        && !prefix.join("shims").exists()
        && !prefix.join("Cellar").exists();
    let is_wide = prefix.ends_with(".local") || is_too_wide(prefix);
    (is_prefix && !is_checkout && !is_wide).then(|| prefix.to_owned())
}

/// The Python that a virtualenv was made from, which uv and pyenv keep off the `PATH`.
fn base_python(virtualenv: &Path) -> Option<PathBuf> {
    let settings = read_small(&virtualenv.join("pyvenv.cfg"))?;
    let (_, bin) =
        settings.lines().filter_map(|it| it.split_once('=')).find(|it| it.0.trim() == "home")?;
    let bin = Path::new(bin.trim());
    if !bin.is_absolute() {
        return None;
    }
    let prefix = prefix_of(bin)?;
    let has_dots = prefix.components().any(|step| step == Component::ParentDir);
    let prefix = if has_dots { prefix.canonicalize().ok()? } else { prefix };
    let mut libraries = prefix.join("lib").read_dir().ok()?.flatten();
    libraries.any(|library| library.path().join("os.py").is_file()).then_some(prefix)
}

/// The files that may hold credentials in a toolchain, and in those up to `depth` levels inside it.
fn credentials(prefix: &Path, depth: usize) -> Vec<PathBuf> {
    let mut files: Vec<_> =
        CREDENTIALS.iter().map(|name| prefix.join(name)).filter(|it| it.exists()).collect();
    if depth == 0 {
        return files;
    }
    for inner in INNER {
        for toolchain in prefix.join(inner).read_dir().into_iter().flatten().flatten() {
            files.extend(credentials(&toolchain.path(), depth - 1));
        }
    }
    files
}
