//! Holding the public API to that of the last release.
//!
//! Left to itself, cargo-semver-checks builds each crate's dependencies afresh, twice over. So the
//! two descriptions of the API are made here, in the checkout's own `target`, and handed to it.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xtask::programs::{self, root, run};

use crate::cargo::{command, target_dir};

const RELEASE: &str = "c7b403c";
const CHECKER: &str = "cargo:cargo-semver-checks@0.51.0";
/// Nothing can depend on these.
const PRIVATE: [&str; 5] =
    ["agentfs-bench", "agentfs-cli", "agentfs-manual", "agentfs-python", "xtask"];
/// What `agentfs-exec` released, and now takes from `agentfs-remote`.
const MOVED: [&str; 6] =
    ["CommandPrefix", "CommandSettings", "Remote", "RemoteBuilder", "Transport", "TransportOutput"];

pub(crate) fn check() -> Result<()> {
    let checker = programs::install("cargo-semver-checks", CHECKER)?;
    let dir = target_dir().join("semver");
    let released = dir.join(RELEASE);
    let current = dir.join("current");
    if !released.exists() {
        describe(&unpack_release(&dir)?, &released)?;
    }
    split_off_moved(&released)?;
    describe(root(), &current)?;
    for file in fs::read_dir(&released)? {
        let name = file?.file_name();
        run(command(&checker)
            .args(["semver-checks", "--release-type", "minor", "--baseline-rustdoc"])
            .arg(released.join(&name))
            .arg("--current-rustdoc")
            .arg(current.join(&name)))
        .with_context(|| format!("{} against release {RELEASE}", name.display()))?;
    }
    Ok(())
}

/// The checker follows no re-export from another crate. So the moved items are held to the release in
/// their new crate, and a test in the old one sees that it still has their names.
fn split_off_moved(released: &Path) -> Result<()> {
    let old = released.join("agentfs-exec.json");
    let new = released.join("agentfs-remote.json");
    if new.exists() {
        return Ok(());
    }
    let whole = fs::read_to_string(&old)?;
    for (file, text, keeps_moved) in
        [(new, whole.replace("agentfs_exec", "agentfs_remote"), true), (old, whole, false)]
    {
        let mut api: Value = serde_json::from_str(&text)?;
        let root = api["root"].to_string();
        let index = api["index"].clone();
        let is_moved = |id: &Value| {
            MOVED.iter().any(|name| index[id.to_string()]["inner"]["use"]["name"] == *name)
        };
        let items = api["index"][root]["inner"]["module"]["items"].as_array_mut();
        let items = items.context("rustdoc's JSON has changed its form")?;
        items.retain(|id| is_moved(id) == keeps_moved);
        ensure!(
            !keeps_moved || items.len() == MOVED.len(),
            "the release lacks some of the moved items"
        );
        fs::write(file, api.to_string())?;
    }
    Ok(())
}

fn unpack_release(dir: &Path) -> Result<PathBuf> {
    let (source, archive) = (dir.join("source"), dir.join("source.tar"));
    let _ = fs::remove_dir_all(&source);
    fs::create_dir_all(&source)?;
    run(command("git").args(["archive", RELEASE, "--output"]).arg(&archive))
        .context("the checkout must have its history: run `git fetch --unshallow`")?;
    run(command("tar").arg("-xf").arg(&archive).arg("-C").arg(&source))?;
    // With the same names, versions and relative paths, Cargo would take its crates for ours.
    let manifest = source.join("Cargo.toml");
    let text = fs::read_to_string(&manifest)?;
    let renumber = |line: &str| {
        if line.starts_with("version") || line.starts_with("agentfs-") {
            line.replace("0.1.0", "0.0.1") + "\n"
        } else {
            line.to_owned() + "\n"
        }
    };
    fs::write(manifest, text.lines().map(renumber).collect::<String>())?;
    // Our lock file, so that the dependencies are those that are already built.
    fs::copy(root().join("Cargo.lock"), source.join("Cargo.lock"))?;
    Ok(source)
}

/// Puts rustdoc's JSON for each library of the workspace at `source` in the new directory `output`.
fn describe(source: &Path, output: &Path) -> Result<()> {
    let unfinished = output.with_extension("unfinished");
    let _ = (fs::remove_dir_all(output), fs::remove_dir_all(&unfinished));
    fs::create_dir_all(&unfinished)?;
    // JSON is unstable. Allowing that for Cargo as a whole would have it build everything again.
    let rustdoc = target_dir().join("semver/rustdoc");
    let script = "#!/bin/sh\nRUSTC_BOOTSTRAP=1 exec rustdoc \"$@\" -Z unstable-options --output-format json \
                  --document-private-items --document-hidden-items --cap-lints allow\n";
    fs::write(&rustdoc, script)?;
    fs::set_permissions(&rustdoc, fs::Permissions::from_mode(0o755))?;

    let docs = target_dir().join("doc");
    // Cargo documents a crate again only if its HTML is missing or old.
    let _ = fs::remove_dir_all(&docs);
    let mut cargo = command("cargo");
    cargo.current_dir(source).env("RUSTDOC", rustdoc).env("CARGO_TARGET_DIR", target_dir());
    run(cargo.args(["doc", "--workspace", "--no-deps", "--quiet"]))?;
    for file in fs::read_dir(&docs)? {
        let path = file?.path();
        let name = path.file_stem().unwrap_or_default().to_string_lossy().replace('_', "-");
        if path.extension().is_some_and(|it| it == "json")
            && name.starts_with("agentfs")
            && !PRIVATE.contains(&&name[..])
        {
            fs::rename(&path, unfinished.join(format!("{name}.json")))?;
        }
    }
    Ok(fs::rename(unfinished, output)?)
}
