//! Testing the backend in `examples/redb` as a stranger would build it: against the packaged crates.

use std::{fmt::Write, fs};

use anyhow::{Context, Result};
use xtask::programs::{root, run};

use crate::cargo::{command, target_dir};

const EXAMPLE: &str = "examples/redb";
const PATCH: &str = "[patch.crates-io]\n";

pub(crate) fn test() -> Result<()> {
    let dir = target_dir().join("packaged");
    let _ = fs::remove_dir_all(&dir);
    run(command("cargo")
        .args(["package", "--quiet", "--workspace", "--no-verify", "--allow-dirty"])
        .args(["--exclude-lockfile", "--target-dir"])
        .arg(&dir)
        .args(["agentfs-python", "agentfs-system", "xtask"].map(|it| format!("--exclude={it}"))))?;

    let manifest = fs::read_to_string(root().join(EXAMPLE).join("Cargo.toml"))?;
    let (own, _) = manifest.split_once(PATCH).context("the example patches no crates")?;
    let mut manifest = [own, PATCH].concat();
    let suffix = concat!("-", env!("CARGO_PKG_VERSION"), ".crate");
    for file in fs::read_dir(dir.join("package"))? {
        let file = file?;
        let name = file.file_name().to_string_lossy().into_owned();
        let Some(package) = name.strip_suffix(suffix) else { continue };
        let unpacked = dir.join(package);
        fs::create_dir(&unpacked)?;
        // A package's files all have one old time, by which Cargo would take them for built.
        run(command("tar")
            .arg("-xmzf")
            .arg(file.path())
            .arg("--strip-components=1")
            .current_dir(unpacked))?;
        writeln!(manifest, "{package} = {{ path = \"../{package}\" }}")?;
    }
    // With the workspace's versions and profiles, the dependencies that it has built serve again.
    let workspace = fs::read_to_string(root().join("Cargo.toml"))?;
    manifest += &workspace[workspace.find("\n[profile.").context("there is no profile")?..];

    let example = dir.join("example");
    fs::create_dir(&example)?;
    run(command("cp")
        .arg("-R")
        .args(["src", "tests"])
        .arg(&example)
        .current_dir(root().join(EXAMPLE)))?;
    fs::copy(root().join("Cargo.lock"), example.join("Cargo.lock"))?;
    fs::write(example.join("Cargo.toml"), manifest)?;
    run(command("cargo").args(["test", "--target-dir"]).arg(target_dir()).current_dir(example))
}
