//! The packages that conda and mamba have downloaded (rule J6).
//!
//! They take a list of caches, of which only one need be writable. So the user's need no overlay,
//! and their lists of URLs can be hidden, as only what is read-only can.

use std::path::{Path, PathBuf};

use super::{
    address::without_login,
    layouts::matches,
    parts::Parts,
    registries::CONDA,
    settings::Settings,
    untrusted::read_small,
    user::{User, absolute, locate, variable},
};

const USUAL: [&str; 4] =
    ["~/.conda/pkgs", "~/.mamba/pkgs", "~/micromamba/pkgs", "~/.local/share/mamba/pkgs"];

/// The toolchains must have been found, since each of conda's has a cache in it.
pub(super) fn show(user: User, parts: &mut Parts) {
    let listed = variable("CONDA_PKGS_DIRS").unwrap_or_default();
    let settings = Settings::parse(&user.read_each(CONDA));
    let named = listed.split(',').chain(settings.words("pkgs_dirs").iter().map(String::as_str));
    let installed = parts.view.programs.iter().filter(|it| it.join("conda-meta").is_dir()).cloned();
    let roots = variable("MAMBA_ROOT_PREFIX").and_then(|dir| absolute(&dir)).into_iter();
    let in_roots = roots.chain(installed).map(|root| root.join("pkgs"));
    let dirs = Vec::from_iter(named.chain(USUAL).filter_map(locate).chain(in_roots));

    let mut list = vec![parts.home.join(".cache/conda/pkgs").display().to_string()];
    for dir in dirs {
        let text = dir.display().to_string();
        if !list.contains(&text) && parts.programs(user, "conda", &dir) {
            parts.view.hidden.extend(secrets(&dir));
            list.push(text);
        }
    }
    if list.len() > 1 {
        parts.env("CONDA_PKGS_DIRS", &list.join(","));
    }
}

/// What in a cache may have a channel's token.
pub(super) fn secrets(dir: &Path) -> Vec<PathBuf> {
    // Nothing can be solved without the channels' indexes. A note beside each has its URL.
    let notes = [matches(dir, "cache/*.state.json"), matches(dir, "cache/*.info.json")].concat();
    let is_plain = |note: &PathBuf| {
        let note = read_small(note).and_then(|text| text.parse::<serde_json::Value>().ok());
        let url = note.as_ref().and_then(|note| note.get("url")?.as_str());
        url.is_some_and(|url| without_login(url).as_deref() == Some(url))
    };
    let indexes = (notes.is_empty() || !notes.iter().all(is_plain)).then_some("cache");
    ["urls", "urls.txt"].into_iter().chain(indexes).flat_map(|name| matches(dir, name)).collect()
}
