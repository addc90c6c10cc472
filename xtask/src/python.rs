//! The wheel: its environment under `target/`, its tests, its linters and the benchmark.

use std::{env, fs, path::PathBuf};

use anyhow::Result;
use xtask::{
    Service,
    programs::{self, root, run},
};

use crate::{Services, WORKSPACE, command, target_dir};

const PACKAGE: &str = "crates/agentfs-python";
const REQUIREMENTS: &str = "crates/agentfs-python/requirements-dev.txt";

/// The `bin` of an environment with the development requirements.
fn environment() -> Result<PathBuf> {
    let dir = root().join("target/venv");
    let (wanted, stamp) = (fs::read(root().join(REQUIREMENTS))?, dir.join("requirements.txt"));
    if fs::read(&stamp).ok().as_ref() != Some(&wanted) {
        run(command(programs::install("python3", "python")?).args(["-m", "venv"]).arg(&dir))?;
        run(command(dir.join("bin/pip")).args([
            "install",
            "--quiet",
            "--disable-pip-version-check",
            "-r",
            REQUIREMENTS,
        ]))?;
        fs::write(stamp, wanted)?;
    }
    Ok(dir.join("bin"))
}

/// Builds the workspace, and puts the extension module beside the Python source.
///
/// maturin would build the dependencies again with other features, which takes minutes.
fn build(profile: &str, dir: &str) -> Result<PathBuf> {
    let targets: &[_] = if profile == "dev" { &["--all-targets"] } else { &[] };
    run(command("cargo").arg("build").args(WORKSPACE).args(["--profile", profile]).args(targets))?;
    let built = target_dir().join(dir);
    let module = root().join(PACKAGE).join("python/agentfs_deepagents/_native.abi3.so");
    let _ = fs::remove_file(&module);
    fs::copy(built.join(format!("libagentfs_python.{}", env::consts::DLL_EXTENSION)), module)?;
    Ok(built)
}

fn python(services: &Services, built: PathBuf) -> Result<std::process::Command> {
    let mut python = services.command(environment()?.join("python"));
    python
        .env("PYTHONPATH", root().join(PACKAGE).join("python"))
        .env("AGENTFS_BINARY", built.join("agentfs"));
    Ok(python)
}

pub(crate) fn test(services: &Services, arguments: &[&str]) -> Result<()> {
    let mut python = python(services, build("dev", "debug")?)?;
    run(python.current_dir(root().join(PACKAGE)).args(["-m", "pytest", "-q"]).args(arguments))
}

pub(crate) fn lint() -> Result<()> {
    let bin = environment()?;
    run(command(bin.join("ruff")).args(["check", "--quiet"]))?;
    run(command(bin.join("ruff")).args(["format", "--check", "--quiet"]))?;
    run(command(bin.join("mypy")).args([
        "--strict",
        "crates/agentfs-python/python",
        "crates/agentfs-bench/compare",
    ]))
}

pub(crate) fn bench(arguments: &[&str]) -> Result<()> {
    let (built, ripgrep) = (build("release", "release")?, programs::install("rg", "ripgrep")?);
    let services = Services::start(&[Service::Postgres, Service::Redis, Service::Minio])?;
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(env::split_paths(&path).chain(ripgrep.parent().map(PathBuf::from)))?;
    run(python(&services, built)?
        .env("PATH", path)
        .arg("crates/agentfs-bench/compare/main.py")
        .args(arguments))
}
