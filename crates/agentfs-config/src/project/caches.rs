//! Where each package manager keeps what it has downloaded (rule J6).
//!
//! Only downloads are listed. Logs, settings and the output of builds tell of other projects.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{
    exposed::Exposure,
    maven,
    parts::Parts,
    registries::{GO, NPM, PIP, UV, YARN},
    settings::Settings,
    untrusted::is_within,
    user::{User, absolute, locate, variable},
};
use crate::{host::is_too_wide, location::CacheView};

struct Known {
    tool: &'static str,
    usual: &'static str,
    /// The variables that move it. The first is the one that commands are given.
    variables: &'static [&'static str],
    /// The files of settings that can move it, and the key.
    setting: Option<(&'static [&'static str], &'static str)>,
    /// The directories in it that hold downloads.
    parts: &'static [&'static str],
    /// Its tool writes beside those, so commands find them in the usual place, in their home.
    needs_home: bool,
    /// Its tool can use it without writing to it.
    works_read_only: bool,
}

const fn known(
    tool: &'static str,
    usual: &'static str,
    variables: &'static [&'static str],
) -> Known {
    Known {
        tool,
        usual,
        variables,
        setting: None,
        parts: &[""],
        needs_home: false,
        works_read_only: false,
    }
}

impl Known {
    const fn set_by(self, files: &'static [&'static str], key: &'static str) -> Self {
        Self { setting: Some((files, key)), ..self }
    }

    const fn only(self, parts: &'static [&'static str]) -> Self {
        Self { parts, ..self }
    }

    const fn in_home(self) -> Self {
        Self { needs_home: true, ..self }
    }

    const fn or_read_only(self) -> Self {
        Self { works_read_only: true, ..self }
    }
}

const PNPM_STORE: &str = "~/.local/share/pnpm/store";
const GO_MODULES: &str = "~/go/pkg/mod";
const MAVEN_REPOSITORY: &str = "~/.m2/repository";

#[rustfmt::skip]
const KNOWN: &[Known] = &[
    known("pip", "~/.cache/pip", &["PIP_CACHE_DIR"]).set_by(PIP, "cache-dir"),
    known("uv", "~/.cache/uv", &["UV_CACHE_DIR"]).set_by(UV, "cache-dir"),
    known("uv", "~/.local/share/uv/python", &["UV_PYTHON_INSTALL_DIR"]).or_read_only(),
    known("Poetry", "~/.cache/pypoetry", &["POETRY_CACHE_DIR"]).only(&["artifacts", "cache"]).in_home(),
    known("npm", "~/.npm", &["npm_config_cache", "NPM_CONFIG_CACHE"]).set_by(NPM, "cache").only(&["_cacache", "_npx"]).in_home(),
    known("node-gyp", "~/.cache/node-gyp", &[]).in_home().or_read_only(),
    known("pnpm", PNPM_STORE, &["pnpm_config_store_dir", "npm_config_store_dir"]).set_by(NPM, "store-dir"),
    known("pnpm", "~/.cache/pnpm", &[]).set_by(NPM, "cache-dir").in_home(),
    known("Yarn", "~/.cache/yarn", &["YARN_CACHE_FOLDER"]).set_by(YARN, "cache-folder").in_home(),
    known("Yarn", "~/.yarn/berry", &["YARN_GLOBAL_FOLDER"]).only(&["cache", "metadata"]).in_home(),
    known("Corepack", "~/.cache/node/corepack", &["COREPACK_HOME"]).or_read_only(),
    known("Bun", "~/.bun/install/cache", &["BUN_INSTALL_CACHE_DIR"]),
    known("Cargo", "~/.cargo", &["CARGO_HOME"]).only(&["registry", "git"]).or_read_only(),
    known("Go", GO_MODULES, &["GOMODCACHE"]).set_by(GO, "GOMODCACHE").or_read_only(),
    known("Maven", MAVEN_REPOSITORY, &[]).or_read_only(),
    known("Maven", "~/.m2", &["MAVEN_USER_HOME"]).only(&["wrapper"]).in_home().or_read_only(),
    known("Gradle", "~/.gradle", &["GRADLE_USER_HOME"]).only(&["caches/modules-2", "wrapper/dists", "jdks"]).in_home(),
    known("CMake", "~/.cache/CPM", &["CPM_SOURCE_CACHE"]),
    known("Conan", "~/.conan2", &["CONAN_HOME"]).only(&["p"]).in_home(),
    known("vcpkg", "~/.cache/vcpkg/archives", &["VCPKG_DEFAULT_BINARY_CACHE"]).or_read_only(),
    known("Playwright", "~/.cache/ms-playwright", &["PLAYWRIGHT_BROWSERS_PATH"]).or_read_only(),
    known("Puppeteer", "~/.cache/puppeteer", &["PUPPETEER_CACHE_DIR"]).or_read_only(),
    known("Cypress", "~/.cache/Cypress", &["CYPRESS_CACHE_FOLDER"]).or_read_only(),
];
/// Playwright's MCP server keeps its browsers' profiles, with their cookies, beside the browsers.
const PROFILES: &str = "mcp-";

/// Without these, a package manager asks its registry before it uses what it has.
const OFFLINE: [(&str, &str); 6] = [
    ("CARGO_NET_OFFLINE", "true"),
    ("CONDA_OFFLINE", "true"),
    ("MAMBA_OFFLINE", "true"),
    ("MAVEN_ARGS", "--offline"),
    ("UV_OFFLINE", "1"),
    ("npm_config_offline", "true"),
];

pub(super) fn show(user: User, has_network: bool, parts: &mut Parts) {
    let mut maven_repository = None;
    for known in KNOWN {
        let Some(dir) = known.find(user) else { continue };
        let usual = parts.home.join(known.usual.trim_start_matches("~/"));
        let top = if known.needs_home { &usual } else { &dir };
        known.show(user, &dir, top, has_network, parts);

        let text = top.to_string_lossy();
        let is_named = known.variables.iter().any(|name| variable(name).is_some());
        if let Some(name) = known.variables.first().filter(|_| !known.needs_home)
            && (is_named || *top != usual || known.usual == PNPM_STORE)
        {
            parts.env(name, &text);
        }
        match known.usual {
            // It cannot make hard links from there, and would pick another store if it were free to.
            PNPM_STORE => parts.home_file(".config/pnpm/rc", format!("store-dir={text}\n")),
            GO_MODULES if !has_network => {
                parts.env("GOPROXY", &format!("file://{text}/cache/download"))
            }
            MAVEN_REPOSITORY if *top != usual => maven_repository = Some(text.into_owned()),
            _ => {}
        }
    }
    maven::pass_on(user, maven_repository.as_deref(), parts);
    // It would otherwise warn at each install that it cannot make hard links.
    parts.env("UV_LINK_MODE", "copy");
    if !has_network {
        OFFLINE.iter().for_each(|(name, value)| parts.env(name, value));
    }
}

impl Known {
    /// The user's directory, which need not be there yet.
    fn find(&self, user: User) -> Option<PathBuf> {
        let setting = |files, key| absolute(Settings::parse(&user.read_each(files)).word(key)?);
        let named = self.variables.iter().find_map(|name| absolute(&variable(name)?));
        let named = named.or_else(|| self.setting.and_then(|(files, key)| setting(files, key)));
        let dir = named.or_else(|| match self.usual {
            PNPM_STORE => pnpm_store(user.project),
            GO_MODULES => {
                let first = variable("GOPATH").and_then(|list| absolute(list.split(':').next()?));
                Some(first.or_else(|| setting(GO, "GOPATH"))?.join("pkg/mod"))
            }
            MAVEN_REPOSITORY => {
                absolute(&maven::local_repository(user.read_each(&[maven::SETTINGS]).first()?)?)
            }
            _ => None,
        });
        dir.or_else(|| locate(self.usual)).filter(|dir| dir.to_str().is_some())
    }

    /// Shows the downloads in the user's `dir` at `top`.
    fn show(&self, user: User, dir: &Path, top: &Path, has_network: bool, parts: &mut Parts) {
        for part in self.parts {
            let [host_dir, path] =
                [dir, top].map(|dir| PathBuf::from_iter(dir.join(part).components()));
            if is_within(&host_dir, user.project) || is_too_wide(&host_dir) {
                continue;
            }
            let children = host_dir.read_dir().into_iter().flatten().flatten();
            let names = children.map(|child| child.file_name());
            let is_profile = |name: &std::ffi::OsString| {
                name.as_encoded_bytes().starts_with(PROFILES.as_bytes())
            };
            let (profiles, browsers): (Vec<_>, Vec<_>) = match self.tool {
                "Playwright" => names.partition(is_profile),
                _ => Default::default(),
            };
            if !profiles.is_empty() {
                for browser in
                    browsers.iter().map(|name| host_dir.join(name)).filter(|it| it.is_dir())
                {
                    parts.programs(user, self.tool, &browser);
                }
                continue;
            }
            if host_dir.is_dir() {
                parts.expose(Exposure::Cache, self.tool, &host_dir);
            }
            // With a network, one that can be filled is of more use.
            let works_read_only = self.works_read_only && !has_network;
            parts.caches.push(CacheView { host_dir, path, works_read_only });
        }
    }
}

/// The store that the user's pnpm picks when it is told of none. That is on the project's disk.
fn pnpm_store(project: &Path) -> Option<PathBuf> {
    let own = variable("PNPM_HOME").and_then(|dir| absolute(&dir)).map(|dir| dir.join("store"));
    let store = own.or_else(|| locate(PNPM_STORE))?;
    let device =
        |path: &Path| path.ancestors().find_map(|it| it.metadata().ok()).map(|it| it.dev());
    if device(&store) == device(project) {
        return Some(store);
    }
    let on_its_disk = project.ancestors().take_while(|dir| device(dir) == device(project));
    let may_write = |dir: &&Path| tempfile::tempfile_in(dir).is_ok();
    Some(Vec::from_iter(on_its_disk).into_iter().rfind(may_write)?.join(".pnpm-store"))
}
