//! Finding the programs that tests need, and installing them under `target/`.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

/// The top of the checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap_or(Path::new("."))
}

fn installed() -> PathBuf {
    root().join("target/services")
}

/// Looks on `PATH`, where Debian keeps servers, and in what [`install`] has fetched.
///
/// A `program` such as `postgres-18/bin/initdb` is one version among several, and is looked for only
/// at that path in what has been fetched.
pub fn find(program: &str) -> Option<PathBuf> {
    if program.contains('/') {
        return Some(installed().join(program)).filter(|path| path.is_file());
    }
    let subdirs = |dir: &Path| {
        dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path().join("bin"))
    };
    let mut dirs = env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .collect::<Vec<_>>()
        .into_iter()
        .chain(["/usr/sbin".into()])
        .chain(subdirs(Path::new("/usr/lib/postgresql")))
        .chain(subdirs(&installed()));
    dirs.find_map(|dir| Some(dir.join(program)).filter(|path| path.is_file()))
}

/// Makes sure that `program` can be found, by installing `package` if need be.
///
/// `package` is from conda-forge, unless it starts with `npm:` or `cargo:`. One that starts with
/// `system:` is left to the system's own package manager.
pub fn install(program: &str, package: &str) -> Result<PathBuf> {
    if let Some(path) = find(program) {
        return Ok(path);
    }
    if let Some(package) = package.strip_prefix("system:") {
        anyhow::bail!("install {package} with the system's package manager");
    }
    let prefix = installed().join(program.split('/').next().unwrap_or(program));
    eprintln!("Installing {package} under target/services");
    if let Some(package) = package.strip_prefix("npm:") {
        let npm = find("npm").with_context(|| format!("install npm, or put {program} on PATH"))?;
        run(Command::new(npm)
            .args(["install", "--global", "--silent", package, "--prefix"])
            .arg(prefix))?;
    } else if let Some(package) = package.strip_prefix("cargo:") {
        // Optimising it would take longer than it will ever run. A package may ask for optimised
        // dependencies even in a debug build.
        let settings = ["profile.dev.debug=false", "profile.dev.package.\"*\".opt-level=0"];
        run(Command::new("cargo")
            .args(["install", "--locked", "--quiet", "--debug", package])
            .args(settings.into_iter().flat_map(|setting| ["--config", setting]))
            .arg("--root")
            .arg(prefix))?;
    } else {
        let conda = ["micromamba", "mamba", "conda"].into_iter().find_map(find);
        let conda = conda
            .with_context(|| format!("install micromamba or conda, or put {program} on PATH"))?;
        let flags =
            ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"];
        run(Command::new(conda).args(flags).arg(package).arg("--prefix").arg(prefix))?;
    }
    find(program).with_context(|| format!("{package} has no {program}"))
}

/// Runs a command to its end, and fails if it does.
pub fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("{program} cannot be run"))?;
    ensure!(status.success(), "{program} failed: {status}");
    Ok(())
}
