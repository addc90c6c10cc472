//! The layout for a coding agent, worked out from a directory and its user's environment (rules J1
//! to J5). It becomes an ordinary configuration.
//!
//! The agent can write the project, so nothing that is read from it is trusted to name a host path
//! without a check on that path.

mod cargo;
mod git;
mod toolchains;

use std::path::{Path, PathBuf};

use agentfs_core::{Result, VirtualPath};
use agentfs_kit::unblock;
use agentfs_policy::Rule;

use crate::{
    Config,
    config::{data_dir, data_file},
    invalid,
    url::{Url, anchored, encode, refuse_variable},
    within,
};

const WORKSPACE: &str = "/workspace";
/// Where the sandbox has `HOME`.
const HOME: &str = "/tmp";

/// What the layout is made of, as it is gathered.
#[derive(Default)]
struct Parts {
    /// The sandbox's options.
    options: Vec<(String, String)>,
    mounts: Vec<(String, String)>,
    rules: Vec<Rule>,
    /// Each is a path in `HOME`, and its text.
    home_files: Vec<(String, String)>,
}

impl Parts {
    fn option(&mut self, name: &str, value: impl Into<String>) {
        self.options.push((name.to_owned(), value.into()));
    }

    /// A path that is not UTF-8 cannot be shown, so it is passed over.
    fn path_option(&mut self, name: &str, path: &Path) {
        if let Some(path) = path.to_str() {
            self.option(name, path);
        }
    }

    fn env(&mut self, name: &str, value: &str) {
        self.option("env", format!("{name}={value}"));
    }

    /// Passes on those of these variables that are set.
    fn inherit(&mut self, names: &[&str]) {
        for name in names {
            if let Ok(value) = std::env::var(name) {
                self.env(name, &value);
            }
        }
    }

    fn link(&mut self, path: &Path, target: &str) {
        if let Some(path) = path.to_str() {
            self.option("link", format!("{path}:{target}"));
        }
    }
}

/// Whether `dir` is the home directory or above it. It blocks.
pub fn is_too_wide(dir: &Path) -> bool {
    let Ok(dir) = dir.canonicalize() else { return false };
    let home = dirs::home_dir().and_then(|home| home.canonicalize().ok());
    dir.parent().is_none() || home.is_some_and(|home| home.starts_with(dir))
}

/// Whether the way to `path` leads through the project, where an agent may have changed it.
fn is_within(path: &Path, project: &Path) -> bool {
    path.ancestors().any(|above| above.canonicalize().is_ok_and(|it| it.starts_with(project)))
}

fn user_path() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).filter(|dir| dir.is_absolute()).collect()
}

/// Gives a configuration that names no project, and means the same.
pub(crate) async fn lay_out(config: &Config) -> Result<Config> {
    let Some(named) = config.project_dir.clone() else {
        if !config.project_options.is_empty() {
            return Err(invalid("[project] has options for --project, which is not given"));
        }
        let config = config.clone();
        return unblock(move || Ok(Config { workspace_data: workspace_data(&config), ..config }))
            .await;
    };
    if !config.backend.is_empty() && !config.backend_is_implied {
        return Err(invalid(
            "a project has its own backend. Put its sandbox's options in [project]",
        ));
    }
    let to_check = named.clone();
    let dir = unblock(move || check_dir(&to_check)).await?;
    let commands = choose_commands(config, &dir).await;
    let config = config.clone();
    unblock(move || {
        let aliases = aliases(&named, &dir);
        with_tools(with_backends(config, &dir, &aliases, commands)?, &aliases)
    })
    .await
}

/// The default layout has the history of the project at its `/workspace`.
fn workspace_data(config: &Config) -> Option<PathBuf> {
    let (_, url) =
        config.mounts.iter().find(|(prefix, _)| prefix.trim_end_matches('/') == WORKSPACE)?;
    let url = Url::parse(url)
        .ok()
        .filter(|url| config.is_default_layout && url.scheme == "disk" && !url.has("namespace"))?;
    Some(data_dir().ok()?.join(own_dir(&url.path().ok()?.canonicalize().ok()?)))
}

/// Where a project's commands run.
#[derive(Clone, Copy, PartialEq)]
enum Commands {
    Sandbox,
    Container,
    Nowhere,
}

async fn choose_commands(config: &Config, dir: &Path) -> Commands {
    if config.project_options.contains_key("image") {
        return Commands::Container;
    }
    let Some(why) = why_no_sandbox(dir).await else { return Commands::Sandbox };
    tracing::warn!(
        "{why}. Until then there is no execute, and only the file tools work. With Docker, you can \
         name an image instead, as in --image NAME"
    );
    Commands::Nowhere
}

#[cfg(feature = "exec")]
async fn why_no_sandbox(dir: &Path) -> Option<String> {
    agentfs_exec::Sandbox::check_machine(dir).await.err().map(|error| error.to_string())
}

#[cfg(not(feature = "exec"))]
async fn why_no_sandbox(_: &Path) -> Option<String> {
    Some("commands need a build with the feature \"exec\"".to_owned())
}

/// Gives its path with no links in it.
fn check_dir(named: &Path) -> Result<PathBuf> {
    let refuse = |why: &str| invalid(format!("the project {} {why}", named.display()));
    let dir = crate::url::expand_home(named)?.canonicalize();
    let dir = dir.map_err(|error| refuse(&format!("cannot be opened: {}", error.kind())))?;
    if !dir.is_dir() {
        return Err(refuse("is not a directory"));
    }
    if is_too_wide(&dir) {
        return Err(refuse(
            "is your home directory or holds it. Name the directory of one project",
        ));
    }
    if dir.to_str().is_none() {
        return Err(refuse("has a path that is not UTF-8"));
    }
    Ok(dir)
}

/// The host's paths for the project, as it was named and as it really is.
fn aliases(named: &Path, dir: &Path) -> Vec<VirtualPath> {
    let spelled = |path: &Path| VirtualPath::parse_exact(PathBuf::from_iter(path).to_str()?).ok();
    let named = std::path::absolute(named).ok();
    let mut aliases: Vec<_> =
        [dir].into_iter().chain(named.as_deref()).filter_map(spelled).collect();
    aliases.dedup();
    // These paths have a meaning in the tree already.
    aliases.retain(|alias| *alias != HOME && alias.segments().next() != Some("workspace"));
    aliases
}

fn with_backends(
    mut config: Config,
    dir: &Path,
    aliases: &[VirtualPath],
    commands: Commands,
) -> Result<Config> {
    let mut parts = Parts::default();
    let asked = as_options(&std::mem::take(&mut config.project_options))?;
    config.git_mount = git::protect(dir, &mut parts)?;
    let own = own_dir(dir);
    parts.mounts.push(("/memories".into(), data_file(&format!("{own}/memories.db"))?));
    config.project_data = Some(data_dir()?.join(own));
    let target = encode(&dir.to_string_lossy());
    if commands == Commands::Sandbox {
        for alias in aliases {
            parts.link(alias.as_str().as_ref(), WORKSPACE);
        }
        let value_of =
            |wanted| asked.iter().find(|(name, _)| name == wanted).map(|(_, value)| value);
        let has_network = value_of("network").is_some_and(|it| it.eq_ignore_ascii_case("true"));
        if value_of("lasting").is_none() {
            parts.option("lasting", "true");
        }
        toolchains::show(dir, has_network, &mut parts);
        link_siblings(dir, &asked, &config, &mut parts);
    }
    if commands == Commands::Container {
        // The image has its own programs, and nothing else of the host is shown.
        parts.options.retain(|(name, _)| name == "env");
    }
    if commands != Commands::Nowhere {
        git::introduce_user(dir, &mut parts);
        let scheme = if commands == Commands::Container { "docker" } else { "sandbox" };
        // Of two values for one variable, the later holds.
        let options = parts.options.iter().chain(&asked);
        let options = options.map(|(name, value)| format!("{}={}", encode(name), encode(value)));
        config.backend = format!("{scheme}:{target}?{}", Vec::from_iter(options).join("&"));
        if let Some(base) = &config.base {
            config.backend = anchored(&config.backend, base);
        }
        for (name, text) in parts.home_files {
            config.first_files.push((VirtualPath::parse(HOME)?.join(&name)?, text));
        }
    } else {
        config.backend = "state:".into();
        parts.mounts.push((WORKSPACE.into(), format!("disk:{target}")));
    }
    for (prefix, url) in parts.mounts {
        if !config.mounts.iter().any(|(own, _)| own.trim_end_matches('/') == prefix) {
            config.mounts.push((prefix, url));
        }
    }
    // Ours come first, so that no wide `allow` of the user's undoes them by accident.
    config.project_rules = parts.rules.len();
    config.rules.splice(..0, parts.rules);
    config.project_dir = None;
    config.backend_is_implied = false;
    config.confine_commands = commands != Commands::Nowhere;
    Ok(config)
}

/// The project's `..` is `/` inside. So what is shown from beside it is put there too.
fn link_siblings(dir: &Path, asked: &[(String, String)], config: &Config, parts: &mut Parts) {
    let shown =
        parts.options.iter().chain(asked).filter(|(name, _)| name == "programs" || name == "ro");
    let shown: Vec<_> =
        shown.filter_map(|(_, path)| config.host_path(path.as_ref()).ok()).collect();
    for path in shown {
        let beside = dir.parent().and_then(|parent| path.strip_prefix(parent).ok()?.to_str());
        if let Some(beside) = beside.filter(|name| !name.starts_with('.') && path.is_dir()) {
            parts.link(&Path::new("/").join(beside), &path.to_string_lossy());
        }
    }
}

fn with_tools(mut config: Config, aliases: &[VirtualPath]) -> Result<Config> {
    let workspace = VirtualPath::parse(WORKSPACE)?;
    let mut tools = std::mem::take(&mut config.tool_defaults).working_dir(workspace.clone());
    for alias in aliases {
        tools = tools.alias(alias.clone(), workspace.clone());
    }
    Ok(config.tool_defaults(tools))
}

/// The project's part of our data. The name is for people, and the hash tells projects apart.
fn own_dir(dir: &Path) -> String {
    let name = dir.file_name().unwrap_or_default().to_string_lossy();
    let name: String =
        name.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(40).collect();
    let hash = blake3::hash(dir.as_os_str().as_encoded_bytes()).to_hex();
    format!("projects/{name}-{}", &hash[..16])
}

/// A list is a repeated option, and a table is one repeated with `NAME=VALUE`.
fn as_options(table: &toml::Table) -> Result<Vec<(String, String)>> {
    let mut options = Vec::new();
    for (name, value) in table {
        let text = |value: &toml::Value| match value {
            toml::Value::String(text) => {
                // A variable of the environment may well hold a template of its own.
                if name != "env" {
                    refuse_variable(text)
                        .map_err(|error| within(&format!("project: {name}"), error))?;
                }
                Ok(text.clone())
            }
            toml::Value::Integer(number) => Ok(number.to_string()),
            toml::Value::Float(number) => Ok(number.to_string()),
            toml::Value::Boolean(flag) => Ok(flag.to_string()),
            _ => Err(invalid(format!("project: {name} must hold text, numbers, or true or false"))),
        };
        let values: Result<Vec<_>> = match value {
            toml::Value::Array(values) => values.iter().map(text).collect(),
            toml::Value::Table(pairs) => {
                pairs.iter().map(|(key, value)| Ok(format!("{key}={}", text(value)?))).collect()
            }
            value => text(value).map(|value| vec![value]),
        };
        options.extend(values?.into_iter().map(|value| (name.clone(), value)));
    }
    Ok(options)
}

/// The text of a small regular file. A pipe or a device in its place would never end.
fn read_small(path: &Path) -> Option<String> {
    const MAX_BYTES: u64 = 1 << 20;
    let is_small = path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_BYTES);
    if !is_small {
        return None;
    }
    std::fs::read_to_string(path).ok()
}
