//! How each toolchain lays out its directory (rule J4).
//!
//! Paths are from the toolchain's top, and a name in them may have a `*`, and another at its end.

use std::path::{Path, PathBuf};

use super::conda;

pub(super) struct Layout {
    pub(super) name: &'static str,
    /// A directory that has any of these is such a toolchain.
    marks: &'static [&'static str],
    /// What is shown of it.
    pub(super) shown: &'static [&'static str],
}

/// For a directory that is the toolchain's alone.
const WHOLE: &[&str] = &[""];
/// For one that other things may share, as they do `~/.local`.
const PREFIX: &[&str] = &["bin", "include", "lib", "lib64", "libexec"];

const fn layout(
    name: &'static str,
    marks: &'static [&'static str],
    shown: &'static [&'static str],
) -> Layout {
    Layout { name, marks, shown }
}

pub(super) const PYTHON_MARKS: &[&str] = &["lib/python3*/os.py", "lib/pypy*/os.py"];

#[rustfmt::skip]
const LAYOUTS: &[Layout] = &[
    layout("conda", &["conda-meta/history"], WHOLE),
    layout("virtualenv", &["pyvenv.cfg"], WHOLE),
    layout("Homebrew", &["Homebrew/bin/brew", "Library/Homebrew"], &["Cellar", "bin", "etc/ca-certificates", "etc/openssl*", "include", "lib", "opt", "sbin", "share"]),
    layout("version manager", &["libexec/*env-exec", "shims/python", "shims/ruby", "shims/node"], &["bin", "installs", "lib", "libexec", "plugins", "*env.d", "shims", "version", "versions"]),
    layout("version manager", &["asdf.sh", "installs/*/.mise.backend*", "plugins/*/bin/install"], &["bin", "installs", "lib", "plugins", "shims"]),
    layout("Volta", &["tools/image"], &["bin", "tools"]),
    layout("pnpm", &["global/*/node_modules", ".tools/pnpm*"], &[".tools", "global", "nodejs"]),
    layout("Python", PYTHON_MARKS, PREFIX),
    layout("Python", &["lib/python3*/site-packages"], &["bin", "lib/python3*"]),
    layout("Node", &["lib/node_modules"], &["bin", "include/node", "lib/node_modules"]),
    layout("Node", &["install/global/node_modules"], &["install/global"]),
    layout("Yarn", &["bin/yarn.js"], WHOLE),
    layout("Go", &["pkg/tool/*/compile"], WHOLE),
    layout("Rust", &["lib/rustlib"], PREFIX),
    layout("Java", &["lib/jrt-fs.jar", "jre/lib/rt.jar"], WHOLE),
    layout("Maven", &["bin/m2.conf"], &["bin", "boot", "conf/logging", "conf/toolchains.xml", "lib"]),
    layout("Gradle", &["lib/gradle-launcher*", "lib/gradle-gradle-cli-main*"], &["bin", "lib"]),
    layout("Kotlin", &["lib/kotlin-compiler.jar"], WHOLE),
    layout("CMake", &["share/cmake*/Modules"], &["bin", "share/cmake*"]),
    layout("Clang", &["lib/clang/*/include"], PREFIX),
    layout("GCC", &["lib/gcc/*/*", "libexec/gcc"], &["*-eabi*", "*-elf", "*-linux-*", "bin", "include", "lib", "lib64", "libexec"]),
    layout("CUDA", &["nvvm/libdevice"], WHOLE),
    layout("Ruby", &["lib/ruby/*/rubygems.rb"], PREFIX),
    layout("Perl", &["lib/perl5", "lib/*/strict.pm"], &["bin", "lib"]),
    layout("Erlang", &["lib/erlang/releases", "lib/elixir/ebin"], &["bin", "lib"]),
    layout("Julia", &["share/julia/base"], &["bin", "include", "lib", "libexec", "share/julia"]),
    layout("Haskell", &["ghc/*/bin/ghc"], &["bin", "ghc", "hls"]),
    layout("Swift", &["lib/swift/linux"], PREFIX),
    layout("Dart", &["bin/cache/dart-sdk", "bin/snapshots/dartdev*"], WHOLE),
    layout("Zig", &["lib/std/std.zig"], WHOLE),
    layout(".NET", &["host/fxr"], WHOLE),
];

/// Where a toolchain keeps tokens, URLs that may have one in them, and the scripts that a user sets
/// variables in.
const CREDENTIALS: [&str; 20] = [
    ".condarc",
    ".git/config",
    ".mambarc",
    ".netrc",
    ".npmrc",
    "bin/postactivate",
    "bin/preactivate",
    "conda-meta/history",
    "conda-meta/state",
    "condarc",
    "condarc.d",
    "conf/management/jmxremote.password",
    "credentials",
    "credentials.toml",
    "etc/conda/activate.d",
    "etc/conda/deactivate.d",
    "etc/conda/env_vars.d",
    "etc/npmrc",
    "lib/node_modules/npm/npmrc",
    "pip.conf",
];
/// Where a version manager, or conda, keeps further toolchains.
const INNER: [&str; 4] = ["envs/*", "installs/*/*", "versions/*", "versions/*/envs/*"];
/// All that a virtualenv has of its own. It may have been made in a project's top directory.
const OF_VIRTUALENV: [&str; 6] = ["bin", "include", "lib", "lib64", "pyvenv.cfg", "share"];

/// The layouts that `top` has. A directory such as `~/.local` can have several.
pub(super) fn of(top: &Path) -> impl Iterator<Item = &'static Layout> {
    LAYOUTS.iter().filter(|layout| has_any(top, layout.marks))
}

pub(super) fn has_any(top: &Path, patterns: &[&str]) -> bool {
    patterns.iter().any(|pattern| !matches(top, pattern).is_empty())
}

/// What must not be shown of a toolchain, or of those inside it.
pub(super) fn secrets(top: &Path) -> Vec<PathBuf> {
    let mut secrets = Vec::new();
    for top in [top.to_owned()].into_iter().chain(INNER.iter().flat_map(|it| matches(top, it))) {
        secrets.extend(CREDENTIALS.iter().flat_map(|pattern| matches(&top, pattern)));
        secrets.extend(conda::secrets(&top.join("pkgs")));
        if top.join("pyvenv.cfg").exists() {
            // Users set variables in these. `activate_this.py` is a program, and stays.
            secrets
                .extend(["bin/activate", "bin/activate.*"].iter().flat_map(|it| matches(&top, it)));
            let is_foreign = |it: &PathBuf| !OF_VIRTUALENV.iter().any(|name| it.ends_with(name));
            secrets.extend(matches(&top, "*").into_iter().filter(is_foreign));
        }
    }
    secrets
}

/// The paths beneath `top` that are there, and that `pattern` names.
pub(super) fn matches(top: &Path, pattern: &str) -> Vec<PathBuf> {
    let mut found = vec![top.to_owned()];
    for step in pattern.split_terminator('/') {
        let Some((start, end)) = step.split_once('*') else {
            found.iter_mut().for_each(|path| path.push(step));
            found.retain(|path| path.exists());
            continue;
        };
        let (end, is_open) = end.strip_suffix('*').map_or((end, false), |end| (end, true));
        let fits = |name: &str| {
            name.strip_prefix(start)
                .is_some_and(|rest| if is_open { rest.contains(end) } else { rest.ends_with(end) })
        };
        let children = found.iter().flat_map(|dir| dir.read_dir().into_iter().flatten().flatten());
        found = children
            .filter(|it| fits(&it.file_name().to_string_lossy()))
            .map(|it| it.path())
            .collect();
    }
    found
}
