//! Cargo builds a binary only for the tests of its own package. This target has the name of the one
//! in `system/`, so that `cargo test --workspace --test system` never runs those on a stale binary.

use std::process::Command;

#[test]
fn the_binary_has_the_version_of_its_package() {
    let output = Command::new(env!("CARGO_BIN_EXE_agentfs")).arg("--version").output().unwrap();
    let said = String::from_utf8(output.stdout).unwrap();
    assert!(said.starts_with(concat!("agentfs ", env!("CARGO_PKG_VERSION"))), "{said}");
}
