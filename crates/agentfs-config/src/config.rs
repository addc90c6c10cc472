use std::{
    collections::BTreeMap,
    fmt,
    io::Read,
    path::{Path, PathBuf},
    time::Duration,
};

use agentfs_core::{Result, VirtualPath};
use agentfs_policy::{Limits, Mode, Operation, Rule};
use agentfs_tools::ToolOptions;
use serde::{Deserialize, Deserializer, de::DeserializeOwned};

use crate::{
    documents::DocumentsEntry,
    environment,
    history::{DraftsEntry, HistoryEntry},
    invalid,
    lenient::{Plain, Word},
    threads::ThreadsEntry,
    url::{encode, refuse_variable},
    within,
};

const MAX_FILE_BYTES: u64 = 1 << 20;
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
    /// The directory that [`Config::project`] named.
    pub(crate) project_dir: Option<PathBuf>,
    /// The `[project]` table: options for that layout's sandbox.
    pub(crate) project_options: toml::Table,
    /// Where that project's own data is kept, once it has been laid out.
    pub(crate) project_data: Option<PathBuf>,
    /// How many of the rules, from the first, are the project's own.
    pub(crate) project_rules: usize,
    /// Files to put in the default backend as it opens.
    pub(crate) first_files: Vec<(VirtualPath, String)>,
    pub(crate) rules: Vec<Rule>,
    /// With each is whether it is exact, if the file says.
    pub(crate) quotas: Vec<(Limits, Option<bool>)>,
    pub(crate) threads: ThreadsEntry,
    /// The `[server]` table, which is the server's to read.
    server: toml::Table,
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
    /// How many of the mounts, from the first, are the default layout's. A mount at the same prefix
    /// replaces such a one.
    defaults: usize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    backend: Option<String>,
    #[serde(default)]
    mounts: BTreeMap<String, String>,
    #[serde(default)]
    read_only: Plain<bool>,
    #[serde(default)]
    keep_execute: Plain<bool>,
    #[serde(default)]
    confine_commands: Plain<bool>,
    #[serde(default)]
    project: toml::Table,
    #[serde(default)]
    permissions: Vec<RuleEntry>,
    #[serde(default)]
    quotas: Vec<QuotaEntry>,
    audit: Option<AuditEntry>,
    #[serde(default)]
    drafts: DraftsEntry,
    history: Option<HistoryEntry>,
    documents: Option<DocumentsEntry>,
    #[serde(default)]
    tools: ToolsEntry,
    #[serde(default)]
    threads: ThreadsEntry,
    #[serde(default)]
    server: toml::Table,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleEntry {
    operations: Vec<Word<Operation>>,
    paths: Vec<String>,
    mode: Word<Mode>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct QuotaEntry {
    path: Option<VirtualPath>,
    max_file_bytes: Option<Plain<u64>>,
    max_total_bytes: Option<Plain<u64>>,
    max_files: Option<Plain<u64>>,
    exact: Option<Plain<bool>>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct AuditEntry {
    pub(crate) file: Option<PathBuf>,
    pub(crate) who: Option<String>,
    #[serde(default)]
    pub(crate) command_text: Plain<bool>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ToolsEntry {
    pub(crate) allow: Option<Vec<String>>,
    #[serde(default)]
    add: Vec<String>,
    refuse_stale_writes: Option<Plain<bool>>,
    ls_depth: Option<Plain<bool>>,
    read_tail: Option<Plain<bool>>,
    page_lines: Option<Plain<u64>>,
    working_dir: Option<VirtualPath>,
    #[serde(default)]
    descriptions: BTreeMap<String, String>,
    result_tokens: Option<Plain<usize>>,
    message_tokens: Option<Plain<usize>>,
    offload_root: Option<VirtualPath>,
    max_media_bytes: Option<Plain<u64>>,
    media_types: Option<Vec<String>>,
    max_image_bytes: Option<Plain<u64>>,
    max_image_pixels: Option<Plain<u64>>,
    max_output_bytes: Option<Plain<usize>>,
    search_timeout: Option<Plain<u64>>,
}

/// Applies the keys of a `[tools]` table, from any format, to `options`.
#[doc(hidden)]
pub fn tool_options<'de>(
    table: impl Deserializer<'de>,
    options: ToolOptions,
) -> Result<ToolOptions> {
    ToolsEntry::deserialize(table).map_err(|error| invalid(error.to_string()))?.apply(options)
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
    /// directory at `/memories/`.
    pub fn default_layout() -> Result<Self> {
        let mounts = vec![
            (WORKSPACE.into(), "disk:.".into()),
            ("/memories/".into(), data_file("memories.db")?),
        ];
        Ok(Self { defaults: mounts.len(), mounts, ..Self::new("state:") })
    }

    /// Reads a TOML file, in UTF-8 or, with a BOM, UTF-16. It blocks.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let mut bytes = Vec::new();
        let read = std::fs::File::open(&path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
        read.map_err(|error| {
            invalid(format!("{} cannot be read: {}", path.as_ref().display(), error.kind()))
                .with_source(error)
        })?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(invalid("the config file is larger than 1 MiB"));
        }
        match encoding_rs::UTF_8.decode(&bytes) {
            (text, _, false) => Ok(Self::from_toml(&text)?.own_file(path.as_ref())),
            // A guess could turn a path in a rule into one that matches nothing.
            _ => Err(invalid("the config file is not UTF-8. Save it as UTF-8")),
        }
    }

    /// Parses TOML, and checks every rule and quota. `${NAME}` in a value comes from the environment.
    pub fn from_toml(text: &str) -> Result<Self> {
        let file = File::parse(text).map_err(|(span, why)| {
            let before = text.get(..span.start).unwrap_or_default();
            invalid(format!("line {}: {why}", before.matches('\n').count() + 1))
        })?;
        let rules = file.permissions.into_iter().zip(1..).map(|(rule, number)| {
            rule.into_rule().map_err(|e| within(&format!("permissions entry {number}"), e))
        });
        let quotas = file.quotas.into_iter().zip(1..).map(|(quota, number)| {
            let is_exact = quota.exact.map(|it| it.0);
            let limits =
                quota.limits().map_err(|e| within(&format!("quotas entry {number}"), e))?;
            Ok((limits, is_exact))
        });
        let config = Self {
            backend_is_implied: file.backend.is_none(),
            backend: file.backend.unwrap_or_else(|| "state:".into()),
            mounts: file.mounts.into_iter().collect(),
            read_only: file.read_only.0,
            keep_execute: file.keep_execute.0,
            confine_commands: file.confine_commands.0,
            project_options: file.project,
            rules: rules.collect::<Result<_>>()?,
            quotas: quotas.collect::<Result<_>>()?,
            audit: file.audit,
            history: file.history,
            drafts: file.drafts,
            documents: file.documents,
            tools: file.tools,
            threads: file.threads,
            server: file.server,
            ..Self::default()
        };
        // This checks the `[tools]` table.
        let _ = config.tool_options()?;
        Ok(config)
    }

    /// Makes this the layout for a coding agent: `dir` as `/workspace/`, memories and a history, and
    /// confined commands in a lasting sandbox. The mounts and policies that it has are added to
    /// that. It must name no backend, so start from [`Config::default`] or from a file.
    #[must_use]
    pub fn project(self, dir: impl Into<PathBuf>) -> Self {
        Self { project_dir: Some(dir.into()), ..self }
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
        Self { backend: url.into(), backend_is_implied: false, ..self }
    }

    /// Sets what the tools' options are where the configuration does not set them.
    #[must_use]
    #[doc(hidden)]
    pub fn tool_defaults(self, tool_defaults: ToolOptions) -> Self {
        Self { tool_defaults, ..self }
    }

    /// Keeps a file on this host out of the agent's reach, as the config file itself is.
    #[doc(hidden)]
    pub fn own_file(mut self, file: &Path) -> Self {
        self.own_files.push(file.to_owned());
        self
    }

    /// Reads the `[server]` table.
    #[doc(hidden)]
    pub fn server<T: DeserializeOwned>(&self) -> Result<T> {
        let read = self.server.clone().try_into();
        read.map_err(|error| {
            let message = error.to_string().trim().replace('\n', " ");
            invalid(format!("server: {}", without_value(&message)))
        })
    }

    pub(crate) fn tool_options(&self) -> Result<ToolOptions> {
        self.tools.clone().apply(self.tool_defaults.clone()).map_err(|error| within("tools", error))
    }

    /// Removes the default layout's mount of the current directory, and says whether it was there.
    #[doc(hidden)]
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

impl File {
    fn parse(text: &str) -> Result<Self, environment::Fault> {
        // The parser's own message quotes the line, which may hold a password.
        let fault =
            |it: toml::de::Error| (it.span().unwrap_or_default(), without_value(it.message()));
        let mut table = toml::de::DeTable::parse(text).map_err(fault)?;
        environment::expand_table(table.get_mut())?;
        Self::deserialize(toml::de::Deserializer::from(table)).map_err(fault)
    }
}

/// serde quotes a value that is in the wrong place, and that may be a token or a URL with a password.
fn without_value(message: &str) -> String {
    match message.rsplit_once(", expected ") {
        Some((found, expected)) if found.starts_with("invalid type: string") => {
            format!("invalid type: string, expected {expected}")
        }
        _ => message.to_owned(),
    }
}

impl RuleEntry {
    fn into_rule(self) -> Result<Rule> {
        for path in &self.paths {
            refuse_variable(path)?;
        }
        Rule::new(self.operations.into_iter().map(|word| word.0), &self.paths, self.mode.0)
    }
}

impl QuotaEntry {
    fn limits(self) -> Result<Limits> {
        if self.max_file_bytes.or(self.max_total_bytes).or(self.max_files).is_none() {
            return Err(invalid("it needs max_file_bytes, max_total_bytes or max_files"));
        }
        if self.path.as_ref().is_some_and(|path| path.as_str().contains('*')) {
            return Err(invalid("its path is a directory, and not a pattern"));
        }
        let mut limits = Limits::new();
        if let Some(dir) = self.path {
            refuse_variable(dir.as_str())?;
            limits = limits.under(dir);
        }
        if let Some(Plain(bytes)) = self.max_file_bytes {
            limits = limits.max_file_bytes(bytes);
        }
        if let Some(Plain(bytes)) = self.max_total_bytes {
            limits = limits.max_total_bytes(bytes);
        }
        if let Some(Plain(files)) = self.max_files {
            limits = limits.max_files(files);
        }
        Ok(limits)
    }
}

impl ToolsEntry {
    fn apply(self, mut options: ToolOptions) -> Result<ToolOptions> {
        if let Some(names) = self.allow {
            options = options.allow(names)?;
        }
        options = options.add_tools(self.add)?;
        if let Some(Plain(refuse)) = self.refuse_stale_writes {
            options = options.refuse_stale_writes(refuse);
        }
        if let Some(Plain(offer)) = self.ls_depth {
            options = options.ls_depth(offer);
        }
        if let Some(Plain(offer)) = self.read_tail {
            options = options.read_tail(offer);
        }
        if let Some(Plain(lines)) = self.page_lines {
            options = options.page_lines(lines);
        }
        if let Some(dir) = self.working_dir {
            refuse_variable(dir.as_str())?;
            options = options.working_dir(dir);
        }
        if let Some(Plain(tokens)) = self.result_tokens {
            options = options.result_tokens(tokens);
        }
        if let Some(Plain(tokens)) = self.message_tokens {
            options = options.message_tokens(tokens);
        }
        if let Some(dir) = self.offload_root {
            options = options.offload_root(dir);
        }
        if let Some(Plain(bytes)) = self.max_media_bytes {
            options = options.max_media_bytes(bytes);
        }
        if let Some(types) = self.media_types {
            options = options.media_types(types);
        }
        if let Some(Plain(bytes)) = self.max_image_bytes {
            options = options.max_image_bytes(bytes);
        }
        if let Some(Plain(pixels)) = self.max_image_pixels {
            options = options.max_image_pixels(pixels);
        }
        if let Some(Plain(bytes)) = self.max_output_bytes {
            options = options.max_output_bytes(bytes);
        }
        if let Some(Plain(seconds)) = self.search_timeout {
            options = options.search_timeout(Duration::from_secs(seconds));
        }
        for (name, text) in self.descriptions {
            options = options.describe(&name, text)?;
        }
        Ok(options)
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
