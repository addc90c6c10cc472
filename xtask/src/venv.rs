//! Python environments, which are kept under `target/`.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use xtask::programs::{self, root, run};

use crate::cargo::command;

/// The `bin` of the environment for the tests and the linters.
pub(crate) fn for_tests() -> Result<PathBuf> {
    kept("venv", "crates/agentfs-python/requirements-dev.txt")
}

/// The `bin` of the environment that builds wheels.
pub(crate) fn for_packing() -> Result<PathBuf> {
    kept("dist-venv", "crates/agentfs-python/requirements-dist.txt")
}

/// It is made again only when its requirements have changed.
fn kept(name: &str, requirements: &str) -> Result<PathBuf> {
    let dir = root().join("target/services").join(name);
    let wanted = fs::read(root().join(requirements))?;
    let stamp = dir.join("requirements.txt");
    if fs::read(&stamp).ok().as_ref() != Some(&wanted) {
        make(&dir, ["-r", requirements])?;
        fs::write(stamp, wanted)?;
    }
    Ok(dir.join("bin"))
}

/// Makes an environment, and installs what these arguments of pip's name.
pub(crate) fn make(dir: &Path, wanted: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<()> {
    run(command(programs::install("python3", "python")?).args(["-m", "venv"]).arg(dir))?;
    let quietly = ["--quiet", "--disable-pip-version-check"];
    run(command(dir.join("bin/pip")).arg("install").args(quietly).args(wanted))
}
