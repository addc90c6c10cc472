use std::{
    fmt,
    path::{Path, PathBuf},
};

use agentfs_core::{Result, VirtualPath};
use agentfs_policy::{Limits, Rule};
use agentfs_safeguards::Allowances;
use agentfs_tools::ToolOptions;

use crate::{
    documents::DocumentsEntry,
    file::{AuditEntry, ToolsEntry},
    history::{DraftsEntry, HistoryEntry},
    invalid,
    threads::ThreadsEntry,
    url::{encode, host_path},
    within,
};

const WORKSPACE: &str = "/workspace/";

/// A layout of backends, with its policies. Nothing is opened until an [`Opener`](crate::Opener)
/// does.
#[derive(Clone, Default)]
pub struct Config {
    pub(crate) backend: String,
    pub(crate) mounts: Vec<(String, String)>,
    pub(crate) read_only: bool,
    pub(crate) keep_execute: bool,
    pub(crate) confine_commands: bool,
    pub(crate) allowances: Allowances,
    /// The directory of the file that it was read from.
    pub(crate) base: Option<PathBuf>,
    /// The directory that [`Config::project`] named.
    pub(crate) project_dir: Option<PathBuf>,
    /// The `[project]` table: options for that layout's sandbox.
    pub(crate) project_options: toml::Table,
    /// Where that project's own data is kept, once it has been laid out.
    pub(crate) project_data: Option<PathBuf>,
    /// The same for the directory at the default layout's `/workspace`, whose history it shares.
    pub(crate) workspace_data: Option<PathBuf>,
    /// Where a project that is a worktree has its repository.
    pub(crate) git_mount: Option<VirtualPath>,
    /// How many of the rules, from the first, are the project's own.
    pub(crate) project_rules: usize,
    /// Files to put in the default backend as it opens.
    pub(crate) first_files: Vec<(VirtualPath, String)>,
    pub(crate) rules: Vec<Rule>,
    /// With each is whether it is exact, if the file says.
    pub(crate) quotas: Vec<(Limits, Option<bool>)>,
    pub(crate) threads: ThreadsEntry,
    /// The `[server]` table, which is the server's to read.
    pub(crate) server: toml::Table,
    pub(crate) audit: Option<AuditEntry>,
    pub(crate) history: Option<HistoryEntry>,
    pub(crate) drafts: DraftsEntry,
    pub(crate) documents: Option<DocumentsEntry>,
    pub(crate) tools: ToolsEntry,
    /// What the tools' options are where the file does not set them.
    pub(crate) tool_defaults: ToolOptions,
    /// The file that it was read from, and others that decide what an agent may do.
    pub(crate) own_files: Vec<PathBuf>,
    /// The file names no backend, and none has been given since.
    pub(crate) backend_is_implied: bool,
    pub(crate) is_default_layout: bool,
    /// How many of the mounts, from the first, are the default layout's. A mount at the same prefix
    /// replaces such a one.
    pub(crate) defaults: usize,
}

/// Our part of the user's data directory.
pub(crate) fn data_dir() -> Result<PathBuf> {
    let dir = dirs::data_dir()
        .ok_or_else(|| invalid("there is no data directory. Set HOME or XDG_DATA_HOME"))?;
    Ok(dir.join("agentfs"))
}

/// The URL of a database there.
pub(crate) fn data_file(name: &str) -> Result<String> {
    let path = data_dir()?.join(name);
    let path = path.to_str().ok_or_else(|| invalid("the data directory's path is not UTF-8"))?;
    Ok(format!("sqlite:{}", encode(path)))
}

impl Config {
    /// One backend, and no policy.
    pub fn new(url: impl Into<String>) -> Self {
        Self { backend: url.into(), ..Self::default() }
    }

    /// Memory, with the current directory at `/workspace/` and a database in the user's data
    /// directory at `/memories/`. It has the history that a [project](Self::project) there would.
    pub fn default_layout() -> Result<Self> {
        let mounts = vec![
            (WORKSPACE.into(), "disk:.".into()),
            ("/memories/".into(), data_file("memories.db")?),
        ];
        Ok(Self { is_default_layout: true, defaults: mounts.len(), mounts, ..Self::new("state:") })
    }

    /// Makes this the layout for a coding agent: `dir` as `/workspace/`, memories and a history, and
    /// confined commands in a lasting sandbox. The mounts and policies that it has are added to
    /// that. It must name no backend, so start from [`Config::default`] or from a file.
    #[must_use]
    pub fn project(self, dir: impl Into<PathBuf>) -> Self {
        Self { project_dir: Some(dir.into()), ..self.without_implied_layout() }
    }

    /// Lifts safeguards in every host directory, besides any that are lifted already.
    #[must_use]
    pub fn allow(self, allowances: Allowances) -> Self {
        Self { allowances: self.allowances.or(allowances), ..self }
    }

    /// A file that names no layout has the default one only for want of another.
    fn without_implied_layout(mut self) -> Self {
        if self.backend_is_implied {
            self.mounts.drain(..std::mem::take(&mut self.defaults));
            self.is_default_layout = false;
        }
        self
    }

    /// Whether a [project](Self::project)'s commands have the host's network. The default is no.
    #[must_use]
    pub fn project_network(mut self, network: bool) -> Self {
        self.project_options.insert("network".into(), network.into());
        self
    }

    /// Runs a [project](Self::project)'s commands in a container of this image, and not under
    /// bubblewrap.
    #[must_use]
    pub fn project_image(mut self, image: impl Into<String>) -> Self {
        self.project_options.insert("image".into(), image.into().into());
        self
    }

    /// Replaces the default backend.
    #[must_use]
    pub fn backend(self, url: impl Into<String>) -> Self {
        Self { backend: url.into(), backend_is_implied: false, ..self.without_implied_layout() }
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

    /// The project's part of our data, if its history is this layout's.
    pub(crate) fn history_home(&self) -> Option<&Path> {
        self.project_data.as_deref().or(self.workspace_data.as_deref())
    }

    /// Whether it has `execute` with neither `confine_commands` nor `keep_execute`.
    #[cfg(feature = "docker")]
    pub(crate) fn keeps_commands_unasked(&self) -> bool {
        self.rules.is_empty() && self.quotas.is_empty() && !self.read_only && !self.keep_execute
    }

    pub(crate) fn tool_options(&self) -> Result<ToolOptions> {
        self.tools.clone().apply(self.tool_defaults.clone()).map_err(|error| within("tools", error))
    }

    /// Removes the default layout's mount of the current directory, and says whether it was there.
    pub fn remove_default_workspace(&mut self) -> bool {
        self.remove_default(WORKSPACE)
    }

    fn remove_default(&mut self, prefix: &str) -> bool {
        let is_same = |(own, _): &mut (String, String)| {
            own.trim_end_matches('/') == prefix.trim_end_matches('/')
        };
        let removed = self.mounts.extract_if(..self.defaults, is_same).count();
        self.defaults -= removed;
        removed > 0
    }

    /// Adds a mount. It takes the place of one of the default layout's at the same prefix.
    #[must_use]
    pub fn mount(mut self, prefix: impl Into<String>, url: impl Into<String>) -> Self {
        let prefix = prefix.into();
        self.remove_default(&prefix);
        self.mounts.push((prefix, url.into()));
        self
    }
}

// URLs may hold passwords.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefixes: Vec<_> = self.mounts.iter().map(|(prefix, _)| prefix).collect();
        f.debug_struct("Config")
            .field("mounts", &prefixes)
            .field("rules", &self.rules)
            .finish_non_exhaustive()
    }
}
