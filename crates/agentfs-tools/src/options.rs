use std::{collections::BTreeMap, sync::Arc, time::Duration};

use agentfs_core::{Error, ErrorKind, Result, VirtualPath};

use crate::{estimate_tokens, tool_name::Tool};

/// Below this, the notice that stands for an offloaded text, or one long path, would not fit.
const MIN_TOKENS: usize = 1000;
/// What the main APIs all take. One block that an API refuses fails every later request.
const MEDIA_TYPES: [&str; 5] =
    ["image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"];

/// How the tools behave.
#[derive(Clone)]
#[must_use]
pub struct ToolOptions {
    pub(crate) allowed: Option<Vec<Tool>>,
    pub(crate) added: Vec<Tool>,
    pub(crate) descriptions: BTreeMap<Tool, String>,
    pub(crate) result_tokens: usize,
    pub(crate) message_tokens: usize,
    pub(crate) count_tokens: Arc<dyn Fn(&str) -> usize + Send + Sync>,
    pub(crate) offload_root: VirtualPath,
    pub(crate) max_media_bytes: u64,
    media_types: Vec<String>,
    pub(crate) max_image_bytes: u64,
    pub(crate) max_image_pixels: u64,
    pub(crate) max_output_bytes: usize,
    pub(crate) search_timeout: Duration,
    pub(crate) refuse_stale_writes: bool,
    pub(crate) ls_depth: bool,
    pub(crate) read_tail: bool,
    pub(crate) page_lines: u64,
    pub(crate) working_dir: Option<VirtualPath>,
    pub(crate) aliases: Vec<(VirtualPath, VirtualPath)>,
}

impl Default for ToolOptions {
    fn default() -> Self {
        Self {
            allowed: None,
            added: Vec::new(),
            descriptions: BTreeMap::new(),
            result_tokens: 20_000,
            message_tokens: 50_000,
            count_tokens: Arc::new(estimate_tokens),
            offload_root: VirtualPath::root(),
            // MCP's TypeScript client hangs up at a message of 10 MiB, and base64 adds a third.
            max_media_bytes: 7 << 20,
            media_types: MEDIA_TYPES.map(String::from).into(),
            // Anthropic's API takes 5 MB of base64, and 8,000 pixels.
            max_image_bytes: 3_750_000,
            max_image_pixels: 8000,
            max_output_bytes: 64 << 20,
            search_timeout: Duration::from_secs(30),
            refuse_stale_writes: true,
            ls_depth: true,
            read_tail: true,
            page_lines: 1000,
            working_dir: None,
            aliases: Vec::new(),
        }
    }
}

fn tool_named(name: &str) -> Result<Tool> {
    Tool::named(name).ok_or_else(|| {
        let all = Vec::from_iter(Tool::ALL.iter().map(|tool| tool.name())).join(", ");
        Error::new(
            ErrorKind::InvalidConfig,
            format!("there is no tool {name:?}. The tools are {all}"),
        )
    })
}

impl ToolOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Offers only these tools, and any that are [added](Self::add_tools). Fails for an unknown name.
    pub fn allow(self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let allowed =
            names.into_iter().map(|name| tool_named(name.as_ref())).collect::<Result<_>>()?;
        Ok(Self { allowed: Some(allowed), ..self })
    }

    /// Offers these tools too: such as `apply_patch`, `memory` and `str_replace_based_edit_tool`.
    /// Fails for an unknown name.
    pub fn add_tools(mut self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        for name in names {
            self.added.push(tool_named(name.as_ref())?);
        }
        Ok(self)
    }

    /// Refuses to overwrite a file that has changed since the [`Conversation`](crate::Conversation)
    /// last read or wrote it. The default is yes.
    pub fn refuse_stale_writes(self, refuse_stale_writes: bool) -> Self {
        Self { refuse_stale_writes, ..self }
    }

    /// Gives `ls` the argument `depth`, which shows a tree. The default is yes.
    pub fn ls_depth(self, ls_depth: bool) -> Self {
        Self { ls_depth, ..self }
    }

    /// Gives `read_file` the argument `tail`, which shows a file's last lines. The default is yes.
    pub fn read_tail(self, read_tail: bool) -> Self {
        Self { read_tail, ..self }
    }

    /// How many lines `read_file` shows when it is given no limit: 1,000 by default, and at least 1.
    pub fn page_lines(self, lines: u64) -> Self {
        Self { page_lines: lines.max(1), ..self }
    }

    /// Where a relative path starts, and a listing or a search with no path. The default is
    /// `/workspace` if the backend has one, and a search with no path then still covers every mount.
    pub fn working_dir(self, dir: VirtualPath) -> Self {
        Self { working_dir: Some(dir), ..self }
    }

    /// Takes a path in `alias` to mean the same one in `dir`. It is for a project's path on the
    /// host, which shows in tracebacks and in what the user writes.
    pub fn alias(mut self, alias: VirtualPath, dir: VirtualPath) -> Self {
        self.aliases.push((alias, dir));
        self
    }

    pub(crate) fn asks_for(&self, tool: Tool) -> bool {
        let is_allowed = self.allowed.as_ref().map_or(tool.is_standard(), |it| it.contains(&tool));
        is_allowed || self.added.contains(&tool)
    }

    /// Replaces a tool's description. Fails for an unknown name.
    pub fn describe(mut self, name: &str, description: impl Into<String>) -> Result<Self> {
        self.descriptions.insert(tool_named(name)?, description.into());
        Ok(self)
    }

    /// The most tokens in a tool's result: 20,000 by default, and never under 1,000.
    pub fn result_tokens(self, tokens: usize) -> Self {
        Self { result_tokens: tokens.max(MIN_TOKENS), ..self }
    }

    /// The most tokens in a user's message: 50,000 by default, and never under 1,000.
    pub fn message_tokens(self, tokens: usize) -> Self {
        Self { message_tokens: tokens.max(MIN_TOKENS), ..self }
    }

    /// Replaces [`estimate_tokens`] with a model's own tokenizer.
    pub fn count_tokens(self, count: impl Fn(&str) -> usize + Send + Sync + 'static) -> Self {
        Self { count_tokens: Arc::new(count), ..self }
    }

    /// The directory that holds `large_tool_results`, `conversation_history` and `blobs`.
    pub fn offload_root(self, offload_root: VirtualPath) -> Self {
        Self { offload_root, ..self }
    }

    /// The largest media file that `read_file` returns. The default is 7 MiB.
    pub fn max_media_bytes(self, max_media_bytes: u64) -> Self {
        Self { max_media_bytes, ..self }
    }

    /// Shows only media of these types, such as `image/png` or `audio/*`. The default is PNG, JPEG,
    /// GIF, WebP and PDF. `*` is all that [`MediaKind`](crate::MediaKind) names.
    pub fn media_types(self, types: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { media_types: types.into_iter().map(Into::into).collect(), ..self }
    }

    /// A lower limit than [`max_media_bytes`](Self::max_media_bytes), for images alone. The default
    /// is 3,750,000.
    pub fn max_image_bytes(self, max_image_bytes: u64) -> Self {
        Self { max_image_bytes, ..self }
    }

    /// The most pixels on a side of an image that `read_file` returns. The default is 8,000.
    pub fn max_image_pixels(self, max_image_pixels: u64) -> Self {
        Self { max_image_pixels, ..self }
    }

    pub(crate) fn offers_media(&self, mime_type: &str) -> bool {
        let matches = |listed: &String| match listed.to_ascii_lowercase().strip_suffix('*') {
            Some(start) => mime_type.starts_with(start),
            None => mime_type.eq_ignore_ascii_case(listed),
        };
        self.media_types.iter().any(matches)
    }

    /// The most of a command's output to offload. The default is 64 MiB, which suits a backend
    /// with the default limit for a file.
    pub fn max_output_bytes(self, max_output_bytes: usize) -> Self {
        Self { max_output_bytes, ..self }
    }

    /// How long `glob` and `grep` look before giving what they have. The default is 30 s.
    pub fn search_timeout(self, search_timeout: Duration) -> Self {
        Self { search_timeout, ..self }
    }
}

agentfs_kit::debug_only!(ToolOptions { allowed, result_tokens, offload_root });
