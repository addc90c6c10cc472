//! The user's registries, without their logins (rule J6).
//!
//! A cache is found by its registry's address, and a lock file records that address. So commands
//! need them even with no network. Each file is written anew from a few keys, and none is copied.

use super::{
    address::{each_without_login, without_login},
    parts::Parts,
    settings::Settings,
    user::{User, variable},
};

pub(super) const NPM: &[&str] = &[
    "/etc/npmrc",
    "/usr/etc/npmrc",
    "/usr/local/etc/npmrc",
    "~/.config/pnpm/rc",
    "~/.npmrc",
    "$NPM_CONFIG_USERCONFIG",
];
pub(super) const PIP: &[&str] =
    &["/etc/pip.conf", "~/.pip/pip.conf", "~/.config/pip/pip.conf", "$PIP_CONFIG_FILE"];
pub(super) const UV: &[&str] = &["/etc/uv/uv.toml", "~/.config/uv/uv.toml", "$UV_CONFIG_FILE"];
pub(super) const GO: &[&str] = &["~/.config/go/env", "$GOENV"];
pub(super) const CONDA: &[&str] =
    &["/etc/conda/.condarc", "~/.config/conda/.condarc", "~/.condarc", "~/.mambarc", "$CONDARC"];
pub(super) const YARN: &[&str] = &["~/.yarnrc"];

/// Each holds addresses, with spaces between them.
const VARIABLES: [&str; 14] = [
    "COREPACK_NPM_REGISTRY",
    "NPM_CONFIG_REGISTRY",
    "PIP_EXTRA_INDEX_URL",
    "PIP_INDEX_URL",
    "PIP_TRUSTED_HOST",
    "PLAYWRIGHT_DOWNLOAD_HOST",
    "RUSTUP_DIST_SERVER",
    "UV_DEFAULT_INDEX",
    "UV_EXTRA_INDEX_URL",
    "UV_INDEX",
    "UV_INDEX_URL",
    "YARN_NPM_REGISTRY_SERVER",
    "YARN_REGISTRY",
    "npm_config_registry",
];
const GO_VARIABLES: [&str; 6] =
    ["GONOPROXY", "GONOSUMDB", "GOPRIVATE", "GOPROXY", "GOSUMDB", "GOTOOLCHAIN"];

/// A file of settings, and how to write one for commands.
struct Format {
    sources: &'static [&'static str],
    /// Where it goes in the home.
    name: &'static str,
    is_kept: fn(&str) -> bool,
    heading: &'static str,
    line: fn(&str, &[String]) -> String,
}

const FORMATS: [Format; 5] = [
    Format {
        sources: NPM,
        name: ".npmrc",
        is_kept: |key| key == "registry" || (key.starts_with('@') && key.ends_with(":registry")),
        heading: "",
        line: |key, words| format!("{key}={}\n", words.join(" ")),
    },
    Format {
        sources: YARN,
        name: ".yarnrc",
        is_kept: |key| key == "registry",
        heading: "",
        line: |key, words| format!("{key} {:?}\n", words.join(" ")),
    },
    Format {
        sources: &["~/.yarnrc.yml"],
        name: ".yarnrc.yml",
        is_kept: |key| key == "npmRegistryServer",
        heading: "",
        line: |key, words| format!("{key}: {:?}\n", words.join(" ")),
    },
    Format {
        sources: PIP,
        name: ".config/pip/pip.conf",
        is_kept: |key| {
            matches!(&key.replace('_', "-")[..], "index-url" | "extra-index-url" | "trusted-host")
        },
        heading: "[global]\n",
        line: |key, words| format!("{key} = {}\n", words.join(" ")),
    },
    Format {
        sources: CONDA,
        name: ".condarc",
        is_kept: |key| matches!(key, "channels" | "default_channels" | "channel_alias"),
        heading: "",
        line: |key, words| match key {
            "channel_alias" => format!("{key}: {:?}\n", words.join(" ")),
            _ => format!("{key}: {words:?}\n"),
        },
    },
];

pub(super) fn pass_on(user: User, parts: &mut Parts) {
    for format in FORMATS {
        let mut text = String::new();
        for (key, words) in Settings::parse(&user.read_each(format.sources)).all() {
            let words = Vec::from_iter(words.iter().filter_map(|word| without_login(word)));
            if (format.is_kept)(key) && !words.is_empty() {
                text += &(format.line)(key, &words);
            }
        }
        let heading = if text.is_empty() { "" } else { format.heading };
        parts.registry_file(format.name, heading.to_owned() + &text);
    }
    parts.registry_file(".config/uv/uv.toml", for_uv(user));

    let go = Settings::parse(&user.read_each(GO));
    let of_go = GO_VARIABLES.map(|name| (name, go.word(name).map(str::to_owned), &[',', '|'][..]));
    let others = VARIABLES.map(|name| (name, None, &[' '][..]));
    for (name, in_file, separators) in others.into_iter().chain(of_go) {
        let list = variable(name).or(in_file).map(|list| each_without_login(&list, separators));
        if let Some(list) = list.filter(|list| !list.is_empty()) {
            parts.env(name, &list);
        }
    }
}

fn for_uv(user: User) -> String {
    const KEYS: [&str; 11] = [
        "default",
        "explicit",
        "extra-index-url",
        "index",
        "index-strategy",
        "index-url",
        "name",
        "native-tls",
        "pip",
        "system-certs",
        "url",
    ];
    let tables = user.read_each(UV).into_iter().filter_map(|text| text.parse::<toml::Table>().ok());
    with_only(tables.flatten().collect(), &KEYS).to_string()
}

/// `table` with only these keys at any depth, and no login in its texts. A table whose `url` is
/// withheld goes with it.
pub(super) fn with_only(table: toml::Table, keys: &[&str]) -> toml::Table {
    fn kept(value: toml::Value, keys: &[&str]) -> Option<toml::Value> {
        Some(match value {
            toml::Value::String(text) => without_login(&text)?.into(),
            toml::Value::Array(all) => {
                Vec::from_iter(all.into_iter().filter_map(|it| kept(it, keys))).into()
            }
            toml::Value::Table(table) => {
                let had_url = table.contains_key("url");
                let table = with_only(table, keys);
                (had_url == table.contains_key("url")).then_some(table)?.into()
            }
            plain => plain,
        })
    }
    let wanted = table.into_iter().filter(|(key, _)| keys.contains(&&key[..]));
    wanted.filter_map(|(key, value)| Some((key, kept(value, keys)?))).collect()
}
