//! Rust's toolchains and the crates that are already downloaded, without cargo's tokens.
//!
//! Cargo keeps those beside its cache, so its home is not shown. It gets a fresh one in the scratch.

use std::path::{Path, PathBuf};

use super::{
    parts::{HOME, Parts},
    untrusted::read_small,
};

/// What cargo downloads into its home.
const CACHES: [&str; 2] = ["registry", "git"];

fn home(variable: &str, name: &str) -> Option<PathBuf> {
    let dir = std::env::var_os(variable)
        .map(PathBuf::from)
        .or_else(|| Some(dirs::home_dir()?.join(name)));
    dir.filter(|dir| dir.is_absolute() && dir.is_dir())
}

/// Gives the directories to show.
pub(super) fn show(has_network: bool, parts: &mut Parts) -> Vec<PathBuf> {
    let mut dirs = Vec::new();
    if let Some(rustup) = home("RUSTUP_HOME", ".rustup") {
        parts.env("RUSTUP_HOME", &rustup.to_string_lossy());
        dirs.push(rustup);
    }
    let Some(cargo) = home("CARGO_HOME", ".cargo") else { return dirs };
    if let Some(sources) = sources(&cargo) {
        parts.home_file(".cargo/config.toml", sources);
    }
    // With a network it must be able to add to its caches, so it fills its own.
    if !has_network {
        parts.env("CARGO_NET_OFFLINE", "true");
        for name in CACHES.into_iter().filter(|name| cargo.join(name).is_dir()) {
            parts.link(format!("{HOME}/.cargo/{name}"), &cargo.join(name).to_string_lossy());
            dirs.push(cargo.join(name));
        }
    }
    dirs
}

/// The user's mirrors, by whose URLs cargo finds its caches. One with a login in it is left out.
fn sources(cargo: &Path) -> Option<String> {
    let config = ["config.toml", "config"].iter().find_map(|name| read_small(&cargo.join(name)))?;
    let config: toml::Table = config.parse().ok()?;
    let mut kept = String::new();
    for (table, keys) in [("source", &["registry", "replace-with"][..]), ("registries", &["index"])]
    {
        for (name, entry) in config.get(table).and_then(toml::Value::as_table).into_iter().flatten()
        {
            kept += &format!("[{table}.{name:?}]\n");
            for key in keys {
                if let Some(value) = entry.get(key).and_then(toml::Value::as_str) {
                    kept += &format!("{key} = {value:?}\n");
                }
            }
        }
    }
    (!kept.is_empty() && !kept.contains('@')).then_some(kept)
}
