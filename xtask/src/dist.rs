//! What a release hands out for this machine's platform: an archive and a wheel. Each holds the
//! `agentfs` command with every feature, so that nobody needs Rust.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use xtask::programs::{root, run};

use crate::{
    cargo::{command, target_dir},
    venv,
};

const DOCUMENTS: [&str; 4] = ["README.md", "LICENSE-APACHE", "LICENSE-MIT", "docs"];

pub(crate) fn build() -> Result<()> {
    let packages = emptied(target_dir().join("packages"))?;
    let scratch = tempfile::tempdir()?;
    run(command("cargo").args(["build", "--locked", "--profile=dist", "--package=agentfs-cli"]))?;
    let binary = target_dir().join("dist/agentfs");

    let archive = pack_archive(&binary, &scratch.path().join("archive"), &packages)?;
    let wheel = pack_wheel(&binary, &scratch.path().join("wheel"), &packages)?;
    println!("{}\n{}", archive.display(), wheel.display());
    Ok(())
}

/// It is a step of its own, since the container that builds for Linux cannot start a sandbox.
pub(crate) fn try_packages() -> Result<()> {
    let packages = target_dir().join("packages");
    let scratch = tempfile::tempdir()?;
    try_archive(&find(&packages, ".tar.gz")?, &scratch.path().join("unpacked"))?;
    try_wheel(&find(&packages, ".whl")?, &scratch.path().join("venv"))
}

fn emptied(dir: PathBuf) -> Result<PathBuf> {
    if dir.exists() {
        fs::remove_dir_all(&dir)?;
    }
    fs::create_dir_all(&dir)?;
    Ok(dir)
}

/// The first entry of a directory whose name ends so.
fn find(dir: &Path, ending: &str) -> Result<PathBuf> {
    let mut paths = fs::read_dir(dir)?.flatten().map(|entry| entry.path());
    let found = paths.find(|path| path.to_string_lossy().ends_with(ending));
    found.with_context(|| format!("{} has no *{ending}", dir.display()))
}

fn pack_archive(binary: &Path, scratch: &Path, packages: &Path) -> Result<PathBuf> {
    use env::consts::{ARCH, OS};

    let name = format!("agentfs-{}-{ARCH}-{OS}", env!("CARGO_PKG_VERSION"));
    let dir = emptied(scratch.join(&name))?;
    run(command("cp").arg("-R").arg(binary).args(DOCUMENTS).arg(dir))?;
    let archive = packages.join(format!("{name}.tar.gz"));
    run(command("tar").arg("-czf").arg(&archive).arg("-C").arg(scratch).arg(name))?;
    Ok(archive)
}

/// maturin builds a module or a program, and not both. So the program is added afterwards, in the
/// directory that installers put on the `PATH`.
fn pack_wheel(binary: &Path, scratch: &Path, packages: &Path) -> Result<PathBuf> {
    let tools = venv::for_packing()?;
    let built = emptied(scratch.join("built"))?;
    run(command(tools.join("maturin"))
        .args(["build", "--locked", "--profile=dist", "--compatibility=linux"])
        .args(["--manifest-path=crates/agentfs-python/Cargo.toml", "--interpreter"])
        .arg(tools.join("python"))
        .arg("--out")
        .arg(&built))?;

    let unpacked = emptied(scratch.join("unpacked"))?;
    run(command(tools.join("wheel"))
        .arg("unpack")
        .arg(find(&built, ".whl")?)
        .arg("-d")
        .arg(&unpacked))?;
    let contents = find(&unpacked, env!("CARGO_PKG_VERSION"))?;
    let scripts = emptied(find(&contents, ".dist-info")?.with_extension("data").join("scripts"))?;
    fs::copy(binary, scripts.join("agentfs"))?;
    let packed = emptied(scratch.join("packed"))?;
    run(command(tools.join("wheel")).arg("pack").arg(contents).arg("-d").arg(&packed))?;
    tag_wheel(&find(&packed, ".whl")?, &tools, packages)?;
    find(packages, ".whl")
}

/// On Linux a wheel's tag promises a version of glibc. The program may need a later one than the
/// module does, so the tag is worked out only once both are inside.
fn tag_wheel(wheel: &Path, tools: &Path, packages: &Path) -> Result<()> {
    if !cfg!(target_os = "linux") {
        return run(command("cp").arg(wheel).arg(packages));
    }
    // auditwheel looks for patchelf there.
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([tools.to_owned()].into_iter().chain(env::split_paths(&path)))?;
    let mut auditwheel = command(tools.join("auditwheel"));
    run(auditwheel.env("PATH", path).args(["repair", "--wheel-dir"]).arg(packages).arg(wheel))
}

fn try_out(agentfs: &Path) -> Result<()> {
    run(command(root().join(".ci/try")).arg(agentfs))
}

fn try_archive(archive: &Path, dir: &Path) -> Result<()> {
    fs::create_dir(dir)?;
    run(command("tar").arg("-xzf").arg(archive).arg("--strip-components=1").arg("-C").arg(dir))?;
    try_out(&dir.join("agentfs"))
}

fn try_wheel(wheel: &Path, dir: &Path) -> Result<()> {
    const WRITE: &str = "import agentfs_deepagents as fs\n\
                         assert fs.open_backend('state:').write('/a', 'text').error is None";
    venv::make(dir, [wheel])?;
    run(command(dir.join("bin/python")).args(["-c", WRITE]).env_remove("PYTHONPATH"))?;
    try_out(&dir.join("bin/agentfs"))
}
