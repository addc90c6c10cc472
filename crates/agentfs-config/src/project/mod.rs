//! The layout for a coding agent, worked out from a directory and its user's environment (rules J1
//! to J5). It is made of the same backends, mounts and rules as any other.
//!
//! The agent can write the project, so nothing that is read from it is trusted to name a host path
//! without a check on that path.

mod cargo;
mod git;
mod parts;
mod toolchains;
mod untrusted;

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
    location::{HostView, Kind, Location},
    template::refuse_variable,
    url::Url,
};
use parts::{HOME, Parts, WORKSPACE};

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
    let options = as_options(table)?;
    let with_options = |kind, scheme| {
        let url = Url::new(scheme, options, config.base.as_deref());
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
    unblock(move || Project::around(backend, &named, &dir).map(Some)).await
}

impl Project {
    /// It blocks.
    fn around(mut backend: Location, named: &Path, dir: &Path) -> Result<Self> {
        let (data, aliases) = (data_of(dir)?, aliases(named, dir));
        let mut parts = Parts::default();
        let git_mount = git::protect(dir, &mut parts)?;
        parts.mounts.push(("/memories", Location::sqlite(data.join("memories.db"))));
        match backend.kind {
            Kind::Sandbox(_) => {
                parts.view.moved.push((WORKSPACE, dir.to_owned()));
                for alias in &aliases {
                    parts.link(alias.as_str(), &dir.to_string_lossy());
                }
                backend.url.default_to("lasting", true);
                toolchains::show(dir, backend.url.clone().flag("network", false)?, &mut parts);
                git::introduce_user(dir, &mut parts);
                add_users_view(backend.view, &mut parts);
            }
            // The image has its own programs, and nothing else of the host is shown.
            Kind::Container(_) => git::introduce_user(dir, &mut parts),
            _ => parts.mounts.push((WORKSPACE, Location::disk(dir))),
        }
        let Parts { view, mounts, rules, home_files } = parts;
        let backend = Location { view, ..backend };
        Ok(Self { backend, mounts, rules, data, git_mount, home_files, aliases })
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
    aliases.retain(|alias| *alias != HOME && alias.segments().next() != Some("workspace"));
    aliases
}

/// Adds what `[project]` asks to have shown.
fn add_users_view(asked: HostView, parts: &mut Parts) {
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
