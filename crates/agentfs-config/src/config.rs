//! A configuration as its user gives it: a file, and what flags or a program add to that.

use std::path::{Path, PathBuf};

use agentfs_core::Result;
use agentfs_policy::{Limits, Rule};
use agentfs_safeguards::Allowances;
use agentfs_tools::ToolOptions;
use serde::de::DeserializeOwned;

use crate::{
    error::within,
    file::{self, File},
    host::host_path,
};

/// A layout of backends, with its policies. Its URLs are checked as an
/// [`Opener`](crate::Opener) opens it.
#[derive(Clone, Default)]
pub struct Config {
    pub(crate) file: File,
    pub(crate) rules: Vec<Rule>,
    pub(crate) quotas: Vec<(Limits, Option<bool>)>,
    /// The directory of the file, where its relative paths start.
    pub(crate) base: Option<PathBuf>,
    /// A backend that takes the place of the file's.
    pub(crate) backend: Option<String>,
    /// Mounts besides the file's.
    pub(crate) mounts: Vec<(String, String)>,
    pub(crate) is_default_layout: bool,
    /// The default layout is not to show the current directory.
    pub(crate) omits_workspace: bool,
    pub(crate) project: Option<PathBuf>,
    pub(crate) allowances: Allowances,
    pub(crate) tool_defaults: ToolOptions,
    /// The file, and others that decide what an agent may do.
    pub(crate) own_files: Vec<PathBuf>,
}

impl Config {
    /// One backend, and no policy.
    pub fn new(url: impl Into<String>) -> Self {
        Self::default().backend(url)
    }

    /// Memory, with the current directory at `/workspace/` and a database in the user's data
    /// directory at `/memories/`. It has the history that a [project](Self::project) there would.
    pub fn default_layout() -> Self {
        Self { is_default_layout: true, ..Self::default() }
    }

    /// Reads a TOML file, in UTF-8 or, with a BOM, UTF-16. Its relative paths start in the directory
    /// that it is in. It blocks.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let config = Self::from_toml(&file::read(path)?)?.own_file(path);
        // A pipe, such as a shell's `<(…)`, is in no directory.
        let is_in_dir = path.is_file() && !path.starts_with("/dev/fd") && path != "/dev/stdin";
        let real = path.canonicalize().ok().filter(|_| is_in_dir);
        Ok(Self { base: real.as_deref().and_then(Path::parent).map(Path::to_owned), ..config })
    }

    /// Parses TOML, and checks every rule and quota. `${NAME}` in a value comes from the environment.
    ///
    /// A text that names no backend and no mounts adds to the [default layout](Self::default_layout).
    pub fn from_toml(text: &str) -> Result<Self> {
        let file = File::parse(text)?;
        let _ = file.tools.clone().over(ToolOptions::new()).map_err(within("tools"))?;
        let (show_secrets, allow_autorun) = (file.show_secrets.0, file.allow_autorun.0);
        Ok(Self {
            rules: numbered("permissions", file.permissions.iter().map(|it| it.rule()))?,
            quotas: numbered("quotas", file.quotas.iter().map(|it| it.limits()))?,
            is_default_layout: !file.has_layout(),
            allowances: Allowances { show_secrets, allow_autorun },
            file,
            ..Self::default()
        })
    }

    /// Makes this the layout for a coding agent: `dir` as `/workspace/`, memories and a history, and
    /// confined commands in a lasting sandbox. The mounts and policies that it has are added to
    /// that. It must name no backend, so start from [`Config::default`] or from a file.
    #[must_use]
    pub fn project(self, dir: impl Into<PathBuf>) -> Self {
        Self { project: Some(dir.into()), is_default_layout: false, ..self }
    }

    /// Whether a [project](Self::project)'s commands have the host's network. The default is no.
    #[must_use]
    pub fn project_network(mut self, network: bool) -> Self {
        self.file.project.insert("network".into(), network.into());
        self
    }

    /// Runs a [project](Self::project)'s commands in a container of this image, and not under
    /// bubblewrap.
    #[must_use]
    pub fn project_image(mut self, image: impl Into<String>) -> Self {
        self.file.project.insert("image".into(), image.into().into());
        self
    }

    /// Lifts safeguards in every host directory, besides any that are lifted already.
    #[must_use]
    pub fn allow(self, allowances: Allowances) -> Self {
        Self { allowances: self.allowances.or(allowances), ..self }
    }

    /// Replaces the default backend, and with it the default layout.
    #[must_use]
    pub fn backend(self, url: impl Into<String>) -> Self {
        Self { backend: Some(url.into()), is_default_layout: false, ..self }
    }

    /// Adds a mount. It takes the place of one of the default layout's at the same prefix.
    #[must_use]
    pub fn mount(mut self, prefix: impl Into<String>, url: impl Into<String>) -> Self {
        self.mounts.push((prefix.into(), url.into()));
        self
    }

    /// Removes the default layout's mount of the current directory, and says whether it was there.
    pub fn remove_default_workspace(&mut self) -> bool {
        let is_replaced = self.mounts.iter().any(|it| it.0.trim_end_matches('/') == "/workspace");
        let was_omitted = std::mem::replace(&mut self.omits_workspace, true);
        self.is_default_layout && !is_replaced && !was_omitted
    }

    /// Sets what the tools' options are where the configuration does not set them.
    #[must_use]
    pub fn tool_defaults(self, tool_defaults: ToolOptions) -> Self {
        Self { tool_defaults, ..self }
    }

    /// Keeps a file on this host out of the agent's reach, as the config file itself is.
    pub fn own_file(mut self, file: &Path) -> Self {
        self.own_files.push(file.to_owned());
        self
    }

    /// The host path that a value in the configuration names.
    pub fn host_path(&self, written: &Path) -> Result<PathBuf> {
        host_path(written, self.base.as_deref())
    }

    /// Reads the `[server]` table.
    pub fn server<T: DeserializeOwned>(&self) -> Result<T> {
        self.file.server()
    }
}

fn numbered<T>(table: &str, entries: impl Iterator<Item = Result<T>>) -> Result<Vec<T>> {
    entries.zip(1..).map(|(it, n)| it.map_err(within(format!("{table} entry {n}")))).collect()
}

// URLs may hold passwords.
agentfs_kit::debug_only!(Config { project, rules });
