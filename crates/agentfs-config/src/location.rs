//! What a URL means: the kind of backend, its namespace, and the options that several kinds share.

use std::path::{Path, PathBuf};

use agentfs_core::{Result, VirtualPath};
use agentfs_kit::{Namespace, Settings};
use agentfs_safeguards::Allowances;

use crate::{
    error::{invalid, within},
    host::{expand_home, is_too_wide},
    template::{Template, Vars},
    url::Url,
};

/// The options that decide which store a URL leads to.
const LOCATING: [&str; 9] =
    ["endpoint", "via", "checkpoints", "host", "port", "dbname", "schema", "user", "options"];

#[derive(Debug, Clone)]
pub(crate) struct Location {
    pub(crate) kind: Kind,
    /// It has only the options that are left for its scheme to take.
    pub(crate) url: Url,
    /// What it leads to, without the password and the options that only say how to go there. It is
    /// part of the names of stored data.
    pub(crate) place: String,
    pub(crate) namespace: Vec<Template>,
    pub(crate) read_only: bool,
    pub(crate) settings: Settings,
    pub(crate) allowances: Allowances,
    pub(crate) view: HostView,
    /// The store in which a thread keeps a `state:`, if one is named.
    pub(crate) checkpoints: Option<Box<Self>>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Kind {
    State,
    Disk(PathBuf),
    Sqlite(PathBuf),
    Postgres,
    Redis,
    Bucket,
    Hub,
    Shell(PathBuf),
    /// Bubblewrap, with this directory as its `/workspace`.
    Sandbox(PathBuf),
    /// A new container, with this directory as its `/workspace`.
    Container(PathBuf),
    /// A sandbox that is made elsewhere.
    NewMachine,
    /// A machine that exists already.
    Machine,
    /// Any scheme that is not ours.
    Plugin,
}

/// What a sandbox's commands have of the host, besides their `/workspace`.
#[derive(Debug, Clone, Default)]
pub(crate) struct HostView {
    /// Each directory, and where it is shown.
    pub(crate) read_only: Vec<(PathBuf, VirtualPath)>,
    pub(crate) programs: Vec<PathBuf>,
    pub(crate) hidden: Vec<PathBuf>,
    /// Each path, and its target.
    pub(crate) links: Vec<(PathBuf, String)>,
    /// Each mount that commands find at another path, and that path.
    pub(crate) moved: Vec<(&'static str, PathBuf)>,
    pub(crate) home: Option<HomeView>,
    /// The variables that agentfs sets. The URL's own come after them, and so override them.
    pub(crate) env: Vec<(String, String)>,
}

/// A home that lasts. See `agentfs_exec::Home`.
#[derive(Debug, Clone)]
#[cfg_attr(not(feature = "exec"), expect(dead_code, reason = "no sandbox can be made"))]
pub(crate) struct HomeView {
    pub(crate) path: PathBuf,
    pub(crate) store: PathBuf,
    pub(crate) files: Vec<(String, String)>,
    pub(crate) caches: Vec<CacheView>,
    pub(crate) mounts: Vec<PathBuf>,
}

/// See `agentfs_exec::Cache`.
#[derive(Debug, Clone)]
#[cfg_attr(not(feature = "exec"), expect(dead_code, reason = "no sandbox can be made"))]
pub(crate) struct CacheView {
    pub(crate) host_dir: PathBuf,
    pub(crate) path: PathBuf,
    pub(crate) works_read_only: bool,
}

impl Kind {
    fn of(url: &mut Url) -> Result<Self> {
        Ok(match &url.scheme.clone()[..] {
            "state" if url.has_target() => return Err(invalid("state: takes no path")),
            "state" => Self::State,
            "disk" if url.has("virtual_mode") && url.has("namespace") => {
                return Err(invalid("namespace cannot go with virtual_mode"));
            }
            "disk" if url.flag("virtual_mode", true)? => Self::Disk(url.path()?),
            "disk" => Self::Disk("/".into()),
            "sqlite" if url.target.ends_with(":memory:") => {
                return Err(invalid("sqlite: needs a file. For memory, use state:"));
            }
            "sqlite" => Self::Sqlite(url.path()?),
            "postgres" | "postgresql" => Self::Postgres,
            "redis" | "rediss" | "redis+cluster" | "rediss+cluster" => Self::Redis,
            "s3" | "gs" | "az" => Self::Bucket,
            "hub" => Self::Hub,
            "shell" => Self::Shell(url.path()?),
            "sandbox" => Self::Sandbox(url.path()?),
            "remote" | "transport" => Self::Machine,
            "docker" | "e2b" | "daytona" | "agentcore" | "langsmith" if url.has_name() => {
                Self::Machine
            }
            "docker" if url.has_target() => Self::Container(url.path()?),
            "docker" | "e2b" | "daytona" | "agentcore" | "langsmith" => Self::NewMachine,
            _ => Self::Plugin,
        })
    }

    /// Whether it holds files, in any number of namespaces, and nothing else.
    pub(crate) fn is_store(&self) -> bool {
        use Kind::{Bucket, Disk, Plugin, Postgres, Redis, Sqlite};
        matches!(self, Disk(_) | Sqlite(_) | Postgres | Redis | Bucket | Plugin)
    }

    /// The host directory that its commands have as `/workspace`.
    pub(crate) fn workspace(&self) -> Option<&Path> {
        let (Self::Sandbox(dir) | Self::Container(dir)) = self else { return None };
        Some(dir)
    }

    /// The host directory that it shows.
    pub(crate) fn host_dir(&self) -> Option<&Path> {
        let (Self::Disk(dir) | Self::Shell(dir)) = self else { return self.workspace() };
        Some(dir)
    }

    /// Whether it has a sandbox made elsewhere, which a thread can keep.
    pub(crate) fn makes_sandbox(&self) -> bool {
        matches!(self, Self::NewMachine | Self::Container(_))
    }

    /// Whether each identity gets one to itself, with no namespace.
    pub(crate) fn is_each_identitys_own(&self) -> bool {
        matches!(self, Self::State | Self::NewMachine)
    }
}

impl Location {
    /// `base` is the directory of the config file that `text` is from. With one, it blocks.
    pub(crate) fn parse(text: &str, base: Option<&Path>) -> Result<Self> {
        Self::of(Url::parse(text, base)?)
    }

    pub(crate) fn of(mut url: Url) -> Result<Self> {
        let kind = Kind::of(&mut url)?;
        if let (Some(base), Ok(written)) = (&url.base, url.path_as_written())
            && (kind.host_dir().is_some() || matches!(kind, Kind::Sqlite(_)))
        {
            check_start(&written, base)?;
        }
        Self::plain(kind, url).take_shared_options()
    }

    pub(crate) fn state() -> Self {
        Self::plain(Kind::State, Url::new("state", Vec::new(), None))
    }

    pub(crate) fn disk(dir: impl Into<PathBuf>) -> Self {
        Self::plain(Kind::Disk(dir.into()), Url::new("disk", Vec::new(), None))
    }

    pub(crate) fn sqlite(file: PathBuf) -> Self {
        Self::plain(Kind::Sqlite(file), Url::new("sqlite", Vec::new(), None))
    }

    /// One with every option still in `url`.
    pub(crate) fn plain(kind: Kind, url: Url) -> Self {
        Self {
            kind,
            place: place_of(&url),
            url,
            namespace: Vec::new(),
            read_only: false,
            settings: Settings::new(),
            allowances: Allowances::default(),
            view: HostView::default(),
            checkpoints: None,
        }
    }

    pub(crate) fn take_shared_options(mut self) -> Result<Self> {
        let (kind, url, settings) = (&self.kind, &mut self.url, &mut self.settings);
        self.read_only = url.flag("read_only", false)?;
        settings.max_file_bytes = url.number("max_file_bytes")?.unwrap_or(settings.max_file_bytes);
        settings.timeout = url.seconds("request_timeout")?.unwrap_or(settings.timeout);
        if let Some(label) = url.text("encoding")? {
            *settings = settings.legacy_encoding(&label)?;
        }
        if kind.is_store() || kind.workspace().is_some() {
            for component in url.all("namespace") {
                self.namespace.push(Template::parse_component(&component)?);
            }
        }
        if kind.host_dir().is_some() {
            // A namespace's directory has only what has come through agentfs, and nobody opens it.
            let is_ours = !self.namespace.is_empty();
            self.allowances.show_secrets = url.flag("show_secrets", false)? || is_ours;
            self.allowances.allow_autorun = url.flag("allow_autorun", false)? || is_ours;
        }
        match kind {
            Kind::State => {
                let store =
                    url.text("checkpoints")?.map(|it| Self::parse(&it, url.base.as_deref()));
                self.checkpoints = store.transpose().map_err(within("checkpoints"))?.map(Box::new);
            }
            Kind::Sandbox(_) => self.view = HostView::take(url)?,
            // Any of its options may be one that says which store is meant.
            Kind::Plugin => {
                let mut options = Vec::from_iter(&url.options);
                options.sort();
                self.place.extend(options.iter().map(|(name, value)| format!("?{name}={value}")));
            }
            _ => {}
        }
        Ok(self)
    }

    /// For a store that only agentfs uses. On a disk, no other account can read its files.
    pub(crate) fn private(mut self) -> Self {
        if matches!(self.kind, Kind::Disk(_)) {
            self.url.default_to("private", true);
        }
        self
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = &str> {
        self.namespace.iter().flat_map(Template::variables)
    }

    pub(crate) fn namespace_for(&self, vars: &Vars) -> Result<Option<Namespace>> {
        let components = self.namespace.iter().map(|component| component.fill(vars));
        let components = components.collect::<Result<Vec<_>>>()?;
        (!components.is_empty()).then(|| Namespace::new(components)).transpose()
    }

    /// The same for two just when one connection can serve both. It may hold a password.
    pub(crate) fn connection_key(&self) -> String {
        let Self { kind, url: Url { scheme, target, options, base, .. }, settings, .. } = self;
        let mut options = Vec::from_iter(options);
        options.sort();
        format!("{kind:?} {scheme}:{target} {options:?} {base:?} {settings:?}")
    }
}

impl PartialEq for Location {
    fn eq(&self, other: &Self) -> bool {
        self.connection_key() == other.connection_key() && self.namespace == other.namespace
    }
}

impl HostView {
    fn take(url: &mut Url) -> Result<Self> {
        let mut view = Self::default();
        for mount in url.all("ro") {
            let (host_dir, path) = mount.rsplit_once(':').unwrap_or((&mount, &mount));
            let path = expand_home(path.as_ref())?.to_string_lossy().parse()?;
            view.read_only.push((url.host_path(host_dir)?, path));
        }
        for (name, paths) in [("programs", &mut view.programs), ("hide", &mut view.hidden)] {
            for path in url.all(name) {
                paths.push(url.host_path(path)?);
            }
        }
        for link in url.all("link") {
            let (path, target) = link
                .rsplit_once(":/")
                .ok_or_else(|| invalid("the option link must be /PATH:/TARGET"))?;
            view.links.push((expand_home(path.as_ref())?, format!("/{target}")));
        }
        Ok(view)
    }
}

fn place_of(url: &Url) -> String {
    let authority = url.target.strip_prefix("//").and_then(|rest| rest.split('/').next());
    let login = authority.and_then(|it| it.rsplit_once('@')).map_or("", |(login, _)| login);
    let user = login.split(':').next().unwrap_or_default();
    let mut place = format!("{}:{}", url.scheme, url.target.replacen(login, user, 1));
    for name in LOCATING {
        place.extend(url.peek(name).map(|value| format!("?{name}={value}")));
    }
    place
}

/// Fails if a path in a config file was surely written for some other starting point than `dir`.
fn check_start(written: &Path, dir: &Path) -> Result<()> {
    let meant = dir.join(written);
    let why = if written.is_absolute() || written.starts_with("~") {
        return Ok(());
    } else if is_too_wide(&meant) {
        "is your home directory or holds it"
    } else if !meant.exists() && written.exists() {
        "has nothing there, though the current directory has"
    } else {
        return Ok(());
    };
    Err(invalid(format!(
        "the path {written:?} starts in the config file's directory, and {} {why}. Give the whole \
         path, or move the config file",
        dir.display()
    )))
}
