//! The layout for a coding agent, worked out from a directory and its user's environment (rules J1
//! to J7). It is made of the same backends, mounts and rules as any other.
//!
//! The agent can write the project, so nothing that is read from it is trusted to name a host path
//! without a check on that path.

mod address;
mod caches;
mod cargo;
mod certificates;
mod conda;
pub(crate) mod denied;
mod exposed;
mod git;
mod layouts;
mod maven;
mod monorepo;
mod parts;
mod registries;
mod settings;
mod toolchains;
mod untrusted;
mod user;

use std::path::{Path, PathBuf};

use agentfs_core::{Result, VirtualPath};
use agentfs_kit::unblock;
use agentfs_policy::Rule;
use agentfs_tools::ToolOptions;

use crate::{
    apply::Apply,
    config::Config,
    error::{invalid, within},
    host::{data_dir, expand_home, is_too_wide},
    location::{HomeView, HostView, Kind, Location},
    template::refuse_variable,
    url::Url,
};
pub use exposed::{Exposed, Exposure};
use parts::{Parts, WORKSPACE};
use user::User;

/// Where a container has `HOME`.
const TMP: &str = "/tmp";
/// Where a sandbox has `HOME`, if it needs the user's own path for something else.
const SPARE_HOME: &str = "/home/sandbox";

pub(crate) struct Project {
    pub(crate) backend: Location,
    /// A mount of the user's at the same prefix replaces one of these.
    pub(crate) mounts: Vec<(&'static str, Location)>,
    pub(crate) rules: Vec<Rule>,
    /// Where its own data is kept.
    pub(crate) data: PathBuf,
    /// Where a project that is a worktree has its repository.
    pub(crate) git_mount: Option<VirtualPath>,
    /// Files to put in the backend as it opens: each a path, and its text.
    pub(crate) home_files: Vec<(String, String)>,
    pub(crate) exposed: Vec<Exposed>,
    aliases: Vec<VirtualPath>,
}

/// The project that a configuration names, if it names one.
pub(crate) async fn lay_out(config: &Config) -> Result<Option<Project>> {
    let table = &config.file.project;
    let Some(named) = config.project.clone() else {
        let stray = || invalid("[project] has options for --project, which is not given");
        return table.is_empty().then_some(None).ok_or_else(stray);
    };
    if config.backend.is_some() || config.file.backend.is_some() {
        return Err(invalid(
            "a project has its own backend. Put its sandbox's options in [project]",
        ));
    }
    let to_check = named.clone();
    let dir = unblock(move || check_dir(&to_check)).await?;
    let mut options = Url::new("project", as_options(table)?, None);
    let shows_repository = options.flag("repository", true).map_err(within("project"))?;
    let with_options = |kind, scheme| {
        let url = Url::new(scheme, options.options, config.base.as_deref());
        Location::plain(kind, url).take_shared_options().map_err(within("project"))
    };
    let backend = if table.contains_key("image") {
        with_options(Kind::Container(dir.clone()), "docker")?
    } else if let Some(why) = why_no_sandbox(&dir).await {
        tracing::warn!(
            "{why}. Until then there is no execute, and only the file tools work. With Docker, you \
             can name an image instead, as in --image NAME"
        );
        Location::state()
    } else {
        with_options(Kind::Sandbox(dir.clone()), "sandbox")?
    };
    let mounts = config.file.mounts.keys().chain(config.mounts.iter().map(|(prefix, _)| prefix));
    let mounts = mounts.map(|prefix| PathBuf::from_iter(Path::new(prefix).components())).collect();
    unblock(move || Project::around(backend, &named, &dir, shows_repository, mounts).map(Some))
        .await
}

impl Project {
    /// `other_mounts` are the prefixes of the user's own. It blocks.
    fn around(
        mut backend: Location,
        named: &Path,
        dir: &Path,
        shows_repository: bool,
        other_mounts: Vec<PathBuf>,
    ) -> Result<Self> {
        let (data, aliases, user) = (data_of(dir)?, aliases(named, dir), User { project: dir });
        let mut parts = Parts { home: TMP.into(), ..Parts::default() };
        let git_mount = git::protect(dir, &mut parts)?;
        parts.mounts.push(("/memories", Location::sqlite(data.join("memories.db"))));
        match backend.kind {
            Kind::Sandbox(_) => {
                parts.view.moved.push((WORKSPACE, dir.to_owned()));
                for alias in &aliases {
                    parts.link(alias.as_str(), &dir.to_string_lossy());
                }
                backend.url.default_to("lasting", true);
                // The limit counts what is only reserved, and a sanitizer reserves terabytes.
                backend.url.default_to("max_memory_bytes", 1_u64 << 60);
                parts.home = home_path();
                parts.expose(Exposure::Home, "", &data.join("home"));
                add_users_view(backend.view, &mut parts);
                if shows_repository {
                    monorepo::show(user, &mut parts);
                }
                add_environment(user, backend.url.clone().flag("network", false)?, &mut parts);
                parts.view.home = Some(HomeView {
                    path: parts.home.clone(),
                    store: data.clone(),
                    files: std::mem::take(&mut parts.home_files),
                    caches: std::mem::take(&mut parts.caches),
                    mounts: other_mounts,
                });
            }
            // The image has its own programs, and nothing else of the host is shown.
            Kind::Container(_) => git::introduce_user(user, &mut parts),
            _ => parts.mounts.push((WORKSPACE, Location::disk(dir))),
        }
        let Parts { view, mounts, rules, home_files, exposed, .. } = parts;
        let files = home_files.into_iter().filter(|(_, text)| !text.is_empty());
        let home_files = files.map(|(name, text)| (format!("{TMP}/{name}"), text)).collect();
        let backend = Location { view, ..backend };
        Ok(Self { backend, mounts, rules, data, git_mount, home_files, exposed, aliases })
    }

    pub(crate) fn has_commands(&self) -> bool {
        self.backend.kind != Kind::State
    }

    pub(crate) fn tool_options(&self, options: ToolOptions) -> Result<ToolOptions> {
        let workspace = VirtualPath::parse(WORKSPACE)?;
        let options =
            options.apply(&self.aliases, |it, at| it.alias(at.clone(), workspace.clone()));
        Ok(options.working_dir(workspace))
    }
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
    let dir = expand_home(named)?.canonicalize();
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
    aliases.retain(|alias| *alias != TMP && alias.segments().next() != Some("workspace"));
    aliases
}

/// The user's own path, unless that is no home, as a service account's may not be.
fn home_path() -> PathBuf {
    let is_usable = |path: &VirtualPath| match Vec::from_iter(path.segments())[..] {
        ["usr", _, _, ..] | ["dev", "shm", _, ..] => Path::new(path.as_str()).is_dir(),
        [] | ["tmp"] => false,
        [top, ..] => {
            let taken =
                ["bin", "dev", "etc", "git", "memories", "proc", "sbin", "usr", "workspace"];
            !taken.contains(&top) && !top.starts_with("lib")
        }
    };
    let home = user::absolute("~").and_then(|home| VirtualPath::parse_exact(home.to_str()?).ok());
    home.filter(is_usable).as_ref().map_or(SPARE_HOME, VirtualPath::as_str).into()
}

/// Adds all that makes commands behave as the user's own do.
fn add_environment(user: User, has_network: bool, parts: &mut Parts) {
    toolchains::show(user, has_network, parts);
    cargo::show(user, parts);
    registries::pass_on(user, parts);
    // After the registries, since it overrides some of them when there is no network.
    caches::show(user, has_network, parts);
    conda::show(user, parts);
    certificates::pass_on(user, parts);
    git::introduce_user(user, parts);
}

/// Adds what `[project]` asks to have shown.
fn add_users_view(asked: HostView, parts: &mut Parts) {
    for dir in asked.programs.iter().chain(asked.read_only.iter().map(|(dir, _)| dir)) {
        parts.expose(Exposure::ReadOnly, "[project]", dir);
    }
    parts.view.programs.extend(asked.programs);
    parts.view.hidden.extend(asked.hidden);
    parts.view.read_only = asked.read_only;
    parts.view.links.extend(asked.links);
}

/// A project's part of our data. The name is for people, and the hash tells projects apart.
pub(crate) fn data_of(dir: &Path) -> Result<PathBuf> {
    let name = dir.file_name().unwrap_or_default().to_string_lossy();
    let name: String =
        name.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(40).collect();
    let hash = blake3::hash(dir.as_os_str().as_encoded_bytes()).to_hex();
    Ok(data_dir()?.join(format!("projects/{name}-{}", &hash[..16])))
}

/// A list is a repeated option, and a table is one repeated with `NAME=VALUE`.
fn as_options(table: &toml::Table) -> Result<Vec<(String, String)>> {
    let mut options = Vec::new();
    for (name, value) in table {
        let text = |value: &toml::Value| match value {
            toml::Value::String(text) => {
                // A variable of the environment may well hold a template of its own.
                if name != "env" {
                    refuse_variable(text).map_err(within(format_args!("project: {name}")))?;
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
