//! Rust's toolchains and cargo's mirrors, without its tokens.
//!
//! Cargo keeps those beside its caches, so its home is not shown as a whole.

use std::path::{Path, PathBuf};

use super::{
    parts::Parts,
    registries::with_only,
    user::{User, absolute, variable},
};

const CONFIG: &str = ".cargo/config.toml";

fn home(name: &str, usual: &str) -> Option<PathBuf> {
    absolute(variable(name).as_deref().unwrap_or(usual)).filter(|dir| dir.is_dir())
}

pub(super) fn show(user: User, parts: &mut Parts) {
    if let Some(rustup) = home("RUSTUP_HOME", "~/.rustup") {
        parts.env("RUSTUP_HOME", &rustup.to_string_lossy());
        parts.programs(user, "rustup", &rustup);
    }
    let cargo = home("CARGO_HOME", "~/.cargo");
    parts
        .registry_file(CONFIG, cargo.as_ref().and_then(|it| sources(user, it)).unwrap_or_default());
    let Some(cargo) = cargo else { return };
    // A system folder may hold it, as in Rust's own images.
    parts.view.hidden.extend(["credentials", "credentials.toml"].map(|name| cargo.join(name)));
    let config = parts.home.join(CONFIG);
    if !config.starts_with(&cargo) {
        parts.link(cargo.join("config.toml"), &config.to_string_lossy());
    }
}

/// The user's mirrors, by whose URLs cargo finds its caches.
fn sources(user: User, cargo: &Path) -> Option<String> {
    let config = ["config.toml", "config"].iter().find_map(|name| user.read(&cargo.join(name)))?;
    let mut config: toml::Table = config.parse().ok()?;
    let mut kept = toml::Table::new();
    for (section, keys) in
        [("source", &["registry", "replace-with"][..]), ("registries", &["index"])]
    {
        let Some(toml::Value::Table(entries)) = config.remove(section) else { continue };
        let entries = entries.into_iter().filter_map(|(name, entry)| {
            let entry = with_only(entry.try_into().ok()?, keys);
            (!entry.is_empty()).then(|| (name, entry.into()))
        });
        kept.insert(section.to_owned(), toml::Table::from_iter(entries).into());
    }
    Some(kept.to_string())
}
