//! A configuration with every URL parsed, every name looked up, and its project laid out. All that
//! opens a configuration reads this, and nothing that the user wrote.

use std::path::{Path, PathBuf};

use agentfs_composite::Composite;
use agentfs_core::{Result, VirtualPath};
use agentfs_kit::unblock;
use agentfs_policy::{Limits, Rule};
use agentfs_state::State;
use agentfs_tools::ToolOptions;
use serde::Deserialize;

use crate::{
    config::Config,
    error::within,
    file::{AuditTable, DocumentsTable, HistoryTable},
    host::data_dir,
    location::{Kind, Location},
    plugins::{Layer, Plugins, SharedHook, named},
    project::{self, Project},
    template::{Template, Vars, refuse_variable},
};

#[derive(Default)]
pub(crate) struct Resolved {
    /// The default backend at `/`, and then the others.
    pub(crate) mounts: Vec<Mount>,
    pub(crate) project: Option<Project>,
    /// The data of the project whose history this layout has. The default layout has that of the
    /// directory at its `/workspace`.
    pub(crate) history_home: Option<PathBuf>,
    pub(crate) read_only: bool,
    pub(crate) keep_execute: bool,
    pub(crate) confine_commands: bool,
    /// The user's own. See [`all_rules`](Self::all_rules).
    pub(crate) rules: Vec<Rule>,
    /// With each is whether it is exact, if the file says.
    pub(crate) quotas: Vec<(Limits, Option<bool>)>,
    pub(crate) hooks: Vec<SharedHook>,
    pub(crate) layers: Vec<Layer>,
    pub(crate) audit: Option<Audit>,
    pub(crate) history: Option<HistoryTable>,
    pub(crate) documents: Option<DocumentsTable>,
    pub(crate) stores: NamedStores,
    pub(crate) tools: ToolOptions,
    pub(crate) own_files: Vec<PathBuf>,
    /// The mounts that all identities may change.
    pub(crate) shared_on_purpose: Vec<VirtualPath>,
}

pub(crate) struct Mount {
    pub(crate) prefix: VirtualPath,
    pub(crate) location: Location,
}

/// The stores that the file names for what a layout keeps beside its files.
#[derive(Default)]
pub(crate) struct NamedStores {
    pub(crate) threads: Option<Location>,
    pub(crate) history: Option<Location>,
    pub(crate) drafts: Option<Location>,
    pub(crate) documents: Option<Location>,
}

pub(crate) struct Audit {
    pub(crate) file: Option<PathBuf>,
    pub(crate) who: Option<Template>,
    pub(crate) command_text: bool,
}

#[derive(Deserialize)]
struct Sharing {
    #[serde(default)]
    shared: Vec<VirtualPath>,
}

impl Resolved {
    pub(crate) async fn of(config: Config, plugins: Plugins) -> Result<Self> {
        let project = Box::pin(project::lay_out(&config)).await?;
        unblock(move || Self::new(config, project, &plugins)).await
    }

    /// One backend, and no policy.
    pub(crate) fn of_backend(location: Location) -> Self {
        Self { mounts: vec![Mount { prefix: VirtualPath::root(), location }], ..Self::default() }
    }

    /// It blocks.
    fn new(config: Config, project: Option<Project>, plugins: &Plugins) -> Result<Self> {
        let file = &config.file;
        let store = |entry: &str, url: Option<&String>| {
            let parsed = url.map(|url| Location::parse(url, config.base.as_deref()));
            parsed.transpose().map_err(within(entry))
        };
        let cache = file.documents.as_ref().and_then(|it| it.cache.as_ref());
        let stores = NamedStores {
            threads: store("threads", file.threads.store.as_ref())?,
            history: store("history", file.history.as_ref().and_then(|it| it.store.as_ref()))?,
            drafts: store("drafts", file.drafts.store.as_ref())?,
            documents: store("documents", cache)?,
        };
        let mut mounts = mounts(&config, project.as_ref())?;
        if let Some(Mount { location: Location { kind: Kind::Sandbox(dir), view, .. }, .. }) =
            mounts.first_mut().filter(|_| project.is_some())
        {
            view.env.extend(project::denied::git_variable(dir, &config.rules));
        }
        let tools = config.tool_defaults.clone();
        let tools = project.iter().try_fold(tools, |tools, it| it.tool_options(tools))?;
        let audit = file.audit.as_ref().map(|table| Audit::of(table, &config)).transpose();
        Ok(Self {
            history_home: match &project {
                Some(project) => Some(project.data.clone()),
                None => workspace_data(&mounts).filter(|_| config.is_default_layout),
            },
            read_only: file.read_only.0,
            keep_execute: file.keep_execute.0,
            confine_commands: project
                .as_ref()
                .map_or(file.confine_commands.0, Project::has_commands),
            hooks: named("hook", &plugins.hooks, &file.hooks)?,
            layers: named("layer", &plugins.layers, &file.layers)?,
            audit: audit.map_err(within("audit"))?,
            history: file.history.clone(),
            documents: file.documents.clone(),
            tools: file.tools.clone().over(tools).map_err(within("tools"))?,
            shared_on_purpose: file.server::<Sharing>()?.shared,
            rules: config.rules,
            quotas: config.quotas,
            own_files: config.own_files,
            mounts,
            project,
            stores,
        })
    }

    pub(crate) fn backend(&self) -> &Location {
        &self.mounts[0].location
    }

    pub(crate) fn locations(&self) -> impl Iterator<Item = &Location> {
        self.mounts.iter().map(|mount| &mount.location)
    }

    /// A project's rules come first, so that no wide `allow` of the user's undoes them by accident.
    pub(crate) fn all_rules(&self) -> Vec<Rule> {
        self.project.iter().flat_map(|it| &it.rules).chain(&self.rules).cloned().collect()
    }

    /// Where a project's own data is kept.
    pub(crate) fn project_data(&self) -> Option<&Path> {
        self.project.as_ref().map(|project| project.data.as_path())
    }

    pub(crate) fn keeps_history(&self) -> bool {
        match &self.history {
            Some(table) => table.enabled.is_none_or(|it| it.0),
            None => self.history_home.is_some(),
        }
    }

    /// The size of the largest file that any mount takes.
    pub(crate) fn max_file_bytes(&self) -> u64 {
        self.locations().map(|it| it.settings.max_file_bytes).max().unwrap_or_default()
    }

    pub(crate) fn drafts_store(&self) -> Option<&Location> {
        // Only a disk can hold a project's modes and links.
        let beside_history = self.stores.history.as_ref().filter(|_| self.project.is_none());
        self.stores.drafts.as_ref().or(beside_history)
    }

    /// With none, the cache is in memory, and leaves no copy of anyone's text on this host.
    pub(crate) fn documents_cache(&self) -> Option<Location> {
        let in_project = || Some(Location::sqlite(self.project_data()?.join("documents/text.db")));
        self.stores.documents.clone().or_else(in_project)
    }

    /// The store that is named for what a thread keeps of `location`.
    pub(crate) fn thread_store<'a>(&'a self, location: &'a Location) -> Option<&'a Location> {
        location.checkpoints.as_deref().or(self.stores.threads.as_ref())
    }

    /// Each store in which a thread keeps something. `None` is the default one.
    pub(crate) fn thread_stores(&self) -> Vec<Option<&Location>> {
        let mut stores = Vec::new();
        for kept in self.locations().filter(|it| it.kind == Kind::State || it.kind.makes_sandbox())
        {
            if !stores.contains(&self.thread_store(kept)) {
                stores.push(self.thread_store(kept));
            }
        }
        stores
    }

    /// The lasting mounts that an identity with some other value of one of `vars` would have too.
    pub(crate) fn shared_mounts(&self, vars: &Vars) -> Vec<VirtualPath> {
        let is_own = |location: &Location| {
            location.kind.is_each_identitys_own()
                || vars.keys().all(|name| location.variables().any(|it| it == name))
        };
        self.mounts.iter().filter(|it| !is_own(&it.location)).map(|it| it.prefix.clone()).collect()
    }
}

impl Mount {
    /// How an error names it.
    pub(crate) fn name(&self) -> String {
        mount_name(&self.prefix)
    }
}

fn mount_name(prefix: &VirtualPath) -> String {
    if prefix.is_root() { "backend".to_owned() } else { format!("mount {}", prefix.dir_prefix()) }
}

impl Audit {
    fn of(table: &AuditTable, config: &Config) -> Result<Self> {
        table.file.iter().try_for_each(|file| refuse_variable(&file.to_string_lossy()))?;
        Ok(Self {
            file: table.file.as_deref().map(|file| config.host_path(file)).transpose()?,
            who: table.who.as_deref().map(Template::parse).transpose()?,
            command_text: table.command_text.0,
        })
    }
}

fn mounts(config: &Config, project: Option<&Project>) -> Result<Vec<Mount>> {
    let base = config.base.as_deref();
    let in_file = config.file.mounts.iter().map(|(prefix, url)| (prefix, url, base));
    let written = in_file.chain(config.mounts.iter().map(|(prefix, url)| (prefix, url, None)));
    // A composite knows what makes a good prefix, and none must be opened before that is known.
    let mut trial = Composite::builder(State::new());
    for (prefix, ..) in written.clone() {
        refuse_variable(prefix).map_err(within(format_args!("mount {prefix}")))?;
        trial = trial.mount(prefix, State::new());
    }
    trial.build()?;

    let backend = match (project, &config.backend, &config.file.backend) {
        (Some(project), ..) => Ok(project.backend.clone()),
        (None, Some(url), _) => Location::parse(url, None),
        (None, None, Some(url)) => Location::parse(url, base),
        (None, None, None) => Ok(Location::state()),
    };
    let location = backend.map_err(within("backend"))?;
    let mut mounts = vec![Mount { prefix: VirtualPath::root(), location }];
    let mut implied = project.map(|project| project.mounts.clone()).unwrap_or_default();
    if config.is_default_layout {
        implied.extend((!config.omits_workspace).then(|| ("/workspace", Location::disk("."))));
        implied.push(("/memories", Location::sqlite(data_dir()?.join("memories.db"))));
    }
    for (prefix, location) in implied {
        if !written.clone().any(|(own, ..)| own.trim_end_matches('/') == prefix) {
            mounts.push(Mount { prefix: prefix.parse()?, location });
        }
    }
    for (prefix, url, base) in written {
        let prefix = VirtualPath::parse(prefix)?;
        let location = Location::parse(url, base).map_err(within(mount_name(&prefix)))?;
        mounts.push(Mount { prefix, location });
    }
    for Mount { location, .. } in &mut mounts {
        location.allowances = location.allowances.or(config.allowances);
    }
    Ok(mounts)
}

/// The data of the project that is at `/workspace`. It blocks.
fn workspace_data(mounts: &[Mount]) -> Option<PathBuf> {
    let location = &mounts.iter().find(|it| it.prefix == "/workspace")?.location;
    let Kind::Disk(dir) = &location.kind else { return None };
    project::data_of(&dir.canonicalize().ok()?).ok().filter(|_| location.namespace.is_empty())
}

// URLs may hold passwords.
agentfs_kit::debug_only!(Resolved { rules });
