use agentfs_config::Layout;

use super::{auth::Authenticator, metrics::Metrics, settings::ServerSettings, slots::Slots};

pub(super) const MCP_PATH: &str = "/mcp";

/// What all requests share.
pub(super) struct Service {
    pub(super) layout: Layout,
    pub(super) settings: ServerSettings,
    pub(super) authenticator: Authenticator,
    pub(super) slots: Slots,
    pub(super) metrics: Metrics,
    pub(super) instructions: String,
}
