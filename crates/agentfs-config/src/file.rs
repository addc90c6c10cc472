//! Reading a config file.

use std::{
    collections::BTreeMap,
    io::Read,
    path::{Path, PathBuf},
    time::Duration,
};

use agentfs_core::{Result, VirtualPath};
use agentfs_policy::{Limits, Mode, Operation, Rule};
use agentfs_safeguards::Allowances;
use agentfs_tools::ToolOptions;
use serde::{Deserialize, Deserializer, de::DeserializeOwned};

use crate::{
    Config,
    documents::DocumentsEntry,
    environment,
    history::{DraftsEntry, HistoryEntry},
    invalid,
    lenient::{Plain, Word, lookalike_in},
    threads::ThreadsEntry,
    url::refuse_variable,
    within,
};

const MAX_FILE_BYTES: u64 = 1 << 20;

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
    show_secrets: Plain<bool>,
    #[serde(default)]
    allow_autorun: Plain<bool>,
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
    allow: Option<Vec<String>>,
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
pub fn tool_options<'de>(
    table: impl Deserializer<'de>,
    options: ToolOptions,
) -> Result<ToolOptions> {
    ToolsEntry::deserialize(table).map_err(|error| invalid(error.to_string()))?.apply(options)
}

impl Config {
    /// Reads a TOML file, in UTF-8 or, with a BOM, UTF-16. Its relative paths start in the directory
    /// that it is in. It blocks.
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
            (text, _, false) => {
                Self::from_toml(&text)?.own_file(path.as_ref()).anchored_at(path.as_ref())
            }
            // A guess could turn a path in a rule into one that matches nothing.
            _ => Err(invalid("the config file is not UTF-8. Save it as UTF-8")),
        }
    }

    /// Parses TOML, and checks every rule and quota. `${NAME}` in a value comes from the environment.
    ///
    /// A text that names no backend and no mounts adds to the [default layout](Self::default_layout).
    pub fn from_toml(text: &str) -> Result<Self> {
        let file = File::parse(text).map_err(|(span, why)| {
            let before = text.get(..span.start).unwrap_or_default();
            let line = before.matches('\n').count();
            let cause = text.lines().nth(line).and_then(lookalike_in).map(|it| format!(". {it}"));
            invalid(format!("line {}: {why}{}", line + 1, cause.unwrap_or_default()))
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
        // Whoever sets up tenants or a store of threads has no project in mind.
        let tokens = file.server.get("tokens").and_then(toml::Value::as_array);
        let has_tenants = file.server.contains_key("jwt")
            || tokens.is_some_and(|tokens| tokens.iter().any(|token| token.get("vars").is_some()));
        let has_layout = file.backend.is_some()
            || !file.mounts.is_empty()
            || has_tenants
            || file.threads.store.is_some();
        let layout = if has_layout {
            let backend = file.backend.as_deref().unwrap_or("state:");
            Self { mounts: file.mounts.into_iter().collect(), ..Self::new(backend) }
        } else {
            Self::default_layout()?
        };
        if let Some(log) = file.audit.as_ref().and_then(|entry| entry.file.as_ref()) {
            refuse_variable(&log.to_string_lossy()).map_err(|error| within("audit", error))?;
        }
        let config = Self {
            backend_is_implied: file.backend.is_none(),
            allowances: Allowances {
                show_secrets: file.show_secrets.0,
                allow_autorun: file.allow_autorun.0,
            },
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
            ..layout
        }; // This checks the `[tools]` table.
        let _ = config.tool_options()?;
        Ok(config)
    }

    /// Reads the `[server]` table.
    pub fn server<T: DeserializeOwned>(&self) -> Result<T> {
        let read = self.server.clone().try_into();
        read.map_err(|error| {
            let message = error.to_string().trim().replace('\n', " ");
            invalid(format!("server: {}", without_value(&message)))
        })
    }

    /// The mounts that all identities may change.
    pub(crate) fn shared_on_purpose(&self) -> Result<Vec<VirtualPath>> {
        #[derive(Deserialize)]
        struct Sharing {
            #[serde(default)]
            shared: Vec<VirtualPath>,
        }
        self.server().map(|sharing: Sharing| sharing.shared)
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
    pub(crate) fn apply(self, mut options: ToolOptions) -> Result<ToolOptions> {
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
            refuse_variable(dir.as_str())?;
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
