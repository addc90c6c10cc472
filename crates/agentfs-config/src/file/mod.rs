//! A config file, as it is written.

mod environment;
pub(crate) mod lenient;
pub(crate) mod tools;

use std::{
    collections::BTreeMap,
    io::Read,
    path::{Path, PathBuf},
};

use agentfs_core::{Result, VirtualPath};
use agentfs_policy::{Limits, Mode, Operation, Rule};
use serde::{Deserialize, de::DeserializeOwned};

use crate::{apply::Apply, error::invalid, template::refuse_variable};
use lenient::{Plain, Word, lookalike_in};
use tools::ToolsTable;

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct File {
    pub(crate) backend: Option<String>,
    pub(crate) mounts: BTreeMap<String, String>,
    pub(crate) read_only: Plain<bool>,
    pub(crate) keep_execute: Plain<bool>,
    pub(crate) confine_commands: Plain<bool>,
    pub(crate) show_secrets: Plain<bool>,
    pub(crate) allow_autorun: Plain<bool>,
    pub(crate) hooks: Vec<String>,
    pub(crate) layers: Vec<String>,
    /// Options for a project's sandbox.
    pub(crate) project: toml::Table,
    pub(crate) permissions: Vec<RuleTable>,
    pub(crate) quotas: Vec<QuotaTable>,
    pub(crate) audit: Option<AuditTable>,
    pub(crate) history: Option<HistoryTable>,
    pub(crate) drafts: StoreTable,
    pub(crate) threads: StoreTable,
    pub(crate) documents: Option<DocumentsTable>,
    pub(crate) tools: ToolsTable,
    /// It is the server's to read.
    server: toml::Table,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RuleTable {
    operations: Vec<Word<Operation>>,
    paths: Vec<String>,
    mode: Word<Mode>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct QuotaTable {
    path: Option<VirtualPath>,
    max_file_bytes: Option<Plain<u64>>,
    max_total_bytes: Option<Plain<u64>>,
    max_files: Option<Plain<u64>>,
    exact: Option<Plain<bool>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct AuditTable {
    pub(crate) file: Option<PathBuf>,
    pub(crate) who: Option<String>,
    pub(crate) command_text: Plain<bool>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct HistoryTable {
    pub(crate) enabled: Option<Plain<bool>>,
    pub(crate) store: Option<String>,
    pub(crate) max_bytes: Option<Plain<u64>>,
    pub(crate) build_output: Option<Vec<String>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StoreTable {
    pub(crate) store: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(not(feature = "documents"), expect(dead_code, reason = "nothing is extracted"))]
pub(crate) struct DocumentsTable {
    pub(crate) enabled: Option<Plain<bool>>,
    pub(crate) cache: Option<String>,
    pub(crate) timeout: Option<Plain<u64>>,
    pub(crate) max_expanded_bytes: Option<Plain<u64>>,
    pub(crate) max_text_bytes: Option<Plain<u64>>,
}

/// The text of a file in UTF-8 or, with a BOM, UTF-16. It blocks.
pub(crate) fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    read.map_err(|error| {
        invalid(format!("{} cannot be read: {}", path.display(), error.kind())).with_source(error)
    })?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(invalid("the config file is larger than 1 MiB"));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        // A guess could turn a path in a rule into one that matches nothing.
        _ => Err(invalid("the config file is not UTF-8. Save it as UTF-8")),
    }
}

impl File {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let at_line = |(span, why): environment::Fault| {
            let line = text.get(..span.start).unwrap_or_default().matches('\n').count();
            let cause = text.lines().nth(line).and_then(lookalike_in).map(|it| format!(". {it}"));
            invalid(format!("line {}: {why}{}", line + 1, cause.unwrap_or_default()))
        };
        // The parser's own message quotes the line, which may hold a password.
        let fault = |error: toml::de::Error| {
            at_line((error.span().unwrap_or_default(), without_value(error.message())))
        };
        let mut table = toml::de::DeTable::parse(text).map_err(fault)?;
        environment::expand_table(table.get_mut()).map_err(at_line)?;
        Self::deserialize(toml::de::Deserializer::from(table)).map_err(fault)
    }

    /// Whether it takes the place of the default layout. Whoever sets up tenants or a store of
    /// threads has no project in mind.
    pub(crate) fn has_layout(&self) -> bool {
        let tokens = self.server.get("tokens").and_then(toml::Value::as_array);
        let has_tenants = self.server.contains_key("jwt")
            || tokens.is_some_and(|tokens| tokens.iter().any(|token| token.get("vars").is_some()));
        let has_backends = self.backend.is_some() || !self.mounts.is_empty();
        has_backends || has_tenants || self.threads.store.is_some()
    }

    pub(crate) fn server<T: DeserializeOwned>(&self) -> Result<T> {
        self.server.clone().try_into().map_err(|error| {
            let message = error.to_string().trim().replace('\n', " ");
            invalid(format!("server: {}", without_value(&message)))
        })
    }
}

/// serde quotes a value that is in the wrong place, and that may be a token or a URL with a password.
/// Its error is only text, so there is no field to leave out.
fn without_value(message: &str) -> String {
    match message.rsplit_once(", expected ") {
        Some((found, expected)) if found.starts_with("invalid type: string") => {
            format!("invalid type: string, expected {expected}")
        }
        _ => message.to_owned(),
    }
}

impl RuleTable {
    pub(crate) fn rule(&self) -> Result<Rule> {
        self.paths.iter().try_for_each(|path| refuse_variable(path))?;
        Rule::new(self.operations.iter().map(|word| word.0), &self.paths, self.mode.0)
    }
}

impl QuotaTable {
    /// With the limits is whether they are exact, if the file says.
    pub(crate) fn limits(&self) -> Result<(Limits, Option<bool>)> {
        if self.max_file_bytes.or(self.max_total_bytes).or(self.max_files).is_none() {
            return Err(invalid("it needs max_file_bytes, max_total_bytes or max_files"));
        }
        let dir = self.path.as_ref().map_or("", VirtualPath::as_str);
        if dir.contains('*') {
            return Err(invalid("its path is a directory, and not a pattern"));
        }
        refuse_variable(dir)?;
        let limits = Limits::new()
            .apply(self.path.clone(), Limits::under)
            .apply(self.max_file_bytes, |it, bytes| it.max_file_bytes(bytes.0))
            .apply(self.max_total_bytes, |it, bytes| it.max_total_bytes(bytes.0))
            .apply(self.max_files, |it, files| it.max_files(files.0));
        Ok((limits, self.exact.map(|it| it.0)))
    }
}
