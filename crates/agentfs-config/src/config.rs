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
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use crate::{invalid, url::refuse_variable, within};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// A layout of backends, with its policies. Nothing is opened until an [`Opener`](crate::Opener)
/// does.
#[derive(Clone, Default)]
pub struct Config {
    pub(crate) backend: String,
    pub(crate) mounts: Vec<(String, String)>,
    pub(crate) read_only: bool,
    pub(crate) keep_execute: bool,
    pub(crate) rules: Vec<Rule>,
    pub(crate) quotas: Vec<Limits>,
    pub(crate) audit: Option<AuditEntry>,
    pub(crate) tools: ToolOptions,
    /// The mounts of the default layout, which a mount at the same prefix replaces.
    defaults: usize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    backend: Option<String>,
    #[serde(default)]
    mounts: BTreeMap<String, String>,
    #[serde(default)]
    read_only: bool,
    #[serde(default)]
    keep_execute: bool,
    #[serde(default)]
    permissions: Vec<RuleEntry>,
    #[serde(default)]
    quotas: Vec<QuotaEntry>,
    audit: Option<AuditEntry>,
    #[serde(default)]
    tools: ToolsEntry,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleEntry {
    operations: Vec<Operation>,
    paths: Vec<String>,
    mode: Mode,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct QuotaEntry {
    path: Option<VirtualPath>,
    max_file_bytes: Option<u64>,
    max_total_bytes: Option<u64>,
    max_files: Option<u64>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct AuditEntry {
    pub(crate) file: Option<PathBuf>,
    pub(crate) who: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct ToolsEntry {
    allow: Option<Vec<String>>,
    #[serde(default)]
    descriptions: BTreeMap<String, String>,
    result_tokens: Option<usize>,
    message_tokens: Option<usize>,
    offload_root: Option<VirtualPath>,
    max_media_bytes: Option<u64>,
    max_output_bytes: Option<usize>,
    search_timeout: Option<u64>,
}

/// The URL of a database in the user's data directory.
pub(crate) fn data_file(name: &str) -> Result<String> {
    let dir = dirs::data_dir()
        .ok_or_else(|| invalid("there is no data directory. Set HOME or XDG_DATA_HOME"))?;
    let path = dir.join("agentfs").join(name);
    let path = path.to_str().ok_or_else(|| invalid("the data directory's path is not UTF-8"))?;
    Ok(format!("sqlite:{}", utf8_percent_encode(path, NON_ALPHANUMERIC)))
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
            ("/workspace/".into(), "disk:.".into()),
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
            (text, _, false) => Self::from_toml(&text),
            // A guess could turn a path in a rule into one that matches nothing.
            _ => Err(invalid("the config file is not UTF-8. Save it as UTF-8")),
        }
    }

    /// Parses TOML, and checks every rule and quota.
    pub fn from_toml(text: &str) -> Result<Self> {
        // The parser's own message quotes the line, which may hold a password.
        let file: File = toml::from_str(text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            invalid(format!("line {}: {}", before.matches('\n').count() + 1, error.message()))
        })?;
        let rules = file.permissions.into_iter().zip(1..).map(|(rule, number)| {
            rule.paths
                .iter()
                .try_for_each(|path| refuse_variable(path))
                .and(Rule::new(rule.operations, &rule.paths, rule.mode))
                .map_err(|e| within(&format!("permissions entry {number}"), e))
        });
        let quotas = file.quotas.into_iter().zip(1..).map(|(quota, number)| {
            quota.limits().map_err(|error| within(&format!("quotas entry {number}"), error))
        });
        Ok(Self {
            backend: file.backend.unwrap_or_else(|| "state:".into()),
            mounts: file.mounts.into_iter().collect(),
            read_only: file.read_only,
            keep_execute: file.keep_execute,
            rules: rules.collect::<Result<_>>()?,
            quotas: quotas.collect::<Result<_>>()?,
            audit: file.audit,
            tools: file.tools.options().map_err(|error| within("tools", error))?,
            defaults: 0,
        })
    }

    /// Replaces the default backend.
    #[must_use]
    pub fn backend(self, url: impl Into<String>) -> Self {
        Self { backend: url.into(), ..self }
    }

    /// Adds a mount. It takes the place of one of the default layout's at the same prefix.
    #[must_use]
    pub fn mount(mut self, prefix: impl Into<String>, url: impl Into<String>) -> Self {
        let prefix = prefix.into();
        let is_same = |(own, _): &mut (String, String)| {
            own.trim_end_matches('/') == prefix.trim_end_matches('/')
        };
        self.defaults -= self.mounts.extract_if(..self.defaults, is_same).count();
        self.mounts.push((prefix, url.into()));
        self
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
        self.path.iter().try_for_each(|path| refuse_variable(path.as_str()))?;
        let limits = self.path.into_iter().fold(Limits::new(), Limits::under);
        let limits = self.max_file_bytes.into_iter().fold(limits, Limits::max_file_bytes);
        let limits = self.max_total_bytes.into_iter().fold(limits, Limits::max_total_bytes);
        Ok(self.max_files.into_iter().fold(limits, Limits::max_files))
    }
}

impl ToolsEntry {
    fn options(self) -> Result<ToolOptions> {
        let mut options =
            self.allow.into_iter().try_fold(ToolOptions::new(), ToolOptions::allow)?;
        options = self.result_tokens.into_iter().fold(options, ToolOptions::result_tokens);
        options = self.message_tokens.into_iter().fold(options, ToolOptions::message_tokens);
        options = self.offload_root.into_iter().fold(options, ToolOptions::offload_root);
        options = self.max_media_bytes.into_iter().fold(options, ToolOptions::max_media_bytes);
        options = self.max_output_bytes.into_iter().fold(options, ToolOptions::max_output_bytes);
        options = self
            .search_timeout
            .map(Duration::from_secs)
            .into_iter()
            .fold(options, ToolOptions::search_timeout);
        self.descriptions
            .into_iter()
            .try_fold(options, |options, (name, text)| options.describe(&name, text))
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
