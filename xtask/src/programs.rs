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

/// Looks on `PATH`, where Debian keeps Postgres, and in what [`install`] has fetched.
pub fn find(program: &str) -> Option<PathBuf> {
    let subdirs = |dir: &Path| {
        dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path().join("bin"))
    };
    let mut dirs = env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .collect::<Vec<_>>()
        .into_iter()
        .chain(subdirs(Path::new("/usr/lib/postgresql")))
        .chain(subdirs(&installed()));
    dirs.find_map(|dir| Some(dir.join(program)).filter(|path| path.is_file()))
}

/// Makes sure that `program` can be found, by installing `package` if need be.
///
/// `package` is from conda-forge, or from npm if it starts with `npm:`.
pub fn install(program: &str, package: &str) -> Result<PathBuf> {
    if let Some(path) = find(program) {
        return Ok(path);
    }
    let prefix = installed().join(program);
    eprintln!("Installing {package} under target/services");
    if let Some(package) = package.strip_prefix("npm:") {
        let npm = find("npm").with_context(|| format!("install npm, or put {program} on PATH"))?;
        run(Command::new(npm)
            .args(["install", "--global", "--silent", package, "--prefix"])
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
