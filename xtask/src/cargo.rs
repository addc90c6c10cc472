//! Running programs in the checkout, and Cargo above all.

use std::{env, ffi::OsStr, path::PathBuf, process::Command};

use xtask::programs::root;

/// One set of packages and features for every command, so that nothing is built twice.
pub(crate) const WORKSPACE: [&str; 2] = ["--workspace", "--locked"];

/// A command at the top of the checkout.
pub(crate) fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    // Cargo gave us these, and some build scripts would take them as a reason to build again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command.current_dir(root());
    command
}

pub(crate) fn target_dir() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}
