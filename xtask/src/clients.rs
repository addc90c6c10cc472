//! MCP's TypeScript clients and its conformance suite, which the Python tests run against `serve`.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use xtask::programs::{self, root, run};

use crate::cargo::command;

const MANIFEST: &str = "crates/agentfs-python/tests/typescript/package.json";

/// Gives the program `node`, and the directory that has the packages.
pub(crate) fn install() -> Result<(PathBuf, PathBuf)> {
    // The conformance suite needs a later Node than Debian has.
    let node = programs::install("node-22/bin/node", "nodejs=22")?;
    let dir = root().join("target/services/mcp-clients");
    let wanted = fs::read(root().join(MANIFEST))?;
    let stamp = dir.join("installed.json");
    if fs::read(&stamp).ok().as_ref() != Some(&wanted) {
        fs::create_dir_all(&dir)?;
        fs::write(dir.join("package.json"), &wanted)?;
        let npm = programs::find("npm").context("install npm")?;
        run(command(npm).current_dir(&dir).args(["install", "--silent", "--ignore-scripts"]))?;
        fs::write(stamp, wanted)?;
    }
    Ok((node, dir))
}
