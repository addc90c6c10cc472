//! The wheel: its tests, its linters and the benchmark.

use std::{env, fs, path::PathBuf};

use anyhow::Result;
use xtask::{
    Service,
    programs::{self, root, run},
};

use crate::{
    cargo::{WORKSPACE, command, target_dir},
    clients,
    services::Services,
    venv,
};

const PACKAGE: &str = "crates/agentfs-python";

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
    let mut python = services.command(venv::for_tests()?.join("python"));
    python
        .env("PYTHONPATH", root().join(PACKAGE).join("python"))
        .env("AGENTFS_BINARY", built.join("agentfs"));
    Ok(python)
}

pub(crate) fn test(services: &Services, arguments: &[&str]) -> Result<()> {
    let mut python = python(services, build("dev", "debug")?)?;
    // Without them, their tests show as skipped, or fail in CI.
    match clients::install() {
        Ok((node, dir)) => {
            python.env("AGENTFS_TEST_NODE", node).env("AGENTFS_TEST_MCP_CLIENTS", dir);
        }
        Err(error) => eprintln!("MCP's TypeScript packages cannot be installed: {error:#}"),
    }
    run(python.current_dir(root().join(PACKAGE)).args(["-m", "pytest", "-q"]).args(arguments))
}

pub(crate) fn lint() -> Result<()> {
    let bin = venv::for_tests()?;
    run(command(bin.join("ruff")).args(["check", "--quiet"]))?;
    run(command(bin.join("ruff")).args(["format", "--check", "--quiet"]))?;
    run(command(bin.join("mypy")).args([
        "--strict",
        "crates/agentfs-python/python",
        "system/compare",
    ]))
}

pub(crate) fn bench(arguments: &[&str]) -> Result<()> {
    let built = build("release", "release")?;
    let ripgrep = programs::install("rg", "ripgrep")?;
    let services = Services::start(&[Service::Postgres, Service::Redis, Service::Minio])?;
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(env::split_paths(&path).chain(ripgrep.parent().map(PathBuf::from)))?;
    run(python(&services, built)?.env("PATH", path).arg("system/compare/main.py").args(arguments))
}
