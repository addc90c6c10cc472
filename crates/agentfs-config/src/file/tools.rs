//! The `[tools]` table.

use std::{collections::BTreeMap, time::Duration};

use agentfs_core::{Result, VirtualPath};
use agentfs_tools::ToolOptions;
use serde::{Deserialize, Deserializer};

use super::lenient::Plain;
use crate::{apply::Apply, error::invalid, template::refuse_variable};

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ToolsTable {
    allow: Option<Vec<String>>,
    add: Vec<String>,
    refuse_stale_writes: Option<Plain<bool>>,
    ls_depth: Option<Plain<bool>>,
    read_tail: Option<Plain<bool>>,
    page_lines: Option<Plain<u64>>,
    working_dir: Option<VirtualPath>,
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
    ToolsTable::deserialize(table).map_err(|error| invalid(error.to_string()))?.over(options)
}

impl ToolsTable {
    pub(crate) fn over(self, mut options: ToolOptions) -> Result<ToolOptions> {
        if let Some(names) = self.allow {
            options = options.allow(names)?;
        }
        for dir in self.working_dir.iter().chain(&self.offload_root) {
            refuse_variable(dir.as_str())?;
        }
        let search_timeout = self.search_timeout.map(|seconds| Duration::from_secs(seconds.0));
        let options = options
            .add_tools(self.add)?
            .apply(self.refuse_stale_writes, |it, refuse| it.refuse_stale_writes(refuse.0))
            .apply(self.ls_depth, |it, offer| it.ls_depth(offer.0))
            .apply(self.read_tail, |it, offer| it.read_tail(offer.0))
            .apply(self.page_lines, |it, lines| it.page_lines(lines.0))
            .apply(self.working_dir, ToolOptions::working_dir)
            .apply(self.result_tokens, |it, tokens| it.result_tokens(tokens.0))
            .apply(self.message_tokens, |it, tokens| it.message_tokens(tokens.0))
            .apply(self.offload_root, ToolOptions::offload_root)
            .apply(self.max_media_bytes, |it, bytes| it.max_media_bytes(bytes.0))
            .apply(self.media_types, ToolOptions::media_types)
            .apply(self.max_image_bytes, |it, bytes| it.max_image_bytes(bytes.0))
            .apply(self.max_image_pixels, |it, pixels| it.max_image_pixels(pixels.0))
            .apply(self.max_output_bytes, |it, bytes| it.max_output_bytes(bytes.0))
            .apply(search_timeout, ToolOptions::search_timeout);
        self.descriptions.into_iter().try_fold(options, |it, (name, text)| it.describe(&name, text))
    }
}
